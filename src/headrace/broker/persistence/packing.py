"""The broker's stored form: MessagePack, with two extensions for AMQP's header types."""

from typing import Any, Final

from msgspec import msgpack

from headrace.broker.properties import FixedPoint, Timestamp

_TIMESTAMP: Final = 1
_FIXED_POINT: Final = 2


def _pack_extension(value: object) -> msgpack.Ext:
    if isinstance(value, Timestamp):
        return msgpack.Ext(_TIMESTAMP, msgpack.encode(value.seconds))
    if isinstance(value, FixedPoint):
        return msgpack.Ext(_FIXED_POINT, msgpack.encode([value.digits, value.scale]))
    raise TypeError(f"a header cannot hold a {type(value).__name__}")


def _unpack_extension(code: int, data: memoryview) -> object:
    value = msgpack.decode(data)
    return Timestamp(value) if code == _TIMESTAMP else FixedPoint(value[0], value[1])


_ENCODER: Final = msgpack.Encoder(enc_hook=_pack_extension)
_DECODER: Final = msgpack.Decoder(ext_hook=_unpack_extension)


def pack(value: object) -> bytes:
    return _ENCODER.encode(value)


def unpack(data: bytes) -> Any:
    return _DECODER.decode(data)
