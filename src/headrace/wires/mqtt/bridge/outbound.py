"""What a bridge sends out. It waits in a durable queue until the remote broker has confirmed it."""

import itertools
import logging
import secrets
from typing import cast

from headrace.broker.message import Message
from headrace.broker.namespace import Namespace
from headrace.broker.queues.link_dead_letters import LinkDeadLetters
from headrace.broker.queues.options import DROP_HEAD, HOLD, QueueOptions
from headrace.broker.queues.queue import Queue
from headrace.broker.routing.binding import Binding, Destination, Inlet
from headrace.wires.mqtt.bridge.filters import swap_prefix
from headrace.wires.mqtt.bridge.loops import LoopGuard
from headrace.wires.mqtt.bridge.poison import PoisonTracker
from headrace.wires.mqtt.bridge.rate_limit import SendRateLimit
from headrace.wires.mqtt.config import BridgeConfig, BridgeRule

log = logging.getLogger(__name__)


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
        self.dead_letters = LinkDeadLetters(namespace, "bridge", config.name)
        self.poison_tracker = PoisonTracker()
        self.rate_limit = SendRateLimit(namespace.runtime.clock, config.messages_per_second_max)
        self._logged_cause = ""
        self._run = secrets.token_hex(6)
        self._numbers = itertools.count()
        self._rules = config.outbound
        # So that the first of two identical rules wins.
        for index, rule in reversed(list(enumerate(self._rules))):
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

    def dead_letter(self, message: Message, cause: str) -> None:
        """Raises `BrokerError`."""
        letters = self.dead_letters
        letters.add(message, cause)
        if message.trace is not None:
            message.trace.step(self.name, "dead-lettered", cause)
        if cause != self._logged_cause:
            self._logged_cause = cause
            log.warning(
                "%s: a message on %r went to %s: %s", letters.label, message.topic, letters.queue_name, cause
            )


class _RuleInlet(Inlet):
    def __init__(self, outbound: Outbound, rule: BridgeRule) -> None:
        self._outbound = outbound
        self._rule = rule

    def put(self, message: Message) -> bool:
        if self._outbound.guard.has_crossed(message):
            return True
        topic = swap_prefix(message.topic, self._rule.local_prefix, self._rule.remote_prefix)
        return self._outbound.enqueue(message, topic, self._rule.qos)
