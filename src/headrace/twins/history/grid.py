"""Vectorised bucketing of times by a calendar, and the spans in which only a retention tier has data."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from headrace.core.calendars import Calendar
from headrace.twins.history.columns import Array, run_starts
from headrace.twins.history.rollups import TierBuckets
from headrace.twins.history.window import FAR_FUTURE


class BucketGrid(NamedTuple):
    around: Callable[[int], tuple[int, int]]  # the start and the end of the bucket that holds a time
    length_us: int = FAR_FUTURE  # the usual one
    is_even: bool = False  # whether they are all alike

    def starts(self, times: Array) -> Array:
        """For each of `times`, which are in order, where its bucket starts."""
        if self.is_even:
            return np.asarray(times - (times - self.around(0)[0]) % self.length_us)
        found, row = np.empty_like(times), 0
        while row < len(times):
            start, end = self.around(int(times[row]))
            following = int(times.searchsorted(end))
            found[row:following], row = start, following
        return found

    def cuts(self, times: Array) -> Array:
        """The rows of `times` at which a bucket begins. Some may come twice."""
        first, last = int(times[0]), int(times[-1])
        if self.is_even and (last - first) // self.length_us < len(times) // 8:
            return times.searchsorted(np.arange(self.around(first)[0], last + 1, self.length_us))
        return run_starts(self.starts(times))

    def within(self, lows: Array, highs: Array, count_max: float) -> tuple[Array, Array] | None:
        """The starts and ends of the buckets that begin in these spans, each of which begins with one.

        None if they are far too many.
        """
        counts = np.maximum(-((lows - highs) // self.length_us), 0)
        if counts.sum(dtype=np.float64) > (count_max if self.is_even else 1.1 * count_max):
            return None
        if self.is_even:
            steps = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
            starts = np.repeat(lows, counts) + steps * self.length_us
            return starts, starts + self.length_us
        bounds = []
        for time, high in zip(lows.tolist(), highs.tolist(), strict=True):
            while time < high:
                bounds.append(self.around(time))
                time = bounds[-1][1]
        every = np.array(bounds, np.int64).reshape(-1, 2)
        return every[:, 0], every[:, 1]


def grid_of(calendar: Calendar) -> BucketGrid:
    return BucketGrid(calendar.around, calendar.length_us, calendar.is_even)


def single_bucket(start: int) -> BucketGrid:
    return BucketGrid(lambda time: (start, FAR_FUTURE))


class CoarseSpans(NamedTuple):
    """The buckets of a series that tiers hold, in order. Each counts wholly at its start."""

    starts: Array
    ends: Array
    width_us: int  # of the widest, or 0 if there are none

    def floor(self, times: Array) -> Array:
        if not self.width_us:
            return times
        index = self.starts.searchsorted(times, "right") - 1
        return np.where((index >= 0) & (times < self.ends[index]), self.starts[index], times)

    def ceiling(self, times: Array) -> Array:
        if not self.width_us:
            return times
        index = self.starts.searchsorted(times) - 1
        return np.where((index >= 0) & (times < self.ends[index]), self.ends[index], times)


def coarse_spans(rollups: Sequence[tuple[int, TierBuckets]]) -> CoarseSpans:
    """Where tiers overlap, as they do while late samples wait to move on, the wider bucket counts."""
    if not rollups:
        return _NO_SPANS
    starts = np.concatenate([rollup.buckets["start"] for _, rollup in rollups])
    ends = np.concatenate([rollup.buckets["start"] + width for width, rollup in rollups])
    order = np.lexsort((-ends, starts))
    starts, ends = starts[order], ends[order]
    is_new = np.append(True, ends[1:] > np.maximum.accumulate(ends)[:-1])
    return CoarseSpans(starts[is_new], ends[is_new], max(width for width, _ in rollups))


_NO_SPANS = CoarseSpans(np.zeros(0, np.int64), np.zeros(0, np.int64), 0)
