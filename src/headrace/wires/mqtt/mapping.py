"""MQTT's topics and properties, to and from the broker's message, which all wires share."""

from typing import Final

from headrace.broker.errors import PreconditionFailed
from headrace.broker.message import Message
from headrace.broker.properties import Properties as MessageProperties
from headrace.broker.queues.options import whole_number
from headrace.wires.header_text import as_text, take_text_headers, text_headers
from headrace.wires.mqtt.codes import NEVER_EXPIRES, PROTOCOL_ERROR, MqttViolation
from headrace.wires.mqtt.fields import fits_text
from headrace.wires.mqtt.properties import MqttProperties
from headrace.wires.mqtt.topics import name_fault

REPLY_PREFIX: Final = "$reply/"


def first_values(pairs: list[tuple[str, str]]) -> dict[str, str]:
    values: dict[str, str] = {}
    for name, value in pairs:
        if name not in values:
            values[name] = value
    return values


def message_properties(given: MqttProperties) -> MessageProperties | None:
    """From those of a PUBLISH or a will."""
    if len(given) == ("topic_alias" in given):
        return None
    properties = MessageProperties()
    pairs = given.get("user")
    if pairs is not None:
        properties.user_properties = pairs
        texts = first_values(pairs)
        if "x-priority" in texts:
            properties.priority = _priority(texts.pop("x-priority"))
        take_text_headers(properties, texts)
        if len(given) == 1:
            return properties
    properties.content_type = given.get("content_type")
    properties.correlation_id = given.get("correlation_data")
    properties.is_text = given.get("payload_is_text") == 1
    if "message_expiry_s" in given:
        properties.expiration_ms = given["message_expiry_s"] * 1000
    response = given.get("response_topic")
    if response is not None:
        if fault := name_fault(response):  # MQTT-3.3.2-14
            raise MqttViolation(PROTOCOL_ERROR, f"bad response topic: {fault}")
        if response.startswith(REPLY_PREFIX):
            properties.reply_queue = response.removeprefix(REPLY_PREFIX)
        else:
            properties.reply_topic = response
    return properties


def legal_topic(topic: str) -> str:
    """A routing key from another wire may hold what no topic name can."""
    if "+" in topic or "#" in topic or "\0" in topic:
        return topic.replace("+", "%2B").replace("#", "%23").replace("\0", "%00")
    return topic or "%"


def packet_properties(message: Message) -> MqttProperties:
    """All but the expiry, which depends on when it is sent. What MQTT cannot carry is left out."""
    found: MqttProperties = {}
    pairs: list[tuple[str, str]] = []
    properties = message.properties
    if properties is not None:
        pairs = _user_properties(properties)
        if properties.is_text:
            found["payload_is_text"] = 1
        if properties.content_type is not None and fits_text(properties.content_type):
            found["content_type"] = properties.content_type
        if properties.correlation_id is not None and len(properties.correlation_id) <= 0xFFFF:
            found["correlation_data"] = properties.correlation_id
        response = properties.reply_topic
        if response is None and properties.reply_queue is not None:
            response = REPLY_PREFIX + properties.reply_queue
        if response is not None and fits_text(response) and not name_fault(response):
            found["response_topic"] = response
    if legal_topic(message.topic) != message.topic and fits_text(message.topic):
        pairs = [*pairs, ("x-routing-key", message.routing_key)]
    if pairs:
        found["user"] = pairs
    return found


def seconds_left(message: Message, life_ms: int, now_ms: int) -> int:
    """MQTT-3.3.2-6. Rounded up, and never more than it began with, should the clock go back."""
    left_ms = min(message.time_ms + life_ms - now_ms, life_ms)
    return min(max((left_ms + 999) // 1000, 0), NEVER_EXPIRES)


def _priority(text: str) -> int:
    number = whole_number(text)
    if number is None or number < 0:
        raise PreconditionFailed(f"invalid x-priority {text[:40]!r}: expected an integer, from 0")
    return min(number, 255)


def _user_properties(properties: MessageProperties) -> list[tuple[str, str]]:
    original = properties.user_properties
    if original is None:
        texts = text_headers(properties)
        if properties.priority is not None:
            texts.setdefault("x-priority", str(properties.priority))
        return _sendable(texts)
    # MQTT-3.3.2-18 keeps order and repeats. Only what the broker has set since, such as x-death, differs.
    firsts = first_values(original)
    headers = properties.headers or {}
    changed = {name: as_text(value) for name, value in headers.items() if firsts.get(name) != value}
    if not changed:
        return original
    return [pair for pair in original if pair[0] not in changed] + _sendable(changed)


def _sendable(texts: dict[str, str]) -> list[tuple[str, str]]:
    return [(name, value) for name, value in texts.items() if fits_text(name) and fits_text(value)]
