"""The SQL of history's blocks and state, which both stores share. Parameters are written `$1`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, Final

from headrace.twins.history.blocks import BlockInfo
from headrace.twins.history.store import (
    NUMBERS_PER_SHARD,
    Bounds,
    SegmentInfo,
    ShardState,
    Update,
    decode_state,
    encode_record,
)

WriteMany = Callable[[str, list[Sequence[Any]]], object]

INFO: Final = ", ".join(BlockInfo._fields)
# An index's condition also keeps it from statements that it does not suit.
INDEXES: Final = """
CREATE INDEX IF NOT EXISTS history_chunks_by_time
    ON history_blocks (key_min, time_min, time_max, id, stamp_max) WHERE segment = 0;
CREATE INDEX IF NOT EXISTS history_pages_by_key
    ON history_blocks (key_max, key_min, time_min, time_max, stamp_max, segment, weight, series)
    WHERE segment > 0;
CREATE INDEX IF NOT EXISTS history_blocks_by_age ON history_blocks (stamp_min, stamp_max)
    WHERE stamp_min IS NOT NULL;
"""

_CHUNKS: Final = """segment = 0 AND key_min = {key} AND time_min < $3 AND stamp_max >= $4 AND time_min >= (
    SELECT coalesce(max(time_min), $2) FROM history_blocks
    WHERE segment = 0 AND key_min = {key} AND time_min < $2)"""
_ADD: Final = (
    f"INSERT INTO history_blocks VALUES ({', '.join(f'${n + 1}' for n in range(len(BlockInfo._fields) + 1))})"
)
_PUT_STATE: Final = "INSERT INTO history_state VALUES ($1, $2) ON CONFLICT (shard) DO UPDATE SET state = $2"


def write_blocks(write_many: WriteMany, shard: int, update: Update) -> None:
    """All of the update but its entities."""
    write_many("DELETE FROM history_blocks WHERE id = $1", [(block_id,) for block_id in update.removed])
    write_many(_ADD, [(*info, data) for info, data in update.added])
    if update.state is not None:
        write_many(_PUT_STATE, [(shard, encode_record(update.state))])


class SqlReader(ABC):
    # The rows of `history_blocks` that meet `{condition}` for some `wanted.value` in the list `$1`.
    _FOR_EACH: ClassVar[str]

    def __init__(self, shard: int, check: Callable[[], None]) -> None:
        self.check = check
        self._shard = shard
        self._keys = shard * NUMBERS_PER_SHARD, (shard + 1) * NUMBERS_PER_SHARD - 1

    @abstractmethod
    def _fetch(self, sql: str, parameters: Sequence[Any]) -> list[Any]: ...

    @abstractmethod
    def _stream(self, sql: str, parameters: Sequence[Any]) -> Iterable[Any]: ...

    def state(self) -> ShardState:
        rows = self._fetch("SELECT state FROM history_state WHERE shard = $1", (self._shard,))
        return decode_state(rows[0][0]) if rows else ShardState(0, self._keys[0], self._keys[0])

    def chunks(self, key: int, bounds: Bounds, backwards: bool = False) -> Iterator[BlockInfo]:
        order = ", ".join(
            f"{column} {'DESC' if backwards else 'ASC'}" for column in ("time_min", "time_max", "id")
        )
        sql = f"SELECT {INFO} FROM history_blocks WHERE {_CHUNKS.format(key='$1')} ORDER BY {order}"
        return (BlockInfo._make(row).checked() for row in self._stream(sql, (key, *bounds)))

    def chunks_of(self, keys: list[int], bounds: Bounds, limit: int) -> list[BlockInfo]:
        source = self._FOR_EACH.format(condition=_CHUNKS.format(key="wanted.value"))
        return self._infos(f"{source} LIMIT $5", keys, *bounds, limit)

    def pages(self, key_min: int, key_max: int, bounds: Bounds) -> list[BlockInfo]:
        source = """history_blocks WHERE segment > 0 AND key_max >= $1 AND key_min <= $2
            AND time_max >= $3 AND time_min < $4 AND stamp_max >= $5"""
        return self._infos(source, key_min, key_max, *bounds)

    def segments(self) -> list[SegmentInfo]:
        sql = """SELECT segment, CAST(sum(weight) AS bigint), CAST(sum(series) AS bigint) FROM history_blocks
            WHERE segment > 0 AND key_max BETWEEN $1 AND $2 GROUP BY segment ORDER BY segment"""
        return list(map(SegmentInfo._make, self._fetch(sql, self._keys)))

    def pages_of(self, segments: list[int], limit: int) -> list[BlockInfo]:
        source = f"""history_blocks WHERE segment > 0 AND key_max BETWEEN $1 AND $2
            AND segment IN ({", ".join(map(str, segments))}) ORDER BY key_min LIMIT $3"""
        return self._infos(source, *self._keys, limit)

    def stamped_before(self, wholly: int, partly: int, limit: int) -> list[BlockInfo]:
        source = """history_blocks WHERE stamp_min < $1 AND (stamp_max < $1 OR stamp_min < $2)
            AND key_min BETWEEN $3 AND $4 LIMIT $5"""
        return self._infos(source, wholly, partly, *self._keys, limit)

    def data(self, ids: list[int]) -> dict[int, bytes]:
        source = self._FOR_EACH.format(condition="history_blocks.id = wanted.value")
        return dict(self._fetch(f"SELECT history_blocks.id, data FROM {source}", (ids,)))

    def _infos(self, source: str, *parameters: Any) -> list[BlockInfo]:
        rows = self._fetch(f"SELECT history_blocks.{INFO} FROM {source}", parameters)
        return [BlockInfo._make(row).checked() for row in rows]
