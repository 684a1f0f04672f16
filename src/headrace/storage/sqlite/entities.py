"""Entities in SQLite: one row of JSON each, numbered in the order of creation.

A write waits in memory until the commit or the next query, so that an entity that changes many times
is stored once. A query starts on the loop, and moves to a thread if it turns out to be heavy.
"""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Final, TypeVar

import apsw
import msgspec

from headrace.storage.sqlite.entity_index import EntityIndex
from headrace.storage.sqlite.entity_search import Search
from headrace.storage.sqlite.store import Store
from headrace.twins import expiry
from headrace.twins.entity_query import EntityQuery, Page, check_page_size, page_of
from headrace.twins.index_plan import Plan
from headrace.twins.model import Entity

T = TypeVar("T")

_SCHEMA: Final = """
CREATE TABLE IF NOT EXISTS twin_entities
    (entity INTEGER PRIMARY KEY, namespace TEXT NOT NULL, id TEXT NOT NULL, due INTEGER, body BLOB NOT NULL);
CREATE UNIQUE INDEX IF NOT EXISTS twin_entities_by_id ON twin_entities (namespace, id);
CREATE INDEX IF NOT EXISTS twin_entities_by_namespace ON twin_entities (namespace);
CREATE INDEX IF NOT EXISTS twin_entities_by_due ON twin_entities (due) WHERE due IS NOT NULL
"""
_BY_ID: Final = "SELECT entity, body FROM twin_entities WHERE namespace = ? AND id = ?"

_RECENT_BYTES_MAX: Final = 256 << 10
_RECENT_OVERHEAD_BYTES: Final = 256
_LOOP_QUERY_S_MAX: Final = 0.003
_LOOP_ENTITY_BYTES_MAX: Final = 32 << 10
_STEPS_PER_CLOCK_CHECK: Final = 5000

_decode: Final[Callable[[Any], Entity]] = msgspec.json.Decoder().decode
_encode: Final = msgspec.json.Encoder().encode


class SqliteEntities:
    def __init__(self, store: Store) -> None:
        self._store = store
        store.write(_SCHEMA)
        self._index = EntityIndex(store)
        self._last_row: int = store.read("SELECT coalesce(max(entity), 0) FROM twin_entities")[0][0]
        # What was just read, with its row. A write needs it to tell which index entries change.
        self._recent: dict[tuple[str, str], tuple[int, Entity | None]] = {}
        self._recent_bytes = 0
        self._pending: dict[tuple[str, str], tuple[int, Entity | None, Entity | None]] = {}

    async def load(self, namespace: str, entity_ids: Iterable[str]) -> None:
        """Nothing to wait for: `get` reads the file itself."""

    def get(self, namespace: str, entity_id: str) -> Entity | None:
        key = namespace, entity_id
        pending = self._pending.get(key)
        return self._stored(key)[1] if pending is None else pending[2]

    def put(self, namespace: str, entity_id: str, entity: Entity | None) -> None:
        key = namespace, entity_id
        if not self._pending:
            self._store.gate.before_commit(self._flush)
        known = self._pending.get(key) or self._stored(key)
        self._pending[key] = known[0], known[1], entity
        self._recent.pop(key, None)

    async def query(self, namespace: str, query: EntityQuery, timeout_s: float) -> Page:
        return await self._run(namespace, query, _Reader.page, timeout_s)

    async def matching_ids(self, namespace: str, query: EntityQuery, timeout_s: float) -> list[str]:
        return await self._run(namespace, query, _Reader.ids, timeout_s)

    async def census(self, namespace: str) -> list[tuple[list[str], str, str, int]]:
        self._flush()
        return self._index.census(namespace)

    async def expiring(self, count: int) -> list[tuple[int, str, str]]:
        self._flush()
        sql = "SELECT due, namespace, id FROM twin_entities WHERE due IS NOT NULL ORDER BY due LIMIT ?"
        return self._store.read(sql, (count,))

    def _stored(self, key: tuple[str, str]) -> tuple[int, Entity | None]:
        known = self._recent.get(key)
        if known is None:
            if self._recent_bytes > _RECENT_BYTES_MAX:
                self._recent.clear()
                self._recent_bytes = 0
            rows = self._store.read(_BY_ID, key)
            known = self._recent[key] = (rows[0][0], _decode(rows[0][1])) if rows else (0, None)
            self._recent_bytes += _RECENT_OVERHEAD_BYTES + (len(rows[0][1]) if rows else 0)
        return known

    def _flush(self) -> None:
        if not self._pending:
            return
        pending, self._pending = self._pending, {}
        inserts, updates, deletes = [], [], []
        for (namespace, entity_id), (row, before, after) in pending.items():
            if after is not None:
                body = _encode(after)
                due = expiry.due(after) if b'"expiresAt"' in body else None
                if before is None:
                    row = self._last_row = self._last_row + 1
                    inserts.append((row, namespace, entity_id, due, body))
                else:
                    updates.append((due, body, row))
            elif before is not None:
                deletes.append((row,))
            self._index.change(namespace, row, before, after)
        if deletes:
            self._store.write_many("DELETE FROM twin_entities WHERE entity = ?", deletes)
        if updates:
            self._store.write_many("UPDATE twin_entities SET due = ?, body = ? WHERE entity = ?", updates)
        if inserts:
            self._store.write_many("INSERT INTO twin_entities VALUES (?, ?, ?, ?, ?)", inserts)
        self._index.flush()

    async def _run(
        self, namespace: str, query: EntityQuery, read: Callable[["_Reader"], T], timeout_s: float
    ) -> T:
        self._flush()
        wanted = query.offset + query.limit if query.order is None and not query.count else self._last_row
        search = Search(self._store, self._index, namespace, Plan(query), self._last_row, wanted)
        start = time.monotonic()
        if query.geo is None and not (query.order is not None and query.order.by_distance):
            db, end = self._store.db, start + min(_LOOP_QUERY_S_MAX, timeout_s)
            # Interrupting a read leaves the open transaction as it is.
            db.set_progress_handler(lambda: time.monotonic() > end, _STEPS_PER_CLOCK_CHECK)
            try:
                return read(_Reader(db, search, query, end, _LOOP_ENTITY_BYTES_MAX))
            except (apsw.InterruptError, TimeoutError):
                pass
            finally:
                db.set_progress_handler(None)
        return await self._store.read_in_thread(
            lambda db: read(_Reader(db, search, query, start + timeout_s)), timeout_s
        )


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
        """It gives up, with `TimeoutError`, at the deadline or at an entity that is too large to begin."""
        self._db = db
        self._cursor = db.cursor()
        self._search = search
        self._query = query
        self._deadline = deadline
        self._entity_bytes_max = entity_bytes_max
        self._last_bytes = 0
        self._page_bytes = 0

    def page(self) -> Page:
        query, search = self._query, self._search
        try:
            if not search.exact or query.order is not None:
                return page_of(query, self._matches(), self._lookup, self._keep)
            page = Page([])
            sql = f"{search.select('body')} LIMIT ? OFFSET ?"
            for (body,) in self._cursor.execute(sql, (*search.parameters, query.limit + 1, query.offset)):
                if len(page.entities) < query.limit:
                    page.entities.append(self._keep(self._decoded(body)))
                else:
                    page.more = True
            if query.count:
                page.total = self._cursor.execute(search.count(), search.parameters).get
            return page
        finally:
            self._cursor.close(True)  # an unfinished read would keep the log from starting over

    def ids(self) -> list[str]:
        try:
            if self._search.exact:
                return [
                    row[0] for row in self._cursor.execute(self._search.select("id"), self._search.parameters)
                ]
            return [entity["id"] for entity in self._matches()]
        finally:
            self._cursor.close(True)

    def _matches(self) -> Iterator[Entity]:
        matches = self._query.predicate(self._lookup, self._check_time)
        for (body,) in self._cursor.execute(self._search.select("body"), self._search.parameters):
            entity = self._decoded(body)
            if matches(entity):
                self._last_bytes = len(body)  # its links may have been read since
                yield entity

    def _lookup(self, entity_id: str) -> Entity | None:
        self._check_time()
        rows = self._db.execute(_BY_ID, (self._search.namespace, entity_id)).fetchall()
        return self._decoded(rows[0][1]) if rows else None

    def _decoded(self, body: Any) -> Entity:
        self._last_bytes = len(body)
        if self._last_bytes > self._entity_bytes_max or time.monotonic() > self._deadline:
            raise TimeoutError
        return _decode(body)

    def _keep(self, entity: Entity) -> Entity:
        """Counts the entity that was read last towards the page."""
        self._page_bytes += self._last_bytes
        check_page_size(self._page_bytes)
        return entity

    def _check_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise TimeoutError
