"""The publishes of one connection: checked, routed, and acknowledged or refused."""

import logging

from headrace.access.sender import Sender
from headrace.broker.errors import BrokerError
from headrace.broker.message import Message
from headrace.broker.publishing import REFUSED
from headrace.wires.mqtt import codes
from headrace.wires.mqtt.addresses import is_bridge_state, resolve
from headrace.wires.mqtt.codes import MqttViolation
from headrace.wires.mqtt.config import MqttConfig
from headrace.wires.mqtt.mapping import message_properties
from headrace.wires.mqtt.packets import Ack
from headrace.wires.mqtt.properties import MqttProperties
from headrace.wires.mqtt.publish_reader import PublishReader
from headrace.wires.mqtt.refusals import QueueFull, count_refusal
from headrace.wires.mqtt.session import MqttSession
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
        self._rights = rights
        self._namespace = session.namespace
        self._traffic = session.namespace.runtime.traffic["mqtt"]
        self._is_v5 = writer.version == codes.V5
        body_bytes_max = session.namespace.runtime.config.message_bytes_max
        self._reader = PublishReader(
            writer.version, session.client_id, sender, body_bytes_max, config.topic_aliases_max
        )
        self._receive_maximum: int = config.receive_maximum
        self._awaiting_release = 0  # this connection's QoS 2 publishes that wait for their PUBREL
        self._has_logged = False  # only the first dropped QoS 0 publish is logged

    def publish(self, data: bytes, start: int, body: int, end: int, now_ms: int) -> None:
        """`data[start:end]` is a PUBLISH, whose fixed header ends at `body`."""
        message = self._reader.read(data, start, body, end, now_ms)
        qos, packet_id = message.qos, self._reader.packet_id
        if qos == 2 and self._is_resend(packet_id):
            return
        try:
            self._route(message, self._reader.properties)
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
            raise QueueFull()

    def _is_resend(self, packet_id: int) -> bool:
        if packet_id in self._session.unreleased:  # MQTT-4.3.3-10
            self._writer.acknowledge(codes.PUBREC, packet_id)
            return True
        if self._is_v5 and self._awaiting_release >= self._receive_maximum:  # MQTT-3.3.4-7
            cause = f"more than {self._receive_maximum} publishes are under way"
            raise MqttViolation(codes.RECEIVE_MAXIMUM_EXCEEDED, cause)
        return False

    def _refuse(self, message: Message, packet_id: int, error: BrokerError) -> None:
        code = count_refusal(self._namespace, message, error)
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
