"""What a bridge sends out. It waits in a durable queue until the remote broker has confirmed it."""

import itertools
import logging
import secrets
from collections.abc import Callable
from functools import partial
from typing import cast

from headrace.broker.binding import Binding, Destination, Inlet
from headrace.broker.consumer import Consumer
from headrace.broker.entry import Entry
from headrace.broker.message import Message
from headrace.broker.namespace import Namespace
from headrace.broker.options import DROP_HEAD, HOLD, QueueOptions
from headrace.broker.queue import Queue
from headrace.wires.mqtt import codes
from headrace.wires.mqtt.bridge.filters import swap_prefix
from headrace.wires.mqtt.bridge.loops import LoopGuard
from headrace.wires.mqtt.client import MqttClient, MqttError, Refused
from headrace.wires.mqtt.config import BridgeConfig, BridgeRule
from headrace.wires.mqtt.mapping import legal_topic, packet_properties, seconds_left
from headrace.wires.mqtt.packets import Publish

log = logging.getLogger(__name__)

# This broker has served these already. Another would serve them again.
_SPENT_PROPERTIES = ("x-delay", "x-deliver-at")


class Outbound(Destination):
    """`put` sends a message out as it is, whatever the rules say."""

    def __init__(self, namespace: Namespace, config: BridgeConfig, guard: LoopGuard) -> None:
        super().__init__(guard.origin)
        overflow = HOLD if config.on_full == "block" else DROP_HEAD
        options = QueueOptions({"x-max-length": config.queued_messages_max, "x-overflow": overflow})
        options.system = options.store_all = True
        self.queue = cast(Queue, namespace.ensure(self.name, options))
        self.namespace = namespace
        self.guard = guard
        self.sent = 0
        self._run = secrets.token_hex(6)
        self._numbers = itertools.count()
        self._rules = config.outbound
        for index, rule in reversed(list(enumerate(self._rules))):  # so that of twins, the first wins
            namespace.bind(
                namespace.topics, self, rule.local_prefix + rule.topic, is_filter=True
            ).options = index

    @property
    def backlog(self) -> int:
        """What the remote broker has not yet confirmed."""
        return self.queue.depth() + self.queue.unacked

    def inlet(self, matched: list[Binding]) -> Inlet:
        return _RuleInlet(self, self._rules[min(cast(int, binding.options) for binding in matched)])

    def put(self, message: Message) -> bool:
        return self.enqueue(message, message.topic, message.qos)

    def enqueue(self, message: Message, topic: str, qos: int) -> bool:
        leaving = message.copy()
        leaving.topic, leaving.qos = topic, qos
        leaving.via = f"{self._run}-{next(self._numbers)}"  # its id, the same in every resend
        return self.queue.put(leaving)


class _RuleInlet(Inlet):
    def __init__(self, outbound: Outbound, rule: BridgeRule) -> None:
        self._outbound = outbound
        self._rule = rule

    def put(self, message: Message) -> bool:
        if self._outbound.guard.has_crossed(message):
            return True
        topic = swap_prefix(message.topic, self._rule.local_prefix, self._rule.remote_prefix)
        return self._outbound.enqueue(message, topic, self._rule.qos)


class Sender(Consumer):
    """Empties the queue into one connection."""

    def __init__(
        self, outbound: Outbound, client: MqttClient, qos_max: int, will_echo: Callable[[str], bool]
    ) -> None:
        super().__init__(outbound.queue)
        self.prefetch = client.window
        self._outbound = outbound
        self._client = client
        self._qos_max = qos_max
        self._will_echo = will_echo
        self._runtime = outbound.namespace.runtime
        self._uncommitted: list[Entry] = []
        self._starved = False
        self._has_logged = False

    async def run(self) -> None:
        """Until the connection ends, which raises `MqttError`."""
        self.source.subscribe(self)
        try:
            while True:
                self._starved = False
                self.source.dispatch()
                await self._client.until(lambda: self._starved and self._client.has_room)
        finally:
            self.source.unsubscribe(self)

    def is_ready(self) -> bool:
        self._starved = self._starved or not self._client.has_room
        return self._client.has_room

    def deliver(self, entry: Entry) -> None:
        if not self._uncommitted:
            self._runtime.gate.soon(self._send_after_commit)
        self._uncommitted.append(entry)

    def _send_after_commit(self) -> None:
        batch, self._uncommitted = self._uncommitted, []
        self._runtime.gate.hold(partial(self._send, batch))

    def _send(self, batch: list[Entry]) -> None:
        for entry in batch:
            packet = self._packet(entry.message)
            if self._client.connected and self._will_echo(packet.topic):
                self._outbound.guard.expect_echo(packet)
            self._client.send(packet, partial(self._confirmed, entry))

    def _packet(self, message: Message) -> Publish:
        properties = packet_properties(message)
        kept = [pair for pair in properties.get("user", []) if pair[0] not in _SPENT_PROPERTIES]
        properties["user"] = [*kept, self._outbound.guard.stamp(message.via)]
        life_ms = None if message.properties is None else message.properties.expiration_ms
        if life_ms is not None:
            properties["message_expiry_s"] = seconds_left(message, life_ms, self._runtime.clock.now_ms())
        qos = min(message.qos, self._qos_max)
        return Publish(legal_topic(message.topic), message.body, qos, message.retain, properties)

    def _confirmed(self, entry: Entry, error: MqttError | None) -> None:
        trace = entry.message.trace
        if error is None:
            self._outbound.sent += 1
            self.ack(entry)
            if trace is not None:
                trace.step(self._outbound.name, "delivered", entry.message.topic)
        elif isinstance(error, Refused) and error.code != codes.QUOTA_EXCEEDED:
            if not self._has_logged:
                self._has_logged = True
                log.warning(
                    "%s: dropped a message on %r: %s", self._outbound.name, entry.message.topic, error
                )
            self.reject(entry)
        else:  # a full broker may have room after a pause
            self._client.abort(error)
            self.give_back([entry])
