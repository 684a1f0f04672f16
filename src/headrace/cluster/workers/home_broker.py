"""The home broker. Besides its namespaces, it has the users, the sources and the control of the routes."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any

import msgspec

from headrace.cluster import change_streams, management
from headrace.cluster.brokers import settings
from headrace.cluster.brokers.calls import Brokers
from headrace.cluster.brokers.directory import StoredDirectory
from headrace.cluster.leases import BROKER, BROKER_UNITS, TWINS
from headrace.cluster.node.checks import check_files
from headrace.cluster.node.gateway import HttpRpcHandler
from headrace.cluster.routes.control import ClusterRoutes
from headrace.cluster.routes.intakes import RouteIntakes
from headrace.cluster.transport.rpc import Handler, RpcClient
from headrace.cluster.transport.shared_values import SharedValues
from headrace.cluster.users import SharedUsers
from headrace.cluster.workers.wires import WiresWorker
from headrace.config.loading import Loaded
from headrace.core.gate import Action
from headrace.core.settings import ConfigError
from headrace.server import bridges, routes, sources
from headrace.server.parts import Parts
from headrace.server.stored_routes import StoredRoutes
from headrace.storage.jetstream.replica import Replica


class HomeBrokerWorker(WiresWorker):
    audits_reloads = True

    async def start(self, replica: Replica, stack: AsyncExitStack) -> None:
        member, twins = self.member, RpcClient(self.member, TWINS)
        parts = self.parts = self.new_parts(replica)
        shared = self._shared = SharedValues(member.roster.own.leases[BROKER])
        directory = StoredDirectory(parts.broker, member.nats.metadata.brokers, shared)
        self.brokers = Brokers(member, directory)
        users = SharedUsers(parts, shared)
        changes = change_streams.ChangeViews(member, parts.broker, twins)
        holds = change_streams.MergedHolds(directory, twins)
        shared.share(change_streams.BOUNDS_KIND, lambda: (changes.first, changes.end))
        shared.share(settings.VALUE, lambda: settings.encode(parts.config))
        parts.reload_checks.append(self._check_with_other_brokers)
        await self.assemble(stack, users, partial(self._routes_and_sources, twins, replica), holds.report)
        stack.callback(member.spawn(changes.follow(adds_tenants=True)).cancel)

        async def stored_routes() -> bytes:
            return msgspec.json.encode(await parts.stored_routes.listed())

        http = HttpRpcHandler(parts.http, directory).handlers
        own: dict[str, Handler] = {
            "http": partial(self._respond, http["http"]),
            "stored routes": stored_routes,
            "hold changes": holds.take,
        }
        self.serve(stack, shared.handlers | users.handlers | http | own)

    async def _respond(self, respond: Handler, method: str, *request: Any) -> Any:
        """A new user, namespace or route is in force at every broker by the time it is answered."""
        edition = self._shared.edition
        answer = await respond(method, *request)
        if self._shared.edition != edition and method != "GET":
            roster = self.member.roster
            await self._shared.until_in_force([unit for unit in BROKER_UNITS if roster.holder(unit)])
        return answer

    async def _check_with_other_brokers(self, loaded: Loaded) -> None:
        for refusal in filter(None, await self.brokers.ask_others("check", settings.encode(loaded.config))):
            raise ConfigError(*refusal)

    @asynccontextmanager
    async def _routes_and_sources(
        self, twins: RpcClient, replica: Replica, parts: Parts
    ) -> AsyncIterator[None]:
        def prepare(loaded: Loaded) -> Action:
            check_files(loaded.config)
            return stored.prepare_reload(
                loaded, routes.destinations(loaded.config, bridges.names_after(parts, loaded))
            )

        member, brokers = self.member, self.brokers
        destinations = routes.destinations(parts.config, (each.name for each in parts.config.bridges))
        stored = parts.stored_routes = StoredRoutes(parts, destinations)
        intakes = self.intakes = RouteIntakes(member, parts, brokers.directory, replica.sequence)
        parts.sources.publish = intakes.outlets.publish
        async with routes.reloading(parts) as start_reload:
            control = stored.runner = ClusterRoutes(
                member, parts, intakes, brokers, self._shared, start_reload
            )
            stored.prepare_reload(parts.loaded, destinations)()
            parts.reloaders += [prepare, lambda _: partial(self._shared.changed, settings.VALUE)]
            try:
                async with sources.running(parts):
                    management.manage_cluster(member, parts, control, brokers, twins)
                    yield
            finally:
                intakes.stop()
                control.stop()
