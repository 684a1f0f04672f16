"""A session's side of its connection, whether that is TCP, TLS, a WebSocket or a test.

Output leaves in the order in which it was sent, in one write per loop turn. Nothing overtakes output
that is waiting for its commit.
"""

from collections.abc import Callable
from typing import Final, Protocol

from headrace.core.gate import Gate

# Past this much unsent output a link is congested, and its session stops feeding it.
UNSENT_BYTES_MAX: Final = 1 << 20


class Socket(Protocol):
    def write(self, data: bytes) -> None: ...
    def close(self) -> None: ...
    def abort(self) -> None: ...
    def pause_reading(self) -> None: ...
    def resume_reading(self) -> None: ...


class WireSession(Protocol):
    """One connection's protocol state. It raises only for our own bugs."""

    def receive(self, data: bytes) -> None: ...

    def drained(self) -> None:
        """The link is no longer congested."""

    def stop(self, reason: str) -> None:
        """The server is ending the connection: say why, in the protocol's way, and close the link."""

    def closed(self) -> None:
        """The connection is gone. Called exactly once, and never from inside another call."""

    def describe(self) -> dict[str, object]:
        """What an operator sees: at least `protocol`, `namespace`, `user` and `client`."""


class Link:
    def __init__(self, gate: Gate, socket: Socket, peer: str = "", certificate_name: str = "") -> None:
        self.peer = peer
        self.certificate_name = certificate_name
        self.certificate_only = False  # then a user and password are ignored
        self.congested = False
        self.closing = False
        self.bytes_sent = 0
        self.on_drained: Callable[[], None] | None = None
        self.on_end_of_input: Callable[[], None] | None = None  # without one, the link then closes
        # In a cluster: of a namespace, whether the connection goes to another broker, which has that.
        self.redirect: Callable[[str], bool] | None = None
        self._gate = gate
        self._socket = socket
        self._parts: list[bytes] = []
        self._parts_commit = 0
        self._earlier: list[tuple[int, list[bytes]]] = []  # parts that wait for earlier commits
        self._unsent_bytes = 0
        self._flush_due = False
        self._awaited_commit = 0
        self._socket_full = False
        self._reading_holds = 0
        self._gone = False

    @property
    def reading_paused(self) -> bool:
        return self._reading_holds > 0

    def send(self, data: bytes) -> None:
        if self.closing:
            return
        self._add(data)
        if not self._flush_due:
            self._flush_soon()

    def send_committed(self, data: bytes) -> None:
        """Send `data` once everything changed so far is on disk."""
        latest = self._gate.latest
        if latest <= self._gate.synced or self.closing:
            self.send(data)
            return
        if latest > self._parts_commit:
            if self._parts:
                self._earlier.append((self._parts_commit, self._parts))
                self._parts = []
            self._parts_commit = latest
        self._add(data)
        if not self._earlier:  # otherwise the flush of the earlier parts goes on to wait for these
            self._await(latest)

    def is_redirected(self, namespace: str) -> bool:
        """A session asks once it knows its namespace. If so, it closes the link and says nothing more."""
        return self.redirect is not None and self.redirect(namespace)

    def drop_unsent(self) -> None:
        self._parts, self._unsent_bytes = [], 0
        self._earlier.clear()

    def close(self) -> None:
        """Close once all that was sent has left."""
        if not self.closing:
            self.closing = True
            self._flush_soon()

    def abort(self) -> None:
        """Close now, and drop what has not left."""
        if not self._gone:
            self.lost()
            self._socket.abort()

    def pause_reading(self) -> None:
        """Pauses nest: each needs its own `resume_reading`."""
        self._reading_holds += 1
        if self._reading_holds == 1 and not self._gone:
            self._socket.pause_reading()

    def resume_reading(self) -> None:
        self._reading_holds -= 1
        if self._reading_holds == 0 and not self._gone:
            self._socket.resume_reading()

    def set_socket_full(self, full: bool) -> None:
        self._socket_full = full
        self._update_congestion()

    def lost(self) -> None:
        self._gone = self.closing = self.congested = True
        self._parts = []
        self._earlier.clear()

    def _add(self, data: bytes) -> None:
        self._parts.append(data)
        self._unsent_bytes += len(data)
        if self._unsent_bytes > UNSENT_BYTES_MAX:
            self.congested = True

    def _flush_soon(self) -> None:
        self._flush_due = True
        self._gate.last(self._flush)

    def _flush(self) -> None:
        self._flush_due = False
        if self._gone:
            return
        synced = self._gate.synced
        ready: list[bytes] = []
        while self._earlier and self._earlier[0][0] <= synced:
            ready.extend(self._earlier.pop(0)[1])
        if self._parts_commit <= synced:
            if ready:
                ready.extend(self._parts)
            else:
                ready = self._parts
            self._parts = []
        if ready:
            data = b"".join(ready)
            self._unsent_bytes -= len(data)
            self.bytes_sent += len(data)
            self._socket.write(data)
        if self._earlier or self._parts:
            self._await(self._earlier[0][0] if self._earlier else self._parts_commit)
        elif self.closing:
            self.lost()
            self._socket.close()
        if self.congested:
            self._update_congestion()

    def _await(self, commit: int) -> None:
        if commit != self._awaited_commit:
            self._awaited_commit = commit
            self._gate.hold_until(commit, self._flush)

    def _update_congestion(self) -> None:
        was_congested = self.congested
        self.congested = self._gone or self._socket_full or self._unsent_bytes > UNSENT_BYTES_MAX
        if was_congested and not self.congested and self.on_drained is not None:
            self.on_drained()
