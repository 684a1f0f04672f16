"""Starts all that follows from a shard's changes: subscriptions, streams, roll-ups and registrations."""

from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from typing import TYPE_CHECKING

from headrace.cluster.leases import partition_unit
from headrace.cluster.member import Member
from headrace.cluster.traces import NotificationSteps
from headrace.cluster.transport.rpc import Handler
from headrace.cluster.twins import rollups
from headrace.cluster.twins.changes import index, source
from headrace.cluster.twins.changes.streams import MergedStreams
from headrace.cluster.twins.client import Shards
from headrace.cluster.twins.registrations import RelocationOutbox, take_relocations
from headrace.cluster.twins.service import ShardService
from headrace.cluster.twins.subscriptions.coordinator import RemoteShards
from headrace.cluster.twins.subscriptions.shard import ShardSubscriptions
from headrace.core.settings import DEFAULT_NAMESPACE, duration_ms
from headrace.core.stalls import Stalls
from headrace.server.parts import Parts
from headrace.storage.postgres.backend import PostgresBackend
from headrace.storage.postgres.twin_documents import PostgresDocuments
from headrace.storage.postgres.twin_journal import PostgresTwinJournal
from headrace.twins.sharding import HOME
from headrace.twins.subscriptions.delivery_context import DeliveryContext

if TYPE_CHECKING:
    from headrace.cluster.twins.hosting import HostedShard


@asynccontextmanager
async def in_shard(hosted: "HostedShard") -> AsyncIterator[None]:
    """Attaches a shard's listeners. Call it before any of its entities can change."""
    process, shard, unit, handlers = hosted.process, hosted.shard, hosted.unit, hosted.service.handlers
    member, shared, gate = process.member, process.subscriptions, shard.gate
    epoch, definitions = member.roster.own.leases[unit], PostgresDocuments(hosted.store.store, HOME)
    await shared.definitions.catch_up(definitions)
    with ExitStack() as stack:
        context = DeliveryContext(
            shared.config, gate, hosted.store.notifications(), shard.documents, process.access.principal
        )
        stalls = Stalls(gate.clock, lambda: duration_ms(process.config().limits.link_stall_after))
        stack.enter_context(stalls.watching("subscription", context.busy))
        subscriptions = ShardSubscriptions(
            shared, hosted.number, epoch, shard.entities, context, definitions, stalls
        )
        stack.callback(subscriptions.stop)
        hosted.writes.on_traced.append(subscriptions.steps.written)

        journal = source.JournalSource(shard.journal, gate, hosted.broker.runtime.flow.apply_backpressure)
        member.offer(unit, source.SERVICE, journal.accept)

        counts = rollups.ShardRollups(shard.entities, gate)
        stack.callback(counts.stop)
        member.offer(unit, rollups.SERVICE, counts.accept)

        relocations = None
        if shard.config.federation.register_entities != "off":
            records = hosted.broker.namespace(DEFAULT_NAMESPACE)
            relocations = RelocationOutbox(member, unit, epoch, records, shard.entities)
            stack.callback(relocations.stop)

        async def redact(tenant: str, ids: list[str] | None) -> int:
            if relocations is not None:  # they repeat an entity's id and its location
                await relocations.drain()
            return await subscriptions.redact(tenant, ids)

        handlers |= subscriptions.handlers | journal.handlers
        handlers |= {rollups.WRITE: counts.write, "redact notifications": redact}
        yield


@contextmanager
def in_coordinator(
    member: Member, parts: Parts, shards: Shards, service: ShardService, steps: NotificationSteps
) -> Iterator[dict[str, Handler]]:
    """Yields the handlers of the broker's calls."""
    twins, store, remote = parts.twins, parts.store, parts.twins.subscriptions.shards
    assert isinstance(store, PostgresBackend)
    assert isinstance(remote, RemoteShards)
    journal = source.JournalSource(twins.journal, parts.gate, parts.broker.runtime.flow.apply_backpressure)
    service.handlers |= journal.handlers
    service.handlers[rollups.WRITE] = rollups.ShardRollups(twins.entities, parts.gate).write
    index_store = PostgresTwinJournal(store.store, index.STORED_AS_SHARD)
    streams = twins.stream_offsets = MergedStreams(member, shards, parts, journal, index_store)
    if twins.registrar is not None:
        units = [partition_unit(number) for number in range(shards.partitions)]
        take_relocations(member, units, parts.broker.namespace(DEFAULT_NAMESPACE), twins.registrar)
    with remote.serving(twins, service, steps), streams.running():
        yield streams.handlers
