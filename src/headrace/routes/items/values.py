"""How stages read users' values: as text, as times, and for equality."""

from datetime import UTC, datetime
from typing import Any, Final

import msgspec
from mypy_extensions import i64

from headrace.core.reading import parse_number
from headrace.routes.items.item import Unprocessable
from headrace.routes.items.paths import MISSING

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
        return (i64(since.days) * 86_400 + i64(since.seconds)) * 1_000_000 + i64(since.microseconds)
    number: Any = parse_number(value)
    if number is None or not 0 <= number < _YEAR_10000_US * 1000:
        raise _not_a_time(value)
    if number >= 10**17:
        return int(number) // 1000
    microseconds: int = round(number * (1 if number >= 10**14 else 1000 if number >= 10**11 else 1_000_000))
    return microseconds


def _not_a_time(value: Any) -> Unprocessable:
    return Unprocessable(f"{as_text(value)[:60]!r} is not a time; send ISO 8601 or a Unix time")
