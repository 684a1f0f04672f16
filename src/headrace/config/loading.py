"""From a file, variables and flags to a checked `Config`. Flags beat variables, which beat the file."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from headrace.config.cluster import ROLES, ClusterConfig
from headrace.config.documents import line_of, parse_document, read_text
from headrace.config.explaining import explain
from headrace.config.schema import WIRES, Config
from headrace.config.secrets import with_secrets
from headrace.core.settings import ConfigError
from headrace.wires.addresses import OFF, parse_address

DEFAULT_FILES = ("headrace.yaml", "headrace.yml", "headrace.toml", "headrace.json")


@dataclass(frozen=True)
class Loaded:
    config: Config
    document: dict[str, Any]  # as its author wrote it
    folder: Path  # relative paths in it start here
    path: Path | None = None
    text: str = ""

    def locate(self, error: ConfigError) -> ConfigError:
        """The same error, with the file and line in front."""
        return _located(error, self.path, self.text)


def find_file(given: Path | None) -> Path | None:
    if given is None and os.environ.get("HEADRACE_CONFIG"):
        return Path(os.environ["HEADRACE_CONFIG"])
    return given or next((Path(name) for name in DEFAULT_FILES if Path(name).is_file()), None)


def settings_from_environment() -> dict[str, str]:
    keys = (
        "data",
        "postgres",
        "nats",
        "roles",
        "node",
        "shared_folder",
        "nats_monitor",
        "nats_system",
        "allow_unsynced",
        "convert_database",
        "allow_anonymous",
        *WIRES,
        *(f"{wire}_namespace" for wire in WIRES),
    )
    return {key: value for key in keys if (value := os.environ.get(f"HEADRACE_{key.upper()}"))}


def load(source: Path | Mapping[str, Any] | None, overrides: Mapping[str, str] | None = None) -> Loaded:
    """`overrides` are named as in `settings_from_environment`. Raises `ConfigError`."""
    path = source if isinstance(source, Path) else None
    folder = path.resolve().parent if path else Path.cwd()
    text = ""
    try:
        if isinstance(source, Path):
            text = read_text(source)
            document = parse_document(text, source.suffix)
        else:
            document = dict(source or {})
        document = {} if document is None else document
        config = to_config(document, folder)
    except ConfigError as error:
        raise _located(error, path, text) from None
    if "data" in document:
        config = msgspec.structs.replace(config, data=str(folder / os.path.expanduser(config.data)))
    return Loaded(_overridden(config, overrides or {}), document, folder, path, text)


def to_config(document: Any, folder: Path = Path()) -> Config:
    if not isinstance(document, dict):
        raise ConfigError("", "expected a block of keys, such as `routes:`")
    if "component" in document:
        from headrace.config.edgecommons import translate

        document = translate(document)
    written = {key: value for key, value in document.items() if value is not None}
    ours = {key: _as_block(key, value) for key, value in with_secrets(written, folder).items()}
    try:
        return msgspec.convert(ours, Config)
    except msgspec.ValidationError as error:
        shown = {key: _as_block(key, value) for key, value in written.items()}  # with no secret in it
        raise explain(error, Config, ours, shown) from None


def _as_block(key: str, value: Any) -> Any:
    """`mqtt: 0.0.0.0:1883` is short for a block with that `listen`."""
    if key in WIRES and isinstance(value, str | int):
        return {"listen": OFF if value is False else str(value)}
    return value


def _overridden(config: Config, overrides: Mapping[str, str]) -> Config:
    changes: dict[str, Any] = {
        key: overrides[key] for key in ("data", "postgres", "nats") if key in overrides
    }
    changes["cluster"] = _with_node_flags(config.cluster, overrides)
    if "allow_anonymous" in overrides:
        allowed = _truth(overrides, "allow_anonymous")
        roles = config.access.anonymous_roles if allowed else None
        changes["access"] = msgspec.structs.replace(
            config.access, allow_anonymous=allowed, anonymous_roles=roles
        )
    for wire, listener in config.wires().items():
        if namespace := overrides.get(f"{wire}_namespace"):
            listener = changes[wire] = msgspec.structs.replace(listener, namespace=namespace)
        if wire in overrides:
            try:
                if overrides[wire] != OFF:
                    parse_address(overrides[wire])
            except ValueError as error:
                raise ConfigError(f"--{wire}", str(error)) from None
            named = {} if overrides[wire] == OFF else listener.listeners
            changes[wire] = msgspec.structs.replace(listener, listen=overrides[wire], listeners=named)
    return msgspec.structs.replace(config, **changes)


def _truth(overrides: Mapping[str, str], key: str) -> bool:
    if (flag := overrides[key].lower()) not in ("true", "false"):
        raise ConfigError(f"HEADRACE_{key.upper()}", f"expected true or false, got {overrides[key]!r}")
    return flag == "true"


def _with_node_flags(cluster: ClusterConfig, overrides: Mapping[str, str]) -> ClusterConfig:
    named = (
        [role.strip() for role in overrides["roles"].split(",")] if "roles" in overrides else cluster.roles
    )
    for role in set(named) - set(ROLES):
        raise ConfigError("--roles", f"{role!r} is no role; choose among {', '.join(ROLES)}")
    roles = tuple(role for role in ROLES if role in named)
    texts = ("node", "shared_folder", "nats_monitor", "nats_system")
    given: dict[str, Any] = {key: overrides[key] for key in texts if key in overrides}
    switches = ("allow_unsynced", "convert_database")
    given |= {key: _truth(overrides, key) for key in switches if key in overrides}
    return msgspec.structs.replace(cluster, roles=roles, **given)


def _located(error: ConfigError, path: Path | None, text: str) -> ConfigError:
    if path is None:
        return error
    line = line_of(text, error.key) if error.key and path.suffix != ".toml" else None
    place = f"{path}:{line}" if line else str(path)
    return ConfigError(f"{place}: {error.key}" if error.key else place, error.cause)
