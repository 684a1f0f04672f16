"""The sessions of one namespace: who gets which, and their return after a restart."""

from collections.abc import Iterator
from typing import Any

from headrace.access.principal import Principal
from headrace.broker.errors import AccessRefused, LimitReached
from headrace.broker.namespace import Namespace
from headrace.broker.user_quotas import SHARE_RULE, UserQuotas
from headrace.wires.mqtt import records
from headrace.wires.mqtt.codes import ADMINISTRATIVE_ACTION, SESSION_TAKEN_OVER, MqttViolation
from headrace.wires.mqtt.config import MqttConfig
from headrace.wires.mqtt.queue_subscriptions import Groups
from headrace.wires.mqtt.session import MqttSession
from headrace.wires.mqtt.subscription import SHARE, subscription_from_row
from headrace.wires.mqtt.topic_subscriptions import QUEUE_PREFIX


class Sessions:
    def __init__(self, namespace: Namespace, config: MqttConfig) -> None:
        self.namespace = namespace
        self.by_client: dict[str, MqttSession] = {}
        self._config = config
        self._shares = UserQuotas()
        self._retained_owed: list[tuple[str, list[Any]]] = []
        self._groups = Groups(namespace, config.queued_messages_max)
        # So that a limit which was lowered since does not drop stored subscriptions.
        namespace.restoring = True
        self._restore()
        namespace.restoring = False

    def claim(self, client_id: str, principal: Principal, clean_start: bool) -> MqttSession | None:
        """Disconnect whoever has the client id (MQTT-3.1.4-3). Returns the session to resume, if any."""
        session = self.by_client.get(client_id)
        if session is None:
            limit = self._config.sessions_max
            if len(self.by_client) >= limit:
                raise LimitReached(f"there are {limit} sessions already; see mqtt.sessionsMax")
            user = "" if principal.unrestricted else principal.name
            if not self._shares.has_room(user, 1, len(self.by_client), limit):
                raise LimitReached(f"user '{user}' has its share of mqtt.sessionsMax: {SHARE_RULE}")
            return None
        if session.user != principal.name and not principal.unrestricted:
            if client_id != principal.name:
                raise AccessRefused("the client id belongs to another user's session")
            clean_start = True  # otherwise anyone could lock a device out by taking its client id first
        if session.outbox.writer is not None:
            session.outbox.writer.disconnect(SESSION_TAKEN_OVER, "another connection took the client id")
        elif session.is_awaited:
            session.wait_for_client()
        if clean_start and client_id in self.by_client:
            session.end()
        return self.by_client.get(client_id)

    def reclaim(self, client_id: str, principal: Principal) -> MqttSession | None:
        """`claim`, for a connection that has outlasted the broker. It gives way to any later one."""
        session = self.by_client.get(client_id)
        if session is None:
            return self.claim(client_id, principal, False)
        if not session.is_awaited or session.user != principal.name:
            raise MqttViolation(SESSION_TAKEN_OVER, "another connection took the client id")
        session.is_awaited = False
        return session

    def create(self, client_id: str, durable: bool) -> MqttSession:
        session = MqttSession(self.namespace, client_id, durable, self._config, self._groups, self._forget)
        self.by_client[client_id] = session
        return session

    def assign(self, session: MqttSession, principal: Principal) -> None:
        self._shares.add(session.user, -1)
        self._shares.add(principal.name, 1)
        session.user, session.ticket = principal.name, principal.ticket()

    def ending_all(self) -> Iterator[None]:
        """Ends one session at each step, without its will."""
        for session in list(self.by_client.values()):
            session.will = None
            if session.outbox.writer is not None:
                session.outbox.writer.disconnect(ADMINISTRATIVE_ACTION, "the namespace was deleted")
            if self.by_client.get(session.client_id) is session:
                session.end()
            yield

    def start(self, wait_for_fronts_ms: int) -> None:
        """Starts the timers of wills and expiry, and restarts interrupted retained feeds."""
        owed, self._retained_owed = self._retained_owed, []
        for client_id, row in owed:
            session = self.by_client[client_id]
            session.topics.send_retained(session.subscriptions[row[0]], is_recorded=True)
        for session in list(self.by_client.values()):
            if wait_for_fronts_ms and not session.left_ms:
                session.wait_for_front(wait_for_fronts_ms)
            else:
                session.wait_for_client()

    def _forget(self, client_id: str) -> None:
        self._shares.add(self.by_client.pop(client_id).user, -1)

    def _restore(self) -> None:
        stored = self.namespace.records
        for client_id, row in records.restored(stored, records.SESSION):
            session = self.create(client_id, row[0])
            session.restore(row)
            self._shares.add(session.user, 1)
            queue = self.namespace.sources.get(QUEUE_PREFIX + client_id)
            if queue is not None and queue.options.system:
                session.topics.open_queue()
        for client_id, row in records.restored(stored, records.SUBSCRIPTION):
            self.by_client[client_id].restore_subscription(subscription_from_row(row))
        for client_id, row in records.restored(stored, records.RECEIVED):
            self.by_client[client_id].unreleased[row[0]] = None
        for client_id, row in records.restored(stored, records.SENT):
            self.by_client[client_id].outbox.restore(row)
        self._retained_owed = records.restored(stored, records.RETAINED_OWED)
        for name in [name for name in self.namespace.sources if name.startswith(SHARE + "/")]:
            self._groups.delete_if_empty(name)
