"""One deferred fan-out: a run of messages on its way to many queues, and its stored form."""

from typing import Any, Final

from headrace.broker.message import Message
from headrace.broker.queues.consumer import MessageSource
from headrace.broker.queues.queue import Queue
from headrace.broker.routing.binding import Inlet, QueueTarget

_RUN_MESSAGES_MAX: Final = 256
_RUN_BYTES_MAX: Final = 1 << 20


class FanOutTargets:
    """A message's inlets, split into those that can be served later and those that cannot."""

    def __init__(self, inlets: list[Inlet], sources: dict[str, MessageSource]) -> None:
        self.inlets = inlets
        self.immediate: list[Inlet] = []
        self.waiting: list[Inlet] = []
        # For each of `waiting`:
        self.targets: list[QueueTarget] = []
        self.queues: list[Queue | None] = []
        self.index_by_name: dict[str, int] = {}
        for inlet in inlets:
            target = inlet.target()
            if target is None or not target.can_wait:
                self.immediate.append(inlet)
                continue
            queue = sources.get(target.name)
            self.index_by_name[target.name] = len(self.waiting)
            self.waiting.append(inlet)
            self.targets.append(target)
            self.queues.append(queue if isinstance(queue, Queue) else None)

    def as_rows(self) -> list[Any]:
        """The stored form, with None for an inlet that stores nothing.

        Queues are identified by their log numbers, since a name may be reused by a later queue.
        """
        rows: list[Any] = []
        for index, queue in enumerate(self.queues):
            target = self.targets[index]
            if queue is None or not target.qos_max or not queue.options.durable or queue.owner is not None:
                rows.append(None)
            else:
                rows.append([queue.backlog.first_log, target.qos_max, target.keeps_retain])
        return rows


class RestoredInlet(Inlet):
    """Replaces an inlet of a fan-out that was stored before a restart."""

    def __init__(self, queue: Queue, qos_max: int, keeps_retain: bool) -> None:
        self._queue = queue
        self._target = QueueTarget(queue.name, qos_max, keeps_retain, True)

    def target(self) -> QueueTarget | None:
        return self._target

    def put(self, message: Message) -> bool:
        if self._queue.options.system and not message.qos:  # an MQTT session's queue does not store QoS 0
            return True
        target = self._target
        return self._queue.put_accepted(
            message.delivered_as(target.qos_max, target.keeps_retain and message.retain)
        )


class FanOut:
    def __init__(self, serial: int, receivers: FanOutTargets) -> None:
        self.serial = serial
        self.receivers = receivers
        self.messages: list[Message] = []
        self.weight = 0
        self.served = 0  # the receivers before this one have all the messages
        self.served_early: set[int] = set()  # receivers that were served out of turn
        self.has_stored_message = False
        self.is_stored = False  # whether it has records in the store
        self.is_stored_whole = False

    def has_room(self) -> bool:
        """Whether one more message may join the run."""
        has_begun = self.served > 0 or bool(self.served_early)
        return not has_begun and len(self.messages) < _RUN_MESSAGES_MAX and self.weight < _RUN_BYTES_MAX

    def is_done(self) -> bool:
        return self.served == len(self.receivers.waiting)

    def add(self, message: Message) -> None:
        self.messages.append(message)
        self.weight += message.weight()
        self.has_stored_message |= message.is_persistent
        self.is_stored_whole = False

    def serve_next(self) -> None:
        self.served += 1
        if self.served - 1 in self.served_early:
            self.served_early.remove(self.served - 1)
        else:
            self._serve(self.served - 1)

    def serve_early(self, name: str) -> bool:
        """Serves one queue out of turn. Returns False if it already had the messages, or is no receiver."""
        index = self.receivers.index_by_name.get(name, -1)
        if index < self.served or index in self.served_early:
            return False
        self.served_early.add(index)
        self._serve(index)
        return True

    def _serve(self, index: int) -> None:
        inlet, queue = self.receivers.waiting[index], self.receivers.queues[index]
        for message in self.messages:
            if queue is None or not queue.deleted:
                inlet.put_accepted(message)
