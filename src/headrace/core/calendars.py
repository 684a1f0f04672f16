"""Where buckets of time begin and end. Windows in routes and buckets of history both take it from here.

Times are microseconds since the Unix epoch. A *wall time* is the same count, as a zone's clocks show it.
"""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from typing import Final
from zoneinfo import ZoneInfo

from headrace.core.settings import duration_ms

HOUR_US: Final = 3_600_000_000
DAY_US: Final = 24 * HOUR_US

_LONG_LENGTH: Final = re.compile(r"(\d{1,4}) ?(w|mo|y)", re.ASCII)
_UNITS_US: Final = (("d", DAY_US), ("h", HOUR_US), ("m", 60_000_000), ("s", 1_000_000), ("ms", 1000))
_EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND: Final = timedelta(microseconds=1)
_FIRST_MONDAY_US: Final = 4 * DAY_US
_MEAN_MONTH_US: Final = 2_629_746_000_000
_DAYS_IN_400_YEARS: Final = 146_097
_ZONE_STEP_US: Final = HOUR_US // 4  # every zone in use is a multiple of this away from UTC
_ZONED_FROM_US: Final = (datetime(1, 1, 3, tzinfo=UTC) - _EPOCH) // _MICROSECOND
_ZONED_UNTIL_US: Final = (datetime(9999, 12, 29, tzinfo=UTC) - _EPOCH) // _MICROSECOND


@dataclass(frozen=True)
class Calendar:
    """Buckets that follow each other without a gap. Each holds its start and not its end.

    Those of up to an hour keep their length when the clocks change. Longer ones keep their wall times.
    """

    length_us: int  # of a mean month, for each of `months`
    months: int = 0
    offset_us: int = 0
    zone: ZoneInfo | None = None

    @property
    def is_even(self) -> bool:
        """Whether all buckets are alike, so that they begin at multiples of the length from the offset."""
        return not self.months and (self.zone is None or _ZONE_STEP_US % self.length_us == 0)

    def around(self, time_us: int) -> tuple[int, int]:
        """The start and the end of the bucket that holds the time."""
        if self.is_even:
            start = time_us - (time_us - self.offset_us) % self.length_us
            return start, start + self.length_us
        if self.length_us <= HOUR_US:
            return self._short_around(time_us)
        index = (time_us - self.offset_us) // self.length_us
        while (start := _edge(self, index)) > time_us:
            index -= 1
        while (end := _edge(self, index + 1)) <= time_us:
            index, start = index + 1, end
        return start, end

    def _short_around(self, time_us: int) -> tuple[int, int]:
        """For buckets of up to an hour. A clock change that shifts the edges, such as by 30 minutes, is an
        edge.
        """

        def phase(at_us: int) -> int:
            return (self.offset_us - utc_offset_us(self.zone, at_us)) % self.length_us

        def furthest_alike(limit_us: int) -> int:
            if phase(limit_us) == own:
                return limit_us
            alike_us = time_us
            while abs(limit_us - alike_us) > 1:
                middle = (alike_us + limit_us) // 2
                alike_us, limit_us = (middle, limit_us) if phase(middle) == own else (alike_us, middle)
            return alike_us

        own = phase(time_us)
        start = time_us - (time_us - own) % self.length_us
        return furthest_alike(start), furthest_alike(start + self.length_us - 1) + 1


def parse_calendar(length: str, timezone: str | None = None, offset: str | None = None) -> Calendar:
    """Weeks begin on Monday, and all else counts from the start of 1970. Raises `ValueError`."""
    match = _LONG_LENGTH.fullmatch(length.strip())
    months, offset_us = 0, parse_offset_us(offset)
    if match is None:
        try:
            length_us = duration_ms(length) * 1000
        except ValueError as error:
            raise ValueError(f"{error}, 1d, 1w, 1mo or 1y" if "unit" in str(error) else str(error)) from None
    elif match[2] == "w":
        length_us, offset_us = int(match[1]) * 7 * DAY_US, offset_us + _FIRST_MONDAY_US
    else:
        months = int(match[1]) * (12 if match[2] == "y" else 1)
        length_us = months * _MEAN_MONTH_US
    return Calendar(length_us, months, offset_us, parse_zone(timezone))


def parse_offset_us(text: str | None) -> int:
    """Raises `ValueError`."""
    if not text:
        return 0
    try:
        return duration_ms(text.removeprefix("-")) * (-1000 if text.startswith("-") else 1000)
    except ValueError as error:
        raise ValueError(f"offset: {error}") from None


def parse_zone(name: str | None) -> ZoneInfo | None:
    """None is UTC. Raises `ValueError`."""
    if not name or name.upper() == "UTC":
        return None
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"timezone: {name[:80]!r} is not an IANA zone, such as Europe/Berlin") from None


def format_length(length_us: int) -> str:
    return next(f"{length_us // us}{unit}" for unit, us in _UNITS_US if not length_us % us)


def utc_offset_us(zone: ZoneInfo | None, time_us: int) -> int:
    if zone is None:
        return 0
    return (_moment(time_us).astimezone(zone).utcoffset() or timedelta()) // _MICROSECOND


def instant_of_wall_time(zone: ZoneInfo | None, wall_us: int) -> int:
    """A repeated wall time gives its first instant. A skipped one moves forward by the length of the skip."""
    if zone is None:
        return wall_us
    return wall_us - (zone.utcoffset(_moment(wall_us).replace(tzinfo=None)) or timedelta()) // _MICROSECOND


@lru_cache(maxsize=16_384)
def _edge(calendar: Calendar, index: int) -> int:
    wall_us = index * calendar.length_us
    if calendar.months:
        years, month = divmod(index * calendar.months, 12)
        cycles, year = divmod(years, 400)  # the calendar repeats, which reaches years that `date` does not
        days = (date(1970 + year, month + 1, 1) - _EPOCH.date()).days + cycles * _DAYS_IN_400_YEARS
        wall_us = days * DAY_US
    return instant_of_wall_time(calendar.zone, wall_us + calendar.offset_us)


def _moment(time_us: int) -> datetime:
    return _EPOCH + timedelta(microseconds=min(max(time_us, _ZONED_FROM_US), _ZONED_UNTIL_US))
