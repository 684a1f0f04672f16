"""Consecutive instances of one series, packed: about twenty bytes each, in memory as on disk.

Each is a MessagePack array of four: the steps from the previous time and the previous stamp, the packed
value, and the index of its shape. Instances are numbered in the order in which they were recorded.
"""

from itertools import accumulate
from typing import Any, Final

import msgspec

INSTANCES_MAX: Final = 256
BYTES_MAX: Final = 32 << 10
AGE_MAX_US: Final = 86_400_000_000  # from its first stamp to its last, since retention deletes whole chunks

_FAR: Final = 2**62 - 1
_encoder: Final = msgspec.msgpack.Encoder()
_encode_into: Final = _encoder.encode_into
_decode: Final = msgspec.msgpack.Decoder().decode


class Chunk:
    def __init__(self) -> None:
        self.row = 0  # where it is stored; 0 until then
        self.first_number = 0
        self.count = 0
        self.time_min = _FAR
        self.time_max = -_FAR
        self.stamp_min = _FAR
        self.stamp_max = -_FAR  # corrections count too
        self.shapes: list[bytes] = []
        self._shape_bytes = 0
        self._body = bytearray()
        self._time = 0
        self._stamp = 0
        self._shape = b""
        self._shape_index = 0

    def add(self, time: int, stamp: int, value: object, shape: bytes) -> bool:
        """Returns whether the chunk is now full."""
        if shape is not self._shape:
            self._use(shape)
        body = self._body
        _encode_into((time - self._time, stamp - self._stamp, value, self._shape_index), body, -1)
        self._time = time
        if time > self.time_max:
            self.time_max = time
        if time < self.time_min:
            self.time_min = time
        if stamp != self._stamp:
            self._stamp = stamp
            if stamp > self.stamp_max:
                self.stamp_max = stamp
            if stamp < self.stamp_min:
                self.stamp_min = stamp
        self.count += 1
        return self.count >= INSTANCES_MAX or len(body) + self._shape_bytes >= BYTES_MAX

    def has_room_for(self, other: "Chunk") -> bool:
        """A chunk that is appended to is rewritten each time, so it stays small."""
        size = len(self._body) + self._shape_bytes + len(other._body) + other._shape_bytes
        return self.count + other.count <= INSTANCES_MAX and size <= BYTES_MAX // 8

    def columns(self) -> tuple[list[int], list[int], tuple[Any, ...], tuple[int, ...]]:
        """Times, stamps, packed values, and indexes into `shapes`."""
        rows = _decode(b"\xdc" + self.count.to_bytes(2, "big") + self._body)  # as one array
        time_steps, stamp_steps, values, indexes = zip(*rows, strict=True)
        return list(accumulate(time_steps)), list(accumulate(stamp_steps)), values, indexes

    def rows(self) -> list[tuple[int, int, object, bytes]]:
        """The arguments of each `add`."""
        times, stamps, values, indexes = self.columns()
        return [(times[i], stamps[i], values[i], self.shapes[indexes[i]]) for i in range(self.count)]

    def encode(self) -> bytes:
        return _encoder.encode((self.shapes, self._time, self._stamp, self._body))

    def load(self, data: bytes) -> None:
        self.shapes, self._time, self._stamp, body = _decode(data)
        self._body = bytearray(body)
        self._shape_bytes = sum(len(shape) for shape in self.shapes)

    def _use(self, shape: bytes) -> None:
        if shape not in self.shapes:
            self.shapes.append(shape)
            self._shape_bytes += len(shape)
        self._shape, self._shape_index = shape, self.shapes.index(shape)


def chunk_of(row: Any) -> Chunk:
    """From its stored columns: row, first number, count, the bounds of times and of stamps, and encoding."""
    chunk = Chunk()
    chunk.row, chunk.first_number, chunk.count = row[:3]
    chunk.time_min, chunk.time_max, chunk.stamp_min, chunk.stamp_max = row[3:7]
    chunk.load(row[7])
    return chunk
