"""The times in values and in queries. They may have any UTC offset, unlike an `observedAt` (4.6.3)."""

import re
from datetime import UTC, datetime, timedelta
from typing import Final

_DATE_TIME: Final = re.compile(
    r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z|[+-]\d\d(?::?\d\d)?)", re.ASCII
)
_EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND: Final = timedelta(microseconds=1)
_DAY_US: Final = 86_400_000_000


def instant_of(value: object) -> int | None:
    """Microseconds of Unix time, if it is a date and a time with its offset."""
    if not isinstance(value, str) or _DATE_TIME.fullmatch(value) is None:
        return None
    try:
        return (datetime.fromisoformat(value) - _EPOCH) // _MICROSECOND
    except ValueError:
        return None


def time_of_day(value: object) -> int | None:
    """Microseconds since midnight in UTC. A time without an offset is in UTC."""
    if not isinstance(value, str) or value[2:3] != ":":
        return None
    instant = instant_of(f"1970-01-01T{value}")
    return instant_of(f"1970-01-01T{value}Z") if instant is None else instant % _DAY_US


def start_of_day(value: object) -> int | None:
    """The instant at which a date begins in UTC."""
    return instant_of(f"{value}T00:00:00Z") if isinstance(value, str) and len(value) == 10 else None
