"""Signals as a chart draws them: on one range, with their gaps, bad stretches and alarms."""

from collections.abc import Iterator
from typing import Annotated, Any, Final

from msgspec import Meta, field

from headrace.api.management.framework import Input, ManagementApi, ManagementCall, View, shown
from headrace.api.management.history_query import ExportQuery, Moment, interpreted
from headrace.api.management.paging import Listing, Page, page
from headrace.api.management.twins import twin_call
from headrace.core import functions
from headrace.core.calendars import HOUR_US, format_length
from headrace.twins.alarms.entity import TYPE, alarm_of
from headrace.twins.alarms.life_cycle import Alarm
from headrace.twins.facade import Twins
from headrace.twins.history.buckets import SeriesSource
from headrace.twins.history.report import Report
from headrace.twins.history.report_plan import extent, limited, sources_of
from headrace.twins.history.scan import Span
from headrace.twins.history.selection import MatchedEntity
from headrace.twins.history.trend import Kind, add_figures, described, nearest_samples, trend_of
from headrace.twins.history.window import FAR_FUTURE, FAR_PAST, TemporalQuery
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.query.documents import read_parameters
from headrace.twins.query.entity_query import EntityQuery, Selector
from headrace.twins.query.q import Term
from headrace.twins.write.names import attribute_name
from headrace.wires.http.errors import HttpError

SIGNALS_MAX: Final = 12
SERIES_MAX: Final = 48
ALARMS_MAX: Final = 100
ALARM_CHANGES_MAX: Final = 1000

_ALL_TIME: Final = TemporalQuery(None, FAR_PAST, FAR_FUTURE)
_STATE: Final = CORE.expand("state")

Milliseconds = Annotated[float, Meta(description="Unix milliseconds.")]


class TrendQuery(Input):
    signal: Annotated[
        list[str], Meta(max_length=SIGNALS_MAX, description="`ENTITY|ATTRIBUTE`. Repeat it for more.")
    ] = []
    start: Moment = field(name="from", default="")
    to: Moment = ""
    points: Annotated[int, Meta(ge=1, le=2000, description="About the most points of a series.")] = 600
    fn: Annotated[str, Meta(max_length=40, description=f"One of {functions.FN_HELP}")] = ""
    bucket: Annotated[str, Meta(description="Such as `5m` or `1d`. By default `points` chooses it.")] = ""
    timezone: Annotated[str, Meta(max_length=100, description=functions.TIMEZONE_HELP)] = ""
    offset: Annotated[str, Meta(max_length=40, description=functions.OFFSET_HELP)] = ""
    max_gap: Annotated[
        str, Meta(description="A longer silence is a gap. By default the signal's own rate decides.")
    ] = ""
    rollover: Annotated[float | None, Meta(description=functions.ROLLOVER_HELP)] = None
    state: Annotated[str | None, Meta(description=functions.STATE_HELP)] = None
    unit: Annotated[str, Meta(description=functions.UNIT_HELP)] = ""


class SignalSearch(Listing):
    entity: Annotated[str, Meta(description="The twin's id. It may have been deleted.")] = ""


class SignalRow(View):
    attribute: str
    label: str
    kind: Kind
    unit: str | None


class TrendPoint(View, omit_defaults=True):
    """A sample, or a bucket until `end`. `held` is the value from there until the next point."""

    time: Milliseconds
    end: Milliseconds
    value: Any
    held: Any = None
    min: float | None = None
    max: float | None = None
    quality: str | None = None


class Period(View, omit_defaults=True):
    start: Milliseconds
    end: Milliseconds
    reason: str = ""


class TrendSeries(View):
    """`signal` is as it was asked for. Without a `bucket`, the points are samples."""

    signal: str
    entity: str
    attribute: str
    dataset_id: str | None
    label: str
    unit: str | None
    kind: Kind
    bucket: str | None
    points: list[TrendPoint]
    gaps: list[Period]
    bad: list[Period]


class TrendAlarm(View):
    """`message` and `limit` are those of its last activation. With no `attribute`, it is the twin's."""

    id: str
    twin: str
    attribute: str | None
    name: str
    severity: str
    message: str
    limit: Any
    active: list[Period]


class Trends(View):
    start: Milliseconds = field(name="from")
    to: Milliseconds
    now: Milliseconds
    series: list[TrendSeries]
    alarms: list[TrendAlarm]


def add_trends(api: ManagementApi, twins: Twins) -> None:
    @api.route("GET", "/twins/signals")
    async def list_signals(call: ManagementCall, query: SignalSearch) -> Page[SignalRow]:
        """The attributes of which a twin has history."""
        if not query.entity:
            raise HttpError(400, "entity: give a twin's id")

        def read(matches: Iterator[MatchedEntity]) -> list[SignalRow]:
            rows = {}
            for source in limited(sources_of(matches, frozenset(), _ALL_TIME)):
                if (name := CORE.compact(source.series.name)) not in rows:
                    about = described(source)
                    rows[name] = SignalRow(name, about.label, about.kind, about.unit)
            return list(rows.values())

        wanted = EntityQuery([Selector(ids=[query.entity])])
        rows = await twins.history.read_matches(twin_call(call), wanted, _ALL_TIME, read)
        return page(rows, query, "label", "attribute")

    @api.route("GET", "/twins/trend")
    async def get_trend(call: ManagementCall, query: TrendQuery) -> Trends:
        """Signals on one range, each with its gaps and bad stretches, and the alarms of their twins."""
        signals, now_us = _signals(query), twins.gate.clock.now_ms() * 1000
        window, report = _interpreted(query, now_us)
        entities = list(dict.fromkeys(entity for entity, _ in signals.values()))
        alarms = await _alarms_of(twins, call, entities)

        def read(matches: Iterator[MatchedEntity]) -> Trends:
            found = {each.record.id: each for each in matches}
            chosen = [
                (signal, source)
                for signal, (entity, names) in signals.items()
                if entity in found
                for source in sources_of([found[entity]], names, _ALL_TIME)
            ]
            if len(chosen) > SERIES_MAX:
                raise HttpError(400, f"signal: with their datasets, these are over {SERIES_MAX} series")
            span = _closed([source for _, source in chosen], window, query, now_us)
            series = [_series(signal, source, span, report, query) for signal, source in chosen]
            active = (_alarm(each, found, span, now_us) for each in alarms if each.id in found)
            return Trends(span[0] / 1000, span[1] / 1000, now_us / 1000, series, list(active))

        wanted = EntityQuery([Selector(ids=[*entities, *(each.id for each in alarms)])])
        return await twins.history.read_matches(twin_call(call), wanted, _ALL_TIME, read)


def _signals(query: TrendQuery) -> dict[str, tuple[str, frozenset[str]]]:
    """The entity of each, and the names that its attribute may have."""
    signals = {}
    for signal in query.signal or [""]:
        entity, _, name = signal.partition("|")
        if not entity or not name:
            raise HttpError(400, f"signal: {shown(signal)} is not ENTITY|ATTRIBUTE")
        signals[signal] = entity, _spellings(name)
    return signals


def _spellings(name: str) -> frozenset[str]:
    return frozenset(map(CORE.expand, (name, attribute_name(name))))


def _interpreted(query: TrendQuery, now_us: int) -> tuple[TemporalQuery, Report]:
    if "," in query.fn:
        raise HttpError(400, "fn: a trend shows one function")
    if query.fn == "timeInState" and query.state is None:
        raise HttpError(400, "state: timeInState needs one, so that it gives a number")
    asked = ExportQuery(
        start=query.start,
        to=query.to,
        bucket=query.bucket,
        timezone=query.timezone,
        offset=query.offset,
        fn=query.fn or "avg,min,max",
        max_gap=query.max_gap,
        rollover=query.rollover,
        state=query.state,
        unit=query.unit,
    )
    return interpreted(asked, now_us, None if query.bucket else query.points)


def _closed(sources: list[SeriesSource], window: TemporalQuery, query: TrendQuery, now_us: int) -> Span:
    """Without `from` the range is that of the samples. With only `from`, it runs until now."""
    start, end = window.start, window.end
    if query.start and query.to:
        return start, max(end, start + 1000)
    first, last = extent(sources, (start, end)) or (min(end, now_us) - HOUR_US, now_us)
    if query.start:
        return start, max(now_us + 1000, start + 1000)
    end = end if query.to else last + 1000
    return min(first, end - 60_000_000), end


def _series(signal: str, source: SeriesSource, span: Span, report: Report, query: TrendQuery) -> TrendSeries:
    assert report.calendar is not None
    gap_us = report.functions.gap_max_us if query.max_gap else None
    trend = trend_of(source, span, query.points, report.calendar, gap_us)
    if query.fn or query.bucket:
        add_figures(trend, source, span, report)
    return TrendSeries(
        signal,
        source.found.record.id,
        CORE.compact(source.series.name),
        source.series.dataset_id,
        trend.label,
        trend.unit,
        trend.kind,
        query.bucket.strip() or (format_length(trend.bucket_us) if trend.bucket_us else None),
        [TrendPoint(each.time / 1000, each.end / 1000, *each[2:]) for each in trend.points],
        [Period(start / 1000, end / 1000) for start, end in trend.gaps],
        [Period(each.start / 1000, each.end / 1000, each.reason) for each in trend.faults],
    )


async def _alarms_of(twins: Twins, call: ManagementCall, entities: list[str]) -> list[Alarm]:
    if not call.may_manage("read", "alarms"):
        return []
    wanted = read_parameters({"type": TYPE, "orderBy": "raisedAt;desc"}, CORE)
    wanted.q, wanted.limit = Term([], [CORE.expand("twin")], None, [], "==", list(entities)), ALARMS_MAX
    found = await twins.local.query(twin_call(call), wanted)
    return [alarm for each in found.entities if (alarm := alarm_of(call.namespace, each)) is not None]


def _attribute_of(alarm: Alarm, twin: MatchedEntity | None) -> str | None:
    """A route names a nested value by its whole path, or by its last step."""
    if alarm.signal and twin is not None:
        for name in filter(None, (alarm.signal, alarm.signal.rpartition(".")[2])):
            for source in sources_of([twin], _spellings(name), _ALL_TIME):
                return CORE.compact(source.series.name)
    return None


def _alarm(alarm: Alarm, found: dict[str, MatchedEntity], span: Span, now_us: int) -> TrendAlarm:
    active: list[Period] = []
    for source in sources_of([found[alarm.id]], frozenset({_STATE}), _ALL_TIME):
        changes = nearest_samples(source, span, True, ALARM_CHANGES_MAX)
        if len(changes) < ALARM_CHANGES_MAX:
            changes = nearest_samples(source, (FAR_PAST, span[0]), True, 1) + changes
        following = nearest_samples(source, (span[1], FAR_FUTURE), False, 1)
        ends = [*(each.time for each in changes[1:] + following), now_us]
        active += [
            Period(change.time / 1000, max(end, change.time) / 1000)
            for change, end in zip(changes, ends, strict=False)
            if change.value == "active"
        ]
    attribute = _attribute_of(alarm, found.get(alarm.twin))
    return TrendAlarm(
        alarm.id, alarm.twin, attribute, alarm.name, alarm.severity, alarm.message, alarm.limit, active
    )
