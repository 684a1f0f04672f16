"""`$SYS/broker/…`, under Mosquitto's names. The figures go straight to subscribers, and are never stored."""

from typing import Final

from headrace.broker.broker import Broker
from headrace.broker.message import Message
from headrace.broker.routing.binding import Binding
from headrace.broker.routing.keys import filter_matches
from headrace.wires.mqtt.session import MqttSession
from headrace.wires.mqtt.sessions import Sessions
from headrace.wires.mqtt.subscription import MqttSubscription
from headrace.wires.mqtt.topic_subscriptions import TopicSubscriptions
from headrace.wires.product import product_version

INTERVAL_MS: Final = 10_000


class SysTopics:
    """They describe the whole server, so they exist only in the MQTT listener's own namespace."""

    def __init__(self, broker: Broker, sessions: dict[str, Sessions], namespace: str) -> None:
        self.connected = 0
        self.elsewhere: dict[str, int] = {}  # the counts of a cluster's other brokers
        self._broker = broker
        self._sessions = sessions
        self._namespace = namespace
        self._started_ms = broker.runtime.clock.monotonic_ms()
        self._sent: dict[str, bytes] = {}

    def send_current(self, session: MqttSession, subscription: MqttSubscription) -> None:
        if subscription.filter.startswith("$SYS/") and session.namespace.name == self._namespace:
            for message in self._messages():
                if filter_matches(subscription.filter, message.topic):
                    # Publish it at the next round, even if it returns to the value last sent.
                    self._sent.pop(message.topic, None)
                    session.topics.deliver_retained(message, subscription)

    def send_changes(self) -> None:
        topics = self._broker.namespaces[self._namespace].topics
        for message in self._messages():
            if self._sent.get(message.topic) == message.body:
                continue
            self._sent[message.topic] = message.body
            matched: dict[TopicSubscriptions, list[Binding]] = {}
            for binding in topics.match(message.topic, message):
                subscriber = binding.destination
                if isinstance(subscriber, TopicSubscriptions) and subscriber.outbox.writer is not None:
                    matched.setdefault(subscriber, []).append(binding)
            for subscriber, bindings in matched.items():
                subscriber.inlet(bindings).put(message)

    def counts(self) -> dict[str, int]:
        runtime = self._broker.runtime
        total = sum(len(each.by_client) for each in self._sessions.values())
        return {
            "clients/connected": self.connected,
            "clients/disconnected": total - self.connected,
            "clients/total": total,
            "publish/messages/received": runtime.traffic["mqtt"].received,
            "publish/messages/sent": runtime.traffic["mqtt"].delivered,
            "publish/messages/dropped": sum(runtime.drops.values()),
            "retained messages/count": sum(
                each.retained.count() for each in self._broker.namespaces.values()
            ),
        }

    def _messages(self) -> list[Message]:
        runtime = self._broker.runtime
        figures = {
            "version": f"Headrace version {product_version()}",
            "uptime": f"{(runtime.clock.monotonic_ms() - self._started_ms) // 1000} seconds",
            **{key: count + self.elsewhere.get(key, 0) for key, count in self.counts().items()},
        }
        now_ms = runtime.clock.now_ms()
        return [Message(f"$SYS/broker/{key}", str(each).encode(), now_ms, 0) for key, each in figures.items()]
