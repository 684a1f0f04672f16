"""Numbered deliveries to AMQP and STOMP consumers, and their acknowledgements."""

from typing import Any, Final

from headrace.broker.queues.consumer import Consumer, MessageSource
from headrace.broker.queues.entry import Entry
from headrace.broker.queues.options import UNSET
from headrace.wires.client import BrokerClient

ACK: Final = 0
REQUEUE: Final = 1
REJECT: Final = 2


class Unacked:
    """The unacknowledged deliveries of one channel or subscription, oldest first."""

    def __init__(self, client: BrokerClient) -> None:
        self.last_tag = 0
        self.limit = 0  # for all its consumers together; 0 is any number
        self._client = client
        self._held: dict[int, tuple[Consumer, Entry]] = {}
        self._leased: dict[Entry, int] = {}
        self._last_lapsed = 0

    def count(self) -> int:
        return len(self._held)

    def has_room(self) -> bool:
        client = self._client
        if client.unacked >= client.unacked_max:
            return False
        # A shared prefetch window is refilled only when the read ends, or the queue that freed it would take
        # it all.
        return self.limit == 0 or (len(self._held) < self.limit and not client.in_read)

    def add(self, consumer: Consumer, entry: Entry) -> int:
        self.last_tag += 1
        if not consumer.auto_ack:
            self._held[self.last_tag] = (consumer, entry)
            self._client.unacked += 1
            if consumer.lease_ms != UNSET:
                self._leased[entry] = self.last_tag
        return self.last_tag

    def expects(self, tag: int) -> bool:
        """Whether an ack may name `tag`. A late ack of a lapsed lease is allowed, and does nothing."""
        return tag in self._held or 0 < tag <= self._last_lapsed

    def lapse(self, entry: Entry) -> None:
        tag = self._leased.get(entry)
        if tag is not None:
            self._take(tag)
            self._last_lapsed = max(self._last_lapsed, tag)

    def settle(self, tag: int, cumulative: bool, outcome: int) -> None:
        if outcome == ACK and not cumulative:
            if tag in self._held:
                consumer, entry = self._take(tag)
                consumer.ack(entry)
            return
        returned: dict[Consumer, list[Entry]] = {}
        for consumer, entry in [self._take(each) for each in self._tags(tag, cumulative)]:
            if outcome == ACK:
                consumer.ack(entry)
            elif outcome == REJECT:
                consumer.reject(entry)
            else:
                returned.setdefault(consumer, []).append(entry)
        for consumer, entries in returned.items():
            consumer.give_back(entries)

    def requeue_all(self) -> None:
        self.settle(self.last_tag, True, REQUEUE)

    def _tags(self, last: int, cumulative: bool) -> list[int]:
        if not cumulative:
            return [last] if last in self._held else []
        tags: list[int] = []
        for tag in self._held:
            if tag > last:
                break
            tags.append(tag)
        return tags

    def _take(self, tag: int) -> tuple[Consumer, Entry]:
        consumer, entry = self._held.pop(tag)
        self._client.unacked -= 1
        if self._leased:
            self._leased.pop(entry, None)
        return consumer, entry


class ClientConsumer(Consumer):
    """A consumer that is fed only while its connection keeps up."""

    def __init__(self, source: MessageSource, client: BrokerClient, unacked: Unacked, wire: str) -> None:
        super().__init__(source)
        self.client = client
        self.unacked = unacked
        self._wire = wire
        self._reads_stream = source.options.is_stream

    def is_ready(self) -> bool:
        client = self.client
        if not client.active or client.link.closing:
            return False
        if not client.link.congested and (self.auto_ack or self.unacked.has_room()):
            return True
        client.wait_for_room(self)
        return False

    def leave(self) -> None:
        """Unsubscribes. Its outstanding deliveries can still be acknowledged."""
        self.client.forget(self)
        self.source.unsubscribe(self)

    def lapsed(self, entry: Entry) -> None:
        self.unacked.lapse(entry)
        self.client.wake_consumers()

    def delivery_headers(self, entry: Entry) -> dict[str, Any] | None:
        """The headers that describe this delivery, rather than the message."""
        if self._reads_stream:
            return {"x-stream-offset": entry.offset}
        return {"x-delivery-count": entry.deliveries - 1} if entry.deliveries > 1 else None

    def send(self, entry: Entry, data: bytes) -> None:
        if entry.is_persistent or entry.message.is_persistent:
            self.client.link.send_committed(data)
        else:
            self.client.link.send(data)
        self.record_delivery(entry)

    def record_delivery(self, entry: Entry) -> None:
        self.client.traffic.delivered += 1
        trace = entry.message.trace
        if trace is not None:
            place = f"{self._wire} {self.client.link.peer}"
            trace.step(place, "delivered", f"from queue {self.source.name}")
