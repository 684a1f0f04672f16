"""A series as a chart needs it: a bounded number of points, with its outages and its bad stretches.

Times are Unix microseconds.
"""

import math
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise
from typing import Any, Final, Literal, NamedTuple

import msgspec
import numpy as np

from headrace.core.calendars import Calendar
from headrace.core.functions import Functions
from headrace.core.holds import NO_VALUE, numbers_of
from headrace.core.reading import is_usable
from headrace.twins.history import traits
from headrace.twins.history.buckets import SeriesSource, read_buckets
from headrace.twins.history.columns import Columns
from headrace.twins.history.grid import grid_of
from headrace.twins.history.outages import NEIGHBOURS, are_outages
from headrace.twins.history.report import Report, series_figures
from headrace.twins.history.report_plan import has_more, resolution_us, round_bucket_us
from headrace.twins.history.scan import Span
from headrace.twins.history.summaries import SummaryOptions
from headrace.twins.history.window import FAR_FUTURE, FAR_PAST
from headrace.twins.model.errors import TooManyResults
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.model.shapes import unpack

BUCKETS_MAX: Final = 5000
TEXT_CHARS_MAX: Final = 100

Kind = Literal["number", "boolean", "text"]

_SIGNAL_ID: Final = CORE.expand("signalId")
_NEEDS: Final = SummaryOptions(spread=False, states=0)
_POINTS_PER_FIGURE: Final = 4  # the figures of a function are read one by one, so they get more room
_DELETED: Final = "deleted"
_RAMP_SAMPLES: Final = 5
_RAMPS_MAX: Final = 32  # the gaps of a series that are tried for a ramp before them
_OTHER_SIGNALS_MAX: Final = 16
_OTHER_SIGNAL_POINTS: Final = 200


class ChartSample(NamedTuple):
    time: int
    value: Any
    fault: str | None  # why the value does not count
    shape: dict[str, Any]


class ChartPoint(NamedTuple):
    """A sample, or a bucket. `held` is the value from its end until the next point."""

    time: int
    end: int
    value: Any
    held: Any = None
    least: float | None = None
    most: float | None = None
    quality: str | None = None


class FaultSpan(NamedTuple):
    start: int
    end: int
    reason: str


class _SampleRun(NamedTuple):
    """One sample, or those of one bucket."""

    first: int
    last: int
    intervals: int
    fault_within: str | None
    fault_after: str | None


@dataclass
class Trend:
    label: str
    unit: str | None
    kind: Kind
    bucket_us: int | None = None
    points: list[ChartPoint] = field(default_factory=list)
    gaps: list[Span] = field(default_factory=list)
    faults: list[FaultSpan] = field(default_factory=list)


def described(source: SeriesSource) -> Trend:
    """The label, unit and kind, judged by the newest samples. One `"ERR"` does not make a signal text."""
    newest = nearest_samples(source, (FAR_PAST, FAR_FUTURE), True, 4 * NEIGHBOURS)
    shapes = [each.shape for each in reversed(newest)]
    ids = (
        each["attrs"][_SIGNAL_ID][0].get("value") for each in shapes if _SIGNAL_ID in each.get("attrs", {})
    )
    label = next((each for each in ids if isinstance(each, str) and each), CORE.compact(source.series.name))
    values = [each.value for each in newest if each.fault is None]
    kind: Kind = "number"
    if not newest:
        tiers = [rollup.buckets for _, rollup in islice(source.rollups((FAR_PAST, FAR_FUTURE), True), 1)]
        kind = "text" if any(each["count"].any() and not each["numbers"].any() for each in tiers) else kind
    if values and all(_number(each) is None for each in values):
        kind = "boolean" if any(isinstance(each, bool) for each in values) else "text"
    return Trend(label, next((each["unitCode"] for each in shapes if "unitCode" in each), None), kind)


def trend_of(source: SeriesSource, span: Span, points: int, calendar: Calendar, gap_us: int | None) -> Trend:
    """Its samples, or buckets if they are over `points`. The sample before the span comes first.

    A silence of over `gap_us` is a gap. With None, the signal's own rate decides.
    """
    trend = _trend_by_itself(source, span, points, calendar, gap_us)
    if gap_us is None and trend.kind == "number":
        earlier, newest = trend.gaps[:-_RAMPS_MAX], trend.gaps[-_RAMPS_MAX:]
        left = (part for gap in newest for part in _unless_held(source, gap, calendar))
        trend.gaps = earlier + [(start, end) for start, end in left if end > span[0] and start < span[1]]
    return trend


def _unless_held(source: SeriesSource, gap: Span, calendar: Calendar) -> list[Span]:
    """A set-point that a device ramps is then silent. It holds while the device sends its other signals."""
    if not _is_ramp(nearest_samples(source, (FAR_PAST, gap[0] + 1), True, _RAMP_SAMPLES)):
        return [gap]
    others = (each for each in source.found.series_among() if each.name != source.series.name)
    for series in islice(others, _OTHER_SIGNALS_MAX):
        other = SeriesSource(source.found, series, True)
        if has_more(other, gap, _RAMP_SAMPLES) and not _is_sent_on_change(other, gap, described(other).kind):
            silences = _trend_by_itself(other, gap, _OTHER_SIGNAL_POINTS, calendar, None).gaps
            return [(max(start, gap[0]), min(end, gap[1])) for start, end in silences]
    return [gap]


def _is_ramp(samples: list[ChartSample]) -> bool:
    """Equal steps in one direction. The last may be shorter, since it ends on the target."""
    numbers = [number for each in samples if (number := _number(each.value)) is not None]
    if len(numbers) < _RAMP_SAMPLES:
        return False
    *steps, last = (following - each for each, following in pairwise(numbers))
    is_steady = steps[0] != 0 and all(math.isclose(step, steps[0], rel_tol=0.1) for step in steps)
    return is_steady and 0 < last / steps[0] <= 1.1


def _trend_by_itself(
    source: SeriesSource, span: Span, points: int, calendar: Calendar, gap_us: int | None
) -> Trend:
    trend = described(source)
    earlier = nearest_samples(source, (FAR_PAST, span[0]), True, NEIGHBOURS + 1)
    later = nearest_samples(source, (span[1], FAR_FUTURE), False, NEIGHBOURS + 1)
    trend.points = [_point(each, trend.kind) for each in earlier[-1:]]
    runs = [_run(each, trend.kind) for each in earlier]
    if has_more(source, span, points):
        trend.bucket_us = _fitting_us(source, span, points)
        runs += _add_buckets(trend, source, span, replace(calendar, length_us=trend.bucket_us, months=0))
    else:
        samples = nearest_samples(source, span, False, points)
        trend.points += [_point(each, trend.kind) for each in samples]
        runs += [_run(each, trend.kind) for each in samples]
    runs += [_run(each, trend.kind) for each in later]
    if gap_us is None and _is_sent_on_change(source, span, trend.kind):
        gap_us = FAR_FUTURE
    if runs:
        _add_stretches(trend, runs, span, source.found.now, gap_us)
    return trend


def add_figures(trend: Trend, source: SeriesSource, span: Span, report: Report) -> None:
    """Puts the report's first function in place of the points. `report.points` has the bucket chosen."""
    assert report.calendar is not None
    if report.points is not None:
        length_us = _fitting_us(source, span, max(report.points // _POINTS_PER_FIGURE, 1))
        report = replace(report, calendar=replace(report.calendar, length_us=length_us), points=None)
    name = report.names[0]
    if name == "avg" and trend.kind == "text":
        name, report = "last", replace(report, functions=Functions(("last",)))
    figures = series_figures(source, report, span, BUCKETS_MAX)
    if figures is None:
        raise TooManyResults(f"bucket: the range has over {BUCKETS_MAX} of them; choose a longer one")
    if name not in ("first", "last"):
        trend.kind = "number"
    blank = [None] * len(figures.times)
    least, most = (
        figures.cells[each].values() if each in report.names[1:] else blank for each in ("min", "max")
    )
    assert report.calendar is not None
    trend.bucket_us, around = report.calendar.length_us, report.grid.around
    trend.points = [
        ChartPoint(time, around(time)[1], _shown(value, trend.kind), None, _number(low), _number(high))
        for time, value, low, high in zip(
            figures.times.tolist(), figures.cells[name].values(), least, most, strict=True
        )
    ]


def nearest_samples(source: SeriesSource, span: Span, from_end: bool, count: int) -> list[ChartSample]:
    """The span's first or last samples, in order."""
    found: list[ChartSample] = []
    for part in source.found.by_time(source.series, span, lambda info: False, from_end):
        assert isinstance(part, Columns)
        left = count - len(found)
        found = _samples(part[-left:]) + found if from_end else found + _samples(part[:left])
        if len(found) >= count:
            break
    return found


def _samples(part: Columns) -> list[ChartSample]:
    shapes = [msgspec.json.decode(shape) for shape in part.shapes]
    samples = []
    for time, packed, index in zip(
        part.times.tolist(), part.values(), part.shape_indexes.tolist(), strict=True
    ):
        shape, value, fault = shapes[index], unpack(packed), None
        if "deletedAt" in shape:
            value, fault = None, _DELETED
        elif not is_usable(quality := traits.quality_in(shape)):
            fault = _text(quality)
        elif value is None:
            fault = "no value"
        samples.append(ChartSample(time, value, fault, shape))
    return samples


def _fault(sample: ChartSample, kind: Kind) -> str | None:
    if sample.fault is None and _shown(sample.value, kind) is None:
        return f"not a {kind}: {_text(sample.value)}"
    return sample.fault


def _point(sample: ChartSample, kind: Kind) -> ChartPoint:
    fault, quality = _fault(sample, kind), traits.quality_in(sample.shape)
    value = None if fault else _shown(sample.value, kind)
    return ChartPoint(
        sample.time, sample.time, value, value, quality=fault or (_text(quality) if quality else None)
    )


def _run(sample: ChartSample, kind: Kind) -> _SampleRun:
    return _SampleRun(sample.time, sample.time, 0, None, _fault(sample, kind))


def _add_buckets(trend: Trend, source: SeriesSource, span: Span, calendar: Calendar) -> list[_SampleRun]:
    buckets = read_buckets(source, grid_of(calendar), span, _NEEDS)
    assert buckets is not None
    rows, values, runs = buckets.summaries.rows, buckets.summaries.values, []
    is_text = trend.kind == "text"
    fields = ["first_time", "last_time", "count", "numbers", "sum", "min", "max", "held", "holding", "last"]
    for row, last_number in zip(rows[fields].tolist(), numbers_of(rows["last"].copy()).tolist(), strict=True):
        first, last, count, numbers, total, least, most, held_us, holding, last_code = row
        newest = _shown(values.get(last_code, last_number), trend.kind) if count else None
        held = None if holding == NO_VALUE else newest
        fault = None
        if holding == NO_VALUE or held_us < last - first:
            fault = "bad or missing values"
        elif numbers < count and not is_text:
            fault = "values that are no numbers"
        mean = newest if is_text else _number(total / numbers) if numbers else None
        bounds = (None, None) if is_text else (_number(least), _number(most))
        trend.points.append(ChartPoint(first, last, mean, held, *bounds, fault))
        runs.append(_SampleRun(first, last, max(count - 1, 0), fault, fault if held is None else None))
    if runs and runs[-1].fault_after:  # a summary does not say whether that was a deletion
        for each in nearest_samples(source, (runs[-1].last, span[1]), True, 1):
            runs[-1] = runs[-1]._replace(fault_after=_fault(each, trend.kind))
    return runs


def _is_sent_on_change(source: SeriesSource, span: Span, kind: Kind) -> bool:
    """Guesses whether the signal is sent only on change: no value comes twice in a row.

    A noisy measurement never repeats either, so a number must also look like a set-point, which has no
    `observedAt` and moves in equal steps.
    """
    samples = nearest_samples(source, (FAR_PAST, span[1]), True, NEIGHBOURS)
    if any(each.value == following.value for each, following in pairwise(samples)):
        return False
    if kind != "number":
        return True
    numbers = [number for each in samples if (number := _number(each.value)) is not None]
    if len(numbers) < max(len(samples), 3) or any("observedAt" in each.shape for each in samples):
        return False
    # The first may be where it stood before somebody began to turn it.
    steps = [abs(following - each) for each, following in pairwise(numbers[1:])]
    return all(math.isclose(step, steps[0], rel_tol=1e-6) for step in steps)


def _add_stretches(trend: Trend, runs: list[_SampleRun], span: Span, now: int, gap_us: int | None) -> None:
    untils = [each.first for each in runs[1:]] + [max(now, runs[-1].last)]
    intervals: list[float] = []
    places = []
    for run, until in zip(runs, untils, strict=True):
        intervals += [(run.last - run.first) / max(run.intervals, 1)] * min(run.intervals, NEIGHBOURS)
        places.append(len(intervals))
        intervals.append(until - run.last)
    lengths = np.array(intervals, np.float64)
    are_gaps = (are_outages(lengths) if gap_us is None else lengths > gap_us)[places].tolist()

    def add_fault(start: int, end: int, reason: str) -> None:
        if end < span[0] or start >= span[1]:
            return
        last = trend.faults[-1] if trend.faults else None
        if last is not None and last.reason == reason and last.end >= start:
            start = trend.faults.pop().start
        trend.faults.append(FaultSpan(start, end, reason))

    for run, until, is_gap in zip(runs, untils, are_gaps, strict=True):
        if run.fault_within:
            add_fault(run.first, run.last, run.fault_within)
        if run.fault_after not in (None, _DELETED):
            add_fault(run.last, until, str(run.fault_after))
        elif (is_gap or run.fault_after) and until > span[0] and run.last < span[1]:
            trend.gaps.append((run.last + (0 if run.fault_after else gap_us or 0), until))


def _fitting_us(source: SeriesSource, span: Span, points: int) -> int:
    return round_bucket_us(max((span[1] - span[0]) // points + 1, resolution_us([source], span)))


def _shown(value: Any, kind: Kind) -> Any:
    if value is None:
        return None
    return _text(value) if kind == "text" else _number(int(value) if isinstance(value, bool) else value)


def _number(value: Any) -> float | None:
    """Text that spells a number is that number, as in an aggregate."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return (number if isinstance(value, str) else value) if math.isfinite(number) else None


def _text(value: Any) -> str:
    return (value if isinstance(value, str) else msgspec.json.encode(value).decode())[:TEXT_CHARS_MAX]
