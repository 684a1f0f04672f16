"""The server's own parts in their own order, with bridges to the nucleus in place of those over MQTT."""

import asyncio
import gc
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager

from headrace.cli.banner import banner
from headrace.cli.edgecommons.greengrass.bridge import IpcBridge
from headrace.cli.process import Companion, exit_at_once, reload_on_hangup, watch_signals
from headrace.config.loading import Loaded
from headrace.server import bridges
from headrace.server.assembly import AFTER_CONNECTIONS, BEFORE_CONNECTIONS, explained, start
from headrace.server.listeners import Listeners
from headrace.server.parts import Parts
from headrace.server.stores import open_store
from headrace.wires.mqtt.bridge.bridge import RECORD_KIND, Bridge


async def serve_over_ipc(loaded: Loaded, load: Callable[[], Loaded], companion: Companion) -> None:
    signals = watch_signals()
    after = [_ipc_bridges if part is bridges.running else part for part in AFTER_CONNECTIONS]
    async with AsyncExitStack() as stack:
        with explained(loaded):
            store = await open_store(loaded.config, exit_at_once)
            stack.push_async_callback(store.close)
            parts = Parts(loaded, load, store, Listeners(store.gate, {}, loaded.folder))
            await start(parts, BEFORE_CONNECTIONS, after, stack)
        gc.freeze()
        print(banner(parts), flush=True)
        async with asyncio.TaskGroup() as tasks:
            alongside = tasks.create_task(companion(parts))
            await reload_on_hangup(signals, lambda: parts.reload("signal"))
            alongside.cancel()


@asynccontextmanager
async def _ipc_bridges(parts: Parts) -> AsyncIterator[None]:
    parts.bridges = {}
    for config in parts.config.bridges:
        namespace = parts.broker.namespace(config.namespace)
        stored = namespace.records.restored(RECORD_KIND).get(config.name)
        bridge = parts.bridges[config.name] = IpcBridge(config, namespace, stored)
        parts.on_ready.append(bridge.start)
    try:
        with parts.stalls.watching("bridge", lambda: filter(None, map(Bridge.busy, parts.bridges.values()))):
            yield
    finally:
        await asyncio.gather(*(bridge.stop() for bridge in parts.bridges.values()))
