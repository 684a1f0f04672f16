"""What the server keeps for one client id, over connections and restarts (MQTT 5.0, 4.1)."""

import logging
from collections.abc import Callable
from typing import Any

from headrace.broker.errors import BrokerError, LimitReached
from headrace.broker.message import Message, message_from_row
from headrace.broker.namespace import Namespace
from headrace.core.clock import Timer
from headrace.wires.mqtt import codes
from headrace.wires.mqtt.addresses import resolve
from headrace.wires.mqtt.config import MqttConfig
from headrace.wires.mqtt.outbox import MqttOutbox
from headrace.wires.mqtt.queue_subscriptions import Groups, QueueSubscriptions
from headrace.wires.mqtt.records import RECEIVED, SESSION, SUBSCRIPTION, SessionRecords
from headrace.wires.mqtt.subscription import TOPICS, MqttSubscription
from headrace.wires.mqtt.topic_subscriptions import TopicSubscriptions
from headrace.wires.mqtt.writer import PacketWriter
from headrace.wires.rights import BrokerRights

log = logging.getLogger(__name__)


class MqttSession:
    def __init__(
        self,
        namespace: Namespace,
        client_id: str,
        durable: bool,
        config: MqttConfig,
        groups: Groups,
        on_end: Callable[[str], object],
    ) -> None:
        self.namespace = namespace
        self.client_id = client_id
        self.user = ""
        self.ticket: list[str] = []  # its user's `Principal.ticket`; a session of format 1 has none
        self.expiry_s = 0
        self.left_ms = 0  # when its connection ended; 0 while it has one
        self.is_awaited = False  # its connection may still be open on another node, which will bring it back
        self.will: Message | None = None  # with its topic as the client gave it
        self.will_delay_s = 0
        self.records = SessionRecords(namespace.records, client_id, durable)
        self.outbox = MqttOutbox(namespace, self.records)
        self.topics = TopicSubscriptions(namespace, self.records, self.outbox, config.queued_messages_max)
        self.queues = QueueSubscriptions(namespace, self.records, self.outbox, groups)
        self.subscriptions: dict[str, MqttSubscription] = {}
        self.unreleased: dict[int, None] = {}  # ids of the client's QoS 2 messages that are published
        self._subscriptions_max: int = config.subscriptions_max
        self._on_end = on_end
        self._timer: Timer | None = None
        self._is_stored = False

    def restore(self, row: list[Any]) -> None:
        _, self.expiry_s, self.user, self.left_ms, will, self.will_delay_s = row[:6]
        self.ticket = row[6:]
        self.will = None if will is None else message_from_row(will)
        self._is_stored = True

    def restore_subscription(self, subscription: MqttSubscription) -> None:
        self.subscriptions[subscription.text] = subscription
        if subscription.kind == TOPICS:
            self.topics.add(subscription)
        else:
            self.queues.restore(subscription)

    def attach(self, writer: PacketWriter, rights: BrokerRights) -> None:
        """Serve a new connection, which has its CONNACK. Its user may since have lost a permission."""
        self.stop_timer()
        self.left_ms = 0
        self.outbox.attach(writer)
        self.topics.attach(rights)
        for subscription in list(self.subscriptions.values()):
            earlier = subscription.readable
            try:
                if subscription.kind == TOPICS:
                    subscription.readable = rights.require_some("read", subscription.filter)
                else:
                    self.queues.add(subscription, writer, rights)
                if subscription.readable != earlier:
                    self.namespace.router.forget()
                    self.records.put(SUBSCRIPTION, subscription.text, subscription.as_row())
            except BrokerError as error:
                log.warning(
                    "client %r loses its subscription %r: %s", self.client_id, subscription.text, error
                )
                self.unsubscribe(subscription.text)
        self.outbox.dispatch()

    def detach(self) -> None:
        self.outbox.detach()
        self.topics.detach()
        self.queues.detach()
        self.wait_for_client()

    def wait_for_client(self) -> None:
        """Start the will delay and the expiry. After a crash, they count from the restart."""
        self.stop_timer()
        self.is_awaited = False
        if not self.left_ms:
            self.left_ms = self.namespace.runtime.clock.now_ms()
            if self.expiry_s:
                self.save()
        self._check_deadlines()

    def wait_for_front(self, wait_ms: int) -> None:
        """After a takeover in a cluster, the client is gone only if its node does not bring it back."""
        self.is_awaited = True
        self._timer = self.namespace.runtime.clock.call_later(wait_ms, self._wait_ended)

    def end(self) -> None:
        self.stop_timer()
        for subscription in list(self.subscriptions.values()):
            self.records.delete(SUBSCRIPTION, subscription.text)
            if subscription.kind != TOPICS:
                self.queues.remove(subscription)
        self.topics.end()
        self.outbox.end()
        for packet_id in list(self.unreleased):
            self.release(packet_id)
        if self._is_stored:
            self.records.delete(SESSION, "")
        self._on_end(self.client_id)
        self._publish_will()

    def save(self) -> None:
        if self.records.durable or self.will is not None:
            will = None if self.will is None else self.will.as_row()
            row = [self.records.durable, self.expiry_s, self.user, self.left_ms, will, self.will_delay_s]
            self.records.put(SESSION, "", [*row, *self.ticket])
            self._is_stored = True

    def subscribe(self, subscription: MqttSubscription, writer: PacketWriter, rights: BrokerRights) -> None:
        if len(self.subscriptions) >= self._subscriptions_max and subscription.text not in self.subscriptions:
            limit = self._subscriptions_max
            raise LimitReached(f"the session has {limit} subscriptions already; see mqtt.subscriptionsMax")
        if subscription.kind == TOPICS:
            subscription.readable = rights.require_some("read", subscription.filter)
            self.topics.add(subscription)
        else:
            self.queues.add(subscription, writer, rights)
        self.subscriptions[subscription.text] = subscription
        self.records.put(SUBSCRIPTION, subscription.text, subscription.as_row())

    def unsubscribe(self, text: str) -> bool:
        subscription = self.subscriptions.pop(text, None)
        if subscription is None:
            return False
        if subscription.kind == TOPICS:
            self.topics.remove(subscription)
        else:
            self.queues.remove(subscription)
        self.records.delete(SUBSCRIPTION, text)
        return True

    def await_release(self, packet_id: int) -> None:
        self.unreleased[packet_id] = None
        self.records.put(RECEIVED, str(packet_id), [packet_id])

    def release(self, packet_id: int) -> bool:
        if packet_id not in self.unreleased:
            return False
        del self.unreleased[packet_id]
        self.records.delete(RECEIVED, str(packet_id))
        return True

    def stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def describe(self) -> dict[str, object]:
        queue = self.topics.queue
        return {
            "namespace": self.namespace.name,
            "client": self.client_id,
            "user": self.user,
            "connected": self.outbox.writer is not None,
            "expirySeconds": self.expiry_s,
            "subscriptions": {text: each.qos for text, each in self.subscriptions.items()},
            "queued": 0 if queue is None else queue.depth(),
            "inFlight": self.outbox.in_flight(),
        }

    def _check_deadlines(self) -> None:
        clock = self.namespace.runtime.clock
        away_ms = max(clock.now_ms() - self.left_ms, 0)
        self._timer = None
        if away_ms >= self.expiry_s * 1000:
            self.end()
            return
        if self.will is not None and away_ms >= self.will_delay_s * 1000:  # MQTT-3.1.2-8
            self._publish_will()
            self.save()
        next_s = self.expiry_s if self.will is None else min(self.will_delay_s, self.expiry_s)
        if next_s != codes.NEVER_EXPIRES:
            self._timer = clock.call_later(next_s * 1000 - away_ms, self._deadline_passed)

    def _wait_ended(self) -> None:
        timer = self._timer
        self.namespace.runtime.slices.run(lambda: self.wait_for_client() if self._timer is timer else None)

    def _deadline_passed(self) -> None:
        """Runs in slices, since sessions that were disconnected together also expire together."""
        timer = self._timer

        def check() -> None:
            if self._timer is timer:  # otherwise its client has reconnected since
                self._check_deadlines()

        self.namespace.runtime.slices.run(check)

    def _publish_will(self) -> None:
        will, self.will = self.will, None
        if will is None:
            return
        runtime = self.namespace.runtime
        will.time_ms = runtime.clock.now_ms()
        will.is_persistent = will.qos > 0
        try:
            exchange, due_ms = resolve(self.namespace, will)
            self.namespace.publish(exchange, will, due_ms)
        except BrokerError as error:
            runtime.count_drop("mqtt_will_refused")
            log.warning("the will of client %r was refused: %s", self.client_id, error)
