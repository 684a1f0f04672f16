"""Where the routes' output goes. On one server it joins the route's commit; a cluster forwards it."""

from collections.abc import Callable
from typing import Protocol

from headrace.broker.message import Message
from headrace.broker.namespace import Namespace
from headrace.broker.queues.options import QueueOptions
from headrace.broker.streams.stored_stream import StoredStream
from headrace.routes.items.item import Unprocessable

Publish = Callable[[Message], int]  # gives one of the broker's outcomes, or raises `BrokerError`


class Outlets(Protocol):
    partition: int | None  # the cluster partition that these routes run in

    def publish(self, namespace: Namespace, message: Message) -> int:
        """Returns or raises as `Publish` does. So does `northbound`."""

    def northbound(self, message: Message) -> int: ...

    def append(self, namespace: Namespace, stream: str, record: Message) -> None:
        """Raises `Unprocessable`."""

    def put_dead_letter(
        self, namespace: Namespace, queue: str, options: QueueOptions, letter: Message
    ) -> None:
        """Raises `BrokerError`."""

    def heard_until_ms(self) -> int:
        """Every message that the broker took before this time has reached the routes' queues."""


class BrokerOutlets:
    def __init__(self, northbound: Publish, now_ms: Callable[[], int]) -> None:
        self.partition: int | None = None
        self._northbound = northbound
        self._now_ms = now_ms

    def publish(self, namespace: Namespace, message: Message) -> int:
        return namespace.publish(namespace.topics, message)

    def northbound(self, message: Message) -> int:
        return self._northbound(message)

    def append(self, namespace: Namespace, stream: str, record: Message) -> None:
        source = namespace.sources.get(stream)
        if not isinstance(source, StoredStream):
            raise Unprocessable(f"the stream {stream} does not exist")
        if not source.put(record):
            raise Unprocessable(f"the stream {stream} is full")

    def put_dead_letter(
        self, namespace: Namespace, queue: str, options: QueueOptions, letter: Message
    ) -> None:
        existing = namespace.sources.get(queue)  # a client may have deleted it
        (existing or namespace.ensure(queue, options)).put(letter)

    def heard_until_ms(self) -> int:
        return self._now_ms()
