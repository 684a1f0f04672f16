"""The worker that follows one broker's journal, and runs that broker when it has the lease."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from typing import Final

import msgspec

from headrace.access.users import UserStore
from headrace.api.management.routes import queue_depths
from headrace.cluster.brokers.calls import Brokers
from headrace.cluster.ingest import frames as ingest_frames
from headrace.cluster.leases import BROKER_JOBS, BROKER_UNITS, HOME_BROKER
from headrace.cluster.node.gateway import HttpRpcHandler
from headrace.cluster.placement import is_settled, spread
from headrace.cluster.roster import Presence
from headrace.cluster.routes.intakes import RouteIntakes
from headrace.cluster.transport.rpc import Handler, serve_rpc
from headrace.cluster.tunnel import frames as tunnel_frames
from headrace.cluster.tunnel.server import TunnelServer
from headrace.cluster.workers.base import LOOK_EVERY_S, Worker
from headrace.core.settings import DEFAULT_NAMESPACE
from headrace.core.waiting import on_disk
from headrace.server import access, amqp, assembly, bridges, http, mqtt, resources, sinks, stomp, topology
from headrace.server.parts import Parts
from headrace.server.sink_holds import Holds, keep_reporting_holds
from headrace.storage.jetstream.replica import Replica

_log = logging.getLogger(__name__)

_MIB: Final = 1 << 20
_OWNER_KIND: Final = "broker-owner"
_PROOFS_PER_LEASE: Final = 3
_WAIT_FOR_FRONTS_S: Final = 5  # after a takeover, for them to bring back the clients that are still connected
_LOOK_AT_PLACEMENT_EVERY_S: Final = 0.5
_ADD_UP_SYS_TOPICS_EVERY_S: Final = 5


class WiresWorker(Worker):
    """A broker cannot be stopped within its process, so each has a worker of its own on every wires node."""

    # A subclass sets these as it starts.
    parts: Parts
    brokers: Brokers
    intakes: RouteIntakes

    @property
    def number(self) -> int:
        return BROKER_JOBS.index(self.member.roster.own.job)

    async def run(self) -> None:
        member, unit = self.member, BROKER_UNITS[self.number]
        snapshot_bytes = round(self.loaded.config.cluster.snapshot_after_mib * _MIB)
        nats = member.nats.of_broker(self.number)
        replica = Replica(nats, self.folder / "replica", snapshot_bytes, member.on_failure)
        await replica.catch_up()
        member.report("")
        while self._better_placed() is not None or await member.leases.take(unit) is None:
            await asyncio.sleep(LOOK_EVERY_S)
            await replica.catch_up()
        await replica.take_over()
        await member.leases.confirm(unit)  # the process may have frozen since it took the lease
        async with AsyncExitStack() as stack:
            # The replica stays open until the process ends, since timers and late answers still write to it.
            stack.push_async_callback(on_disk, replica.gate)
            stack.callback(member.withdraw, unit)
            with assembly.explained(self.loaded):
                await self.start(replica, stack)
            member.leases.start_serving(unit)
            _log.info("this node now runs %s", "the broker" if self.number == HOME_BROKER else unit)
            while self.number == HOME_BROKER or not ((heir := self._better_placed()) and is_settled(heir)):
                await asyncio.sleep(_LOOK_AT_PLACEMENT_EVERY_S)
            _log.info("%s goes to %s", unit, heir.node)
            self.is_done.set()
            await asyncio.Event().wait()

    async def start(self, replica: Replica, stack: AsyncExitStack) -> None:
        """Leaving `stack` stops the broker."""
        raise NotImplementedError

    async def assemble(
        self,
        stack: AsyncExitStack,
        users: UserStore,
        routes: assembly.Part,
        report_holds: Callable[[Holds], Awaitable[bool]],
    ) -> None:
        parts = self.parts
        parts.runs_here = self.brokers.directory.is_own
        shared_folder = parts.loaded.folder / (parts.config.cluster.shared_folder or "")
        first = (partial(access.running, users=users), resources.running, http.running)
        wires = (
            partial(sinks.running, folder=shared_folder),
            partial(topology.running, takes_over=True),
            partial(mqtt.running, wait_for_fronts_ms=_WAIT_FOR_FRONTS_S * 1000),
            amqp.running,
            stomp.running,
        )
        await assembly.start(parts, (*first, *wires), (bridges.running, routes), stack)
        holding = keep_reporting_holds(parts, report_holds)
        for work in (holding, self._keep_proving_ownership(), self._keep_adding_up_sys_topics()):
            stack.callback(self.member.spawn(work).cancel)
        self.announce_logins(parts)

    def serve(self, stack: AsyncExitStack, handlers: dict[str, Handler]) -> None:
        """`handlers` are added to those that every broker has, or take their place."""
        member, parts, unit = self.member, self.parts, BROKER_UNITS[self.number]
        directory, fronts = self.brokers.directory, self.intakes.fronts

        async def audit() -> bytes:
            return msgspec.json.encode(list(parts.audit.events()))

        async def depths(namespace: str, queues: list[str]) -> dict[str, int]:
            return queue_depths(parts.broker, namespace, queues)

        async def sys_topics() -> dict[str, int]:
            return parts.mqtt.sys_topics.counts()

        common: dict[str, Handler] = {"audit": audit, "depths": depths, "sys topics": sys_topics}
        common |= HttpRpcHandler(parts.http, directory).handlers | self.intakes.handlers
        serve_rpc(member, unit, parts.gate, common | handlers)
        tunnels = TunnelServer(parts, directory, self.intakes.writer, fronts.may_resume)
        stack.callback(member.spawn(fronts.run(_WAIT_FOR_FRONTS_S)).cancel)
        stack.callback(member.spawn(tunnels.keep_grants_current()).cancel)
        stack.callback(fronts.stop)
        stack.callback(tunnels.hand_over)
        member.offer(unit, ingest_frames.SERVICE, fronts.accept)
        member.offer(unit, tunnel_frames.SERVICE, tunnels.accept)

    def _better_placed(self) -> Presence | None:
        """The worker of another node that should have this broker, if it is ready to."""
        roster = self.member.roster
        able = [each for each in roster.live.values() if each.job in BROKER_JOBS and not each.trouble]
        able.sort(key=lambda each: (each.node, each.front))
        workers = {(BROKER_JOBS.index(each.job), each.front): each for each in able}
        holders = {number: roster.holder(BROKER_UNITS[number]) for number, _ in workers}
        nodes = list(dict.fromkeys(each.front for each in able))
        placed = spread({number: each.front if each else None for number, each in holders.items()}, nodes)
        front = placed.get(self.number, roster.own.front)
        return None if front == roster.own.front else workers.get((self.number, front))

    async def _keep_proving_ownership(self) -> None:
        """A publish that matches nothing needs no commit, so an idle owner that is cut off would go on
        acknowledging by bindings that its successor has since changed. Now it waits behind this commit."""
        records = self.parts.broker.namespace(DEFAULT_NAMESPACE).records
        while True:
            await asyncio.sleep(self.member.config.cluster.lease_secs / _PROOFS_PER_LEASE)
            records.put(_OWNER_KIND, "", self.member.roster.own.address.encode())

    async def _keep_adding_up_sys_topics(self) -> None:
        while self.brokers.directory.broker_of(self.parts.config.mqtt.namespace) == self.number:
            answers = await self.brokers.ask_others("sys topics")
            self.parts.mqtt.sys_topics.elsewhere = sum(map(Counter[str], answers), Counter[str]())
            await asyncio.sleep(_ADD_UP_SYS_TOPICS_EVERY_S)
