"""The unit `twins`: it has the home shard and all that is global, and asks the other shards for the rest."""

import contextlib
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import msgspec

from headrace.cluster.leases import TWINS
from headrace.cluster.member import Member
from headrace.cluster.routes import effects, lookups
from headrace.cluster.routes.readings import ShardWrites
from headrace.cluster.traces import NotificationSteps, StepReports
from headrace.cluster.transport.rpc import Handler, UnitUnavailable
from headrace.cluster.twins import listeners, service
from headrace.cluster.twins.callers import CallerDecoder
from headrace.cluster.twins.client import Shards
from headrace.cluster.twins.distribution import distribute
from headrace.cluster.twins.hosting import join_cluster
from headrace.cluster.twins.rollups import MergedRollup
from headrace.cluster.twins.sharded_entities import ShardedEntities
from headrace.cluster.twins.sharded_history import sharded_history
from headrace.cluster.twins.subscriptions.coordinator import RemoteShards
from headrace.cluster.twins.tenants import TENANTS_HELD
from headrace.core.errors import Unavailable
from headrace.core.gate import Gate
from headrace.core.settings import DEFAULT_NAMESPACE
from headrace.routes.lookup.reads import Selectors, selection
from headrace.server import twins
from headrace.server.alarms import announcing
from headrace.server.parts import Parts
from headrace.storage.postgres.backend import PostgresBackend
from headrace.twins.calls import LocalEntities
from headrace.twins.local_history import LocalHistory
from headrace.twins.model.errors import Conflict
from headrace.twins.rollups.config import RollupConfig
from headrace.twins.shard import Shard
from headrace.twins.sharding import HOME
from headrace.twins.write.entities import Entities


class Coordinator(twins.OneShard):
    # These are there once it runs.
    shards: Shards
    service: service.ShardService  # of the home shard
    writes: ShardWrites

    def __init__(self, member: Member, parts: Parts) -> None:
        self.member = member
        self.parts = parts
        assert isinstance(parts.store, PostgresBackend)
        self._store = parts.store

    @asynccontextmanager
    async def running(self, parts: Parts) -> AsyncIterator[None]:
        member, records = self.member, parts.broker.namespace(DEFAULT_NAMESPACE)
        async with AsyncExitStack() as stack:
            await distribute(parts.config.twins, self._store, member.nats.metadata.partitions)
            await stack.enter_async_context(twins.running(parts, self))
            to_broker = effects.OutboxOutlets(member, TWINS, records)
            stack.callback(to_broker.close)
            await stack.enter_async_context(announcing(parts, to_broker))
            home, follow_alarm = parts.twins.home, parts.twins.alarms.follow
            self.writes = ShardWrites(member, HOME, home, records, to_broker.refuse, follow_alarm)
            steps = NotificationSteps(parts.twins.subscriptions.delivery_context, StepReports(member))
            self.writes.on_traced.append(steps.written)
            following = listeners.in_coordinator(member, parts, self.shards, self.service, steps)
            self._stream_handlers = stack.enter_context(following)
            stack.callback(self.writes.close)
            self.writes.start()
            lookup_service = lookups.LookupService(home.entities, parts.gate)
            stack.callback(lookup_service.reads.close)
            member.offer(TWINS, lookups.SERVICE, lookup_service.accept)
            yield

    def handlers(self) -> dict[str, Handler]:
        return {
            service.CALL: self.service.answer,
            TENANTS_HELD: self._add_tenants,
            "look up": self._look_up,
            **self._stream_handlers,
        }

    def entities(self, home: Shard) -> ShardedEntities:
        self.service = service.ShardService(home.tenants, CallerDecoder())
        self.shards = Shards(self.member, self.parts.access, self.service)
        join_cluster(home, self.service, self.shards)
        return ShardedEntities(self.shards, home)

    def history(self, home: Shard, entities: LocalEntities) -> LocalHistory:
        return sharded_history(self.shards, home, self._store, entities)

    def subscriptions(self, home: Shard) -> RemoteShards:
        return RemoteShards(self.member, self.shards, home)

    def start_rollup(self, config: RollupConfig, entities: Entities, gate: Gate) -> MergedRollup:
        return MergedRollup(self.member, self.shards, config, entities, gate)

    async def _add_tenants(self, names: list[str]) -> list[str]:
        """Returns those that it has now. One that is being deleted has to wait."""
        tenants, added = self.parts.twins.tenants, []
        for name in names:
            with contextlib.suppress(Conflict), tenants.permitting(name):
                tenants.ensure(name)
                self.parts.broker.namespace(name)
                added.append(name)
        return added

    async def _look_up(self, namespace: str, entity_id: str, selectors: Selectors) -> bytes:
        """Answers a `lookup` stage of a route's dry run."""
        try:
            twin = await self.parts.twins.local.fetch(namespace, entity_id)
        except Unavailable as error:
            raise UnitUnavailable(str(error)) from None
        return msgspec.json.encode(selection(twin, selectors))
