"""Runs another wire's session inside a WebSocket, over a link of its own."""

import base64
import binascii
import hashlib
from collections.abc import Callable
from typing import Final

from websockets.frames import CloseCode, Frame, Opcode
from websockets.protocol import Protocol, Side, State

from headrace.core.gate import Gate
from headrace.wires.http.errors import HttpError
from headrace.wires.http.messages import Request, Response
from headrace.wires.link import Link, WireSession

SessionFactory = Callable[[Link, Request], WireSession]

_ACCEPT_GUID: Final = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
_DATA_OPCODES: Final = (Opcode.TEXT, Opcode.BINARY, Opcode.CONT)
_UNREAD_PONGS_MAX: Final = 1000


class Upgrade(Response):
    def __init__(self, headers: dict[str, str], factory: SessionFactory) -> None:
        super().__init__(101, headers=headers)
        self.factory = factory


class WebSocketEndpoint:
    def __init__(self, default: SessionFactory) -> None:
        self.factories: dict[str, SessionFactory] = {}  # by subprotocol
        self.default = default

    async def handshake(self, request: Request) -> Response:
        """RFC 6455 4.2."""
        asked = request.headers
        if (
            request.method != "GET"
            or asked.get("upgrade", "").lower() != "websocket"
            or "upgrade" not in _tokens(asked.get("connection", "").lower())
            or asked.get("sec-websocket-version") != "13"
        ):
            needed = {"Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
            raise HttpError(426, f"{request.raw_path} takes only WebSocket connections", needed)
        accept = _accept_key(asked.get("sec-websocket-key", ""))
        headers = {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Accept": accept}
        offered = _tokens(asked.get("sec-websocket-protocol", ""))
        if not offered:
            return Upgrade(headers, self.default)
        for name in offered:
            if name in self.factories:
                return Upgrade({**headers, "Sec-WebSocket-Protocol": name}, self.factories[name])
        raise HttpError(400, f"{request.raw_path} speaks the subprotocols {', '.join(self.factories)}")


def _tokens(header: str) -> list[str]:
    return header.replace(",", " ").split()


def _accept_key(key: str) -> str:
    try:
        is_valid = len(base64.b64decode(key.encode(), validate=True)) == 16
    except binascii.Error:
        is_valid = False
    if not is_valid:
        raise HttpError(400, "Sec-WebSocket-Key must be 16 bytes in base64")
    digest = hashlib.sha1((key + _ACCEPT_GUID).encode(), usedforsecurity=False).digest()
    return base64.b64encode(digest).decode()


class Tunnel:
    """Acts as the session of the outer link, and as the socket of the inner one."""

    def __init__(
        self, outer: Link, gate: Gate, message_bytes_max: int, factory: SessionFactory, request: Request
    ) -> None:
        self._outer = outer
        self._frames = Protocol(Side.SERVER, state=State.OPEN, max_size=message_bytes_max)
        self._peer_sends_text = False
        self._unread_pongs = 0
        self._inner = Link(gate, self, outer.peer, outer.certificate_name)
        self._inner.certificate_only = outer.certificate_only
        self._session = factory(self._inner, request)
        self._inner.on_drained = self._session.drained

    def receive(self, data: bytes) -> None:
        self._frames.receive_data(data)
        payloads = []
        for frame in self._frames.events_received():
            assert isinstance(frame, Frame)
            if frame.opcode is Opcode.PING and self._outer.congested:
                self._unread_pongs += 1
            elif frame.opcode in _DATA_OPCODES:
                if frame.opcode is not Opcode.CONT:
                    self._peer_sends_text = frame.opcode is Opcode.TEXT
                payloads.append(frame.data)
        if (joined := b"".join(payloads)) and not self._inner.closing:
            self._session.receive(joined)
        self._send_frames()
        if self._unread_pongs > _UNREAD_PONGS_MAX:
            self._outer.abort()

    def drained(self) -> None:
        self._unread_pongs = 0
        self._inner.set_socket_full(False)

    def stop(self, reason: str) -> None:
        self._session.stop(reason)

    def closed(self) -> None:
        self._inner.lost()
        self._session.closed()

    def describe(self) -> dict[str, object]:
        return {**self._session.describe(), "transport": "websocket"}

    def write(self, data: bytes) -> None:
        if self._frames.state is not State.OPEN:
            return
        # A browser's STOMP client that sends text frames expects them back.
        if self._peer_sends_text and _is_utf8(data):
            self._frames.send_text(data)
        else:
            self._frames.send_binary(data)
        self._send_frames()
        if self._outer.congested:
            self._inner.set_socket_full(True)

    def close(self) -> None:
        if self._frames.state is State.OPEN:
            self._frames.send_close(CloseCode.NORMAL_CLOSURE)
            self._send_frames()
        self._outer.close()

    def abort(self) -> None:
        self._outer.abort()

    def pause_reading(self) -> None:
        self._outer.pause_reading()

    def resume_reading(self) -> None:
        self._outer.resume_reading()

    def _send_frames(self) -> None:
        for data in self._frames.data_to_send():
            if data:
                self._outer.send(bytes(data))
            else:  # the library's sign for the end of the stream
                self._outer.close()


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True
