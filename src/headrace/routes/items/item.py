"""A message inside a route, decoded once for all routes.

Routes share items and everything inside them, so an item is never changed: a stage makes a new one.
"""

from typing import Any, Final

from mypy_extensions import mypyc_attr

from headrace.access.sender import Sender, stored_sender
from headrace.core.trace import Trace
from headrace.routes.items.provenance import Provenance, provenance_from_row

# The encodings. An item's output has the encoding of its input.
ENVELOPE: Final = 0  # a JSON object of `header`, `identity`, `tags` and `body`
PLAIN: Final = 1  # JSON of any other shape, bare values included: all of it is the body
PROTOBUF: Final = 2  # an EdgeCommons envelope
TEXT: Final = 3  # UTF-8 text: the body is a string
RAW: Final = 4  # bytes that a first stage decodes, or a last stage has encoded


@mypyc_attr(allow_interpreted_subclasses=True)
class Unprocessable(Exception):
    """This message cannot be handled. The text becomes the reason on its dead letter."""


class Item:
    def __init__(
        self,
        topic: str,
        received_ms: int,
        encoding: int,
        envelope: dict[str, Any],
        body_kind: str | None = None,
        payload: bytes | None = None,
    ) -> None:
        self.topic = topic  # where it was published
        self.received_ms = received_ms
        self.encoding = encoding
        self.envelope = envelope  # always has `body`; may have `header`, `identity` and `tags`
        self.body: Any = envelope["body"]
        self.body_kind = body_kind  # protobuf only: the body's field, or None to choose by header.name
        self.payload = payload  # the original bytes, or None once a stage has changed the item
        self.output_topic: str | None = None  # set by a stage that chooses where its result goes
        self.trace: Trace | None = None
        self.sender: Sender | None = None  # None for the server's own, such as a window
        # A stage that is safe to repeat sets its input and its index here, so that a dead letter can hold
        # that input.
        self.made_from: Item | None = None
        self.made_by = -1
        self.bindings: dict[str, Any] | None = None  # a script's `inputs` and `trigger`, once observed
        self.provenance: Provenance | None = None
        self.read_by: object = None  # the decoder that made it; only routes with the same decoder share it
        # If the payload holds several messages, the route processes these instead.
        self.parts: list[Item] | None = None
        # Nearly every route needs these, so they are looked up once.
        body = self.body
        samples, signal = (
            (body.get("samples"), body.get("signal")) if isinstance(body, dict) else (None, None)
        )
        self._samples: list[Any] | None = samples if isinstance(samples, list) else None
        self._signal_id: Any = signal.get("id") if isinstance(signal, dict) else None
        self._device = _device_in(envelope.get("identity"))
        self.series: str | None = None  # this and `controller` are computed on first use
        self.controller: str | None = None
        self.timed_sample: object = None  # with `sample_time_us`, a cache of the last sample's time
        self.sample_time_us: int | None = None

    def with_body(self, body: Any) -> "Item":
        envelope = self.envelope.copy()
        envelope["body"] = body
        return self.with_envelope(envelope)

    def with_envelope(self, envelope: dict[str, Any]) -> "Item":
        item = Item(self.topic, self.received_ms, self.encoding, envelope, self.body_kind)
        item.output_topic = self.output_topic
        item.trace = self.trace
        item.sender = self.sender
        item.provenance = self.provenance
        return item

    def copy(self) -> "Item":
        item = self.with_envelope(self.envelope)
        item.payload, item.parts = self.payload, self.parts
        return item

    def as_row(self) -> list[Any]:
        """The item as JSON data, so that a stage can store it."""
        provenance = None if self.provenance is None else self.provenance.as_row()
        sender = None if self.sender is None else self.sender.stored().hex()
        row = [self.topic, self.received_ms, self.encoding, self.envelope, self.body_kind]
        return [*row, self.output_topic, provenance, sender]

    def number_as_part(self, index: int) -> None:
        """Gives a part of a message its own id. That is the same after a resend, so `dedupe` still works."""
        header = self.envelope.get("header")
        if isinstance(header, dict) and isinstance(header.get("uuid"), str):
            self.envelope["header"] = {**header, "uuid": f"{header['uuid']}-{index}"}

    def device(self) -> str | None:
        """The last value of the publisher's hierarchy."""
        return self._device

    def identity(self) -> dict[str, Any] | None:
        """The identity as key paths and scripts see it, with the members that are derived."""
        identity = self.envelope.get("identity")
        if not isinstance(identity, dict):
            return None
        return {"instance": None, **identity, "device": self.device()}

    def samples(self) -> list[Any] | None:
        """`body.samples`, if this is shaped like a signal update."""
        return self._samples

    def signal_id(self) -> Any:
        return self._signal_id


def item_from_row(row: list[Any]) -> Item:
    item = Item(row[0], row[1], row[2], row[3], row[4])
    item.output_topic = row[5]
    item.provenance = None if row[6] is None else provenance_from_row(row[6])
    item.sender = None if row[7] is None else stored_sender(bytes.fromhex(row[7]))
    return item


def _device_in(identity: Any) -> str | None:
    if not isinstance(identity, dict):
        return None
    hier = identity.get("hier")
    last = hier[-1] if isinstance(hier, list) and hier else None
    device = last.get("value") if isinstance(last, dict) else identity.get("device")
    return device if isinstance(device, str) else None
