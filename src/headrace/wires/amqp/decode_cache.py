"""A publisher sends the same method and much the same header again and again: each is decoded once."""

from typing import Final

from headrace.broker.routing.keys import swap_separators
from headrace.wires.amqp.codes import NOT_IMPLEMENTED, AmqpViolation
from headrace.wires.amqp.content import Content, decode_content
from headrace.wires.amqp.fields import AmqpFields

_ENTRIES_MAX: Final = 4096
_CONTENT_BYTES_MAX: Final = 256  # longer headers seldom repeat


class Address:
    """The arguments of `basic.publish`."""

    def __init__(self, exchange: str, topic: str, mandatory: bool) -> None:
        self.exchange = exchange
        self.topic = topic
        self.mandatory = mandatory


class DecodeCache:
    """It holds nothing that depends on a namespace or a user, so all connections share one."""

    def __init__(self) -> None:
        self._addresses: dict[bytes, Address] = {}
        self._contents: dict[bytes, Content] = {}

    def address(self, payload: bytes) -> Address:
        address = self._addresses.get(payload)
        if address is None:
            fields = AmqpFields(payload, 6)
            exchange, key, bits = fields.name(), fields.name(), fields.octet()
            if bits & 2:
                raise AmqpViolation(NOT_IMPLEMENTED, "immediate=true; give the message an expiration of 0")
            address = Address(exchange, swap_separators(key), bool(bits & 1))
            if len(self._addresses) >= _ENTRIES_MAX:
                self._addresses.clear()
            self._addresses[payload[: fields.at]] = address
        return address

    def content(self, data: bytes) -> Content:
        if len(data) > _CONTENT_BYTES_MAX:
            return decode_content(data)
        content = self._contents.get(data)
        if content is None:
            if len(self._contents) >= _ENTRIES_MAX:
                self._contents.clear()
            content = self._contents[data] = decode_content(data)
        return content
