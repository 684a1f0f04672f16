"""A broker besides the home broker, which tells it its namespaces, routes and settings, and the users.

It starts only with a fresh copy of those. Once it runs, it goes on while the home broker is away.
"""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any, Final

import msgspec

from headrace.api.management.framework import ManagementApi
from headrace.api.management.namespaces import disconnect, empty_namespace
from headrace.api.management.trace_hooks import predict_routes
from headrace.api.management.tracing import RoutePrediction
from headrace.broker.message import Message
from headrace.cluster.brokers import directory, settings
from headrace.cluster.brokers.calls import Brokers
from headrace.cluster.change_streams import BOUNDS_KIND, ChangeViews
from headrace.cluster.leases import BROKER_UNITS, TWINS
from headrace.cluster.node.gateway import BROKERS_AREAS
from headrace.cluster.routes.control import PAUSED_VALUE, ROUTES_VALUE
from headrace.cluster.routes.intakes import RouteIntakes, RoutesEdition
from headrace.cluster.transport.rpc import RpcClient
from headrace.cluster.transport.shared_values import CopiedValues
from headrace.cluster.users import BrokersUsers
from headrace.cluster.workers.wires import WiresWorker
from headrace.config.loading import Loaded
from headrace.core.settings import ConfigError
from headrace.core.waiting import on_disk
from headrace.server.management import manage_broker
from headrace.server.parts import Parts
from headrace.server.reloading import preparing_reload
from headrace.server.sink_holds import Holds
from headrace.storage.jetstream.replica import Replica

_log = logging.getLogger(__name__)

_VALUES: Final = (directory.VALUE, settings.VALUE, ROUTES_VALUE, PAUSED_VALUE, BOUNDS_KIND)
_REPORT_NO_HOLDS_EVERY_S: Final = 1


class FurtherBrokerWorker(WiresWorker):
    async def start(self, replica: Replica, stack: AsyncExitStack) -> None:
        member, unit = self.member, BROKER_UNITS[self.number]
        self.brokers = Brokers(member, directory.Directory(self.number))
        users = BrokersUsers(member, self.brokers.home, unit)
        copy = CopiedValues(self.brokers.home, _VALUES, unit)
        await users.renew()
        self._values = await copy.changes()
        parts = self.parts = self.new_parts(replica, self._with_home_settings)
        changes = ChangeViews(member, parts.broker, RpcClient(member, TWINS), self._values[BOUNDS_KIND])
        self.brokers.directory.follow(self._values[directory.VALUE])
        await self.assemble(stack, users, partial(self._routes, replica), self._report_holds)
        self._follow_directory()
        parts.access.upgraded_hashes = users.upgraded_hashes
        users.on_change = parts.access.users_changed
        for work in (users.follow(), self._follow(copy), changes.follow(adds_tenants=False)):
            stack.callback(member.spawn(work).cancel)
        api = ManagementApi(parts.router, parts.audit)
        samples, _ = manage_broker(api, parts, self._predict_routes)
        assert {each.area for each in api.operations} == BROKERS_AREAS
        self.serve(stack, {"samples": samples, "check": self._check, "empty": self._empty})

    async def reload(self) -> None:
        earlier = self.loaded
        try:
            with preparing_reload():
                self.loaded = self._load()
            if self._parts is not None:
                await self._parts.reload()
        except ConfigError:
            self.loaded = earlier
            raise

    def _with_home_settings(self) -> Loaded:
        return settings.laid_over(self.loaded, self._values[settings.VALUE])

    @asynccontextmanager
    async def _routes(self, replica: Replica, parts: Parts) -> AsyncIterator[None]:
        self.intakes = RouteIntakes(self.member, parts, self.brokers.directory, replica.sequence)
        self._follow_routes()
        parts.reloaders.append(lambda _: self._follow_routes)
        try:
            yield
        finally:
            self.intakes.stop()

    async def _follow(self, copy: CopiedValues) -> None:
        while True:
            changes, earlier = await copy.changes(), self._values
            self._values = earlier | changes
            has_gained = directory.VALUE in changes and self._follow_directory()
            if has_gained or self._values[settings.VALUE] != earlier[settings.VALUE]:
                try:
                    await self.parts.reload()
                except ConfigError as error:
                    _log.error("%s keeps its old settings: %s", BROKER_UNITS[self.number], error)
            if ROUTES_VALUE in changes:
                self._follow_routes()
            await on_disk(self.parts.gate)

    def _follow_directory(self) -> bool:
        """Returns whether this broker has gained a namespace."""
        parts, known = self.parts, self.brokers.directory
        earlier = set(filter(known.is_own, known.brokers))
        known.follow(self._values[directory.VALUE])
        of_listeners = {each.namespace for each in parts.config.listeners().values()}
        for name in parts.broker.namespaces.keys() - known.brokers.keys() - of_listeners:
            disconnect(parts.listeners.by_name, name)
            parts.broker.delete_namespace(name)
        for name in known.brokers:
            parts.broker.namespace(name)
        return any(known.is_own(name) and name not in earlier for name in known.brokers)

    def _follow_routes(self) -> None:
        self.intakes.follow(msgspec.convert(self._values[ROUTES_VALUE], RoutesEdition))

    def _predict_routes(self, namespace: str, message: Message, wants_entities: bool) -> RoutePrediction:
        plans = self.intakes.plans.values()
        return predict_routes(plans, namespace, message, wants_entities, self._values[PAUSED_VALUE])

    async def _report_holds(self, holds: Holds) -> bool:
        is_full = await self.brokers.home.call_with_retry("hold changes", self.number, holds)
        if not holds:
            await asyncio.sleep(_REPORT_NO_HOLDS_EVERY_S)
        return bool(is_full)

    async def _check(self, encoded: bytes) -> Any:
        """The key and the cause, if it would refuse these settings."""
        loaded = settings.laid_over(self.loaded, encoded)
        try:
            with preparing_reload():
                for prepare in self.parts.reloaders:
                    prepare(loaded)
        except ConfigError as error:
            return error.key, error.cause
        return None

    async def _empty(self, name: str) -> None:
        """Deletes the namespace's data, but keeps its name until the home broker has deleted it."""
        broker, listeners = self.parts.broker, self.parts.listeners.by_name
        await empty_namespace(broker, listeners, name)
        disconnect(listeners, name)
        broker.delete_namespace(name)
        broker.namespace(name)
