"""A TCP or TLS listener: it owns the sockets, and gives each a link and a session."""

import asyncio
import logging
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Final, cast

from headrace.access.rates import RateCounter
from headrace.core.gate import Gate
from headrace.core.switch_interval import SWITCH_INTERVAL
from headrace.wires.batch_writes import BatchWriter, SocketOutput
from headrace.wires.link import Link, WireSession
from headrace.wires.listener import ListenerConfig
from headrace.wires.tls_acceptor import TlsAcceptor

log = logging.getLogger(__name__)

SessionFactory = Callable[[Link], WireSession]

_CLOSE_GRACE_S: Final = 10  # how long a closing connection has to read its remaining output
# A connection that we end stays open until the client hangs up, or has sent nothing for this long.
_LINGER_QUIET_S: Final = 0.25
_LINGER_S_MAX: Final = 10
_STOP_GRACE_S: Final = 1
_ACCEPT_BACKLOG: Final = 4096
_GATHERED_BYTES_MAX: Final = 16 << 10
_SLICE_BYTES: Final = 32 << 10  # the gate runs deferred work between the slices of a large read
# Back-pressure acts between messages, so only this limit stops many large, half-received ones.
_UNANSWERED_WHILE_SHORT_BYTES_MAX: Final = 1 << 20


class Listener:
    def __init__(self, gate: Gate, new_session: SessionFactory, config: ListenerConfig) -> None:
        self.gate = gate
        self.new_session = new_session
        self.config = config
        self.arrivals = RateCounter(gate.clock, 1000)
        self.connections: dict[TcpConnection, None] = {}
        # Connections that were lost, but whose sessions have not been told yet.
        self.ended: dict[TcpConnection, None] = {}
        self.is_short_of_memory = False
        self.accepted = 0
        self.refused = 0
        self.tls: TlsAcceptor | None = None
        self.batches = BatchWriter(gate)
        self._servers: list[asyncio.Server] = []
        self._gathered: list[TcpConnection] = []
        self._gathered_reads: list[bytes] = []
        self._gathered_bytes = 0
        self._is_reading = False

    async def serve(self, sockets: list[socket.socket], tls: ssl.SSLContext | None) -> None:
        """It accepts on copies of `sockets`."""
        copies = [each.dup() for each in sockets]
        if tls is None:
            create_server = asyncio.get_running_loop().create_server
            for each in copies:
                server = await create_server(self.new_connection, sock=each, backlog=_ACCEPT_BACKLOG)
                self._servers.append(server)
        else:
            for each in copies:
                each.listen(_ACCEPT_BACKLOG)
            self.tls = TlsAcceptor(copies, tls, self.admits, self.new_connection)

    def new_connection(self) -> asyncio.Protocol:
        return cast(asyncio.Protocol, TcpConnection(self))

    def admits(self, host: str) -> bool:
        """Whether the limits leave room for a new connection. A refusal is counted."""
        is_hasty = self.arrivals.count(host, 1) > self.config.connections_per_second_max
        if not is_hasty and self._open_count() < self.config.connections_max:
            return True
        self.refused += 1
        if self.arrivals.count(None, 1) == 1:
            limit = "connectionsPerSecondMax" if is_hasty else "connectionsMax"
            log.warning("closing new connections from %s; see the listener's %s", host, limit)
        return False

    def gather(self, connection: "TcpConnection", data: bytes) -> None:
        """Batches small reads, which is quicker than handling each between two system calls."""
        if not self._gathered:
            self.gate.first(self.hand_over)
        self._gathered.append(connection)
        self._gathered_reads.append(data)
        self._gathered_bytes += len(data)
        if self._gathered_bytes >= _GATHERED_BYTES_MAX:
            self.hand_over()

    def expect_reads(self) -> None:
        """The loop goes on to read other sockets, until the turn's work begins."""
        if not self._is_reading:
            self._is_reading = True
            SWITCH_INTERVAL.shorten()
            self.gate.first(self.end_reads)

    def end_reads(self) -> None:
        if self._is_reading:
            self._is_reading = False
            SWITCH_INTERVAL.restore()

    def hand_over(self) -> None:
        self.end_reads()
        connections, reads = self._gathered, self._gathered_reads
        self._gathered, self._gathered_reads, self._gathered_bytes = [], [], 0
        for index, connection in enumerate(connections):
            connection.take_in(reads[index])

    def stop_reading(self) -> None:
        self.hand_over()
        for server in self._servers:
            server.close()
        if self.tls is not None:
            self.tls.close()
        for connection in self.connections:
            connection.link.pause_reading()

    async def close(self, reason: str) -> None:
        """Tells every client why, and gives it a moment to read its remaining output."""
        for connection in list(self.connections):
            connection.session.stop(reason)
        deadline = asyncio.get_running_loop().time() + _STOP_GRACE_S
        while self.connections:
            if self.gate.failed or asyncio.get_running_loop().time() > deadline:
                self.abort()
            await asyncio.sleep(0.005)
        for connection in list(self.ended):
            connection.end_session()
        self.batches.close()

    def abort(self) -> None:
        for connection in list(self.connections):
            connection.abort()

    def _open_count(self) -> int:
        return len(self.connections) + (0 if self.tls is None else len(self.tls.unfinished))


class TcpConnection:
    """It implements `asyncio.Protocol` without inheriting from it, which a compiled class cannot do."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._is_admitted = False
        self._reads_once_a_turn = False
        self._grace: asyncio.TimerHandle | None = None
        self._may_linger = False
        self._is_lingering = False
        self._has_heard = False  # since the last look at a lingering connection
        self._bytes_max: int | None = listener.config.bytes_per_second_max
        self._paid_until_s = 0.0
        self._unanswered_bytes = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        listener = self._listener
        self._transport = cast(asyncio.Transport, transport)
        self._output = SocketOutput(self._transport, listener.batches)
        host, port = (transport.get_extra_info("peername") or ("unknown", 0))[:2]
        if listener.tls is not None:  # it was admitted before its handshake
            listener.tls.unfinished.pop(cast(asyncio.Protocol, self), None)
        elif not listener.admits(host):
            self._transport.abort()
            return
        # A connection that a cluster proxies has its socket on another node.
        has_socket = transport.get_extra_info("socket") is not None
        self._may_linger = has_socket
        # Any other transport might read on, past the point where the session would have paused it.
        self._reads_once_a_turn = listener.tls is None and has_socket
        tls = listener.config.tls
        # A proxied connection brings the setting of the node that accepted it.
        login: str = transport.get_extra_info("login", "any") if tls is None else tls.login
        name = "" if login == "password" else _common_name(transport.get_extra_info("peercert"))
        if login == "certificate" and not name:
            self._transport.abort()
            return
        self.link = Link(listener.gate, self, f"{host}:{port}", name)
        self.link.certificate_only = login == "certificate"
        self.session = listener.new_session(self.link)
        self.link.on_drained = self.session.drained
        listener.connections[self] = None
        listener.accepted += 1
        self._is_admitted = True

    def data_received(self, data: bytes) -> None:
        if self._reads_once_a_turn:
            self._listener.gather(self, data)
        else:
            self._listener.end_reads()
            self.take_in(data)
        self._listener.expect_reads()

    def take_in(self, data: bytes) -> None:
        if not self._is_admitted or self.link.closing:
            self._has_heard = True
            return
        self._unanswered_bytes = (
            self._unanswered_bytes + len(data) if self._listener.is_short_of_memory else 0
        )
        if self._unanswered_bytes > _UNANSWERED_WHILE_SHORT_BYTES_MAX:
            log.warning("low on memory, so closing %s, which is sending a large message", self.link.peer)
            self.link.abort()
            return
        if self._bytes_max is not None:
            self._pace(len(data) / self._bytes_max)
        try:
            if len(data) <= _SLICE_BYTES:
                self._receive(data)
            else:
                self._receive_in_slices(data)
        except Exception:
            log.exception("closing the connection from %s after an internal error", self.link.peer)
            self.link.abort()

    def eof_received(self) -> bool:
        self._listener.hand_over()
        self._may_linger = False
        if self._is_lingering:
            self._close_socket()
        elif self._is_admitted:
            self._listener.gate.slices.run(self._end_input)
        return self._transport.get_extra_info("sslcontext") is None  # TLS cannot stay half open

    def connection_lost(self, exc: Exception | None) -> None:
        self._output.wait()  # the loop closes the socket once this returns
        self._listener.hand_over()
        if self._grace is not None:
            self._grace.cancel()
        if self._is_admitted:
            self._is_admitted = False
            del self._listener.connections[self]
            self.link.lost()
            self._listener.ended[self] = None
            self._listener.gate.slices.run(self.end_session)  # an outage ends thousands at once

    def end_session(self) -> None:
        if self in self._listener.ended:
            del self._listener.ended[self]
            try:
                self.session.closed()
            except Exception:
                log.exception("an internal error at the end of the connection from %s", self.link.peer)

    def pause_writing(self) -> None:
        self.link.set_socket_full(True)

    def resume_writing(self) -> None:
        self.link.set_socket_full(False)

    def write(self, data: bytes) -> None:
        self._unanswered_bytes = 0
        self._output.write(data)

    def abort(self) -> None:
        self._transport.abort()

    def close(self) -> None:
        """Closing on a client that still writes resets the connection, so it may miss our last output."""
        self._output.wait()
        transport = self._transport
        if not self._may_linger or transport.is_closing():
            self._close_socket()
            return
        self._is_lingering = self._has_heard = True
        transport.resume_reading()  # what comes now is thrown away
        if transport.can_write_eof():
            with suppress(OSError):  # the peer may have gone already
                transport.write_eof()
        self._linger(int(_LINGER_S_MAX / _LINGER_QUIET_S))

    def pause_reading(self) -> None:
        if not self._transport.is_closing():
            self._transport.pause_reading()

    def resume_reading(self) -> None:
        if not self._transport.is_closing():
            self._transport.resume_reading()

    def _end_input(self) -> None:
        if self._is_admitted:
            (self.link.on_end_of_input or self.link.close)()

    def _linger(self, looks_left: int) -> None:
        is_active = self._has_heard or self._transport.get_write_buffer_size() > 0
        self._has_heard = False
        if is_active and looks_left:
            loop = asyncio.get_running_loop()
            self._grace = loop.call_later(_LINGER_QUIET_S, self._linger, looks_left - 1)
        else:
            self._close_socket()

    def _close_socket(self) -> None:
        transport = self._transport
        if self._grace is not None:
            self._grace.cancel()
        if not transport.is_closing() and transport.get_write_buffer_size():
            self._grace = asyncio.get_running_loop().call_later(_CLOSE_GRACE_S, self.abort)
        transport.close()

    def _receive(self, data: bytes) -> None:
        self.session.receive(data)
        self._listener.gate.after_read(len(data))

    def _receive_in_slices(self, data: bytes) -> None:
        for start in range(0, len(data), _SLICE_BYTES):
            if not self.link.closing:
                self._receive(data[start : start + _SLICE_BYTES])

    def _pace(self, cost_s: float) -> None:
        """Limits the read rate.

        One second's worth may come at once; after that, reading pauses to keep the average.
        """
        loop = asyncio.get_running_loop()
        now_s = loop.time()
        self._paid_until_s = max(self._paid_until_s, now_s - 1) + cost_s
        if self._paid_until_s > now_s:
            self.link.pause_reading()
            loop.call_later(self._paid_until_s - now_s, self.link.resume_reading)


def _common_name(certificate: dict[str, Any] | None) -> str:
    parts = (certificate or {}).get("subject", ())
    return next((str(value) for part in parts for name, value in part if name == "commonName"), "")
