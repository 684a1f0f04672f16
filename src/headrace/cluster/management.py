"""The management API in a cluster. The home broker answers for the whole, and adds up what others count."""

import asyncio
import contextlib
from collections.abc import Iterable
from itertools import chain
from typing import Any, Final, Literal

import msgspec

from headrace.access.audit import AuditEvent
from headrace.access.principal import Principal
from headrace.api.management.audit import add_audit
from headrace.api.management.figures import Sample
from headrace.api.management.framework import ManagementApi
from headrace.api.management.local_routes import route_row, tried
from headrace.api.management.loop_turns import longest_turn, turn_samples
from headrace.api.management.nodes import Node, RefusedReload, add_nodes
from headrace.api.management.openapi import add_openapi, document
from headrace.api.management.routes import RouteRow, Tried
from headrace.api.management.trace_hooks import predict_routes
from headrace.api.management.tracing import RoutePrediction
from headrace.broker.message import Message
from headrace.cluster.brokers.calls import Brokers
from headrace.cluster.leases import HOME_BROKER
from headrace.cluster.member import FRONT, Member
from headrace.cluster.roster import Presence, Roster
from headrace.cluster.routes.control import ClusterRoutes
from headrace.cluster.transport.rpc import RpcClient, UnitUnavailable
from headrace.core.gate import Gate
from headrace.core.loop_monitor import LongTurn
from headrace.core.waiting import on_disk
from headrace.routes.dry_runs.trial import TrialMessage
from headrace.routes.lookup.reads import Selectors
from headrace.routes.plan import RoutePlan
from headrace.server.management import manage_broker, manage_namespaces, manage_routes, manage_server
from headrace.server.namespace_deletions import finish_deletions
from headrace.server.parts import Parts

_RETRY_S: Final = 0.5
_SUMMED: Final = ("memory_bytes", "cpu_seconds_total")


def manage_cluster(
    member: Member, parts: Parts, routes: ClusterRoutes, brokers: Brokers, twins: RpcClient
) -> None:
    api, started_s = ManagementApi(parts.router, parts.audit), parts.clock.now_ms() // 1000

    def predict(namespace: str, message: Message, wants_entities: bool) -> RoutePrediction:
        return predict_routes(routes.plans.values(), namespace, message, wants_entities, routes.paused)

    async def of_processes() -> list[Sample]:
        processes = member.roster.live.values()
        used = [(name, (), each.about.get(name, 0)) for each in processes for name in _SUMMED]
        counts = [each.about.get("long_turn_counts", {}) for each in processes]
        return [("start_time_seconds", (), started_s), *used, *turn_samples(_long_turns(processes), counts)]

    async def of_nodes() -> list[Sample]:
        nodes = list_nodes(member.roster)
        are_up: list[Sample] = [("node_up", (each.name,), each.state != "down") for each in nodes]
        return are_up + [("node_ready", (each.name,), each.state == "up") for each in nodes]

    async def of_other_brokers() -> list[Sample]:
        return [sample for samples in await brokers.ask_others("samples") for sample in samples]

    async def of_twins() -> list[Sample]:
        with contextlib.suppress(UnitUnavailable):
            return list(await twins.call("samples")) if twins.is_open else []
        return []

    async def describe_twins() -> dict[str, Any]:
        return dict(await twins.call("openapi")) if twins.is_open else document([])

    async def nodes() -> list[Node]:
        return list_nodes(member.roster)

    async def events() -> Iterable[AuditEvent]:
        """Merges the audit events, which each unit keeps for the clients that it serves."""
        answers = await asyncio.gather(*(unit.call("audit") for unit in (twins, *brokers.others())))
        theirs = (msgspec.json.decode(each, type=list[AuditEvent]) for each in answers)
        return chain(parts.audit.events(), *theirs)

    of_broker, _ = manage_broker(api, parts, predict)
    of_routes = manage_routes(api, parts, _PartitionedRoutes(routes, brokers, twins))
    manage_server(api, parts, [of_processes, of_nodes, of_broker, of_other_brokers, of_routes, of_twins])
    add_openapi(api, describe_twins)
    add_nodes(api, nodes)
    add_audit(api, events)
    tenants = _RemoteTenants(parts.gate, brokers, twins)
    manage_namespaces(api, parts, tenants)

    def finish_deleting() -> None:
        member.spawn(finish_deletions(parts, tenants))

    parts.on_ready.append(finish_deleting)


def list_nodes(roster: Roster) -> list[Node]:
    """A node that has fallen silent stays listed, until one of its name is back."""
    live = [each for each in roster.live.values() if each.job == FRONT]
    names = {each.node for each in live}
    lost = {each.node: each for each in roster.gone.values() if each.job == FRONT and each.node not in names}
    return [_node(each, roster) for each in (*live, *lost.values()) if not each.leaving]


def _node(front: Presence, roster: Roster) -> Node:
    processes = [each for each in roster.live.values() if each.front == front.address]
    is_live = front.address in roster.live
    state: Literal["up", "unready", "down"] = "down" if not is_live else "unready" if front.trouble else "up"
    return Node(
        name=front.node,
        version=front.about["version"],
        state=state,
        roles=front.about["roles"],
        uptime_seconds=front.about.get("uptime_seconds", 0) if is_live else 0,
        memory_bytes=sum(each.about.get("memory_bytes", 0) for each in processes),
        addresses=front.about["addresses"],
        runs=sorted(unit for each in processes for unit in each.serving),
        trouble=front.trouble if is_live and front.trouble else None,
        refused_reload=RefusedReload(*refused) if (refused := front.about.get("refused_reload")) else None,
        longest_turn=longest_turn(_long_turns(processes)),
    )


def _long_turns(processes: Iterable[Presence]) -> list[LongTurn]:
    return [LongTurn(*turn) for each in processes for turn in each.about.get("longest_turns", ())]


class _RemoteTenants:
    def __init__(self, gate: Gate, brokers: Brokers, twins: RpcClient) -> None:
        self._gate = gate
        self._brokers = brokers
        self._twins = twins

    def names(self) -> Iterable[str]:
        return ()  # the change streams bring each tenant to the broker

    async def add(self, name: str) -> None:
        await self._twins.call("add tenant", name)

    async def delete(self, name: str) -> None:
        """It waits for units that are down, since the home broker's part has gone already."""
        await on_disk(self._gate)  # the record of the deletion comes before what others remove
        while True:
            with contextlib.suppress(UnitUnavailable):
                if self._brokers.directory.broker_of(name) != HOME_BROKER:
                    await self._brokers.of(name).call("empty", name)
                await self._twins.call("delete tenant", name)
                return
            await asyncio.sleep(_RETRY_S)


class _PartitionedRoutes:
    def __init__(self, routes: ClusterRoutes, brokers: Brokers, twins: RpcClient) -> None:
        self._brokers = brokers
        self._twins = twins
        self._routes = routes

    @property
    def plans(self) -> dict[str, RoutePlan]:
        return self._routes.plans

    async def stats(self) -> list[RouteRow]:
        await self._routes.count()
        return [route_row(self._routes.plans[row["id"]], row) for row in self._routes.stats()]

    async def depths(self, namespace: str, queues: list[str]) -> dict[str, int]:
        return dict(await self._brokers.of(namespace).call("depths", namespace, queues))

    async def set_paused(self, route: str, paused: bool) -> None:
        (self._routes.pause if paused else self._routes.resume)(route)

    async def flush(self, route: str) -> int:
        return await self._routes.flush(route)

    async def attempt(self, plan: RoutePlan, messages: list[TrialMessage], user: Principal) -> Tried:
        return await tried(plan, messages, self._fetch_twin, user)

    async def _fetch_twin(self, namespace: str, entity_id: str, selectors: Selectors) -> list[Any]:
        return list(msgspec.json.decode(await self._twins.call("look up", namespace, entity_id, selectors)))
