"""The temporal query language (4.11), with `lastN` and the parameters of an aggregation (4.5.19)."""

import calendar
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Final

from headrace.twins.model.errors import BadRequestData, quoted
from headrace.twins.model.times import parse_duration_us, parse_instant
from headrace.twins.query.time_range import TIME_PROPERTIES

METHODS: Final = ("totalCount", "distinctCount", "sum", "avg", "min", "max", "stddev", "sumsq")
PARAMETERS: Final = frozenset(
    {
        "timerel",
        "timeAt",
        "endTimeAt",
        "timeproperty",
        "lastN",
        "aggrMethods",
        "aggrPeriodDuration",
        "quality",
    }
)

# With no time property named, an instance that was never observed stands at the time of its recording.
ANY_TIME: Final = ""
FAR_PAST: Final = -(2**60)
FAR_FUTURE: Final = 2**60

_LAST_INSTANT: Final = parse_instant("9999-12-31T23:59:59.999999Z")
_CALENDAR_PART: Final = re.compile(r"P(?:(\d+)Y)?(?:(\d+)M)?(.*)")
_EPOCH: Final = datetime(1970, 1, 1)
_MEAN_MONTH_US: Final = 2_629_746_000_000


@dataclass(frozen=True)
class CalendarPeriod:
    """A length of time in which months are those of the calendar."""

    months: int
    microseconds: int

    def around(self, origin: int, time: int) -> tuple[int, int]:
        """The bounds of the period that holds `time`, when one of them starts at `origin`."""
        index = (time - origin) // (self.months * _MEAN_MONTH_US + self.microseconds)
        while self._start(origin, index) > time:
            index -= 1
        while (end := self._start(origin, index + 1)) <= time:
            index += 1
        return self._start(origin, index), end

    def _start(self, origin: int, index: int) -> int:
        if self.months:
            moment = _EPOCH + timedelta(microseconds=origin)
            year, month = divmod(moment.year * 12 + moment.month - 1 + self.months * index, 12)
            if not 1 <= year <= 9999:
                return FAR_PAST if index < 0 else FAR_FUTURE
            day = min(moment.day, calendar.monthrange(year, month + 1)[1])
            origin = (moment.replace(year, month + 1, day) - _EPOCH) // timedelta(microseconds=1)
        return origin + self.microseconds * index


@dataclass(frozen=True)
class TemporalQuery:
    relation: str | None = None
    start: int = FAR_PAST  # included
    end: int = FAR_FUTURE  # excluded
    time_property: str = ANY_TIME
    last_n: int | None = None
    methods: tuple[str, ...] = ()
    period: CalendarPeriod | None = None  # None is the whole range
    every_quality: bool = False  # aggregates count BAD and STALE samples too


def clamped_instant(instant: int) -> int:
    """Limits an instant to the year 9999, since a period may end after the last DateTime."""
    return min(instant, _LAST_INSTANT)


def parse_temporal_query(members: Mapping[str, Any]) -> TemporalQuery:
    """From the parameters of a URL, or from a `temporalQ` object (5.2.21)."""
    if not isinstance(members, Mapping):
        raise BadRequestData(f"temporalQ: expected an object, got {quoted(members)}")
    relation, time_property = members.get("timerel"), members.get("timeproperty")
    start, end = _bounds(relation, members)
    if time_property is not None and time_property not in TIME_PROPERTIES:
        raise BadRequestData(f"timeproperty: {quoted(time_property)} is none of {', '.join(TIME_PROPERTIES)}")
    if (quality := members.get("quality", "usable")) not in ("usable", "all"):
        raise BadRequestData(f"quality: {quoted(quality)} is neither usable nor all")
    return TemporalQuery(
        relation,
        start,
        end,
        time_property or ("observedAt" if relation else ANY_TIME),
        _last_n(members.get("lastN")),
        _methods(members.get("aggrMethods")),
        _period(members.get("aggrPeriodDuration")),
        quality == "all",
    )


def _bounds(relation: object, members: Mapping[str, Any]) -> tuple[int, int]:
    def instant(member: str) -> int:
        if member not in members:
            raise BadRequestData(f"{member} is missing; timerel={relation} needs it")
        return parse_instant(members[member], member)

    if relation is None:
        if "timeAt" in members or "endTimeAt" in members:
            raise BadRequestData("timerel is missing; write before, after or between")
        return FAR_PAST, FAR_FUTURE
    if relation == "before":
        return FAR_PAST, instant("timeAt")
    if relation == "after":
        return instant("timeAt"), FAR_FUTURE
    if relation != "between":
        raise BadRequestData(f"timerel: {quoted(relation)} is none of before, after, between")
    start, end = instant("timeAt"), instant("endTimeAt")
    if end < start:
        raise BadRequestData("endTimeAt is earlier than timeAt")
    return start, end


def _last_n(written: object) -> int | None:
    if written is None:
        return None
    is_digits = isinstance(written, str) and written.isascii() and written.isdigit() and len(written) < 19
    number = int(str(written)) if is_digits else written
    if type(number) is not int or not 0 < number < 2**62:
        raise BadRequestData(f"lastN: {quoted(written)} is not a whole number above 0, of at most 18 digits")
    return number


def _methods(written: object) -> tuple[str, ...]:
    if written is None:
        return ()
    names = [name.strip() for name in written.split(",")] if isinstance(written, str) else written
    if not isinstance(names, list) or not names or any(name not in METHODS for name in names):
        raise BadRequestData(f"aggrMethods: {quoted(written)} is not a list out of {', '.join(METHODS)}")
    return tuple(dict.fromkeys(names))


def _period(written: object) -> CalendarPeriod | None:
    if written is None or not parse_duration_us(written, "aggrPeriodDuration"):
        return None
    parts = _CALENDAR_PART.fullmatch(str(written))
    assert parts is not None
    years, months, rest = parts.groups()
    microseconds = parse_duration_us(f"P{rest}", "aggrPeriodDuration") if rest else 0
    return CalendarPeriod(int(years or 0) * 12 + int(months or 0), microseconds)
