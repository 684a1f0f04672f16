"""A shard in a cluster's process: what it answers, and how it reaches the others."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager

from msgspec import structs

from headrace.access.service import Access
from headrace.broker.broker import Broker
from headrace.cluster.leases import TWINS
from headrace.cluster.member import Member
from headrace.cluster.routes import lookups
from headrace.cluster.routes.effects import OutboxOutlets
from headrace.cluster.routes.readings import ShardWrites
from headrace.cluster.traces import StepReports
from headrace.cluster.transport.rpc import RpcClient
from headrace.cluster.twins import listeners
from headrace.cluster.twins.callers import CallerDecoder
from headrace.cluster.twins.client import Shards, unit_of
from headrace.cluster.twins.distribution import until_distributed
from headrace.cluster.twins.entity_handlers import EntityHandlers
from headrace.cluster.twins.format_1_outbox import empty_format_1_outbox
from headrace.cluster.twins.history_handlers import HistoryHandlers
from headrace.cluster.twins.service import ShardService
from headrace.cluster.twins.subscriptions.shard import SharedSubscriptions
from headrace.cluster.twins.tenants import ShardTenants
from headrace.config.schema import Config
from headrace.core.settings import DEFAULT_NAMESPACE
from headrace.server import twin_shard
from headrace.server.namespaces import configured_namespaces
from headrace.storage.postgres.backend import PostgresBackend
from headrace.twins.history.budget import HeadBudget
from headrace.twins.log.config import FeedConfig
from headrace.twins.query.search import QueryRunner
from headrace.twins.shard import Shard


def join_cluster(shard: Shard, service: ShardService, shards: Shards) -> None:
    """The set-up that every shard of a cluster needs, including the home shard."""
    shard.entities.cache.numbers_by_time = True
    shard.entities.search.read_linked = shards.read_packed
    service.handlers |= EntityHandlers(shard).handlers | HistoryHandlers(shard).handlers


class ShardProcess:
    """What the shards of one process share."""

    def __init__(self, member: Member, access: Access, config: Callable[[], Config]) -> None:
        """`config` gives this node's, as it was last loaded."""
        self.member = member
        self.access = access
        self.config = config
        self.shards = Shards(member, access)
        self.coordinator = RpcClient(member, TWINS)
        self.steps = StepReports(member)
        self.subscriptions = SharedSubscriptions(
            member, self.shards, config().twins.notifications, access, self.steps
        )
        self.callers = CallerDecoder()
        self.runner = QueryRunner()
        self.head_budget = HeadBudget()
        self.hosted: dict[int, HostedShard] = {}

    def share_memory(self) -> None:
        for each in self.hosted.values():
            each.shard.entities.cache.share_memory(len(self.hosted))


class HostedShard:
    """A partition's shard. It shares the partition's store, gate and broker."""

    def __init__(
        self,
        process: ShardProcess,
        store: PostgresBackend,
        broker: Broker,
        outlets: OutboxOutlets,
        shard: Shard,
    ) -> None:
        self.process = process
        self.number = store.shard
        self.unit = unit_of(store.shard)
        self.store = store
        self.broker = broker
        self.shard = shard
        self.service = ShardService(shard.tenants, process.callers)
        records = broker.namespace(DEFAULT_NAMESPACE)
        self.writes = ShardWrites(process.member, self.number, shard, records, outlets.refuse)
        self.lookups = lookups.LookupService(shard.entities, shard.gate)
        join_cluster(shard, self.service, process.shards)


@asynccontextmanager
async def hosting(
    process: ShardProcess, store: PostgresBackend, broker: Broker, outlets: OutboxOutlets
) -> AsyncIterator[HostedShard]:
    """The caller serves its calls, and drains them before it leaves."""
    member, config = process.member, process.config()
    await until_distributed(store, process.shards.partitions)
    tenants = ShardTenants(
        store,
        config.broker.namespaces_max,
        lambda name: name in broker.namespaces or name in configured_namespaces(process.config()),
        lambda: process.access.is_open,
    )
    async with AsyncExitStack() as stack:
        # Its journal keeps what the index of the change streams still names, and no more.
        settings = structs.replace(config.twins, feed=FeedConfig(bytes_max=0))
        opened = twin_shard.opened(
            settings, store, store.documents(), tenants, process.runner, process.head_budget
        )
        hosted = HostedShard(process, store, broker, outlets, await stack.enter_async_context(opened))
        process.hosted[hosted.number] = hosted
        process.share_memory()
        stack.callback(process.share_memory)
        stack.callback(process.hosted.pop, hosted.number)
        await stack.enter_async_context(listeners.in_shard(hosted))
        stack.enter_context(twin_shard.ageing(hosted.shard))
        stack.callback(member.spawn(tenants.keep_telling(process.coordinator)).cancel)
        stack.callback(hosted.lookups.reads.close)
        stack.callback(hosted.writes.close)
        hosted.writes.start()
        member.offer(hosted.unit, lookups.SERVICE, hosted.lookups.accept)
        await empty_format_1_outbox(
            store.store, hosted.unit, broker.namespace(DEFAULT_NAMESPACE), hosted.writes.take
        )
        yield hosted
