"""The routes as the broker's process runs them: it splits their input, and controls all partitions."""

import asyncio
import contextlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Final

import msgspec

from headrace.broker.message import Message
from headrace.broker.persistence.packing import pack, unpack
from headrace.cluster.ingest.fronts import Fronts
from headrace.cluster.ingest.table import RouteSettings
from headrace.cluster.leases import BROKER, TWINS, partition_unit
from headrace.cluster.member import Member
from headrace.cluster.routes import effects, partition, partition_input, totals
from headrace.cluster.routes.partition_link import PartitionLink
from headrace.cluster.traces import TraceNumbers
from headrace.cluster.transport.outbox_relay import Inbox
from headrace.cluster.transport.rpc import RETRY_GAP_S, RpcClient, UnitUnavailable
from headrace.core.settings import DEFAULT_NAMESPACE
from headrace.routes.config import Destination, ProcessorConfig, RouteConfig
from headrace.routes.counters import Counters
from headrace.routes.dead_letters import RouteDeadLetters
from headrace.routes.edgecommons import command_inbox
from headrace.routes.edgecommons.announcements import Announcer
from headrace.routes.edgecommons.commands import CommandVerbs, Reloaded
from headrace.routes.edgecommons.redaction import redacted
from headrace.routes.formats.decoding import MARK
from headrace.routes.partitioning import Partitioner
from headrace.routes.plan import Destinations, RoutePlan, plan_routes
from headrace.routes.targets.addressing import LOCAL
from headrace.routes.targets.delivery import marked
from headrace.server.parts import Parts
from headrace.server.routes import outlets

PAUSES_KIND: Final = "route-pauses"
PINS_KIND: Final = "route-pins"

_COUNT_EVERY_S: Final = 1


def pin_of(route: RouteConfig) -> bytes:
    """An imported route stays whole in partition 0, with its state, for as long as this is unchanged."""
    return msgspec.json.encode([route.pipeline, route.key, route.partition_by], order="sorted")


class ClusterRoutes:
    def __init__(
        self,
        member: Member,
        parts: Parts,
        reload_config: Callable[[Reloaded], None],
        journal_sequence: Callable[[], int],
    ) -> None:
        self.site = parts.config.site()
        self.plans: dict[str, RoutePlan] = {}
        self._member = member
        self._parts = parts
        self._reload_config = reload_config
        self._outlets = outlets(parts)
        self._home = parts.broker.namespace(DEFAULT_NAMESPACE)
        self._intakes: dict[str, partition_input.PartitionedIntake] = {}  # by namespace and id
        # By id. A removed route's output may still be refused.
        self._letters: dict[str, RouteDeadLetters] = {}
        self._pins = self._home.records.restored(PINS_KIND)
        stored = self._home.records.restored(PAUSES_KIND)
        pauses: tuple[int, list[str]] = unpack(stored[""]) if stored else (0, [])
        self._pauses_version, self.paused = pauses
        count, traces = member.nats.metadata.partitions, TraceNumbers(member)
        self._partitions = [
            PartitionLink(member, self._home, each, journal_sequence) for each in range(count)
        ]
        self._totals = totals.Totals(count)
        self._writer = partition_input.PartitionWriter(
            parts.gate, [each.outbox for each in self._partitions], traces
        )
        self.fronts = Fronts(member, parts.broker, self._writer, traces)
        self._opening_table: asyncio.Task[None] | None = None
        self._take_effects(traces)
        self._announcer = Announcer(
            parts.config.processor,
            self.site,
            parts.clock,
            self._announce,
            self._totals.counters,
            self.shown_config,
        )
        self._commands = command_inbox.CommandInbox(
            self._home, CommandVerbs(self), self._announcer, lambda route: route in self.plans
        )
        self._timers = [member.spawn(self._keep_counting())]
        for number, link in enumerate(self._partitions):
            self._timers.append(member.spawn(link.keep_telling_time(partial(self.fronts.progress, number))))

    def prepare(
        self, settings: ProcessorConfig, folder: Path, destinations: Destinations, keeps: bool = False
    ) -> Callable[[], None]:
        """Raises `ConfigError`, or returns the step that puts the settings in force in every partition."""
        plans = plan_routes(settings, folder, self._parts.clock, destinations, self.plans if keeps else None)
        return lambda: self._adopt(settings, destinations, plans, keeps)

    def stop(self) -> None:
        # The sinks, bridges and sessions that get the routes' output stop next.
        self._member.withdraw(BROKER, effects.SERVICE)
        for timer in self._timers:
            timer.cancel()
        self._commands.listen(None)
        self._announcer.stop()

    def status(self) -> dict[str, Any]:
        return self._announcer.status()

    def shown_config(self) -> Any:
        return redacted(self._parts.loaded.document)

    def reload_config(self, done: Reloaded) -> None:
        self._reload_config(done)

    def stats(self, route: str | None = None) -> list[dict[str, Any]]:
        """As the partitions last reported, which `count` renews."""
        rows = []
        for route_id in self._chosen(route):
            plan = self.plans[route_id]
            intake = self._intakes[plan.name]
            waiting = sum(each.waiting(route_id) for each in self._partitions) + intake.queue.depth()
            rows.append(self._totals.of_route(plan, intake.counters, waiting, route_id in self.paused))
        return rows

    async def count(self) -> None:
        async def ask(number: int, link: PartitionLink) -> None:
            with contextlib.suppress(UnitUnavailable, TimeoutError):
                if link.rpc.is_open:
                    position, rows = await asyncio.wait_for(link.rpc.call("stats"), _COUNT_EVERY_S)
                    self._totals.report(number, rows)
                    link.note_position(position)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(link.count_backlog(), _COUNT_EVERY_S)

        await asyncio.gather(*(ask(*each) for each in enumerate(self._partitions)))

    async def flush(self, route: str | None) -> int:
        """Raises `UnitUnavailable` if a partition has no owner."""
        ends = [0] * len(self._partitions)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(partition.CATCH_UP_S_MAX):
                await self._all_relayed()
                states = await asyncio.gather(*(link.stream.state() for link in self._partitions))
                ends = [state.last_seq for state in states]
        calls = (link.rpc.call("flush", route, end) for link, end in zip(self._partitions, ends, strict=True))
        return sum(await asyncio.gather(*calls))

    def flush_then(self, route: str | None, done: Callable[[int], None]) -> None:
        async def flush() -> None:
            with contextlib.suppress(UnitUnavailable):  # no reply, as from a processor that is down
                done(await self.flush(route))

        self._member.spawn(flush())

    def pause(self, route: str | None = None) -> list[str]:
        self._set_paused([*self.paused, *self._chosen(route)])
        return self._chosen(route)

    def resume(self, route: str | None = None) -> list[str]:
        self._set_paused([each for each in self.paused if each not in self._chosen(route)])
        return self._chosen(route)

    def _take_effects(self, traces: TraceNumbers) -> None:
        member, home = self._member, self._home
        carrier = effects.Effects(self._parts.broker, self._outlets, traces, self._keep_refused)
        for unit in (*map(partition_unit, range(len(self._partitions))), TWINS):
            member.offer(BROKER, f"{effects.SERVICE} {unit}", Inbox(home, unit, carrier.carry_out).accept)

    def _adopt(
        self, settings: ProcessorConfig, destinations: Destinations, plans: list[RoutePlan], keeps: bool
    ) -> None:
        own = ProcessorConfig(**{name: getattr(settings, name) for name in ProcessorConfig.__struct_fields__})
        streams = [[*key, stream] for key, stream in destinations.streams.items()]
        encoded = msgspec.json.encode(own)
        self.fronts.close_table()
        self._writer.tell_all(partition_input.SETTINGS, encoded, streams, keeps)
        self.site, self.plans = settings.site(), {plan.config.id: plan for plan in plans}
        leaving, self._intakes = self._intakes, {}
        for plan in plans:
            namespace, route_id = self._parts.broker.namespace(plan.config.namespace), plan.config.id
            intake = leaving.pop(plan.name, None) or partition_input.PartitionedIntake(
                namespace, route_id, self._writer
            )
            intake.configure(plan, Partitioner(plan, len(self._partitions), self._is_pinned(plan)))
            self._intakes[plan.name] = intake
            self._letters[route_id] = RouteDeadLetters(namespace, route_id, intake.counters, self._outlets)
            self._letters[route_id].configure(plan.config.max_dead_letters)
        for intake in leaving.values():
            intake.close()
        self._set_paused([route_id for route_id in self.paused if route_id in self.plans])
        self._commands.listen(self.site if settings.processor.commands else None)
        self._announcer.start(settings.processor, self.site)
        if self._opening_table is not None:
            self._opening_table.cancel()
        self._opening_table = self._member.spawn(
            self._open_table(RouteSettings(encoded, streams, keeps, list(self._pins)))
        )

    async def _open_table(self, routes: RouteSettings) -> None:
        """The fronts' messages follow the settings in each stream, and whatever the broker still had."""
        while any(intake.queue.depth() for intake in self._intakes.values()):
            await asyncio.sleep(RETRY_GAP_S)
        await self._all_relayed()
        filters: dict[str, list[str]] = {}
        for plan in self.plans.values():
            filters.setdefault(plan.config.namespace, []).extend(plan.filters)
        self.fronts.open_table(routes, {name: sorted(set(each)) for name, each in filters.items()})

    async def _all_relayed(self) -> None:
        self._writer.flush()
        await asyncio.gather(*(link.relayed() for link in self._partitions))

    def _is_pinned(self, plan: RoutePlan) -> bool:
        if plan.name in self._pins and self._pins[plan.name] != pin_of(plan.config):
            del self._pins[plan.name]
            self._home.records.delete(PINS_KIND, plan.name)
        return plan.name in self._pins

    def _chosen(self, route: str | None) -> list[str]:
        return [route_id for route_id in self.plans if route in (None, route_id)]

    def _set_paused(self, paused: list[str]) -> None:
        self._pauses_version, self.paused = self._pauses_version + 1, sorted(set(paused))
        pauses = (self._pauses_version, self.paused)
        self._home.records.put(PAUSES_KIND, "", pack(pauses))
        self._writer.tell_all(partition_input.PAUSES, *pauses)

        async def tell(caller: RpcClient) -> None:
            while pauses[0] == self._pauses_version:
                with contextlib.suppress(UnitUnavailable):
                    await caller.call("pause", *pauses)
                    break
                await asyncio.sleep(RETRY_GAP_S)

        def tell_all() -> None:
            for link in self._partitions:
                self._member.spawn(tell(link.rpc))

        self._parts.gate.hold(tell_all)

    def _keep_refused(
        self, route_id: str, message: Message, place: str, reason: str, resume: str | None
    ) -> None:
        if not route_id:  # an announcement
            self._parts.broker.runtime.count_drop("refused")
            return
        if route_id not in self._letters:  # it was removed before this process started
            self._letters[route_id] = RouteDeadLetters(self._home, route_id, Counters(), self._outlets)
        message.time_ms = message.time_ms or self._parts.clock.now_ms()
        self._letters[route_id].keep(message, place, reason, resume)

    def _announce(self, destination: Destination, topic: str, payload: bytes) -> None:
        message = marked(topic, payload, self._parts.clock.now_ms(), 1, MARK)
        if destination == LOCAL:
            self._outlets.publish(self._home, message)
        else:
            self._outlets.northbound(message)

    async def _keep_counting(self) -> None:
        while True:
            await asyncio.sleep(_COUNT_EVERY_S)
            if self.plans:
                await self.count()
