"""A channel's publishes: put together from their frames, then confirmed or returned."""

from typing import Final

from headrace.broker.errors import PreconditionFailed
from headrace.broker.message import Message
from headrace.broker.properties import Properties
from headrace.broker.publishing import REFUSED, UNROUTED
from headrace.wires.amqp import methods
from headrace.wires.amqp.channel_state import ChannelState
from headrace.wires.amqp.codes import FRAME_ERROR, NAMES, NO_ROUTE, RESOURCE_ERROR, AmqpViolation
from headrace.wires.amqp.content import Content, encode_content
from headrace.wires.amqp.decode_cache import Address, DecodeCache
from headrace.wires.amqp.fields import AmqpFields, short_text
from headrace.wires.amqp.frames import BODY, HEADER, METHOD, method_frame
from headrace.wires.rights import DIRECT_REPLY
from headrace.wires.transaction import Transaction

# Beside one body of the largest size, this much may be arriving on a connection's other channels.
_INTERLEAVED_BYTES_MAX: Final = 128 << 20


class Publisher:
    def __init__(self, state: ChannelState, cache: DecodeCache) -> None:
        self.expected = METHOD  # the kind of frame that must come next
        self._state = state
        self._client = state.client
        self._cache = cache
        self._address = Address("", "", False)
        self._content = Content(0, None)
        self._header_bytes = 0
        self._body_bytes = 0
        self._pieces: bytearray | None = None
        self._confirming = False
        self._published = 0
        self._confirmed = 0

    def take_method(self, payload: bytes) -> None:
        self._address = self._cache.address(payload)
        self.expected = HEADER

    def take_header(self, payload: bytes) -> None:
        if len(payload) < 14 or payload[0] != 0 or payload[1] != 60:
            raise AmqpViolation(FRAME_ERROR, "a content header is cut short, or is not of class basic")
        size = int.from_bytes(payload[4:12])
        if size > self._client.body_bytes_max:
            limit = self._client.body_bytes_max
            raise PreconditionFailed(f"message size {size} is larger than the limit of {limit} bytes")
        self._content = self._cache.content(payload[12:])
        self._header_bytes = len(payload)
        self._body_bytes = size
        self.expected = BODY
        if size == 0:
            self._publish(b"")

    def take_body(self, payload: bytes) -> None:
        pieces = self._pieces
        if pieces is None:
            if len(payload) == self._body_bytes:
                self._publish(payload)
                return
            pieces = self._pieces = bytearray()
        peer = self._state.peer
        pieces.extend(payload)
        peer.arriving_bytes += len(payload)
        if len(pieces) > self._body_bytes:
            raise AmqpViolation(
                FRAME_ERROR, f"a body is longer than the {self._body_bytes} bytes of its header"
            )
        if peer.arriving_bytes > self._client.body_bytes_max + _INTERLEAVED_BYTES_MAX:
            raise AmqpViolation(RESOURCE_ERROR, "too many large messages are arriving at once")
        if len(pieces) == self._body_bytes:
            self._drop_pieces()
            self._publish(bytes(pieces))

    def send_confirms(self) -> None:
        """One `basic.ack` covers all that was published since the last."""
        count = self._published - self._confirmed
        if count:
            self._confirmed = self._published
            multiple = b"\x01" if count > 1 else b"\x00"
            self._state.reply(methods.BASIC_ACK, self._published.to_bytes(8) + multiple)

    def select_confirms(self, fields: AmqpFields) -> None:
        if self._state.transaction is not None:
            raise PreconditionFailed("cannot switch from tx to confirm mode")
        self._confirming = True
        if not fields.octet() & 1:
            self._state.reply(methods.CONFIRM_SELECT_OK)

    def select_transactions(self) -> None:
        if self._confirming:
            raise PreconditionFailed("cannot switch from confirm to tx mode")
        if self._state.transaction is None:
            self._state.transaction = Transaction(self._client)
        self._state.reply(methods.TX_SELECT_OK)

    def commit(self) -> None:
        for message in self._transaction().commit():
            self._return(message)
        self._state.reply(methods.TX_COMMIT_OK)

    def roll_back(self) -> None:
        self._transaction().roll_back()
        self._state.reply(methods.TX_ROLLBACK_OK)

    def close(self) -> None:
        self.send_confirms()
        self._drop_pieces()
        if self._state.transaction is not None:
            self._state.transaction.roll_back()

    def _publish(self, body: bytes) -> None:
        self.expected = METHOD
        client = self._client
        address = self._address
        exchange = client.namespace.exchange(address.exchange)
        properties = self._content.properties
        if properties is not None and properties.reply_queue == DIRECT_REPLY:
            properties = self._with_direct_reply(properties)
        message = Message(address.topic, body, client.now_ms, self._content.qos, "", properties)
        client.check_publish(exchange, message)
        transaction = self._state.transaction
        if transaction is not None:
            transaction.publish(exchange, message, self._header_bytes, address.mandatory)
            return
        if self._confirming:
            message.is_persistent = True
        outcome = client.publish(exchange, message)
        if outcome == UNROUTED and address.mandatory:
            self._return(message)
        if self._confirming:
            if outcome == REFUSED:
                self._refuse()
            else:
                self._published += 1

    def _with_direct_reply(self, properties: Properties) -> Properties:
        if not self._state.direct_reply_key:
            raise PreconditionFailed(f"reply_to is {DIRECT_REPLY}, which this channel does not consume")
        rewritten = properties.copy()
        rewritten.reply_queue = self._state.direct_reply_key
        return rewritten

    def _refuse(self) -> None:
        self.send_confirms()
        self._confirmed = self._published = self._published + 1
        self._state.reply(methods.BASIC_NACK, self._published.to_bytes(8) + b"\x00")

    def _return(self, message: Message) -> None:
        self.send_confirms()  # some clients take a return to belong to the next confirm
        state = self._state
        route = short_text(message.exchange) + short_text(message.routing_key)
        arguments = NO_ROUTE.to_bytes(2) + short_text(NAMES[NO_ROUTE]) + route
        method = method_frame(state.number, methods.BASIC_RETURN, arguments)
        self._client.reply(state.writer.frames(method, encode_content(message), message.body))

    def _transaction(self) -> Transaction:
        if self._state.transaction is None:
            raise PreconditionFailed("channel is not transactional: tx.select comes first")
        return self._state.transaction

    def _drop_pieces(self) -> None:
        if self._pieces is not None:
            self._state.peer.arriving_bytes -= len(self._pieces)
            self._pieces = None
