"""Keeps each message that a route cannot handle, with the reason, in a queue that clients can read."""

import logging

from headrace.broker.errors import BrokerError
from headrace.broker.message import Message
from headrace.broker.namespace import Namespace
from headrace.broker.properties import Properties
from headrace.broker.queues.options import QueueOptions
from headrace.routes.counters import Counters
from headrace.routes.items.item import Item
from headrace.routes.outlets import Outlets
from headrace.routes.resumption import FAILED_AT_HEADER, RESUME_HEADER, letter_of
from headrace.routes.stage import StageContext

_log = logging.getLogger(__name__)

_BYTES_MAX = 256 << 20
_REASON_CHARS_MAX = 1000
_LOG_GAP_MS = 15_000


def queue_name(route_id: str) -> str:
    return f"headrace.route.{route_id}.dead-letter"


class RouteDeadLetters:
    def __init__(self, namespace: Namespace, route_id: str, counters: Counters, outlets: Outlets) -> None:
        self.queue_name = queue_name(route_id)
        self._namespace = namespace
        self._outlets = outlets
        self._clock = namespace.runtime.clock
        self._route_id = route_id
        self._counters = counters
        self._options = QueueOptions()
        self._logged_ms: int | None = None

    def configure(self, length_max: int | None) -> None:
        limits = {"x-max-length": length_max, "x-max-length-bytes": _BYTES_MAX}
        self._options = QueueOptions({} if length_max is None else limits)
        self._namespace.ensure(self.queue_name, self._options)

    def depth(self) -> int:
        queue = self._namespace.sources.get(self.queue_name)
        return 0 if queue is None else queue.depth()

    def delete_if_empty(self) -> None:
        queue = self._namespace.sources.get(self.queue_name)
        if queue is not None and not queue.depth() and not queue.consumers:
            self._namespace.delete(queue)

    def keep_item(
        self, item: Item, place: str, reason: str, stages: list[StageContext], next_index: int
    ) -> None:
        body, resumption = letter_of(item, stages, next_index)
        if resumption.form == "changed":
            resumption.partition = self._outlets.partition
        message = Message(item.topic, body, item.received_ms)
        message.trace, message.sender = item.trace, item.sender
        self.keep(message, place, reason, resumption.header())

    def keep(self, message: Message, place: str, reason: str, resume: str | None = None) -> None:
        self._counters.dead_letters += 1
        reason = reason[:_REASON_CHARS_MAX].replace("\0", " ").encode(errors="replace").decode()
        properties = Properties()
        properties.headers = {"x-route": self._route_id, FAILED_AT_HEADER: place, "x-reason": reason}
        if resume is not None:
            properties.headers[RESUME_HEADER] = resume
        letter = Message(message.topic, message.body, message.time_ms, 1, message.origin, properties)
        letter.sender = message.sender  # without it, a redrive would skip the device check
        if message.trace is not None:
            message.trace.step(f"route {self._route_id}", "dead-lettered", f"{place}: {reason}")
        try:
            self._outlets.put_dead_letter(self._namespace, self.queue_name, self._options, letter)
        except BrokerError as error:
            reason = f"{reason}; and it could not be kept: {error}"
        self._log(message.topic, place, reason)

    def _log(self, topic: str, place: str, reason: str) -> None:
        now_ms = self._clock.monotonic_ms()
        if self._logged_ms is None or now_ms - self._logged_ms >= _LOG_GAP_MS:
            self._logged_ms = now_ms
            text = "route %s: a message on %r failed at %s: %s (%d so far; see the queue %s)"
            _log.warning(
                text, self._route_id, topic, place, reason, self._counters.dead_letters, self.queue_name
            )
