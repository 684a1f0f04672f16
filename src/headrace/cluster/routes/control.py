"""The routes as the broker's process runs them: it deals their input, and steers and speaks for all parts."""

import asyncio
import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, Final

import msgspec

from headrace.broker.message import Message
from headrace.broker.persistence.packing import pack, unpack
from headrace.cluster.leases import BROKER, TWINS, partition_unit
from headrace.cluster.member import Member
from headrace.cluster.routes import effects, partition, partition_input, totals
from headrace.cluster.traces import TraceNumbers
from headrace.cluster.transport.outbox_relay import Inbox, Outbox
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

_TELL_TIME_EVERY_S: Final = 0.25
_COUNT_EVERY_S: Final = 1
_CATCH_UP_S_MAX: Final = 5


def pin_of(route: RouteConfig) -> bytes:
    """An imported route stays whole in partition 0, with its state, for as long as this is unchanged."""
    return msgspec.json.encode([route.pipeline, route.key, route.partition_by], order="sorted")


class ClusterRoutes:
    def __init__(self, member: Member, parts: Parts, reload_config: Callable[[Reloaded], None]) -> None:
        self.site = parts.config.site()
        self.plans: dict[str, RoutePlan] = {}
        self._member = member
        self._parts = parts
        self._reload_config = reload_config
        self._outlets = outlets(parts)
        self._home = parts.broker.namespace(DEFAULT_NAMESPACE)
        self._intakes: dict[str, partition_input.PartitionedIntake] = {}  # by namespace and id
        self._letters: dict[
            str, RouteDeadLetters
        ] = {}  # by id; a removed route's output may still be refused
        self._pins = self._home.records.restored(PINS_KIND)
        stored = self._home.records.restored(PAUSES_KIND)
        pauses: tuple[int, list[str]] = unpack(stored[""]) if stored else (0, [])
        self._pauses_version, self.paused = pauses
        units = [partition_unit(number) for number in range(member.nats.metadata.partitions)]
        self._partitions = [RpcClient(member, unit) for unit in units]
        self._totals = totals.Totals(len(units))
        self._writer = self._link(units)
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
        self._timers = [member.spawn(self._keep_telling_time()), member.spawn(self._keep_counting())]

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
            waiting = self._writer.waiting(route_id) + intake.queue.depth()
            rows.append(self._totals.of_route(plan, intake.counters, waiting, route_id in self.paused))
        return rows

    async def count(self) -> None:
        async def ask(number: int, caller: RpcClient) -> None:
            with contextlib.suppress(UnitUnavailable, TimeoutError):
                self._totals.report(number, await asyncio.wait_for(caller.call("stats"), _COUNT_EVERY_S))

        await asyncio.gather(*(ask(*each) for each in enumerate(self._partitions) if each[1].is_open))

    async def flush(self, route: str | None) -> int:
        """Raises `UnitUnavailable` if a partition has no owner."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_CATCH_UP_S_MAX):
                await self._writer.all_arrived()
        return sum(await asyncio.gather(*(caller.call("flush", route) for caller in self._partitions)))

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

    def _link(self, units: list[str]) -> partition_input.PartitionWriter:
        member, home = self._member, self._home
        traces = TraceNumbers(member)
        carrier = effects.Effects(self._parts.broker, self._outlets, traces, self._keep_refused)
        for unit in (*units, TWINS):
            member.offer(BROKER, f"{effects.SERVICE} {unit}", Inbox(home, unit, carrier.carry_out).accept)
        outboxes = [Outbox(home, unit, member.roster.own.leases[BROKER]) for unit in units]
        for unit, outbox in zip(units, outboxes, strict=True):
            member.keep_open(unit, partition.SERVICE, outbox.connect)
        return partition_input.PartitionWriter(self._parts.gate, outboxes, traces)

    def _adopt(
        self, settings: ProcessorConfig, destinations: Destinations, plans: list[RoutePlan], keeps: bool
    ) -> None:
        own = ProcessorConfig(**{name: getattr(settings, name) for name in ProcessorConfig.__struct_fields__})
        streams = [[*key, stream] for key, stream in destinations.streams.items()]
        self._writer.tell_all(partition_input.SETTINGS, msgspec.json.encode(own), streams, keeps)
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
            for caller in self._partitions:
                self._member.spawn(tell(caller))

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

    async def _keep_telling_time(self) -> None:
        while True:
            await asyncio.sleep(_TELL_TIME_EVERY_S)
            # While publishers are held back, their silence means nothing.
            if self.plans and not self._parts.broker.runtime.flow.alarms:
                self._writer.tell_time()

    async def _keep_counting(self) -> None:
        while True:
            await asyncio.sleep(_COUNT_EVERY_S)
            if self.plans:
                await self.count()
