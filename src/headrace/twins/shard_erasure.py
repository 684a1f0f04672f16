"""The steps of an erasure within one shard. Each can be repeated. `ids` of None are all of the namespace."""

from collections.abc import Collection
from itertools import islice
from typing import Final, NamedTuple, Protocol

from headrace.core.waiting import on_disk
from headrace.twins.history.store import EntityHistory, HistoryReader
from headrace.twins.log import redaction
from headrace.twins.log.changes import ERASE
from headrace.twins.model.entity import Entity
from headrace.twins.query.entity_query import EntityQuery
from headrace.twins.shard import Shard

_HISTORIES_PER_STEP: Final = 1024


class Deleted(NamedTuple):
    entities: int
    histories: int
    twins: int  # the ids that had an entity or a history
    before: int  # the journal tells of them only before this offset


class ErasureSteps(Protocol):
    async def types(self, namespace: str, ids: list[str] | None) -> list[str]:
        """The types of the entities and of their histories."""

    async def delete(self, namespace: str, ids: list[str] | None) -> Deleted: ...

    async def redact(self, namespace: str, ids: list[str] | None, before: int) -> int:
        """Removes them from the journal and from history's blocks. Returns the number of journal entries."""


class ShardErasure:
    def __init__(self, shard: Shard) -> None:
        self._shard = shard

    async def types(self, namespace: str, ids: list[str] | None) -> list[str]:
        def read(reader: HistoryReader) -> set[str]:
            return {name for each in reader.entities(namespace, ids, (), "", False) for name in each.types}

        types = await self._shard.maintenance.edit(lambda rewriter: read(rewriter.reader))
        entities = self._shard.entities
        if ids is None:  # an entity may have outlived its history
            return list(types.union(*(row[0] for row in await entities.type_catalog(namespace))))
        await entities.load(namespace, ids)
        return list(types.union(*(found["type"] for each in ids if (found := entities.get(namespace, each)))))

    async def delete(self, namespace: str, ids: list[str] | None) -> Deleted:
        entities = await self._delete_entities(namespace, ids)
        histories = await self._delete_histories(namespace, ids)
        return Deleted(
            len(entities), len(histories), len(entities | histories), self._shard.journal.next_offset
        )

    async def redact(self, namespace: str, ids: list[str] | None, before: int) -> int:
        await on_disk(self._shard.gate)
        chosen = None if ids is None else frozenset(ids)
        count = await redaction.redact(self._shard.journal, namespace, chosen, before)
        await self._shard.maintenance.free_deleted()
        return count

    async def _delete_entities(self, namespace: str, ids: list[str] | None) -> set[str]:
        entities, deleted = self._shard.entities, set()

        def delete(entity: Entity) -> None:
            entities.write(entities.for_write(namespace, entity["id"]), ERASE, entity, None, entities.now())
            deleted.add(entity["id"])

        found = await entities.matching_ids(namespace, EntityQuery()) if ids is None else ids
        await entities.each(namespace, found, delete)
        return deleted

    async def _delete_histories(self, namespace: str, ids: Collection[str] | None) -> set[str]:
        deleted: set[str] = set()

        def find_some(reader: HistoryReader) -> list[tuple[str, EntityHistory]]:
            records = reader.entities(namespace, ids, (), max(deleted, default=""), False)
            some = list(islice(records, _HISTORIES_PER_STEP))
            deleted.update(record.id for record in some)
            return [(namespace, record) for record in some]

        while await self._shard.maintenance.delete(find_some, is_announced=False) == _HISTORIES_PER_STEP:
            pass
        return deleted
