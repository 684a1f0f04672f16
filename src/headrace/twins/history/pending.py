"""One entity's history that waits in memory for its fold."""

from collections import OrderedDict
from typing import Any, Final

import msgspec

from headrace.twins.history.chunks import Chunk
from headrace.twins.history.evolution import SeriesName

Key = tuple[str, str]  # namespace, entity id
Kind = tuple[str, str | None, bytes]  # the attribute, the datasetId and the shape
Loose = tuple[int, int, int, Any]  # the number of its kind, its time, its stamp and its value

NO_TRACKS: Final[dict[SeriesName, "Track"]] = {}

_LOOSE_BYTES_MAX: Final = 448
_KINDS_MAX: Final = 4096
_KIND_SHAPE_BYTES_MAX: Final = 256
_NO_CHUNK: Final = Chunk()
_NO_TYPES: Final[list[str]] = []
_encode: Final = msgspec.msgpack.Encoder().encode
_decode: Final = msgspec.msgpack.Decoder(list[Loose]).decode


class Track:
    """The waiting instances of one series."""

    def __init__(self, pending: "Pending") -> None:
        self.pending = pending
        self.chunk = Chunk()
        self.full: list[Chunk] = []

    def add(self, time: int, stamp: int, value: object, shape: bytes) -> None:
        if self.chunk.add(time, stamp, value, shape):
            self.seal()

    def take(self) -> list[Chunk]:
        """This ends the track. An idle series still points here, and must not keep the chunks alive."""
        chunks = [*self.full, self.chunk]
        self.chunk, self.full = _NO_CHUNK, []
        return chunks

    def seal(self) -> None:
        self.full.append(self.chunk)
        self.chunk = Chunk()
        pending = self.pending
        pending.full_chunks += 1
        if pending.full_chunks >= len(pending.tracks):
            pending.ripe[pending.key] = None


class Kinds:
    """Numbers for what the loose instances of many entities have in common."""

    def __init__(self) -> None:
        self.by_number: list[Kind] = []
        self._numbers: dict[Kind, int] = {}

    def number(self, kind: Kind) -> int | None:
        number = self._numbers.get(kind)
        if number is None and len(self.by_number) < _KINDS_MAX and len(kind[2]) <= _KIND_SHAPE_BYTES_MAX:
            number = self._numbers[kind] = len(self.by_number)
            self.by_number.append(kind)
        return number


class Pending:
    """What waits for one entity."""

    def __init__(self, key: Key, offset: int, position: int, at: int, ripe: "OrderedDict[Key, None]") -> None:
        self.key = key
        self.offset = offset  # of its first entry in the journal
        self.position = position
        self.first_at = self.last_at = at
        self.created_at = float(at)  # the entity's, where that is known; floats sort faster
        self.ripe = ripe
        self.loose_count = 0
        self._loose = b""
        self.types = _NO_TYPES
        self.has_lived = False
        self.deleted_at: int | None = None
        self.expires_at: str | None = None
        self.tracks = NO_TRACKS
        self.full_chunks = 0

    def add_types(self, types: list[str]) -> None:
        if types != self.types:
            self.types = list(dict.fromkeys(self.types + types)) if self.types else types

    def add_loose(self, instance: Loose) -> bool:
        """The first few take far less memory in one string than in tracks. False if it has no room."""
        encoded: bytes = _encode(instance)
        if len(self._loose) + len(encoded) > _LOOSE_BYTES_MAX:
            return False
        self._loose += encoded
        self.loose_count += 1
        return True

    def take_loose(self) -> list[Loose]:
        if not self.loose_count:
            return []
        instances: list[Loose] = _decode(b"\xdc" + self.loose_count.to_bytes(2, "big") + self._loose)
        self._loose, self.loose_count = b"", 0
        return instances
