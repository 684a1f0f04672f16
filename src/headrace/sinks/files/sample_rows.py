"""The default layout: one row for each sample. Any other message goes whole into an `_unmapped` file."""

from typing import Any, Final

from headrace.routes import payloads
from headrace.routes.item import Item, Unprocessable
from headrace.routes.protobuf.times import rfc3339
from headrace.routes.values import as_text
from headrace.sinks.files.raw_rows import RawRows
from headrace.sinks.files.tables import LONG_MAX, LONG_MIN, Field, Row, Table
from headrace.sinks.record import Record

_EXACT_IN_DOUBLE: Final = 1 << 53
_NOTHING: Final[dict[str, Any]] = {}
_REDUCERS: Final = ["avg", "sum", "min", "max", "first", "last", "stddev", "p50", "p90", "p95", "p99"]
_REDUCER_INDEX: Final = {name: index for index, name in enumerate(_REDUCERS)}

_PARQUET_VALUE: Final = (
    Field("valueDouble", "double"),
    Field("valueLong", "long"),
    Field("valueBool", "bool"),
    Field("valueString", "string"),
)
_EXTRAS: Final = (
    Field("device", "string"),
    Field("windowStartMs", "long"),
    Field("windowEndMs", "long"),
    Field("windowCount", "long"),
    Field("windowLate", "bool"),
    *(Field("agg" + name.capitalize(), "double") for name in _REDUCERS),
    Field("aggCount", "long"),
    Field("aggOther", "string"),
)


def _fields(is_avro: bool) -> tuple[Field, ...]:
    return (
        Field("tags", "string"),
        *(Field(name, "string", not is_avro) for name in ("signalId", "signalName", "adapter", "instance")),
        *((Field("value", "scalar"),) if is_avro else _PARQUET_VALUE),
        Field("valueType", "string", False),
        *(Field(name, "string", not is_avro) for name in ("quality", "qualityRaw", "sourceTs", "serverTs")),
        Field("tsMs", "long", False),
        Field("offset", "long", False),
    )


class SampleRows:
    def __init__(self, is_avro: bool, extra_columns: bool) -> None:
        self._is_avro = is_avro
        self._absent: str | None = "" if is_avro else None
        self._extra_columns = extra_columns
        self._unmapped = RawRows(extra_columns, "_unmapped")
        fields = _fields(is_avro) + (_EXTRAS if extra_columns else ())
        self.tables = [Table("SignalSample", fields), *self._unmapped.tables]

    def shape(self, record: Record) -> tuple[int, list[Row]]:
        try:
            item = payloads.decode(record.topic, record.received_ms, record.payload)
        except Unprocessable:
            return 1, self._unmapped.shape(record)[1]
        samples = item.samples()
        if samples is None or not all(isinstance(sample, dict) for sample in samples):
            return 1, self._unmapped.shape(record)[1]
        signal, source = _object(item.body, "signal"), _object(item.body, "device")
        tags, signal_id = item.envelope.get("tags"), signal.get("id")
        head: Row = [
            as_text(tags) if tags else None,
            self._absent if signal_id is None else as_text(signal_id),
            self._text(signal, "name"),
            self._text(source, "adapter"),
            self._text(source, "instance"),
        ]
        tail: Row = [record.received_ms, record.offset]
        if self._extra_columns:
            tail += _extras(item)
        return 0, [head + self._sample(sample) + tail for sample in samples]

    def _sample(self, sample: dict[str, Any]) -> Row:
        slot, kind, value = _typed(sample.get("value"))
        cells: Row = [value]
        if not self._is_avro:
            cells = [None, None, None, None]
            cells[slot] = value
        cells += [kind, self._text(sample, "quality"), self._text(sample, "qualityRaw")]
        cells += [self._time(sample, "sourceTs", "sourceTsMs"), self._time(sample, "serverTs", "serverTsMs")]
        return cells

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
    return [*cells, *doubles, count, as_text(other) if other else None]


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
