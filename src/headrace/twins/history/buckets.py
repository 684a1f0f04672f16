"""Aggregates one series by bucket, across its head, its chunks and its retention tiers, in bounded memory.

A chunk that lies within one bucket gives its stored summary, and is not decoded.
"""

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Final

import numpy as np

from headrace.core.functions import NO_GAP_LIMIT
from headrace.core.holds import NO_VALUE, numbers_of
from headrace.twins.history import traits
from headrace.twins.history.blocks import BlockInfo, decode_numbers
from headrace.twins.history.columns import Array, Columns, run_starts
from headrace.twins.history.grid import BucketGrid, CoarseSpans, coarse_spans
from headrace.twins.history.rollups import TierBuckets, cuts_around
from headrace.twins.history.samples import Samples, counted, joined_samples, samples_of, samples_of_numbers
from headrace.twins.history.scan import Series, Span
from headrace.twins.history.selection import MatchedEntity
from headrace.twins.history.summaries import (
    LACKS_HOLDS,
    LACKS_RISE,
    LACKS_STATES,
    LACKS_VALUES,
    SUMMARY,
    Summaries,
    SummaryOptions,
    chunk_summaries,
    joined,
    merged,
    summarized,
)
from headrace.twins.history.value_summary import ValueSummary
from headrace.twins.history.window import FAR_PAST

_SAMPLES_AT_ONCE: Final = 48_000  # their arrays stay in the processor's cache
_CHUNKS_AT_ONCE: Final = 128
_UNMERGED_SUMMARIES_MAX: Final = 100_000
_NUMBERS: Final = struct.Struct(f"<{8 * (SUMMARY.names or ()).index('numbers')}xq")  # that field of a summary


@dataclass(frozen=True)
class SeriesSource:
    """A series, and which of its samples count."""

    found: MatchedEntity
    series: Series
    every_quality: bool

    def instances(self, span: Span) -> Iterator[Columns]:
        for part in self.found.by_time(self.series, span, lambda info: False):
            assert isinstance(part, Columns)
            yield part

    def rollups(self, span: Span, backwards: bool = False) -> Iterator[tuple[int, TierBuckets]]:
        """Only the buckets that overlap the span."""
        for width, rollup in self.found.rollups(self.series, span, backwards):
            first, end = rollup.buckets["start"].searchsorted([span[0] - width + 1, span[1]]).tolist()
            if first < end:
                yield width, TierBuckets(rollup.buckets[first:end], rollup.extras[first:end])

    def outermost(self, span: Span, is_last: bool, field: str = "count") -> int | None:
        """The time of the span's first or last sample that adds to that field, or of its bucket in a tier."""

        def has_none(info: BlockInfo) -> bool:
            return self.counts_as_stored(info) and not _record(info)[field]

        times, end = [], -1 if is_last else 0
        for part in self.found.by_time(self.series, span, has_none, is_last):
            if isinstance(part, Columns):
                codes = samples_of(part, self.every_quality).codes
                rows = (codes != NO_VALUE if field == "count" else ~np.isnan(numbers_of(codes))).nonzero()[0]
                if len(rows):
                    times.append(int(part.times[rows[end]]))
                    break
        rolled_up = self.outermost_bucket(span, is_last, field)
        return (max if is_last else min)(times + ([] if rolled_up is None else [rolled_up]), default=None)

    def outermost_bucket(self, span: Span, is_last: bool, field: str = "count") -> int | None:
        """As `outermost`, in the retention tiers alone. It decodes few of their blocks."""
        for _, (rows, _) in self.rollups(span, is_last):
            if len(starts := rows["start"][(rows[field] > 0) & (rows["start"] >= span[0])]):
                start = int(starts[-1 if is_last else 0])
                beyond = (start + 1, span[1]) if is_last else (span[0], start)  # in another tier
                further = self.outermost_bucket(beyond, is_last, field)
                return start if further is None else further
        return None

    def counts_as_stored(self, info: BlockInfo) -> bool:
        return not (self.every_quality and info.traits & traits.UNUSABLE)


@dataclass(frozen=True)
class Buckets:
    """The buckets of a span that hold an instance, in order."""

    source: SeriesSource
    grid: BucketGrid
    span: Span
    coarse: CoarseSpans
    starts: Array
    summaries: Summaries

    def is_coarse(self) -> Array:
        """Which of them come from a tier, wholly or in part, so that their samples cannot be read."""
        if not self.coarse.width_us:
            return np.zeros(len(self.starts), np.bool_)
        return np.isin(self.starts, self.grid.starts(self.coarse.starts))

    def by_value(self, is_numeric: bool, methods: list[str]) -> dict[str, list[Any]]:
        """Looks at each value in turn. A result is None for a bucket that is coarse or counts no sample."""
        results: dict[str, list[Any]] = {method: [None] * len(self.starts) for method in methods}
        is_coarse = self.is_coarse()
        for start, summary in self._value_summaries(is_numeric, methods):
            if not is_coarse[row := int(self.starts.searchsorted(start))]:
                for method in methods:
                    results[method][row] = summary.result(method)
        return results

    def _value_summaries(self, is_numeric: bool, methods: list[str]) -> Iterator[tuple[int, ValueSummary]]:
        current: tuple[int, ValueSummary] | None = None
        for part in self.source.instances(self.span):
            samples = counted(part, self.source.every_quality)
            starts = self.grid.starts(self.coarse.floor(samples.times))
            for first, end in pairwise([*run_starts(starts).tolist(), len(samples)]):
                if current is None or starts[first] != current[0]:
                    yield from filter(None, [current])
                    current = int(starts[first]), ValueSummary(is_numeric, methods)
                current[1].add(samples[first:end])
        yield from filter(None, [current])


def read_buckets(
    source: SeriesSource, grid: BucketGrid, span: Span, needs: SummaryOptions, count_max: float = math.inf
) -> Buckets | None:
    """The span's buckets, or None if there are more than `count_max`."""
    rollups = list(source.rollups(span))
    coarse = coarse_spans(rollups)
    if rollups:
        span = tuple(coarse.ceiling(np.array(span)).tolist())
    reader = _Reader(source, grid, needs, coarse, [rollup for _, rollup in rollups])
    for part in source.found.by_time(source.series, span, reader.is_enough):
        if not reader.add(part, count_max):
            return None
    reader.add_rollups(span)
    starts, summaries = reader.result()
    return None if len(starts) > count_max else Buckets(source, grid, span, coarse, starts, summaries)


class _Reader:
    def __init__(
        self,
        source: SeriesSource,
        grid: BucketGrid,
        needs: SummaryOptions,
        coarse: CoarseSpans,
        rollups: list[TierBuckets],
    ) -> None:
        self._stored: list[bytes] = []  # the summaries of chunks
        self._source = source
        self._grid = grid
        self._needs = needs
        self._coarse = coarse
        self._rollups = rollups
        self._bucket = FAR_PAST, FAR_PAST  # that of the last chunk
        self._tiers_end = int(coarse.ends[-1]) if rollups else FAR_PAST
        self._lacking = LACKS_STATES * bool(needs.states) | LACKS_VALUES * needs.values
        self._has_options = needs.gap_max_us != NO_GAP_LIMIT or needs.rollover is not None
        self._only_numbers: set[int] = set()  # ids of the chunks of which only times and numbers are needed
        self._chunks: list[BlockInfo] = []  # those chunks, still to be decoded; they follow `_waiting`
        self._waiting: list[Samples] = []
        self._gaps: list[int] = []  # the start times of summarised chunks between the waiting samples
        self._waiting_count = 0
        self._parts: list[Summaries] = []
        self._unmerged = 0

    def is_enough(self, info: BlockInfo) -> bool:
        """Whether the chunk can do without a full decode, since its summary or its numbers are enough."""
        if self._takes_summary(info):
            return True
        if info.traits & traits.RELATIONSHIP or _NUMBERS.unpack_from(info.summary)[0] != info.instances:
            return False
        self._only_numbers.add(info.id)
        return True

    def add(self, part: Columns | BlockInfo, count_max: float) -> bool:
        """False once the buckets are known to be over `count_max`."""
        if isinstance(part, Columns):
            self._decode_chunks()
            self._waiting.append(samples_of(part, self._source.every_quality))
            self._waiting_count += len(part)
        elif part.id in self._only_numbers:
            self._only_numbers.remove(part.id)
            self._chunks.append(part)
            self._waiting_count += max(part.instances, _SAMPLES_AT_ONCE // _CHUNKS_AT_ONCE)
        else:
            self._stored.append(part.summary)
            if self._waiting_count:  # a run must not reach across it
                self._gaps.append(part.time_min)
            return True
        if self._waiting_count >= _SAMPLES_AT_ONCE:
            self._summarize_waiting()
        if self._unmerged <= _UNMERGED_SUMMARIES_MAX:
            return True
        if self._rollups:  # runs around a tier's summaries must stay apart until those are among them
            return self._unmerged - len(self._coarse.starts) <= 2 * count_max + _UNMERGED_SUMMARIES_MAX
        starts, so_far = self.result()
        self._stored, self._parts, self._unmerged = [], [so_far], 0
        return len(starts) <= count_max

    def add_rollups(self, span: Span) -> None:
        for rollup in self._rollups:
            summaries, starts = rollup.summaries(), self._coarse.floor(rollup.buckets["start"])
            summaries.rows["contents"] |= self._lacks(summaries.rows)
            self._parts.append(summaries.where((starts >= span[0]) & (starts < span[1])))

    def result(self) -> tuple[Array, Summaries]:
        self._summarize_waiting()
        every = joined([chunk_summaries(self._stored, bool(self._lacking)), *self._parts])
        starts = self._grid.starts(self._coarse.floor(every.rows["first_time"]))
        firsts = run_starts(starts)
        return starts[firsts], merged(every, firsts, self._needs)

    def _takes_summary(self, info: BlockInfo) -> bool:
        if not self._bucket[0] <= info.time_min < self._bucket[1]:
            self._bucket = self._grid.around(info.time_min)
        if not info.time_min < info.time_max < self._bucket[1] or info.time_min < self._tiers_end:
            return False
        if self._lacking or self._has_options:
            record = _record(info)
            if (record["contents"] & self._lacking) | self._lacks(record):
                return False
        return self._source.counts_as_stored(info)

    def _decode_chunks(self) -> None:
        if self._chunks:
            stored = self._source.found.data_of(self._chunks)
            self._waiting.append(samples_of_numbers([decode_numbers(info.id, data) for info, data in stored]))
            self._chunks = []

    def _lacks(self, records: Any) -> Any:
        """What stored summaries cannot tell under this read's options."""
        lacks_rise = (records["falls"] > 0) & (self._needs.rollover is not None)
        return (records["gap_max"] > self._needs.gap_max_us) * LACKS_HOLDS | lacks_rise * LACKS_RISE

    def _summarize_waiting(self) -> None:
        self._decode_chunks()
        if not self._waiting:
            return
        samples = joined_samples(self._waiting)
        is_start = np.zeros(len(samples.times) + 1, np.bool_)
        is_start[self._grid.cuts(samples.times)] = True
        is_start[samples.times.searchsorted(self._gaps, "right")] = True
        if self._rollups:
            is_start[cuts_around(samples.times, self._rollups)] = True
            is_start[samples.times.searchsorted(self._coarse.ends)] = True
        self._parts.append(summarized(samples, is_start[:-1].nonzero()[0], self._needs))
        self._unmerged += len(self._parts[-1].rows)
        self._waiting, self._waiting_count, self._gaps = [], 0, []


def _record(info: BlockInfo) -> Any:
    return np.frombuffer(info.summary, SUMMARY, 1)[0]
