"""A response's bytes."""

from email.utils import formatdate
from http import HTTPStatus
from typing import Final

from headrace.core.clock import Clock
from headrace.wires.http.messages import Response

CONTINUE: Final = b"HTTP/1.1 100 Continue\r\n\r\n"
LAST_CHUNK: Final = b"0\r\n\r\n"

_STATUS_LINES: Final = {status.value: f"HTTP/1.1 {status.value} {status.phrase}\r\n" for status in HTTPStatus}
# Users' text reaches headers (an id in Location, an echoed tenant), so line breaks in it are escaped.
_ESCAPED_CONTROLS: Final = {code: f"%{code:02X}" for code in (*range(9), *range(10, 32), 127)}


class ResponseHeads:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._second = -1
        self._date = ""
        # The last head is cached, since the next is mostly the same.
        self._status = 0
        self._headers: dict[str, str] = {}
        self._lines = b""

    def lines(self, response: Response) -> bytes:
        """The status line and the headers. The session adds its own, and the empty line."""
        second = self._clock.now_ms() // 1000
        if second != self._second:
            self._second, self._date = second, f"Date: {formatdate(second, usegmt=True)}\r\n"
        elif response.status == self._status and response.headers == self._headers:
            return self._lines
        head = (_STATUS_LINES.get(response.status) or f"HTTP/1.1 {response.status} \r\n") + self._date
        for name, value in response.headers.items():
            head += f"{name}: {value if value.isprintable() else value.translate(_ESCAPED_CONTROLS)}\r\n"
        self._status, self._headers = response.status, response.headers.copy()
        self._lines = head.encode(errors="replace")
        return self._lines


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)
