"""Entities: one packed row each, read and written in batches."""

from collections.abc import Collection
from typing import Any, Final

from headrace.storage.entity_rows import checked_row
from headrace.storage.postgres.store import PostgresStore
from headrace.storage.postgres.values import decoded, digest_of, encoded
from headrace.twins.state.store import PAGE_BYTES, EntityRow

_COLUMNS: Final = "entity, id, ranks, body, checksum"
# These are spelt so that the plan uses the right index, however small the table was when it was made.
_BY_KEYS: Final = f"""SELECT {_COLUMNS} FROM unnest($1::bytea[]) AS wanted,
    LATERAL (SELECT * FROM twin_entities WHERE key = wanted LIMIT 1) AS found WHERE shard = $2"""
_AFTER: Final = f"""SELECT {_COLUMNS} FROM (
    SELECT *, sum(octet_length(body)) OVER (ORDER BY entity) - octet_length(body) AS earlier FROM (
        SELECT * FROM twin_entities WHERE shard = $4 AND namespace_key = $1 AND entity > $2
        ORDER BY entity LIMIT $3
    ) AS next
) AS sized WHERE earlier <= {PAGE_BYTES} ORDER BY entity"""
_INSERT: Final = "INSERT INTO twin_entities VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)"
_UPDATE: Final = """UPDATE twin_entities SET due = $3, body = $4, ranks = $5, checksum = $6
    WHERE entity = $1 AND shard = $2"""
_COUNTS: Final = """SELECT namespace, count(*) FROM twin_entities
    WHERE shard = $1 AND namespace_key IS NOT NULL GROUP BY namespace"""
_EXPIRING: Final = """SELECT due, namespace, id FROM twin_entities
    WHERE shard = $1 AND due IS NOT NULL ORDER BY due LIMIT $2"""


class PostgresEntities:
    def __init__(self, store: PostgresStore, shard: int = 0) -> None:
        self._store = store
        self._shard = shard

    def is_remote(self) -> bool:
        return True

    def last_number(self) -> int:
        return int(self._store.read("SELECT coalesce(max(entity), 0) FROM twin_entities")[0][0])

    def entity_counts(self) -> dict[str, int]:
        rows = self._store.read(_COUNTS, (self._shard,))
        return {decoded(namespace): count for namespace, count in rows}

    def read(self, namespace: str, entity_id: str) -> EntityRow | None:
        rows = _rows(namespace, self._store.read(_BY_KEYS, ([digest_of(namespace, entity_id)], self._shard)))
        return rows[0] if rows else None

    async def read_many(self, namespace: str, entity_ids: Collection[str]) -> list[EntityRow]:
        keys = [digest_of(namespace, entity_id) for entity_id in entity_ids]
        return _rows(namespace, await self._store.ask(_BY_KEYS, (keys, self._shard)))

    async def read_after(self, namespace: str, number: int, count_max: int) -> list[EntityRow]:
        parameters = digest_of(namespace), number, count_max, self._shard
        return _rows(namespace, await self._store.ask(_AFTER, parameters))

    async def expiring(self, count: int) -> list[tuple[int, str, str]]:
        rows = await self._store.ask(_EXPIRING, (self._shard, count))
        return [(due, decoded(namespace), decoded(entity_id)) for due, namespace, entity_id in rows]

    def write(self, deleted: list[int], inserted: list[EntityRow], updated: list[EntityRow]) -> None:
        write, shard = self._store.write, self._shard
        for number in deleted:
            write("DELETE FROM twin_entities WHERE entity = $1 AND shard = $2", (number, shard))
        for row in updated:
            write(_UPDATE, (row.number, shard, row.due, row.body, row.ranks, row.checksum()))
        for row in inserted:
            keys = digest_of(row.namespace), digest_of(row.namespace, row.id)
            names = encoded(row.namespace), encoded(row.id)
            write(_INSERT, (row.number, *keys, *names, row.due, row.body, row.ranks, row.checksum(), shard))


def _rows(namespace: str, found: list[Any]) -> list[EntityRow]:
    return [checked_row(number, namespace, decoded(entity_id), *rest) for number, entity_id, *rest in found]
