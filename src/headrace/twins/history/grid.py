"""A calendar's buckets for whole arrays of times, and how the buckets of a retention tier bend them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from headrace.core.calendars import Calendar
from headrace.twins.history.columns import Array, run_starts
from headrace.twins.history.rollups import Rollup
from headrace.twins.history.window import FAR_FUTURE


class Grid(NamedTuple):
    around: Callable[[int], tuple[int, int]]  # the start and the end of the bucket that holds a time
    even_us: int = 0  # the length of every bucket, if they are all alike

    def starts(self, times: Array) -> Array:
        """For each of `times`, which are in order, where its bucket starts."""
        if self.even_us:
            return np.asarray(times - (times - self.around(0)[0]) % self.even_us)
        found, row = np.empty_like(times), 0
        while row < len(times):
            start, end = self.around(int(times[row]))
            following = int(times.searchsorted(end))
            found[row:following], row = start, following
        return found

    def cuts(self, times: Array) -> Array:
        """The rows of `times` at which a bucket begins. Some may come twice."""
        first, last = int(times[0]), int(times[-1])
        if self.even_us and (last - first) // self.even_us < len(times) // 8:
            return times.searchsorted(np.arange(self.around(first)[0], last + 1, self.even_us))
        return run_starts(self.starts(times))

    def edges(self, start: int, end: int, count_max: float) -> Array | None:
        """Of all buckets that overlap the span, with the end of the last. None if they are too many."""
        found = [self.around(start)[0]]
        if self.even_us:
            count = max(-((found[0] - end) // self.even_us), 0) if start < end else 0
            return None if count > count_max else found[0] + np.arange(count + 1) * self.even_us
        while start < end and found[-1] < end:
            found.append(self.around(found[-1])[1])
            if len(found) > count_max + 1:
                return None
        return np.array(found, np.int64)


def grid_of(calendar: Calendar) -> Grid:
    return Grid(calendar.around, calendar.length_us if calendar.is_even else 0)


def single_bucket(start: int) -> Grid:
    return Grid(lambda time: (start, FAR_FUTURE))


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


def coarse_spans(rollups: Sequence[tuple[int, Rollup]]) -> CoarseSpans:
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
