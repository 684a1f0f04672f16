"""Stores a series' rolled-up buckets. Each tier of a series has a key of its own among the blocks.

Its blocks are like chunks: they do not overlap, and their times are the starts of their buckets.
"""

import zlib
from collections.abc import Collection, Iterator, Mapping
from itertools import pairwise
from typing import Any, Final

import msgspec
import numpy as np
from pcodec import ChunkConfig, standalone

from headrace.twins.history.blocks import NO_SEGMENT, Block, BlockInfo
from headrace.twins.history.columns import Array, Columns, run_starts
from headrace.twins.history.rewriting import Rewriter, with_data
from headrace.twins.history.rollups import ROLLUP, TierBuckets, combined
from headrace.twins.history.store import Bounds, EntityHistory, HistoryReader
from headrace.twins.history.unflushed import is_among
from headrace.twins.history.window import FAR_PAST
from headrace.twins.model.checksums import checked_body, with_crc
from headrace.twins.model.errors import Conflict
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.model.times import format_instant

_ROWS_PER_BLOCK: Final = 1024
_COMPRESSION: Final = ChunkConfig(compression_level=8)
_encode: Final = msgspec.msgpack.Encoder().encode
_decode: Final = msgspec.msgpack.Decoder().decode


def of_series(record: EntityHistory, key: int) -> list[tuple[int, int]]:
    """The width and the key of each of the series' tiers, the widest and so the oldest first."""
    return sorted(((width, own) for series, width, own in record.tiers if series == key), reverse=True)


def read(
    reader: HistoryReader, record: EntityHistory, key: int, start: int, end: int, backwards: bool = False
) -> Iterator[tuple[int, TierBuckets]]:
    """The buckets, with their width. Each tier is in the order of time, and may extend past the range."""
    for width, tier_key in of_series(record, key)[:: -1 if backwards else 1]:
        for info, data in with_data(reader, _blocks(reader, tier_key, width, start, end, backwards)):
            yield width, _decoded(info, data)


def end_of(reader: HistoryReader, record: EntityHistory, key: int) -> int:
    """The end of the series' last bucket."""
    lasts = ((width, next(reader.chunks(own, Bounds(), True), None)) for width, own in of_series(record, key))
    return max((info.time_max + width for width, info in lasts if info is not None), default=FAR_PAST)


def spanned(reader: HistoryReader, record: EntityHistory, key: int, times: Array) -> Array:
    """Which of the times lie among rolled-up samples, so that one of those may have had that time."""
    found = np.zeros(len(times), np.bool_)
    for _, (rows, _) in read(reader, record, key, int(times.min()), int(times.max()) + 1):
        places = rows["first_time"].searchsorted(times, "right") - 1
        found |= (places >= 0) & (times <= np.maximum.accumulate(rows["last_time"])[places])
    return found


def without_refused(
    reader: HistoryReader, tiered: Mapping[int, tuple[EntityHistory, int]], rows: Columns, replacing: Columns
) -> tuple[Columns, Columns, Columns]:
    """Drops the rows that would replace a rolled-up sample, which cannot be taken out of its bucket.

    `tiered` has the record and the stored key for the rows' keys. Returns what is left of `rows`, what is
    left of `replacing`, and the dropped rows.
    """
    is_refused = np.zeros(len(replacing), np.bool_)
    for key in tiered.keys() & set(replacing.keys.tolist()):
        own = replacing.keys == key
        is_refused[own] = spanned(reader, *tiered[key], replacing.times[own])
    refused = replacing[is_refused]
    if not len(refused):
        return rows, replacing, refused
    return rows[~is_among(rows, refused)], replacing[~is_refused], refused


def add(
    rewriter: Rewriter,
    namespace: str,
    record: EntityHistory,
    key: int,
    width: int,
    new: TierBuckets,
    now: int,
) -> None:
    """Adds buckets to a tier, at most once in each step. `new` may have narrower buckets."""
    if not len(new.buckets):
        return
    tier_key = dict(of_series(record, key)).get(width)
    if tier_key is None:
        tier_key = rewriter.new_key()
        record.tiers = [*record.tiers, (key, width, tier_key)]
        rewriter.update.entities[namespace, record.id] = record
    first, last = (int(start) // width * width for start in new.buckets["start"][[0, -1]])
    rewriter.update.rolled_up.append((namespace, record.id, first, last + width))
    rewriter.state.rolled_up_before = max(rewriter.state.rolled_up_before, last + width)
    around = [
        info
        for info in rewriter.reader.chunks(tier_key, Bounds(first, last + 1))
        if info.time_max >= first or info.instances < _ROWS_PER_BLOCK // 2
    ]
    rewriter.discard(around)
    stored = [_decoded(*each) for each in with_data(rewriter.reader, around)]
    # Those that are not touched stay as they are, since combining them again could merge their rows.
    touched = np.unique(new.buckets["start"] // width * width)
    is_touched = [np.isin(each.buckets["start"], touched) for each in stored]
    parts = [_rows(each, ~mask) for each, mask in zip(stored, is_touched, strict=True)]
    met = [_rows(each, mask) for each, mask in zip(stored, is_touched, strict=True) if mask.any()]
    parts.append(combined([*met, new], width))
    every = TierBuckets(
        np.concatenate([each.buckets for each in parts]), [x for each in parts for x in each.extras]
    )
    _store(rewriter, tier_key, _rows(every, every.buckets["start"].argsort(kind="stable")), now)


def take_before(rewriter: Rewriter, info: BlockInfo, cutoff: int) -> TierBuckets:
    """Takes the block's buckets that start before then."""
    rollup = _decoded(*next(with_data(rewriter.reader, [info])))
    is_old = rollup.buckets["start"] < cutoff
    rewriter.discard([info])
    _store(rewriter, info.key_min, _rows(rollup, ~is_old), info.stamp_max)
    return _rows(rollup, is_old)


def check_edges(
    reader: HistoryReader, record: EntityHistory, keys: Collection[int], start: int, end: int
) -> None:
    """Raises `Conflict` if an edge of the range would part samples that are rolled up together."""
    for name, _, key in record.series if record.tiers else ():
        for edge in (start, end) if key in keys else ():
            for width, (rows, _) in read(reader, record, key, edge, edge + 1):
                if ((rows["first_time"] < edge) & (edge <= rows["last_time"])).any():
                    low = edge // width * width
                    raise Conflict(
                        f"{CORE.compact(name)} of {record.id} is rolled up at {format_instant(edge)}; move "
                        f"that end of the range to {format_instant(low)} or {format_instant(low + width)}"
                    )


def delete_range(rewriter: Rewriter, record: EntityHistory, keys: list[int], start: int, end: int) -> int:
    """Returns the number of samples. Raises `Conflict`."""
    reader, count = rewriter.reader, 0
    check_edges(reader, record, keys, start, end)
    for width, tier_key in [(width, own) for key, width, own in record.tiers if key in keys]:
        for info, data in with_data(reader, _blocks(reader, tier_key, width, start, end, False)):
            rollup = _decoded(info, data)
            deleted = (rollup.buckets["first_time"] >= start) & (rollup.buckets["last_time"] < end)
            if deleted.any():
                count += int(rollup.buckets["count"][deleted].sum())
                rewriter.discard([info])
                _store(rewriter, tier_key, _rows(rollup, ~deleted), info.stamp_max)
    return count


def _blocks(
    reader: HistoryReader, tier_key: int, width: int, start: int, end: int, backwards: bool
) -> Iterator[BlockInfo]:
    first = max(start // width * width, FAR_PAST)
    return (info for info in reader.chunks(tier_key, Bounds(first, end), backwards) if info.time_max >= first)


def _rows(rollup: TierBuckets, chosen: Array) -> TierBuckets:
    indexes = np.arange(len(rollup.buckets))[chosen]
    return TierBuckets(rollup.buckets[indexes], [rollup.extras[index] for index in indexes.tolist()])


def _store(rewriter: Rewriter, tier_key: int, rollup: TierBuckets, stamp: int) -> None:
    """The rows of one bucket stay in one block."""
    firsts = run_starts(rollup.buckets["start"])
    cuts = firsts[run_starts(firsts // _ROWS_PER_BLOCK)].tolist()
    for first, end in pairwise([*cuts, len(rollup.buckets)]):
        rewriter.reader.check()
        rows = rollup.buckets[first:end]
        columns = [_compressed(np.ascontiguousarray(rows[name])) for name in ROLLUP.names or ()]
        data = with_crc(_encode((len(rows), columns, zlib.compress(_encode(rollup.extras[first:end])))))
        described: tuple[Any, ...] = (
            *(rewriter.new_number(), NO_SEGMENT, tier_key, tier_key),
            *(int(rows["start"][0]), int(rows["start"][-1]), stamp, stamp, len(rows), len(rows), 1, 0, b""),
        )
        rewriter.update.added.append(Block(BlockInfo.with_checksum(described), data))


def _compressed(column: Array) -> int | bytes:
    """A column with the same bits throughout is stored as that integer."""
    bits = column.view(np.int64)
    return (
        int(bits[0]) if (bits == bits[0]).all() else bytes(standalone.simple_compress(column, _COMPRESSION))
    )


def _decoded(info: BlockInfo, data: bytes) -> TierBuckets:
    count, columns, extras = _decode(checked_body(data, f"block {info.id} of history"))
    rows = np.empty(count, ROLLUP)
    for name, column in zip(ROLLUP.names or (), columns, strict=True):
        if isinstance(column, int):
            rows[name] = np.full(count, column, np.int64).view(ROLLUP[name])
        else:
            rows[name] = standalone.simple_decompress(column)
    return TierBuckets(rows, _decode(zlib.decompress(extras)))
