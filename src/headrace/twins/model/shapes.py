"""An instance is stored as its time, its value and its shape: all the rest, which seldom changes.

A shape is JSON. In it, `observedAt` says only how the time was spelled, and `deletedAt` is a flag.
"""

from typing import Any, Final

import msgspec

from headrace.twins.model.entity import VALUE_MEMBER, Instance
from headrace.twins.model.times import format_instant, parse_instant

SHORTEST_SPELLING: Final = -1  # else the number of digits after the point, or the text itself

_encode: Final = msgspec.json.Encoder().encode
_decode: Final = msgspec.json.Decoder().decode
_SECONDS_LENGTH: Final = len("2024-05-01T12:00:00")
_INTEGER_MAX: Final = 2**63 - 1


def pack(value: object) -> object:
    """Scalars stay as they are. All else becomes JSON bytes, in which integers of any size are exact."""
    if isinstance(value, (float, str)) or (isinstance(value, int) and -_INTEGER_MAX <= value <= _INTEGER_MAX):
        return value
    return _encode(value)


def unpack(value: object) -> Any:
    return _decode(value) if isinstance(value, bytes) else value


def split(instance: Instance, recorded: int) -> tuple[int, object, bytes]:
    """Splits an instance into its time, value and shape. The time is `observedAt`, or else `recorded`."""
    shape = instance.copy()
    value = shape.pop(VALUE_MEMBER[shape["type"]])
    shape.pop("createdAt", None)
    shape.pop("modifiedAt", None)
    observed: str | None = shape.get("observedAt")
    if observed is None:
        return recorded, pack(value), _encode(shape)
    digits = len(observed) - _SECONDS_LENGTH - 2
    if digits <= 6 and observed[_SECONDS_LENGTH] != ",":
        shape["observedAt"] = digits if digits > 0 else SHORTEST_SPELLING
    return parse_instant(observed), pack(value), _encode(shape)


def modified(shape: bytes, at: int) -> bytes:
    return _encode(_decode(shape) | {"modifiedAt": at})


def join(shape: Instance, time: int, recorded: int, value: object) -> Instance:
    """The stored form of an instance, from its decoded shape."""
    kind = shape["type"]
    instance = {"type": kind, VALUE_MEMBER[kind]: unpack(value), "modifiedAt": recorded}
    instance.update(shape)
    instance["createdAt"] = recorded
    spelling = shape.get("observedAt")
    if isinstance(spelling, int):
        text = format_instant(time)
        if spelling != SHORTEST_SPELLING:
            fraction = f"{time % 1_000_000:06d}"
            text = f"{text[:_SECONDS_LENGTH]}.{fraction[:spelling]}Z"
        instance["observedAt"] = text
    if "deletedAt" in shape:
        instance["deletedAt"] = recorded
    return instance
