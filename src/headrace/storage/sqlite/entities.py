"""Entities in SQLite: one packed row each, numbered in the order of creation.

A query starts on the loop, and moves to a thread if it turns out to be heavy.
"""

import math
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Final, TypeVar

import apsw

from headrace.storage.entity_buffer import EntityBuffer, RowChange
from headrace.storage.kept_rows import Row
from headrace.storage.page_reader import PageReader
from headrace.storage.sqlite.entity_index import EntityIndex
from headrace.storage.sqlite.entity_search import Search
from headrace.storage.sqlite.store import Store
from headrace.twins.entity_query import EntityQuery, Page
from headrace.twins.index_plan import Plan
from headrace.twins.model import Entity
from headrace.twins.packing import Revaluation

T = TypeVar("T")

_SCHEMA: Final = """
CREATE TABLE IF NOT EXISTS twin_entities
    (entity INTEGER PRIMARY KEY, namespace TEXT NOT NULL, id TEXT NOT NULL, due INTEGER, body BLOB NOT NULL);
CREATE UNIQUE INDEX IF NOT EXISTS twin_entities_by_id ON twin_entities (namespace, id);
CREATE INDEX IF NOT EXISTS twin_entities_by_namespace ON twin_entities (namespace);
CREATE INDEX IF NOT EXISTS twin_entities_by_due ON twin_entities (due) WHERE due IS NOT NULL
"""
_BY_ID: Final = "SELECT entity, body FROM twin_entities WHERE namespace = ? AND id = ?"

LOOP_QUERY_S_MAX = 0.003
_LOOP_ENTITY_BYTES_MAX: Final = 32 << 10
_STEPS_PER_CLOCK_CHECK: Final = 5000


class SqliteEntities:
    def __init__(self, store: Store) -> None:
        self._store = store
        store.write(_SCHEMA)
        self._index = EntityIndex(store)
        last_row = store.read("SELECT coalesce(max(entity), 0) FROM twin_entities")[0][0]
        self._buffer = EntityBuffer(store.gate, last_row, self._read, self._write, self._write_values)

    async def load(self, namespace: str, entity_ids: Iterable[str]) -> None:
        """Nothing to wait for: `get` reads the file itself."""

    def is_loaded(self, namespace: str, entity_id: str) -> bool:
        return True

    def get(self, namespace: str, entity_id: str) -> Entity | None:
        return self._buffer.get(namespace, entity_id)

    def packed(self, namespace: str, entity_id: str) -> bytes | None:
        return self._buffer.packed(namespace, entity_id)

    def put(self, namespace: str, entity_id: str, entity: Entity | None) -> None:
        self._buffer.put(namespace, entity_id, entity)

    def revalue(self, namespace: str, entity_id: str, change: Revaluation) -> None:
        self._buffer.revalue(namespace, entity_id, change)

    def is_being_put(self, namespace: str, entity_id: str) -> bool:
        return self._buffer.is_being_put(namespace, entity_id)

    def write_out(self, namespace: str, entity_id: str) -> None:
        self._buffer.write_out(namespace, entity_id)

    async def query(self, namespace: str, query: EntityQuery, timeout_s: float) -> Page:
        return await self._run(namespace, query, _Reader.page, timeout_s)

    async def matching_ids(self, namespace: str, query: EntityQuery, timeout_s: float) -> list[str]:
        return await self._run(namespace, query, _Reader.ids, timeout_s)

    async def census(self, namespace: str) -> list[tuple[list[str], str, str, int]]:
        self._buffer.flush()
        return self._index.census(namespace)

    async def expiring(self, count: int) -> list[tuple[int, str, str]]:
        self._buffer.flush()
        sql = "SELECT due, namespace, id FROM twin_entities WHERE due IS NOT NULL ORDER BY due LIMIT ?"
        return self._store.read(sql, (count,))

    def _read(self, namespace: str, entity_id: str) -> Row:
        self._store.expect_reads()
        rows = self._store.read(_BY_ID, (namespace, entity_id))
        number, body = rows[0] if rows else (0, b"")
        return Row(namespace, entity_id, number, body)

    def _write(self, changes: list[RowChange]) -> None:
        inserts, updates, deletes = [], [], []
        for change in changes:
            if change.after is None:
                deletes.append((change.row,))
            elif change.before is None:
                inserts.append((change.row, change.namespace, change.id, change.due, change.body))
            else:
                updates.append((change.due, change.body, change.row))
        if deletes:
            self._store.write_many("DELETE FROM twin_entities WHERE entity = ?", deletes)
        if updates:
            self._store.write_many("UPDATE twin_entities SET due = ?, body = ? WHERE entity = ?", updates)
        if inserts:
            self._store.write_many("INSERT INTO twin_entities VALUES (?, ?, ?, ?, ?)", inserts)
        self._index.update(changes)

    def _write_values(self, rows: list[Row]) -> None:
        sql = "UPDATE twin_entities SET body = ? WHERE entity = ?"
        self._store.write_many(sql, [(row.body, row.number) for row in rows])
        self._index.revalue(rows)

    async def _run(
        self, namespace: str, query: EntityQuery, read: Callable[["_Reader"], T], timeout_s: float
    ) -> T:
        await self._buffer.catch_up(namespace)
        self._store.expect_reads()
        size = self._buffer.last_row
        wanted = query.offset + query.limit if query.order is None and not query.count else size
        search = Search(self._store, self._index, namespace, Plan(query), size, wanted)
        start = time.monotonic()
        if query.geo is None and not (query.order is not None and query.order.by_distance):
            db, end = self._store.db, start + min(LOOP_QUERY_S_MAX, timeout_s)
            # Interrupting a read leaves the open transaction as it is.
            db.set_progress_handler(lambda: time.monotonic() > end, _STEPS_PER_CLOCK_CHECK)
            try:
                return read(_Reader(db, search, query, end, _LOOP_ENTITY_BYTES_MAX))
            except (apsw.InterruptError, TimeoutError):
                pass
            finally:
                db.set_progress_handler(None)
        self._index.keys.searches_waiting += 1
        try:
            return await self._store.read_in_thread(
                lambda db: read(_Reader(db, search, query, start + timeout_s)), timeout_s
            )
        finally:
            self._index.keys.searches_waiting -= 1


class _Reader:
    """One run of one query, on the loop's connection or on a thread's."""

    def __init__(
        self,
        db: apsw.Connection,
        search: Search,
        query: EntityQuery,
        deadline: float,
        entity_bytes_max: float = math.inf,
    ) -> None:
        self._cursor = db.cursor()
        self._search = search
        self._query = query
        self._pages = PageReader(query, partial(_body_of, db, search.namespace), deadline, entity_bytes_max)

    def page(self) -> Page:
        query, search = self._query, self._search
        try:
            if not search.exact or query.order is not None:
                return self._pages.page_of_candidates(self._rows("body"))
            sql = f"{search.select('body')} LIMIT ? OFFSET ?"
            rows: Any = self._cursor.execute(sql, (*search.parameters, query.limit + 1, query.offset))
            page = self._pages.page_of_matches(rows)
            if query.count:
                page.total = self._cursor.execute(search.count(), search.parameters).get
            return page
        finally:
            self._cursor.close(True)  # an unfinished read would keep the log from starting over

    def ids(self) -> list[str]:
        try:
            if self._search.exact:
                return [entity_id for (entity_id,) in self._rows("id")]
            return self._pages.ids_of_candidates(self._rows("body"))
        finally:
            self._cursor.close(True)

    def _rows(self, column: str) -> Iterable[Any]:
        return self._cursor.execute(self._search.select(column), self._search.parameters)


def _body_of(db: apsw.Connection, namespace: str, entity_id: str) -> bytes | None:
    rows: list[Any] = db.execute(_BY_ID, (namespace, entity_id)).fetchall()
    return rows[0][1] if rows else None
