"""One partition of every route. Its place in the input, its state, twins and outboxes share one commit."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Final, NamedTuple

import msgspec
from msgspec import structs

from headrace.broker.broker import Broker
from headrace.broker.config import BrokerConfig
from headrace.broker.message import Message, message_from_row
from headrace.broker.persistence.packing import pack, unpack
from headrace.cluster.leases import HOME_BROKER
from headrace.cluster.routes import effects, stream_input
from headrace.cluster.routes.intakes import without_faulty
from headrace.cluster.routes.stream_input import StreamInput
from headrace.cluster.transport.rpc import Handler, serve_rpc
from headrace.cluster.twins import service
from headrace.cluster.twins.client import unit_of
from headrace.cluster.twins.hosting import HostedShard, ShardProcess, hosting
from headrace.cluster.twins.lookups import ShardedTwinReads
from headrace.cluster.twins.subscriptions import links
from headrace.core.gate import Gate
from headrace.core.settings import DEFAULT_NAMESPACE
from headrace.routes.config import Heartbeat, Metrics, ProcessorConfig, RouteConfig
from headrace.routes.plan import Destinations, plan_routes
from headrace.routes.processor import Processor, RouteDependencies
from headrace.storage.postgres.backend import PostgresBackend

CATCH_UP_S_MAX: Final = 5

_KIND: Final = "partition"
_STATS_WAIT_S_MAX: Final = 0.4
_SETTLE_STEP_S: Final = 0.01


class _BrokersRoutes(NamedTuple):
    """What one broker last said: the settings, with the routes of its own namespaces."""

    settings: bytes
    streams: list[list[str]]
    keeps: bool = False
    broker: int = HOME_BROKER
    version: int = 0
    waiting: Sequence[str] = ()  # the stored routes that cannot run, whose state is kept


@asynccontextmanager
async def running(
    process: ShardProcess, store: PostgresBackend, folder: Path, loading: asyncio.Lock
) -> AsyncIterator[None]:
    """The partition of the store's shard. `folder` is that of this node's config file, with its scripts.

    It holds `loading` while it loads its routes' state, which is one loop turn.
    """
    member, unit = process.member, unit_of(store.shard)
    broker = Broker(store.gate, store.broker_journal(), BrokerConfig())
    outlets = effects.OutboxOutlets(member, unit, broker.namespace(DEFAULT_NAMESPACE), store.shard - 1)
    async with hosting(process, store, broker, outlets) as hosted:
        async with loading:
            partition = Partition(hosted, outlets, folder)
        try:
            yield
        finally:
            await hosted.service.drain()
            await _until_settled(store.gate)
            partition.stop()
            await _until_settled(store.gate)


async def _until_settled(gate: Gate) -> None:
    """Waits for the current commit, so that deferred writes are made and held answers are sent."""
    commit = gate.latest
    while gate.synced < commit and not gate.failed:
        await asyncio.sleep(_SETTLE_STEP_S)
    await asyncio.sleep(_SETTLE_STEP_S)


class Partition:
    def __init__(self, hosted: HostedShard, outlets: effects.OutboxOutlets, folder: Path) -> None:
        process, store, unit = hosted.process, hosted.store, hosted.unit
        member = self._member = process.member
        self._unit = unit
        self._started_ms = store.gate.clock.now_ms()
        self._folder = folder
        self._steps = process.steps
        self._broker = hosted.broker
        home = self._broker.namespace(DEFAULT_NAMESPACE)
        self._records = home.records
        self._outlets = outlets
        self._writes = hosted.writes
        self._twin_reads = ShardedTwinReads(member, process.shards, hosted.number, hosted.lookups.reads)
        self._around = RouteDependencies(
            self._broker,
            store.routes(),
            self._writes,
            self._outlets,
            self._writes.follow_alarm,
            dict,
            lambda _: None,
            self._twin_reads,
            lambda name: any(name in told.waiting for told in self._by_broker.values()),
        )
        self._processor: Processor | None = None
        self._unplanned: dict[str, str] = {}  # why a route cannot run here
        stored = home.records.restored(_KIND)
        pauses: tuple[int, list[str]] = unpack(stored["pauses"]) if "pauses" in stored else (0, [])
        self._pauses_version, self._paused = pauses
        told = (_BrokersRoutes(*unpack(value)) for key, value in stored.items() if key.startswith("settings"))
        self._by_broker = {each.broker: each for each in told}
        self._heard_until_ms: dict[int, int] = {}  # by broker
        self._brokers_with_routes: set[int] = set()
        if self._by_broker:
            self._configure(keeps=False)
        self._broker.start()
        self._input = StreamInput(member, hosted.number - 1, home, self._apply, self._follow_time)
        handlers: dict[str, Handler] = {"stats": self._stats, "flush": self._flush, "pause": self._pause}
        serve_rpc(member, unit, store.gate, handlers | {service.CALL: hosted.service.answer})

    def stop(self) -> None:
        """Open windows stay open, for the next owner."""
        # The last commit of another partition that is stopping may still need an entity from here.
        self._member.withdraw(self._unit, but=links.SERVICE)
        self._input.stop()
        self._outlets.close()
        self._twin_reads.close()
        if self._processor is not None:
            self._processor.stop()
        self._broker.stop()

    def _apply(self, row: list[Any]) -> None:
        kind, *content = row
        if kind == stream_input.MESSAGE:
            self._take(*content)
        elif kind == stream_input.PAUSES:
            self._set_pauses(*content)
        else:
            told = _BrokersRoutes(*content)
            self._by_broker[told.broker] = told
            self._records.put(_KIND, f"settings {told.broker}" if told.broker else "settings", pack(content))
            self._configure(told.keeps)

    def _follow_time(self, broker: int, time_ms: int) -> None:
        heard = self._heard_until_ms
        heard[broker] = time_ms
        if heard.keys() >= self._brokers_with_routes:
            self._outlets.set_heard_until(
                min((heard[each] for each in self._brokers_with_routes), default=time_ms)
            )

    def _take(self, routes: list[str], stored: list[Any], trace: int) -> None:
        """A route is named with its namespace, since another may have its id by now. Format 1 had ids."""
        assert self._processor is not None  # the settings come before the first message
        message = message_from_row(stored)
        message.trace = self._steps.trace(trace)
        for name in routes:
            route = self._processor.routes.get(name.rpartition("/")[2])
            if route is not None and (route.plan.name == name or "/" not in name):
                route.intake.put(message)
            else:
                self._refuse(name, message)

    def _refuse(self, route: str, message: Message) -> None:
        cause = self._unplanned.get(route.rpartition("/")[2], "it is not defined")
        self._outlets.turn_away(
            route, message, f"the route cannot run on {self._member.roster.own.node}: {cause}"
        )

    def _configure(self, keeps: bool) -> None:
        """Each broker's routes, under the newest settings. One that cannot run here leaves dead letters."""
        routes: dict[str, RouteConfig] = {}
        streams: dict[tuple[str, str], str] = {}
        self._brokers_with_routes = set()
        for told in sorted(self._by_broker.values(), key=lambda each: each.version):
            settings = msgspec.json.decode(told.settings, type=ProcessorConfig)
            streams |= {(space, name): stream for space, name, stream in told.streams}
            for route in settings.routes:
                routes[route.id], self._outlets.brokers[route.namespace] = route, told.broker
                self._brokers_with_routes.add(told.broker)
        settings = _without_announcements(structs.replace(settings, routes=list(routes.values())))
        destinations = Destinations(streams, True)
        _, self._unplanned = without_faulty(settings, lambda each: self._adopt(each, destinations, keeps))
        self._follow_pauses()

    def _adopt(self, settings: ProcessorConfig, destinations: Destinations, keeps: bool) -> None:
        if self._processor is None:
            plan_routes(settings, self._folder, self._broker.runtime.clock, destinations)
            self._processor = Processor(settings, self._folder, destinations, self._around)
        else:
            self._processor.prepare(settings, self._folder, destinations, keeps)()

    def _set_pauses(self, version: int, paused: list[str]) -> None:
        if version > self._pauses_version:
            self._pauses_version, self._paused = version, paused
            self._records.put(_KIND, "pauses", pack([version, paused]))
            self._follow_pauses()

    def _follow_pauses(self) -> None:
        if (processor := self._processor) is not None:
            for route_id, route in processor.routes.items():
                if route.paused != (route_id in self._paused):
                    (processor.resume if route.paused else processor.pause)(route_id)

    async def _pause(self, version: int, paused: list[str]) -> None:
        """Pauses also come as a call, since a paused route's full queue blocks the stream."""
        self._set_pauses(version, paused)

    async def _flush(self, route: str | None, sequence: int) -> int:
        """Flushes after reading the stream through `sequence`, or after `CATCH_UP_S_MAX`."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._input.reach(sequence), CATCH_UP_S_MAX)
        return 0 if self._processor is None else self._processor.flush(route)

    async def _stats(self, sequence: int) -> tuple[int, int, list[dict[str, Any]]]:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._input.reach(sequence), _STATS_WAIT_S_MAX)
        rows = [] if self._processor is None else self._processor.stats()
        for row in rows:
            row["queueDepth"] += self._outlets.waiting(row["id"]) + self._writes.waiting(row["id"])
        return self._input.position, self._started_ms, rows


def _without_announcements(settings: ProcessorConfig) -> ProcessorConfig:
    """Turns off commands, heartbeats and metrics, which the home broker handles for all partitions."""
    quiet = structs.replace(
        settings.processor, commands=False, announce_config=False, heartbeat=Heartbeat(), metrics=Metrics()
    )
    return structs.replace(settings, processor=quiet, flush_on_stop=False)
