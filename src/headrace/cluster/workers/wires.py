"""The worker that follows the broker's journal, and runs the broker when it has the lease."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Final

import msgspec

from headrace.cluster import management
from headrace.cluster.change_streams import ChangeViews
from headrace.cluster.ingest import frames as ingest_frames
from headrace.cluster.leases import BROKER, TWINS
from headrace.cluster.node.checks import check_files
from headrace.cluster.node.gateway import HttpRpcHandler
from headrace.cluster.routes.control import ClusterRoutes
from headrace.cluster.transport.rpc import RpcClient, serve_rpc
from headrace.cluster.tunnel import frames as tunnel_frames
from headrace.cluster.tunnel.server import TunnelServer
from headrace.cluster.users import SharedUsers
from headrace.cluster.workers.base import LOOK_EVERY_S, Worker
from headrace.config.loading import Loaded
from headrace.core.gate import Action
from headrace.core.settings import DEFAULT_NAMESPACE
from headrace.core.waiting import on_disk
from headrace.server import (
    access,
    amqp,
    assembly,
    bridges,
    http,
    mqtt,
    resources,
    routes,
    sinks,
    sources,
    stomp,
    topology,
)
from headrace.server.parts import Parts
from headrace.server.sink_holds import keep_reporting_holds
from headrace.server.stored_routes import StoredRoutes
from headrace.storage.jetstream.replica import Replica

_log = logging.getLogger(__name__)

_MIB: Final = 1 << 20
_OWNER_KIND: Final = "broker-owner"
_PROOFS_PER_LEASE: Final = 3
_WAIT_FOR_FRONTS_S: Final = 5  # after a takeover, for them to bring back the clients that are still connected


class WiresWorker(Worker):
    audits_reloads = True

    async def run(self) -> None:
        member = self.member
        snapshot_bytes = round(self.loaded.config.cluster.snapshot_after_mib * _MIB)
        replica = Replica(member.nats, self.folder / "replica", snapshot_bytes, member.on_failure)
        await replica.catch_up()
        member.report("")
        while await member.leases.take(BROKER) is None:
            await asyncio.sleep(LOOK_EVERY_S)
            await replica.catch_up()
        await replica.take_over()
        await member.leases.confirm(BROKER)  # it may have stood still since it took the lease
        async with AsyncExitStack() as stack:
            # The replica stays open until the process ends, since timers and late answers still write to it.
            stack.push_async_callback(on_disk, replica.gate)
            stack.callback(member.withdraw, BROKER)
            with assembly.explained(self.loaded):
                await self._start(self.new_parts(replica), replica, stack)
            member.leases.start_serving(BROKER)
            _log.info("this node now runs the broker")
            await asyncio.Event().wait()

    async def _start(self, parts: Parts, replica: Replica, stack: AsyncExitStack) -> None:
        member, twins = self.member, RpcClient(self.member, TWINS)
        users = SharedUsers(parts.broker.namespace(DEFAULT_NAMESPACE).records)
        changes = ChangeViews(member, parts.broker, twins)
        shared = parts.loaded.folder / (parts.config.cluster.shared_folder or "")
        first = (partial(access.running, users=users), resources.running, http.running)
        wires = (
            partial(sinks.running, folder=shared),
            partial(topology.running, takes_over=True),
            partial(mqtt.running, wait_for_fronts_ms=_WAIT_FOR_FRONTS_S * 1000),
            amqp.running,
            stomp.running,
        )
        await assembly.start(
            parts,
            (*first, *wires),
            (bridges.running, partial(self._routes_and_sources, twins, replica)),
            stack,
        )
        stack.callback(member.spawn(changes.follow()).cancel)
        stack.callback(
            member.spawn(keep_reporting_holds(parts, partial(twins.call_with_retry, "hold changes"))).cancel
        )
        stack.callback(member.spawn(self._keep_proving_ownership(parts)).cancel)
        self.announce_logins(parts)

        async def stored_routes() -> bytes:
            return msgspec.json.encode(await parts.stored_routes.listed())

        http_handler = HttpRpcHandler(parts.http)
        serve_rpc(
            member,
            BROKER,
            parts.gate,
            http_handler.handlers | users.handlers | {"stored routes": stored_routes},
        )
        fronts = self._routes.fronts
        tunnels = TunnelServer(parts.gate, partial(_connection, parts, http_handler), fronts.may_resume)
        stack.callback(member.spawn(fronts.run(_WAIT_FOR_FRONTS_S)).cancel)
        stack.callback(member.spawn(tunnels.keep_grants_current(parts.access)).cancel)
        stack.callback(fronts.stop)
        stack.callback(tunnels.hand_over)
        member.offer(BROKER, ingest_frames.SERVICE, fronts.accept)
        member.offer(BROKER, tunnel_frames.SERVICE, tunnels.accept)

    async def _keep_proving_ownership(self, parts: Parts) -> None:
        """A publish that matches nothing needs no commit, so an idle owner that is cut off would go on
        acknowledging by bindings that its successor has since changed. Now it waits behind this commit."""
        records = parts.broker.namespace(DEFAULT_NAMESPACE).records
        while True:
            await asyncio.sleep(self.member.config.cluster.lease_secs / _PROOFS_PER_LEASE)
            records.put(_OWNER_KIND, "", self.member.roster.own.address.encode())

    @asynccontextmanager
    async def _routes_and_sources(
        self, twins: RpcClient, replica: Replica, parts: Parts
    ) -> AsyncIterator[None]:
        def prepare(loaded: Loaded) -> Action:
            check_files(loaded.config)
            return stored.prepare_reload(
                loaded, routes.destinations(loaded.config, bridges.names_after(parts, loaded))
            )

        stored = parts.stored_routes = StoredRoutes(parts, routes.destinations(parts.config, parts.bridges))
        async with routes.reloading(parts) as start_reload:
            control = stored.runner = self._routes = ClusterRoutes(
                self.member, parts, start_reload, replica.sequence
            )
            prepare(parts.loaded)()
            parts.reloaders.append(prepare)
            try:
                async with sources.running(parts):
                    management.manage_cluster(self.member, parts, control, twins)
                    yield
            finally:
                control.stop()


def _connection(
    parts: Parts, http_handler: HttpRpcHandler, wire: str, ticket: int
) -> asyncio.Protocol | None:
    listener = parts.listeners.by_name.get(wire)
    if listener is None:
        _log.warning("another node has the listener %s, which this node's config lacks", wire)
        return None
    if not parts.ready or (wire == "http" and not http_handler.has(ticket)):
        return None
    if wire == "http":  # requests come as calls, so this is a WebSocket, and it is connected at once
        listener.new_session = partial(http_handler.websocket_session, ticket)
    return listener.new_connection()
