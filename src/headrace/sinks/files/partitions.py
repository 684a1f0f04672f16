"""Which subfolder a row belongs in."""

from datetime import UTC, datetime, timedelta
from typing import Any, Final

from headrace.routes.items.item import Item, Unprocessable
from headrace.routes.items.samples import message_time_us, sample_time_us
from headrace.sinks.config import PARTITION_FIELDS

HOUR_US: Final = 3_600_000_000  # no field of `partitionBy` is finer

_EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)
_YEAR_1000_US: Final = -30_610_224_000_000_000
_YEAR_10000_US: Final = 253_402_300_800_000_000


def has_time_field(pattern: str) -> bool:
    return any(f"{{{name}}}" in pattern for name in PARTITION_FIELDS)


def subfolder(pattern: str, hour: int) -> str:
    """`hour` counts from the Unix epoch."""
    moment = _EPOCH + timedelta(hours=hour)
    for name, spelling in PARTITION_FIELDS.items():
        pattern = pattern.replace(f"{{{name}}}", moment.strftime(spelling))
    return pattern


def row_time_us(item: Item, sample: Any = None) -> int:
    """A window's start, else the time of the sample (by default the first), else that of the message.

    A window counts by its start, since the last of a day ends on the next.
    """
    time_us = None
    try:
        if not (isinstance(item.body, dict) and "agg" in item.body):
            sample = sample if isinstance(sample, dict) else next(iter(item.samples() or ()), None)
            time_us = sample_time_us(item, sample) if isinstance(sample, dict) else None
        if time_us is None:
            time_us = message_time_us(item, "startMs")
    except Unprocessable:
        return item.received_ms * 1000
    return (
        time_us
        if time_us is not None and _YEAR_1000_US <= time_us < _YEAR_10000_US
        else item.received_ms * 1000
    )
