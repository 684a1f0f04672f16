"""One broker's side of the routes of its namespaces: it splits their input, and takes their effects.

Each broker tells the partitions of its own routes, in order with the messages that it and the fronts send.
"""

import asyncio
import logging
import re
from collections.abc import Callable
from functools import partial
from typing import Final, NamedTuple, TypeVar

import msgspec
from msgspec import structs

from headrace.broker.message import Message
from headrace.cluster.brokers.directory import Directory
from headrace.cluster.ingest.fronts import Fronts
from headrace.cluster.ingest.table import RouteSettings
from headrace.cluster.leases import BROKER_UNITS, TWINS, partition_unit
from headrace.cluster.member import Member
from headrace.cluster.routes import effects, partition_input, stream_input
from headrace.cluster.routes.partition_link import PartitionLink
from headrace.cluster.traces import TraceNumbers
from headrace.cluster.transport.outbox_relay import Inbox
from headrace.cluster.transport.rpc import RETRY_GAP_S, Handler
from headrace.core.settings import DEFAULT_NAMESPACE, ConfigError
from headrace.routes.config import ProcessorConfig, RouteConfig
from headrace.routes.counters import Counters
from headrace.routes.dead_letters import RouteDeadLetters
from headrace.routes.partitioning import Partitioner
from headrace.routes.plan import Destinations, RoutePlan, plan_routes
from headrace.routes.waiting import WaitingRoutes
from headrace.server.parts import Parts

T = TypeVar("T")

PINS_KIND: Final = "route-pins"

_log = logging.getLogger(__name__)


class RoutesEdition(msgspec.Struct, array_like=True):
    """All routes, as the home broker has them."""

    version: int
    routes: RouteSettings
    waiting: bytes  # the stored routes that cannot run, as JSON


class _OwnRoutes(NamedTuple):
    """The part of an edition that is in one broker's namespaces."""

    settings: ProcessorConfig
    destinations: Destinations
    waiting: list[RouteConfig]


def pin_of(route: RouteConfig) -> bytes:
    """An imported route stays whole in partition 0, with its state, for as long as this is unchanged."""
    return msgspec.json.encode([route.pipeline, route.key, route.partition_by], order="sorted")


def without_faulty(
    settings: ProcessorConfig, plan: Callable[[ProcessorConfig], T]
) -> tuple[T, dict[str, str]]:
    """Leaves out each route that `plan` refuses, as for a script that this node lacks, and says why."""
    faults: dict[str, str] = {}
    while True:
        try:
            return plan(settings), faults
        except ConfigError as error:
            if (place := re.match(r"routes\[(\d+)]", error.key)) is None:
                raise
            route = settings.routes[int(place[1])]
            _log.error("route %s cannot run on this node: %s", route.id, error)
            faults[route.id] = error.cause
            settings = structs.replace(
                settings, routes=[each for each in settings.routes if each is not route]
            )


class RouteIntakes:
    def __init__(
        self, member: Member, parts: Parts, directory: Directory, journal_sequence: Callable[[], int]
    ) -> None:
        self.plans: dict[str, RoutePlan] = {}
        self.handlers: dict[str, Handler] = {"route counts": self._answer_counts, "relay": self.relayed}
        self._member = member
        self._parts = parts
        self._directory = directory
        self._unit = BROKER_UNITS[directory.own]
        self._home = home = parts.broker.namespace(DEFAULT_NAMESPACE)
        self._version = 0
        self._in_partitions: tuple[bytes, list[str]] = b"", []  # what it last told them of the routes
        self._has_faults = False
        self._intakes: dict[str, partition_input.PartitionedIntake] = {}  # by namespace and id
        self._waiting = WaitingRoutes(parts.broker)
        # These two keep removed routes, whose output may still be refused.
        self._namespaces: dict[str, str] = {}  # by id
        self._letters: dict[tuple[str, str], RouteDeadLetters] = {}  # by namespace and id
        self._pins = home.records.restored(PINS_KIND)
        partitions, traces = range(member.nats.metadata.partitions), TraceNumbers(member, directory.own)
        self._links = [
            PartitionLink(member, directory.own, home, each, journal_sequence) for each in partitions
        ]
        self.writer = partition_input.PartitionWriter(parts.gate, self._links, traces)
        self.fronts = Fronts(member, parts.broker, self.writer, traces)
        self.outlets = effects.BrokersOutlets(member, parts, directory)
        self._opening_table: asyncio.Task[None] | None = None
        carrier = effects.Effects(parts.broker, self.outlets, traces, self._keep_refused)
        for sender in (*map(partition_unit, partitions), TWINS, *BROKER_UNITS):
            member.offer(
                self._unit, f"{effects.SERVICE} {sender}", Inbox(home, sender, carrier.carry_out).accept
            )
        self._timers = [
            member.spawn(link.keep_telling_time(partial(self.fronts.progress, number)))
            for number, link in enumerate(self._links)
        ]

    def stop(self) -> None:
        # The sinks, bridges and sessions that get the routes' output stop next.
        self._member.withdraw(self._unit, effects.SERVICE)
        for timer in self._timers:
            timer.cancel()

    def follow(self, edition: RoutesEdition) -> None:
        """For a further broker. The input of a route that this node cannot read waits in its queue."""
        if edition.version == self._version and not self._has_faults:
            return
        parts, own = self._parts, self._own_part(edition)
        edition.routes.keeps &= edition.version == self._version + 1 and not self._has_faults
        kept = self.plans if edition.routes.keeps else None
        plans, faults = without_faulty(
            own.settings,
            lambda each: plan_routes(each, parts.loaded.folder, parts.clock, own.destinations, kept),
        )
        self._has_faults = bool(faults)
        self._waiting.replace([], own.settings.site())
        self._adopt(edition, own, plans)
        faulty = [each for each in own.settings.routes if each.id in faults]
        self._waiting.replace(own.waiting + faulty, own.settings.site())

    def adopt(self, edition: RoutesEdition, plans: list[RoutePlan]) -> None:
        """For the home broker. `plans` are those of its own namespaces."""
        self._adopt(edition, self._own_part(edition), plans)

    def _own_part(self, edition: RoutesEdition) -> _OwnRoutes:
        is_own = self._directory.is_own
        settings, destinations = edition.routes.decoded()
        waiting = msgspec.json.decode(edition.waiting, type=list[RouteConfig])
        self._namespaces |= {route.id: route.namespace for route in settings.routes}
        return _OwnRoutes(
            structs.replace(settings, routes=[each for each in settings.routes if is_own(each.namespace)]),
            destinations,
            [each for each in waiting if is_own(each.namespace)],
        )

    def _adopt(self, edition: RoutesEdition, own: _OwnRoutes, plans: list[RoutePlan]) -> None:
        routes, settings = edition.routes, own.settings
        encoded = msgspec.json.encode(settings)
        waiting = [f"{each.namespace}/{each.id}" for each in own.waiting]
        self._version = edition.version
        if routes.keeps and (encoded, waiting) == self._in_partitions:
            return
        self._in_partitions = encoded, waiting
        self.fronts.close_table(
            sorted({(plan.config.namespace, text) for plan in plans for text in plan.filters})
        )
        row = (encoded, routes.streams, routes.keeps, self._directory.own, edition.version, waiting)
        self.writer.tell_all(stream_input.SETTINGS, *row)
        self._bind(plans)
        planned = msgspec.json.encode(structs.replace(settings, routes=[plan.config for plan in plans]))
        if self._opening_table is not None:
            self._opening_table.cancel()
        self._opening_table = self._member.spawn(
            self._open_table(RouteSettings(planned, routes.streams, routes.keeps, list(self._pins)))
        )

    def counts(self) -> dict[str, tuple[int, int, int]]:
        """By route: the messages that wait in this broker, its echoes, and the dead letters made here."""
        counts = {}
        for route_id, plan in self.plans.items():
            intake = self._intakes[plan.name]
            waiting = intake.queue.depth() + sum(link.outbox.waiting[route_id] for link in self._links)
            counts[route_id] = (waiting, intake.counters.echoes, intake.counters.dead_letters)
        return counts

    async def relayed(self) -> None:
        """Returns once the partitions' streams have all that this broker has taken so far."""
        done = asyncio.Event()
        self.writer.when_relayed(done.set)
        await done.wait()

    async def _answer_counts(self) -> dict[str, tuple[int, int, int]]:
        return self.counts()

    def _bind(self, plans: list[RoutePlan]) -> None:
        self.plans = {plan.config.id: plan for plan in plans}
        leaving, self._intakes = self._intakes, {}
        for plan in plans:
            namespace, route_id = self._parts.broker.namespace(plan.config.namespace), plan.config.id
            intake = leaving.pop(plan.name, None) or partition_input.PartitionedIntake(
                namespace, route_id, self.writer
            )
            intake.configure(plan, Partitioner(plan, len(self._links), self._is_pinned(plan)))
            self._intakes[plan.name] = intake
            letters = RouteDeadLetters(namespace, route_id, intake.counters, self.outlets)
            letters.configure(plan.config.max_dead_letters)
            self._letters[namespace.name, route_id] = letters
        for intake in leaving.values():
            intake.close()

    async def _open_table(self, routes: RouteSettings) -> None:
        """Lets the fronts append again, once the new settings and the broker's backlog are in the streams."""
        while any(intake.queue.depth() for intake in self._intakes.values()):
            await asyncio.sleep(RETRY_GAP_S)
        await self.relayed()
        self.fronts.open_table(routes)

    def _is_pinned(self, plan: RoutePlan) -> bool:
        if plan.name in self._pins and self._pins[plan.name] != pin_of(plan.config):
            del self._pins[plan.name]
            self._home.records.delete(PINS_KIND, plan.name)
        return plan.name in self._pins

    def _keep_refused(self, route_id: str, message: Message, refusal: effects.Refusal) -> None:
        broker = self._parts.broker
        name = refusal.namespace or self._namespaces.get(route_id, DEFAULT_NAMESPACE)
        if not route_id or name not in broker.namespaces:  # an announcement, an alarm's event or a source's
            broker.runtime.count_drop("refused")
        elif not self._directory.is_own(name):
            self.outlets.relay.pass_on(route_id, message, refusal._replace(namespace=name))
        else:
            if (name, route_id) not in self._letters:  # it was removed before this process started
                letters = RouteDeadLetters(broker.namespaces[name], route_id, Counters(), self.outlets)
                self._letters[name, route_id] = letters
            message.time_ms = message.time_ms or self._parts.clock.now_ms()
            self._letters[name, route_id].keep(message, refusal.place, refusal.reason, refusal.resume)
