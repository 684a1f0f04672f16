"""Entities: one packed row each."""

from collections.abc import Iterable

from headrace.storage.entity_buffer import EntityBuffer, RowChange
from headrace.storage.kept_rows import ABSENT, Key, StoredRow
from headrace.storage.postgres.entity_index import read_census, update_indexes
from headrace.storage.postgres.entity_search import Search
from headrace.storage.postgres.store import Store
from headrace.storage.postgres.values import decoded, digest_of
from headrace.twins.entity_query import EntityQuery, Page
from headrace.twins.model import Entity
from headrace.twins.packing import Revaluation


class PostgresEntities:
    def __init__(self, store: Store) -> None:
        self._store = store
        last_row = store.read("SELECT coalesce(max(entity), 0) FROM twin_entities")[0][0]
        self._buffer = EntityBuffer(store.gate, last_row, self._read, self._write)
        self._loading: dict[int, dict[Key, bytes]] = {}

    async def load(self, namespace: str, entity_ids: Iterable[str]) -> None:
        """Without this `get` still answers, but blocks the loop for a round trip."""
        keys = [(namespace, entity_id) for entity_id in entity_ids]
        wanted = {key: digest_of(*key) for key in keys if self._buffer.kept.get(key) is None}
        if not wanted:
            return
        self._loading[id(wanted)] = wanted  # a write meanwhile takes its entity out
        try:
            sql = "SELECT key, entity, body FROM twin_entities WHERE key = ANY ($1)"
            rows = await self._store.ask(sql, (list(wanted.values()),))
        finally:
            del self._loading[id(wanted)]
        found = {digest: (row, body) for digest, row, body in rows}
        for key, digest in wanted.items():
            self._buffer.kept.keep(key, found.get(digest, ABSENT), is_needed_soon=True)

    def get(self, namespace: str, entity_id: str) -> Entity | None:
        return self._buffer.get(namespace, entity_id)

    def packed(self, namespace: str, entity_id: str) -> bytes | None:
        return self._buffer.packed(namespace, entity_id)

    def put(self, namespace: str, entity_id: str, entity: Entity | None) -> None:
        self._buffer.put(namespace, entity_id, entity)

    def flush(self) -> None:
        self._buffer.flush()

    def revalue(self, namespace: str, entity_id: str, change: Revaluation) -> None:
        self._buffer.revalue(namespace, entity_id, change)

    async def query(self, namespace: str, query: EntityQuery, timeout_s: float) -> Page:
        return await self._store.read_in_thread(lambda view: Search(view, namespace, query).page(), timeout_s)

    async def matching_ids(self, namespace: str, query: EntityQuery, timeout_s: float) -> list[str]:
        return await self._store.read_in_thread(lambda view: Search(view, namespace, query).ids(), timeout_s)

    async def census(self, namespace: str) -> list[tuple[list[str], str, str, int]]:
        self._buffer.flush()
        return await read_census(self._store, namespace)

    async def expiring(self, count: int) -> list[tuple[int, str, str]]:
        self._buffer.flush()
        # It does not wait, or an entity that was given an expiry meanwhile would be missed.
        sql = "SELECT due, namespace, id FROM twin_entities WHERE due IS NOT NULL ORDER BY due LIMIT $1"
        rows = self._store.read(sql, (count,))
        return [(due, decoded(namespace), decoded(entity_id)) for due, namespace, entity_id in rows]

    def _read(self, namespace: str, entity_id: str) -> StoredRow:
        sql = "SELECT entity, body FROM twin_entities WHERE key = $1"
        rows = self._store.read(sql, (digest_of(namespace, entity_id),))
        return rows[0] if rows else ABSENT

    def _write(self, changes: list[RowChange]) -> None:
        write = self._store.write
        for change in changes:
            key, row, body, due = (change.namespace, change.id), change.row, change.body, change.due
            if change.after is None:
                write("DELETE FROM twin_entities WHERE entity = $1", (row,))
            elif change.before is None:
                values = row, digest_of(change.namespace), digest_of(*key), *key, due, body
                write("INSERT INTO twin_entities VALUES ($1, $2, $3, $4, $5, $6, $7)", values)
            else:
                write("UPDATE twin_entities SET due = $2, body = $3 WHERE entity = $1", (row, due, body))
            for wanted in self._loading.values():
                wanted.pop(key, None)
        update_indexes(self._store, changes)
