"""The routes, between the broker and their targets."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager

from headrace.broker.errors import NotFound
from headrace.broker.message import Message
from headrace.broker.publishing import REFUSED, ROUTED
from headrace.config.loading import Loaded
from headrace.config.schema import Config
from headrace.routes.edgecommons.commands import Reloaded
from headrace.routes.lookup.local import LocalTwinReads
from headrace.routes.outlets import BrokerOutlets
from headrace.routes.plan import Destinations
from headrace.routes.processor import Processor, RouteDependencies
from headrace.routes.targets.addressing import NORTHBOUND
from headrace.routes.targets.twin import TwinWriter
from headrace.server import bridges
from headrace.server.alarms import announcing
from headrace.server.parts import Parts
from headrace.server.reloading import reload_and_log
from headrace.server.stored_routes import StoredRoutes


def destinations(config: Config, bridge_names: Iterable[str]) -> Destinations:
    streams = {(stream.namespace, stream.name): stream.stream_name for stream in config.streams}
    return Destinations(streams, NORTHBOUND in bridge_names)


def outlets(parts: Parts) -> BrokerOutlets:
    def publish_northbound(message: Message) -> int:
        if NORTHBOUND not in parts.bridges:  # a route that was stored before the bridge was removed
            raise NotFound("there is no bridge named northbound")
        return ROUTED if parts.bridges[NORTHBOUND].outbound.put(message) else REFUSED

    return BrokerOutlets(publish_northbound, parts.clock.now_ms)


@asynccontextmanager
async def reloading(parts: Parts) -> AsyncIterator[Callable[[Reloaded], None]]:
    """What the `reload-config` verb calls."""
    reloads: set[asyncio.Task[None]] = set()

    async def reload(done: Reloaded) -> None:
        done(await reload_and_log(parts.reload))

    def start_reload(done: Reloaded) -> None:
        task = asyncio.create_task(reload(done))
        reloads.add(task)
        task.add_done_callback(reloads.discard)

    try:
        yield start_reload
    finally:
        await asyncio.gather(*reloads)


@asynccontextmanager
async def running(parts: Parts) -> AsyncIterator[None]:
    def prepare(loaded: Loaded) -> Callable[[], None]:
        return stored.prepare_reload(loaded, destinations(loaded.config, bridges.names_after(parts, loaded)))

    stored = parts.stored_routes = StoredRoutes(parts, destinations(parts.config, parts.bridges))
    twins = TwinWriter(parts.twins.readings)
    twin_reads = LocalTwinReads(parts.twins.entities, parts.gate)
    async with reloading(parts) as start_reload, announcing(parts, outlets(parts)):
        dependencies = RouteDependencies(
            broker=parts.broker,
            storage=parts.store.routes(),
            twins=twins,
            outlets=outlets(parts),
            follow_alarm=parts.twins.alarms.follow,
            config_document=lambda: parts.loaded.document,
            reload_config=start_reload,
            twin_reads=twin_reads,
            is_waiting=stored.waiting.has,
        )
        processor = parts.routes = stored.runner = Processor(
            stored.settings(), parts.loaded.folder, stored.destinations, dependencies
        )
        parts.reloaders.append(prepare)
        try:
            yield
        finally:
            processor.stop()
            twin_reads.close()
