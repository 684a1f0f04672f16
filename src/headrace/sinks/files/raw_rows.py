"""One row for each record, from which its payload can be had back byte for byte."""

import contextlib

from headrace.routes.edgecommons.protobuf import codec
from headrace.routes.formats import payloads
from headrace.routes.items.item import Unprocessable
from headrace.routes.items.values import as_text
from headrace.sinks.files.partitions import row_time_us
from headrace.sinks.files.tables import Row, Shaped, TableField, TableSchema
from headrace.sinks.record import SinkRecord

_FIELDS = (
    TableField("offset", "long", False),
    TableField("partitionKey", "string", False),
    TableField("tsMs", "long", False),
    TableField("payload", "string", False),
    TableField("payloadBytes", "bytes"),
)


class RawRows:
    def __init__(self, extra_columns: bool, tells_times: bool, suffix: str = "") -> None:
        self._tells_times = tells_times
        self._extra_columns = extra_columns
        extras = (TableField("topic", "string", False),) if extra_columns else ()
        self.tables = [TableSchema("RawMessage", _FIELDS + extras, suffix)]

    def shape(self, record: SinkRecord) -> Shaped:
        row: Row = [record.offset, record.key, record.received_ms, *_text_and_bytes(record.payload)]
        if self._extra_columns:
            row.append(record.topic)
        return 0, [row], [_time_us(record)] if self._tells_times else []


def _time_us(record: SinkRecord) -> int:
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
