"""CBOR (RFC 8949), turned into JSON's values as its section 6.1 advises."""

import base64
import io
import math
from collections.abc import Callable
from functools import partial
from typing import Any, Final

import cbor2

from headrace.routes.formats import payloads
from headrace.routes.items.item import Item, Unprocessable

BYTES_MAX: Final = 256 << 10
DEPTH_MAX: Final = 64

_BIGNUM_BYTES_MAX: Final = 64
_POSITIVE_BIGNUM, _NEGATIVE_BIGNUM, _DECIMAL_FRACTION, _BIGFLOAT = 2, 3, 4, 5
_REFERENCES: Final = (25, 29)  # to a string or a value elsewhere in the payload


class _Tagged:
    def __init__(self, number: int, content: Any, is_immutable: bool) -> None:
        self.number = number
        self.content = content


class _EveryTag(dict[int, Callable[..., Any]]):
    """Keeps each tag undecoded.

    The library's defaults would compile patterns, parse mail and follow references.
    """

    def __missing__(self, number: int) -> Callable[..., Any]:
        return partial(_Tagged, number)


def decode(topic: str, received_ms: int, payload: bytes) -> Item:
    """Raises `Unprocessable`."""
    return payloads.item_of(topic, received_ms, document_of(payload), None)


def document_of(payload: bytes) -> Any:
    if len(payload) > BYTES_MAX:
        raise Unprocessable(f"a CBOR payload has at most {BYTES_MAX} bytes")
    stream = io.BytesIO(payload)
    try:
        decoded = cbor2.CBORDecoder(stream, semantic_decoders=_EveryTag(), max_depth=DEPTH_MAX).decode()
    except cbor2.CBORDecodeError as error:
        raise Unprocessable(f"the payload is not CBOR ({error})") from None
    if stream.tell() < len(payload):
        raise Unprocessable(f"the payload goes on after its CBOR value, at byte {stream.tell()}")
    return _as_json(decoded)


def _as_json(value: Any) -> Any:
    if isinstance(value, dict):
        members = {_as_name(key): _as_json(member) for key, member in value.items()}
        if len(members) < len(value):
            raise Unprocessable("two keys of a CBOR map are spelt the same as text")
        return members
    if isinstance(value, (list, tuple)):
        return [_as_json(element) for element in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, bytes):
        return base64.urlsafe_b64encode(value).rstrip(b"=").decode()
    if isinstance(value, _Tagged):
        return _untagged(value.number, value.content)
    return value if isinstance(value, (str, int)) else None


def _as_name(key: Any) -> str:
    if isinstance(key, bool) or not isinstance(key, (str, int, bytes)):
        raise Unprocessable("a key of a CBOR map must be text, bytes or an integer")
    return str(_as_json(key))


def _untagged(number: int, content: Any) -> Any:
    if number in _REFERENCES:
        raise Unprocessable("CBOR's shared references are not read")
    if number in (_POSITIVE_BIGNUM, _NEGATIVE_BIGNUM):
        if not isinstance(content, bytes) or len(content) > _BIGNUM_BYTES_MAX:
            raise Unprocessable(f"a CBOR bignum is a string of at most {_BIGNUM_BYTES_MAX} bytes")
        return int.from_bytes(content) if number == _POSITIVE_BIGNUM else -1 - int.from_bytes(content)
    content = _as_json(content)
    if number not in (_DECIMAL_FRACTION, _BIGFLOAT):
        return content
    if not isinstance(content, list) or [type(each) for each in content] != [int, int]:
        raise Unprocessable("a CBOR fraction is an exponent and a mantissa")
    exponent, mantissa = content
    try:
        is_decimal = number == _DECIMAL_FRACTION
        return _as_json(float(f"{mantissa}e{exponent}") if is_decimal else math.ldexp(mantissa, exponent))
    except OverflowError:
        return None
