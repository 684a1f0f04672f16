"""NGSI-LD's aggregation methods (4.5.19), over any number of instances."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from headrace.twins.history.buckets import SeriesSource, read_buckets
from headrace.twins.history.columns import Array
from headrace.twins.history.figures import own_figures
from headrace.twins.history.grid import BucketGrid, single_bucket
from headrace.twins.history.samples import HAS_NUMBER, HAS_PROPERTY
from headrace.twins.history.scan import Series
from headrace.twins.history.selection import MatchedEntity
from headrace.twins.history.summaries import SummaryOptions
from headrace.twins.history.window import FAR_FUTURE, FAR_PAST, TemporalQuery


@dataclass
class Periods:
    """The periods that hold a sample, in order."""

    bounds: list[tuple[int, int]]
    summaries: Array
    is_numeric: bool
    results: dict[str, list[Any]]  # None where a method gives nothing

    @property
    def is_relationship(self) -> bool:
        return not (self.summaries["contents"] & HAS_PROPERTY).any()


def aggregate(
    found: MatchedEntity, series: Series, window: TemporalQuery, count_max: float
) -> Periods | None:
    """Periods count from the window's start, or else from the first sample. None if they are too many.

    A series with no number in the window has the methods of its own kind of values.
    """
    source, span = SeriesSource(found, series, window.every_quality), (window.start, window.end)
    origin, period = window.start, window.period
    if origin == FAR_PAST:
        origin = source.outermost(span, is_last=False) or 0
    grid = single_bucket(origin)
    if period is not None:
        grid = BucketGrid(partial(period.around, origin), period.microseconds, not period.months)
    needs = SummaryOptions(holds=False, steps=False, values=False, states=0)
    buckets = read_buckets(source, grid, span, needs, count_max)
    if buckets is None:
        return None
    is_counted = buckets.summaries.rows["count"] > 0
    buckets = replace(
        buckets, starts=buckets.starts[is_counted], summaries=buckets.summaries.where(is_counted)
    )
    rows = buckets.summaries.rows
    is_numeric = bool((rows["contents"] & HAS_NUMBER).any())

    by_value = [m for m in window.methods if m == "distinctCount" or not (is_numeric or m == "totalCount")]
    results = buckets.by_value(is_numeric, by_value) if by_value else {}
    figures = own_figures(buckets, [method for method in window.methods if method not in by_value])
    results |= {method: cells.values() for method, cells in figures.items()}

    bounds = list(map(grid.around, buckets.starts.tolist()))
    if period is None and bounds:
        bounds = [(origin, source.outermost(span, is_last=True) or 0 if span[1] == FAR_FUTURE else span[1])]
    return Periods(bounds, rows, is_numeric, {method: results[method] for method in window.methods})
