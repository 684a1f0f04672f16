"""The twin mapping's `as: number` and `timezone`."""

from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any, Final

from headrace.core.reading import Reading, numeric_value, quality_with_value
from headrace.routes.items.values import as_time_us

_EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND: Final = timedelta(microseconds=1)
_STATES: Final = {
    **dict.fromkeys(["on", "true", "online", "open", "yes"], 1),
    **dict.fromkeys(["off", "false", "offline", "closed", "no"], 0),
}


def make_number(reading: Reading, is_required: bool) -> None:
    """A value that is no number stays as it is, or becomes a missing one if a number `is_required`."""
    value = reading.value
    if isinstance(value, str):
        value = _STATES.get(value.strip().lower(), value.strip())
    number = numeric_value(value)
    if number is not None or is_required:
        reading.value, reading.quality = number, quality_with_value(number, reading.quality)


def local_time_us(value: Any, zone: tzinfo, arrived_us: int) -> int:
    """Reads a local time. In the hour that repeats as the clocks go back, the one nearer the arrival wins."""
    time_us = as_time_us(value)
    if not isinstance(value, str) or value[4:5] != "-":
        return time_us
    moment = datetime.fromisoformat(value)
    if moment.tzinfo is not None:
        return time_us
    first, second = ((moment.replace(tzinfo=zone, fold=fold) - _EPOCH) // _MICROSECOND for fold in (0, 1))
    return second if second > first and abs(second - arrived_us) < abs(first - arrived_us) else first
