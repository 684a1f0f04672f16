"""The files of one run of offsets in one folder. All of this blocks, and so runs in the sink's thread."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from headrace.core.imports import import_here
from headrace.sinks.config import FileSink
from headrace.sinks.files.tables import Row, TableSchema, TableWriter


class PartFiles:
    """A file for each table that gets rows, under a hidden name until it is revealed."""

    def __init__(self, config: FileSink, tables: list[TableSchema], paths: list[Path]) -> None:
        self.paths = paths
        self._config = config
        self._tables = tables
        self.written: list[Path] = []  # the final paths of the files that are sealed
        self._open: dict[int, tuple[BinaryIO, TableWriter]] = {}

    def write(self, rows_by_table: list[list[Row]]) -> int:
        """Returns the size of the largest file."""
        for index, rows in enumerate(rows_by_table):
            if rows:
                (self._open.get(index) or self._create(index))[1].write(rows)
        return max((file.tell() for file, _ in self._open.values()), default=0)

    def seal(self) -> None:
        """Complete the files and sync them."""
        for file, writer in self._open.values():
            writer.finish()
            file.flush()
            os.fsync(file.fileno())
            file.close()
        self.written = [self.paths[index] for index in self._open]
        self._open.clear()
        _sync_folders(self.written)

    def abandon(self) -> None:
        for file, writer in self._open.values():
            with contextlib.suppress(OSError, ValueError), file:
                writer.finish()
        self._open.clear()

    def _create(self, index: int) -> tuple[BinaryIO, TableWriter]:
        path = _in_progress(self.paths[index])
        _make_folder(path.parent)
        with contextlib.ExitStack() as on_failure:
            file = on_failure.enter_context(path.open("wb"))
            self._open[index] = file, self._writer(file, self._tables[index])
            on_failure.pop_all()
        return self._open[index]

    def _writer(self, file: BinaryIO, table: TableSchema) -> TableWriter:
        if self._config.format == "avro":
            from headrace.sinks.files.avro import AvroWriter

            return AvroWriter(file, table, self._config.compression)
        import_here("pyarrow.parquet")
        from headrace.sinks.files.parquet import ParquetWriter

        return ParquetWriter(file, table, self._config.compression)


def _make_folder(folder: Path) -> None:
    """Creates a folder and syncs its parents, so that it survives a power cut."""
    missing = [each for each in (folder, *folder.parents) if not each.is_dir()]
    folder.mkdir(parents=True, exist_ok=True)
    _sync_folders(missing)


def reveal(paths: list[Path]) -> None:
    """Renames sealed files to their final names. One that was renamed earlier may have been moved away."""
    hidden = [path for path in paths if _in_progress(path).exists()]
    for path in hidden:
        _in_progress(path).rename(path)
    _sync_folders(path for path in paths if path.parent.is_dir())


def discard(paths: list[Path]) -> None:
    delete([_in_progress(path) for path in paths])


def delete(paths: list[Path]) -> None:
    for path in paths:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            path.unlink()


def _in_progress(path: Path) -> Path:
    """The dot hides it from pandas, Spark and Athena, which read every other file in a folder."""
    return path.with_name(f".{path.name}.inprogress")


def _sync_folders(entries: Iterable[Path]) -> None:
    for folder in {entry.parent for entry in entries}:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
