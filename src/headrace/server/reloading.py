"""What every reload shares: a failure to prepare it is a refusal, and some changes wait for a restart."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from headrace.config.loading import Loaded
from headrace.config.schema import WIRES, Config
from headrace.core.settings import ConfigError

log = logging.getLogger(__name__)

_FIXED = ("data", "postgres", "broker", "bridges", "twins", *WIRES)
_LIVE_IN_A_LISTENER = ("tls", "connectionsMax", "connectionsPerSecondMax", "bytesPerSecondMax")


@contextmanager
def preparing_reload() -> Iterator[None]:
    """Nothing has changed yet, so whatever goes wrong, the server can go on as it was."""
    try:
        yield
    except ConfigError:
        raise
    except Exception as error:
        log.exception("the new config could not be prepared")
        raise ConfigError("", f"preparing it failed with {type(error).__name__}; see the log") from error


def warn_of_fixed_keys(started_with: Config, reloaded: Loaded) -> None:
    if "component" in reloaded.document:  # the original processor's format has other keys
        return
    before, after = msgspec.to_builtins(started_with), msgspec.to_builtins(reloaded.config)
    for key in _FIXED:
        if key in WIRES:
            names = [name for name in before[key] if before[key][name] != after[key][name]]
            changed = [f"{key}.{name}" for name in names if name not in _LIVE_IN_A_LISTENER]
        else:
            changed = [key] if before[key] != after[key] else []
        for each in changed:
            log.warning("%s has changed, which takes effect only after a restart", each)
