"""A session's ordinary subscriptions. QoS 0 goes straight to its connection, the rest through its queue."""

from typing import Final, cast

from headrace.access.principal import Principal
from headrace.access.readable import ReadableFilter
from headrace.broker.errors import AccessRefused
from headrace.broker.message import Message
from headrace.broker.namespace import Namespace
from headrace.broker.queues.entry import Entry
from headrace.broker.queues.options import QueueOptions
from headrace.broker.queues.queue import Queue
from headrace.broker.retained.feed import RetainedFeed
from headrace.broker.routing.binding import Binding, Destination, Inlet, QueueTarget
from headrace.broker.routing.topic_tree import TopicTree
from headrace.wires.mqtt.outbox import MqttOutbox, QueueReader
from headrace.wires.mqtt.records import RETAINED_OWED, SessionRecords
from headrace.wires.mqtt.subscription import MqttSubscription
from headrace.wires.mqtt.writer import PacketWriter
from headrace.wires.rights import BrokerRights

QUEUE_PREFIX: Final = "$session/"


class _SessionInlet(Inlet):
    """Takes the topics that one set of a session's subscriptions match: one copy, at the highest QoS."""

    def __init__(self, owner: "TopicSubscriptions", matched: list[MqttSubscription]) -> None:
        self.qos = 0
        self.retain_as_published = False
        self.no_local = False
        self.identifiers = _identifiers(matched)
        for subscription in matched:
            self.qos = max(self.qos, subscription.qos)
            self.retain_as_published |= subscription.retain_as_published
            self.no_local |= subscription.no_local
        local = [each for each in matched if not each.no_local] if self.no_local else []
        self._local = _SessionInlet(owner, local) if local else None  # takes the client's own messages
        self._owner = owner
        self._outbox = owner.outbox

    def target(self) -> QueueTarget | None:
        return QueueTarget(self._owner.queue_name, self.qos, self.retain_as_published, not self.no_local)

    def put(self, message: Message) -> bool:
        if self.no_local and message.origin == self._owner.name:  # MQTT-3.8.3-3
            return self._local is None or self._local.put(message)
        retain = self.retain_as_published and message.retain  # MQTT-3.3.1-12
        writer = self._outbox.writer
        if self.qos and message.qos:
            self._owner.enqueue(message, self.qos, retain)
        elif writer is not None:
            writer.send_transient(message, retain, self.identifiers)
        else:
            self._owner.missed(message)
        return True


class _FilteredInlet(Inlet):
    """For subscriptions whose user may read only a part of what they match."""

    def __init__(
        self, owner: "TopicSubscriptions", matched: list[MqttSubscription], part: ReadableFilter
    ) -> None:
        self._owner = owner
        self._tap = _SessionInlet(owner, matched)
        self._part = part

    def target(self) -> QueueTarget | None:
        return QueueTarget(self._owner.queue_name, self._tap.qos, self._tap.retain_as_published, False)

    def put(self, message: Message) -> bool:
        return not self._owner.may_read(message.topic, self._part) or self._tap.put(message)


class _OwnReader(QueueReader):
    def __init__(self, queue: Queue, owner: "TopicSubscriptions", writer: PacketWriter) -> None:
        super().__init__(queue, owner.outbox, writer, 2)
        self.own_queue = queue
        self._owner = owner
        self._runtime = owner.runtime
        self._rights: BrokerRights | None = None
        self._checked_until_ms = 0

    def recheck(self, rights: BrokerRights) -> None:
        """Checks queued messages again on delivery, since the user may have lost a permission since."""
        self._rights = rights
        self._checked_until_ms = self._runtime.clock.now_ms()

    def deliver(self, entry: Entry) -> None:
        message = entry.message
        if self._rights is not None and message.time_ms <= self._checked_until_ms:
            try:
                self._rights.require("read", "topic", message.topic)
            except AccessRefused as error:
                self.writer.drop(message, "mqtt_not_authorized", str(error))
                self.ack(entry)
                return
        self.outbox.send(self, entry)

    def identifiers(self, message: Message) -> list[int] | None:
        tree = self._owner.identified
        return None if tree is None else _identifiers(_subscriptions(tree.match(message.topic)))


class TopicSubscriptions(Destination):
    def __init__(
        self, namespace: Namespace, records: SessionRecords, outbox: MqttOutbox, queued_max: int
    ) -> None:
        super().__init__(records.client_id)
        self.outbox = outbox
        self.runtime = namespace.runtime
        self.queue_name = QUEUE_PREFIX + records.client_id
        self.queue: Queue | None = None  # made with the first subscription above QoS 0
        self.identified: TopicTree | None = None  # the bindings that have a subscription identifier
        self._namespace = namespace
        self._principal: Principal | None = None  # while it is connected
        self._records = records
        self._queued_max = queued_max
        self._retained_feeds: dict[str, RetainedFeed] = {}  # those under way, by filter

    def inlet(self, matched: list[Binding]) -> Inlet:
        subscriptions = _subscriptions(matched)
        part: ReadableFilter | None = None
        for each in subscriptions:  # each of them matches the topic, so any one can judge it
            part = each.readable
            if part is None:
                break
        return (
            _SessionInlet(self, subscriptions) if part is None else _FilteredInlet(self, subscriptions, part)
        )

    def may_read(self, topic: str, part: ReadableFilter) -> bool:
        """A connected user's permissions may have grown since the subscription."""
        if self._principal is None:
            return part.admits(topic)
        return self._principal.may("read", self._namespace.name, "topic", topic)

    def add(self, subscription: MqttSubscription) -> None:
        """It replaces any with the same filter (MQTT-3.8.4-3)."""
        if subscription.qos and self.queue is None:
            self.open_queue()
        binding = self._bind(subscription)
        binding.options = subscription
        if subscription.identifiers is not None:
            self.identified = self.identified or TopicTree()
            self.identified.add(binding)

    def remove(self, subscription: MqttSubscription) -> None:
        self._end_retained(subscription.filter)
        self._bind(subscription)
        self._namespace.unbind(self._namespace.topics, self, subscription.filter, is_filter=True)

    def open_queue(self) -> None:
        options = QueueOptions({"x-max-length": self._queued_max}, self._records.durable)
        options.system = True
        self.queue = cast(Queue, self._namespace.ensure(self.queue_name, options))
        self.attach()

    def attach(self, rights: BrokerRights | None = None) -> None:
        if rights is not None:
            self._principal = rights.principal
        if self.queue is not None and self.outbox.writer is not None:
            self._namespace.fan_outs.catch_up(self.queue_name)
            reader = _OwnReader(self.queue, self, self.outbox.writer)
            if rights is not None and self.queue.depth():
                reader.recheck(rights)
            self.outbox.add(reader)

    def detach(self) -> None:
        self._principal = None
        self.resume_retained()

    def end(self) -> None:
        for topic_filter in list(self._retained_feeds):
            self._end_retained(topic_filter)
        if self.bindings:
            self._namespace.unbind_all(self)
        if self.queue is not None and (count := self._namespace.delete(self.queue)):
            self._namespace.runtime.count_drop("mqtt_session_ended", count)

    def enqueue(self, message: Message, qos: int, retain: bool) -> None:
        assert self.queue is not None
        self.queue.put(message.delivered_as(qos, retain))

    def missed(self, message: Message) -> None:
        self._namespace.runtime.count_drop("mqtt_offline")
        if message.trace is not None:
            message.trace.step(f"mqtt client {self.name}", "dropped", "QoS 0, and the client is offline")

    def send_retained(self, subscription: MqttSubscription, is_recorded: bool = False) -> None:
        """Sends the retained messages.

        A long run is recorded, so that a crash after the SUBACK cannot lose it.
        """
        topic_filter = subscription.filter
        self._end_retained(topic_filter)

        def ended() -> None:
            del self._retained_feeds[topic_filter]
            if is_recorded:
                self._records.delete(RETAINED_OWED, subscription.text)

        feed = RetainedFeed(
            self._namespace,
            topic_filter,
            lambda message: self.deliver_retained(message, subscription),
            self._has_room,
            ended,
        )
        self._retained_feeds[topic_filter] = feed
        feed.start()
        if subscription.qos and not feed.has_ended:
            is_recorded = True
            self._records.put(RETAINED_OWED, subscription.text, [subscription.text])

    def resume_retained(self) -> None:
        for feed in self._retained_feeds.values():
            feed.resume()

    def _end_retained(self, topic_filter: str) -> None:
        if topic_filter in self._retained_feeds:
            self._retained_feeds[topic_filter].end()

    def _has_room(self) -> bool:
        return self.outbox.writer is None or not self.outbox.writer.link.congested

    def deliver_retained(self, message: Message, subscription: MqttSubscription) -> None:
        if subscription.readable is not None and not self.may_read(message.topic, subscription.readable):
            return
        if subscription.no_local and message.origin == self.name:
            return
        if subscription.qos and message.qos:
            self._namespace.fan_outs.catch_up(self.queue_name)
            self.enqueue(message, subscription.qos, True)
        elif self.outbox.writer is not None:
            self.outbox.writer.send_transient(message, True, subscription.identifiers)

    def _bind(self, subscription: MqttSubscription) -> Binding:
        """The binding for its filter, created if need be, and removed from `identified`."""
        binding = self._namespace.bind(self._namespace.topics, self, subscription.filter, is_filter=True)
        old = binding.options
        if self.identified is not None and isinstance(old, MqttSubscription) and old.identifiers is not None:
            self.identified.remove(binding)
        return binding


def _subscriptions(bindings: list[Binding]) -> list[MqttSubscription]:
    return [cast(MqttSubscription, binding.options) for binding in bindings]


def _identifiers(matched: list[MqttSubscription]) -> list[int] | None:
    """MQTT-3.3.4-4"""
    return [number for each in matched if each.identifiers is not None for number in each.identifiers] or None
