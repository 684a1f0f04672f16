"""A session's subscriptions to `$share/`, `$queue/` and `$stream/`, which read the broker's queues."""

from collections import deque
from typing import Any

from headrace.access.readable import ReadableFilter
from headrace.broker.errors import PreconditionFailed
from headrace.broker.namespace import Namespace
from headrace.broker.queues.consumer import MessageSource
from headrace.broker.queues.consumer_options import (
    ConsumerOptions,
    consumer_options_from_text,
    subscriber_queue_arguments,
)
from headrace.broker.queues.entry import Entry
from headrace.broker.queues.options import QueueOptions, whole_number
from headrace.broker.queues.queue import Queue
from headrace.broker.streams.stream import Stream
from headrace.broker.streams.stream_start import find_start
from headrace.wires.mqtt.codes import ADMINISTRATIVE_ACTION
from headrace.wires.mqtt.outbox import MqttOutbox, QueueReader
from headrace.wires.mqtt.records import SUBSCRIPTION, SessionRecords
from headrace.wires.mqtt.subscription import NO_OFFSET, SHARE, STREAM, MqttSubscription
from headrace.wires.mqtt.writer import PacketWriter
from headrace.wires.rights import BrokerRights


class Groups:
    """A group's queue, named like its subscription, lives while any session, online or not, is in it."""

    def __init__(self, namespace: Namespace, queued_max: int) -> None:
        self.members: dict[str, int] = {}
        self._namespace = namespace
        self._queued_max = queued_max

    def options(self, arguments: dict[str, Any]) -> QueueOptions:
        options = QueueOptions({"x-max-length": self._queued_max, **arguments})
        options.system = True
        return options

    def join(self, name: str) -> None:
        self.members[name] = self.members.get(name, 0) + 1

    def leave(self, name: str) -> None:
        self.members[name] -= 1
        if not self.members[name]:
            del self.members[name]
            self.delete_if_empty(name)

    def delete_if_empty(self, name: str) -> None:
        queue = self._namespace.sources.get(name)
        if name in self.members or queue is None or not queue.options.system:
            return
        if count := self._namespace.delete(queue):
            self._namespace.runtime.count_drop("mqtt_session_ended", count)


class _SharedReader(QueueReader):
    def __init__(
        self, source: MessageSource, owner: "QueueSubscriptions", writer: PacketWriter, of: MqttSubscription
    ) -> None:
        super().__init__(source, owner.outbox, writer, of.qos)
        self.owner = owner
        self.follow(of)

    def follow(self, subscription: MqttSubscription) -> None:
        self.subscription = subscription
        self.qos = subscription.qos
        self.retain_as_published = subscription.retain_as_published

    def identifiers(self, message: object) -> list[int] | None:
        return self.subscription.identifiers

    def notes(self, entry: Entry) -> list[tuple[str, str]] | None:
        return [("x-delivery-count", str(entry.deliveries - 1))] if entry.deliveries > 1 else None

    def cancelled(self) -> None:
        self._disconnect(f"'{self.source.name}' was deleted")

    def missed_deadline(self, entry: Entry) -> None:
        self._disconnect(
            f"a delivery from '{self.source.name}' went unanswered for {self.ack_deadline_ms} ms"
        )

    def _disconnect(self, cause: str) -> None:
        # Deferred, since disconnecting here would re-enter the broker from inside its own call.
        self.owner.namespace.runtime.gate.soon(lambda: self.writer.disconnect(ADMINISTRATIVE_ACTION, cause))


class _FilteredReader(_SharedReader):
    """The group's queue is bound to what its members may read.

    This reader drops the denied topics within that.
    """

    def deliver(self, entry: Entry) -> None:
        part = self.subscription.readable
        if part is None or part.admits(entry.message.topic):
            self.outbox.send(self, entry)
        else:
            self.ack(entry)


class _StreamReader(_SharedReader):
    """Tracks the session's offset: the first message that it has not acknowledged."""

    def __init__(
        self, source: MessageSource, owner: "QueueSubscriptions", writer: PacketWriter, of: MqttSubscription
    ) -> None:
        super().__init__(source, owner, writer, of)
        self.topic_filter = of.filter
        self._under_way: deque[Entry] = deque()

    def notes(self, entry: Entry) -> list[tuple[str, str]] | None:
        return [("x-stream-offset", str(entry.offset))]

    def is_ready(self) -> bool:
        return len(self._under_way) < self.writer.window and super().is_ready()

    def deliver(self, entry: Entry) -> None:
        self._under_way.append(entry)
        super().deliver(entry)

    def ack(self, entry: Entry) -> None:
        super().ack(entry)
        while self._under_way and self._under_way[0].settled:
            self.owner.move(self.subscription, self._under_way.popleft().offset + 1)

    def reject(self, entry: Entry) -> None:
        self.ack(entry)


class QueueSubscriptions:
    def __init__(
        self, namespace: Namespace, records: SessionRecords, outbox: MqttOutbox, groups: Groups
    ) -> None:
        self.namespace = namespace
        self.outbox = outbox
        self._records = records
        self._groups = groups
        self._subscriptions: dict[str, MqttSubscription] = {}
        self._readers: dict[str, _SharedReader] = {}
        self._joined: dict[str, str] = {}  # the queue of each group, by the subscription's text

    def restore(self, subscription: MqttSubscription) -> None:
        if subscription.kind == SHARE:
            earlier = self._joined.get(subscription.text)
            self._joined[subscription.text] = subscription.group_queue()
            self._groups.join(subscription.group_queue())
            if earlier is not None:
                self._groups.leave(earlier)
        self._subscriptions[subscription.text] = subscription

    def add(self, subscription: MqttSubscription, writer: PacketWriter, rights: BrokerRights) -> None:
        """Start reading, in place of any subscription of the same text. On an error that one stays."""
        text = subscription.text
        old = self._subscriptions.get(text)
        options = _consumer_options(subscription.arguments or {})
        if subscription.kind == SHARE:
            subscription.readable = self._readable_in_group(subscription, old, rights)
        # A client that subscribes again after each connect, as most do, keeps its place in a stream.
        if old is not None and (old.arguments, old.readable) == (
            subscription.arguments,
            subscription.readable,
        ):
            subscription.offset = old.offset
            if text in self._readers:  # a new reader would repeat what this one has under way
                self._open(subscription, rights)
                self._readers[text].follow(subscription)
                self._subscriptions[text] = subscription
                return
        try:
            source = self._open(subscription, rights)
            reader: _SharedReader
            if isinstance(source, Stream):
                reader = _StreamReader(source, self, writer, subscription)
            elif subscription.readable is not None:
                reader = _FilteredReader(source, self, writer, subscription)
            else:
                reader = _SharedReader(source, self, writer, subscription)
            reader.configure(options)
            if subscription.offset != NO_OFFSET:
                reader.start = subscription.offset
            self.outbox.add(reader)
            self._stop_reading(text)  # first, since the queue that it read may be deleted next
            self.restore(subscription)
        finally:
            if subscription.kind == SHARE:
                self._groups.delete_if_empty(subscription.group_queue())
        self._readers[text] = reader
        if isinstance(source, Stream) and subscription.offset == NO_OFFSET:
            now_ms = self.namespace.runtime.clock.now_ms()
            find_start(source.log, reader.start, now_ms, lambda offset: self.move(subscription, offset))

    def remove(self, subscription: MqttSubscription) -> None:
        self._stop_reading(subscription.text)
        del self._subscriptions[subscription.text]
        if subscription.kind == SHARE:
            self._groups.leave(self._joined.pop(subscription.text))

    def detach(self) -> None:
        self._readers = {}

    def move(self, subscription: MqttSubscription, offset: int) -> None:
        subscription.offset = offset
        if self._records.durable and self._subscriptions.get(subscription.text) is subscription:
            self._records.put(SUBSCRIPTION, subscription.text, subscription.as_row())

    def _stop_reading(self, text: str) -> None:
        reader = self._readers.pop(text, None)
        if reader is not None:
            self.outbox.remove(reader)

    def _open(self, subscription: MqttSubscription, rights: BrokerRights) -> MessageSource:
        arguments = subscriber_queue_arguments(subscription.arguments or {})
        if subscription.kind == SHARE:
            return self._open_group(subscription, arguments, rights)
        namespace, name, topic_filter = self.namespace, subscription.name, subscription.filter
        wants_stream = subscription.kind == STREAM
        rights.require_consume(name, wants_stream)
        is_new = name not in namespace.sources and bool(topic_filter)
        # A stream that exists is only read through the filter.
        binds = is_new or (bool(topic_filter) and not wants_stream)
        if binds:
            rights.require("read", "topic", topic_filter)
            rights.require("write", "queue", name)
        if is_new or (arguments and name in namespace.sources):
            options = QueueOptions({**arguments, "x-queue-type": "stream"} if wants_stream else arguments)
            _require_kind(subscription, options)
            if is_new:
                rights.require_declare_queue(name, options)
            namespace.declare(name, options)
        source = namespace.source(name)
        _require_kind(subscription, source.options)
        if binds:
            namespace.bind(namespace.topics, source, topic_filter, is_filter=True, owners=rights.as_owners())
        return source

    def _open_group(
        self, subscription: MqttSubscription, arguments: dict[str, Any], rights: BrokerRights
    ) -> MessageSource:
        namespace = self.namespace
        name, part = subscription.group_queue(), subscription.readable
        options = self._groups.options(arguments)
        _require_kind(subscription, options)
        queue = namespace.sources.get(name)
        if queue is None:
            rights.require_queue_options(options)
            queue = namespace.ensure(name, options)
        elif not queue.options.system:
            raise PreconditionFailed(f"a client has declared a queue with the name '{subscription.text}'")
        for topic_filter in [subscription.filter] if part is None else list(part.allowed):
            namespace.bind(namespace.topics, queue, topic_filter, is_filter=True)
        return queue

    def _readable_in_group(
        self, subscription: MqttSubscription, old: MqttSubscription | None, rights: BrokerRights
    ) -> ReadableFilter | None:
        """A member that has gained a permission keeps its old group queue until that is empty."""
        rights.require_some("read", subscription.filter)
        part = rights.require_some("consume", subscription.filter)
        earlier = None if old is None else old.readable
        if old is None or earlier is None or not (part is None or part.includes(earlier)):
            return part
        self.namespace.fan_outs.catch_up(old.group_queue())
        queue = self.namespace.sources.get(old.group_queue())
        return earlier if isinstance(queue, Queue) and (queue.depth() or queue.unacked) else part


def _require_kind(subscription: MqttSubscription, options: QueueOptions) -> None:
    if options.is_stream != (subscription.kind == STREAM):
        what, prefix = ("stream", "$stream") if options.is_stream else ("queue", "$queue")
        raise PreconditionFailed(f"'{subscription.name}' is a {what}; subscribe to {prefix}/<name>")


def _consumer_options(texts: dict[str, str]) -> ConsumerOptions:
    start = texts.get("stream-offset")  # EMQX's spelling, in which a number is a Unix time in microseconds
    if start is not None:
        time_us = whole_number(start)
        texts = {"x-stream-offset": start if time_us is None else f"timestamp-ms={time_us // 1000}", **texts}
    return consumer_options_from_text(texts)
