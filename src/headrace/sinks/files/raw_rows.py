"""One row for each record, from which its payload can be had back byte for byte."""

import contextlib

from headrace.routes import payloads
from headrace.routes.item import Unprocessable
from headrace.routes.protobuf import codec
from headrace.routes.values import as_text
from headrace.sinks.files.partitions import row_time_us
from headrace.sinks.files.tables import Field, Row, Shaped, Table
from headrace.sinks.record import Record

_FIELDS = (
    Field("offset", "long", False),
    Field("partitionKey", "string", False),
    Field("tsMs", "long", False),
    Field("payload", "string", False),
    Field("payloadBytes", "bytes"),
)


class RawRows:
    def __init__(self, extra_columns: bool, tells_times: bool, suffix: str = "") -> None:
        self._tells_times = tells_times
        self._extra_columns = extra_columns
        extras = (Field("topic", "string", False),) if extra_columns else ()
        self.tables = [Table("RawMessage", _FIELDS + extras, suffix)]

    def shape(self, record: Record) -> Shaped:
        row: Row = [record.offset, record.key, record.received_ms, *_text_and_bytes(record.payload)]
        if self._extra_columns:
            row.append(record.topic)
        return 0, [row], [_time_us(record)] if self._tells_times else []


def _time_us(record: Record) -> int:
    try:
        return row_time_us(payloads.decode(record.topic, record.received_ms, record.payload))
    except Unprocessable:
        return record.received_ms * 1000


def _text_and_bytes(payload: bytes) -> tuple[str, bytes | None]:
    """Text to query, and the bytes as well unless they are that very text."""
    if codec.looks_like_envelope(payload):
        with contextlib.suppress(codec.EnvelopeError):
            return as_text(codec.decode(payload)[0]), payload
    try:
        return payload.decode(), None
    except UnicodeDecodeError:
        return "", payload
