"""Messages as JSON: shown with their payloads decoded, and read from a request."""

import base64
import binascii
from typing import Annotated, Any, Final, Literal

from msgspec import Meta

from headrace.access.principal import DEFAULT_EXCHANGE
from headrace.api.management.framework import Input, ManagementCall, Time, View, shown, time_text
from headrace.broker.broker import Broker
from headrace.broker.message import Message
from headrace.broker.namespace import Namespace
from headrace.broker.properties import FixedPoint, Properties, Timestamp
from headrace.routes.formats import payloads
from headrace.routes.items.item import PLAIN, PROTOBUF, Unprocessable
from headrace.wires.http.errors import HttpError
from headrace.wires.mqtt.topics import filter_fault, name_fault

SHOWN_BYTES_MAX: Final = 256 << 10
_TOPIC_BYTES_MAX: Final = 65_535
_HEADER_DEPTH_MAX: Final = 16


class Payload(View):
    """`value` is the decoded document for `json` and `protobuf`, and else a string.

    Beside a decoded document, `raw` has the bytes that were sent, in base64.
    """

    encoding: Literal["json", "protobuf", "text", "base64"]
    value: Any
    bytes: int
    truncated: bool = False
    raw: str | None = None


class ShownMessage(View):
    topic: str
    time: Time
    qos: int
    retain: bool
    client: str
    headers: dict[str, Any]
    payload: Payload
    offset: int | None
    exchange: str
    routing_key: str


class GivenPayload(Input, kw_only=True):
    payload: str = ""
    encoding: Annotated[Literal["text", "base64"], Meta(description="How `payload` is spelt.")] = "text"

    def data(self) -> bytes:
        if self.encoding == "text":
            return self.payload.encode()
        try:
            return base64.b64decode("".join(self.payload.split()), validate=True)
        except (binascii.Error, ValueError) as error:
            raise HttpError(400, f"payload: it is not base64 ({error})") from None


def namespace_of(broker: Broker, call: ManagementCall) -> Namespace:
    if call.namespace not in broker.namespaces:
        raise HttpError(404, f"the broker has no namespace {shown(call.namespace)}")
    return broker.namespaces[call.namespace]


def checked_topic(topic: str, is_filter: bool = False) -> str:
    fault = filter_fault(topic) if is_filter else name_fault(topic)
    if not fault and ("\0" in topic or len(topic.encode()) > _TOPIC_BYTES_MAX):
        fault = f"a topic has at most {_TOPIC_BYTES_MAX} bytes, and no null"
    if fault:
        raise HttpError(400, f"topic: {fault}")
    return topic


def show_message(
    message: Message, bytes_max: int = SHOWN_BYTES_MAX, offset: int | None = None, size: int | None = None
) -> ShownMessage:
    """`size` is that of the whole body, if the message holds only its start."""
    payload = _payload(message.body[:bytes_max], len(message.body) if size is None else size)
    headers = {} if message.properties is None else _headers(message.properties)
    time = time_text(message.time_ms)
    address = (message.exchange or DEFAULT_EXCHANGE, message.routing_key)
    return ShownMessage(
        message.topic, time, message.qos, message.retain, message.origin, headers, payload, offset, *address
    )


def _payload(body: bytes, size: int) -> Payload:
    truncated = len(body) < size
    if body and not truncated:
        try:
            item = payloads.decode("", 0, body)
        except Unprocessable:
            pass
        else:
            value = item.body if item.encoding == PLAIN else item.envelope
            raw = base64.b64encode(body).decode()
            return Payload("protobuf" if item.encoding == PROTOBUF else "json", value, size, raw=raw)
    try:
        return Payload("text", body.decode(), size, truncated)
    except UnicodeDecodeError as error:
        if truncated and error.reason == "unexpected end of data":
            return Payload("text", body[: error.start].decode(), size, truncated)
        return Payload("base64", base64.b64encode(body).decode(), size, truncated)


def _headers(properties: Properties) -> dict[str, Any]:
    named = {
        "content-type": properties.content_type,
        "content-encoding": properties.content_encoding,
        "correlation-id": properties.correlation_id,
        "reply-to": properties.reply_queue or properties.reply_topic,
        "message-id": properties.message_id,
        "priority": properties.priority,
        "expiration": properties.expiration_ms,
        "timestamp": properties.timestamp,
        "type": properties.type,
        "user-id": properties.user_id,
        "app-id": properties.app_id,
    }
    headers = {name: value for name, value in named.items() if value is not None}
    return {name: plain(value) for name, value in (headers | (properties.headers or {})).items()}


def plain(value: Any, depth: int = 0) -> Any:
    """A header's or an argument's value, as JSON can hold it."""
    if isinstance(value, dict | list) and depth == _HEADER_DEPTH_MAX:
        return "…"
    if isinstance(value, dict):
        return {name: plain(member, depth + 1) for name, member in value.items()}
    if isinstance(value, list):
        return [plain(member, depth + 1) for member in value]
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, Timestamp):
        return value.seconds
    if isinstance(value, FixedPoint):
        return value.digits / 10**value.scale
    return value
