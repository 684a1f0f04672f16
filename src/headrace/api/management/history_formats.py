"""Tables of history as JSON, CSV and Arrow. It runs in threads."""

import csv
import io
from collections.abc import Iterator
from functools import cache
from typing import Any, Final

import msgspec
import numpy as np

from headrace.core.spreadsheets import csv_cell
from headrace.twins.history.columns import EXACT_INTEGER_MAX, INTEGER, Array, Columns
from headrace.twins.history.rows import Table
from headrace.twins.history.traits import quality_in
from headrace.twins.model.shapes import unpack

_EARLIEST_US: Final = int(np.datetime64("0001-01-01", "us").astype(np.int64))  # a bucket may start before it
_ROWS_PER_PART: Final = 4096
_encoder: Final = msgspec.json.Encoder()


class TextFormat:
    """An answer is `start`, then the `parts` of each table, and then `end`."""

    def __init__(self, functions: list[str] | None, is_csv: bool, time_unit: Any = "us") -> None:
        """`functions` name the results of buckets, and are None for samples."""
        self._names = ("time", "entity", "attribute", "value", *(functions or ["quality"]), "datasetId")
        self._is_csv = is_csv
        self._time_unit = time_unit
        self._has_rows = False

    def start(self) -> bytes:
        return ",".join(self._names).encode() + b"\r\n" if self._is_csv else b"["

    def parts(self, table: Table) -> Iterator[bytes]:
        for start in range(0, len(table.times), _ROWS_PER_PART):
            columns = self._columns(table, slice(start, start + _ROWS_PER_PART))
            if self._is_csv:
                text = io.StringIO()
                csv.writer(text).writerows(
                    zip(columns[0], *(map(csv_cell, each) for each in columns[1:]), strict=True)
                )
                yield text.getvalue().encode()
            else:
                lines = _encoder.encode_lines(list(map(_row_type(self._names), *columns)))
                yield (b",\n" if self._has_rows else b"\n") + lines[:-1].replace(b"\n", b",\n")
            self._has_rows = True

    def end(self) -> bytes:
        return b"" if self._is_csv else b"\n]\n"

    def _columns(self, table: Table, rows: slice) -> list[Any]:
        moments = np.maximum(table.times[rows], _EARLIEST_US).view("datetime64[us]")
        times = np.datetime_as_string(moments, self._time_unit, "UTC").tolist()
        entities, attributes, datasets = zip(
            *map(table.labels.__getitem__, table.series[rows].tolist()), strict=True
        )
        if table.period is None:
            samples = table.samples[rows]
            values = samples.values() if samples.objects is None else list(map(unpack, samples.values()))
            cells = [values, list(map(_qualities(samples).__getitem__, samples.shape_indexes.tolist()))]
        else:
            results = [each[rows] for each in table.results.values()]
            cells = [results[0], *results]
        return [times, entities, attributes, *cells, datasets]


class ArrowFormat:
    """An IPC stream. A column has one type, so a value that a double does not hold goes into `text`."""

    def __init__(self, functions: list[str] | None) -> None:
        import pyarrow as arrow  # it takes 40 MiB

        label = arrow.dictionary(arrow.int32(), arrow.string())
        cells = [(name, arrow.int64() if name == "count" else arrow.float64()) for name in functions or ()]
        self._arrow = arrow
        self._schema = arrow.schema(
            [
                *(("time", arrow.timestamp("us", "UTC")), ("entity", label), ("attribute", label)),
                ("value", arrow.float64()),
                *(cells or [("quality", label)]),
                *(("datasetId", label), ("text", arrow.string())),
            ]
        )
        self._written = io.BytesIO()
        self._writer = arrow.ipc.new_stream(self._written, self._schema)

    def start(self) -> bytes:
        return b""

    def parts(self, table: Table) -> Iterator[bytes]:
        if not len(table.times):
            return
        series = table.series.astype(np.int32)
        entities, attributes, datasets = (
            self._labels(series, each) for each in zip(*table.labels, strict=True)
        )
        if table.period is None:
            samples = table.samples
            is_number, texts = samples.kinds <= INTEGER, self._arrow.nulls(len(samples), self._arrow.string())
            values = self._arrow.array(samples.numbers)
            if not is_number.all():
                values, texts = _numbers_and_texts(list(map(unpack, samples.values())))
            qualities = [_as_text(quality) for quality in _qualities(samples)]
            cells = [self._labels(samples.shape_indexes.astype(np.int32), qualities)]
        else:
            values, texts = _numbers_and_texts(next(iter(table.results.values())))
            cells = [_numbers_and_texts(results)[0] for results in table.results.values()]
        times = np.maximum(table.times, _EARLIEST_US)
        self._writer.write_batch(
            self._arrow.record_batch(
                [times, entities, attributes, values, *cells, datasets, texts], schema=self._schema
            )
        )
        yield self._taken()

    def end(self) -> bytes:
        self._writer.close()
        return self._taken()

    def _labels(self, indexes: Array, labels: Any) -> Any:
        """A dictionary column, in which each row has the label at its index."""
        return self._arrow.array(labels, self._arrow.string()).dictionary_encode().take(indexes)

    def _taken(self) -> bytes:
        data = self._written.getvalue()
        self._written.seek(0)
        self._written.truncate()
        return data


def whole_answer(table: Table, functions: list[str], is_csv: bool) -> bytes:
    # One spelling throughout, since pandas takes the format of a column from its first row.
    unit = "us" if (table.times % 1000).any() else "ms"
    text = TextFormat(None if table.period is None else functions, is_csv, unit)
    return b"".join([text.start(), *text.parts(table), text.end()])


@cache
def _row_type(names: tuple[str, ...]) -> Any:
    return msgspec.defstruct("Row", names, gc=False)


def _qualities(samples: Columns) -> list[object]:
    return [quality_in(msgspec.json.decode(shape)) for shape in samples.shapes]


def _numbers_and_texts(values: list[Any]) -> tuple[list[Any], list[str | None]]:
    fits = [type(each) is float or (type(each) is int and abs(each) <= EXACT_INTEGER_MAX) for each in values]
    numbers = [value if is_number else None for value, is_number in zip(values, fits, strict=True)]
    return numbers, [
        None if is_number else _as_text(value) for value, is_number in zip(values, fits, strict=True)
    ]


def _as_text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else _encoder.encode(value).decode()
