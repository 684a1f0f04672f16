"""The properties of MQTT 5.0 (2.2.2): one table says how each is written, and where it may stand."""

from typing import Any, Final, TypedDict, cast

from headrace.wires.mqtt.codes import (
    AUTH,
    CONNACK,
    CONNECT,
    DISCONNECT,
    MALFORMED_PACKET,
    PROTOCOL_ERROR,
    PUBACK,
    PUBCOMP,
    PUBLISH,
    PUBREC,
    PUBREL,
    SUBACK,
    SUBSCRIBE,
    UNSUBACK,
    UNSUBSCRIBE,
    MqttViolation,
)
from headrace.wires.mqtt.fields import BYTES, MqttFields, binary, text, varint

WILL: Final = 0  # a place for properties that is no packet type


class MqttProperties(TypedDict, total=False):
    payload_is_text: int
    message_expiry_s: int
    content_type: str
    response_topic: str
    correlation_data: bytes
    subscription_ids: list[int]
    session_expiry_s: int
    assigned_client_id: str
    server_keep_alive_s: int
    authentication_method: str
    authentication_data: bytes
    request_problem_information: int
    will_delay_s: int
    request_response_information: int
    response_information: str
    server_reference: str
    reason_string: str
    receive_maximum: int
    topic_alias_maximum: int
    topic_alias: int
    maximum_qos: int
    retain_available: int
    user: list[tuple[str, str]]
    maximum_packet_size: int
    wildcards_available: int
    subscription_ids_available: int
    shared_subscriptions_available: int


# Forms. The last two may be repeated, and are held as lists.
_FLAG: Final = 0
_TWO_BYTES: Final = 1
_FOUR_BYTES: Final = 2
_TEXT: Final = 3
_BINARY: Final = 4
_VARINTS: Final = 5
_PAIRS: Final = 6


class _MqttProperty:
    def __init__(self, code: int, name: str, form: int, places: list[int], zero_allowed: bool = True) -> None:
        self.code = code
        self.name = name
        self.label = name.removesuffix("_s").replace("_", " ") + " property"
        self.form = form
        self.places = places
        self.zero_allowed = zero_allowed


_MESSAGES: Final = [PUBLISH, WILL]
_HANDSHAKE: Final = [CONNECT, CONNACK]
_ANSWERS: Final = [CONNACK, PUBACK, PUBREC, PUBREL, PUBCOMP, SUBACK, UNSUBACK, DISCONNECT, AUTH]
_TABLE: Final = [
    _MqttProperty(0x01, "payload_is_text", _FLAG, _MESSAGES),
    _MqttProperty(0x02, "message_expiry_s", _FOUR_BYTES, _MESSAGES),
    _MqttProperty(0x03, "content_type", _TEXT, _MESSAGES),
    _MqttProperty(0x08, "response_topic", _TEXT, _MESSAGES),
    _MqttProperty(0x09, "correlation_data", _BINARY, _MESSAGES),
    _MqttProperty(0x0B, "subscription_ids", _VARINTS, [PUBLISH, SUBSCRIBE], zero_allowed=False),
    _MqttProperty(0x11, "session_expiry_s", _FOUR_BYTES, [*_HANDSHAKE, DISCONNECT]),
    _MqttProperty(0x12, "assigned_client_id", _TEXT, [CONNACK]),
    _MqttProperty(0x13, "server_keep_alive_s", _TWO_BYTES, [CONNACK]),
    _MqttProperty(0x15, "authentication_method", _TEXT, [*_HANDSHAKE, AUTH]),
    _MqttProperty(0x16, "authentication_data", _BINARY, [*_HANDSHAKE, AUTH]),
    _MqttProperty(0x17, "request_problem_information", _FLAG, [CONNECT]),
    _MqttProperty(0x18, "will_delay_s", _FOUR_BYTES, [WILL]),
    _MqttProperty(0x19, "request_response_information", _FLAG, [CONNECT]),
    _MqttProperty(0x1A, "response_information", _TEXT, [CONNACK]),
    _MqttProperty(0x1C, "server_reference", _TEXT, [CONNACK, DISCONNECT]),
    _MqttProperty(0x1F, "reason_string", _TEXT, _ANSWERS),
    _MqttProperty(0x21, "receive_maximum", _TWO_BYTES, _HANDSHAKE, zero_allowed=False),
    _MqttProperty(0x22, "topic_alias_maximum", _TWO_BYTES, _HANDSHAKE),
    _MqttProperty(0x23, "topic_alias", _TWO_BYTES, [PUBLISH]),
    _MqttProperty(0x24, "maximum_qos", _FLAG, [CONNACK]),
    _MqttProperty(0x25, "retain_available", _FLAG, [CONNACK]),
    _MqttProperty(0x26, "user", _PAIRS, [*_MESSAGES, *_ANSWERS, CONNECT, SUBSCRIBE, UNSUBSCRIBE]),
    _MqttProperty(0x27, "maximum_packet_size", _FOUR_BYTES, _HANDSHAKE, zero_allowed=False),
    _MqttProperty(0x28, "wildcards_available", _FLAG, [CONNACK]),
    _MqttProperty(0x29, "subscription_ids_available", _FLAG, [CONNACK]),
    _MqttProperty(0x2A, "shared_subscriptions_available", _FLAG, [CONNACK]),
]
_BY_CODE: Final = {entry.code: entry for entry in _TABLE}
_BY_NAME: Final = {entry.name: entry for entry in _TABLE}


def read_properties(fields: MqttFields, place: int) -> MqttProperties:
    """`place` is the type of the packet, or WILL."""
    start = fields.skip(fields.varint("property length"), "properties")
    block = MqttFields(fields.data, start, fields.at)
    found: dict[str, Any] = {}
    while block.more():
        code = block.byte("properties")
        entry = _BY_CODE.get(code)
        if entry is None or place not in entry.places:
            raise MqttViolation(MALFORMED_PACKET, f"property 0x{code:02X} does not belong in this packet")
        value = _read_value(block, entry)
        if entry.form >= _VARINTS:
            found.setdefault(entry.name, []).append(value)
        elif entry.name in found:
            raise MqttViolation(PROTOCOL_ERROR, f"the {entry.label} is given twice")
        else:
            found[entry.name] = value
    return cast(MqttProperties, found)


def _read_value(block: MqttFields, entry: _MqttProperty) -> object:
    form, label = entry.form, entry.label
    if form == _PAIRS:
        return block.text(label), block.text(label)
    if form == _TEXT:
        return block.text(label)
    if form == _BINARY:
        return block.binary(label)
    if form == _FLAG:
        number = block.byte(label)
        if number > 1:
            raise MqttViolation(PROTOCOL_ERROR, f"the {label} is {number}, not 0 or 1")
    elif form == _TWO_BYTES:
        number = block.two_bytes(label)
    elif form == _FOUR_BYTES:
        number = block.four_bytes(label)
    else:
        number = block.varint(label)
    if number == 0 and not entry.zero_allowed:
        raise MqttViolation(PROTOCOL_ERROR, f"the {label} may not be 0")
    return number


def encode_properties(properties: MqttProperties) -> bytes:
    """The whole block, with its length."""
    entries = encode_entries(properties)
    return varint(len(entries)) + entries


def encode_entries(properties: MqttProperties) -> bytes:
    parts: list[bytes] = []
    for name, value in cast(dict[str, Any], properties).items():
        entry = _BY_NAME[name]
        for item in value if entry.form >= _VARINTS else [value]:
            parts.append(BYTES[entry.code])
            parts.append(_encode_value(entry.form, item))
    return b"".join(parts)


def _encode_value(form: int, value: Any) -> bytes:
    if form == _PAIRS:
        return text(value[0]) + text(value[1])
    if form == _TEXT:
        return text(value)
    if form == _BINARY:
        return binary(value)
    if form == _VARINTS:
        return varint(value)
    return int(value).to_bytes(1 if form == _FLAG else 2 if form == _TWO_BYTES else 4, "big")
