"""A frame is its kind, the number of a connection, and a value.

Each direction of each connection has a window, so a stalled client or a held publisher delays no other.
"""

from collections.abc import Callable
from typing import Final

SERVICE: Final = "tunnel"

OPEN: Final = 0
DATA: Final = 1
CREDIT: Final = 2
END: Final = 3
ABORT: Final = 4
ENTERED: Final = 5  # the handshake has named one of this broker's namespaces
MOVED: Final = 6  # it has named one of this other broker's
# The rest are for MQTT connections, whose plain publishes the front takes itself.
GRANT: Final = 7  # the client has logged in
SYNC: Final = 8  # answered once all data before it has had its effect and its answers
VIOLATION: Final = 9  # the front has found a reason to end the connection
PUBLISHED: Final = 10  # how many publishes the front has taken from each connection

_WINDOW_BYTES: Final = 256 << 10
_CREDIT_AFTER_BYTES: Final = _WINDOW_BYTES // 4


class TunnelWindow:
    """Flow control for both directions of a connection, as one end sees them."""

    def __init__(
        self, send: Callable[[int, object], None], pause: Callable[[], None], resume: Callable[[], None]
    ) -> None:
        """`pause` and `resume` act on whatever feeds this end's `write`."""
        self.owed_bytes = 0  # passed on from the other end, and not yet credited to it
        self._uncredited_bytes = 0
        self._send = send
        self._pause = pause
        self._resume = resume

    def write(self, data: bytes | bytearray | memoryview) -> None:
        self._send(DATA, data)
        self._account(len(data))

    def take_credit(self, size: int) -> None:
        self._account(-size)

    def give_credit(self) -> None:
        if self.owed_bytes >= _CREDIT_AFTER_BYTES:
            self._send(CREDIT, self.owed_bytes)
            self.owed_bytes = 0

    def reset(self) -> None:
        """The other end is gone, and another will take its place."""
        self.owed_bytes = 0
        self.take_credit(self._uncredited_bytes)

    def _account(self, change: int) -> None:
        was_full = self._uncredited_bytes >= _WINDOW_BYTES
        self._uncredited_bytes += change
        if was_full != (self._uncredited_bytes >= _WINDOW_BYTES):
            (self._resume if was_full else self._pause)()
