"""What `/api/v1/twins/history` asks of each series, and the figures of one."""

from dataclasses import dataclass
from typing import Final, Literal, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from headrace.core.calendars import Calendar
from headrace.core.functions import PLAIN, Functions
from headrace.core.holds import NO_VALUE, STATES_MAX, state_code
from headrace.twins.history.buckets import Buckets, SeriesSource, read_buckets
from headrace.twins.history.carrying import CarriedValues
from headrace.twins.history.cells import NO_CELL, Cells, joined_cells, number_cells
from headrace.twins.history.columns import Array
from headrace.twins.history.figures import own_figures, percentiles
from headrace.twins.history.grid import BucketGrid, grid_of, single_bucket
from headrace.twins.history.scan import Span
from headrace.twins.history.summaries import NO_SUMMARIES, SummaryOptions, joined
from headrace.twins.history.window import FAR_FUTURE, FAR_PAST

Fill = Literal["none", "null", "previous", "linear"]
Combination = Literal["sum", "avg", "min", "max", "count"]

VALUE: Final = "value"  # in place of a function, where rows are samples

_EACH_INSTANT: Final = grid_of(Calendar(1))
_AVERAGE: Final = Functions(("avg",))
_AMOUNTS: Final = ("count", "sum")  # filling them in would add to a total


@dataclass(frozen=True)
class Report:
    calendar: Calendar | None = None  # None where rows are samples
    functions: Functions = _AVERAGE
    fill: Fill = "none"
    combine: Combination | None = None
    is_wide: bool = False
    points: int | None = None  # the calendar's length is to be chosen, for about that many rows of a series
    zone: ZoneInfo | None = None  # in which times are shown

    @property
    def carries(self) -> bool:
        """Whether a bucket depends on samples outside it."""
        return self.fill in ("previous", "linear") or (self.calendar is not None and self.functions.carries)

    @property
    def has_empty_buckets(self) -> bool:
        return self.calendar is not None and (self.carries or self.fill != "none")

    @property
    def names(self) -> tuple[str, ...]:
        return (VALUE,) if self.calendar is None else self.functions.names

    @property
    def grid(self) -> BucketGrid:
        return _EACH_INSTANT if self.calendar is None else grid_of(self.calendar)

    @property
    def needs(self) -> SummaryOptions:
        functions = self.functions
        has_ends = self.calendar is None or functions.has("first", "last")
        return SummaryOptions(
            spread=functions.has("stddev"),
            holds=self.carries,
            steps=has_ends or functions.has("increase", "changes"),
            values=has_ends,
            states=STATES_MAX * functions.has("timeInState"),
            only_state=None if functions.state is None else state_code(functions.state),
            gap_max_us=functions.gap_max_us,
            rollover=functions.rollover,
        )


SAMPLES: Final = Report()


class SeriesFigures(NamedTuple):
    """One series' results: the start of each bucket, and a column of cells for each function."""

    times: Array
    cells: dict[str, Cells]
    resolution_us: int  # the widest bucket of a tier that it read, or 0

    def at(self, rows: Array) -> "SeriesFigures":
        cells = {name: each.at(rows) for name, each in self.cells.items()}
        return SeriesFigures(self.times[rows], cells, self.resolution_us)


def series_figures(source: SeriesSource, report: Report, span: Span, rows_max: float) -> SeriesFigures | None:
    """None if they are over `rows_max`. With empty buckets, the span must have both its ends."""
    buckets = read_buckets(source, report.grid, span, report.needs, rows_max)
    if buckets is None:
        return None
    is_counted = buckets.summaries.rows["count"] > 0
    if not report.has_empty_buckets:
        own = SeriesFigures(buckets.starts, _own_cells(buckets, report), buckets.coarse.width_us)
        return own if is_counted.all() else own.at(is_counted)
    before = earlier_buckets(buckets, report)
    bounds = report.grid.within(*_shown_spans(buckets, before, report, span), rows_max)
    if bounds is None:
        return None
    starts, (since, until) = bounds[0], map(buckets.coarse.ceiling, bounds)
    lengths, since, until = until - since, since.clip(*buckets.span), until.clip(*buckets.span)
    figures, is_held = spread(buckets, before, report, starts, (since, until, lengths))
    is_shown = since < until  # a bucket within one of a tier has no time of its own
    if report.fill == "none":
        is_held[starts.searchsorted(buckets.starts[is_counted])] = True
        is_shown &= is_held
    return None if is_shown.sum() > rows_max else figures.at(is_shown)


def _shown_spans(buckets: Buckets, before: Buckets | None, report: Report, span: Span) -> tuple[Array, Array]:
    """With a fill the whole span. Without one, each bucket with an instance and those that it holds into."""
    first = report.grid.around(span[0])[0]
    if report.fill != "none":
        return np.array([first]), np.array([span[1] if span[0] < span[1] else first])
    lows, rows = buckets.starts, buckets.summaries.rows
    reaches = np.where(rows["holding"] == NO_VALUE, 0, report.functions.gap_max_us) + rows["last_time"]
    reaches = np.maximum(np.minimum(reaches, span[1]), lows + 1)
    if before is not None and len(earlier := before.summaries.rows) and earlier["holding"][-1] != NO_VALUE:
        reach = min(int(earlier["last_time"][-1]) + report.functions.gap_max_us, span[1])
        lows, reaches = np.append(first, lows), np.append(reach, reaches)
    return lows, np.minimum(reaches, np.append(lows[1:], FAR_FUTURE)[: len(lows)])


def spread(
    buckets: Buckets,
    before: Buckets | None,
    report: Report,
    starts: Array,
    extents: tuple[Array, Array, Array],
) -> tuple[SeriesFigures, Array]:
    """The figures for all of `starts`, empty buckets included, and whether a value holds at each start.

    `extents` are where the part of each that is in the range begins and ends, and its whole length.
    """
    since, until, lengths = extents
    places, own = starts.searchsorted(buckets.starts), _own_cells(buckets, report)
    cells = {name: each.placed(places, len(starts)) for name, each in own.items()}
    if "count" in cells:
        cells["count"] = number_cells(np.nan_to_num(cells["count"].numbers), True)
    is_held = np.zeros(len(starts), np.bool_)
    if report.carries:
        summaries = joined([NO_SUMMARIES if before is None else before.summaries, buckets.summaries])
        carried = CarriedValues(
            summaries, places, since, np.minimum(until, _horizon(buckets)), report.functions
        )
        is_held = carried.holds_at_start
        if report.fill in ("previous", "linear"):
            cells |= _filled(buckets, before, report, starts, own, is_held)
        if report.calendar is not None:
            cells |= carried.figures(lengths)
    return SeriesFigures(
        starts, {name: cells[name] for name in report.names}, buckets.coarse.width_us
    ), is_held


@np.errstate(all="ignore")
def _own_cells(buckets: Buckets, report: Report) -> dict[str, Cells]:
    counts = buckets.summaries.rows["numbers"]
    if report.calendar is None:
        both = own_figures(buckets, ["last", "avg"] if buckets.coarse.width_us else ["last"])
        rows = np.arange(len(counts)) + len(counts) * (buckets.is_coarse() & (counts > 0))
        return {VALUE: joined_cells(list(both.values())).at(rows)}
    methods = {"totalCount" if name == "count" else name: name for name in report.names if name in PLAIN}
    cells = {methods[method]: each for method, each in own_figures(buckets, methods).items()}
    if (spreads := cells.get("stddev")) is not None:  # of a sample, as in a route
        numbers = spreads.numbers if spreads.objects is None else np.array(spreads.values(), np.float64)
        cells["stddev"] = number_cells(np.where(counts > 1, numbers * np.sqrt(counts / (counts - 1)), np.nan))
    return cells | percentiles(buckets, report.functions.ranks)


def earlier_buckets(buckets: Buckets, report: Report) -> Buckets | None:
    """The buckets from the last usable sample before the span. For a fill, from the start of its bucket."""
    if not report.carries:
        return None
    source, start = buckets.source, buckets.span[0]
    time = source.outermost((FAR_PAST, start), True, "numbers") if report.functions.has("increase") else None
    if time is None and (time := source.outermost((FAR_PAST, start), True)) is None:
        return None
    if report.fill in ("previous", "linear"):
        return read_buckets(source, report.grid, (report.grid.around(time)[0], start), report.needs)
    return read_buckets(source, single_bucket(time), (time, start), report.needs)


def _after(buckets: Buckets, report: Report) -> Buckets | None:
    time = buckets.source.outermost((buckets.span[1], FAR_FUTURE), False)
    if time is None:
        return None
    span = max(buckets.span[1], report.grid.around(time)[0]), report.grid.around(time)[1]
    return read_buckets(buckets.source, report.grid, span, report.needs)


def _horizon(buckets: Buckets) -> int:
    """The newest value holds until now, and no further."""
    now, end = buckets.source.found.now, buckets.span[1]
    if end <= now or buckets.source.outermost((end, FAR_FUTURE), False) is not None:
        return end
    return max(now, int(buckets.summaries.rows["last_time"].max(initial=now)))


@np.errstate(all="ignore")
def _filled(
    buckets: Buckets,
    before: Buckets | None,
    report: Report,
    starts: Array,
    own: dict[str, Cells],
    is_held: Array,
) -> dict[str, Cells]:
    """A bucket without a sample takes its figures from its nearest neighbours that have one."""
    after = _after(buckets, report) if report.fill == "linear" else None
    parts = [each for each in (before, buckets, after) if each is not None]
    every = [own if part is buckets else _own_cells(part, report) for part in parts]
    rows = np.concatenate([part.summaries.rows["count"] for part in parts]).nonzero()[0]
    times = np.concatenate([part.starts for part in parts])[rows]
    is_own = np.isin(starts, buckets.starts[buckets.summaries.rows["count"] > 0])
    earlier = times.searchsorted(starts, "right") - 1
    if after is not None and len(after.starts):  # the span may end within that bucket
        earlier = np.minimum(earlier, len(times) - 2)
    earlier[~(is_own | is_held)] = -1
    found = {}
    for name in own.keys() - _AMOUNTS:
        known = joined_cells([joined_cells([each[name] for each in every]).at(rows), NO_CELL])
        found[name] = cells = known.at(earlier)
        if report.fill == "linear":
            gaps = ~is_own & (earlier >= 0) & ~np.isnan(cells.numbers)
            low, padded = earlier[gaps], np.append(times, FAR_FUTURE)
            shares = (starts[gaps] - padded[low]) / (padded[low + 1] - padded[low])
            cells.numbers[gaps] += (known.numbers[low + 1] - known.numbers[low]) * shares
            cells.is_whole[gaps] = False
            if cells.objects is not None:
                cells.objects[gaps] = None
    return found
