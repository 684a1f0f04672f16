"""How one route reads a broker message, and recognises the processor's own output."""

from collections.abc import Callable
from typing import Final

from headrace.broker.message import Message
from headrace.routes import payloads
from headrace.routes.formats import cbor, line_protocol, loose_json, opcua_json, senml, timed_arrays
from headrace.routes.item import Item
from headrace.routes.site import Site

MARK: Final = "route:"  # with a route's id, the `via` of its output. Alone, that of announcements

Read = Callable[[str, int, bytes], Item]  # of a topic, a time of arrival and a payload

# When an array of timed readings is taken apart.
_NEVER: Final = 0
_IF_UNREAD: Final = 1  # in a route that would otherwise take it as one value
_ALWAYS: Final = 2


class Format:
    def __init__(self, read: Read, timed_arrays: int = _NEVER, has_parts: bool = False) -> None:
        self.read = read
        self.timed_arrays = timed_arrays
        self.has_parts = has_parts  # one payload may be thousands of messages


# By a route's `decode`. A first stage that decodes the payload itself gets `bytes`.
FORMATS: Final = {
    "auto": Format(loose_json.decode, _IF_UNREAD),
    "readings": Format(loose_json.decode, _ALWAYS),
    "cbor": Format(cbor.decode, _IF_UNREAD),
    "influx": Format(line_protocol.decode, has_parts=True),
    "senml": Format(senml.decode, has_parts=True),
    "opcua": Format(opcua_json.decode, has_parts=True),
    "text": Format(payloads.decode_text),
    "bytes": Format(payloads.undecoded),
}


class Decoder:
    def __init__(self, site: Site, name: str, takes_body_as_readings: bool = False) -> None:
        chosen = FORMATS[name]
        self.has_parts = chosen.has_parts
        self.always_expands = chosen.timed_arrays == _ALWAYS
        self._expands = self.always_expands or (chosen.timed_arrays == _IF_UNREAD and takes_body_as_readings)
        self._read = chosen.read
        self._device = site.device
        self._component = site.component

    def item(self, message: Message) -> Item:
        """If it has `parts`, the route takes those in its place. Raises `Unprocessable`."""
        decoded = message.decoded
        if isinstance(decoded, Item) and decoded.read_by is self._read and decoded.topic is message.topic:
            item = decoded
        else:
            item = self._read(message.topic, message.time_ms, message.body)
            offer(message, item, self._read)
        item.trace, item.sender = message.trace, message.sender
        if item.parts is not None:
            for part in item.parts:
                part.trace, part.sender = message.trace, message.sender
        if self._expands and item.samples() is None:
            return timed_arrays.expanded(item, self.always_expands)
        return item

    def is_echo(self, item: Item) -> bool:
        """Whether it has this processor's identity, as output has that comes back by another broker."""
        device = item.device()
        if device is None or device != self._device:
            return False
        return bool(item.envelope["identity"].get("component") == self._component)


def offer(message: Message, item: Item, read_by: Read) -> None:
    """Keep the decoding for every route that read the same format."""
    message.decoded, item.read_by = item, read_by
