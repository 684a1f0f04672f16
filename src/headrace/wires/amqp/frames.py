"""Frames: a kind, a channel, a size, the payload, and an end byte."""

from struct import Struct
from typing import Final

from headrace.wires.amqp.codes import FRAME_ERROR, NAMES, AmqpViolation
from headrace.wires.amqp.fields import short_text
from headrace.wires.receive_buffer import ReceiveBuffer

PROTOCOL_HEADER: Final = b"AMQP\x00\x00\x09\x01"
METHOD: Final = 1
HEADER: Final = 2
BODY: Final = 3
HEARTBEAT: Final = 8
END: Final = b"\xce"
HEARTBEAT_FRAME: Final = b"\x08\x00\x00\x00\x00\x00\x00\xce"
FRAME_BYTES_MIN: Final = 4096

_OVERHEAD: Final = 8
_BASIC_CLASS: Final = 60
_HEAD: Final = Struct(">BHI")
_METHOD_HEAD: Final = Struct(">BHII")
_CONTENT_HEAD: Final = Struct(">BHIHxxQ")


class AmqpFrameReader:
    """After `advance` has returned True, the frame is in `kind`, `channel` and `payload`."""

    def __init__(self, buffer: ReceiveBuffer, frame_bytes_max: int) -> None:
        self.frame_bytes_max = frame_bytes_max
        self.kind = 0
        self.channel = 0
        self.payload = b""
        self._buffer = buffer

    def advance(self) -> bool:
        buffer = self._buffer
        data = buffer.data
        at = buffer.at
        start = at + 7
        if start > len(data):
            buffer.wait_for(7)
            self.payload = b""
            return False
        size = data[at + 3] << 24 | data[at + 4] << 16 | data[at + 5] << 8 | data[at + 6]
        if size > self.frame_bytes_max:  # some clients leave the overhead out of their count
            cause = f"a frame of {size + _OVERHEAD} bytes is over the limit of {self.frame_bytes_max}"
            raise AmqpViolation(FRAME_ERROR, cause)
        end = start + size
        if end >= len(data):
            buffer.wait_for(size + _OVERHEAD)
            return False
        if data[end] != 0xCE:
            raise AmqpViolation(FRAME_ERROR, f"a frame ends in the byte {data[end]}, not 206")
        self.kind = data[at]
        self.channel = data[at + 1] << 8 | data[at + 2]
        self.payload = data[start:end]
        buffer.at = end + 1
        return True


def method_of(payload: bytes) -> int:
    if len(payload) < 4:
        raise AmqpViolation(FRAME_ERROR, "a method frame is too short to name its method")
    return payload[0] << 24 | payload[1] << 16 | payload[2] << 8 | payload[3]


def method_head(channel: int, method: int, argument_bytes: int) -> bytes:
    return _METHOD_HEAD.pack(METHOD, channel, argument_bytes + 4, method)


def method_frame(channel: int, method: int, arguments: bytes = b"") -> bytes:
    return method_head(channel, method, len(arguments)) + arguments + END


def close_arguments(code: int, cause: str, failed_method: int) -> bytes:
    return code.to_bytes(2) + short_text(f"{NAMES[code]} - {cause}") + failed_method.to_bytes(4)


class ContentWriter:
    """Frames the messages of one channel. Consecutive messages with equal headers share that frame."""

    def __init__(self, channel: int, frame_bytes_max: int) -> None:
        self.properties_bytes_max = frame_bytes_max - _CONTENT_HEAD.size - len(END)
        self._channel = channel
        self._piece_max = frame_bytes_max - _OVERHEAD
        self._properties = b""
        self._size = -1
        self._before_body = b""

    def frames(self, method: bytes, properties: bytes, body: bytes) -> bytes:
        size = len(body)
        if size == 0 or size > self._piece_max:
            return self._frames_in_pieces(method, properties, body)
        if size != self._size or properties != self._properties:
            self._size = size
            self._properties = properties
            self._before_body = self._header(properties, size) + _HEAD.pack(BODY, self._channel, size)
        return b"".join([method, self._before_body, body, END])

    def _header(self, properties: bytes, size: int) -> bytes:
        head = _CONTENT_HEAD.pack(HEADER, self._channel, 12 + len(properties), _BASIC_CLASS, size)
        return head + properties + END

    def _frames_in_pieces(self, method: bytes, properties: bytes, body: bytes) -> bytes:
        parts = [method, self._header(properties, len(body))]
        for start in range(0, len(body), self._piece_max):
            piece = body[start : start + self._piece_max]
            parts += [_HEAD.pack(BODY, self._channel, len(piece)), piece, END]
        return b"".join(parts)
