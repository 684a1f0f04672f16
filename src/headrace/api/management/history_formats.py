"""Tables of history as JSON, CSV and Arrow. It runs in threads."""

import csv
import io
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, Final
from zoneinfo import ZoneInfo

import msgspec
import numpy as np

from headrace.core.calendars import utc_offset_us
from headrace.core.imports import import_here
from headrace.core.spreadsheets import csv_cell
from headrace.twins.history.cells import Cells
from headrace.twins.history.columns import EXACT_INTEGER_MAX, INTEGER, Array, Columns, run_lengths, run_starts
from headrace.twins.history.report_plan import ReportPlan
from headrace.twins.history.rows import ReportTable
from headrace.twins.history.traits import quality_in
from headrace.twins.model.shapes import unpack

_EARLIEST_US: Final = int(np.datetime64("0001-01-01", "us").astype(np.int64))  # a bucket may start before it
_MINUTE_US: Final = 60_000_000
_CELLS_PER_PART: Final = 8192  # each part takes a loop turn, so a busy loop slows an export down
_encoder: Final = msgspec.json.Encoder()


class TextFormat:
    """An answer is `start`, then the `parts` of each table, and then `end`."""

    def __init__(self, plan: ReportPlan, is_csv: bool, time_unit: Any) -> None:
        self._report = report = plan.report
        if report.is_wide:
            self._names = ("time", *(column.name for column in plan.columns))
        else:
            results = ["quality"] if report.calendar is None else report.names
            self._names = ("time", "entity", "attribute", "value", *results, "datasetId")
        self._is_csv = is_csv
        self._time_unit = time_unit
        self._has_rows = False

    def start(self) -> bytes:
        return _csv([map(csv_cell, self._names)]) if self._is_csv else b"["

    def parts(self, table: ReportTable) -> Iterator[bytes]:
        count = max(_CELLS_PER_PART // len(self._names), 1)
        for start in range(0, len(table.times), count):
            columns = self._columns(table, slice(start, start + count))
            if self._is_csv:
                yield _csv(zip(columns[0], *(map(csv_cell, each) for each in columns[1:]), strict=True))
            else:
                if self._report.is_wide:
                    rows = [dict(zip(self._names, row, strict=True)) for row in zip(*columns, strict=True)]
                else:
                    rows = list(map(_row_type(self._names), *columns))
                lines = _encoder.encode_lines(rows)
                yield (b",\n" if self._has_rows else b"\n") + lines[:-1].replace(b"\n", b",\n")
            self._has_rows = True

    def end(self) -> bytes:
        return b"" if self._is_csv else b"\n]\n"

    def _columns(self, table: ReportTable, rows: slice) -> list[Any]:
        times = _spelt(np.maximum(table.times[rows], _EARLIEST_US), self._time_unit, self._report.zone)
        results = [each.at(rows).values() for each in table.cells.values()]
        if self._report.is_wide:
            return [times, *results]
        entities, attributes, datasets = zip(
            *map(table.labels.__getitem__, table.series[rows].tolist()), strict=True
        )
        if self._report.calendar is None:
            samples = table.samples[rows]
            values = samples.values() if samples.objects is None else list(map(unpack, samples.values()))
            cells = [values, list(map(_qualities(samples).__getitem__, samples.shape_indexes.tolist()))]
        else:
            cells = [results[0], *results]
        return [times, entities, attributes, *cells, datasets]


class ArrowFormat:
    """An IPC stream. A column has one type, so a value that a double does not hold goes into `text`."""

    def __init__(self, plan: ReportPlan) -> None:
        import_here("pyarrow")  # it takes 25 MiB
        import pyarrow as arrow

        from headrace.core import arrow_arrays

        self._arrow, self._arrays = arrow, arrow_arrays
        self._report = report = plan.report

        def type_of(function: str, is_text: bool) -> Any:
            is_count = function == "count" and report.combine != "avg"
            return arrow.string() if is_text else arrow.int64() if is_count else arrow.float64()

        label = arrow.dictionary(arrow.int32(), arrow.string())
        fields = [("time", arrow.timestamp("us", report.zone.key if report.zone else "UTC"))]
        if report.is_wide:
            fields += [(each.name, type_of(each.function, each.is_text)) for each in plan.columns]
        else:
            has_objects = report.functions.state is None
            cells = [(n, type_of(n, n == "timeInState" and has_objects)) for n in report.names]
            fields += [("entity", label), ("attribute", label), ("value", arrow.float64())]
            fields += [("quality", label)] if report.calendar is None else cells
            fields += [("datasetId", label), ("text", arrow.string())]
        self._schema = arrow.schema(fields)
        self._written = io.BytesIO()
        self._writer = arrow.ipc.new_stream(self._written, self._schema)

    def start(self) -> bytes:
        return b""

    def parts(self, table: ReportTable) -> Iterator[bytes]:
        if not len(table.times):
            return
        if self._report.is_wide:
            columns = list(map(self._typed, table.cells.values(), self._schema.types[1:]))
        else:
            columns = self._long_columns(table)
        times = self._arrays.fixed_width(self._schema.types[0], np.maximum(table.times, _EARLIEST_US))
        self._writer.write_batch(self._arrow.record_batch([times, *columns], schema=self._schema))
        yield self._taken()

    def end(self) -> bytes:
        self._writer.close()
        return self._taken()

    def _long_columns(self, table: ReportTable) -> list[Any]:
        series = table.series
        entities, attributes, datasets = (
            self._arrays.labelled(series, each) for each in zip(*table.labels, strict=True)
        )
        texts = self._arrow.nulls(len(series), self._arrow.string())
        if self._report.calendar is None:
            samples = table.samples
            values = self._arrays.fixed_width(self._arrow.float64(), samples.numbers)
            if not (samples.kinds <= INTEGER).all():
                values, texts = self._numbers_and_texts(list(map(unpack, samples.values())))
            qualities = [_as_text(quality) for quality in _qualities(samples)]
            cells = [self._arrays.labelled(samples.shape_indexes, qualities)]
        else:
            first = next(iter(table.cells.values()))
            values = self._typed(first, self._arrow.float64())
            if first.objects is not None:
                values, texts = self._numbers_and_texts(first.values())
            cells = list(map(self._typed, table.cells.values(), self._schema.types[4:]))
        return [entities, attributes, values, *cells, datasets, texts]

    def _typed(self, cells: Cells, kind: Any) -> Any:
        if kind == self._arrow.string():
            return self._arrays.strings(list(map(_as_text, cells.values())))
        is_valid = np.isfinite(cells.numbers)
        numbers = np.where(is_valid, cells.numbers, 0).astype(
            np.int64 if kind == self._arrow.int64() else np.float64
        )
        return self._arrays.fixed_width(kind, numbers, is_valid)

    def _numbers_and_texts(self, values: list[Any]) -> tuple[Any, Any]:
        fits = [
            type(each) is float or (type(each) is int and abs(each) <= EXACT_INTEGER_MAX) for each in values
        ]
        pairs = list(zip(values, fits, strict=True))
        numbers = np.array([value if is_number else 0 for value, is_number in pairs], np.float64)
        texts = [None if is_number else _as_text(value) for value, is_number in pairs]
        return self._arrays.fixed_width(self._arrow.float64(), numbers, np.array(fits)), self._arrays.strings(
            texts
        )

    def _taken(self) -> bytes:
        data = self._written.getvalue()
        self._written.seek(0)
        self._written.truncate()
        return data


def format_for(plan: ReportPlan, name: str, time_unit: str = "us") -> TextFormat | ArrowFormat:
    return ArrowFormat(plan) if name == "arrow" else TextFormat(plan, name == "csv", time_unit)


def whole_answer(table: ReportTable, format_name: str) -> bytes:
    # One spelling throughout, since pandas takes the format of a column from its first row.
    writer = format_for(table.plan, format_name, "us" if (table.times % 1000).any() else "ms")
    return b"".join([writer.start(), *writer.parts(table), writer.end()])


def _spelt(times: Array, unit: Any, zone: ZoneInfo | None) -> list[str]:
    """RFC 3339, with the zone's offset. Clocks change only at whole minutes, and `times` are in order."""
    if zone is None:
        return list(np.datetime_as_string(times.view("datetime64[us]"), unit, "UTC").tolist())
    starts = run_starts(times // _MINUTE_US)
    minutes = [utc_offset_us(zone, time) // _MINUTE_US for time in times[starts].tolist()]
    offsets = np.repeat(minutes, run_lengths(starts, len(times)))
    suffixes = {m: f"{'-' if m < 0 else '+'}{abs(m) // 60:02d}:{abs(m) % 60:02d}" for m in set(minutes)}
    walls = np.datetime_as_string((times + offsets * _MINUTE_US).view("datetime64[us]"), unit).tolist()
    return [wall + suffixes[offset] for wall, offset in zip(walls, offsets.tolist(), strict=True)]


def _csv(rows: Any) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()


@lru_cache(maxsize=64)
def _row_type(names: tuple[str, ...]) -> Any:
    """A name such as `p99.9` is no identifier."""
    fields = {f"field{index}": name for index, name in enumerate(names)}
    return msgspec.defstruct("Row", list(fields), rename=fields, gc=False)


def _qualities(samples: Columns) -> list[object]:
    return [quality_in(msgspec.json.decode(shape)) for shape in samples.shapes]


def _as_text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else _encoder.encode(value).decode()
