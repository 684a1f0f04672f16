"""Runs the bridges. They start before the routes, so that they stop after the last window has closed."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial

from msgspec import structs

from headrace.config.loading import Loaded
from headrace.core.settings import ConfigError
from headrace.server.parts import Parts
from headrace.wires.mqtt.bridge.bridge import QUEUE_PREFIX, RECORD_KIND, Bridge
from headrace.wires.mqtt.config import BridgeConfig

log = logging.getLogger(__name__)


@asynccontextmanager
async def running(parts: Parts) -> AsyncIterator[None]:
    bridges: dict[str, Bridge] = {}
    parts.bridges = bridges
    stored = {name: each.records.restored(RECORD_KIND) for name, each in parts.broker.namespaces.items()}

    def own(configs: dict[str, BridgeConfig]) -> dict[str, BridgeConfig]:
        return {name: each for name, each in configs.items() if parts.runs_here(each.namespace)}

    in_force = own(_usable_configs(parts.loaded))

    def add(config: BridgeConfig) -> Bridge:
        record = stored.get(config.namespace, {}).pop(config.name, None)
        bridge = bridges[config.name] = Bridge(config, parts.broker.namespace(config.namespace), record)
        return bridge

    def prepare(loaded: Loaded) -> Callable[[], None]:
        return partial(follow, _usable_configs(loaded) if _can_reload(loaded) else in_force)

    def follow(wanted: dict[str, BridgeConfig]) -> None:
        """In one turn of the loop, so that no publish falls between the old bridge and the new."""
        nonlocal in_force
        wanted = own(wanted)
        for name, config in in_force.items():
            if wanted.get(name) != config:
                stored.setdefault(config.namespace, {})[name] = bridges.pop(name).hand_over()
        for name in [name for name in wanted if name not in bridges]:
            add(wanted[name]).start()
        in_force = wanted

    parts.on_ready += [add(config).start for config in in_force.values()]
    parts.reloaders.append(prepare)
    for name, leftovers in stored.items():
        for bridge in leftovers:
            _retire(parts, name, bridge)
    try:
        with parts.stalls.watching("bridge", lambda: filter(None, map(Bridge.busy, bridges.values()))):
            yield
    finally:
        await asyncio.gather(*(bridge.stop() for bridge in bridges.values()))


def names_after(parts: Parts, reloaded: Loaded) -> list[str]:
    return [each.name for each in reloaded.config.bridges] if _can_reload(reloaded) else list(parts.bridges)


def _can_reload(loaded: Loaded) -> bool:
    """In the original processor's format, the bridges are its connections, which a reload keeps."""
    return "component" not in loaded.document


def _usable_configs(loaded: Loaded) -> dict[str, BridgeConfig]:
    return {each.name: _with_usable_tls(each, n, loaded) for n, each in enumerate(loaded.config.bridges)}


def _with_usable_tls(config: BridgeConfig, index: int, loaded: Loaded) -> BridgeConfig:
    if config.tls is None:
        return config
    tls = config.tls.relative_to(loaded.folder)
    try:
        tls.context()
    except OSError as error:
        raise ConfigError(f"bridges[{index}].tls", f"cannot use its files: {error}") from None
    return structs.replace(config, tls=tls)


def _retire(parts: Parts, namespace_name: str, bridge: str) -> None:
    """A bridge has left the config. What it had not sent is kept, in case it returns."""
    namespace = parts.broker.namespaces[namespace_name]
    queue = namespace.sources.get(QUEUE_PREFIX + bridge)
    if queue is not None and queue.depth():
        log.warning("bridge %s is not in the config, but %d messages wait for it", bridge, queue.depth())
        return
    if queue is not None:
        namespace.delete(queue)
    namespace.records.delete(RECORD_KIND, bridge)
