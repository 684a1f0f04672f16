"""Bytes to packets. Anything that the standard calls malformed raises a `MqttViolation`."""

from headrace.wires.mqtt import codes
from headrace.wires.mqtt.codes import MALFORMED_PACKET, PROTOCOL_ERROR, V5, V31, MqttViolation
from headrace.wires.mqtt.fields import MqttFields
from headrace.wires.mqtt.frames import MqttFrameReader
from headrace.wires.mqtt.packets import (
    Ack,
    ConnAck,
    Connect,
    FilterAck,
    Packet,
    Publish,
    SimplePacket,
    Subscribe,
    TopicFilter,
    Unsubscribe,
)
from headrace.wires.mqtt.properties import WILL, MqttProperties, read_properties


class PacketDecoder(MqttFrameReader):
    def __init__(self, version: int, packet_bytes_max: int = codes.REMAINING_LENGTH_MAX + 5) -> None:
        super().__init__(packet_bytes_max)
        self._version = version
        self._packets: list[Packet] = []

    def feed(self, data: bytes) -> list[Packet]:
        """The packets that `data` completes."""
        self._packets = []
        self.read(data)
        return self._packets

    def on_frame(self, data: bytes, start: int, body: int, end: int) -> None:
        self._packets.append(decode(data[start], MqttFields(data, body, end), self._version))


def decode(first_byte: int, fields: MqttFields, version: int) -> Packet:
    kind = first_byte & 0xF0
    if kind == codes.PUBLISH:
        return _publish(first_byte, fields, version)
    flags = first_byte & 0x0F
    acknowledged = kind in (codes.PUBREL, codes.SUBSCRIBE, codes.UNSUBSCRIBE)
    if version == V31 and acknowledged:
        flags &= 0x07  # 3.1 marks a resend of these with DUP
    if flags != (2 if acknowledged else 0):  # MQTT-2.1.3-1
        raise MqttViolation(MALFORMED_PACKET, f"packet type {kind >> 4} may not have the flags {flags:04b}")
    packet = _body(kind, fields, version)
    if fields.more():
        raise MqttViolation(MALFORMED_PACKET, f"packet type {kind >> 4} has bytes past its last field")
    return packet


def publish_qos(first_byte: int) -> int:
    qos = first_byte >> 1 & 3
    if qos == 3:  # MQTT-3.3.1-4
        raise MqttViolation(MALFORMED_PACKET, "a PUBLISH has QoS 3")
    if qos == 0 and first_byte & 0x08:  # MQTT-3.3.1-2
        raise MqttViolation(MALFORMED_PACKET, "a PUBLISH at QoS 0 is marked as a duplicate")
    return qos


def read_packet_id(fields: MqttFields) -> int:
    packet_id = fields.two_bytes("packet identifier")
    if packet_id == 0:  # MQTT-2.2.1-3
        raise MqttViolation(PROTOCOL_ERROR, "the packet identifier is 0")
    return packet_id


def connect_version(fields: MqttFields) -> int:
    """Reads the start of a CONNECT. The result keeps the bridge bit."""
    name = fields.text("protocol name")
    level = fields.byte("protocol version")
    if name not in ("MQTT", "MQIsdp"):  # MQTT-3.1.2-1
        raise MqttViolation(MALFORMED_PACKET, f"the protocol name is {name[:20]!r}, not 'MQTT'")
    if level & 0x7F not in ((codes.V311, V5) if name == "MQTT" else (V31,)):  # MQTT-3.1.2-2
        raise MqttViolation(codes.UNSUPPORTED_VERSION, f"{name} has no version {level}")
    return level


def _body(kind: int, fields: MqttFields, version: int) -> Packet:
    if codes.PUBACK <= kind <= codes.PUBCOMP:
        packet_id = read_packet_id(fields)
        code, properties = _outcome(fields, kind, version)
        return Ack(kind, packet_id, code, properties)
    if kind in (codes.PINGREQ, codes.PINGRESP):
        return SimplePacket(kind)
    if kind == codes.DISCONNECT or (kind == codes.AUTH and version == V5):
        code, properties = _outcome(fields, kind, version)
        return SimplePacket(kind, code, properties)
    if kind == codes.CONNECT:
        return _connect(fields)
    if kind == codes.CONNACK:
        present = fields.byte("flags") & 1 == 1
        # A server that lacks 5.0 refuses it in the older form, with no property length.
        code = fields.byte("reason code")
        return ConnAck(code, present, _properties(fields, kind, version) if fields.more() else {})
    if codes.SUBSCRIBE <= kind <= codes.UNSUBACK:
        return _about_filters(kind, fields, version)
    raise MqttViolation(MALFORMED_PACKET, f"there is no packet type {kind >> 4}")


def _properties(fields: MqttFields, place: int, version: int) -> MqttProperties:
    return read_properties(fields, place) if version == V5 else {}


def _outcome(fields: MqttFields, kind: int, version: int) -> tuple[int, MqttProperties]:
    """A reason code and properties, either of which may be left off the end."""
    if version != V5 or not fields.more():
        return codes.SUCCESS, {}
    code = fields.byte("reason code")
    return code, read_properties(fields, kind) if fields.more() else {}


def _publish(first_byte: int, fields: MqttFields, version: int) -> Publish:
    qos = publish_qos(first_byte)
    topic = fields.text("topic")
    packet_id = read_packet_id(fields) if qos else 0
    properties = _properties(fields, codes.PUBLISH, version)
    return Publish(topic, fields.rest(), qos, first_byte & 1 != 0, properties, packet_id, first_byte & 8 != 0)


def _connect(fields: MqttFields) -> Connect:
    level = connect_version(fields)
    version = level & 0x7F
    flags = fields.byte("flags")
    will_qos = flags >> 3 & 3
    if flags & 0x01:  # MQTT-3.1.2-3
        raise MqttViolation(MALFORMED_PACKET, "the reserved flag of CONNECT is set")
    if will_qos == 3:  # MQTT-3.1.2-12
        raise MqttViolation(MALFORMED_PACKET, "the will has QoS 3")
    if flags & 0x38 and not flags & 0x04 and version != V31:  # MQTT-3.1.2-11, MQTT-3.1.2-13
        raise MqttViolation(MALFORMED_PACKET, "a will's QoS or retain flag is set, but there is no will")
    if flags & 0xC0 == 0x40 and version != V5:  # 3.1.1: MQTT-3.1.2-22
        raise MqttViolation(MALFORMED_PACKET, "there is a password but no user name")
    keep_alive_s = fields.two_bytes("keep alive")
    properties = _properties(fields, codes.CONNECT, version)
    connect = Connect(version, fields.text("client identifier"), flags & 0x02 != 0, keep_alive_s)
    connect.properties = properties
    connect.bridge = level > 0x7F
    if flags & 0x04:
        will_properties = _properties(fields, WILL, version)
        topic = fields.text("will topic")
        connect.will = Publish(topic, fields.binary("will"), will_qos, flags & 0x20 != 0, will_properties)
    # 3.1 lets the packet end before a login that its flags announce.
    if flags & 0x80 and (version != V31 or fields.more()):
        connect.user = fields.text("user name")
    if flags & 0x40 and (version != V31 or fields.more()):
        connect.password = fields.binary("password")
    return connect


def _about_filters(kind: int, fields: MqttFields, version: int) -> Packet:
    packet_id = read_packet_id(fields)
    properties = _properties(fields, kind, version)
    if kind in (codes.SUBACK, codes.UNSUBACK):
        return FilterAck(kind, packet_id, list(fields.rest()), properties)
    if not fields.more():  # MQTT-3.8.3-2, MQTT-3.10.3-2
        raise MqttViolation(PROTOCOL_ERROR, "the packet names no topic filter")
    if kind == codes.UNSUBSCRIBE:
        texts: list[str] = []
        while fields.more():
            texts.append(fields.text("topic filter"))
        return Unsubscribe(packet_id, texts, properties)
    if len(properties.get("subscription_ids", [])) > 1:
        raise MqttViolation(PROTOCOL_ERROR, "a SUBSCRIBE has more than one subscription identifier")
    filters: list[TopicFilter] = []
    while fields.more():
        filters.append(_filter(fields, version))
    return Subscribe(packet_id, filters, properties)


def _filter(fields: MqttFields, version: int) -> TopicFilter:
    text = fields.text("topic filter")
    options = fields.byte("subscription options")
    if options & (0xC0 if version == V5 else 0xFC):  # MQTT-3.8.3-5
        raise MqttViolation(MALFORMED_PACKET, "reserved bits are set in the subscription options")
    if options & 3 == 3 or options >> 4 == 3:
        raise MqttViolation(PROTOCOL_ERROR, "a subscription asks for QoS 3 or retain handling 3")
    return TopicFilter(text, options & 3, options & 4 != 0, options & 8 != 0, options >> 4)
