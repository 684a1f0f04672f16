"""Turns a queue's entries into `basic.deliver` and `basic.get-ok`."""

from collections.abc import Callable

from headrace.broker.errors import BrokerError, PreconditionFailed
from headrace.broker.message import Message
from headrace.broker.queues.consumer import MessageSource
from headrace.broker.queues.entry import Entry
from headrace.wires.amqp import methods
from headrace.wires.amqp.channel_state import ChannelState
from headrace.wires.amqp.content import encode_content, fit_content
from headrace.wires.amqp.fields import short_text
from headrace.wires.amqp.frames import END, method_frame, method_head
from headrace.wires.deliveries import ClientConsumer, Unacked
from headrace.wires.header_text import fits_short_text


class AmqpConsumer(ClientConsumer):
    def __init__(
        self,
        source: MessageSource,
        state: ChannelState,
        unacked: Unacked,
        tag: str,
        on_cancelled: Callable[[str], None],
        on_error: Callable[[BrokerError], None],
    ) -> None:
        super().__init__(source, state.client, unacked, "amqp")
        self.tag = tag
        self.reply_key = ""  # set if it takes direct replies
        self._state = state
        self._on_cancelled = on_cancelled
        self._on_error = on_error
        # The method frame around its delivery tag, kept while the address stays the same.
        self._topic = ""
        self._exchange: str | None = None
        self._key_is_cut = False
        self._route = b""
        self._before_tag = b""
        self._after_tag = b""

    def deliver(self, entry: Entry) -> None:
        message = entry.message
        if message.topic != self._topic or message.exchange != self._exchange:
            self._address(message)
        tag = self.unacked.add(self, entry).to_bytes(8)
        after_tag = b"\x01" + self._route + END if entry.deliveries > 1 else self._after_tag
        self.send(entry, self._frames(self._before_tag + tag + after_tag, entry))

    def answer_get(self, entry: Entry) -> None:
        self._address(entry.message)
        tag = self.unacked.add(self, entry).to_bytes(8)
        redelivered = b"\x01" if entry.deliveries > 1 else b"\x00"
        arguments = tag + redelivered + self._route + count_field(self.source.depth())
        method = method_frame(self._state.number, methods.BASIC_GET_OK, arguments)
        self.client.reply(self._frames(method, entry))
        self.record_delivery(entry)

    def cancelled(self) -> None:
        self._on_cancelled(self.tag)

    def missed_deadline(self, entry: Entry) -> None:
        cause = f"a delivery from '{self.source.name}' was not acknowledged in {self.ack_deadline_ms} ms"
        self._on_error(PreconditionFailed(cause))

    def _address(self, message: Message) -> None:
        self._topic = message.topic
        self._exchange = message.exchange
        self._key_is_cut = not fits_short_text(message.topic)
        self._route = short_text(message.exchange) + short_text(message.routing_key)
        name = short_text(self.tag)
        size = len(name) + 9 + len(self._route)
        self._before_tag = method_head(self._state.number, methods.BASIC_DELIVER, size) + name
        self._after_tag = b"\x00" + self._route + END

    def _frames(self, method: bytes, entry: Entry) -> bytes:
        message = entry.message
        extra = self.delivery_headers(entry)
        if self._key_is_cut:
            extra = {**(extra or {}), "x-mqtt-topic": message.topic}
        writer = self._state.writer
        content = encode_content(message, extra)
        if len(content) > writer.properties_bytes_max:
            content = fit_content(content, writer.properties_bytes_max)
        return writer.frames(method, content, message.body)


def count_field(count: int) -> bytes:
    return min(count, 0xFFFF_FFFF).to_bytes(4)
