"""A channel's consumers, its prefetch, and the answers to its deliveries."""

import secrets
from collections.abc import Callable

from headrace.broker.errors import BrokerError, LimitReached, PreconditionFailed
from headrace.broker.queues.consumer import MessageSource
from headrace.broker.queues.consumer_options import ConsumerOptions
from headrace.broker.queues.options import QueueOptions
from headrace.broker.queues.queue import Queue
from headrace.wires.amqp import methods
from headrace.wires.amqp.channel_state import ChannelState
from headrace.wires.amqp.codes import NOT_ALLOWED, NOT_IMPLEMENTED, SYNTAX_ERROR, AmqpViolation
from headrace.wires.amqp.consumer import AmqpConsumer
from headrace.wires.amqp.fields import AmqpFields, short_text
from headrace.wires.deliveries import ACK, REJECT, REQUEUE, Unacked
from headrace.wires.rights import DIRECT_REPLY


class Consumers:
    def __init__(self, state: ChannelState, on_error: Callable[[BrokerError], None]) -> None:
        self._state = state
        self._client = state.client
        self._on_error = on_error
        self._unacked = Unacked(state.client)
        self._by_tag: dict[str, AmqpConsumer] = {}
        self._prefetch = 0
        self._closed = False

    def answer(self, method: int, payload: bytes) -> None:
        """`basic.ack`, `basic.nack` or `basic.reject`."""
        if len(payload) < 13:
            raise AmqpViolation(SYNTAX_ERROR, f"{methods.label(method)} is cut short")
        tag = int.from_bytes(payload[4:12])
        bits = payload[12] << 1 if method == methods.BASIC_REJECT else payload[12]
        multiple = bool(bits & 1)
        outcome = ACK if method == methods.BASIC_ACK else REQUEUE if bits & 2 else REJECT
        unacked = self._unacked
        if multiple and tag == 0:
            tag = unacked.last_tag
        elif not unacked.expects(tag):
            raise PreconditionFailed(f"unknown delivery tag {tag}")
        transaction = self._state.transaction
        if transaction is None:
            unacked.settle(tag, multiple, outcome)
        else:
            transaction.settle(unacked, tag, multiple, outcome)

    def set_prefetch(self, fields: AmqpFields) -> None:
        size, count, is_global = fields.number(4), fields.number(2), fields.octet() & 1
        if size:
            raise AmqpViolation(
                NOT_IMPLEMENTED, f"prefetch_size is {size}; only a prefetch_count is supported"
            )
        self._state.reply(methods.BASIC_QOS_OK)
        if is_global:
            self._unacked.limit = count
            return
        self._prefetch = count
        if self._state.peer.product == "py-amqp":  # Celery widens the window of consumers that are running
            for consumer in list(self._by_tag.values()):
                consumer.prefetch = count
                consumer.source.dispatch()

    def consume(self, fields: AmqpFields) -> None:
        fields.take(2)
        name, tag, bits, arguments = fields.name(), fields.name(), fields.octet(), fields.table()
        auto_ack, exclusive, no_wait = bool(bits & 2), bool(bits & 4), bits & 8
        peer = self._state.peer
        if tag in self._by_tag:
            raise AmqpViolation(NOT_ALLOWED, f"attempt to reuse consumer tag '{tag}'")
        if peer.consumers >= peer.consumers_max:
            raise AmqpViolation(NOT_ALLOWED, f"{peer.consumers} consumers are running; see amqp.consumersMax")
        options = ConsumerOptions(arguments)
        source = self._reply_queue(auto_ack) if name == DIRECT_REPLY else self._readable(name)
        if source.options.is_stream:
            if auto_ack:
                raise AmqpViolation(NOT_IMPLEMENTED, f"stream '{source.name}' cannot be consumed with no_ack")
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
            consumer.reply_key = self._state.direct_reply_key = f"{DIRECT_REPLY}.{source.name}"
            self._client.namespace.router.set_reply_address(consumer.reply_key, source)
        if not no_wait:
            self._state.reply(methods.BASIC_CONSUME_OK, short_text(consumer.tag))
        source.dispatch()

    def cancel(self, fields: AmqpFields) -> None:
        tag, no_wait = fields.name(), fields.octet() & 1
        self._remove(tag)
        if not no_wait:
            self._state.reply(methods.BASIC_CANCEL_OK, short_text(tag))

    def get(self, fields: AmqpFields) -> None:
        fields.take(2)
        source, auto_ack = self._readable(fields.name()), bool(fields.octet() & 1)
        if not isinstance(source, Queue):
            raise AmqpViolation(NOT_IMPLEMENTED, f"basic.get is not supported by stream '{source.name}'")
        if not auto_ack and self._client.unacked >= self._client.unacked_max:
            raise LimitReached(f"{self._client.unacked} deliveries are unacknowledged; see amqp.unackedMax")
        self._answer_get(source, auto_ack)

    def recover(self, method: int, fields: AmqpFields) -> None:
        if not fields.octet() & 1:
            raise AmqpViolation(NOT_IMPLEMENTED, "basic.recover with requeue=false")
        if method == methods.BASIC_RECOVER:
            self._state.reply(methods.BASIC_RECOVER_OK)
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
            self._state.reply(methods.BASIC_GET_EMPTY, b"\x00")

    def _resume_get(self, queue: Queue, auto_ack: bool) -> None:
        if not self._closed:
            self._answer_get(queue, auto_ack)
        self._client.proceed()

    def _readable(self, given: str) -> MessageSource:
        name = self._state.queue_name(given)
        self._client.rights.require_consume(name)
        return self._client.namespace.source(name, self._client)

    def _reply_queue(self, auto_ack: bool) -> MessageSource:
        """Direct replies pass through a private queue, so a burst of them waits rather than being lost."""
        if not auto_ack:
            raise PreconditionFailed(f"{DIRECT_REPLY} must be consumed with no_ack")
        if self._state.direct_reply_key:
            raise PreconditionFailed(f"this channel consumes {DIRECT_REPLY} already")
        return self._client.namespace.declare("", QueueOptions(None, False, True), self._client, True)

    def _consumer(self, source: MessageSource, tag: str, auto_ack: bool) -> AmqpConsumer:
        consumer = AmqpConsumer(source, self._state, self._unacked, tag, self._cancelled, self._on_error)
        consumer.auto_ack = auto_ack
        return consumer

    def _cancelled(self, tag: str) -> None:
        self._remove(tag)
        if self._state.peer.supports_cancel_notify:
            self._state.reply(methods.BASIC_CANCEL, short_text(tag) + b"\x01")

    def _remove(self, tag: str) -> None:
        consumer = self._by_tag.pop(tag, None)
        if consumer is None:
            return
        self._state.peer.consumers -= 1
        if consumer.reply_key:
            self._client.namespace.router.set_reply_address(consumer.reply_key, None)
            self._state.direct_reply_key = ""
        consumer.leave()
