"""The home broker's control of the routes: their settings, pauses and counts, across all partitions."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Final

import msgspec

from headrace.broker.persistence.packing import pack, unpack
from headrace.cluster.brokers.calls import Brokers
from headrace.cluster.ingest.table import RouteSettings
from headrace.cluster.leases import BROKER, HOME_BROKER
from headrace.cluster.member import Member
from headrace.cluster.routes import partition, stream_input, totals
from headrace.cluster.routes.intakes import RouteIntakes, RoutesEdition
from headrace.cluster.routes.partition_link import PartitionBacklog
from headrace.cluster.transport.rpc import RETRY_GAP_S, RpcClient, UnitUnavailable
from headrace.cluster.transport.shared_values import SharedValues
from headrace.core.settings import DEFAULT_NAMESPACE, ConfigError
from headrace.routes.config import Destination, ProcessorConfig
from headrace.routes.counters import Counters
from headrace.routes.edgecommons import command_inbox
from headrace.routes.edgecommons.announcements import Announcer
from headrace.routes.edgecommons.commands import CommandVerbs, Reloaded
from headrace.routes.edgecommons.redaction import redacted
from headrace.routes.formats.decoding import VIA_PREFIX
from headrace.routes.plan import Destinations, RoutePlan, plan_routes
from headrace.routes.targets.addressing import LOCAL
from headrace.routes.targets.delivery import server_message
from headrace.server.parts import Parts

PAUSES_KIND: Final = "route-pauses"
ROUTES_VALUE: Final = "routes"
PAUSED_VALUE: Final = "paused routes"

_COUNT_EVERY_S: Final = 1


class ClusterRoutes:
    _edition: RoutesEdition

    def __init__(
        self,
        member: Member,
        parts: Parts,
        intakes: RouteIntakes,
        brokers: Brokers,
        shared: SharedValues,
        reload_config: Callable[[Reloaded], None],
    ) -> None:
        self.site = parts.config.site()
        self.plans: dict[str, RoutePlan] = {}
        self._member = member
        self._parts = parts
        self._intakes = intakes
        self._brokers = brokers
        self._shared = shared
        self._reload_config = reload_config
        self._version = member.roster.own.leases[BROKER]  # so that it rises from one owner to the next
        self._home = parts.broker.namespace(DEFAULT_NAMESPACE)
        stored = self._home.records.restored(PAUSES_KIND)
        pauses: tuple[int, list[str]] = unpack(stored[""]) if stored else (0, [])
        self._pauses_version, self.paused = pauses
        self._partitions = [PartitionBacklog(member, each) for each in range(member.nats.metadata.partitions)]
        self._totals = totals.Totals(len(self._partitions), parts.clock.now_ms())
        self._at_other_brokers: dict[str, Sequence[int]] = {}  # as `RouteIntakes.counts` gives them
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
        self._counting = member.spawn(self._keep_counting())
        shared.share(ROUTES_VALUE, lambda: self._edition)
        shared.share(PAUSED_VALUE, lambda: self.paused)

    def prepare(
        self, settings: ProcessorConfig, folder: Path, destinations: Destinations, keeps: bool = False
    ) -> Callable[[], None]:
        """Raises `ConfigError`, or returns the step that puts the settings in force in every partition."""
        plans = plan_routes(settings, folder, self._parts.clock, destinations, self.plans if keeps else None)
        self._refuse_moves(plans)
        return lambda: self._adopt(settings, destinations, plans, keeps)

    def stop(self) -> None:
        self._counting.cancel()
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
        rows, counts = [], {**self._at_other_brokers, **self._intakes.counts()}
        for route_id in self._chosen(route):
            in_broker = Counters()
            waiting, in_broker.echoes, in_broker.dead_letters = counts.get(route_id, (0, 0, 0))
            waiting += sum(each.waiting[route_id] for each in self._partitions)
            rows.append(
                self._totals.of_route(self.plans[route_id], in_broker, waiting, route_id in self.paused)
            )
        return rows

    async def count(self) -> None:
        async def ask(number: int, link: PartitionBacklog) -> None:
            """A partition that keeps up answers once it is past the stream's end, so nothing is read here."""
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(2 * _COUNT_EVERY_S):
                    state = await link.stream.state()
                    with contextlib.suppress(UnitUnavailable, TimeoutError):
                        if link.rpc.is_open:
                            asking = link.rpc.call("stats", state.last_seq)
                            position, since_ms, rows = await asyncio.wait_for(asking, _COUNT_EVERY_S)
                            self._totals.report(number, since_ms, rows)
                            link.note_position(position)
                    await link.count_backlog(state)

        with contextlib.suppress(TimeoutError):
            for counts in await asyncio.wait_for(self._brokers.ask_others("route counts"), _COUNT_EVERY_S):
                self._at_other_brokers |= counts
        await asyncio.gather(*(ask(*each) for each in enumerate(self._partitions)))

    async def flush(self, route: str | None) -> int:
        """Raises `UnitUnavailable` if a partition has no owner."""
        ends = [0] * len(self._partitions)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(partition.CATCH_UP_S_MAX):
                await asyncio.gather(self._intakes.relayed(), self._brokers.ask_others("relay"))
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

    def _refuse_moves(self, plans: list[RoutePlan]) -> None:
        """Partitions key routes by id, so moving one between brokers would mix both brokers' input."""
        brokers = self._brokers.directory.brokers
        for index, plan in enumerate(plans):
            before, after = self.plans.get(plan.config.id, plan).config.namespace, plan.config.namespace
            is_divided = self._member.nats.metadata.brokers > 1
            if before != after and is_divided and brokers.get(before, HOME_BROKER) != brokers.get(after):
                cause = "that namespace is another broker's; give the route a new id, or remove it first"
                raise ConfigError(f"routes[{index}].namespace", cause)

    def _adopt(
        self, settings: ProcessorConfig, destinations: Destinations, plans: list[RoutePlan], keeps: bool
    ) -> None:
        own = ProcessorConfig(**{name: getattr(settings, name) for name in ProcessorConfig.__struct_fields__})
        streams = [[*key, stream] for key, stream in destinations.streams.items()]
        waiting = msgspec.json.encode(self._parts.stored_routes.waiting.routes)
        self._version += 1
        self._edition = RoutesEdition(
            self._version, RouteSettings(msgspec.json.encode(own), streams, keeps), waiting
        )
        self.site, self.plans = settings.site(), {plan.config.id: plan for plan in plans}
        self._at_other_brokers = {
            name: each for name, each in self._at_other_brokers.items() if name in self.plans
        }
        self._totals.keep_only(self.plans)
        is_own = self._brokers.directory.is_own
        self._intakes.adopt(self._edition, [plan for plan in plans if is_own(plan.config.namespace)])
        self._shared.changed(ROUTES_VALUE)
        self._set_paused([route_id for route_id in self.paused if route_id in self.plans])
        self._commands.listen(self.site if settings.processor.commands else None)
        self._announcer.start(settings.processor, self.site)

    def _chosen(self, route: str | None) -> list[str]:
        return [route_id for route_id in self.plans if route in (None, route_id)]

    def _set_paused(self, paused: list[str]) -> None:
        self._pauses_version, self.paused = self._pauses_version + 1, sorted(set(paused))
        pauses = (self._pauses_version, self.paused)
        self._home.records.put(PAUSES_KIND, "", pack(pauses))
        self._intakes.writer.tell_all(stream_input.PAUSES, *pauses)
        self._shared.changed(PAUSED_VALUE)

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

    def _announce(self, destination: Destination, topic: str, payload: bytes) -> None:
        message = server_message(topic, payload, self._parts.clock.now_ms(), 1, VIA_PREFIX)
        if destination == LOCAL:
            self._intakes.outlets.publish(self._home, message)
        else:
            self._intakes.outlets.northbound(message)

    async def _keep_counting(self) -> None:
        while True:
            await asyncio.sleep(_COUNT_EVERY_S)
            if self.plans:
                await self.count()
