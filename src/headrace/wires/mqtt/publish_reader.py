"""Reads one connection's PUBLISH packets straight from its bytes into the broker's messages."""

from headrace.access.sender import Sender
from headrace.broker.message import Message
from headrace.wires.mqtt import codes
from headrace.wires.mqtt.codes import MqttViolation
from headrace.wires.mqtt.decoding import publish_qos
from headrace.wires.mqtt.fields import MqttFields, decode_text
from headrace.wires.mqtt.properties import MqttProperties, read_properties
from headrace.wires.mqtt.topics import name_fault


class PublishReader:
    def __init__(
        self, version: int, client_id: str, sender: Sender, body_bytes_max: int, aliases_max: int
    ) -> None:
        self.sender = sender
        # These two are of the packet that was read last.
        self.packet_id = 0
        self.properties: MqttProperties | None = None
        self._is_v5 = version == codes.V5
        self._client_id = client_id
        self._body_bytes_max = body_bytes_max
        self._aliases_max = aliases_max
        self._aliases: dict[int, str] = {}
        # Most clients repeat their topic, which then needs no decoding, checking or hashing.
        self._raw_topic = b""
        self._topic = ""

    def read(self, data: bytes, start: int, body: int, end: int, now_ms: int) -> Message:
        """`data[start:end]` is a PUBLISH, whose fixed header ends at `body`. Raises `MqttViolation`."""
        first = data[start]
        qos = 0 if first == codes.PUBLISH else publish_qos(first)
        topic_end = body + 2 + (data[body] << 8 | data[body + 1] if body + 2 <= end else 0)
        at = topic_end + 2 if qos else topic_end
        if at > end:
            raise MqttViolation(
                codes.MALFORMED_PACKET, "a PUBLISH ends inside its topic or packet identifier"
            )
        self.packet_id = data[at - 2] << 8 | data[at - 1] if qos else 0
        if qos and not self.packet_id:  # MQTT-2.2.1-3
            raise MqttViolation(codes.PROTOCOL_ERROR, "the packet identifier is 0")
        raw_topic = data[body + 2 : topic_end]
        if raw_topic != self._raw_topic:
            self._read_topic(raw_topic)
        topic = self._topic
        if self._is_v5:
            if at < end and data[at] == 0:
                self.properties = None
                at += 1
            else:
                fields = MqttFields(data, at, end)
                given = self.properties = read_properties(fields, codes.PUBLISH)
                at = fields.at
                topic = self._apply_properties(topic, given)
        if not topic:
            raise MqttViolation(codes.PROTOCOL_ERROR, "a PUBLISH has neither a topic nor a topic alias")
        if end - at > self._body_bytes_max:
            raise MqttViolation(codes.PACKET_TOO_LARGE, f"a payload is over {self._body_bytes_max} bytes")
        message = Message(topic, data[at:end], now_ms, qos, self._client_id)
        message.sender = self.sender
        message.retain = first & 1 != 0
        if first == codes.PUBLISH and not self._is_v5:
            message.frame = data[start:end]  # as it came is how subscribers get it
        return message

    def _read_topic(self, raw_topic: bytes) -> None:
        topic = decode_text(raw_topic, "topic")
        if topic and (fault := name_fault(topic)):
            raise MqttViolation(codes.BAD_TOPIC_NAME, fault)
        self._raw_topic = raw_topic
        self._topic = topic

    def _apply_properties(self, topic: str, given: MqttProperties) -> str:
        """Returns the topic, which may come from an alias."""
        if "subscription_ids" in given:  # MQTT-3.3.4-6
            raise MqttViolation(codes.PROTOCOL_ERROR, "a client's PUBLISH has a subscription identifier")
        alias = given.get("topic_alias")
        if alias is None:
            return topic
        if not 0 < alias <= self._aliases_max:  # MQTT-3.3.2-8, MQTT-3.3.2-9
            raise MqttViolation(
                codes.BAD_TOPIC_ALIAS, f"topic alias {alias} is not from 1 to {self._aliases_max}"
            )
        if topic:
            self._aliases[alias] = topic
        elif alias not in self._aliases:
            raise MqttViolation(codes.PROTOCOL_ERROR, f"topic alias {alias} was not set on this connection")
        return self._aliases[alias]
