"""Bytes to items and back. Output keeps the encoding of its input."""

from typing import Any, Final

import msgspec

from headrace.routes.edgecommons.protobuf import codec
from headrace.routes.items.item import ENVELOPE, PLAIN, PROTOBUF, RAW, TEXT, Item, Unprocessable

DEPTH_MAX: Final = 256

_decode_json: Final = msgspec.json.Decoder().decode
_encode_json: Final = msgspec.json.Encoder().encode
_BYTE_ORDER_MARK: Final = b"\xef\xbb\xbf"
_PROTOBUF_HEADER_TAG: Final = 0x0A


def decode(topic: str, received_ms: int, payload: bytes) -> Item:
    """Read a protobuf envelope, or JSON of any shape. Raises `Unprocessable`."""
    if not payload:
        raise Unprocessable("the payload is empty")
    envelope_error, first = "", payload[0]
    if first == _PROTOBUF_HEADER_TAG and codec.looks_like_envelope(payload):
        try:
            envelope, kind = codec.decode(payload)
            return Item(topic, received_ms, PROTOBUF, envelope, kind, payload)
        except codec.EnvelopeError as error:  # JSON may start with the same byte, a line feed
            envelope_error = f" ({error})"
    try:
        document = _decode_json(payload.removeprefix(_BYTE_ORDER_MARK) if first == 0xEF else payload)
    except (ValueError, msgspec.MsgspecError, RecursionError) as error:
        raise Unprocessable(
            f"the payload is neither JSON ({error}) nor an envelope{envelope_error}"
        ) from None
    if len(payload) > 2 * DEPTH_MAX and payload.count(b"[") + payload.count(b"{") > DEPTH_MAX:
        _check_depth(document)
    return item_of(topic, received_ms, document, payload)


def item_of(topic: str, received_ms: int, document: Any, payload: bytes | None) -> Item:
    if (
        isinstance(document, dict)
        and "body" in document
        and (isinstance(document.get("header"), dict) or isinstance(document.get("identity"), dict))
    ):
        return Item(topic, received_ms, ENVELOPE, document, None, payload)
    return Item(topic, received_ms, PLAIN, {"body": document}, None, payload)


def decode_text(topic: str, received_ms: int, payload: bytes) -> Item:
    try:
        return Item(topic, received_ms, TEXT, {"body": payload.decode()}, None, payload)
    except UnicodeDecodeError as error:
        raise Unprocessable(f"the payload is not UTF-8 text ({error})") from None


def undecoded(topic: str, received_ms: int, payload: bytes) -> Item:
    return Item(topic, received_ms, RAW, {"body": None}, None, payload)


def encode(item: Item) -> bytes:
    """Raises `Unprocessable`."""
    if item.payload is not None:
        return item.payload
    try:
        if item.encoding == PROTOBUF:
            return codec.encode(item.envelope, item.body_kind)
        if item.encoding == TEXT and isinstance(item.body, str):
            return item.body.encode()
        return _encode_json(item.envelope if item.encoding == ENVELOPE else item.body)
    except (ValueError, TypeError, RecursionError, msgspec.MsgspecError) as error:
        raise Unprocessable(f"the result cannot be encoded: {error}") from None


def _check_depth(document: Any) -> None:
    level = [document]
    for _ in range(DEPTH_MAX + 1):
        containers = [value for value in level if isinstance(value, (dict, list))]
        if not containers:
            return
        level = []
        for container in containers:
            level.extend(container.values() if isinstance(container, dict) else container)
    raise Unprocessable(f"the payload is nested more than {DEPTH_MAX} deep")
