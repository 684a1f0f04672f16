"""The publishes of one connection, read straight from its bytes into the broker's messages."""

import logging

from headrace.access.sender import Sender
from headrace.broker.errors import BrokerError
from headrace.broker.message import Message
from headrace.broker.publishing import REFUSED
from headrace.wires.mqtt import codes
from headrace.wires.mqtt.addresses import is_bridge_state, resolve
from headrace.wires.mqtt.codes import MqttViolation
from headrace.wires.mqtt.config import MqttConfig
from headrace.wires.mqtt.decoding import publish_qos
from headrace.wires.mqtt.fields import MqttFields, decode_text
from headrace.wires.mqtt.mapping import message_properties
from headrace.wires.mqtt.packets import Ack
from headrace.wires.mqtt.properties import MqttProperties, read_properties
from headrace.wires.mqtt.refusals import Refusal, reason_code
from headrace.wires.mqtt.session import MqttSession
from headrace.wires.mqtt.topics import name_fault
from headrace.wires.mqtt.writer import PacketWriter
from headrace.wires.rights import BrokerRights

log = logging.getLogger(__name__)


class MqttInbox:
    def __init__(
        self,
        session: MqttSession,
        writer: PacketWriter,
        sender: Sender,
        rights: BrokerRights | None,
        config: MqttConfig,
    ) -> None:
        """`rights` is None for a user who may do anything."""
        self.published = 0
        self._session = session
        self._writer = writer
        self._sender = sender
        self._rights = rights
        self._namespace = session.namespace
        self._traffic = session.namespace.runtime.traffic["mqtt"]
        self._is_v5 = writer.version == codes.V5
        self._body_bytes_max: int = session.namespace.runtime.config.message_bytes_max
        self._aliases_max: int = config.topic_aliases_max
        self._aliases: dict[int, str] = {}
        self._receive_maximum: int = config.receive_maximum
        self._awaiting_release = 0
        self._has_logged = False
        # Most clients repeat their topic, which then needs no decoding, checking or hashing.
        self._raw_topic = b""
        self._topic = ""

    def publish(self, data: bytes, start: int, body: int, end: int, now_ms: int) -> None:
        """`data[start:end]` is a PUBLISH, whose fixed header ends at `body`."""
        first = data[start]
        qos = 0 if first == codes.PUBLISH else publish_qos(first)
        topic_end = body + 2 + (data[body] << 8 | data[body + 1] if body + 2 <= end else 0)
        at = topic_end + 2 if qos else topic_end
        if at > end:
            raise MqttViolation(
                codes.MALFORMED_PACKET, "a PUBLISH ends inside its topic or packet identifier"
            )
        packet_id = data[at - 2] << 8 | data[at - 1] if qos else 0
        if qos and not packet_id:  # MQTT-2.2.1-3
            raise MqttViolation(codes.PROTOCOL_ERROR, "the packet identifier is 0")
        raw_topic = data[body + 2 : topic_end]
        if raw_topic != self._raw_topic:
            self._read_topic(raw_topic)
        topic = self._topic
        given: MqttProperties | None = None
        if self._is_v5:
            if at < end and data[at] == 0:
                at += 1
            else:
                fields = MqttFields(data, at, end)
                given = read_properties(fields, codes.PUBLISH)
                at = fields.at
                topic = self._apply_properties(topic, given)
        if not topic:
            raise MqttViolation(codes.PROTOCOL_ERROR, "a PUBLISH has neither a topic nor a topic alias")
        if end - at > self._body_bytes_max:
            raise MqttViolation(codes.PACKET_TOO_LARGE, f"a payload is over {self._body_bytes_max} bytes")
        if qos == 2 and self._is_resend(packet_id):
            return
        message = Message(topic, data[at:end], now_ms, qos, self._session.client_id)
        message.sender = self._sender
        message.retain = first & 1 != 0
        if first == codes.PUBLISH and not self._is_v5:
            message.frame = data[start:end]  # subscribers are sent these same bytes
        try:
            self._route(message, given)
        except BrokerError as error:
            self._refuse(message, packet_id, error)
            return
        self.published += 1
        self._traffic.received += 1
        if qos == 1:
            self._writer.acknowledge(codes.PUBACK, packet_id)
        elif qos == 2:
            self._awaiting_release += 1
            self._session.await_release(packet_id)
            self._writer.acknowledge(codes.PUBREC, packet_id)

    def release(self, packet_id: int) -> None:
        if self._session.release(packet_id):
            self._awaiting_release = max(self._awaiting_release - 1, 0)
            self._writer.acknowledge(codes.PUBCOMP, packet_id)
        else:
            self._writer.answer(Ack(codes.PUBCOMP, packet_id, codes.PACKET_ID_NOT_FOUND))

    def _route(self, message: Message, given: MqttProperties | None) -> None:
        namespace = self._namespace
        exchange = namespace.topics
        due_ms = 0
        if given is not None:
            message.properties = message_properties(given)
        if message.topic.startswith("$"):
            message.frame = None
            exchange, due_ms = resolve(namespace, message)
        if self._rights is not None:
            self._rights.require_publish(exchange.name, message)
        namespace.runtime.flow.take_disk_room(len(message.body))
        if namespace.publishing.publish(exchange, message, due_ms, message.qos == 2) == REFUSED:
            raise _QueueFull()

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

    def _is_resend(self, packet_id: int) -> bool:
        if packet_id in self._session.unreleased:  # MQTT-4.3.3-10
            self._writer.acknowledge(codes.PUBREC, packet_id)
            return True
        if self._is_v5 and self._awaiting_release >= self._receive_maximum:  # MQTT-3.3.4-7
            cause = f"more than {self._receive_maximum} publishes are under way"
            raise MqttViolation(codes.RECEIVE_MAXIMUM_EXCEEDED, cause)
        return False

    def _refuse(self, message: Message, packet_id: int, error: BrokerError) -> None:
        code = reason_code(error)
        if not isinstance(error, _QueueFull):  # the broker has already counted a full queue
            reason = "mqtt_not_authorized" if code == codes.NOT_AUTHORIZED else "mqtt_bad_publish"
            self._namespace.runtime.count_drop(reason)
            self._namespace.runtime.trace_refusal(self._namespace.name, message, str(error))
        if not message.qos:
            if not self._has_logged:
                self._has_logged = True
                log.info("dropping QoS 0 publishes of client %r: %s", self._session.client_id, error)
        elif self._is_v5:
            kind = codes.PUBACK if message.qos == 1 else codes.PUBREC
            self._writer.answer(Ack(kind, packet_id, code), str(error))
        elif code == codes.NOT_AUTHORIZED and message.qos == 1 and is_bridge_state(message.topic):
            self._writer.acknowledge(codes.PUBACK, packet_id)
        else:  # before 5.0 an acknowledgement cannot report a failure
            raise MqttViolation(code, str(error))


class _QueueFull(Refusal):
    def __init__(self) -> None:
        cause = "a queue is full, or an earlier sequence of this producer is still refused"
        super().__init__(codes.QUOTA_EXCEEDED, cause)
