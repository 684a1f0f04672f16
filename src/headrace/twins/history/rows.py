"""History as flat rows in the order of time, which dashboards and data frames read as they are."""

import math
from collections import Counter
from itertools import chain
from typing import Final, NamedTuple

import numpy as np

from headrace.twins.history import traits
from headrace.twins.history.buckets import SeriesSource, read_buckets
from headrace.twins.history.cells import Cells, joined_cells, number_cells
from headrace.twins.history.columns import NO_ROWS, Array, Columns, columns_of, concatenated, run_starts
from headrace.twins.history.report import Report, SeriesFigures, earlier_buckets, series_figures, spread
from headrace.twins.history.report_plan import Labels, ReportPlan, WideColumn, labels_of
from headrace.twins.history.scan import Span
from headrace.twins.history.summaries import merged
from headrace.twins.model.errors import TooManyResults
from headrace.twins.model.shapes import pack

CELLS_PER_ANSWER: Final = 2_000_000  # buckets of all series, where they are put side by side or combined

_ROLLED_UP_SHAPE: Final = b'{"type":"Property"}'
_COMBINERS: Final = {"sum": np.add, "avg": np.add, "min": np.fmin, "max": np.fmax}


class ReportTable(NamedTuple):
    """Rows of one series each, or if the report is wide, of one time each."""

    plan: ReportPlan
    times: Array
    resolution_us: int  # the widest bucket of a tier that it read, or 0
    labels: list[Labels] = []
    series: Array = NO_ROWS.keys  # for each row, its index in `labels`
    samples: Columns = NO_ROWS
    cells: dict[str, Cells] = {}  # by function, or by the name of a wide column


def table(
    plan: ReportPlan, sources: list[SeriesSource], span: Span, rows_max: float = math.inf
) -> ReportTable:
    report, labels = plan.report, list(map(labels_of, sources))
    if report.calendar is None and not report.is_wide:
        return _samples(plan, sources, span, rows_max)
    if report.calendar is None:
        every = _at_each_instant(sources, report, span, rows_max)
    else:
        is_long = not (report.is_wide or report.combine) or rows_max == math.inf
        every = _buckets(sources, report, span, rows_max if is_long else CELLS_PER_ANSWER)
    if report.combine is not None:
        labels, every = _combined(plan, labels, every)
    resolution_us = max((each.resolution_us for each in every), default=0)
    times = np.concatenate([NO_ROWS.times, *(each.times for each in every)])
    if report.is_wide:
        times = _distinct(times)
        if len(times) * len(plan.columns) > CELLS_PER_ANSWER and rows_max != math.inf:
            raise _too_many(CELLS_PER_ANSWER, "cells")
        by_labels = dict(zip(labels, every, strict=True))
        cells = {each.name: _wide_cells(each, by_labels.get(each.labels), times) for each in plan.columns}
        found = ReportTable(plan, times, resolution_us, cells=cells)
    else:
        order = times.argsort(kind="stable")
        series = np.repeat(np.arange(len(every)), [len(each.times) for each in every])[order]
        cells = {name: joined_cells([each.cells[name] for each in every]).at(order) for name in report.names}
        found = ReportTable(plan, times[order], resolution_us, labels, series, cells=cells)
    if len(found.times) > rows_max:
        raise _too_many(rows_max)
    return found


def _buckets(sources: list[SeriesSource], report: Report, span: Span, rows_max: float) -> list[SeriesFigures]:
    every, left = [], rows_max
    for source in sources:
        figures = series_figures(source, report, span, left)
        if figures is None:
            raise _too_many(rows_max, "cells" if rows_max == CELLS_PER_ANSWER else "rows")
        every.append(figures)
        left -= len(figures.times)
    return every


def _at_each_instant(
    sources: list[SeriesSource], report: Report, span: Span, rows_max: float
) -> list[SeriesFigures]:
    """Each series at every time at which any of them has an instance."""
    every, left = [], rows_max
    for source in sources:
        buckets = read_buckets(source, report.grid, span, report.needs, left)
        if buckets is None:
            raise _too_many(rows_max, "samples")
        every.append(buckets)
        left -= len(buckets.starts)
    times = _distinct(np.concatenate([NO_ROWS.times, *(each.starts for each in every)]))
    if len(times) * len(every) > CELLS_PER_ANSWER and rows_max != math.inf:
        raise _too_many(CELLS_PER_ANSWER, "cells")
    extents = times, times + 1, np.ones_like(times)
    return [spread(each, earlier_buckets(each, report), report, times, extents)[0] for each in every]


def _wide_cells(column: WideColumn, figures: SeriesFigures | None, times: Array) -> Cells:
    if figures is None:
        return number_cells(np.full(len(times), np.nan))
    cells = figures.cells[column.function]
    is_full = len(figures.times) == len(times)
    return cells if is_full else cells.placed(times.searchsorted(figures.times), len(times))


@np.errstate(all="ignore")
def _combined(
    plan: ReportPlan, labels: list[Labels], every: list[SeriesFigures]
) -> tuple[list[Labels], list[SeriesFigures]]:
    """Across the entities that have a number in each bucket. `coverage` is the mean of all of theirs."""
    groups: dict[Labels, list[SeriesFigures]] = {}
    for each, figures in zip(labels, every, strict=True):
        groups.setdefault(each.combined(), []).append(figures)
    sizes, how, found = Counter(each.combined() for each in plan.labels), plan.report.combine, []
    for group, members in groups.items():
        times = np.concatenate([each.times for each in members])
        order = times.argsort(kind="stable")
        starts, cells = run_starts(times[order]), {}
        for name in plan.report.names:
            numbers, is_whole, _ = joined_cells([each.cells[name] for each in members]).at(order)
            is_number = ~np.isnan(numbers)
            counts = np.add.reduceat(is_number, starts, dtype=np.int64)
            if name == "coverage":
                cells[name] = number_cells(np.add.reduceat(np.nan_to_num(numbers), starts) / sizes[group])
            elif how in _COMBINERS:
                addends = np.where(is_number, numbers, 0) if how in ("sum", "avg") else numbers
                totals = _COMBINERS[how].reduceat(addends, starts) / (counts if how == "avg" else 1)
                is_whole = np.logical_and.reduceat(is_whole | ~is_number, starts) & (how != "avg")
                cells[name] = number_cells(np.where(counts > 0, totals, np.nan), is_whole)
            else:
                cells[name] = number_cells(counts, True)
        found.append(SeriesFigures(times[order[starts]], cells, max(each.resolution_us for each in members)))
    return list(groups), found


def _samples(plan: ReportPlan, sources: list[SeriesSource], span: Span, rows_max: float) -> ReportTable:
    """Raw rows, keyed by the index of their series. A retention tier's bucket counts as one sample."""
    parts, count, resolution_us = [], 0, 0
    for index, source in enumerate(sources):
        rolled_up, width_us = _rolled_up(source, span)
        resolution_us = max(resolution_us, width_us)
        for part in filter(len, chain([rolled_up], source.found.parts(source.series, lambda info: False))):
            assert isinstance(part, Columns)
            if any(traits.traits_of(shape) & traits.DELETED for shape in part.shapes):
                part = part.where(part.traits() & traits.DELETED == 0)
            parts.append(part.with_key(index))
            if (count := count + len(part)) > rows_max:
                raise _too_many(rows_max)
    samples = concatenated(parts)
    del parts  # before sorting makes a further copy
    order = samples.times.argsort(kind="stable")
    times, keys = samples.times[order], samples.keys[order]
    if ((times[1:] == times[:-1]) & (keys[1:] == keys[:-1])).any():
        order = np.lexsort((samples.ordinals, samples.stamps, samples.keys, samples.times))
    del times, keys
    samples = samples[order]
    return ReportTable(
        plan, samples.times, resolution_us, list(map(labels_of, sources)), samples.keys, samples
    )


def _rolled_up(source: SeriesSource, span: Span) -> tuple[Columns, int]:
    """The tiers' buckets as samples, and their greatest width. Late raw samples are not merged in."""
    parts, width_max_us = [], 0
    for width_us, rollup in source.rollups(span):
        summaries, starts = rollup.summaries(), rollup.buckets["start"]
        firsts = run_starts(starts)
        rows = merged(summaries, firsts).rows
        is_shown = (rows["count"] > 0) & (starts[firsts] >= span[0])
        rows, times = rows[is_shown], starts[firsts][is_shown].tolist()
        values = [
            pack(total / numbers if numbers else summaries.values.get(last))
            for total, numbers, last in rows[["sum", "numbers", "last"]].tolist()
        ]
        keys = np.zeros(len(times), np.int64)
        parts.append(columns_of(keys, times, times, values, [_ROLLED_UP_SHAPE] * len(times)))
        width_max_us = max(width_max_us, width_us)
    return concatenated(parts), width_max_us


def _distinct(times: Array) -> Array:
    ordered = np.sort(times, kind="stable")  # it merges the runs that are in order already
    return np.asarray(ordered[run_starts(ordered)])


def _too_many(limit: float, what: str = "rows") -> TooManyResults:
    return TooManyResults(f"over {limit} {what}; shorten the range, use longer buckets, or export them")
