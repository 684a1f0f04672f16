"""Packets to bytes. A value that MQTT cannot carry raises `ValueError`."""

from headrace.wires.mqtt import codes
from headrace.wires.mqtt.codes import V5, V31
from headrace.wires.mqtt.fields import BYTES, binary, frame, text, two_bytes, varint
from headrace.wires.mqtt.packets import (
    Ack,
    ConnAck,
    Connect,
    FilterAck,
    Packet,
    Publish,
    Subscribe,
    TopicFilter,
    Unsubscribe,
)
from headrace.wires.mqtt.properties import MqttProperties, encode_properties


def encode(packet: Packet, version: int) -> bytes:
    if isinstance(packet, Publish):
        flags = packet.dup << 3 | packet.qos << 1 | packet.retain
        block = _properties(packet.properties, version)
        return publish_frame(flags, text(packet.topic), packet.packet_id, block, packet.payload)
    if isinstance(packet, Ack):
        body = two_bytes(packet.packet_id) + _outcome(packet.code, packet.properties, version)
        return frame(packet.kind | 2 if packet.kind == codes.PUBREL else packet.kind, body)
    if isinstance(packet, Connect):
        return _connect(packet)
    block = _properties(packet.properties, version)
    if isinstance(packet, ConnAck):
        present = packet.session_present and version != V31
        return frame(codes.CONNACK, BYTES[present] + BYTES[packet.code] + block)
    if isinstance(packet, Subscribe):
        filters = b"".join(text(entry.text) + BYTES[_options(entry, version)] for entry in packet.filters)
        return frame(codes.SUBSCRIBE | 2, two_bytes(packet.packet_id) + block + filters)
    if isinstance(packet, Unsubscribe):
        filters = b"".join(text(entry) for entry in packet.filters)
        return frame(codes.UNSUBSCRIBE | 2, two_bytes(packet.packet_id) + block + filters)
    if isinstance(packet, FilterAck):
        outcomes = bytes(packet.codes) if version == V5 or packet.kind == codes.SUBACK else b""
        return frame(packet.kind, two_bytes(packet.packet_id) + block + outcomes)
    return frame(packet.kind, _outcome(packet.code, packet.properties, version))


def publish_frame(flags: int, topic: bytes, packet_id: int, properties: bytes, payload: bytes) -> bytes:
    """`topic` and `properties` are encoded already, with their lengths."""
    identifier = two_bytes(packet_id) if flags & 0x06 else b""
    length = varint(len(topic) + len(identifier) + len(properties) + len(payload))
    return b"".join([BYTES[codes.PUBLISH | flags], length, topic, identifier, properties, payload])


def _properties(properties: MqttProperties, version: int) -> bytes:
    return encode_properties(properties) if version == V5 else b""


def _outcome(code: int, properties: MqttProperties, version: int) -> bytes:
    if version != V5 or not (code or properties):
        return b""
    return BYTES[code] + (encode_properties(properties) if properties else b"")


def _options(entry: TopicFilter, version: int) -> int:
    if version != V5:
        return entry.qos
    return entry.qos | entry.no_local << 2 | entry.retain_as_published << 3 | entry.retain_handling << 4


def _connect(packet: Connect) -> bytes:
    version, will = packet.version, packet.will
    flags = packet.clean_start << 1
    payload = text(packet.client_id)
    if will is not None:
        flags |= 0x04 | will.qos << 3 | will.retain << 5
        payload += _properties(will.properties, version) + text(will.topic) + binary(will.payload)
    if packet.user is not None:
        flags |= 0x80
        payload += text(packet.user)
    if packet.password is not None:
        flags |= 0x40
        payload += binary(packet.password)
    protocol = text("MQIsdp" if version == V31 else "MQTT") + BYTES[version | packet.bridge << 7]
    header = (
        protocol + BYTES[flags] + two_bytes(packet.keep_alive_s) + _properties(packet.properties, version)
    )
    return frame(codes.CONNECT, header + payload)
