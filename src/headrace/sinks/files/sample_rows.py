"""The default layout: one row for each sample. Any other message goes whole into an `_unmapped` file."""

from typing import Any, Final

from headrace.core.reading import quality_of
from headrace.routes.edgecommons.protobuf.times import rfc3339
from headrace.routes.formats import payloads
from headrace.routes.items.item import Item, Unprocessable
from headrace.routes.items.values import as_text
from headrace.sinks.files.partitions import row_time_us
from headrace.sinks.files.raw_rows import RawRows
from headrace.sinks.files.tables import LONG_MAX, LONG_MIN, Row, Shaped, TableField, TableSchema
from headrace.sinks.record import SinkRecord

_EXACT_IN_DOUBLE: Final = 1 << 53
_NOTHING: Final[dict[str, Any]] = {}
_REDUCERS: Final = ["avg", "sum", "min", "max", "first", "last", "stddev", "p50", "p90", "p95", "p99"]
_REDUCER_INDEX: Final = {name: index for index, name in enumerate(_REDUCERS)}

_PARQUET_VALUE: Final = (
    TableField("valueDouble", "double"),
    TableField("valueLong", "long"),
    TableField("valueBool", "bool"),
    TableField("valueString", "string"),
)
_EXTRAS: Final = (
    TableField("device", "string"),
    TableField("windowStartMs", "long"),
    TableField("windowEndMs", "long"),
    TableField("windowCount", "long"),
    TableField("windowLate", "bool"),
    *(TableField("agg" + name.capitalize(), "double") for name in _REDUCERS),
    TableField("aggCount", "long"),
    TableField("aggOther", "string"),
    TableField("windowExcluded", "long"),
    TableField("windowNonNumeric", "long"),
    TableField("datasetId", "string"),
    TableField("revision", "string"),
    TableField("topic", "string"),
    TableField("partitionKey", "string"),
)
# Readers take a folder's columns from its first file, so in Parquet both kinds of file have them all.
_OF_UNMAPPED: Final = (TableField("payload", "string"), TableField("payloadBytes", "bytes"))


def _fields(is_avro: bool) -> tuple[TableField, ...]:
    return (
        TableField("tags", "string"),
        *(
            TableField(name, "string", not is_avro)
            for name in ("signalId", "signalName", "adapter", "instance")
        ),
        *((TableField("value", "scalar"),) if is_avro else _PARQUET_VALUE),
        TableField("valueType", "string", False),
        *(
            TableField(name, "string", not is_avro)
            for name in ("quality", "qualityRaw", "sourceTs", "serverTs")
        ),
        TableField("tsMs", "long", False),
        TableField("offset", "long", False),
    )


class SampleRows:
    def __init__(self, is_avro: bool, extra_columns: bool, tells_times: bool) -> None:
        self._is_avro = is_avro
        self._absent: str | None = "" if is_avro else None
        self._extra_columns = extra_columns
        self._tells_times = tells_times
        self._is_one_table = extra_columns and not is_avro
        self._raw = RawRows(extra_columns, tells_times, "_unmapped")
        fields = _fields(is_avro) + (_EXTRAS if extra_columns else ())
        samples = TableSchema("SignalSample", fields + (_OF_UNMAPPED if self._is_one_table else ()))
        unmapped = self._raw.tables[0]
        self.tables = [
            samples,
            TableSchema(samples.record_name, samples.fields, unmapped.suffix)
            if self._is_one_table
            else unmapped,
        ]

    def shape(self, record: SinkRecord) -> Shaped:
        try:
            item = payloads.decode(record.topic, record.received_ms, record.payload)
        except Unprocessable:
            return self._unmapped(record)
        samples = item.samples()
        if samples is None or not all(isinstance(sample, dict) for sample in samples):
            return self._unmapped(record)
        signal, source = _object(item.body, "signal"), _object(item.body, "device")
        tags = item.envelope.get("tags")
        head: Row = [
            as_text(tags) if tags else None,
            self._as_text(signal.get("id")),
            self._text(signal, "name"),
            self._text(source, "adapter"),
            self._text(source, "instance"),
        ]
        tail: Row = [record.received_ms, record.offset]
        if self._extra_columns:
            head[-1] = head[-1] or self._text(_object(item.envelope, "identity"), "instance")
            tail += _extras(item)
            tail += [record.topic, record.key]
        if self._is_one_table:
            tail += [None, None]
        times = [row_time_us(item, sample) for sample in samples] if self._tells_times else []
        return 0, [head + self._sample(sample) + tail for sample in samples], times

    def _unmapped(self, record: SinkRecord) -> Shaped:
        _, rows, times = self._raw.shape(record)
        if not self._is_one_table:
            return 1, rows, times
        cells = {field.name: rows[0][index] for index, field in enumerate(self._raw.tables[0].fields)}
        cells["valueType"] = "unmapped"
        return 1, [[cells.get(field.name) for field in self.tables[1].fields]], times

    def _sample(self, sample: dict[str, Any]) -> Row:
        slot, kind, value = _typed(sample.get("value"))
        cells: Row = [value]
        if not self._is_avro:
            cells = [None, None, None, None]
            cells[slot] = value
        quality, raw = sample.get("quality"), sample.get("qualityRaw")
        if self._extra_columns and (named := quality_of(quality)) != quality:
            cells += [kind, named, self._as_text(quality if raw is None else raw)]
        elif self._extra_columns:
            cells += [kind, quality, self._as_text(raw)]
        else:
            cells += [kind, self._text(sample, "quality"), self._text(sample, "qualityRaw")]
        cells += [self._time(sample, "sourceTs", "sourceTsMs"), self._time(sample, "serverTs", "serverTsMs")]
        return cells

    def _as_text(self, value: Any) -> str | None:
        return self._absent if value is None else as_text(value)

    def _text(self, members: dict[str, Any], name: str) -> str | None:
        value = members.get(name)
        return value if isinstance(value, str) else self._absent

    def _time(self, sample: dict[str, Any], text_name: str, ms_name: str) -> str | None:
        given = sample.get(text_name)
        if given is not None:
            return as_text(given)
        milliseconds = _long(sample.get(ms_name))
        return self._absent if milliseconds is None else rfc3339(milliseconds)


def _typed(value: Any) -> tuple[int, str, Any]:
    """The place among Parquet's value columns, the `valueType`, and the cell."""
    if isinstance(value, float):
        return 0, "double", value
    if isinstance(value, bool):
        return 2, "boolean", value
    if value is None:
        return 0, "null", None
    if _long(value) is not None:
        return 1, "long", value
    return 3, "string", as_text(value)  # digits keep an integer beyond 64 bits exact


def _extras(item: Item) -> Row:
    window = _object(item.body, "window")
    cells: Row = [_device(item), _long(window.get("startMs")), _long(window.get("endMs"))]
    cells += [_long(window.get("count")), window.get("late") is True if window else None]
    doubles: Row = [None] * len(_REDUCERS)
    count: int | None = None
    other: dict[str, Any] = {}  # what has no column, or would not be exact in it
    for name, value in _object(item.body, "agg").items():
        index, whole = _REDUCER_INDEX.get(name), _long(value)
        if name == "count" and whole is not None:
            count = whole
        elif index is not None and (value is None or isinstance(value, float)):
            doubles[index] = value
        elif index is not None and whole is not None:
            doubles[index] = float(whole)
            if abs(whole) > _EXACT_IN_DOUBLE:
                other[name] = whole
        else:
            other[name] = value
    revision, dataset_id = item.body.get("revision"), item.body.get("datasetId")
    cells += [*doubles, count, as_text(other) if other else None]
    cells += [_long(window.get("excluded")), _long(window.get("nonNumeric"))]
    return cells + [None if text is None else as_text(text) for text in (dataset_id, revision)]


def _device(item: Item) -> str | None:
    device = item.device()
    if device is None and item.topic.startswith("ecv1/"):
        return item.topic.split("/")[1]
    return device


def _object(members: dict[str, Any], name: str) -> dict[str, Any]:
    value = members.get(name)
    return value if isinstance(value, dict) else _NOTHING


def _long(value: Any) -> int | None:
    if isinstance(value, int) and not isinstance(value, bool) and LONG_MIN <= value <= LONG_MAX:
        return value
    return None
