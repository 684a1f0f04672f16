"""The front's end of the tunnel."""

from typing import Any, Final

from headrace.cluster.leases import BROKER
from headrace.cluster.member import Member
from headrace.cluster.transport.channel import Channel, Frame
from headrace.cluster.tunnel import frames
from headrace.core.clock import Clock, Timer
from headrace.wires.link import Link

_WAIT_FOR_BROKER_MS: Final = 10_000


class TunnelClient:
    def __init__(self, member: Member, clock: Clock) -> None:
        self.channel: Channel | None = None
        self.clock = clock
        self.connections: dict[int, ProxiedConnection] = {}
        self._last_number = 0
        member.keep_open(BROKER, frames.SERVICE, self._opened)

    def session(self, wire: str, link: Link, ticket: int = 0) -> "ProxiedConnection":
        """`ticket` is that of a WebSocket's handshake."""
        return ProxiedConnection(self, link, wire, ticket, False)

    def add(self, connection: "ProxiedConnection") -> int:
        self._last_number += 1
        self.connections[self._last_number] = connection
        return self._last_number

    def _opened(self, channel: Channel) -> None:
        self.channel = channel
        channel.on_frames = self._receive
        channel.on_closed.append(self._lost)
        for connection in self.connections.values():
            connection.enter(channel)

    def _receive(self, received: list[Frame]) -> None:
        for kind, number, value in received:
            connection = self.connections.get(number)
            if connection is not None:
                connection.from_broker(kind, value)

    def _lost(self) -> None:
        self.channel = None
        for connection in list(self.connections.values()):
            if connection.channel is not None:
                connection.broker_lost()


class ProxiedConnection:
    """The session of a connection whose real session is in the broker."""

    def __init__(
        self, tunnel: TunnelClient, link: Link, wire: str, ticket: int, takes_publishes: bool
    ) -> None:
        self.number = tunnel.add(self)
        self.channel: Channel | None = None
        self._tunnel = tunnel
        self._link = link
        self._wire = wire
        self._opening = [
            wire,
            ticket,
            link.peer,
            link.certificate_name,
            link.certificate_only,
            takes_publishes,
        ]
        self._early: list[Frame] = []
        self._window = frames.Window(self._send, link.pause_reading, link.resume_reading)
        self._patience: Timer | None = None
        link.on_end_of_input = self.end_of_input
        self._open(None, _WAIT_FOR_BROKER_MS)

    def enter(self, channel: Channel) -> None:
        if self.channel is None:
            self.channel = channel
            for frame in self._early:
                channel.send(frame)
            self._early = []
            if self._patience is not None:
                self._patience.cancel()

    def broker_lost(self) -> None:
        self._link.close()

    def from_broker(self, kind: int, value: Any) -> None:
        if kind == frames.DATA:
            self._link.send(value)
            self._window.owed_bytes += len(value)
            self.drained()
        elif kind == frames.CREDIT:
            self._window.take_credit(value)
        elif kind == frames.ABORT:
            self._link.abort()
        else:
            self._link.close()

    def receive(self, data: bytes) -> None:
        self._window.write(data)

    def end_of_input(self) -> None:
        self._send(frames.END, None)

    def drained(self) -> None:
        if not self._link.congested:
            self._window.give_credit()

    def stop(self, reason: str) -> None:
        self._link.close()

    def closed(self) -> None:
        self._leave_tunnel()

    def describe(self) -> dict[str, object]:
        return {"protocol": self._wire, "namespace": "", "user": "", "client": ""}

    def _open(self, resumed: tuple[str, str] | None, patience_ms: int) -> None:
        self.channel = None
        self._early = [[frames.OPEN, self.number, [*self._opening, resumed]]]
        if self._tunnel.channel is not None:
            self.enter(self._tunnel.channel)
        else:
            self._patience = self._tunnel.clock.call_later(patience_ms, self._give_up)

    def _give_up(self) -> None:
        self.from_broker(frames.END, None)
        self._leave_tunnel()

    def _leave_tunnel(self) -> None:
        if self._tunnel.connections.pop(self.number, None) is not None:
            self._send(frames.ABORT, None)
        if self._patience is not None:
            self._patience.cancel()

    def _send(self, kind: int, value: object) -> None:
        if self.channel is None:
            self._early.append([kind, self.number, value])
        else:
            self.channel.send([kind, self.number, value])
