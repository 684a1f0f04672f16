"""What a bridge or a sink cannot deliver. It waits in a queue until an operator redrives or purges it.

Nothing is dropped to make room. A link whose dead-letter queue is full stops, which raises its stall alarm.
"""

import re
from typing import Any, Final

from headrace.broker.message import Message
from headrace.broker.namespace import Namespace
from headrace.broker.properties import Properties
from headrace.broker.queues.consumer import MessageSource
from headrace.broker.queues.options import QueueOptions

BYTES_MAX: Final = 256 << 20

_QUEUE_NAME: Final = re.compile(r"headrace\.(bridge|sink)\.(.+)\.dead-letter", re.DOTALL)


class LinkDeadLetters:
    def __init__(self, namespace: Namespace, kind: str, name: str) -> None:
        """`kind` is `bridge` or `sink`."""
        self.count = 0  # since the start
        self.queue_name = f"headrace.{kind}.{name}.dead-letter"
        self.redrive_queue_name = f"${kind}/{name}"  # the queue from which the link reads redriven messages
        self.label = f"{kind} {name}"
        self._namespace = namespace
        self._header = f"x-{kind}"
        self._name = name

    @classmethod
    def in_queue(cls, namespace: Namespace, queue_name: str) -> "LinkDeadLetters | None":
        match = _QUEUE_NAME.fullmatch(queue_name)
        return None if match is None else cls(namespace, match[1], match[2])

    @property
    def queue(self) -> MessageSource | None:
        return self._namespace.sources.get(self.queue_name)

    @property
    def waiting(self) -> int:
        return 0 if self.queue is None else self.queue.depth()

    @property
    def why_full(self) -> str | None:
        if self.queue is None or self.queue.size() < BYTES_MAX:
            return None
        return f"the queue {self.queue_name} holds {BYTES_MAX >> 20} MiB; redrive or purge it"

    def add(self, message: Message, reason: str) -> None:
        """Raises `BrokerError` if the queue cannot be created."""
        queue = self._namespace.ensure(self.queue_name, QueueOptions({}))
        queue.put(_with_headers(message, _headers(message) | {"x-reason": reason, self._header: self._name}))
        self.count += 1

    def original(self, letter: Message) -> Message:
        added = ("x-reason", self._header)
        return _with_headers(letter, {k: v for k, v in _headers(letter).items() if k not in added})


def _headers(message: Message) -> dict[str, Any]:
    return {} if message.properties is None else message.properties.headers or {}


def _with_headers(message: Message, headers: dict[str, Any]) -> Message:
    changed = message.copy()
    changed.properties = Properties() if message.properties is None else message.properties.copy()
    changed.properties.headers = headers
    changed.is_persistent = True
    return changed
