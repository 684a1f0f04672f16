"""A channel's consumers, its prefetch, and the answers to its deliveries."""

import secrets
from collections.abc import Callable

from headrace.broker.consumer import Source
from headrace.broker.consumer_options import ConsumerOptions
from headrace.broker.errors import BrokerError, LimitReached, PreconditionFailed
from headrace.broker.options import QueueOptions
from headrace.broker.queue import Queue
from headrace.wires.amqp import methods
from headrace.wires.amqp.codes import NOT_ALLOWED, NOT_IMPLEMENTED, SYNTAX_ERROR, Violation
from headrace.wires.amqp.consumer import AmqpConsumer
from headrace.wires.amqp.fields import Fields, short_text
from headrace.wires.amqp.line import Line
from headrace.wires.deliveries import ACK, REJECT, REQUEUE, Unacked
from headrace.wires.rights import DIRECT_REPLY


class Consumers:
    def __init__(self, line: Line, on_error: Callable[[BrokerError], None]) -> None:
        self._line = line
        self._client = line.client
        self._on_error = on_error
        self._unacked = Unacked(line.client)
        self._by_tag: dict[str, AmqpConsumer] = {}
        self._prefetch = 0
        self._closed = False

    def answer(self, method: int, payload: bytes) -> None:
        """`basic.ack`, `basic.nack` or `basic.reject`."""
        if len(payload) < 13:
            raise Violation(SYNTAX_ERROR, f"{methods.label(method)} is cut short")
        tag = int.from_bytes(payload[4:12])
        bits = payload[12] << 1 if method == methods.BASIC_REJECT else payload[12]
        multiple = bool(bits & 1)
        outcome = ACK if method == methods.BASIC_ACK else REQUEUE if bits & 2 else REJECT
        unacked = self._unacked
        if multiple and tag == 0:
            tag = unacked.last_tag
        elif not unacked.expects(tag):
            raise PreconditionFailed(f"unknown delivery tag {tag}")
        transaction = self._line.transaction
        if transaction is None:
            unacked.settle(tag, multiple, outcome)
        else:
            transaction.settle(unacked, tag, multiple, outcome)

    def set_prefetch(self, fields: Fields) -> None:
        size, count, is_global = fields.number(4), fields.number(2), fields.octet() & 1
        if size:
            raise Violation(NOT_IMPLEMENTED, f"prefetch_size is {size}; only a prefetch_count is supported")
        self._line.reply(methods.BASIC_QOS_OK)
        if is_global:
            self._unacked.limit = count
            return
        self._prefetch = count
        if self._line.peer.product == "py-amqp":  # Celery widens the window of consumers that are running
            for consumer in list(self._by_tag.values()):
                consumer.prefetch = count
                consumer.source.dispatch()

    def consume(self, fields: Fields) -> None:
        fields.take(2)
        name, tag, bits, arguments = fields.name(), fields.name(), fields.octet(), fields.table()
        auto_ack, exclusive, no_wait = bool(bits & 2), bool(bits & 4), bits & 8
        peer = self._line.peer
        if tag in self._by_tag:
            raise Violation(NOT_ALLOWED, f"attempt to reuse consumer tag '{tag}'")
        if peer.consumers >= peer.consumers_max:
            raise Violation(NOT_ALLOWED, f"{peer.consumers} consumers are running; see amqp.consumersMax")
        options = ConsumerOptions(arguments)
        source = self._reply_queue(auto_ack) if name == DIRECT_REPLY else self._readable(name)
        if source.options.is_stream:
            if auto_ack:
                raise Violation(NOT_IMPLEMENTED, f"stream '{source.name}' cannot be consumed with no_ack")
            if not self._prefetch and not self._unacked.limit:
                raise PreconditionFailed(f"consumer prefetch count is not set for stream '{source.name}'")
        consumer = self._consumer(source, tag or f"amq.ctag-{secrets.token_urlsafe(16)}", auto_ack)
        consumer.exclusive = exclusive
        consumer.prefetch = self._prefetch
        consumer.configure(options)
        source.subscribe(consumer)
        self._by_tag[consumer.tag] = consumer
        peer.consumers += 1
        if name == DIRECT_REPLY:
            consumer.reply_key = self._line.direct_reply_key = f"{DIRECT_REPLY}.{source.name}"
            self._client.namespace.router.set_reply_address(consumer.reply_key, source)
        if not no_wait:
            self._line.reply(methods.BASIC_CONSUME_OK, short_text(consumer.tag))
        source.dispatch()

    def cancel(self, fields: Fields) -> None:
        tag, no_wait = fields.name(), fields.octet() & 1
        self._remove(tag)
        if not no_wait:
            self._line.reply(methods.BASIC_CANCEL_OK, short_text(tag))

    def get(self, fields: Fields) -> None:
        fields.take(2)
        source, auto_ack = self._readable(fields.name()), bool(fields.octet() & 1)
        if not isinstance(source, Queue):
            raise Violation(NOT_IMPLEMENTED, f"basic.get is not supported by stream '{source.name}'")
        if not auto_ack and self._client.unacked >= self._client.unacked_max:
            raise LimitReached(f"{self._client.unacked} deliveries are unacknowledged; see amqp.unackedMax")
        self._answer_get(source, auto_ack)

    def recover(self, method: int, fields: Fields) -> None:
        if not fields.octet() & 1:
            raise Violation(NOT_IMPLEMENTED, "basic.recover with requeue=false")
        if method == methods.BASIC_RECOVER:
            self._line.reply(methods.BASIC_RECOVER_OK)
        self._unacked.requeue_all()

    def close(self) -> None:
        self._closed = True
        for tag in list(self._by_tag):
            self._remove(tag)
        self._unacked.requeue_all()

    def _answer_get(self, queue: Queue, auto_ack: bool) -> None:
        consumer = self._consumer(queue, "", auto_ack)
        entry = queue.get(consumer)
        if entry is not None:
            consumer.answer_get(entry)
        elif queue.backlog.is_reading():  # the frames that follow wait too, so that answers stay in order
            self._client.suspend()
            queue.after_read(lambda: self._resume_get(queue, auto_ack))
        else:
            self._line.reply(methods.BASIC_GET_EMPTY, b"\x00")

    def _resume_get(self, queue: Queue, auto_ack: bool) -> None:
        if not self._closed:
            self._answer_get(queue, auto_ack)
        self._client.proceed()

    def _readable(self, given: str) -> Source:
        name = self._line.queue_name(given)
        self._client.rights.require_consume(name)
        return self._client.namespace.source(name, self._client)

    def _reply_queue(self, auto_ack: bool) -> Source:
        """Direct replies pass through a private queue, so a burst of them waits rather than being lost."""
        if not auto_ack:
            raise PreconditionFailed(f"{DIRECT_REPLY} must be consumed with no_ack")
        if self._line.direct_reply_key:
            raise PreconditionFailed(f"this channel consumes {DIRECT_REPLY} already")
        return self._client.namespace.declare("", QueueOptions(None, False, True), self._client, True)

    def _consumer(self, source: Source, tag: str, auto_ack: bool) -> AmqpConsumer:
        consumer = AmqpConsumer(source, self._line, self._unacked, tag, self._cancelled, self._on_error)
        consumer.auto_ack = auto_ack
        return consumer

    def _cancelled(self, tag: str) -> None:
        self._remove(tag)
        if self._line.peer.hears_cancels:
            self._line.reply(methods.BASIC_CANCEL, short_text(tag) + b"\x01")

    def _remove(self, tag: str) -> None:
        consumer = self._by_tag.pop(tag, None)
        if consumer is None:
            return
        self._line.peer.consumers -= 1
        if consumer.reply_key:
            self._client.namespace.router.set_reply_address(consumer.reply_key, None)
            self._line.direct_reply_key = ""
        consumer.leave()
