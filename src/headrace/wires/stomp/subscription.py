"""Turns a queue's entries into MESSAGE frames."""

from collections.abc import Callable

from headrace.broker.message import Message
from headrace.broker.properties import Properties
from headrace.broker.queues.consumer import MessageSource
from headrace.broker.queues.entry import Entry
from headrace.wires.client import BrokerClient
from headrace.wires.deliveries import ClientConsumer, Unacked
from headrace.wires.stomp.frames import V1_2, escape, header_lines
from headrace.wires.stomp.headers import message_headers


class StompSubscription(ClientConsumer):
    """A delivery's id is `key`, a dash and its tag, so an ACK needs no other header."""

    def __init__(
        self,
        source: MessageSource,
        client: BrokerClient,
        name: str,
        key: str,
        version: str,
        fail: Callable[[str], None],
    ) -> None:
        super().__init__(source, client, Unacked(client), "stomp")
        self.name = name
        self.key = key
        self.cumulative = False
        self.is_bound = False  # its queue stands for a topic or an exchange
        self._version = version
        self._fail = fail
        self._start = f"MESSAGE\nsubscription:{escape(name, version)}\nmessage-id:{key}-"
        # The last message's header lines, which are reused if the next has the same address and properties.
        self._topic = ""
        self._exchange: str | None = None
        self._qos = 0
        self._properties: Properties | None = None
        self._lines = ""

    def deliver(self, entry: Entry) -> None:
        message = entry.message
        tag = self.unacked.add(self, entry)
        extra = self.delivery_headers(entry)
        if extra is None:
            lines = self._usual_lines(message)
        else:
            lines = header_lines(message_headers(message, extra), self._version)
        ack = "" if self.auto_ack or self._version != V1_2 else f"ack:{self.key}-{tag}\n"
        again = "true" if entry.deliveries > 1 else "false"
        body = message.body
        head = f"{self._start}{tag}\n{ack}redelivered:{again}\n{lines}content-length:{len(body)}\n\n"
        self.send(entry, b"".join([head.encode(), body, b"\x00"]))

    def cancelled(self) -> None:
        self._fail(f"subscription '{self.name}' was cancelled: queue '{self.source.name}' was deleted")

    def missed_deadline(self, entry: Entry) -> None:
        self._fail(f"a delivery from '{self.source.name}' was not acknowledged in {self.ack_deadline_ms} ms")

    def _usual_lines(self, message: Message) -> str:
        if (
            message.properties is not self._properties
            or message.topic != self._topic
            or message.exchange != self._exchange
            or message.qos != self._qos
        ):
            self._properties = message.properties
            self._topic = message.topic
            self._exchange = message.exchange
            self._qos = message.qos
            self._lines = header_lines(message_headers(message, None), self._version)
        return self._lines
