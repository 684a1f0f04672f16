"""History in SQLite: a row for each entity, and a row for each chunk of a series."""

from collections.abc import Callable, Collection, Iterator
from typing import Any, TypeVar

import apsw
import msgspec

from headrace.storage.sqlite.store import Store
from headrace.twins.history.chunks import Chunk, chunk_of
from headrace.twins.history.evolution import Evolution, HistoryReader
from headrace.twins.history.totals import Slicing

T = TypeVar("T")

_SWEEP_CHUNKS_MAX = 128

# Chunks are appended to their table, so a fold touches few pages. Only the narrow index is kept by series.
# That by age has steps of about a minute, so that it too is in the order in which entities are folded.
_SCHEMA = """
CREATE TABLE IF NOT EXISTS history_entities (
    namespace TEXT NOT NULL, id TEXT NOT NULL, types TEXT NOT NULL, evolution BLOB NOT NULL,
    UNIQUE (namespace, id)
);
CREATE TABLE IF NOT EXISTS history_chunks (
    row INTEGER PRIMARY KEY, series INTEGER NOT NULL, first_number INTEGER NOT NULL, count INTEGER NOT NULL,
    time_min INTEGER NOT NULL, time_max INTEGER NOT NULL,
    stamp_min INTEGER NOT NULL, stamp_max INTEGER NOT NULL, data BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS history_chunks_by_series
    ON history_chunks (series, time_max, time_min, stamp_min, stamp_max, first_number);
CREATE INDEX IF NOT EXISTS history_chunks_by_age ON history_chunks (stamp_max >> 26, series, stamp_max);
CREATE TABLE IF NOT EXISTS history_dropped_series (series INTEGER PRIMARY KEY);
"""
_CHUNK_AT = """
SELECT row, first_number, count, time_min, time_max, stamp_min, stamp_max, data
FROM history_chunks WHERE row = ? AND series = ?
"""
_STAMPED_BEFORE = """
SELECT row FROM history_chunks WHERE stamp_max >> 26 <= ?1 >> 26 AND stamp_max < ?1 LIMIT ?2
"""
_OF_SERIES = "FROM history_chunks INDEXED BY history_chunks_by_series WHERE series = ?"

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Evolution).decode


class SqliteHistory:
    def __init__(self, store: Store) -> None:
        self._store = store
        store.write(_SCHEMA)
        self._last_row: int = store.read("SELECT coalesce(max(row), 0) FROM history_chunks")[0][0]
        # A fold stores what it has just read, and need not look for the row again.
        self._last_read: Evolution | None = None
        self._last_read_namespace = ""
        self._last_read_row = 0

    def tail_bytes_max(self) -> int:
        """So that the row stays within a page."""
        return 3072

    def evolution(self, namespace: str, entity_id: str) -> Evolution | None:
        sql = "SELECT rowid, evolution FROM history_entities WHERE namespace = ? AND id = ?"
        rows = self._store.read(sql, (namespace, entity_id))
        if not rows:
            return None
        self._last_read_row, data = rows[0]
        evolution = self._last_read = _decode(data)
        self._last_read_namespace = namespace
        return evolution

    def evolutions_of(self, namespace: str, ids: Collection[str]) -> list[Evolution]:
        return list(_Reader(self._store.db).evolutions(namespace, ids, (), False))

    def put_evolution(self, namespace: str, evolution: Evolution) -> None:
        types, data = " ".join(evolution.types), _encode(evolution)
        if evolution is self._last_read and namespace == self._last_read_namespace:
            sql = "UPDATE history_entities SET types = ?, evolution = ? WHERE rowid = ?"
            self._store.write(sql, (types, data, self._last_read_row))
            return
        self._store.write(
            "INSERT INTO history_entities VALUES (?, ?, ?, ?)"
            " ON CONFLICT DO UPDATE SET types = excluded.types, evolution = excluded.evolution",
            (namespace, evolution.id, types, data),
        )

    def delete_evolution(self, namespace: str, entity_id: str) -> None:
        self._last_read = None
        self._store.write(
            "DELETE FROM history_entities WHERE namespace = ? AND id = ?", (namespace, entity_id)
        )

    def evolutions_after(self, namespace: str, entity_id: str, limit: int) -> list[tuple[str, Evolution]]:
        rows = self._store.read(
            "SELECT namespace, evolution FROM history_entities WHERE (namespace, id) > (?, ?)"
            " ORDER BY namespace, id LIMIT ?",
            (namespace, entity_id, limit),
        )
        return [(found_in, _decode(data)) for found_in, data in rows]

    def highest_key(self) -> int:
        return int(self._store.read("SELECT coalesce(max(series), 0) FROM history_chunks")[0][0])

    def chunk_at(self, key: int, row: int) -> Chunk | None:
        rows = self._store.read(_CHUNK_AT, (row, key)) if row else []
        return chunk_of(rows[0]) if rows else None

    def chunk_holding(self, key: int, number: int) -> Chunk | None:
        [(row, _)] = self._store.read(
            f"SELECT row, max(first_number) {_OF_SERIES} AND first_number <= ?", (key, number)
        )
        chunk = self.chunk_at(key, row or 0)
        return chunk if chunk is not None and number < chunk.first_number + chunk.count else None

    def has_chunks(self, key: int) -> bool:
        return bool(self._store.read(f"SELECT 1 {_OF_SERIES} LIMIT 1", (key,)))

    def put_chunks(self, chunks: list[tuple[int, Chunk]]) -> None:
        rows = []
        for key, chunk in chunks:
            if not chunk.row:
                chunk.row = self._last_row = self._last_row + 1
            bounds = chunk.time_min, chunk.time_max, chunk.stamp_min, chunk.stamp_max
            rows.append((chunk.row, key, chunk.first_number, chunk.count, *bounds, chunk.encode()))
        self._store.write_many("REPLACE INTO history_chunks VALUES (?,?,?,?,?,?,?,?,?)", rows)

    def delete_chunk(self, chunk: Chunk) -> None:
        self._store.write("DELETE FROM history_chunks WHERE row = ?", (chunk.row,))

    def drop_series(self, key: int) -> None:
        self._store.write("REPLACE INTO history_dropped_series VALUES (?)", (key,))

    def sweep(self, stamped_before: int) -> bool:
        store = self._store
        dropped = store.read("SELECT series FROM history_dropped_series LIMIT ?", (_SWEEP_CHUNKS_MAX,))
        rows: list[Any] = []
        for (key,) in dropped:
            rows += store.read(f"SELECT row {_OF_SERIES} LIMIT ?", (key, _SWEEP_CHUNKS_MAX - len(rows)))
            if len(rows) == _SWEEP_CHUNKS_MAX:
                break
            store.write("DELETE FROM history_dropped_series WHERE series = ?", (key,))
        if not dropped:
            rows = store.read(_STAMPED_BEFORE, (stamped_before, _SWEEP_CHUNKS_MAX))
        if rows:
            store.write_many("DELETE FROM history_chunks WHERE row = ?", rows)
        return bool(dropped or rows)

    async def read(self, query: Callable[[HistoryReader], T], timeout_s: float) -> T:
        return await self._store.read_in_thread(lambda db: query(_Reader(db)), timeout_s)


class _Reader:
    def __init__(self, db: apsw.Connection) -> None:
        self._db = db

    def evolutions(
        self, namespace: str, ids: Collection[str] | None, types: Collection[str], descending: bool
    ) -> Iterator[Evolution]:
        conditions, parameters = "namespace = ?", [namespace]
        if ids is not None:
            conditions += " AND id IN (SELECT value FROM json_each(?))"
            parameters.append(msgspec.json.encode(list(ids)).decode())
        if types:
            conditions += " AND EXISTS (SELECT 1 FROM json_each(?) WHERE instr(types, value))"
            parameters.append(msgspec.json.encode(list(types)).decode())
        order = "DESC" if descending else "ASC"
        sql = f"SELECT evolution FROM history_entities WHERE {conditions} ORDER BY id {order}"
        row: Any
        for row in self._db.execute(sql, parameters):
            yield _decode(row[0])

    def chunks(self, key: int, by_stamp: bool, start: int, end: int, backwards: bool) -> Iterator[Chunk]:
        low, high = ("stamp_min", "stamp_max") if by_stamp else ("time_min", "time_max")
        order = f"{high} DESC" if backwards else low
        # The order is settled within the index, and only then is each chunk fetched.
        sql = f"SELECT row {_OF_SERIES} AND {high} >= ? AND {low} < ? ORDER BY {order}"
        for (row,) in self._db.execute(sql, (key, start, end)):
            yield chunk_of(self._db.execute(_CHUNK_AT, (row, key)).fetchall()[0])

    def series_within(self, keys: list[int], by_stamp: bool, start: int, end: int, mark: bytes) -> set[int]:
        low, high = ("stamp_min", "stamp_max") if by_stamp else ("time_min", "time_max")
        sql = f"""SELECT value FROM json_each(?1) WHERE EXISTS (
            SELECT 1 FROM history_chunks INDEXED BY history_chunks_by_series
            WHERE series = value AND {high} >= ?2 AND {low} < ?3 AND (?4 = x'' OR instr(data, ?4)))"""
        rows: Any = self._db.execute(sql, (msgspec.json.encode(keys).decode(), start, end, mark))
        return {key for (key,) in rows}

    def totals(self, key: int, slicing: Slicing) -> None:
        """SQLite cannot look into a chunk."""
