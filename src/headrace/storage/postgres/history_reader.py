"""Reads history over one snapshot, and has PostgreSQL add up the series that hold only numbers."""

from collections.abc import Collection, Iterator
from itertools import groupby
from typing import Any, Final

import msgspec

from headrace.storage.postgres.readers import Snapshot
from headrace.storage.postgres.values import KEY_PREFIX_BYTES, digest_of, key_of
from headrace.twins.history.chunks import Chunk, chunk_of
from headrace.twins.history.evolution import Evolution
from headrace.twins.history.totals import Slicing, Totals

CHUNK: Final = "written, first_number, count, time_min, time_max, stamp_min, stamp_max, data"

_IN_RANGE: Final = "series = $1 AND time_max >= $2 AND time_min < $3 AND stamp_max >= $4 AND written >= $4"
_NOT_PLAIN: Final = f"""
SELECT 1 FROM history_chunks WHERE {_IN_RANGE} AND (numbers IS NULL OR ($5 AND NOT is_observed)) LIMIT 1
"""
_TOTALS: Final = f"""
WITH points AS NOT MATERIALIZED (
    SELECT time, number, CASE WHEN is_whole THEN number::bigint END AS whole
    FROM (
        SELECT is_whole, unnest(times) AS time, unnest(stamps) AS stamp, unnest(numbers) AS number
        FROM history_chunks WHERE {_IN_RANGE}
    ) AS unpacked
    WHERE time >= $2 AND time < $3 AND stamp >= $4
)
SELECT min(time), max(time), count(*), var_pop(number) * count(*), min(number), max(number),
    sum(number), sum(number * number), count(whole), sum(whole), sum(whole::numeric * whole)
FROM points
GROUP BY time - ((time - coalesce($5::bigint, (SELECT min(time) FROM points))) % $6 + $6) % $6 ORDER BY 1
"""

decode_evolution: Final = msgspec.msgpack.Decoder(Evolution).decode


class PostgresHistoryReader:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def evolutions(
        self, namespace: str, ids: Collection[str] | None, types: Collection[str], descending: bool
    ) -> Iterator[Evolution]:
        sql = f"""
            SELECT key, evolution FROM history_entities WHERE namespace_key = $1
            AND ($2::bytea[] IS NULL OR key = ANY ($2)) AND ($3::bytea[] IS NULL OR types && $3)
            ORDER BY key {"DESC" if descending else "ASC"}"""
        keys = None if ids is None else [key_of(entity_id) for entity_id in ids]
        rows = self._snapshot.stream(sql, (key_of(namespace), keys, list(map(digest_of, types)) or None))
        # Long ids that start alike are together, but in the order of their digests.
        for _, alike in groupby(rows, lambda row: row[0][:KEY_PREFIX_BYTES]):
            found = [decode_evolution(data) for _, data in alike]
            yield from sorted(found, key=lambda evolution: evolution.id, reverse=descending)

    def chunks(self, key: int, by_stamp: bool, start: int, end: int, backwards: bool) -> Iterator[Chunk]:
        low, high = ("stamp_min", "stamp_max") if by_stamp else ("time_min", "time_max")
        sql = f"""
            SELECT {CHUNK} FROM history_chunks WHERE series = $1 AND {high} >= $2 AND {low} < $3
            {"AND written >= $2" if by_stamp else ""} ORDER BY {f"{high} DESC" if backwards else low}"""
        return map(chunk_of, self._snapshot.stream(sql, (key, start, end), count=4))

    def series_within(self, keys: list[int], by_stamp: bool, start: int, end: int, mark: bytes) -> set[int]:
        low, high = ("stamp_min", "stamp_max") if by_stamp else ("time_min", "time_max")
        sql = f"""SELECT wanted FROM unnest($1::bigint[]) AS wanted, LATERAL (
            SELECT 1 FROM history_chunks WHERE series = wanted AND {high} >= $2 AND {low} < $3
            {"AND written >= $2" if by_stamp else ""} AND position($4::bytea IN data) > 0 LIMIT 1) AS chunk"""
        return {key for (key,) in self._snapshot.fetch(sql, (keys, start, end, mark))}

    def totals(self, key: int, slicing: Slicing) -> Iterator[Totals] | None:
        in_range = key, slicing.start, slicing.end, max(slicing.oldest, 0)
        if self._snapshot.fetch(_NOT_PLAIN, (*in_range, slicing.observed_only)):
            return None
        return map(_totals_of, self._snapshot.stream(_TOTALS, (*in_range, slicing.origin, slicing.width)))


def _totals_of(row: Any) -> Totals:
    first, last, count, deviations, low, high, total, squares, wholes, whole_total, whole_squares = row
    if wholes == count:
        low, high, total, squares = int(low), int(high), int(whole_total), int(whole_squares)
    return Totals(first, last, count, low, high, total, squares, deviations)
