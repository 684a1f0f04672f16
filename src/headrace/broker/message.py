"""A published message. All queues that take it share the one object, so it never changes."""

from typing import Any, Final

from headrace.access.sender import Sender, stored_sender
from headrace.broker.persistence.shared_parts import SHARED_BYTES_MIN, SharedParts
from headrace.broker.properties import Properties, properties_from_row
from headrace.broker.routing.keys import swap_separators
from headrace.core.trace import Trace

TOPIC_EXCHANGE: Final = "amq.topic"
VIA_SERVER: Final = "route:"  # the `via` of the server's own events and status messages


class Message:
    __slots__ = (
        "body",
        "decoded",
        "exchange",
        "frame",
        "is_persistent",
        "origin",
        "properties",
        "qos",
        "retain",
        "sender",
        "shared",
        "time_ms",
        "topic",
        "trace",
        "via",
    )

    def __init__(
        self,
        topic: str,
        body: bytes,
        time_ms: int,
        qos: int = 0,
        origin: str = "",
        properties: Properties | None = None,
    ) -> None:
        self.topic = topic  # in MQTT's spelling, whichever protocol it came by
        self.body = body
        self.time_ms = time_ms  # when the broker accepted it
        self.qos = qos  # AMQP's and STOMP's "persistent" is 1
        self.origin = origin  # the publishing client
        self.properties = properties
        # Whether durable queues write it to disk; wires also set this for confirmed publishes.
        self.is_persistent = qos > 0
        self.exchange = TOPIC_EXCHANGE
        self.retain = False
        self.via = ""  # the routes and bridges that it came through, for their loop guards
        self.sender: Sender | None = None  # None if the server itself published it
        self.trace: Trace | None = None
        # Caches of encoding and decoding, which all receivers share. They are never stored.
        self.frame: bytes | None = None
        self.decoded: object = None
        self.shared: SharedParts | None = None  # common to a large message and its copies

    @property
    def routing_key(self) -> str:
        return swap_separators(self.topic)

    def weight(self) -> int:
        """Its approximate size in bytes, with the topic and properties, which can be larger than the body."""
        weight = len(self.body) + len(self.topic)
        return weight if self.properties is None else weight + self.properties.weight()

    def copy(self) -> "Message":
        other = Message(self.topic, self.body, self.time_ms, self.qos, self.origin, self.properties)
        other.is_persistent = self.is_persistent
        other.exchange = self.exchange
        other.retain = self.retain
        other.via = self.via
        other.sender = self.sender
        other.trace = self.trace
        other.shared = self._shared_parts()
        return other

    def delivered_as(self, qos_max: int, retain: bool) -> "Message":
        """Itself, or a copy if a subscription lowers its QoS or changes its retain flag."""
        if self.qos <= qos_max and self.retain == retain:
            return self
        other = self.copy()
        other.qos = min(self.qos, qos_max)
        other.retain = retain
        return other

    def note_holder(self) -> None:
        """Counts one more queue or stream that holds it, which decides whether its parts are stored once."""
        shared = self._shared_parts()
        if shared is not None:
            shared.holders += 1

    def _shared_parts(self) -> SharedParts | None:
        if self.shared is None and self.weight() >= SHARED_BYTES_MIN:
            self.shared = SharedParts()
        return self.shared

    def as_row(self) -> list[Any]:
        """The stored form. Trailing members that have their default value are left out."""
        properties = self.properties
        row: list[Any] = [self.topic, self.body, self.time_ms, self.qos, self.origin]
        if properties is not None or self.exchange != TOPIC_EXCHANGE or self.retain or self.via:
            row += [None if properties is None else properties.as_row(), self.exchange, self.retain, self.via]
        if self.sender is not None and self.sender.user:
            row.append(self.sender.stored())
        return row


def message_from_row(row: list[Any]) -> Message:
    message = Message(row[0], row[1], row[2], row[3], row[4])
    message.is_persistent = True
    if len(row) in (6, 10):
        message.sender = stored_sender(row[-1])
    if len(row) > 6:
        message.properties = None if row[5] is None else properties_from_row(row[5])
        message.exchange = row[6]
        message.retain = row[7]
        message.via = row[8]
    return message
