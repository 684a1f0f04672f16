"""The effect of each kind of target, within the current commit."""

from collections.abc import Callable
from typing import Final

from headrace.broker.errors import BrokerError
from headrace.broker.message import Message
from headrace.broker.properties import Properties
from headrace.broker.publishing import REFUSED
from headrace.routes.counters import Counters
from headrace.routes.formats.decoding import VIA_PREFIX
from headrace.routes.items.item import Item, Unprocessable
from headrace.routes.outlets import Publish
from headrace.routes.stage import RouteContext
from headrace.routes.targets.addressing import TargetAddressing

Warn = Callable[[str, str | None, dict[str, str]], None]  # a health event's type, message and context
Refuse = Callable[[Item, Exception], None]

PARTITION_KEY_HEADER: Final = "x-partition-key"
RECEIVED_HEADER: Final = "x-recv-ms"


class RouteTarget:
    def deliver(self, item: Item) -> None:
        """Raises `Unprocessable`, having changed nothing."""
        raise NotImplementedError

    def deliver_all(self, items: list[Item], refuse: Refuse) -> None:
        """Each is delivered, or else handed to `refuse`, before the next commit."""
        for item in items:
            try:
                self.deliver(item)
            except Exception as error:
                refuse(item, error)


class NoTarget(RouteTarget):
    """`none`: the route is there for its alarms, so a message that ends here is no loss."""

    def deliver(self, item: Item) -> None:
        pass


class TopicTarget(RouteTarget):
    """`local` and `northbound`."""

    def __init__(
        self,
        context: RouteContext,
        addressing: TargetAddressing,
        qos: int,
        retain: bool,
        publish: Publish,
        counters: Counters,
        warn: Warn,
    ) -> None:
        self._context = context
        self._addressing = addressing
        self._qos = qos
        self._retain = retain
        self._publish = publish
        self._counters = counters
        self._warn = warn
        self._via = VIA_PREFIX + context.id

    def deliver(self, item: Item) -> None:
        topic = item.topic
        try:
            topic = self._addressing.topic(item)
            payload = self._addressing.payload(item, topic)
            message = server_message(topic, payload, self._context.clock.now_ms(), self._qos, self._via)
            message.retain = self._retain
            message.trace = item.trace
            if item.trace is not None:
                item.trace.step(self._context.place, "published", topic)
            if self._publish(message) == REFUSED:
                raise Unprocessable("a queue that it was sent to is full")
        except (Unprocessable, BrokerError) as error:
            self._counters.publish_failures += 1
            self._warn("route-error", str(error), {"route": self._context.id, "topic": topic})
            raise Unprocessable(str(error)) from None
        self._counters.published += 1


class StreamTarget(RouteTarget):
    def __init__(
        self,
        context: RouteContext,
        addressing: TargetAddressing,
        name: str,
        append: Callable[[Message], None],
        counters: Counters,
        warn: Warn,
    ) -> None:
        self._context = context
        self._addressing = addressing
        self._name = name
        self._append = append
        self._counters = counters
        self._warn = warn
        self._via = VIA_PREFIX + context.id

    def deliver(self, item: Item) -> None:
        try:
            self._append(self._record(item))
        except Unprocessable as error:
            self._counters.publish_failures += 1
            self._warn("stream-unavailable", str(error), {"route": self._context.id, "stream": self._name})
            raise
        self._counters.stream_appends += 1

    def _record(self, item: Item) -> Message:
        addressing = self._addressing
        topic = addressing.topic(item)
        record = server_message(
            topic, addressing.payload(item, topic), self._context.clock.now_ms(), 1, self._via
        )
        properties = record.properties = Properties()
        properties.headers = {
            PARTITION_KEY_HEADER: addressing.partition_key.of(item),
            RECEIVED_HEADER: item.received_ms,
        }
        record.trace = item.trace
        return record


def server_message(topic: str, payload: bytes, now_ms: int, qos: int, via: str) -> Message:
    message = Message(topic, payload, now_ms, qos, via)
    message.via = via
    return message
