"""Clients' connections, carried from the node that accepted them to the broker, many on one channel.

Each direction of each connection has a window, so a stalled client or a held publisher delays no other.
"""

import asyncio
import itertools
from collections import deque
from collections.abc import Callable
from typing import Any, Final

from headrace.cluster.leases import BROKER
from headrace.cluster.member import Member
from headrace.cluster.transport.channel import Channel, Frame
from headrace.core.clock import Clock, Timer
from headrace.wires.link import Link

SERVICE: Final = "tunnel"

_OPEN, _DATA, _CREDIT, _END, _ABORT = range(5)
_WINDOW_BYTES: Final = 256 << 10
_CREDIT_AFTER_BYTES: Final = _WINDOW_BYTES // 4
_WAIT_FOR_BROKER_MS: Final = 10_000

# Of a wire's name and, for a WebSocket, the ticket of its handshake.
ProtocolFactory = Callable[[str, int], asyncio.Protocol | None]


class _Window:
    """One end's account of both directions of a connection."""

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
        self._send(_DATA, data)
        self._account(len(data))

    def take_credit(self, size: int) -> None:
        self._account(-size)

    def give_credit(self) -> None:
        if self.owed_bytes >= _CREDIT_AFTER_BYTES:
            self._send(_CREDIT, self.owed_bytes)
            self.owed_bytes = 0

    def _account(self, change: int) -> None:
        was_full = self._uncredited_bytes >= _WINDOW_BYTES
        self._uncredited_bytes += change
        if was_full != (self._uncredited_bytes >= _WINDOW_BYTES):
            (self._resume if was_full else self._pause)()


class TunnelClient:
    """The front's end."""

    def __init__(self, member: Member, clock: Clock) -> None:
        self.channel: Channel | None = None
        self.clock = clock
        self.connections: dict[int, ProxiedConnection] = {}
        self._numbers = itertools.count()
        member.keep_open(BROKER, SERVICE, self._opened)

    def session(self, wire: str, link: Link, ticket: int = 0) -> "ProxiedConnection":
        number = next(self._numbers)
        connection = self.connections[number] = ProxiedConnection(self, number, link, wire, ticket)
        return connection

    def _opened(self, channel: Channel) -> None:
        self.channel = channel
        channel.on_frames = self._receive
        channel.on_closed.append(self._lost)
        for connection in self.connections.values():
            connection.enter(channel)

    def _receive(self, frames: list[Frame]) -> None:
        for kind, number, value in frames:
            if (connection := self.connections.get(number)) is not None:
                connection.from_broker(kind, value)

    def _lost(self) -> None:
        self.channel = None
        for connection in list(self.connections.values()):
            connection.leave()


class ProxiedConnection:
    """The session of a connection whose real session is in the broker."""

    def __init__(self, tunnel: TunnelClient, number: int, link: Link, wire: str, ticket: int) -> None:
        self._tunnel = tunnel
        self._number = number
        self._link = link
        self._wire = wire
        self._channel: Channel | None = None
        client = [link.peer, link.certificate_name, link.certificate_only]
        self._early: list[Frame] = [[_OPEN, number, [wire, ticket, *client]]]
        self._window = _Window(self._send, link.pause_reading, link.resume_reading)
        self._patience: Timer | None = None
        link.on_end_of_input = lambda: self._send(_END)
        if tunnel.channel is not None:
            self.enter(tunnel.channel)
        else:
            self._patience = tunnel.clock.call_later(_WAIT_FOR_BROKER_MS, link.close)

    def enter(self, channel: Channel) -> None:
        if self._channel is None and not self._link.closing:
            self._channel = channel
            for frame in self._early:
                channel.send(frame)
            self._early = []
            if self._patience is not None:
                self._patience.cancel()

    def leave(self) -> None:
        if self._channel is not None:
            self._link.close()

    def from_broker(self, kind: int, value: Any) -> None:
        if kind == _DATA:
            self._link.send(value)
            self._window.owed_bytes += len(value)
            self.drained()
        elif kind == _CREDIT:
            self._window.take_credit(value)
        elif kind == _ABORT:
            self._link.abort()
        else:
            self._link.close()

    def receive(self, data: bytes) -> None:
        self._window.write(data)

    def drained(self) -> None:
        if not self._link.congested:
            self._window.give_credit()

    def stop(self, reason: str) -> None:
        self._link.close()

    def closed(self) -> None:
        del self._tunnel.connections[self._number]
        self._send(_ABORT)
        if self._patience is not None:
            self._patience.cancel()

    def describe(self) -> dict[str, object]:
        return {"protocol": self._wire, "namespace": "", "user": "", "client": ""}

    def _send(self, kind: int, value: object = None) -> None:
        if self._channel is None:
            self._early.append([kind, self._number, value])
        else:
            self._channel.send([kind, self._number, value])


class TunnelServer:
    """The broker's end of one front's channel."""

    def __init__(self, channel: Channel, new_protocol: ProtocolFactory) -> None:
        self.channel = channel
        self.transports: dict[int, _Transport] = {}
        self._new_protocol = new_protocol
        channel.on_frames = self._receive
        channel.on_closed.append(self._lost)

    def _receive(self, frames: list[Frame]) -> None:
        for kind, number, value in frames:
            if kind == _OPEN:
                self._open(number, *value)
            elif (transport := self.transports.get(number)) is not None:
                transport.from_client(kind, value)

    def _open(
        self, number: int, wire: str, ticket: int, peer: str, certificate_name: str, certificate_only: bool
    ) -> None:
        protocol = self._new_protocol(wire, ticket)
        if protocol is None:
            self.channel.send([_ABORT, number, None])
            return
        host, _, port = peer.rpartition(":")
        known = {
            "peername": (host, port),
            "peercert": {"subject": [[("commonName", certificate_name)]]},
            "login": "certificate" if certificate_only else "any",
        }
        transport = self.transports[number] = _Transport(self, number, protocol, known)
        protocol.connection_made(transport)

    def _lost(self) -> None:
        for transport in list(self.transports.values()):
            transport.abort()


class _Transport(asyncio.Transport):
    """What a socket's transport would be, so that the listeners' limits and sessions apply unchanged."""

    def __init__(
        self, tunnel: TunnelServer, number: int, protocol: asyncio.Protocol, known: dict[str, Any]
    ) -> None:
        super().__init__(known)
        self._tunnel = tunnel
        self._number = number
        self._protocol = protocol
        self._unread: deque[bytes | None] = deque()  # None is the end of the input
        self._paused = False
        self._closing = False
        self._window = _Window(self._send, protocol.pause_writing, protocol.resume_writing)

    def from_client(self, kind: int, value: Any) -> None:
        if kind == _CREDIT:
            self._window.take_credit(value)
        elif kind == _ABORT:
            self.abort()
        else:
            self._unread.append(value)
            self._read()

    def write(self, data: bytes | bytearray | memoryview) -> None:
        self._window.write(data)

    def close(self) -> None:
        self._end(_END)

    def abort(self) -> None:
        self._end(_ABORT)

    def is_closing(self) -> bool:
        return self._closing

    def get_write_buffer_size(self) -> int:
        return 0

    def pause_reading(self) -> None:
        self._paused = True

    def resume_reading(self) -> None:
        self._paused = False
        if self._unread:
            asyncio.get_running_loop().call_soon(self._read)

    def _read(self) -> None:
        while self._unread and not (self._paused or self._closing):
            data = self._unread.popleft()
            if data is None:
                self._protocol.eof_received()
                return
            self._window.owed_bytes += len(data)
            self._protocol.data_received(data)
        self._window.give_credit()

    def _send(self, kind: int, value: object = None) -> None:
        self._tunnel.channel.send([kind, self._number, value])

    def _end(self, kind: int) -> None:
        if not self._closing:
            self._closing = True
            del self._tunnel.transports[self._number]
            self._send(kind)
            asyncio.get_running_loop().call_soon(self._protocol.connection_lost, None)
