"""History: a row for each entity, and a row for each chunk of a series, partitioned by time.

A chunk's row is `written`: a unique time in microseconds, never before the chunk's newest stamp, and
new whenever the chunk is stored again. So a partition that ends before the retention can go whole.
A chunk of plain numbers has them in arrays too, over which SQL aggregates.
"""

import struct
from collections.abc import Callable, Collection, Sequence
from typing import Any, Final, TypeVar

import msgspec

from headrace.storage.postgres.history_partitions import Partitions
from headrace.storage.postgres.history_reader import CHUNK, PostgresHistoryReader, decode_evolution
from headrace.storage.postgres.store import Store
from headrace.storage.postgres.values import decoded, digest_of, key_of
from headrace.twins.history.chunks import Chunk, chunk_of
from headrace.twins.history.evolution import Evolution, HistoryReader, SeriesHead
from headrace.twins.history.totals import plain_numbers

T = TypeVar("T")

_SWEEP_CHUNKS_MAX: Final = 512
_READ_AHEAD_CHUNKS: Final = 64
_BIGINT: Final = 20, "q"  # the type's oid, and its code for `struct`
_DOUBLE: Final = 701, "d"

_PUT_EVOLUTION: Final = """
INSERT INTO history_entities VALUES ($1, $2, $3, $4, $5)
ON CONFLICT (namespace_key, key) DO UPDATE SET types = excluded.types, evolution = excluded.evolution
"""
_PUT_CHUNK: Final = f"INSERT INTO history_chunks VALUES ({', '.join(f'${n}' for n in range(1, 15))})"
_CHUNKS_AT: Final = f"""
SELECT chunk.* FROM unnest($1::bigint[]) AS wanted,
    LATERAL (SELECT {CHUNK}, series FROM history_chunks WHERE written = wanted LIMIT 1) AS chunk
"""

_encode: Final = msgspec.msgpack.Encoder().encode


class PostgresHistory:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._partitions = Partitions(store)
        self._last_written: int = store.read("SELECT coalesce(max(written), 0) FROM history_chunks")[0][0]
        self._may_have_dropped_series = True
        # A fold reads an evolution and then the last chunk of each series, so those are read together.
        self._heads: list[SeriesHead] = []
        self._read_ahead: dict[int, Any] = {}

    def tail_bytes_max(self) -> int:
        """SQL adds up only what is in chunks."""
        return 0

    def evolution(self, namespace: str, entity_id: str) -> Evolution | None:
        sql = "SELECT evolution FROM history_entities WHERE namespace_key = $1 AND key = $2"
        rows = self._store.read(sql, (key_of(namespace), key_of(entity_id)))
        evolution = decode_evolution(rows[0][0]) if rows else None
        self._heads = [] if evolution is None else evolution.series
        return evolution

    def evolutions_of(self, namespace: str, ids: Collection[str]) -> list[Evolution]:
        sql = """SELECT found.* FROM unnest($2::bytea[]) AS wanted, LATERAL (
            SELECT evolution FROM history_entities WHERE namespace_key = $1 AND key = wanted LIMIT 1
        ) AS found"""
        rows = self._store.read(sql, (key_of(namespace), [key_of(entity_id) for entity_id in ids]))
        return [decode_evolution(data) for (data,) in rows]

    def put_evolution(self, namespace: str, evolution: Evolution) -> None:
        types = [digest_of(name) for name in evolution.types]
        row = key_of(namespace), key_of(evolution.id), namespace, types, _encode(evolution)
        self._store.write(_PUT_EVOLUTION, row)

    def delete_evolution(self, namespace: str, entity_id: str) -> None:
        sql = "DELETE FROM history_entities WHERE namespace_key = $1 AND key = $2"
        self._store.write(sql, (key_of(namespace), key_of(entity_id)))

    def evolutions_after(self, namespace: str, entity_id: str, limit: int) -> list[tuple[str, Evolution]]:
        rows = self._store.read(
            "SELECT namespace, evolution FROM history_entities WHERE (namespace_key, key) > ($1, $2)"
            " ORDER BY namespace_key, key LIMIT $3",
            (key_of(namespace), key_of(entity_id), limit),
        )
        return [(decoded(found_in), decode_evolution(data)) for found_in, data in rows]

    def highest_key(self) -> int:
        return int(self._store.read("SELECT coalesce(max(series), 0) FROM history_chunks")[0][0])

    def chunk_at(self, key: int, row: int) -> Chunk | None:
        if not row:
            return None
        if row not in self._read_ahead:
            last_rows = [head.last_row for head in self._heads]
            wanted = last_rows[last_rows.index(row) :][:_READ_AHEAD_CHUNKS] if row in last_rows else [row]
            self._read_ahead = dict.fromkeys(wanted)
            self._read_ahead |= {found[0]: found for found in self._store.read(_CHUNKS_AT, (wanted,))}
        found = self._read_ahead[row]
        return chunk_of(found) if found is not None and found[-1] == key else None

    def chunk_holding(self, key: int, number: int) -> Chunk | None:
        sql = f"""SELECT {CHUNK} FROM history_chunks
            WHERE series = $1 AND $2::bigint - first_number BETWEEN 0 AND count - 1 LIMIT 1"""
        rows = self._store.read(sql, (key, number))
        return chunk_of(rows[0]) if rows else None

    def has_chunks(self, key: int) -> bool:
        return bool(self._store.read("SELECT 1 FROM history_chunks WHERE series = $1 LIMIT 1", (key,)))

    def put_chunks(self, chunks: list[tuple[int, Chunk]]) -> None:
        for key, chunk in chunks:
            if chunk.row:
                self.delete_chunk(chunk)
            chunk.row = self._last_written = max(self._last_written + 1, chunk.stamp_max)
            self._partitions.cover(chunk.row)
            bounds = chunk.time_min, chunk.time_max, chunk.stamp_min, chunk.stamp_max
            row = chunk.row, key, chunk.first_number, chunk.count, *bounds, chunk.encode()
            self._store.write(_PUT_CHUNK, row + _number_columns(chunk))
        self._read_ahead = {}

    def delete_chunk(self, chunk: Chunk) -> None:
        self._store.write("DELETE FROM history_chunks WHERE written = $1", (chunk.row,))
        self._read_ahead = {}

    def drop_series(self, key: int) -> None:
        self._may_have_dropped_series = True
        self._store.write("INSERT INTO history_dropped_series VALUES ($1) ON CONFLICT DO NOTHING", (key,))

    def sweep(self, stamped_before: int) -> bool:
        self._read_ahead = {}
        if self._partitions.drop_before(stamped_before):
            return True
        if self._may_have_dropped_series:
            self._may_have_dropped_series = self._sweep_dropped_series()
        return self._may_have_dropped_series

    async def read(self, query: Callable[[HistoryReader], T], timeout_s: float) -> T:
        return await self._store.read_in_thread(lambda view: query(PostgresHistoryReader(view)), timeout_s)

    def _sweep_dropped_series(self) -> bool:
        store = self._store
        sql = "SELECT series FROM history_dropped_series LIMIT $1"
        keys = [key for (key,) in store.read(sql, (_SWEEP_CHUNKS_MAX,))]
        if keys:
            sql = "SELECT written FROM history_chunks WHERE series = ANY ($1) LIMIT $2"
            rows = store.read(sql, (keys, _SWEEP_CHUNKS_MAX))
            store.write_many("DELETE FROM history_chunks WHERE written = $1", rows)
            if len(rows) < _SWEEP_CHUNKS_MAX:
                store.write("DELETE FROM history_dropped_series WHERE series = ANY ($1)", (keys,))
        return bool(keys)


def _number_columns(chunk: Chunk) -> tuple[Any, ...]:
    plain = plain_numbers(chunk)
    if plain is None:
        return (None,) * 5
    arrays = _array(plain.times, _BIGINT), _array(plain.stamps, _BIGINT), _array(plain.numbers, _DOUBLE)
    return plain.is_observed, plain.is_whole, *arrays


def _array(items: Sequence[float], kind: tuple[int, str]) -> bytes:
    """In PostgreSQL's binary form: a head, and then each item after its length."""
    oid, code = kind
    sized: list[float] = [8] * (2 * len(items))
    sized[1::2] = items
    return struct.pack(f">5i{f'i{code}' * len(items)}", 1, 0, oid, len(items), 1, *sized)
