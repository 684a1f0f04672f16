"""Works out new blocks from stored ones, in a thread. The result is one update, for the loop to commit."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, pairwise
from typing import Final

import numpy as np

from headrace.twins.history.blocks import (
    ALIGNMENTS_US,
    CHUNK_WEIGHT_MAX,
    CHUNK_WEIGHT_MIN,
    NO_SEGMENT,
    Block,
    BlockInfo,
    cut_into_chunks,
    cut_into_pages,
    decode_block,
    encode_block,
)
from headrace.twins.history.columns import Array, Columns, concatenated, run_lengths, run_starts
from headrace.twins.history.store import Bounds, HistoryReader, ShardState, Update

_BLOCKS_PER_READ_MAX: Final = 32
_SERIES_PER_READ: Final = 256
_NO_LIMIT: Final = 2**62


def with_data(reader: HistoryReader, infos: Iterable[BlockInfo]) -> Iterator[tuple[BlockInfo, bytes]]:
    """Reads the blocks' data in growing batches, so that a caller who stops early pays for few."""
    left, count = iter(infos), 2
    while group := list(islice(left, count)):
        data = reader.data([info.id for info in group])
        for info in group:
            reader.check()
            yield info, data[info.id]
        count = min(2 * count, _BLOCKS_PER_READ_MAX)


class Rewriter:
    def __init__(self, reader: HistoryReader, state: ShardState | None = None) -> None:
        """`state` numbers what it makes. By default it is that of the reader's shard."""
        self.reader = reader
        self.state = state or reader.state()
        self.update = Update(self.state)
        self._removed: set[int] = set()
        self._new_chunks: dict[int, list[Block]] = {}  # by series

    def new_key(self) -> int:
        self.state.last_key += 1
        return self.state.last_key

    def new_number(self) -> int:
        """A new id for a block or a segment."""
        self.state.last_block += 1
        return self.state.last_block

    def result(self) -> Update:
        self.update.removed = sorted(self._removed)
        self.update.added += [block for blocks in self._new_chunks.values() for block in blocks]
        return self.update

    def add(self, columns: Columns, segment: int) -> None:
        """Series with enough instances join their chunks, and the others go into pages of the segment."""
        if not len(columns):
            return
        columns = columns.ordered()
        starts = run_starts(columns.keys)
        lengths = run_lengths(starts, len(columns))
        is_large = np.add.reduceat(columns.weights(), starts) >= CHUNK_WEIGHT_MIN
        for start, length in zip(starts[is_large].tolist(), lengths[is_large].tolist(), strict=True):
            self._merge_into_chunks(columns[start : start + length])
        self.add_pages(columns.where(np.repeat(~is_large, lengths)), segment)

    def add_pages(self, columns: Columns, segment: int) -> None:
        for page in cut_into_pages(columns):
            self.reader.check()
            self.update.added.append(encode_block(self.new_number(), segment, page))

    def discard(self, infos: Iterable[BlockInfo]) -> None:
        self._removed.update(info.id for info in infos)

    def take(self, infos: list[BlockInfo]) -> Columns:
        """Discards the blocks, and gives their instances."""
        self.discard(infos)
        return concatenated([decode_block(info.id, data) for info, data in with_data(self.reader, infos)])

    def remove(self, infos: Iterable[BlockInfo], is_deleted: Callable[[Columns], Array]) -> None:
        """Writes again those of the stored blocks that lose an instance. Call it before any `add`."""
        for info, data in with_data(self.reader, infos):
            columns = decode_block(info.id, data)
            deleted = is_deleted(columns)
            if not deleted.any():
                continue
            self.discard([info])
            if info.segment != NO_SEGMENT:
                self.add_pages(columns[~deleted], info.segment)
            elif not deleted.all():
                self._add_chunk(columns[~deleted])

    def pages_with(self, keys: list[int], bounds: Bounds) -> list[BlockInfo]:
        """The stored pages that may hold one of these series. `keys` are in order, and there are some."""
        pages = self.reader.pages(keys[0], keys[-1], bounds)
        return [page for page in pages if keys[bisect_left(keys, page.key_min)] <= page.key_max]

    def blocks_around(self, rows: Columns) -> Iterator[BlockInfo]:
        """The stored blocks that may have an instance with the key and time of one of `rows`."""
        rows = rows.ordered()
        starts = run_starts(rows.keys)
        keys = rows.keys[starts].tolist()

        def is_around(info: BlockInfo) -> bool:
            first, end = rows.keys.searchsorted([info.key_min, info.key_max + 1])
            times = rows.times[first:end]
            return bool(((times >= info.time_min) & (times <= info.time_max)).any())

        def bounds_of(times: Array) -> Bounds:
            return Bounds(int(times.min()), int(times.max()) + 1)

        yield from filter(is_around, self.reader.pages(keys[0], keys[-1], bounds_of(rows.times)))
        for index, times in enumerate(np.split(rows.times, starts[_SERIES_PER_READ::_SERIES_PER_READ])):
            some_keys = keys[index * _SERIES_PER_READ :][:_SERIES_PER_READ]
            yield from filter(is_around, self.reader.chunks_of(some_keys, bounds_of(times), _NO_LIMIT))

    def _merge_into_chunks(self, rows: Columns) -> None:
        """Each row goes with the last chunk that begins by its time, so that no two chunks overlap."""
        key = int(rows.keys[0])
        chunks = self._chunks(key, Bounds(int(rows.times[0]), int(rows.times[-1]) + 1))
        edges = [0, *rows.times.searchsorted([info.time_min for info in chunks]).tolist(), len(rows)]
        for info, (start, end) in zip([None, *chunks], pairwise(edges), strict=True):
            if start == end:
                continue
            part = rows[start:end]
            if info is not None and _should_merge_into(info, int(part.times[0])):
                part = concatenated([self._take_chunk(info), part]).ordered()
            for chunk in cut_into_chunks(part):
                self._add_chunk(chunk)

    def _chunks(self, key: int, bounds: Bounds) -> list[BlockInfo]:
        """The series' chunks, including this step's changes so far."""
        stored = list(self.reader.chunks(key, bounds))
        start = min([bounds.start, *(info.time_min for info in stored)])
        found = [info for info in stored if info.id not in self._removed]
        found += [info for info, _ in self._new_chunks.get(key, ()) if start <= info.time_min < bounds.end]
        return sorted(found, key=lambda info: (info.time_min, info.time_max))

    def _take_chunk(self, info: BlockInfo) -> Columns:
        new = self._new_chunks.get(info.key_min, [])
        for index, block in enumerate(new):
            if block.info.id == info.id:
                return decode_block(info.id, new.pop(index).data)
        return self.take([info])

    def _add_chunk(self, columns: Columns) -> None:
        self.reader.check()
        block = encode_block(self.new_number(), NO_SEGMENT, columns)
        self._new_chunks.setdefault(block.info.key_min, []).append(block)


def _should_merge_into(chunk: BlockInfo, time: int) -> bool:
    """Whether rows that begin at `time` are merged into the chunk, since they overlap it or it has room."""
    if time < chunk.time_max or chunk.weight < CHUNK_WEIGHT_MIN:
        return True
    is_complete = any(
        chunk.time_min // width == chunk.time_max // width != time // width for width in ALIGNMENTS_US
    )
    return chunk.weight < CHUNK_WEIGHT_MAX // 2 and not is_complete
