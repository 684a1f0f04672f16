"""The aggregation methods (4.5.19), over any number of instances in bounded memory.

A chunk that lies within one period gives its stored summary, and is not decoded.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Final

import numpy as np

from headrace.twins.history import traits
from headrace.twins.history.blocks import BlockInfo
from headrace.twins.history.columns import EXACT_INTEGER_MAX, Array, Columns, run_starts
from headrace.twins.history.scan import Series
from headrace.twins.history.selection import Found
from headrace.twins.history.summaries import (
    HAS_FRACTION,
    HAS_NUMBER,
    HAS_PROPERTY,
    SUMMARY,
    merged,
    samples_of,
    summarized,
)
from headrace.twins.history.value_summary import ValueSummary
from headrace.twins.history.window import FAR_FUTURE, FAR_PAST, Period, TemporalQuery

_UNMERGED_SUMMARIES_MAX: Final = 100_000
_FIELD_OF: Final = {"sum": "sum", "min": "min", "max": "max", "sumsq": "squares"}


@dataclass
class Buckets:
    """The periods that hold a sample, in order."""

    origin: int
    starts: Array
    summaries: Array
    is_numeric: bool
    results: dict[str, list[Any]] = field(default_factory=dict)  # None where a method gives nothing

    @property
    def is_relationship(self) -> bool:
        return not (self.summaries["contents"] & HAS_PROPERTY).any()

    def bounds(self, window: TemporalQuery) -> list[tuple[int, int]]:
        if window.period is not None:
            return [window.period.around(self.origin, start) for start in self.starts.tolist()]
        return [
            (self.origin, int(self.summaries["last_time"][0]) if window.end == FAR_FUTURE else window.end)
        ]


def aggregate(
    found: Found, series: Series, window: TemporalQuery, origin: int, count_max: float, only_numbers: bool
) -> Buckets | None:
    """Periods count from `origin`, or if that is `FAR_PAST` from the first sample. None if they are too many.

    Unless `only_numbers`, a series with no number in the window has the methods of its own kind of values.
    """
    if origin == FAR_PAST:
        origin = next((int(samples.times[0]) for samples in _samples(found, series, window)), 0)
    summaries, starts = _summaries(found, series, window, origin, count_max)
    if len(starts) > count_max:
        return None
    buckets = Buckets(
        origin, starts, summaries, only_numbers or bool((summaries["contents"] & HAS_NUMBER).any())
    )
    by_value = [method for method in window.methods if _needs_values(method, buckets)]
    exact = [
        [summary.result(method) for method in by_value]
        for summary in (_by_value(found, series, window, buckets, by_value) if by_value else ())
    ]
    for method in window.methods:
        if method in by_value:
            buckets.results[method] = [row[by_value.index(method)] for row in exact]
        else:
            buckets.results[method] = _results(method, summaries)
    return buckets


def _summaries(
    found: Found, series: Series, window: TemporalQuery, origin: int, count_max: float
) -> tuple[Array, Array]:
    """With where each one's period starts. It stops early once they are over `count_max`."""
    period = window.period

    def is_enough(info: BlockInfo) -> bool:
        if window.every_quality and info.traits & traits.UNUSABLE:
            return False
        return period is None or info.time_max < period.around(origin, info.time_min)[1]

    def joined(parts: list[bytes]) -> tuple[Array, Array]:
        every = np.frombuffer(b"".join(parts), SUMMARY)
        every = every[every["first_time"].argsort(kind="stable")]
        return merged(every, _starts(period, origin, every["first_time"]))

    parts: list[bytes] = []
    unmerged = 0
    for part in found.parts(series, is_enough):
        if isinstance(part, BlockInfo):
            parts.append(part.summary)
        elif len(samples := samples_of(part, window.every_quality)):
            parts.append(summarized(samples, run_starts(_starts(period, origin, samples.times))).tobytes())
            unmerged += len(parts[-1]) // SUMMARY.itemsize
            if unmerged > _UNMERGED_SUMMARIES_MAX:
                so_far, _ = joined(parts)
                parts, unmerged = [so_far.tobytes()], 0
                if len(so_far) > count_max:
                    break
    return joined(parts)


def _starts(period: Period | None, origin: int, times: Array) -> Array:
    return np.full(len(times), origin) if period is None else period.starts(origin, times)


def _samples(found: Found, series: Series, window: TemporalQuery) -> Iterator[Columns]:
    return filter(len, (samples_of(part, window.every_quality) for part in found.at_moments(series)))


@np.errstate(all="ignore")
def _needs_values(method: str, buckets: Buckets) -> bool:
    """Integers stay exact, so those that a double would round are added as they are."""
    summaries = buckets.summaries
    if method == "totalCount" or not len(summaries):
        return False
    if method == "distinctCount" or not buckets.is_numeric:
        return True
    sizes = np.fmax(-summaries["min"], summaries["max"])
    if method in ("sum", "sumsq"):
        totals = sizes * summaries["numbers"] if method == "sum" else summaries["squares"]
        sizes = np.where(summaries["contents"] & HAS_FRACTION, sizes, totals)
    return bool((sizes >= EXACT_INTEGER_MAX).any())


@np.errstate(all="ignore")
def _results(method: str, summaries: Array) -> list[Any]:
    if method == "totalCount":
        return list(summaries["count"].tolist())
    counts = summaries["numbers"]
    if method in _FIELD_OF:
        figures, is_whole = summaries[_FIELD_OF[method]], summaries["contents"] & HAS_FRACTION == 0
    else:
        figures = summaries["sum"] / counts if method == "avg" else np.sqrt(summaries["deviations"] / counts)
        is_whole = np.zeros(len(counts), np.bool_)
    results = figures.astype(object)
    results[is_whole] = figures[is_whole].astype(np.int64)
    results[counts == 0] = None
    return list(results.tolist())


def _by_value(
    found: Found, series: Series, window: TemporalQuery, buckets: Buckets, methods: list[str]
) -> Iterator[ValueSummary]:
    summary, start = None, None
    for samples in _samples(found, series, window):
        starts = _starts(window.period, buckets.origin, samples.times)
        for first, end in pairwise([*run_starts(starts).tolist(), len(samples)]):
            if summary is None or starts[first] != start:
                yield from filter(None, [summary])
                summary, start = ValueSummary(buckets.is_numeric, methods), starts[first]
            summary.add(samples[first:end])
    yield from filter(None, [summary])
