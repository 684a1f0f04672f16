"""The fields of methods and content headers, with RabbitMQ's type letters in tables."""

from struct import Struct
from typing import Any, Final

from headrace.broker.properties import FixedPoint, Timestamp
from headrace.wires.amqp.codes import SYNTAX_ERROR, AmqpViolation

TABLE_DEPTH_MAX: Final = 32

# `U` and `L` are the standard's letters, which some clients still send.
_NUMBERS: Final = {
    ord(letter): Struct(">" + code) for letter, code in zip("bBsUuIilLfd", "bBhhHiIqqfd", strict=True)
}
_INT32: Final = _NUMBERS[ord("I")]
_INT64: Final = _NUMBERS[ord("l")]
_DOUBLE: Final = _NUMBERS[ord("d")]

# Clients in typed languages cast these to 64-bit integers, since RabbitMQ sends them so.
_WIDE_HEADERS: Final = frozenset({"x-death", "x-delivery-count", "x-stream-offset"})


class AmqpFields:
    """Reads one field after another."""

    def __init__(self, data: bytes, at: int = 0) -> None:
        self.at = at
        self._data = data

    def take(self, count: int) -> bytes:
        start = self.at
        self.at += count
        if self.at > len(self._data):
            raise AmqpViolation(SYNTAX_ERROR, "a field runs past the end of its frame or table")
        return self._data[start : self.at]

    def octet(self) -> int:
        return self.take(1)[0]

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size))

    def short_bytes(self) -> bytes:
        return self.take(self.octet())

    def long_bytes(self) -> bytes:
        return self.take(self.number(4))

    def name(self) -> str:
        data = self.short_bytes()
        try:
            return data.decode()
        except UnicodeDecodeError:
            raise AmqpViolation(SYNTAX_ERROR, f"the name {data[:40]!r} is not UTF-8") from None

    def text(self) -> str:
        """A short string that is not an address, so invalid UTF-8 is replaced rather than refused."""
        return self.short_bytes().decode("utf-8", "replace")

    def table(self) -> dict[str, Any]:
        return AmqpFields(self.long_bytes()).entries(1)

    def entries(self, depth: int) -> dict[str, Any]:
        table: dict[str, Any] = {}
        while self.at < len(self._data):
            name = self.text()
            table.setdefault(name, self._value(depth))
        return table

    def _items(self, depth: int) -> list[Any]:
        items: list[Any] = []
        while self.at < len(self._data):
            items.append(self._value(depth))
        return items

    def _value(self, depth: int) -> object:
        letter = self.octet()
        if letter == ord("S"):
            return text_or_bytes(self.long_bytes())
        layout = _NUMBERS.get(letter)
        if layout is not None:
            return layout.unpack(self.take(layout.size))[0]
        if letter == ord("t"):
            return self.octet() != 0
        if letter == ord("V"):
            return None
        if letter == ord("x"):
            return self.long_bytes()
        if letter == ord("T"):
            return Timestamp(self.number(8))
        if letter == ord("D"):
            scale = self.octet()
            return FixedPoint(_INT32.unpack(self.take(4))[0], scale)
        if letter != ord("F") and letter != ord("A"):
            raise AmqpViolation(SYNTAX_ERROR, f"a table holds the unknown field type {chr(letter)!r}")
        if depth >= TABLE_DEPTH_MAX:
            raise AmqpViolation(
                SYNTAX_ERROR, f"tables and arrays are nested more than {TABLE_DEPTH_MAX} deep"
            )
        inner = AmqpFields(self.long_bytes())
        return inner.entries(depth + 1) if letter == ord("F") else inner._items(depth + 1)


def text_or_bytes(data: bytes) -> str | bytes:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


def short_bytes(data: bytes) -> bytes:
    return len(data).to_bytes(1) + data


def long_bytes(data: bytes) -> bytes:
    return len(data).to_bytes(4) + data


def short_text(text: str) -> bytes:
    """Text that is too long is cut between two characters."""
    data = text.encode()
    return short_bytes(data if len(data) <= 255 else data[:255].decode("utf-8", "ignore").encode())


def table(values: dict[str, Any]) -> bytes:
    return long_bytes(entries(values))


def entries(values: dict[str, Any], wide: bool = False) -> bytes:
    return b"".join(
        [short_text(name) + _value(value, wide or name in _WIDE_HEADERS) for name, value in values.items()]
    )


def _value(value: object, wide: bool) -> bytes:
    if isinstance(value, str):
        return b"S" + long_bytes(value.encode())
    if isinstance(value, bool):
        return b"t\x01" if value else b"t\x00"
    if isinstance(value, int):
        if not wide and -(1 << 31) <= value < 1 << 31:
            return b"I" + _INT32.pack(value)
        return b"l" + _INT64.pack(value) if value < 1 << 63 else _value(str(value), wide)
    if isinstance(value, float):
        return b"d" + _DOUBLE.pack(value)
    if isinstance(value, bytes):
        return b"x" + long_bytes(value)
    if isinstance(value, Timestamp):
        return b"T" + value.seconds.to_bytes(8)
    if isinstance(value, FixedPoint):
        return b"D" + value.scale.to_bytes(1) + _INT32.pack(value.digits)
    if isinstance(value, dict):
        return b"F" + long_bytes(entries(value, wide))
    if isinstance(value, list):
        return b"A" + long_bytes(b"".join([_value(item, wide) for item in value]))
    return b"V"
