"""Says which changes of a reloaded config will wait for a restart."""

import logging

import msgspec

from headrace.config.loading import Loaded
from headrace.config.schema import WIRES, Config

log = logging.getLogger(__name__)

_FIXED = ("data", "postgres", "broker", "bridges", "twins", *WIRES)
_LIVE_IN_A_LISTENER = ("tls", "connectionsMax", "connectionsPerSecondMax", "bytesPerSecondMax")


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
