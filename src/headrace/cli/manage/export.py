"""Exports history of any length, which the server sends as one stream."""

import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, Final

from headrace.cli.exits import EXIT_FAILED, fail
from headrace.cli.manage.client import ApiClient, part
from headrace.cli.manage.output import console, note

_READ_BYTES: Final = 1 << 18
_LABELS: Final = ["entity", "attribute", "quality", "datasetId"]


def export(client: ApiClient, parameters: dict[str, Any], file_format: str, output: Path | None) -> None:
    def write(file: BinaryIO) -> int:
        count, sent_format = 0, "arrow" if file_format == "parquet" else file_format
        with client.download("/twins/history/export", **parameters, format=sent_format) as body:
            resolution = getattr(body, "headers", {}).get("Headrace-Resolution", "raw")
            if resolution != "raw":
                note(f"Some of this range is kept only at a resolution of {resolution}.")
            for count in _COPIERS[file_format](body, file):
                status.update(f"Exporting: {count:,} rows")
        if not count:
            for entity in parameters["entity"]:  # a mistyped id must not pass for an empty history
                client.get(f"/twins/entities/{part(entity)}")
        return count

    status = console(stderr=True).status("Exporting")
    if output is None:
        count = write(sys.stdout.buffer)
    else:
        with status:
            count = _write_file(output, write)
    if output is not None or not count:
        note(f"Wrote {count:,} rows to {output}." if output else "No history matches.")


def _write_file(path: Path, write: Callable[[BinaryIO], int]) -> int:
    """A file that is there stays as it is until the new one is whole."""
    is_device = path.exists() and not path.is_file()
    draft = path if is_device else path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        with draft.open("wb") as file:
            count = write(file)
        if not is_device:
            draft.replace(path)
        return count
    except OSError as error:
        fail(f"cannot write {path}: {error.strerror or error}", EXIT_FAILED)
    finally:
        if not is_device and draft.exists():
            draft.unlink()


def _copy_csv(body: BinaryIO, file: BinaryIO) -> Iterator[int]:
    """Yields the count of rows so far, as do the next two."""
    lines, is_quoted = 0, 0
    while data := body.read(_READ_BYTES):
        file.write(data)
        pieces = data.split(b'"')
        lines += sum(piece.count(b"\n") for piece in pieces[is_quoted::2])
        is_quoted = (is_quoted + len(pieces) - 1) % 2
        yield max(lines - 1, 0)


def _copy_json(body: BinaryIO, file: BinaryIO) -> Iterator[int]:
    lines = 0  # each row has one, and so has each bracket
    while data := body.read(_READ_BYTES):
        file.write(data)
        lines += data.count(b"\n")
        yield max(lines - 2, 0)


def _copy_to_parquet(body: BinaryIO, file: BinaryIO) -> Iterator[int]:
    import pyarrow as arrow
    import pyarrow.parquet as parquet

    batches, count = arrow.ipc.open_stream(body), 0
    with parquet.ParquetWriter(
        file,
        batches.schema,
        compression="zstd",
        use_dictionary=_LABELS,
        write_statistics=[name for name in batches.schema.names if name not in (*_LABELS, "text")],
        # Without it labels are read back as plain text, and times in UTC.
        store_schema=batches.schema.field("time").type.tz != "UTC",
    ) as writer:
        for batch in batches:
            writer.write_batch(batch)
            yield (count := count + len(batch))


def _copy_arrow(body: BinaryIO, file: BinaryIO) -> Iterator[int]:
    import pyarrow as arrow

    batches, count = arrow.ipc.open_stream(body), 0
    with arrow.ipc.new_stream(file, batches.schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
            yield (count := count + len(batch))


_COPIERS: Final = {"csv": _copy_csv, "json": _copy_json, "parquet": _copy_to_parquet, "arrow": _copy_arrow}
