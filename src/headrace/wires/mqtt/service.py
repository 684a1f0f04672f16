"""What the connections of the MQTT listener share."""

from headrace.access.logins import Logins
from headrace.broker.broker import Broker
from headrace.broker.namespace import Namespace
from headrace.wires.mqtt.config import MqttConfig
from headrace.wires.mqtt.session import MqttSession
from headrace.wires.mqtt.sessions import Sessions
from headrace.wires.mqtt.sys_topics import SysTopics
from headrace.wires.mqtt.writer import LastEncoded


class MqttService:
    def __init__(self, config: MqttConfig, broker: Broker, logins: Logins, http_url: str = "") -> None:
        """Stored sessions have their subscriptions back when this returns."""
        self.config = config
        self.broker = broker
        self.logins = logins
        self.http_url = http_url
        self.last_encoded = LastEncoded()
        self.by_namespace: dict[str, Sessions] = {}
        self.sys_topics = SysTopics(broker, self.by_namespace, config.namespace)
        self.closes: dict[str, int] = {}  # connections that the server ended, by reason
        for namespace in broker.namespaces.values():
            self._add(namespace)
        broker.on_new_namespace.append(self._add)
        broker.on_emptying.append(lambda namespace: self.by_namespace[namespace.name].ending_all())
        broker.on_deleted_namespace.append(self.by_namespace.pop)

    def sessions(self) -> list[MqttSession]:
        return [session for each in self.by_namespace.values() for session in each.by_client.values()]

    def start(self, wait_for_fronts_ms: int = 0) -> None:
        """Starts the timers of wills and session expiry.

        Call it once everything that subscribes has started.
        """
        for sessions in self.by_namespace.values():
            sessions.start(wait_for_fronts_ms)

    def stop(self) -> None:
        for session in self.sessions():
            session.stop_timer()

    def _add(self, namespace: Namespace) -> None:
        self.by_namespace[namespace.name] = Sessions(namespace, self.config)
