"""How one route reads a broker message, and recognises the processor's own output."""

from typing import Final

from headrace.broker.message import Message
from headrace.routes import payloads
from headrace.routes.item import Item
from headrace.routes.site import Site

MARK: Final = "route:"  # with a route's id, the `via` of its output. Alone, that of announcements


class Decoder:
    def __init__(self, site: Site, mode: str) -> None:
        self._device = site.device
        self._component = site.component
        self._shares = mode == "auto"
        self._reads_text = mode == "text"

    def item(self, message: Message) -> Item:
        """Raises `Unprocessable`."""
        decoded = message.decoded
        if self._shares and isinstance(decoded, Item) and decoded.topic is message.topic:
            return decoded
        if self._shares:
            item = message.decoded = payloads.decode(message.topic, message.time_ms, message.body)
        elif self._reads_text:
            item = payloads.decode_text(message.topic, message.time_ms, message.body)
        else:
            item = payloads.undecoded(message.topic, message.time_ms, message.body)
        item.trace = message.trace
        item.sender = message.sender
        return item

    def is_echo(self, item: Item) -> bool:
        """Whether it has this processor's identity, as output has that comes back by another broker."""
        device = item.device()
        if device is None or device != self._device:
            return False
        return bool(item.envelope["identity"].get("component") == self._component)
