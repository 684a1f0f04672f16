"""`{fromEnv: NAME}` and `{fromFile: PATH}` stand for any text of the config file."""

import os
from pathlib import Path
from typing import Any

from headrace.config.documents import read_text
from headrace.core.settings import ConfigError


def with_secrets(value: Any, folder: Path, key: str = "") -> Any:
    """A copy with each reference replaced. A file's last line end is no part of its secret."""
    if isinstance(value, list):
        return [with_secrets(each, folder, f"{key}[{index}]") for index, each in enumerate(value)]
    if not isinstance(value, dict):
        return value
    if list(value) not in (["fromEnv"], ["fromFile"]):
        return {name: with_secrets(each, folder, f"{key}.{name}".lstrip(".")) for name, each in value.items()}
    [(source, name)] = value.items()
    if not isinstance(name, str):
        raise ConfigError(
            key, f"{source} takes the name of a {'variable' if source == 'fromEnv' else 'file'}"
        )
    if source == "fromEnv":
        if name not in os.environ:
            raise ConfigError(key, f"the variable {name} is not set")
        return os.environ[name]
    try:
        return read_text(folder / os.path.expanduser(name)).rstrip("\n")
    except ConfigError as error:
        raise ConfigError(key, f"{name} {error.cause}") from None
