"""Parses the times in a recording. The order of day and month is decided from the whole file."""

import contextlib
import re
import unicodedata
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from typing import Literal, get_args

from headrace.cli.recordings.options import DateOrder, ReadOptions, RecordingError
from headrace.cli.recordings.zones import ZONE_HOURS, find_zone

Shape = Literal["moment", "date", "clock", "number"]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)
_SPREADSHEET_DAYS = (20_000, 80_000)  # the years 1954 to 2119
_ORDERS: tuple[DateOrder, ...] = get_args(DateOrder)

# How each month's name begins in English, German, French, Spanish, Italian, Portuguese and Dutch.
_MONTHS = (
    "jan jän ene gen", "feb fév fev", "mar mär mrz maa mrt", "apr avr abr", "may mai mag mei", "jun juin giu",
    "jul juil lug", "aug aoû ago", "sep set", "oct okt ott out", "nov", "dec dez déc dic",
)  # fmt: skip
_MONTH_BY_PREFIX = {name: month for month, names in enumerate(_MONTHS, 1) for name in names.split()}

_ISO = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d)?", re.ASCII)
_COMPACT = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)(?:[t_ -]?(\d\d)(\d\d)(\d\d(?:\.\d+)?)?(z|[+-][\d:]+)?)?")
_NUMBER = re.compile(r"\d{1,20}([.,]\d{1,20})?(e\+?\d\d?)?", re.ASCII)
_CLOCK = re.compile(
    r"(?<![\d:+])(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,:](?P<fraction>\d+))?)?"
    r"(?: ?(?P<half>[ap])\.? ?m\b\.?)?"
    rf"(?: ?(?P<zone>{'|'.join(ZONE_HOURS)})\b)?"
    r"(?: ?(?P<sign>[+-])(?P<zone_hours>\d\d?)(?::?(?P<zone_minutes>\d\d))?)?"
)
_DOTTED_CLOCK = re.compile(r"(?<=\d[ t])(\d\d?)\.(\d\d)(?:\.(\d\d))?$")
_DAY_AND_CLOCK = re.compile(r"(\d{5})(?:[.,]0+)? (\d\d?:.*)", re.ASCII)
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*")
_DATE_PART = r"(\d{1,4}|[^\W\d_]{3,10})(?:st|nd|rd|th)?"
_DATE_GAP = r"(?:[-/.,_ 年月]| de |of)+"
_DATE = re.compile(rf"[, ]*{_DATE_PART}{_DATE_GAP}{_DATE_PART}{_DATE_GAP}{_DATE_PART}(?:[-.,_:t 日]|at)*")


def shape_of(text: str) -> Shape | None:
    """What kind of time a cell could be, if any."""
    if len(text) > 64:
        return None
    plain = _plain(text)
    if _CLOCK.fullmatch(plain):
        return "clock"
    if any(_read_spelling(plain, order) for order in _ORDERS) and not _NUMBER.fullmatch(plain):
        return "moment" if ":" in plain else "date"
    return "number" if _NUMBER.fullmatch(plain) or _NUMBER.fullmatch(text) else None


def has_zone(text: str) -> bool:
    clock = _CLOCK.search(_plain(text))
    return clock is not None and bool(clock["zone"] or clock["sign"])


def is_unix_time(text: str) -> bool:
    """Whether a number is a moment between 2001 and 2096, in seconds or any finer unit."""
    whole = text.partition(".")[0]
    return len(whole) in (10, 13, 16, 19) and whole.isdecimal() and whole[0] in "123"


class _TimeDirection:
    """Tracks the direction of a series' times, to place those in the hour that repeats in autumn."""

    def __init__(self, start_us: int) -> None:
        self._previous_us = start_us
        self._step_us = 0
        self._direction = 0

    def choose(self, first_us: int, second_us: int) -> int:
        time_us = first_us
        if second_us > first_us:
            sign, near_us, far_us = (
                (-1, second_us, first_us) if self._direction < 0 else (1, first_us, second_us)
            )
            behind_us = sign * (self._previous_us - near_us)
            is_hourly_repeat = behind_us == 0 and self._step_us == second_us - first_us
            has_turned = behind_us > 0 and abs(far_us - self._previous_us) <= behind_us
            time_us = far_us if is_hourly_repeat or has_turned else near_us
        self._direction += (time_us > self._previous_us) - (time_us < self._previous_us)
        self._step_us, self._previous_us = abs(time_us - self._previous_us), time_us
        return time_us


class TimeReader:
    """Call `check` on every time of the file, and then `settle`, before the first `read`."""

    def __init__(self, options: ReadOptions) -> None:
        self._zone = find_zone(options.timezone or "UTC")
        self._format = options.time_format
        self._orders = (options.date_order,) if options.date_order else _ORDERS
        self._disputes: dict[tuple[DateOrder, DateOrder], tuple[int, str]] = {}
        self._directions: dict[str, _TimeDirection] = {}  # by series
        self._start: datetime | None = None
        self.saw_zoneless = False
        self.saw_spreadsheet_days = False
        if options.start is not None:
            start = _read_spelling(_plain(options.start), options.date_order or "ymd")
            if start is None:
                raise RecordingError(f"--start {options.start!r} is no time; write it as 2024-01-31T08:00:00")
            self._start = start.replace(tzinfo=start.tzinfo or self._zone).astimezone(UTC)

    def check(self, text: str, line: int) -> bool:
        """Whether `text` can be read. Date orders that it rules out are dropped."""
        if (moment := self._read_without_order(text)) is not None:
            self.saw_zoneless |= moment.tzinfo is None
            return True
        plain = _plain(text)
        readings = {order: found for order in self._orders if (found := _read_spelling(plain, order))}
        for order, moment in readings.items():
            self.saw_zoneless |= moment.tzinfo is None
            for other in readings:
                if readings[other] != moment:
                    self._disputes.setdefault((order, other), (line, text))
        self._orders = tuple(readings) or self._orders
        return bool(readings)

    def assume_zone(self, name: str) -> None:
        self._zone = find_zone(name)

    def settle(self) -> None:
        for (order, other), (line, text) in self._disputes.items():
            if order in self._orders and other in self._orders:
                dates = [(each, _read_spelling(_plain(text), each)) for each in self._orders]
                choices = " or ".join(f"--date-order {each} for {date:%d %B %Y}" for each, date in dates)
                raise RecordingError(f"line {line}: day and month are ambiguous in {text!r}; pass {choices}")

    def rewind(self) -> None:
        self._directions.clear()

    def read(self, text: str, series: str = "") -> int:
        """Unix microseconds. Call it in the file's order, which tells apart a repeated autumn hour."""
        moment = self._read_without_order(text) or _read_spelling(_plain(text), self._orders[0])
        if moment is None:
            raise RecordingError("the file changed while it was being read")
        time_us = (moment.replace(tzinfo=moment.tzinfo or self._zone) - _EPOCH) // _MICROSECOND
        if moment.tzinfo is not None or isinstance(self._zone, timezone):
            return time_us
        direction = self._directions.get(series) or self._directions.setdefault(
            series, _TimeDirection(time_us)
        )
        return direction.choose(time_us, (moment.replace(tzinfo=self._zone, fold=1) - _EPOCH) // _MICROSECOND)

    def _read_without_order(self, text: str) -> datetime | None:
        with contextlib.suppress(ValueError, OverflowError, re.error):
            if self._format is not None:
                return _in_range(datetime.strptime(text, self._format))
            if _ISO.fullmatch(text):
                return _in_range(datetime.fromisoformat(text))
            if _NUMBER.fullmatch(text.lower()):
                return _in_range(self._read_number(text))
        return None

    def _read_number(self, text: str) -> datetime | None:
        number = Decimal(text.replace(",", "."))
        if self._start is not None:
            return self._start + round(number * 10**6) * _MICROSECOND
        if len(text) in (8, 12, 14) and (compact := _read_spelling(_plain(text), "ymd")):
            return compact
        if _SPREADSHEET_DAYS[0] <= number < _SPREADSHEET_DAYS[1]:
            self.saw_spreadsheet_days = True
            # A fraction of a day cannot spell most seconds exactly; keep only what its digits support.
            unit_ms = 1 if len(text) > 15 else 1000
            return _SPREADSHEET_EPOCH + timedelta(milliseconds=round(number * 86_400_000 / unit_ms) * unit_ms)
        for per_second in (1, 10**3, 10**6, 10**9):
            if 10**8 <= number / per_second < 10**11:
                return _EPOCH + round(number * 10**6 / per_second) * _MICROSECOND
        return None


def _in_range(moment: datetime | None) -> datetime | None:
    return moment if moment is not None and 1000 <= moment.year < 9000 else None


def _plain(text: str) -> str:
    """Lower case, ordinary digits and single spaces; a clock with colons."""
    text = " ".join(unicodedata.normalize("NFKC", text[:100]).lower().split())
    if (match := _DAY_AND_CLOCK.fullmatch(text)) and _SPREADSHEET_DAYS[0] <= int(
        match[1]
    ) < _SPREADSHEET_DAYS[1]:
        return f"{_SPREADSHEET_EPOCH + timedelta(int(match[1])):%Y-%m-%d} {match[2]}"
    if match := _COMPACT.fullmatch(text):
        year, month, day, hour, minute, second, zone = match.groups()
        return f"{year}-{month}-{day}" + (f" {hour}:{minute}:{second or '00'}{zone or ''}" if hour else "")
    return _DOTTED_CLOCK.sub(lambda clock: f"{clock[1]}:{clock[2]}:{clock[3] or '00'}", text)


def _read_spelling(plain: str, order: DateOrder) -> datetime | None:
    clock = _CLOCK.search(plain)
    if clock is not None:
        plain = f"{plain[: clock.start()]} {plain[clock.end() :]}"
    date = _DATE.fullmatch(_WEEKDAY.sub("", plain))
    if date is None:
        return None
    try:
        midnight = _read_date(date.groups(), order)
        return _in_range(midnight if clock is None else _at_clock(midnight, clock))
    except (ValueError, KeyError, OverflowError):
        return None


def _read_date(parts: tuple[str, ...], order: DateOrder) -> datetime:
    if parts[0].isdigit() and len(parts[0]) == 4:
        order = "ymd"
    elif parts[0].isalpha():
        order = "mdy"
    elif parts[1].isalpha():
        order = "dmy"
    year, month, day = (parts[order.index(letter)] for letter in "ymd")
    if len(year) not in (2, 4) or len(day) > 2:
        raise ValueError(year)
    century = 0 if len(year) == 4 else 2000 if int(year) < 69 else 1900  # as POSIX has it
    number = int(month) if month.isdigit() else _MONTH_BY_PREFIX.get(month[:4]) or _MONTH_BY_PREFIX[month[:3]]
    return datetime(century + int(year), number, int(day))


def _at_clock(midnight: datetime, clock: re.Match[str]) -> datetime:
    hour, minute, second = int(clock["hour"]), int(clock["minute"]), int(clock["second"] or 0)
    if clock["half"] and hour <= 12:
        hour = hour % 12 + (12 if clock["half"] == "p" else 0)
    microsecond = int((clock["fraction"] or "")[:6].ljust(6, "0"))
    zone = None
    if clock["sign"]:
        offset = timedelta(hours=int(clock["zone_hours"]), minutes=int(clock["zone_minutes"] or 0))
        zone = timezone(-offset if clock["sign"] == "-" else offset)
    elif clock["zone"]:
        zone = timezone(timedelta(hours=ZONE_HOURS[clock["zone"]]))
    if (hour, minute, second) == (24, 0, 0):  # meters write the end of the day as 24:00
        return midnight.replace(tzinfo=zone) + timedelta(days=1)
    return midnight.replace(hour=hour, minute=minute, second=second, microsecond=microsecond, tzinfo=zone)
