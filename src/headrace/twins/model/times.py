"""NGSI-LD's DateTime (4.6.3) and ISO 8601 durations. An instant is microseconds of Unix time."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Final

from headrace.twins.model.errors import BadRequestData, quoted

_DATE_TIME: Final = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:[.,]\d{1,9})?Z", re.ASCII)
_WITH_OFFSET: Final = re.compile(
    r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)([.,]\d{1,9})?([+-]\d\d(?::?[0-5]\d)?)", re.ASCII
)
_DURATION: Final = re.compile(
    r"P(?=.)(?:(\d{1,4})Y)?(?:(\d{1,5})M)?(?:(\d{1,5})W)?(?:(\d{1,6})D)?"
    r"(?:T(?=.)(?:(\d{1,7})H)?(?:(\d{1,9})M)?(?:(\d{1,10}(?:\.\d{1,9})?)S)?)?",
    re.ASCII,
)
_DURATION_UNITS_S: Final = (365 * 86_400, 30 * 86_400, 7 * 86_400, 86_400, 3600, 60, 1)
_EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)
_NAIVE_EPOCH: Final = datetime(1970, 1, 1)
_MICROSECOND: Final = timedelta(microseconds=1)
_TWO_DIGITS: Final = [f"{number:02d}" for number in range(60)]


def instant_or_none(text: object) -> int | None:
    if not isinstance(text, str) or _DATE_TIME.fullmatch(text) is None:
        return None
    try:
        return (datetime.fromisoformat(text) - _EPOCH) // _MICROSECOND
    except ValueError:
        return None


def parse_instant(text: object, member: str = "time") -> int:
    instant = instant_or_none(text)
    if instant is None:
        raise BadRequestData(
            f"{member}: {quoted(text)} is not a DateTime; write it in UTC, as in 2024-05-01T12:00:00Z"
        )
    return instant


def in_utc(text: str) -> str:
    """A time with an offset as a DateTime, with the same fraction. Any other text is left as it is."""
    match = _WITH_OFFSET.fullmatch(text)
    if match is None:
        return text
    try:
        moment = datetime.fromisoformat(match[1] + match[3]).astimezone(UTC)
    except (ValueError, OverflowError):
        return text
    return f"{moment.replace(tzinfo=None).isoformat()}{match[2] or ''}Z"


def checked_time(text: object, member: str, strict: bool) -> str:
    """The DateTime as it is stored."""
    if isinstance(text, str) and not strict and not text.endswith("Z"):
        text = in_utc(text)
    parse_instant(text, member)
    return str(text)


def format_instant(instant: int) -> str:
    """With no fraction, three digits or six: the fewest that lose nothing."""
    seconds, micros = instant // 1_000_000, instant % 1_000_000
    fraction = "." + str(1_000_000 + micros)[1 : 7 if micros % 1000 else 4] if micros else ""
    return f"{_hour(seconds // 3600)}{_TWO_DIGITS[seconds // 60 % 60]}:{_TWO_DIGITS[seconds % 60]}{fraction}Z"


def _spell_hour(hours: int) -> str:
    return (_NAIVE_EPOCH + timedelta(hours=hours)).isoformat(timespec="hours") + ":"


_hour: Final = lru_cache(maxsize=256)(_spell_hour)


def parse_duration_us(text: object, member: str) -> int:
    """For lifetimes and time limits, where a month counts as 30 days and a year as 365."""
    match = _DURATION.fullmatch(text) if isinstance(text, str) else None
    if match is None:
        raise BadRequestData(f"{member}: {quoted(text)} is not an ISO 8601 duration, such as PT30S or P1D")
    seconds = sum(
        float(part or 0) * unit for part, unit in zip(match.groups(), _DURATION_UNITS_S, strict=True)
    )
    return round(seconds * 1_000_000)
