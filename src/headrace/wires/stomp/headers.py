"""The headers of SEND and MESSAGE, to and from the broker's `Properties`."""

from typing import Any, Final

from headrace.broker.message import TOPIC_EXCHANGE, Message
from headrace.broker.properties import Properties
from headrace.broker.routing.keys import swap_separators
from headrace.wires.header_text import (
    REPLY_TOPIC_HEADER,
    as_text,
    expiration_ms,
    reply_key,
    set_reply_key,
    take_text_headers,
    text_headers,
)
from headrace.wires.stomp.destinations import REPLY_QUEUE, destination_of, find_target
from headrace.wires.stomp.frames import count_of

# These describe a frame, so a publisher's values for them are not passed on to consumers.
_OF_THE_FRAME: Final = (
    "destination",
    "subscription",
    "message-id",
    "ack",
    "redelivered",
    "persistent",
    "receipt",
    "transaction",
    "content-length",
)


def read_properties(headers: dict[str, str]) -> Properties | None:
    rest = {name: value for name, value in headers.items() if name not in _OF_THE_FRAME}
    if not rest:
        return None
    properties = Properties()
    properties.content_type = rest.pop("content-type", None)
    properties.user_id = rest.pop("user-id", None)
    if "correlation-id" in rest:
        properties.correlation_id = rest.pop("correlation-id").encode()
    if "expiration" in rest:
        properties.expiration_ms = expiration_ms(rest.pop("expiration"))
    if "priority" in rest:
        properties.priority = min(count_of("priority", rest.pop("priority")), 255)
    if "reply-to" in rest:
        _read_reply_to(properties, rest["reply-to"])
        if rest["reply-to"].startswith(REPLY_QUEUE):  # any other spelling is kept, for STOMP consumers
            del rest["reply-to"]
    if REPLY_TOPIC_HEADER in rest:
        properties.reply_topic = swap_separators(rest.pop(REPLY_TOPIC_HEADER))
    take_text_headers(properties, rest)
    return properties


def message_headers(message: Message, extra: dict[str, Any] | None) -> dict[str, str]:
    """All but those that name the subscription, the delivery and the body's length."""
    headers = {"destination": destination_of(message)}
    if message.qos:
        headers["persistent"] = "true"
    if extra is not None:
        for name, value in extra.items():
            headers[name] = str(value)
    properties = message.properties
    if properties is not None:
        _write_properties(properties, headers)
    return headers


def _read_reply_to(properties: Properties, destination: str) -> None:
    """Receivers on other wires can answer a queue or a topic."""
    target = find_target(destination)
    if target is not None and target.exchange == TOPIC_EXCHANGE:
        properties.reply_topic = swap_separators(target.key)
    elif target is not None and not target.exchange:
        set_reply_key(properties, target.key)


def _write_properties(properties: Properties, headers: dict[str, str]) -> None:
    named: list[tuple[str, object]] = [
        ("content-type", properties.content_type),
        ("correlation-id", properties.correlation_id),
        ("expiration", properties.expiration_ms),
        ("priority", properties.priority),
    ]
    for name, value in named:
        if value is not None:
            headers[name] = as_text(value)
    if properties.reply_topic is not None:
        headers[REPLY_TOPIC_HEADER] = swap_separators(properties.reply_topic)
    for name, text in text_headers(properties).items():
        if name not in _OF_THE_FRAME:
            headers.setdefault(name, text)
    key = reply_key(properties)
    if key is not None:  # an AMQP client may have written a STOMP destination there
        headers.setdefault("reply-to", key if key.startswith("/") else REPLY_QUEUE + key)
