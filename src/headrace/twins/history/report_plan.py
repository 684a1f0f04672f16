"""Plans a report before its rows are read: its series, range, bucket and columns, and an export's parts."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Final, NamedTuple

import msgspec
import numpy as np

from headrace.core.calendars import DAY_US, HOUR_US
from headrace.twins.history.blocks import BlockInfo
from headrace.twins.history.buckets import SeriesSource
from headrace.twins.history.columns import OTHER, Array, Columns, run_starts
from headrace.twins.history.report import VALUE, Report
from headrace.twins.history.samples import counted
from headrace.twins.history.scan import Span
from headrace.twins.history.selection import MatchedEntity
from headrace.twins.history.window import FAR_FUTURE, FAR_PAST, TemporalQuery
from headrace.twins.model.entity import SCOPE
from headrace.twins.model.errors import TooManyResults
from headrace.twins.model.jsonld.context import CORE

SERIES_MAX: Final = 10_000
ALL_ENTITIES: Final = "*"

_SIGNAL_ID: Final = CORE.expand("signalId")
_TIMES_PER_CHUNK: Final = 16  # by which an export estimates where a chunk's instances lie
_FEW_TABLES: Final = 16  # so few that it costs more to look where the samples lie than to read empty ones
_BUCKETS_PER_SERIES: Final = 7500  # in one table, so that a series' summaries stay in the processor's cache
_FEW_SERIES: Final = 16  # with fewer, a table that small would cost more than it saves
_EXPORT_TABLES_MAX: Final = 100_000
_ROUND_BUCKETS_US: Final = (
    *(1000 * count for count in (1, 2, 5, 10, 20, 50, 100, 200, 500)),
    *(unit * count for unit in (1_000_000, 60_000_000) for count in (1, 2, 5, 10, 15, 30)),
    *(HOUR_US * count for count in (1, 2, 3, 6, 12, 24)),
)


class Labels(NamedTuple):
    entity: str
    attribute: str
    dataset_id: str | None

    def combined(self) -> "Labels":
        return self._replace(entity=ALL_ENTITIES)


class WideColumn(NamedTuple):
    name: str
    labels: Labels
    function: str
    is_text: bool


class ReportPlan(NamedTuple):
    report: Report
    span: Span
    labels: list[Labels]
    columns: list[WideColumn]


def labels_of(source: SeriesSource) -> Labels:
    return Labels(source.found.record.id, CORE.compact(source.series.name), source.series.dataset_id)


def read_window(window: TemporalQuery, report: Report) -> TemporalQuery:
    """A value may hold from any time before the range, and a series with no sample in it may have rows."""
    is_open = report.carries or (report.points is not None and report.functions.carries)
    return replace(window, start=FAR_PAST, end=FAR_FUTURE) if is_open else window


def sources_of(
    entities: Iterable[MatchedEntity], names: frozenset[str], window: TemporalQuery
) -> Iterator[SeriesSource]:
    """`names` are the attributes; empty means all."""
    for found in entities:
        for series in found.series_among(names):
            if series.name != SCOPE:
                yield SeriesSource(found, series, window.every_quality)


def limited(sources: Iterator[SeriesSource]) -> list[SeriesSource]:
    chosen = list(islice(sources, SERIES_MAX + 1))
    if len(chosen) > SERIES_MAX:
        raise TooManyResults(f"over {SERIES_MAX} series; name fewer entities or attributes")
    return chosen


def make_plan(sources: list[SeriesSource], window: TemporalQuery, report: Report) -> ReportPlan:
    span = window.start, window.end
    if report.points is not None:
        report = _fitted(sources, span, report, report.points)
    if report.has_empty_buckets:
        span = _closed(sources, span, report)
    columns = _wide_columns(sources, report, span) if report.is_wide else []
    return ReportPlan(report, span, list(map(labels_of, sources)), columns)


def export_edges(sources: list[SeriesSource], plan: ReportPlan, rows_each: int) -> list[int]:
    """Times that cut the plan's span into tables of about that many rows, and cut no bucket."""
    report, (start, end) = plan.report, plan.span
    width = 1 if report.calendar is None else report.calendar.length_us
    if report.calendar is not None:
        rows_each = min(rows_each, max(len(sources), _FEW_SERIES) * _BUCKETS_PER_SERIES)
    step = width * max(rows_each // max(len(sources), 1), 1)
    if report.has_empty_buckets or (report.calendar is not None and (end - start) // step < _FEW_TABLES):
        if (end - start) // step > _EXPORT_TABLES_MAX:
            raise TooManyResults("the range has too many buckets; shorten it, or use longer ones")
        cuts = np.arange(start, end, step)[1:]
    else:
        estimates = [each for source in sources for each in _row_estimates(source, plan.span, width)]
        if not estimates:
            return []
        if report.is_wide and report.calendar is None:  # each sample may add a row to every column
            rows_each = max(rows_each // max(len(sources) // 4, 1), 1)
        times, weights = map(np.concatenate, zip(*estimates, strict=True))
        order = times.argsort()
        cuts = times[order][run_starts(weights[order].cumsum() // rows_each)[1:]]
    return [start, *sorted({cut for cut in report.grid.starts(cuts).tolist() if start < cut < end}), end]


def _row_estimates(source: SeriesSource, span: Span, width: int) -> Iterator[tuple[Array, Array]]:
    """Times, and how many rows lie near each."""
    chunks = []
    for part in source.found.by_time(source.series, span, lambda info: True):
        if isinstance(part, BlockInfo):
            rows = min(part.instances, (part.time_max - part.time_min) // width + 1)
            chunks.append((part.time_min, part.time_max, part.weight if width == 1 else rows))
        else:
            times = part.times[:: max(len(part) // 1024, 1)]
            rows = int(part.weights().sum()) if width == 1 else len(run_starts(part.times // width))
            yield times, np.full(len(times), rows / len(times))
    if chunks:
        firsts, lasts, weights = np.array(chunks).T
        steps = np.outer((lasts - firsts) // _TIMES_PER_CHUNK, np.arange(_TIMES_PER_CHUNK))
        yield (firsts[:, None] + steps).ravel(), np.repeat(weights / _TIMES_PER_CHUNK, _TIMES_PER_CHUNK)
    for tier_width, rollup in source.rollups(span):
        yield rollup.buckets["start"], np.full(len(rollup.buckets), min(tier_width / width, 1))


def extent(sources: list[SeriesSource], span: Span) -> Span | None:
    """The times of the first and the last instance."""
    times: list[int] = []
    for source in sources:
        for backwards in (False, True):
            part = next(source.found.by_time(source.series, span, lambda info: True, backwards), None)
            if part is not None:
                times += (
                    (part.time_min, part.time_max)
                    if isinstance(part, BlockInfo)
                    else part.times[[0, -1]].tolist()
                )
            if (start := source.outermost_bucket(span, backwards)) is not None:
                times.append(start)
    return (int(min(times)), int(max(times))) if times else None


def _closed(sources: list[SeriesSource], span: Span, report: Report) -> Span:
    """Closes an open span at the first or the last bucket that has an instance.

    Without a fill, nothing lies before the first instance, or after both the last one and now.
    """
    start, end = span
    is_trimmed = report.fill == "none"
    if start != FAR_PAST and end != FAR_FUTURE and not is_trimmed:
        return span
    whole = extent(sources, (FAR_PAST, FAR_FUTURE))
    if whole is None:
        return 0, 0
    first, last = report.grid.around(whole[0])[0], report.grid.around(whole[1])[1]
    if start == FAR_PAST or is_trimmed:
        start = max(start, first)
    if end == FAR_FUTURE:  # a range with only a start runs until now, if the newest value is older than it
        end = last if last > start else report.grid.around(sources[0].found.now)[1]
    elif is_trimmed:
        end = min(end, max(last, report.grid.around(sources[0].found.now)[1]))
    return start, max(start, end)


def _fitted(sources: list[SeriesSource], span: Span, report: Report, points: int) -> Report:
    """Samples, if no series has more than `points` and they serve the report. Or else a round bucket."""
    needs_buckets = report.functions.carries or report.combine is not None or report.fill != "none"
    if not needs_buckets and not any(has_more(source, span, points) for source in sources):
        return replace(report, calendar=None, points=None)
    first, last = extent(sources, span) or (0, 0)
    if needs_buckets and sources:
        first = first if span[0] == FAR_PAST else span[0]
        last = (last if last > first else sources[0].found.now) if span[1] == FAR_FUTURE else span[1]
    length_us = round_bucket_us(max((last - first) // points + 1, resolution_us(sources, span)))
    assert report.calendar is not None
    return replace(report, calendar=replace(report.calendar, length_us=length_us), points=None)


def round_bucket_us(least_us: int) -> int:
    return next((each for each in _ROUND_BUCKETS_US if each >= least_us), -(-least_us // DAY_US) * DAY_US)


def resolution_us(sources: Iterable[SeriesSource], span: Span) -> int:
    """The widest bucket of a tier within the span, or 0."""
    return max((width for source in sources for width, _ in islice(source.rollups(span), 1)), default=0)


def has_more(source: SeriesSource, span: Span, count: int) -> bool:
    for part in source.found.by_time(source.series, span, lambda info: True):
        if (count := count - (part.instances if isinstance(part, BlockInfo) else len(part))) < 0:
            return True
    return next(source.rollups(span), None) is not None


def _wide_columns(sources: list[SeriesSource], report: Report, span: Span) -> list[WideColumn]:
    """Names each column by its signal's id, with the entity, dataset or function where it is ambiguous."""
    described: dict[Labels, tuple[str, bool]] = {}
    for source in sources:
        labels = labels_of(source).combined() if report.combine else labels_of(source)
        if labels not in described:
            signal, is_text = _described(source, span)
            described[labels] = signal or labels.attribute, is_text and not report.combine
    owners = Counter(signal for signal, _ in {(each[0], key.entity) for key, each in described.items()})
    columns, taken = [], {"time"}
    for labels, (signal, is_text) in described.items():
        name = signal if owners[signal] == 1 and signal != "time" else f"{labels.entity}/{signal}"
        name += "" if labels.dataset_id is None else f"@{labels.dataset_id}"
        for function in report.names:
            whole = name if len(report.names) == 1 else f"{name}.{function}"
            while whole in taken:
                whole += "_"
            taken.add(whole)
            is_object = function == "timeInState" and report.functions.state is None
            is_own_value = function in (VALUE, "first", "last")
            columns.append(WideColumn(whole, labels, function, is_object or (is_text and is_own_value)))
    return columns


def _described(source: SeriesSource, span: Span) -> tuple[str | None, bool]:
    """From the newest instances: the original id of a renamed signal, and whether its values are text."""
    parts = source.found.by_time(source.series, (FAR_PAST, span[1]), lambda info: False, backwards=True)
    newest = next(parts, None)
    if not isinstance(newest, Columns):
        rows = [rollup.buckets for _, rollup in islice(source.rollups(span), 1)]
        return None, any(each["count"].any() and not each["numbers"].any() for each in rows)
    used = (newest.shapes[index] for index in np.unique(newest.shape_indexes).tolist())
    shapes = (msgspec.json.decode(shape).get("attrs", {}).get(_SIGNAL_ID) for shape in used)
    signal = next((each[0].get("value") for each in shapes if each), None)
    kinds = counted(newest, source.every_quality).kinds
    return signal if isinstance(signal, str) else None, bool(len(kinds) and (kinds == OTHER).all())
