"""The coordinator's side of history. A change goes to the shard that has the entity.

A read takes copies of the shards' heads, and then one snapshot of the tables, which all shards share. From
there on it is the same as on a single server.
"""

import asyncio
from collections.abc import Callable, Collection, Iterable
from contextlib import nullcontext
from typing import Any, TypeVar

from headrace.access.principal import Principal
from headrace.cluster.twins.client import Shards
from headrace.cluster.twins.encoding import encode, encode_query
from headrace.cluster.twins.history_handlers import FEW_IDS, encode_replacement
from headrace.storage.postgres.backend import PostgresBackend
from headrace.storage.postgres.history_tables import PostgresHistoryReader
from headrace.storage.postgres.readers import PostgresSnapshot
from headrace.twins.calls import BatchResult, Call, LocalEntities
from headrace.twins.history.corrections import Replacement, TimeSpan, nothing_to_delete
from headrace.twins.history.head_copies import unflushed_heads
from headrace.twins.history.reads import ThreadedReads
from headrace.twins.history.retention import Moved
from headrace.twins.history.scan import SeriesScanner
from headrace.twins.history.service import History
from headrace.twins.history.window import FAR_FUTURE
from headrace.twins.history.writes import TemporalWrite
from headrace.twins.local_history import LocalHistory
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.query.entity_query import EntityQuery, Selector
from headrace.twins.query.scheduler import READS_MAX
from headrace.twins.shard import Shard
from headrace.twins.shard_erasure import Deleted
from headrace.twins.tenants import Tenants, tenant_of

T = TypeVar("T")


def sharded_history(
    shards: Shards, home: Shard, store: PostgresBackend, entities: LocalEntities
) -> LocalHistory:
    return LocalHistory(
        _ShardedHistory(shards, home, store, entities),
        _ShardedCorrections(shards, home.tenants),
        _ShardedRetention(shards),
        [_RemoteErasure(shards, number) for number in shards.numbers],
    )


class _ShardedReads(ThreadedReads):
    def __init__(self, shards: Shards, home: Shard, store: PostgresBackend) -> None:
        super().__init__(store.history(), home.maintenance.read_snapshot, home.config.query_timeout_s)
        self._shards = shards
        self._database = store.store
        self._wide_reads = asyncio.Semaphore(READS_MAX)  # or those that wait for a thread would hold copies

    async def _scan(
        self, namespace: str, ids: Collection[str] | None, read: Callable[[SeriesScanner], T], limit_s: float
    ) -> T:
        async with self._wide_reads if ids is None or len(ids) > FEW_IDS else nullcontext():
            return await self._scan_with_copies(namespace, ids, read, limit_s)

    async def _scan_with_copies(
        self, namespace: str, ids: Collection[str] | None, read: Callable[[SeriesScanner], T], limit_s: float
    ) -> T:
        shards = self._shards
        wanted = dict.fromkeys(shards.holding(namespace)) if ids is None else shards.split(namespace, ids)
        asking = (
            shards.call(shard, "heads", namespace, own, repeatable=True) for shard, own in wanted.items()
        )
        copies = dict(zip(wanted, await asyncio.gather(*asking), strict=True))
        snapshot = self._read_snapshot()._replace(last_stamp=FAR_FUTURE)  # each copy ends at its own shard's

        def scan(view: PostgresSnapshot) -> T:
            reader = PostgresHistoryReader(view.fetch, view.stream, None, view.turn.check)
            heads = unflushed_heads(namespace, copies, reader.flushed_offsets())
            return read(SeriesScanner(reader, namespace, snapshot._replace(heads=heads), flushed_before=0))

        return await self._database.read_in_thread(scan, limit_s)


class _AllEntities:
    """Finds entities regardless of the user's rights, to work out which scope a history is in."""

    def __init__(self, entities: LocalEntities) -> None:
        self._entities = entities

    async def matching_ids(self, namespace: str, query: EntityQuery) -> list[str]:
        call = Call(tenant_of(namespace), CORE, Principal(""), local=True)
        call.namespace = namespace
        return await self._entities.matching_ids(call, query)


class _ShardedHistory(History):
    """Snapshots are in the home shard, so that is where it puts copies."""

    def __init__(self, shards: Shards, home: Shard, store: PostgresBackend, entities: LocalEntities) -> None:
        config = home.config
        super().__init__(
            config.history, config.query_timeout_s, store.history(), home.journal, home.maintenance
        )
        self.entities = _AllEntities(entities)
        self._reads = _ShardedReads(shards, home, store)
        self._shards = shards

    async def write(self, call: Call, write: TemporalWrite) -> BatchResult:
        result = BatchResult()
        shard = self._shards.of(call.namespace, write.entity_id)
        if await self._shards.call(shard, "write history", encode(write), call=call):
            result.created.append(write.entity_id)
        result.success.append(write.entity_id)
        return result

    async def drop_namespace(self, namespace: str) -> None:
        await self._shards.call_each(
            self._shards.holding(namespace), "drop history", namespace, repeatable=True
        )


class _ShardedCorrections:
    def __init__(self, shards: Shards, tenants: Tenants) -> None:
        self._shards = shards
        self._tenants = tenants

    async def delete(
        self, call: Call, selector: Selector, names: frozenset[str], dataset: str | None, span: TimeSpan
    ) -> int:
        """Every shard checks the request before any of them deletes."""
        asked = encode_query(EntityQuery([selector], names)), dataset, span
        shards = list(_shards_of(self._shards, call.namespace, selector))
        if len(shards) > 1:
            has_some = await self._shards.call_each(shards, "check range", *asked, call=call, repeatable=True)
            shards = [shard for shard, has in zip(shards, has_some, strict=True) if has]
        if not shards:
            raise nothing_to_delete()
        return sum(await self._shards.call_each(shards, "delete range", *asked, call=call))

    async def replace(self, call: Call, replacement: Replacement, is_dry_run: bool = False) -> int:
        if replacement.entity_type:
            self._tenants.ensure(call.namespace)
        shard = self._shards.of(call.namespace, replacement.entity_id)
        encoded = encode_replacement(replacement)
        return int(await self._shards.call(shard, "replace range", encoded, is_dry_run, call=call))


class _ShardedRetention:
    def __init__(self, shards: Shards) -> None:
        self._shards = shards

    async def raw_from(self, namespace: str, selector: Selector, names: frozenset[str]) -> int:
        shards = _shards_of(self._shards, namespace, selector)
        query = encode_query(EntityQuery([selector], names))
        return int(max(await self._shards.call_each(shards, "raw from", namespace, query, repeatable=True)))

    async def apply(self) -> Moved:
        counts = await self._shards.call_each(self._shards.numbers, "apply retention", repeatable=True)
        return Moved(*map(sum, zip(*counts, strict=True)))


class _RemoteErasure:
    def __init__(self, shards: Shards, number: int) -> None:
        self._shards = shards
        self._number = number

    async def types(self, namespace: str, ids: list[str] | None) -> list[str]:
        own = self._own(namespace, ids)
        return [] if own == [] else list(await self._call("types to erase", namespace, own))

    async def delete(self, namespace: str, ids: list[str] | None) -> Deleted:
        return Deleted(*await self._call("erase", namespace, self._own(namespace, ids)))

    async def redact(self, namespace: str, ids: list[str] | None, before: int) -> int:
        """With all the ids, since the home shard has the journal from before the store was distributed."""
        return int(await self._call("redact journal", namespace, ids, before))

    def _own(self, namespace: str, ids: list[str] | None) -> list[str] | None:
        return ids and [each for each in ids if self._shards.of(namespace, each) == self._number]

    async def _call(self, name: str, *arguments: object) -> Any:
        return await self._shards.call(self._number, name, *arguments, repeatable=True)


def _shards_of(shards: Shards, namespace: str, selector: Selector) -> Iterable[int]:
    return shards.split(namespace, selector.ids) if selector.ids else shards.holding(namespace)
