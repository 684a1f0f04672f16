"""Properties and typed headers as text, for the wires that have nothing else: STOMP and MQTT."""

import base64
from decimal import Decimal
from typing import Final

from msgspec import json

from headrace.broker.errors import PreconditionFailed
from headrace.broker.properties import FixedPoint, Properties, Timestamp
from headrace.broker.queues.options import whole_number
from headrace.broker.routing.keys import swap_separators
from headrace.broker.routing.router import TOPIC_REPLY_PREFIX

REPLY_TOPIC_HEADER: Final = "x-reply-to-topic"

_SHORT_TEXT_BYTES_MAX: Final = 255
_EXPIRATION_MS_MAX: Final = 1 << 48


def _number(value: object) -> int | Decimal:
    if isinstance(value, Timestamp):
        return value.seconds
    assert isinstance(value, FixedPoint)
    return Decimal(value.digits).scaleb(-value.scale)


_JSON: Final = json.Encoder(enc_hook=_number, decimal_format="number")


def as_text(value: object) -> str:
    """Text stays as it is, and so do bytes that are UTF-8. Other bytes become base64, and the rest JSON."""
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return base64.b64encode(value).decode()
    return _JSON.encode(value).decode()


def fits_short_text(text: str) -> bool:
    """Whether AMQP can carry it as a name or a property."""
    return len(text) <= _SHORT_TEXT_BYTES_MAX and len(text.encode()) <= _SHORT_TEXT_BYTES_MAX


def text_headers(properties: Properties) -> dict[str, str]:
    """The properties that neither wire has a field for, then the headers."""
    named = (
        ("amqp-message-id", properties.message_id),
        ("content-encoding", properties.content_encoding),
        ("timestamp", properties.timestamp),
        ("type", properties.type),
        ("app-id", properties.app_id),
        ("user-id", properties.user_id),
    )
    texts = {name: str(value) for name, value in named if value is not None}
    if properties.headers is not None:
        for name, value in properties.headers.items():
            texts.setdefault(name, as_text(value))
    return texts


def take_text_headers(properties: Properties, texts: dict[str, str]) -> None:
    """The reverse of `text_headers`.

    A value that its property cannot hold stays a header. So does `user-id`, which nobody has verified.
    """
    headers = dict(texts)
    properties.message_id = take_short_text(headers, "amqp-message-id")
    properties.content_encoding = take_short_text(headers, "content-encoding")
    properties.type = take_short_text(headers, "type")
    properties.app_id = take_short_text(headers, "app-id")
    seconds = whole_number(headers.get("timestamp"))
    if seconds is not None and seconds >= 0:
        properties.timestamp = seconds
        del headers["timestamp"]
    properties.headers = headers or None


def take_short_text(headers: dict[str, str], name: str) -> str | None:
    return headers.pop(name) if name in headers and fits_short_text(headers[name]) else None


def reply_key(properties: Properties) -> str | None:
    """The key on the default exchange that takes an answer to the queue or topic that was asked for."""
    if properties.reply_queue is None and properties.reply_topic is not None:
        return TOPIC_REPLY_PREFIX + swap_separators(properties.reply_topic)
    return properties.reply_queue


def set_reply_key(properties: Properties, key: str) -> None:
    if key.startswith(TOPIC_REPLY_PREFIX):
        properties.reply_topic = swap_separators(key.removeprefix(TOPIC_REPLY_PREFIX))
    elif key:
        properties.reply_queue = key


def expiration_ms(text: str) -> int:
    number = whole_number(text)
    if number is None or not 0 <= number <= _EXPIRATION_MS_MAX:
        raise PreconditionFailed(f"invalid expiration '{text[:40]}': expected whole milliseconds, from 0")
    return number
