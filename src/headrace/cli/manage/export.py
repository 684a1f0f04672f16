"""Exports history of any length: one answer holds only so many rows, so it is fetched a span at a time."""

import contextlib
import csv
import json
import os
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Final, NamedTuple, TextIO

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from headrace.cli.exits import EXIT_BAD_INPUT, EXIT_FAILED, fail
from headrace.cli.manage.client import Client, part
from headrace.cli.manage.output import console, note
from headrace.core.settings import duration_ms
from headrace.core.spreadsheets import csv_cell

Row = dict[str, Any]

ROWS_PER_REQUEST: Final = 50_000
_PARTS_PER_SURVEY: Final = 16
_EXACT_FLOAT_MAX: Final = 2**53
_EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)


class _Span(NamedTuple):
    start: str | None
    end: str | None
    rows: int  # at most


def export(
    client: Client,
    selection: dict[str, Any],
    bucket: str | None,
    functions: str | None,
    file_format: str,
    output: Path | None,
) -> None:
    try:
        bucket_ms = duration_ms(bucket) if bucket else None
    except ValueError as error:
        fail(f"--bucket: {error}", EXIT_BAD_INPUT)
    whole = _Span(_fixed(selection["from"]), _fixed(selection["to"]), 0)
    screen, count = console(stderr=True), 0
    with screen.status("Looking through the history"):
        spans = _spans(client, selection, whole, bucket_ms)
    if not any(span.rows for span in spans):
        for entity in selection["entity"]:  # a mistyped id must not pass for an empty history
            client.get(f"/twins/entities/{part(entity)}")
    columns = BarColumn(), MofNCompleteColumn(), TextColumn("parts"), TimeRemainingColumn()
    is_hidden = not screen.is_terminal or (output is None and sys.stdout.isatty())
    progress = Progress(*columns, console=screen, disable=is_hidden, transient=True, redirect_stdout=False)

    def batches() -> Iterator[list[Row]]:
        nonlocal count
        for span in progress.track(spans):
            rows = _history(client, selection, span, bucket=bucket, fn=functions)
            count += len(rows)
            yield rows

    cells = (
        list(dict.fromkeys(name.strip() for name in (functions or "avg").split(",")))
        if bucket
        else ["quality"]
    )
    names = ["time", "entity", "attribute", "value", *cells, "datasetId"]
    with progress:
        if output is None:
            _write_text(sys.stdout, file_format, names, batches())
        else:
            _write_file(output, file_format, names, batches())
    if output is not None or not count:
        note(f"Wrote {count:,} rows to {output}." if output else "No history matches.")


def _fixed(moment: str | None) -> str | None:
    """`now-1h` would move between one request and the next."""
    with contextlib.suppress(ValueError):  # the server names the fault
        if moment is not None and (moment == "now" or moment.startswith("now-")):
            return str(time.time_ns() // 1_000_000 - duration_ms(moment[4:] or "0s"))
    return moment


def _history(client: Client, selection: dict[str, Any], span: _Span, **params: Any) -> list[Row]:
    rows: list[Row] = client.get(
        "/twins/history", **selection | {"from": span.start, "to": span.end} | params
    )
    return rows


def _spans(client: Client, selection: dict[str, Any], whole: _Span, bucket_ms: int | None) -> list[_Span]:
    """Cuts `whole` at the edges of buckets, by counting what lies where."""
    survey = _history(client, selection, whole, points=_PARTS_PER_SURVEY, fn="count")
    series = {(row["entity"], row["attribute"], row["datasetId"]) for row in survey}
    times = [(datetime.fromisoformat(row["time"]) - _EPOCH) // timedelta(milliseconds=1) for row in survey]
    samples: Counter[int] = Counter()
    start = 0
    for row, time_ms in zip(survey, times, strict=True):
        edge = time_ms + -time_ms % (bucket_ms or 1)  # rounded up, or it might precede the whole
        if not samples or edge <= times[-1]:
            start = edge
        samples[start] += row.get("count", 1)
    starts = sorted(samples)
    if samples.total() <= ROWS_PER_REQUEST or len(starts) == 1:
        return [whole._replace(rows=samples.total())]
    edges = [whole.start, *map(str, starts[1:]), whole.end]
    spans: list[_Span] = []
    for index, start in enumerate(starts):
        rows = samples[start]
        if bucket_ms and index + 1 < len(starts):
            rows = min(rows, len(series) * ((starts[index + 1] - start) // bucket_ms + 1))
        span = _Span(edges[index], edges[index + 1], rows)
        if rows > ROWS_PER_REQUEST:
            spans += _spans(client, selection, span, bucket_ms)
        elif spans and spans[-1].rows + rows <= ROWS_PER_REQUEST:
            spans[-1] = _Span(spans[-1].start, span.end, spans[-1].rows + rows)
        else:
            spans.append(span)
    return spans


def _write_file(path: Path, file_format: str, names: list[str], batches: Iterable[list[Row]]) -> None:
    """A file that is there stays as it is until the new one is whole."""
    is_device = path.exists() and not path.is_file()
    draft = path if is_device else path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        if file_format == "parquet":
            _write_parquet(draft, names, batches)
        else:
            with draft.open("w", encoding="utf-8", newline="") as file:
                _write_text(file, file_format, names, batches)
        if not is_device:
            draft.replace(path)
    except OSError as error:
        fail(f"cannot write {path}: {error.strerror or error}", EXIT_FAILED)
    finally:
        if not is_device and draft.exists():
            draft.unlink()


def _write_text(file: TextIO, file_format: str, names: list[str], batches: Iterable[list[Row]]) -> None:
    rows = (row | {"time": _in_microseconds(row["time"])} for batch in batches for row in batch)
    if file_format == "csv":
        writer = csv.writer(file, lineterminator="\r\n")
        writer.writerow(names)
        writer.writerows([csv_cell(row[name]) for name in names] for row in rows)
    else:
        file.write("[")
        file.writelines(f"{',' if index else ''}\n{json.dumps(row)}" for index, row in enumerate(rows))
        file.write("\n]\n")


def _in_microseconds(text: str) -> str:
    """Each answer has one spelling of its times, but two answers may differ."""
    return text[:-1].ljust(len("2024-05-01T12:00:00.000000"), "0") + "Z"


def _write_parquet(path: Path, names: list[str], batches: Iterable[list[Row]]) -> None:
    """A column has one type, so a value that is no number, or too long for a double, goes into `text`."""
    import pyarrow as arrow
    import pyarrow.parquet as parquet

    def is_number(value: Any) -> bool:
        return isinstance(value, float) or (type(value) is int and abs(value) <= _EXACT_FLOAT_MAX)

    def as_text(value: Any) -> str | None:
        return value if value is None or isinstance(value, str) else json.dumps(value)

    kinds = dict.fromkeys(("entity", "attribute", "quality", "datasetId", "text"), arrow.string())
    kinds |= {"time": arrow.timestamp("us", "UTC"), "count": arrow.int64()}
    schema = arrow.schema([(name, kinds.get(name, arrow.float64())) for name in [*names, "text"]])
    with parquet.ParquetWriter(path, schema, compression="zstd") as writer:
        for rows in batches:
            columns = {"text": [None if is_number(row["value"]) else as_text(row["value"]) for row in rows]}
            for name in names:
                values = [row[name] for row in rows]
                if name not in kinds:
                    values = [value if is_number(value) else None for value in values]
                columns[name] = list(map(as_text, values)) if name == "quality" else values
            writer.write_table(arrow.table(columns).select(schema.names).cast(schema))
