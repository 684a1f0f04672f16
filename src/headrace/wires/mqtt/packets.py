"""The control packets. Properties and reason codes are left off the wire before 5.0."""

from dataclasses import dataclass, field

from headrace.wires.mqtt.codes import SUCCESS
from headrace.wires.mqtt.properties import MqttProperties


def _no_properties() -> MqttProperties:
    return {}


@dataclass
class Publish:
    """Also a will, which has no packet id."""

    topic: str
    payload: bytes
    qos: int = 0
    retain: bool = False
    properties: MqttProperties = field(default_factory=_no_properties)
    packet_id: int = 0
    dup: bool = False


@dataclass
class Connect:
    version: int
    client_id: str
    clean_start: bool = True
    keep_alive_s: int = 0
    user: str | None = None
    password: bytes | None = None
    will: Publish | None = None
    properties: MqttProperties = field(default_factory=_no_properties)
    bridge: bool = False  # Mosquitto's mark on a bridge, the top bit of the version


@dataclass
class ConnAck:
    code: int = SUCCESS  # before 5.0, a return code
    session_present: bool = False
    properties: MqttProperties = field(default_factory=_no_properties)


@dataclass
class Ack:
    """PUBACK, PUBREC, PUBREL or PUBCOMP."""

    kind: int
    packet_id: int
    code: int = SUCCESS
    properties: MqttProperties = field(default_factory=_no_properties)


@dataclass
class TopicFilter:
    """A topic filter with its subscription options."""

    text: str
    qos: int = 0
    no_local: bool = False
    retain_as_published: bool = False
    retain_handling: int = 0  # send retained messages: 0 always, 1 if the subscription is new, 2 never


@dataclass
class Subscribe:
    packet_id: int
    filters: list[TopicFilter]
    properties: MqttProperties = field(default_factory=_no_properties)


@dataclass
class Unsubscribe:
    packet_id: int
    filters: list[str]
    properties: MqttProperties = field(default_factory=_no_properties)


@dataclass
class FilterAck:
    """SUBACK or UNSUBACK, with a code for each filter."""

    kind: int
    packet_id: int
    codes: list[int]
    properties: MqttProperties = field(default_factory=_no_properties)


@dataclass
class SimplePacket:
    """PINGREQ, PINGRESP, DISCONNECT or AUTH. The pings have no code or properties."""

    kind: int
    code: int = SUCCESS
    properties: MqttProperties = field(default_factory=_no_properties)


Packet = Publish | Connect | ConnAck | Ack | Subscribe | Unsubscribe | FilterAck | SimplePacket
