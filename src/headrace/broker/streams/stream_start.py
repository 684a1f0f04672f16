"""Where a consumer starts in a stream: `x-stream-offset`, in each wire's spelling."""

from collections.abc import Callable
from typing import Final

from headrace.broker.errors import PreconditionFailed
from headrace.broker.properties import Timestamp
from headrace.broker.queues.options import age_ms, whole_number
from headrace.broker.streams.log import Log

_NAMED: Final = ("first", "earliest", "last", "next", "latest")


def check_start(start: object) -> None:
    if start is not None and start not in _NAMED and _offset(start) is None and _time_ms(start, 0) is None:
        raise PreconditionFailed(
            f"invalid arg 'x-stream-offset' {repr(start)[:40]}: expected first, last, next, an offset, "
            "a timestamp or an age such as 1h"
        )


def find_start(log: Log, start: object, now_ms: int, done: Callable[[int], None]) -> None:
    """An offset outside the log moves to its nearest end."""
    check_start(start)
    offset, time_ms = _offset(start), _time_ms(start, now_ms)
    if offset is not None:
        done(min(max(offset, log.first_offset()), log.next_offset()))
    elif time_ms is not None:
        log.seek(min(max(time_ms, 0), 1 << 60), done)
    elif start in ("first", "earliest"):
        done(log.first_offset())
    elif start == "last":
        done(max(log.next_offset() - 1, log.first_offset()))
    else:
        done(log.next_offset())


def _offset(start: object) -> int | None:
    return whole_number(start.removeprefix("offset=") if isinstance(start, str) else start)


def _time_ms(start: object, now_ms: int) -> int | None:
    if isinstance(start, Timestamp):
        return start.seconds * 1000
    if not isinstance(start, str):
        return None
    for prefix, unit_ms in (("timestamp=", 1000), ("timestamp-ms=", 1)):
        number = whole_number(start.removeprefix(prefix))
        if start.startswith(prefix) and number is not None:
            return number * unit_ms
    if start[:1].isdigit() and not start.isdigit():
        return now_ms - age_ms("x-stream-offset", start)
    return None
