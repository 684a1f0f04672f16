"""One partition of every route. Its place in the input, its state and its outboxes share one commit."""

import asyncio
import contextlib
import logging
import re
from pathlib import Path
from typing import Any, Final

import msgspec
from msgspec import structs

from headrace.broker.broker import Broker
from headrace.broker.config import BrokerConfig
from headrace.broker.message import Message, message_from_row
from headrace.broker.persistence.packing import pack, unpack
from headrace.cluster.leases import BROKER, TWINS
from headrace.cluster.member import Member
from headrace.cluster.routes import effects, lookups, partition_input, readings
from headrace.cluster.routes.stream_input import StreamInput
from headrace.cluster.traces import StepReports
from headrace.cluster.transport.outbox_relay import Outbox
from headrace.cluster.transport.rpc import serve_rpc
from headrace.core.settings import DEFAULT_NAMESPACE, ConfigError
from headrace.routes.config import Heartbeat, Metrics, ProcessorConfig
from headrace.routes.plan import Destinations, plan_routes
from headrace.routes.processor import Processor, RouteDependencies
from headrace.storage.backend import Backend

CATCH_UP_S_MAX: Final = 5

_log = logging.getLogger(__name__)

_KIND: Final = "partition"


class Partition:
    def __init__(self, member: Member, unit: str, store: Backend, folder: Path, steps: StepReports) -> None:
        """`folder` is that of this node's config file, where its scripts are."""
        self._member = member
        self._unit = unit
        self._folder = folder
        self._steps = steps
        self._broker = Broker(store.gate, store.broker_journal(), BrokerConfig())
        home = self._broker.namespace(DEFAULT_NAMESPACE)
        self._records = home.records
        epoch = member.roster.own.leases[unit]
        self._to_broker, self._to_twins = Outbox(home, BROKER, epoch), Outbox(home, TWINS, epoch)
        self._outlets = effects.OutboxOutlets(self._to_broker, int(re.sub(r"\D", "", unit)))
        twins = readings.OutboxTwins(self._to_twins)
        twin_reads = lookups.RemoteTwinReads()
        self._around = RouteDependencies(
            self._broker,
            store.routes(),
            twins,
            self._outlets,
            twins.follow_alarm,
            dict,
            lambda _: None,
            twin_reads,
        )
        self._processor: Processor | None = None
        self._unplanned: dict[str, str] = {}  # why a route cannot run here
        stored = home.records.restored(_KIND)
        pauses: tuple[int, list[str]] = unpack(stored["pauses"]) if "pauses" in stored else (0, [])
        self._pauses_version, self._paused = pauses
        if "settings" in stored:
            self._configure(*unpack(stored["settings"]))
        self._broker.start()
        number = int(unit.rpartition("/")[2])
        self._input = StreamInput(member, number, home, self._apply, self._outlets.set_heard_until)
        serve_rpc(
            member, unit, store.gate, {"stats": self._stats, "flush": self._flush, "pause": self._pause}
        )
        self._links = [
            member.keep_open(BROKER, f"{effects.SERVICE} {unit}", self._to_broker.connect),
            member.keep_open(TWINS, f"{readings.SERVICE} {unit}", self._to_twins.connect),
            member.keep_open(TWINS, lookups.SERVICE, twin_reads.connect),
        ]

    def stop(self) -> None:
        """Open windows stay open, for the next owner."""
        self._member.withdraw(self._unit)
        self._input.stop()
        for link in self._links:
            link.cancel()
        self._to_broker.close()
        self._to_twins.close()
        if self._processor is not None:
            self._processor.stop()
        self._broker.stop()

    def _apply(self, row: list[Any]) -> None:
        kind, *content = row
        if kind == partition_input.MESSAGE:
            self._take(*content)
        elif kind == partition_input.PAUSES:
            self._set_pauses(*content)
        else:
            self._records.put(_KIND, "settings", pack(content))
            self._configure(*content)

    def _take(self, route_ids: list[str], stored: list[Any], trace: int) -> None:
        assert self._processor is not None  # the settings come before the first message
        message = message_from_row(stored)
        message.trace = self._steps.trace(trace)
        for route_id in route_ids:
            if (route := self._processor.routes.get(route_id)) is not None:
                route.intake.put(message)
            else:
                self._refuse(route_id, message)

    def _refuse(self, route_id: str, message: Message) -> None:
        node, cause = self._member.roster.own.node, self._unplanned.get(route_id, "it is not defined")
        self._outlets.turn_away(route_id, message, f"the route cannot run on {node}: {cause}")

    def _configure(self, encoded: bytes, streams: list[list[str]], keeps: bool = False) -> None:
        """The broker's settings rule. A route whose script this node lacks leaves dead letters instead."""
        settings = _without_announcements(msgspec.json.decode(encoded, type=ProcessorConfig))
        destinations = Destinations({(space, name): stream for space, name, stream in streams}, True)
        self._unplanned = {}
        while True:
            try:
                self._adopt(settings, destinations, keeps)
            except ConfigError as error:
                if (place := re.match(r"routes\[(\d+)]", error.key)) is None:
                    raise
                route = settings.routes[int(place[1])]
                _log.error("route %s cannot run on this node, and leaves dead letters: %s", route.id, error)
                self._unplanned[route.id] = error.cause
                settings = structs.replace(
                    settings, routes=[each for each in settings.routes if each is not route]
                )
            else:
                return self._follow_pauses()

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
        """The same as the row, which a full queue of a paused route would keep from ever arriving."""
        self._set_pauses(version, paused)

    async def _flush(self, route: str | None, sequence: int) -> int:
        """Once it has taken its stream through `sequence`, unless it is far behind."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._input.reach(sequence), CATCH_UP_S_MAX)
        return 0 if self._processor is None else self._processor.flush(route)

    async def _stats(self) -> tuple[int, list[dict[str, Any]]]:
        rows = [] if self._processor is None else self._processor.stats()
        for row in rows:
            row["queueDepth"] += self._to_broker.waiting[row["id"]] + self._to_twins.waiting[row["id"]]
        return self._input.position, rows


def _without_announcements(settings: ProcessorConfig) -> ProcessorConfig:
    """The broker's process speaks for all partitions."""
    quiet = structs.replace(
        settings.processor, commands=False, announce_config=False, heartbeat=Heartbeat(), metrics=Metrics()
    )
    return structs.replace(settings, processor=quiet, flush_on_stop=False)
