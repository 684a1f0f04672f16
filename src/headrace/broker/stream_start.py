"""Where a consumer starts in a stream: `x-stream-offset`, in each wire's spelling."""

from collections.abc import Callable

from headrace.broker.errors import PreconditionFailed
from headrace.broker.log import Log
from headrace.broker.options import age_ms, whole_number
from headrace.broker.properties import Timestamp


def find_start(log: Log, start: object, now_ms: int, done: Callable[[int], None]) -> None:
    """An offset outside the log moves to its nearest end."""
    text = start if isinstance(start, str) else ""
    offset = whole_number(text.removeprefix("offset=") if text else start)
    time_ms = _time_ms(start, now_ms)
    if start is None or text in ("next", "latest"):
        done(log.next_offset())
    elif text in ("first", "earliest"):
        done(log.first_offset())
    elif text == "last":
        done(max(log.next_offset() - 1, log.first_offset()))
    elif offset is not None:
        done(min(max(offset, log.first_offset()), log.next_offset()))
    elif time_ms is not None:
        log.seek(min(max(time_ms, 0), 1 << 60), done)
    else:
        raise PreconditionFailed(
            f"invalid arg 'x-stream-offset' {repr(start)[:40]}: expected first, last, next, an offset, "
            "a timestamp or an age such as 1h"
        )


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
