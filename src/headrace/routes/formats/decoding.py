"""How one route reads a broker message, and recognises the processor's own output."""

from collections.abc import Callable
from typing import Final

from headrace.broker.message import VIA_SERVER, Message
from headrace.routes.edgecommons.site import Site
from headrace.routes.formats import cbor, line_protocol, loose_json, opcua_json, payloads, senml, timed_arrays
from headrace.routes.items.item import Item, Unprocessable

# The `via` of a route's output is this and the route's id. That of an announcement is this alone.
VIA_PREFIX: Final = VIA_SERVER

Read = Callable[[str, int, bytes], Item]  # its arguments are the topic, the time of arrival and the payload
Repair = Callable[[str, int, bytes], Item | None]  # a second try at a payload that `Read` has refused

# When an array of timed readings is split into its elements.
_NEVER: Final = 0
_IF_UNREAD: Final = 1  # in a route that would otherwise take it as one value
_ALWAYS: Final = 2


class Format:
    def __init__(
        self, read: Read, timed_arrays: int = _NEVER, repair: Repair | None = None, has_parts: bool = False
    ) -> None:
        self.read = read
        self.repair = repair
        self.timed_arrays = timed_arrays
        self.has_parts = has_parts  # one payload may be thousands of messages


# By a route's `decode`. A first stage that decodes the payload itself gets `bytes`.
FORMATS: Final = {
    "auto": Format(payloads.decode, _IF_UNREAD, loose_json.repaired),
    "readings": Format(payloads.decode, _ALWAYS, loose_json.repaired),
    "cbor": Format(cbor.decode, _IF_UNREAD),
    "influx": Format(line_protocol.decode, has_parts=True),
    "senml": Format(senml.decode, has_parts=True),
    "opcua": Format(opcua_json.decode, has_parts=True),
    "text": Format(payloads.decode_text),
    "bytes": Format(payloads.undecoded),
}


class PayloadDecoder:
    def __init__(self, site: Site, name: str, takes_body_as_readings: bool = False) -> None:
        """`name` is a key of `FORMATS`. To *expand* is to split an array of timed readings into parts."""
        chosen = FORMATS[name]
        self.has_parts = chosen.has_parts
        self._always_expands = chosen.timed_arrays == _ALWAYS
        self._expands = chosen.timed_arrays == _IF_UNREAD and takes_body_as_readings
        self._read = chosen.read
        self._repair = chosen.repair
        self._device = site.device
        self._component = site.component

    def item(self, message: Message) -> Item:
        """Decodes a message.

        If the item has `parts`, the route processes those instead. Raises `Unprocessable`.
        """
        item = message.decoded
        if not isinstance(item, Item) or item.read_by is not self._read or item.topic is not message.topic:
            try:
                item = self._read(message.topic, message.time_ms, message.body)
            except Unprocessable as error:
                item = self._repaired(message, error)
            message.decoded, item.read_by = item, self._read
            item.trace, item.sender = message.trace, message.sender
        if item.parts is not None:  # parts that a publisher decoded have no trace or sender yet
            for part in [item, *item.parts]:
                part.trace, part.sender = message.trace, message.sender
        elif self._always_expands or (self._expands and type(item.body) is list):
            return timed_arrays.expanded(item, self._always_expands)
        return item

    def _repaired(self, message: Message, error: Unprocessable) -> Item:
        item = None if self._repair is None else self._repair(message.topic, message.time_ms, message.body)
        if item is None:
            raise error
        return item

    def is_echo(self, item: Item) -> bool:
        """Whether it has this processor's identity, and so is our own output returned by another broker."""
        device = item.device()
        if device is None or device != self._device:
            return False
        return bool(item.envelope["identity"].get("component") == self._component)


def offer(message: Message, item: Item, read_by: Read) -> None:
    """Caches on a message the item that its publisher has already decoded, for the routes of that format."""
    message.decoded, item.read_by = item, read_by
