"""A block is instances, compressed by column, that are stored as one row and never changed.

A chunk is a block of one series, and the chunks of a series do not overlap in time. A page is a block of
many series that have too few instances for a chunk each. docs/storage-format.md describes both.
"""

import zlib
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, Final, NamedTuple

import msgspec
import numpy as np
from pcodec import ChunkConfig, standalone

from headrace.twins.history import traits
from headrace.twins.history.columns import BOOLEAN, Array, Columns, run_starts
from headrace.twins.history.summaries import chunk_summary
from headrace.twins.model.checksums import DamagedData, checked_body, with_crc

# A *segment* is the pages that one flush or merge wrote together.
NO_SEGMENT: Final = 0  # the segment number of a chunk, which belongs to no segment

# A block's size is its *weight*: one for each row, and more for a row with a long value.
CHUNK_WEIGHT_MIN: Final = 256
CHUNK_WEIGHT_MAX: Final = 8192
PAGE_WEIGHT: Final = 4096

# Chunks end at whole hours or days where that leaves them large enough, so that buckets can use summaries.
ALIGNMENTS_US: Final = (3_600_000_000, 86_400_000_000)

_CHUNK_COMPRESSION: Final = ChunkConfig(compression_level=8)
_PAGE_COMPRESSION: Final = ChunkConfig(compression_level=4)  # a page is soon written again

_encode: Final = msgspec.msgpack.Encoder().encode
_decode: Final = msgspec.msgpack.Decoder().decode


class BlockInfo(NamedTuple):
    """All that is stored of a block besides its data."""

    id: int
    segment: int
    key_min: int  # a key is the number of a series
    key_max: int
    time_min: int
    time_max: int
    stamp_min: int  # a stamp is the time at which an instance was recorded
    stamp_max: int  # the time of an edit counts too
    instances: int
    weight: int
    series: int  # how many series it holds
    traits: int  # the bits of the module `traits` that any of its instances has
    summary: bytes
    checksum: int

    @classmethod
    def with_checksum(cls, fields: tuple[Any, ...]) -> "BlockInfo":
        """From all the other fields."""
        return cls._make((*fields, zlib.crc32(_encode(fields))))

    def checked(self) -> "BlockInfo":
        if zlib.crc32(_encode(self[:-1])) != self.checksum:
            raise DamagedData(f"the description of block {self.id} of history")
        return self

    def with_key(self, key: int) -> "BlockInfo":
        """The same chunk under another series key."""
        return self.with_checksum(self._replace(key_min=key, key_max=key)[:-1])


class Block(NamedTuple):
    info: BlockInfo
    data: bytes


def encode_block(block_id: int, segment: int, columns: Columns) -> Block:
    """`columns` are in order, and not empty."""
    keys, times, stamps = columns.keys, columns.times, columns.stamps
    is_used = np.bincount(columns.shape_indexes, minlength=len(columns.shapes)) > 0
    shapes = [columns.shapes[index] for index in is_used.nonzero()[0].tolist()]
    shape_indexes = (is_used.cumsum() - 1).take(columns.shape_indexes)
    found, stamp_max = 0, int(stamps.max())
    for shape in shapes:
        found |= (own := traits.traits_of(shape))
        if own & traits.EDITED:
            stamp_max = max(stamp_max, msgspec.json.decode(shape)["modifiedAt"])
    # A live reading is recorded just after its time, and a back-fill at times of its own.
    delays = stamps - times
    as_delays = (
        bool(np.abs(np.diff(delays)).mean() < np.abs(np.diff(stamps)).mean()) if len(times) > 1 else False
    )
    config = _CHUNK_COMPRESSION if segment == NO_SEGMENT else _PAGE_COMPRESSION
    arrays = keys, times, delays if as_delays else stamps, columns.ordinals, columns.kinds, shape_indexes
    integers = [_compressed(array, config) for array in arrays]
    numbers = standalone.simple_compress(np.ascontiguousarray(columns.numbers), config)
    objects = [] if columns.objects is None else columns.objects[columns.kinds > BOOLEAN].tolist()
    texts = zlib.compress(_encode((shapes, objects)), 3)
    described: tuple[Any, ...] = (
        *(block_id, segment, int(keys[0]), int(keys[-1])),
        *(int(times.min()), int(times.max()), int(stamps.min()), stamp_max),
        *(len(columns), int(columns.weights().sum()), len(run_starts(keys)), found),
        chunk_summary(columns) if segment == NO_SEGMENT else b"",
    )
    return Block(BlockInfo.with_checksum(described), with_crc(_encode((integers, as_delays, numbers, texts))))


def decode_block(block_id: int, data: bytes) -> Columns:
    integers, as_delays, packed_numbers, texts = _decode(checked_body(data, f"block {block_id} of history"))
    numbers = standalone.simple_decompress(packed_numbers)
    count = len(numbers)
    keys, times, stamps, ordinals, kinds, shape_indexes = (
        np.full(count, each, np.int64) if isinstance(each, int) else standalone.simple_decompress(each)
        for each in integers
    )
    shapes, others = _decode(zlib.decompress(texts))
    objects = None
    if others:
        objects = np.empty(count, object)
        objects[kinds > BOOLEAN] = np.fromiter(others, object, len(others))
    stamps = stamps + times if as_delays else stamps
    return Columns(
        keys, times, stamps, ordinals, numbers, kinds.astype(np.uint8), shape_indexes, shapes, objects
    )


def decode_numbers(block_id: int, data: bytes) -> tuple[Array, Array, Array | int]:
    """Only the times, the numbers, and the kinds or the one kind of them all. It takes a third as long."""
    integers, _, packed_numbers, _ = _decode(checked_body(data, f"block {block_id} of history"))
    numbers, times, kinds = standalone.simple_decompress(packed_numbers), integers[1], integers[4]
    return (
        np.full(len(numbers), times) if isinstance(times, int) else standalone.simple_decompress(times),
        numbers,
        kinds if isinstance(kinds, int) else standalone.simple_decompress(kinds),
    )


def data_with_key(data: bytes, key: int) -> bytes:
    """A chunk's data under another key. A damaged one stays as it is, for a read to report."""
    try:
        integers, *others = _decode(checked_body(data, "a chunk"))
    except DamagedData:
        return data
    return with_crc(_encode(([key, *integers[1:]], *others)))


def cut_into_chunks(columns: Columns) -> Iterator[Columns]:
    """`columns` are of one series, in order."""
    before = np.concatenate(([0], columns.weights().cumsum()))  # the weight that precedes each row
    cuts = {0, len(columns)}
    for width in ALIGNMENTS_US:
        edges = np.append(run_starts(columns.times // width), len(columns))
        is_large = np.diff(before[edges]) >= CHUNK_WEIGHT_MIN
        cuts.update(edges[:-1][is_large].tolist(), edges[1:][is_large].tolist())
    for start, end in pairwise(sorted(cuts)):
        weight = int(before[end] - before[start])
        parts = -(-weight // CHUNK_WEIGHT_MAX)
        inner = before.searchsorted(before[start] + weight * np.arange(1, parts) // parts).tolist()
        for first, following in pairwise(sorted({start, *inner, end})):
            yield columns[first:following]


def cut_into_pages(columns: Columns) -> Iterator[Columns]:
    """`columns` are in order."""
    weights = columns.weights()
    starts = run_starts((weights.cumsum() - weights) // PAGE_WEIGHT).tolist()
    for start, end in pairwise([*starts, len(columns)]):
        yield columns[start:end]


def _compressed(integers: Array, config: ChunkConfig) -> int | bytes:
    """A column that holds one value throughout is stored as that value."""
    if (integers == integers[0]).all():
        return int(integers[0])
    return bytes(standalone.simple_compress(np.ascontiguousarray(integers, np.int64), config))
