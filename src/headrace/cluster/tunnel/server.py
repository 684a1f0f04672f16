"""The broker's end of the tunnels. It gives each connection a transport, as if it had a socket here."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, Final, cast

from headrace.cluster.brokers.directory import Directory
from headrace.cluster.routes.partition_input import PartitionWriter
from headrace.cluster.transport.channel import Channel, Frame
from headrace.cluster.tunnel import frames
from headrace.core.gate import Gate
from headrace.server.parts import Parts
from headrace.wires.http.messages import Request
from headrace.wires.link import Link
from headrace.wires.mqtt.connection import MqttConnection
from headrace.wires.mqtt.grant import PublishGrant
from headrace.wires.tcp import TcpConnection

_log = logging.getLogger(__name__)

_LOOK_AT_ACCESS_EVERY_S: Final = 0.1


class TunnelServer:
    def __init__(
        self, parts: Parts, directory: Directory, writer: PartitionWriter, may_resume: Callable[[str], bool]
    ) -> None:
        """`may_resume` says whether a front may still bring back the last broker's connections."""
        self._parts = parts
        self._directory = directory
        self._writer = writer
        self._may_resume = may_resume
        self._tunnels: dict[Channel, dict[int, _Transport]] = {}
        self._is_handing_over = False

    def accept(self, channel: Channel) -> None:
        self._tunnels[channel] = {}
        channel.on_frames = partial(self._receive, channel)
        channel.on_closed.append(partial(self._lost, channel))

    def hand_over(self) -> None:
        """This broker is stopping. Clients that only publish stay connected, for the next one."""
        self._is_handing_over = True
        for transport in self._transports():
            if transport.mqtt is not None and transport.mqtt.only_publishes():
                transport.mqtt.leave_to_next_broker()
                transport.end(None)

    async def keep_grants_current(self) -> None:
        """A login that loses a permission is ended. One that gains a permission goes on with it."""
        access = self._parts.access
        while True:
            revision = access.revision
            while access.revision == revision:
                await asyncio.sleep(_LOOK_AT_ACCESS_EVERY_S)
            for transport in self._transports():
                transport.send_grant()

    def _transports(self) -> "list[_Transport]":
        return [transport for each in self._tunnels.values() for transport in each.values()]

    def _receive(self, channel: Channel, received: list[Frame]) -> None:
        transports = self._tunnels[channel]
        for kind, number, value in received:
            if kind == frames.OPEN:
                self._open(channel, number, *value)
            elif kind == frames.PUBLISHED:
                for each, count in value.items():
                    if (transport := transports.get(each)) is not None and transport.mqtt is not None:
                        transport.mqtt.count_published(count)
            elif (transport := transports.get(number)) is not None:
                transport.from_client(kind, value)

    def _open(
        self,
        channel: Channel,
        number: int,
        wire: str,
        websocket: list[str] | None,
        peer: str,
        certificate_name: str,
        certificate_only: bool,
        takes_publishes: bool,
        resumed: list[str] | None,
        has_moved: bool,
    ) -> None:
        is_refused = self._is_handing_over or (resumed is not None and not self._may_resume(channel.peer))
        protocol = None if is_refused else self._new_protocol(wire, websocket)
        if protocol is None:
            channel.send([frames.ABORT, number, None])
            return
        host, _, port = peer.rpartition(":")
        known = {
            "peername": (host, port),
            "peercert": {"subject": [[("commonName", certificate_name)]]},
            "login": "certificate" if certificate_only else "any",
        }
        transport = _Transport(
            self._parts.gate, self._writer, channel, self._tunnels[channel], number, protocol, known
        )
        protocol.connection_made(transport)
        if transport.is_closing():
            return
        connection, transport.is_muted = cast(TcpConnection, protocol), has_moved
        connection.link.redirect = partial(transport.redirect, self._directory, connection.link)
        if takes_publishes:
            mqtt = transport.mqtt = cast(MqttConnection, connection.session)
            mqtt.serve_through_front(
                transport.send_grant, None if resumed is None else (resumed[0], resumed[1])
            )

    def _new_protocol(self, wire: str, websocket: list[str] | None) -> asyncio.Protocol | None:
        listener = self._parts.listeners.by_name.get(wire)
        if listener is None:
            _log.warning("another node has the listener %s, which this node's config lacks", wire)
        if listener is None or not self._parts.ready:
            return None
        if websocket is not None:  # it is connected at once, and requests come as calls
            request = Request("GET", websocket[0])
            request.namespace = websocket[2]
            factory = self._parts.http.websocket_factory(request.raw_path, websocket[1])
            listener.new_session = lambda link: factory(link, request)
        return listener.new_connection()

    def _lost(self, channel: Channel) -> None:
        for transport in list(self._tunnels.pop(channel).values()):
            transport.abort()


class _Transport(asyncio.Transport):
    """What a socket's transport would be, so that the listeners' limits and sessions apply unchanged."""

    def __init__(
        self,
        gate: Gate,
        writer: PartitionWriter,
        channel: Channel,
        transports: "dict[int, _Transport]",
        number: int,
        protocol: asyncio.Protocol,
        known: dict[str, Any],
    ) -> None:
        super().__init__(known)
        self.mqtt: MqttConnection | None = None  # if the front takes its plain publishes
        self.is_muted = False  # while it repeats a handshake that another broker has begun to answer
        self._has_entered = False
        self._moves_to: int | None = None
        self._gate = gate
        self._writer = writer
        self._written_before = -1  # the writer's count before the first data that is not yet answered
        self._channel = channel
        self._transports = transports
        self._number = number
        self._protocol = protocol
        self._grant: PublishGrant | None = None
        self._unread: deque[tuple[int, Any]] = deque()
        self._paused = False
        self._closing = False
        self._window = frames.TunnelWindow(self._send, protocol.pause_writing, protocol.resume_writing)
        transports[number] = self

    def from_client(self, kind: int, value: Any) -> None:
        if kind == frames.CREDIT:
            self._window.take_credit(value)
        elif kind == frames.ABORT:
            self.abort()
        else:
            self._unread.append((kind, value))
            self._read()

    def redirect(self, directory: Directory, link: Link, namespace: str) -> bool:
        if (broker := directory.broker_of(namespace)) != directory.own:
            self._moves_to = broker
            return True
        if self.is_muted:
            link.drop_unsent()
        self.is_muted, self._has_entered = False, True
        self._send(frames.ENTERED)
        self._window.give_credit()
        return False

    def send_grant(self) -> None:
        if self.mqtt is not None and (grant := self.mqtt.grant()) not in (None, self._grant):
            self._grant = grant
            self._send_after_output(frames.GRANT, [grant, self.mqtt.only_publishes()])

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if not self.is_muted:
            self._window.write(data)

    def close(self) -> None:
        self.end(frames.END if self._moves_to is None else frames.MOVED)

    def abort(self) -> None:
        self.end(frames.ABORT)

    def end(self, kind: int | None) -> None:
        """`kind` is what the front is told, if anything."""
        if not self._closing:
            if kind is not None:
                self._send(kind, self._moves_to)
            self._closing = True
            del self._transports[self._number]
            asyncio.get_running_loop().call_soon(self._protocol.connection_lost, None)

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
            kind, value = self._unread.popleft()
            if kind == frames.DATA:
                self._window.owed_bytes += len(value)
                if self._written_before < 0:
                    self._written_before = self._writer.count
                self._protocol.data_received(value)
            elif kind == frames.END:
                self._protocol.eof_received()
            elif kind == frames.VIOLATION and self.mqtt is not None:
                self.mqtt.disconnect(*value)
            elif self.mqtt is not None and self.mqtt.is_logged_in():  # or else the front is about to get END
                self._send_after_output(frames.SYNC, [value, self.mqtt.only_publishes()])
        if self._has_entered:  # until then the front keeps all that it sends, so the window bounds that
            self._window.give_credit()

    def _send_after_output(self, kind: int, value: object) -> None:
        """The link sends its output once that is committed, and at the latest as the turn ends.

        What the session gave the routes, such as a will, must be in their streams before the front's next.
        """
        send = partial(self._gate.hold, lambda: self._gate.last(partial(self._send, kind, value)))
        written_before, self._written_before = self._written_before, -1
        if written_before in (-1, self._writer.count):
            send()
        else:
            self._writer.when_relayed(send)

    def _send(self, kind: int, value: object = None) -> None:
        if not self._closing:
            self._channel.send([kind, self._number, value])
