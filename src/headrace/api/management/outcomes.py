"""What became of a message that was published through the API, in more detail than a protocol reports."""

from typing import Final, Literal

from headrace.api.management.framework import ManagementCall, View, shown, time_text
from headrace.api.publish import Published
from headrace.broker.message import Message
from headrace.broker.namespace import Namespace
from headrace.broker.publishing import delivery_time_ms
from headrace.broker.queues.options import DROP_NEW
from headrace.broker.queues.queue import Queue
from headrace.broker.routing.exchange import Exchange

_NOTES_MAX: Final = 10


class Sent(View, omit_defaults=True):
    """It is `dropped` if every receiver was a full queue. `notes` tell what the sender may not expect."""

    outcome: Literal["routed", "unrouted", "duplicate", "dropped"]
    notes: list[str] = []


class PublishEffects:
    """Create it just before a publish, and call `after` just after: it compares the queues' counters."""

    def __init__(
        self, call: ManagementCall, namespace: Namespace, exchange: Exchange, message: Message
    ) -> None:
        self._call = call
        self._message = message
        inlets = namespace.router.inlets(exchange, message)
        receivers = [each.receiver() for each in inlets if not each.is_observer()]
        self._receiver_count = len(receivers)
        self._before: dict[Queue, tuple[int, int]] = {}
        for receiver in receivers:
            target = receiver.target()
            queue = receiver if target is None else namespace.sources.get(target.name)
            if isinstance(queue, Queue):
                self._before[queue] = (queue.published, queue.dropped + queue.dead_lettered)

    def after(self, published: Published) -> Sent:
        if published.outcome == "duplicate":
            return Sent("duplicate")
        message, notes, dropping = self._message, [], 0
        properties = message.properties
        headers = {} if properties is None else properties.headers or {}
        if (due := delivery_time_ms(headers, message.time_ms)) > message.time_ms:
            notes.append(f"It is held back until {time_text(due)}.")
        for queue, (taken, lost) in self._before.items():
            has_lost = queue.dropped + queue.dead_lettered > lost
            if has_lost and queue.published == taken and queue.options.overflow == DROP_NEW:
                dropping += 1
                notes.append(f"{self._named(queue)} is full, and dropped it.")
            elif has_lost:
                notes.append(f"{self._named(queue)} gave up a message to stay within its limits.")
            elif properties is not None and (properties.priority or 0) > queue.options.priority_max:
                most = queue.options.priority_max
                limit = f"takes priorities up to {most}" if most else "has no x-max-priority"
                if not queue.options.system:
                    notes.append(f"{self._named(queue)} {limit}, so it waits as priority {most}.")
        is_lost = dropping and dropping == self._receiver_count
        return Sent("dropped" if is_lost else published.outcome, list(dict.fromkeys(notes))[:_NOTES_MAX])

    def _named(self, queue: Queue) -> str:
        return f"The queue {shown(queue.name)}" if self._call.may("read", "queue", queue.name) else "A queue"
