"""The parameters of `/twins/history`, and what they ask of history."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated, Final, Literal
from zoneinfo import ZoneInfo

from msgspec import Meta, field

from headrace.api.management.framework import Input, shown
from headrace.api.management.twins import Types
from headrace.core import functions
from headrace.core.calendars import (
    DAY_US,
    Calendar,
    instant_of_wall_time,
    parse_calendar,
    parse_offset_us,
    parse_zone,
)
from headrace.core.settings import duration_ms
from headrace.twins.history.report import Combination, Fill, Report
from headrace.twins.history.window import FAR_FUTURE, FAR_PAST, TemporalQuery
from headrace.wires.http.errors import HttpError

_BUCKET_US_MAX: Final = 3653 * DAY_US
_EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)

Moment = Annotated[str, Meta(description="RFC 3339, a date, Unix milliseconds, `now` or `now-1h`.")]


class ExportQuery(Input):
    entity: Annotated[list[str], Meta(max_length=1000, description="An id. Repeat it for more.")] = []
    type: Types = ""
    q: Annotated[str, Meta(description="An NGSI-LD query that the twins must match now.")] = ""
    attribute: Annotated[list[str], Meta(description="Repeat it for more. By default all.")] = []
    start: Moment = field(name="from", default="")
    to: Moment = ""
    bucket: Annotated[
        str, Meta(description="Such as `5m`, `1d`, `1w` or `1mo`. Without one, a row is a sample.")
    ] = ""
    timezone: Annotated[str, Meta(max_length=100, description=functions.TIMEZONE_HELP)] = ""
    offset: Annotated[str, Meta(max_length=40, description=functions.OFFSET_HELP)] = ""
    fn: Annotated[str, Meta(max_length=400, description=f"For buckets, a list of {functions.FN_HELP}")] = (
        "avg"
    )
    max_gap: Annotated[str, Meta(description=functions.MAX_GAP_HELP)] = ""
    rollover: Annotated[float | None, Meta(description=functions.ROLLOVER_HELP)] = None
    state: Annotated[str | None, Meta(description=functions.STATE_HELP)] = None
    unit: Annotated[str, Meta(description=functions.UNIT_HELP)] = ""
    quality: Annotated[
        Literal["usable", "all"], Meta(description="`all` has buckets count BAD and STALE samples too.")
    ] = "usable"
    fill: Annotated[Fill, Meta(description="What a bucket without a sample gets.")] = "none"
    combine: Annotated[
        Combination | None, Meta(description="Makes one series of each attribute, across the entities.")
    ] = None
    layout: Annotated[
        Literal["long", "wide"],
        Meta(description="`wide` has a row for each time, and a column for each signal."),
    ] = "long"
    format: Literal["json", "csv", "arrow"] = "json"


class HistoryQuery(ExportQuery):
    points: Annotated[
        Annotated[int, Meta(ge=1, le=100_000)] | None,
        Meta(description="Instead of `bucket`: choose one if a series would have more rows than this."),
    ] = None
    last: Annotated[
        Annotated[int, Meta(ge=1, le=100_000)] | None, Meta(description="Only each series' newest samples.")
    ] = None


def interpreted(
    query: ExportQuery, now_us: int, points: int | None = None, last: int | None = None
) -> tuple[TemporalQuery, Report]:
    try:
        report = _report(query, points)
    except ValueError as error:
        raise HttpError(400, str(error)) from None
    if points is not None and (query.bucket or last):
        raise HttpError(400, "give either points, or bucket and last")
    if last and (report.carries or report.has_empty_buckets):
        raise HttpError(400, "last: it goes with neither fill nor a function that carries a value")
    start = instant("from", query.start, now_us, report.zone) if query.start else FAR_PAST
    end = instant("to", query.to, now_us, report.zone) if query.to else FAR_FUTURE
    if end < start:
        raise HttpError(400, f"to: {shown(query.to)} is earlier than from, {shown(query.start)}")
    if not query.to and query.start.startswith("now") and report.has_empty_buckets:
        end = now_us
    return TemporalQuery(None, start, end, last_n=last, every_quality=query.quality == "all"), report


def _report(query: ExportQuery, points: int | None) -> Report:
    """Raises `ValueError`."""
    zone, offset_us, is_wide = (
        parse_zone(query.timezone),
        parse_offset_us(query.offset),
        query.layout == "wide",
    )
    names = [name.strip() for name in query.fn.split(",")]
    if not is_wide and set(names).intersection(functions.CARRYING):
        names.append("coverage")
    state = None if query.state is None else {"true": True, "false": False}.get(query.state, query.state)
    chosen = functions.parse_functions(names, query.max_gap, query.rollover, state, query.unit or None)
    calendar = None if points is None else Calendar(DAY_US, 0, offset_us, zone)
    if query.bucket:
        try:
            calendar = parse_calendar(query.bucket[:40], query.timezone, query.offset)
        except ValueError as error:
            raise ValueError(f"bucket: {error}") from None
        if not 0 < calendar.length_us <= _BUCKET_US_MAX:
            raise ValueError("bucket: it must be from 1ms to 10y")
    if calendar is None:
        if query.combine or chosen.carries or offset_us:
            raise ValueError(
                f"{'combine' if query.combine else 'offset' if offset_us else 'fn'}: it needs a bucket"
            )
        if query.fill != "none" and not is_wide:
            raise ValueError("fill: it needs a bucket, or layout=wide")
    if query.combine and chosen.has("timeInState") and state is None:
        raise ValueError("combine: timeInState needs a state, so that it gives a number")
    return Report(calendar, chosen, query.fill, query.combine, is_wide, points, zone)


def instant(name: str, text: str, now_us: int, zone: ZoneInfo | None = None) -> int:
    if text == "now":
        return now_us
    if text.startswith("now-"):
        try:
            return max(now_us - duration_ms(text[4:44]) * 1000, FAR_PAST)
        except ValueError as error:
            raise HttpError(400, f"{name}: {error}") from None
    if re.fullmatch(r"-?[0-9]{1,15}", text):
        return int(text) * 1000
    try:
        moment = datetime.fromisoformat(re.sub(r"(T\S+) (\d\d:?\d\d)$", r"\1+\2", text))  # an unescaped +
    except ValueError:
        raise HttpError(
            400, f"{name}: {shown(text)} is not RFC 3339, Unix milliseconds or like now-1h"
        ) from None
    since_us = (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
    return since_us if moment.tzinfo else instant_of_wall_time(zone, since_us)
