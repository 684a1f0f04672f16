"""Runs the bridges. They start before the routes, so that they stop after the last window has closed."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from msgspec import structs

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
    for index, config in enumerate(parts.config.bridges):
        record = stored.get(config.namespace, {}).pop(config.name, None)
        namespace = parts.broker.namespace(config.namespace)
        bridges[config.name] = Bridge(_with_usable_tls(config, index, parts), namespace, record)
        parts.on_ready.append(bridges[config.name].start)
    for name, leftovers in stored.items():
        for bridge in leftovers:
            _retire(parts, name, bridge)
    try:
        with parts.stalls.watching("bridge", lambda: filter(None, map(Bridge.busy, bridges.values()))):
            yield
    finally:
        await asyncio.gather(*(bridge.stop() for bridge in bridges.values()))


def _with_usable_tls(config: BridgeConfig, index: int, parts: Parts) -> BridgeConfig:
    if config.tls is None:
        return config
    tls = config.tls.relative_to(parts.loaded.folder)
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
