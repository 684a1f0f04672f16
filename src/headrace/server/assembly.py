"""The order in which the parts start. They stop in the opposite order."""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial

import apsw

from headrace.config.loading import Loaded
from headrace.core.settings import ConfigError
from headrace.server import (
    access,
    amqp,
    bridges,
    http,
    management,
    mqtt,
    namespace_deletions,
    resources,
    routes,
    sink_holds,
    sinks,
    sources,
    stomp,
    topology,
    twins,
)
from headrace.server.listeners import Listeners
from headrace.server.parts import Parts
from headrace.server.reloading import warn_of_fixed_keys
from headrace.server.stores import open_store
from headrace.storage.errors import StoreError
from headrace.twins.model.checksums import DamagedData

Part = Callable[[Parts], AbstractAsyncContextManager[None]]

BEFORE_CONNECTIONS: Sequence[Part] = (
    access.running,
    resources.running,
    http.running,
    twins.running,
    sinks.running,
    sink_holds.running,
    topology.running,
    mqtt.running,
    amqp.running,
    stomp.running,
)
# These stop while clients are still connected, so that subscribers get the last windows.
AFTER_CONNECTIONS: Sequence[Part] = (
    bridges.running,
    routes.running,
    sources.running,
    management.running,
    namespace_deletions.running,
)


@asynccontextmanager
async def assembled(
    loaded: Loaded, load: Callable[[], Loaded], on_failure: Callable[[Exception], None]
) -> AsyncIterator[Parts]:
    """`load` is for reloads."""
    async with AsyncExitStack() as stack:
        with explained(loaded):
            store = await open_store(loaded.config, on_failure)
            stack.push_async_callback(store.close)
            listeners = Listeners(store.gate, loaded.config.listeners(), loaded.folder)
            stack.callback(listeners.release)
            listeners.bind()
            parts = Parts(loaded, load, store, listeners)
            parts.reloaders.append(lambda new: listeners.prepare(new.config.listeners()))
            parts.reloaders.append(lambda new: partial(warn_of_fixed_keys, loaded.config, new))
            await start(parts, BEFORE_CONNECTIONS, AFTER_CONNECTIONS, stack)
        yield parts


async def start(
    parts: Parts, before_connections: Sequence[Part], after_connections: Sequence[Part], stack: AsyncExitStack
) -> None:
    """Leaving `stack` stops them."""
    for part in before_connections:
        await stack.enter_async_context(part(parts))
    stack.push_async_callback(parts.listeners.close_connections)
    for part in after_connections:
        await stack.enter_async_context(part(parts))
    parts.broker.start()
    for action in parts.on_ready:
        action()
    await parts.listeners.serve()
    parts.ready = True
    stack.callback(_stop_taking_work, parts)


@contextmanager
def explained(loaded: Loaded) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise loaded.locate(error) from None
    except apsw.CorruptError as error:
        raise StoreError(f"the store is damaged ({error}); restore it from a backup") from None
    except DamagedData as error:
        raise StoreError(str(error)) from None


def _stop_taking_work(parts: Parts) -> None:
    parts.ready = False
    parts.listeners.stop_reading()
    parts.broker.stop()
