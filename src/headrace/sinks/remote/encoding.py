"""A record as the receiver gets it."""

import uuid
from typing import Any

import msgspec

from headrace.routes.edgecommons.protobuf import codec
from headrace.routes.edgecommons.protobuf.sink import sink_record
from headrace.routes.formats import payloads
from headrace.routes.items.item import ENVELOPE, PROTOBUF, Item, Unprocessable
from headrace.sinks.config import PayloadFormat
from headrace.sinks.record import SinkRecord, Unwritable
from headrace.sinks.remote.transport import Outgoing

ID = "headrace.id"


def outgoing(record: SinkRecord, stream: str, payload_format: PayloadFormat, has_headers: bool) -> Outgoing:
    """Raises `Unwritable`."""
    # Offsets start again when a stream is made anew, so the id also holds the time.
    value, headers = record.payload, {ID: f"{stream}:{record.offset}:{record.received_ms}"}
    if payload_format != "raw":
        try:
            item = payloads.decode(record.topic, record.received_ms, record.payload)
            if item.encoding == PROTOBUF:
                value, headers = sink_record(value, payload_format, headers)
            elif payload_format == "protobuf" or _has_header(item):
                value, headers = sink_record(_as_protobuf(item, headers[ID]), payload_format, headers)
            elif not has_headers:
                document = item.envelope if item.encoding == ENVELOPE else item.body
                members = document if isinstance(document, dict) else {"body": document}
                value = msgspec.json.encode({**members, "sink_metadata": headers})
        except (Unprocessable, codec.EnvelopeError) as error:
            raise Unwritable(str(error)) from None
    return Outgoing(record.key, value, headers, record.received_ms)


def _has_header(item: Item) -> bool:
    header = item.envelope.get("header")
    return isinstance(header, dict) and bool(header.get("name") and header.get("version"))


def _as_protobuf(item: Item, record_id: str) -> bytes:
    given = item.envelope.get("header")
    header: dict[str, Any] = {
        "name": "Message",
        "version": "1.0",
        **(given if isinstance(given, dict) else {}),
    }
    header.setdefault("uuid", str(uuid.uuid5(uuid.NAMESPACE_URL, record_id)))
    if "timestamp" not in header:
        header.setdefault("timestamp_ms", item.received_ms)
    envelope = {**item.envelope, "header": header}
    identity, device = envelope.get("identity"), item.device()
    if isinstance(identity, dict) and device:  # JSON may name the device alone, where the wire needs more
        hier = [{"level": "device", "value": device}]
        envelope["identity"] = {"hier": hier, "component": "unknown", **identity}
    return codec.encode(envelope)
