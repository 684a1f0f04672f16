"""What every reload shares: a failure to prepare it is a refusal, and some changes wait for a restart."""

import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import msgspec

from headrace.config.loading import Loaded
from headrace.config.schema import WIRES, Config
from headrace.core.settings import ConfigError

log = logging.getLogger("headrace")

_FIXED = ("data", "postgres", "nats", "cluster", "twins")
_LIVE_IN_BROKER = ("namespaces", "queues", "exchanges", "bindings", "policies")
_FIXED_IN_ACCESS = ("rememberLogins", "rememberLoginsSecret")
_LIVE_IN_A_LISTENER = ("tls", "connectionsMax", "connectionsPerSecondMax", "bytesPerSecondMax", "listeners")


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


async def reload_and_log(reload: Callable[[], Awaitable[None]]) -> ConfigError | None:
    """Returns why the new config was refused, if it was."""
    try:
        await reload()
    except ConfigError as error:
        log.error("the old config stays in force: %s", error)
        return error
    log.info("the config was reloaded")
    return None


def warn_of_fixed_keys(started_with: Config, reloaded: Loaded) -> None:
    if "component" in reloaded.document:  # the original processor's format has other keys
        return
    before, after = msgspec.to_builtins(started_with), msgspec.to_builtins(reloaded.config)
    changed = [key for key in _FIXED if before[key] != after[key]]
    fixed_members = [("access", name) for name in _FIXED_IN_ACCESS]
    fixed_members += [("broker", name) for name in before["broker"] if name not in _LIVE_IN_BROKER]
    for wire in WIRES:
        fixed_members += [(wire, name) for name in before[wire] if name not in _LIVE_IN_A_LISTENER]
    changed += [f"{key}.{name}" for key, name in fixed_members if before[key][name] != after[key][name]]
    old, new = _named_listeners(started_with), _named_listeners(reloaded.config)
    changed += [key for key in old | new if old.get(key) != new.get(key)]
    for each in changed:
        log.warning("%s has changed, which takes effect only after a restart", each)


def _named_listeners(config: Config) -> dict[str, tuple[str, str]]:
    listeners = config.listeners().items()
    return {key: (each.listen, each.namespace) for key, each in listeners if key not in WIRES}
