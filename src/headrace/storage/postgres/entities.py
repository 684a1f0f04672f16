"""Entities: one packed row each."""

from collections.abc import Iterable
from typing import Final

from headrace.storage.entity_buffer import EntityBuffer, RowChange
from headrace.storage.kept_rows import Row
from headrace.storage.postgres.entity_index import read_census, update_indexes, update_values
from headrace.storage.postgres.entity_search import Search
from headrace.storage.postgres.store import Store
from headrace.storage.postgres.values import decoded, digest_of
from headrace.twins.entity_query import EntityQuery, Page
from headrace.twins.model import Entity
from headrace.twins.packing import Revaluation

_ABSENT: Final = 0, b""


class PostgresEntities:
    def __init__(self, store: Store) -> None:
        self._store = store
        last_row = store.read("SELECT coalesce(max(entity), 0) FROM twin_entities")[0][0]
        self._buffer = EntityBuffer(store.gate, last_row, self._read, self._write, self._write_values)
        self._loading: dict[int, dict[tuple[str, str], bytes]] = {}

    async def load(self, namespace: str, entity_ids: Iterable[str]) -> None:
        """Without this `get` still answers, but blocks the loop for a round trip."""
        keys = [(namespace, entity_id) for entity_id in entity_ids]
        wanted = {key: digest_of(*key) for key in keys if not self._buffer.holds(*key)}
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
            self._buffer.offer(Row(*key, *found.get(digest, _ABSENT)))

    def is_loaded(self, namespace: str, entity_id: str) -> bool:
        return self._buffer.holds(namespace, entity_id)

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

    def is_being_put(self, namespace: str, entity_id: str) -> bool:
        return self._buffer.is_being_put(namespace, entity_id)

    def write_out(self, namespace: str, entity_id: str) -> None:
        self._buffer.write_out(namespace, entity_id)

    async def query(self, namespace: str, query: EntityQuery, timeout_s: float) -> Page:
        await self._buffer.catch_up(namespace)
        return await self._store.read_in_thread(lambda view: Search(view, namespace, query).page(), timeout_s)

    async def matching_ids(self, namespace: str, query: EntityQuery, timeout_s: float) -> list[str]:
        await self._buffer.catch_up(namespace)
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

    def _read(self, namespace: str, entity_id: str) -> Row:
        sql = "SELECT entity, body FROM twin_entities WHERE key = $1"
        rows = self._store.read(sql, (digest_of(namespace, entity_id),))
        return Row(namespace, entity_id, *(rows[0] if rows else _ABSENT))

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
            self._stop_loading(key)
        update_indexes(self._store, changes)

    def _write_values(self, rows: list[Row]) -> None:
        for row in rows:
            self._store.write("UPDATE twin_entities SET body = $2 WHERE entity = $1", (row.number, row.body))
            self._stop_loading((row.namespace, row.id))
        update_values(self._store, rows)

    def _stop_loading(self, key: tuple[str, str]) -> None:
        for wanted in self._loading.values():
            wanted.pop(key, None)
