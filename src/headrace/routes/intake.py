"""The way into a route: its bindings, and its durable queue.

While the route keeps up, a message waits in memory and is processed before the commit that
acknowledges it, so it is never stored. Whatever is left over at a commit goes into the queue first.
"""

from collections.abc import Callable
from typing import Final

from headrace.broker.message import Message
from headrace.broker.namespace import Namespace
from headrace.broker.queues.options import DROP_NEW, HOLD, QueueOptions
from headrace.broker.queues.queue import Queue
from headrace.broker.routing.binding import Destination
from headrace.core.gate import Action
from headrace.routes.counters import Counters
from headrace.routes.formats.decoding import VIA_PREFIX

BACKLOG_BYTES_MAX: Final = 1 << 30


def queue_name(route_id: str) -> str:
    return f"$route/{route_id}"


class Intake(Destination):
    def __init__(
        self,
        namespace: Namespace,
        route_id: str,
        counters: Counters,
        reader: Action,
        on_overflow: Callable[[], None],
    ) -> None:
        super().__init__(f"route {route_id}")
        self.discarding = False  # whether the route is paused, and set to drop messages meanwhile
        self.is_consuming = False  # whether the route would take a message now
        self.arrived = 0  # messages since the route last reset this
        self._namespace = namespace
        self._gate = namespace.runtime.gate
        self._queue_name = queue_name(route_id)
        self._counters = counters
        self._reader = reader  # called to make the route take its waiting messages
        self._on_overflow = on_overflow
        self._accepted_vias: list[str] = []  # the `via` of each route whose output this one accepts
        self._unstored: list[Message] = []
        self._unstored_taken = 0  # how many at the start of `_unstored` the route has taken
        existing = namespace.sources.get(self._queue_name)
        self._queue = self._ensure_queue(None, False) if not isinstance(existing, Queue) else existing

    def configure(
        self, filters: list[str], accept_from: list[str], length_max: int | None, drops: bool
    ) -> None:
        self._accepted_vias = [VIA_PREFIX + route_id for route_id in accept_from]
        self._queue = self._ensure_queue(length_max, drops)
        self._queue.set_reader(self._reader)
        self.unbind()
        for topic_filter in filters:
            self._namespace.bind(self._namespace.topics, self, topic_filter, None, True)

    def unbind(self) -> None:
        self._namespace.unbind_all(self)

    def close(self, delete: bool) -> None:
        self.unbind()
        self.store_remaining()
        self._queue.set_reader(None)
        if delete:
            self._namespace.delete(self._queue)

    def depth(self) -> int:
        return self._queue.depth() + len(self._unstored) - self._unstored_taken

    def put(self, message: Message) -> bool:
        if message.via and message.via.startswith(VIA_PREFIX) and message.via not in self._accepted_vias:
            self._counters.echoes += 1
            self._trace_drop(message, "it is the output of this processor")
        elif self.discarding:
            self._counters.skipped += 1
            self._trace_drop(message, "the route is paused")
        elif self._unstored:
            self.arrived += 1
            self._unstored.append(message)
        elif self.is_consuming and not self._queue.depth():
            self.arrived += 1
            self._unstored.append(message)
            self._gate.soon(self._reader)
            self._gate.before_commit(self.store_remaining)
        else:
            self.arrived += 1
            self._enqueue(message)
        return True

    def take(self, count_max: int) -> list[Message]:
        """Takes messages. Their removal is in the next commit, together with all their effects."""
        if not self._unstored:
            return self._queue.drain(count_max)
        messages = self._unstored[self._unstored_taken : self._unstored_taken + count_max]
        self._unstored_taken += len(messages)
        if self._unstored_taken == len(self._unstored):
            self._unstored, self._unstored_taken = [], 0
        return messages

    def store_remaining(self) -> None:
        if self._unstored:
            for message in self.take(len(self._unstored)):
                self._enqueue(message)

    def _enqueue(self, message: Message) -> None:
        dropped = self._queue.dropped
        self._queue.put(message)
        if self._queue.dropped > dropped:
            self._counters.overflowed += 1
            self._on_overflow()

    def _ensure_queue(self, length_max: int | None, drops: bool) -> Queue:
        arguments = {"x-max-length-bytes": BACKLOG_BYTES_MAX, "x-overflow": DROP_NEW if drops else HOLD}
        options = QueueOptions(arguments if length_max is None else {**arguments, "x-max-length": length_max})
        options.system = options.store_all = True
        queue = self._namespace.ensure(self._queue_name, options)
        assert isinstance(queue, Queue)
        return queue

    def _trace_drop(self, message: Message, reason: str) -> None:
        if message.trace is not None:
            message.trace.step(self.name, "dropped", reason)
