"""Unix milliseconds to and from RFC 3339 text."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Final

_EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND: Final = timedelta(milliseconds=1)
_FIRST_MS: Final = -62_135_596_800_000  # the start of the year 1
_LAST_MS: Final = 253_402_300_799_999  # the end of the year 9999


def rfc3339(unix_ms: int) -> str:
    """UTC, with no fraction on a whole second. A time that four digits of year cannot show is clamped."""
    seconds, ms = divmod(min(max(unix_ms, _FIRST_MS), _LAST_MS), 1000)
    return f"{_whole_seconds(seconds)}.{ms:03}Z" if ms else f"{_whole_seconds(seconds)}Z"


@lru_cache(maxsize=64)  # a batch of messages spans few seconds
def _whole_seconds(seconds: int) -> str:
    return (_EPOCH + timedelta(seconds=seconds)).isoformat()[:19]


def parse_rfc3339(text: str) -> int | None:
    """None unless `text` is a date and time with an offset."""
    try:
        moment = datetime.fromisoformat(text.upper())
    except ValueError:
        return None
    return None if moment.tzinfo is None else (moment - _EPOCH) // _MILLISECOND
