"""How stages read users' values: as text, as numbers, as times, and for equality."""

import re
from datetime import UTC, datetime
from typing import Any, Final

import msgspec

from headrace.routes.item import Item, Unprocessable
from headrace.routes.paths import MISSING

_INTEGER: Final = re.compile(r"[+-]?\d{1,300}", re.ASCII)
_DECIMAL: Final = re.compile(r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)
_EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)
_HYPHEN: Final = 45
_YEAR_10000_US: Final = 253_402_300_800_000_000
_parse_iso: Final = datetime.fromisoformat
_encode_json: Final = msgspec.json.Encoder().encode


def as_text(value: Any) -> str:
    """Strings as they are, null or no match as "", and anything else as compact JSON."""
    if isinstance(value, str):
        return value
    if value is None or value is MISSING:
        return ""
    return _encode_json(value).decode()


def as_number(value: Any) -> int | float | None:
    """A finite number, or a string that spells one. Integers stay exact. Booleans are not numbers."""
    if isinstance(value, str):
        if _INTEGER.fullmatch(value):
            return int(value)
        value = float(value) if _DECIMAL.fullmatch(value) else None
    if isinstance(value, float):
        return value if value - value == 0 else None  # which is so for no infinity, nor NaN
    return value if isinstance(value, int) and not isinstance(value, bool) else None


def same_json(left: Any, right: Any) -> bool:
    """Equality in which true is not 1."""
    if left != right:
        return False
    pairs = [(left, right)]
    while pairs:
        one, other = pairs.pop()
        if isinstance(one, dict):
            pairs.extend([(member, other[name]) for name, member in one.items()])
        elif isinstance(one, list):
            pairs.extend(zip(one, other, strict=True))
        elif isinstance(one, bool) != isinstance(other, bool):
            return False
    return True


def as_time_us(value: Any) -> int:
    """ISO 8601 (UTC unless it says otherwise), or Unix time in s, ms, µs or ns, told apart by size."""
    if isinstance(value, str) and len(value) > 4 and ord(value[4]) == _HYPHEN:
        try:
            moment = _parse_iso(value)
        except ValueError:
            raise _not_a_time(value) from None
        if moment.tzinfo is None:
            moment = moment.replace(tzinfo=UTC)
        since = moment - _EPOCH  # dividing it by a microsecond would take longer than all the rest
        return (since.days * 86_400 + since.seconds) * 1_000_000 + since.microseconds
    number: Any = as_number(value)
    if number is None or not 0 <= number < _YEAR_10000_US * 1000:
        raise _not_a_time(value)
    if number >= 10**17:
        return int(number) // 1000
    microseconds: int = round(number * (1 if number >= 10**14 else 1000 if number >= 10**11 else 1_000_000))
    return microseconds


def sample_time_us(item: Item, sample: dict[str, Any]) -> int | None:
    """When a sample of a signal update was taken: by its source's clock, or else by its server's."""
    if sample is not item.timed_sample:
        item.sample_time_us = _time_given_us(sample)
        item.timed_sample = sample
    return item.sample_time_us


def _time_given_us(sample: dict[str, Any]) -> int | None:
    text = sample.get("sourceTs")
    if text:
        return as_time_us(text)
    milliseconds = sample.get("sourceTsMs")
    if not isinstance(milliseconds, int):
        text = sample.get("serverTs")
        if text:
            return as_time_us(text)
        milliseconds = sample.get("serverTsMs")
    return milliseconds * 1000 if isinstance(milliseconds, int) else None


def message_time_us(item: Item, bound: str) -> int:
    """A bound of the window that a message sums up, or else its header's time, or else when it arrived."""
    body, header = item.body, item.envelope.get("header")
    window = body.get("window") if isinstance(body, dict) and "agg" in body else None
    bound_ms = window.get(bound) if isinstance(window, dict) else None
    if isinstance(bound_ms, int):
        return bound_ms * 1000
    text = header.get("timestamp") if isinstance(header, dict) else None
    return as_time_us(text) if text else item.received_ms * 1000


def _not_a_time(value: Any) -> Unprocessable:
    return Unprocessable(f"{as_text(value)[:60]!r} is not a time; send ISO 8601 or a Unix time")
