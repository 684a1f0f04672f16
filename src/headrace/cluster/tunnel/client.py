"""The front's end of the tunnels.

Only a session can tell which namespace a handshake names. So a connection goes to a likely broker, and if
that says it is another's, the front plays what the client has sent so far to the other.
"""

from typing import Any, Final

from headrace.cluster.brokers.directory import Directory
from headrace.cluster.leases import BROKER_UNITS
from headrace.cluster.member import Member
from headrace.cluster.transport.channel import Channel, Frame
from headrace.cluster.tunnel import frames
from headrace.core.clock import Clock, Timer
from headrace.wires.link import Link

WebSocket = tuple[str, str, str]  # its path, its subprotocol, and the namespace of its listener

_WAIT_FOR_BROKER_MS: Final = 10_000
_MOVES_MAX: Final = 4  # brokers can differ for a moment about a namespace that is new


class Tunnels:
    def __init__(self, member: Member, clock: Clock, directory: Directory) -> None:
        self.clock = clock
        self.by_broker = [TunnelClient(member, number) for number in range(len(BROKER_UNITS))]
        self._directory = directory
        self._last_number = 0

    def session(
        self, wire: str, namespace: str, link: Link, websocket: WebSocket | None = None
    ) -> "ProxiedConnection":
        """`namespace` is the listener's."""
        return ProxiedConnection(self, wire, namespace, link, websocket, False)

    def first(self, namespace: str) -> "TunnelClient":
        """The tunnel to the namespace's broker. While that is down, any other can read a handshake."""
        likely = self.by_broker[self._directory.broker_of(namespace)]
        if likely.channel is None:
            for tunnel in self.by_broker:
                if tunnel.channel is not None:
                    return tunnel
        return likely

    def new_number(self) -> int:
        self._last_number += 1
        return self._last_number


class TunnelClient:
    def __init__(self, member: Member, broker: int) -> None:
        self.broker = broker
        self.channel: Channel | None = None
        self.connections: dict[int, ProxiedConnection] = {}
        member.keep_open(BROKER_UNITS[broker], frames.SERVICE, self._opened)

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
        self,
        tunnels: Tunnels,
        wire: str,
        namespace: str,
        link: Link,
        websocket: WebSocket | None,
        takes_publishes: bool,
    ) -> None:
        self.number = tunnels.new_number()
        self.channel: Channel | None = None
        self._tunnels = tunnels
        self._tunnel = tunnels.first(namespace)
        self._tunnel.connections[self.number] = self
        self._handshake: list[Frame] | None = []  # all that was sent, until a broker keeps the connection
        self._moves = 0
        self._link = link
        self._wire = wire
        self._opening = [
            wire,
            websocket,
            link.peer,
            link.certificate_name,
            link.certificate_only,
            takes_publishes,
        ]
        self._early: list[Frame] = []
        self._window = frames.TunnelWindow(self._send, link.pause_reading, link.resume_reading)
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
        elif kind == frames.ENTERED:
            self._handshake = None
        elif kind == frames.MOVED:
            self._move(self._tunnels.by_broker[value])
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
        self._early = [[frames.OPEN, self.number, [*self._opening, resumed, self._moves > 0]]]
        if self._tunnel.channel is not None:
            self.enter(self._tunnel.channel)
        else:
            self._patience = self._tunnels.clock.call_later(patience_ms, self._give_up)

    def _move(self, tunnel: TunnelClient) -> None:
        handshake, self._handshake = self._handshake, []
        if handshake is None or self._moves == _MOVES_MAX:
            self._give_up()
            return
        del self._tunnel.connections[self.number]
        self._tunnel, self._moves, self._window.owed_bytes = tunnel, self._moves + 1, 0
        tunnel.connections[self.number] = self
        self._open(None, _WAIT_FOR_BROKER_MS)
        for kind, value in handshake:
            self._send(kind, value)

    def _give_up(self) -> None:
        self.from_broker(frames.END, None)
        self._leave_tunnel()

    def _leave_tunnel(self) -> None:
        if self._tunnel.connections.pop(self.number, None) is not None:
            self._send(frames.ABORT, None)
        if self._patience is not None:
            self._patience.cancel()

    def _send(self, kind: int, value: object) -> None:
        if self._handshake is not None:
            self._handshake.append([kind, value])
        if self.channel is None:
            self._early.append([kind, self.number, value])
        else:
            self.channel.send([kind, self.number, value])
