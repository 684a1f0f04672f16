"""A content header's flags and properties, to and from the broker's `Properties`."""

from typing import Any, Final

from headrace.broker.message import Message
from headrace.broker.properties import Properties
from headrace.broker.routing.keys import swap_separators
from headrace.wires.amqp.codes import SYNTAX_ERROR, AmqpViolation
from headrace.wires.amqp.fields import (
    AmqpFields,
    entries,
    long_bytes,
    short_bytes,
    short_text,
    table,
    text_or_bytes,
)
from headrace.wires.header_text import (
    REPLY_TOPIC_HEADER,
    expiration_ms,
    fits_short_text,
    reply_key,
    set_reply_key,
)

_CONTENT_TYPE: Final = 1 << 15
_CONTENT_ENCODING: Final = 1 << 14
_HEADERS: Final = 1 << 13
_DELIVERY_MODE: Final = 1 << 12
_PRIORITY: Final = 1 << 11
_CORRELATION_ID: Final = 1 << 10
_REPLY_TO: Final = 1 << 9
_EXPIRATION: Final = 1 << 8
_MESSAGE_ID: Final = 1 << 7
_TIMESTAMP: Final = 1 << 6
_TYPE: Final = 1 << 5
_USER_ID: Final = 1 << 4
_APP_ID: Final = 1 << 3
_CLUSTER_ID: Final = 1 << 2

# A message that has only a delivery mode needs no `Properties`.
_TRANSIENT: Final = b"\x10\x00\x01"
_PERSISTENT: Final = b"\x10\x00\x02"

_CORRELATION_HEADER: Final = "x-correlation-id"
_OMITTED_HEADER: Final = "x-headers-omitted"


class Content:
    def __init__(self, qos: int, properties: Properties | None) -> None:
        self.qos = qos
        self.properties = properties


def decode_content(data: bytes) -> Content:
    if data in (_TRANSIENT, _PERSISTENT):
        return Content(data[2] - 1, None)
    fields = AmqpFields(data)
    flags = fields.number(2)
    properties = Properties()
    properties.amqp_header = data
    properties.content_type = fields.text() if flags & _CONTENT_TYPE else None
    properties.content_encoding = fields.text() if flags & _CONTENT_ENCODING else None
    properties.headers = fields.table() if flags & _HEADERS else None
    mode = fields.octet() if flags & _DELIVERY_MODE else 1
    properties.priority = fields.octet() if flags & _PRIORITY else None
    properties.correlation_id = fields.short_bytes() if flags & _CORRELATION_ID else None
    if flags & _REPLY_TO:
        set_reply_key(properties, fields.text())
    properties.expiration_ms = expiration_ms(fields.text()) if flags & _EXPIRATION else None
    properties.message_id = fields.text() if flags & _MESSAGE_ID else None
    properties.timestamp = fields.number(8) if flags & _TIMESTAMP else None
    properties.type = fields.text() if flags & _TYPE else None
    properties.user_id = fields.text() if flags & _USER_ID else None
    properties.app_id = fields.text() if flags & _APP_ID else None
    if flags & _CLUSTER_ID:
        fields.short_bytes()
    if fields.at != len(data) or flags & 3:  # these bytes are passed on, and must not upset a consumer
        raise AmqpViolation(SYNTAX_ERROR, "a content header holds more than the properties of class basic")
    if properties.headers:
        _lift_headers(properties, properties.headers)
    return Content(1 if mode == 2 else 0, properties)


def encode_content(message: Message, extra: dict[str, Any] | None = None) -> bytes:
    """Encodes the properties, with `extra` headers.

    Without those, an AMQP message keeps its original bytes.
    """
    properties = message.properties
    if properties is None:
        data = _PERSISTENT if message.qos else _TRANSIENT
        return data if extra is None else _with_headers(data, extra)
    original = properties.amqp_header
    if original is not None:
        if extra is None:
            return original
        if properties.headers is None or properties.headers.keys().isdisjoint(extra):
            return _with_headers(original, extra)
    return _encode(properties, message.qos, {**(properties.headers or {}), **(extra or {})})


def fit_content(data: bytes, bytes_max: int) -> bytes:
    """Drops the headers that do not fit in one frame, which would disconnect every consumer."""
    fields = AmqpFields(data)
    _skip_to_headers(fields)
    before = data[: fields.at]
    headers = fields.table()
    after = data[fields.at :]
    room = bytes_max - len(before) - len(after) - len(table({_OMITTED_HEADER: 0}))
    kept: list[bytes] = []
    for entry in sorted([entries({name: value}) for name, value in headers.items()], key=len):
        room -= len(entry)
        if room >= 0:
            kept.append(entry)
    return before + long_bytes(entries({_OMITTED_HEADER: len(headers) - len(kept)}) + b"".join(kept)) + after


def _skip_to_headers(fields: AmqpFields) -> int:
    """Returns the flags."""
    flags = fields.number(2)
    for flag in (_CONTENT_TYPE, _CONTENT_ENCODING):
        if flags & flag:
            fields.short_bytes()
    return flags


def _lift_headers(properties: Properties, headers: dict[str, Any]) -> None:
    """Two headers stand for properties that MQTT has and AMQP lacks."""
    if isinstance(headers.get(REPLY_TOPIC_HEADER), str):
        properties.reply_topic = swap_separators(headers.pop(REPLY_TOPIC_HEADER))
    correlation = headers.get(_CORRELATION_HEADER)
    if properties.correlation_id is None and isinstance(correlation, bytes):
        properties.correlation_id = correlation
        del headers[_CORRELATION_HEADER]


def _with_headers(data: bytes, extra: dict[str, Any]) -> bytes:
    fields = AmqpFields(data)
    flags = _skip_to_headers(fields)
    before = data[2 : fields.at]
    headers = fields.long_bytes() if flags & _HEADERS else b""
    return (flags | _HEADERS).to_bytes(2) + before + long_bytes(headers + entries(extra)) + data[fields.at :]


def _encode(properties: Properties, qos: int, headers: dict[str, Any]) -> bytes:
    """What a property cannot hold goes into `headers`."""
    present: dict[int, bytes] = {_DELIVERY_MODE: b"\x02" if qos else b"\x01"}
    life_ms = properties.expiration_ms
    texts: list[tuple[int, str, str | None]] = [
        (_CONTENT_TYPE, "content-type", properties.content_type),
        (_CONTENT_ENCODING, "content-encoding", properties.content_encoding),
        (_REPLY_TO, "reply-to", reply_key(properties)),
        (_EXPIRATION, "expiration", None if life_ms is None else str(life_ms)),
        (_MESSAGE_ID, "amqp-message-id", properties.message_id),
        (_TYPE, "type", properties.type),
        (_USER_ID, "user-id", properties.user_id),
        (_APP_ID, "app-id", properties.app_id),
    ]
    for flag, name, text in texts:
        if text is None:
            continue
        if fits_short_text(text):
            present[flag] = short_text(text)
        else:
            headers[name] = text
    correlation = properties.correlation_id
    if correlation is not None:
        if len(correlation) <= 255 and isinstance(text_or_bytes(correlation), str):
            present[_CORRELATION_ID] = short_bytes(correlation)
        else:
            headers[_CORRELATION_HEADER] = correlation
    if properties.reply_topic is not None:
        headers[REPLY_TOPIC_HEADER] = swap_separators(properties.reply_topic)
    if properties.priority is not None:
        present[_PRIORITY] = min(max(properties.priority, 0), 255).to_bytes(1)
    if properties.timestamp is not None:
        present[_TIMESTAMP] = properties.timestamp.to_bytes(8)
    if headers:
        present[_HEADERS] = table(headers)
    return sum(present).to_bytes(2) + b"".join([present[flag] for flag in sorted(present, reverse=True)])
