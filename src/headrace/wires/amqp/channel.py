"""One channel: hands each frame to the part that it concerns, and closes on that part's errors."""

from collections.abc import Callable

from headrace.broker.errors import BrokerError
from headrace.wires.amqp import methods
from headrace.wires.amqp.channel_state import ChannelState
from headrace.wires.amqp.codes import CHANNEL_ERROR, NOT_IMPLEMENTED, UNEXPECTED_FRAME, AmqpViolation, code_of
from headrace.wires.amqp.consuming import Consumers
from headrace.wires.amqp.decode_cache import DecodeCache
from headrace.wires.amqp.fields import AmqpFields
from headrace.wires.amqp.frames import BODY, HEADER, METHOD, close_arguments, method_of
from headrace.wires.amqp.publishing import Publisher
from headrace.wires.amqp.topology import HANDLERS


class AmqpChannel:
    def __init__(self, state: ChannelState, cache: DecodeCache, on_closed: Callable[[int], None]) -> None:
        self.number = state.number
        self.method = 0  # the method being handled, which a `channel.close` must name
        self.gone = False  # both sides have closed it, and its number is free
        self.publisher = Publisher(state, cache)
        self._state = state
        self._on_closed = on_closed
        self._consumers = Consumers(state, self._fail_unprompted)
        self._closing = False

    def take(self, kind: int, payload: bytes) -> None:
        if self._closing:
            self._await_close(kind, payload)
            return
        publisher = self.publisher
        if kind != publisher.expected:
            cause = f"channel {self.number} expected a frame of type {publisher.expected}, and got {kind}"
            raise AmqpViolation(UNEXPECTED_FRAME, cause)
        try:
            if kind == BODY:
                publisher.take_body(payload)
            elif kind == HEADER:
                publisher.take_header(payload)
            else:
                method = self.method = method_of(payload)
                if method == methods.BASIC_PUBLISH:
                    publisher.take_method(payload)
                elif method in (methods.BASIC_ACK, methods.BASIC_NACK, methods.BASIC_REJECT):
                    self._consumers.answer(method, payload)
                else:
                    publisher.send_confirms()
                    self._handle(method, AmqpFields(payload, 4))
        except BrokerError as error:
            self._fail(error, self.method)

    def release_consumers(self) -> None:
        self._closing = True
        self.publisher.close()
        self._consumers.close()

    def _handle(self, method: int, fields: AmqpFields) -> None:
        if method in HANDLERS:
            fields.take(2)
            HANDLERS[method](self._state, fields)
        elif method == methods.BASIC_GET:
            self._consumers.get(fields)
        elif method == methods.BASIC_QOS:
            self._consumers.set_prefetch(fields)
        elif method == methods.BASIC_CONSUME:
            self._consumers.consume(fields)
        elif method == methods.BASIC_CANCEL:
            self._consumers.cancel(fields)
        elif method in (methods.BASIC_RECOVER, methods.BASIC_RECOVER_ASYNC):
            self._consumers.recover(method, fields)
        elif method == methods.CONFIRM_SELECT:
            self.publisher.select_confirms(fields)
        elif method == methods.TX_SELECT:
            self.publisher.select_transactions()
        elif method == methods.TX_COMMIT:
            self.publisher.commit()
        elif method == methods.TX_ROLLBACK:
            self.publisher.roll_back()
        elif method == methods.CHANNEL_FLOW:
            if not fields.octet() & 1:
                raise AmqpViolation(NOT_IMPLEMENTED, "channel.flow with active=false; use basic.qos")
            self._state.reply(methods.CHANNEL_FLOW_OK, b"\x01")
        elif method == methods.CHANNEL_CLOSE:
            self.release_consumers()
            self._state.reply(methods.CHANNEL_CLOSE_OK)
            self._on_closed(self.number)
        elif method == methods.CHANNEL_OPEN:
            raise AmqpViolation(CHANNEL_ERROR, f"channel {self.number} is open already")
        elif method != methods.BASIC_CANCEL_OK:  # some clients answer our cancel, though it asks for none
            raise AmqpViolation(NOT_IMPLEMENTED, f"{methods.label(method)} is not one that a channel takes")

    def _await_close(self, kind: int, payload: bytes) -> None:
        """Whatever the client sent before it saw our close is dropped."""
        method = method_of(payload) if kind == METHOD else 0
        if method == methods.CHANNEL_CLOSE:
            self._state.reply(methods.CHANNEL_CLOSE_OK)
        if method in (methods.CHANNEL_CLOSE, methods.CHANNEL_CLOSE_OK):
            self._on_closed(self.number)

    def _fail_unprompted(self, error: BrokerError) -> None:
        self._fail(error, 0)
        self._state.client.wake_consumers()

    def _fail(self, error: BrokerError, method: int) -> None:
        self.release_consumers()
        self._state.reply(methods.CHANNEL_CLOSE, close_arguments(code_of(error), str(error), method))
