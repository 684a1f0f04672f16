"""What a retention tier keeps in place of samples: their summaries, in buckets of one width from the epoch.

A bucket has one summary, or a few that are parted at its silences and where a counter falls. What lies
between two summaries is worked out by each query, so `maxGap` and `rollover` need not be known here.
"""

from collections.abc import Sequence
from typing import Final, NamedTuple

import numpy as np

from headrace.core.holds import numbers_of
from headrace.twins.history.columns import Array, Columns, run_lengths, run_starts
from headrace.twins.history.samples import samples_of
from headrace.twins.history.summaries import (
    SUMMARY,
    Summaries,
    from_extras,
    joined,
    merged,
    summarized,
    with_extras,
)

ROLLUP: Final = np.dtype([("start", "<i8"), *SUMMARY.descr])

_CUTS_MAX: Final = 8  # in a bucket, of each kind
_SILENCE_FROM_USUAL_GAPS: Final = 1.5


class TierBuckets(NamedTuple):
    """One series' summaries, in the order of time. Rows that share a `start` are one bucket."""

    buckets: Array
    extras: list[bytes]

    def summaries(self) -> Summaries:
        cells = np.ascontiguousarray(self.buckets, ROLLUP).view(np.int64).reshape(-1, len(ROLLUP.descr))
        return from_extras(cells[:, 1:].copy().reshape(-1).view(SUMMARY), self.extras)


def rolled_up(columns: Columns, width_us: int, among: Sequence[TierBuckets] = ()) -> TierBuckets:
    """`columns` are all kinds of instance of one series, in order. `among` is what is stored around them."""
    if not len(columns):
        return TierBuckets(np.zeros(0, ROLLUP), [])
    samples = samples_of(columns)
    times, numbers = samples.times, numbers_of(samples.codes)
    starts = _run_starts(times, times, numbers, numbers, np.zeros(len(times), np.int64), width_us)
    return _rollup(summarized(samples, np.union1d(starts, cuts_around(times, among))), width_us)


def combined(parts: Sequence[TierBuckets], width_us: int) -> TierBuckets:
    """Merges into buckets of that width, which is a multiple of theirs. The parts may overlap in time."""
    every = joined([part.summaries() for part in parts])
    rows = every.rows
    if len(rows):
        reach, numbers = np.maximum.accumulate(rows["last_time"]), (rows["first_number"], rows["last_number"])
        every = merged(every, _run_starts(rows["first_time"], reach, *numbers, rows["gap_max"], width_us))
    return _rollup(every, width_us)


def cuts_around(times: Array, rollups: Sequence[TierBuckets]) -> Array:
    """Where runs of samples must begin, so that each lies wholly within a stored summary or between two."""
    cuts = [np.zeros(1, np.intp)]
    for rollup in rollups:
        firsts, lasts = rollup.buckets["first_time"], rollup.buckets["last_time"]
        cuts += [times.searchsorted(firsts, "right"), times.searchsorted(lasts)]
    every = np.concatenate(cuts)
    return every[every < len(times)]


def _run_starts(
    firsts: Array, lasts: Array, first_numbers: Array, last_numbers: Array, inner_gaps: Array, width_us: int
) -> Array:
    """Where summaries begin: at each bucket, long gap and counter reset, among samples or summaries."""
    starts = run_starts(firsts // width_us)
    lengths = run_lengths(starts, len(firsts))
    buckets = np.repeat(np.arange(len(starts)), lengths)
    gaps = firsts - np.roll(lasts, 1)
    gaps[starts] = 0
    order = np.lexsort((-gaps, buckets))  # within each bucket, from the longest gap down
    # A gap is a silence if it stands out from those that stay inside the summaries.
    usual = gaps[order[starts + np.minimum(lengths // 2, _CUTS_MAX)]]
    inner = np.maximum.reduceat(inner_gaps, starts)
    usual = np.where((inner > 0) & (lengths <= 2 * _CUTS_MAX), inner, usual)
    is_long = gaps[order] > usual[buckets] * _SILENCE_FROM_USUAL_GAPS
    silences = order[is_long & (np.arange(len(order)) - starts[buckets] < _CUTS_MAX)]

    present = (~np.isnan(first_numbers)).nonzero()[0]
    falls = present[1:][first_numbers[present[1:]] < last_numbers[present[:-1]]]
    # What falls about as often as it rises is no counter.
    limits = np.where(inner > 0, _CUTS_MAX, np.minimum(_CUTS_MAX, (lengths + 3) // 4))
    is_counter = np.bincount(buckets[falls], minlength=len(starts)) <= limits
    cuts = np.concatenate((silences, falls[is_counter[buckets[falls]]]))
    return np.union1d(starts, cuts[gaps[cuts] >= 0])


def _rollup(summaries: Summaries, width_us: int) -> TierBuckets:
    rows, extras = with_extras(summaries)
    buckets = np.empty(len(rows), ROLLUP)
    for name in SUMMARY.names or ():
        buckets[name] = rows[name]
    buckets["start"] = rows["first_time"] - rows["first_time"] % width_us
    return TierBuckets(buckets, extras)
