"""What a bridge brings in. The remote broker gets its acknowledgement only after our commit."""

import logging

from headrace.access.sender import Sender
from headrace.broker.errors import BrokerError
from headrace.broker.message import Message
from headrace.broker.namespace import Namespace
from headrace.broker.routing.keys import filter_matches
from headrace.wires.mqtt.bridge.filters import swap_prefix
from headrace.wires.mqtt.bridge.loops import LoopGuard
from headrace.wires.mqtt.client import MqttClient
from headrace.wires.mqtt.codes import MqttViolation
from headrace.wires.mqtt.config import BridgeRule
from headrace.wires.mqtt.mapping import message_properties
from headrace.wires.mqtt.packets import Publish

log = logging.getLogger(__name__)


class Inbound:
    def __init__(
        self, namespace: Namespace, rules: list[BridgeRule], guard: LoopGuard, sender: Sender
    ) -> None:
        self._sender = sender
        self.rules = rules
        self.received = 0
        self.echoes = 0
        self._namespace = namespace
        self._runtime = namespace.runtime
        self._guard = guard
        self._unacknowledged: list[tuple[MqttClient, Publish]] = []
        self._has_logged = False

    def local_topic(self, remote_topic: str) -> str:
        """The local topic by the first rule that matches, or "" if none does."""
        for rule in self.rules:
            if filter_matches(rule.remote_prefix + rule.topic, remote_topic):
                return swap_prefix(remote_topic, rule.remote_prefix, rule.local_prefix)
        return ""

    def take(self, client: MqttClient, packet: Publish) -> None:
        if self._guard.is_echo(packet):
            self.echoes += 1
        elif topic := self.local_topic(packet.topic):
            self._publish(topic, packet)
        else:
            self._runtime.count_drop("bridge_no_rule")
        flow = self._runtime.flow
        if flow.has_backpressure and flow.pause_if_needed(client.resume_reading):
            client.pause_reading()
        self.acknowledge(client, packet)

    def acknowledge(self, client: MqttClient, packet: Publish) -> None:
        """Acknowledges after the next commit, and so in the order of arrival."""
        if packet.qos:
            if not self._unacknowledged:
                self._runtime.gate.soon(self._acknowledge_after_commit)
            self._unacknowledged.append((client, packet))

    def _publish(self, topic: str, packet: Publish) -> None:
        message = Message(topic, packet.payload, self._runtime.clock.now_ms(), packet.qos, self._guard.origin)
        message.retain = packet.retain
        message.sender = self._sender
        try:
            message.properties = message_properties(packet.properties)
            self._namespace.publish(self._namespace.topics, message)
        except (BrokerError, MqttViolation) as error:
            self._runtime.count_drop("bridge_bad_publish")
            if not self._has_logged:
                self._has_logged = True
                log.warning("%s: dropped a message on %r: %s", self._guard.origin, packet.topic, error)
        else:
            self.received += 1

    def _acknowledge_after_commit(self) -> None:
        batch, self._unacknowledged = self._unacknowledged, []

        def acknowledge() -> None:
            for client, packet in batch:
                client.ack(packet)

        self._runtime.gate.hold(acknowledge)
