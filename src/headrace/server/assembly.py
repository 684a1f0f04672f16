"""The order in which the parts start. They stop in the opposite order."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import apsw

from headrace.config.loading import Loaded
from headrace.core.loop_clock import LoopClock
from headrace.core.settings import ConfigError
from headrace.server import (
    access,
    amqp,
    bridges,
    http,
    management,
    mqtt,
    resources,
    routes,
    sinks,
    stomp,
    twins,
)
from headrace.server.listeners import Listeners
from headrace.server.parts import Parts
from headrace.storage.sqlite.backend import SqliteBackend
from headrace.storage.sqlite.folder import StoreError
from headrace.storage.sqlite.store import Store

_BEFORE_CONNECTIONS = (access, resources, http, twins, sinks, mqtt, amqp, stomp)
# These stop while clients are still connected, so that subscribers get the last windows.
_AFTER_CONNECTIONS = (bridges, routes, management)


@asynccontextmanager
async def assembled(
    load: Callable[[], Loaded], on_failure: Callable[[Exception], None]
) -> AsyncIterator[Parts]:
    loaded = load()
    async with AsyncExitStack() as stack:
        try:
            parts = await _start(loaded, load, on_failure, stack)
        except ConfigError as error:
            raise loaded.locate(error) from None
        except apsw.CorruptError as error:
            raise StoreError(f"the store is damaged ({error}); restore it from a backup") from None
        try:
            yield parts
        finally:
            parts.ready = False
            parts.listeners.stop_reading()
            parts.broker.stop()


async def _start(
    loaded: Loaded, load: Callable[[], Loaded], on_failure: Callable[[Exception], None], stack: AsyncExitStack
) -> Parts:
    store = SqliteBackend(Store(Path(loaded.config.data).resolve(), LoopClock(), on_failure))
    stack.push_async_callback(store.close)
    listeners = Listeners(store.gate, loaded.config.listeners(), loaded.folder)
    stack.callback(listeners.release)
    listeners.bind()
    parts = Parts(loaded, load, store, listeners)
    parts.reloaders.append(lambda new: listeners.prepare(new.config.listeners()))
    for part in _BEFORE_CONNECTIONS:
        await stack.enter_async_context(part.running(parts))
    stack.push_async_callback(listeners.close_connections)
    for part in _AFTER_CONNECTIONS:
        await stack.enter_async_context(part.running(parts))
    parts.broker.start()
    for action in parts.on_ready:
        action()
    await listeners.serve()
    parts.ready = True
    return parts
