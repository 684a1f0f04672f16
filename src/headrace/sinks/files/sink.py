"""Each record reaches exactly one visible file, whenever the server is killed.

1. The names of a part are committed, and only then are its files made, as `.inprogress`.
2. The files are completed and synced.
3. One commit moves the cursor past their records and marks the part as sealed.
4. The files get their final names.

After a crash, an unsealed part is deleted and its records are read again; a sealed one is renamed.
"""

import asyncio
import math
import os
import time
from datetime import UTC, datetime
from pathlib import Path

from headrace.core.waiting import on_disk
from headrace.sinks.config import PARTITION_FIELDS, FileSink, StreamConfig
from headrace.sinks.files import part
from headrace.sinks.files.declared_rows import DeclaredRows
from headrace.sinks.files.ledger import Entry, Ledger
from headrace.sinks.files.part import Part
from headrace.sinks.files.raw_rows import RawRows
from headrace.sinks.files.sample_rows import SampleRows
from headrace.sinks.files.tables import Layout, Row
from headrace.sinks.record import Record, SinkError, Unwritable
from headrace.sinks.sink import Sink

# A Parquet writer holds some 30 KiB for each row group until its footer is written.
_BATCHES_PER_FILE_MAX = 2000


async def finish_leftovers(ledger: Ledger, sink: str) -> None:
    """Complete or undo what a crash or a failure interrupted. Raises `OSError`."""
    for entry in ledger.unfinished(sink):
        if entry.is_sealed:
            await asyncio.to_thread(part.reveal, entry.paths)
            ledger.revealed(entry.number)
        else:
            await asyncio.to_thread(part.discard, entry.paths)
            ledger.forget(entry.number)


class FilesSink(Sink):
    def __init__(self, config: StreamConfig, files: FileSink, data_folder: Path, ledger: Ledger) -> None:
        super().__init__(config)
        self.folder = (data_folder / files.dir).absolute()
        self._files = files
        self._ledger = ledger
        self._layout = _layout(files)
        nearest = next(each for each in (self.folder, *self.folder.parents) if os.path.exists(each))
        if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
            raise ValueError(f"{nearest} is no folder that the server may write to; change sink.dir")

    async def _deliver(self) -> None:
        await finish_leftovers(self._ledger, self.config.name)
        await self._delete_oldest()
        while await self.feed.wait():
            await self._require_room()
            await self._write_part()
            await finish_leftovers(self._ledger, self.config.name)
            await self._delete_oldest()
            self._succeeded()

    async def _write_part(self) -> None:
        number = self._ledger.next_number()
        files = Part(self._files, self._layout.tables, self._paths(number))
        self._ledger.opened(self.config.name, number, files.paths, self.feed.position)
        await on_disk(self.feed.gate)
        try:
            records = await self._fill(files)
            written = await self._in_thread(files.seal)
        except Exception:
            await self._in_thread(files.abandon)
            raise
        if written:
            self._ledger.sealed(number, written, self.feed.position)
        self.feed.commit(self.feed.position)
        await on_disk(self.feed.gate)
        self.delivered += records

    async def _fill(self, files: Part) -> int:
        """Write until the part is due to close. Returns the number of records."""
        deadline = time.monotonic() + min(self._files.roll_every_secs or math.inf, self.feed.patience_s)
        records = 0
        for _ in range(_BATCHES_PER_FILE_MAX):
            batch = await self.feed.take(deadline)
            rows_by_table, count = await self._shape(batch)
            size = await self._in_thread(files.write, rows_by_table)
            records += count
            is_due = size >= self._files.max_file_bytes or time.monotonic() >= deadline
            if is_due or not batch or self.feed.needs_commit:
                break
        return records

    async def _shape(self, batch: list[Record]) -> tuple[list[list[Row]], int]:
        rows_by_table: list[list[Row]] = [[] for _ in self._layout.tables]
        count = 0
        async for outcomes in self._convert(batch, self._layout.shape):
            for record, shaped in outcomes:
                if isinstance(shaped, Unwritable):
                    self.feed.set_aside(record, str(shaped))
                else:
                    rows_by_table[shaped[0]] += shaped[1]
                    count += 1
        return rows_by_table, count

    def _paths(self, number: int) -> list[Path]:
        now_ms = self.feed.gate.clock.now_ms()
        now = datetime.fromtimestamp(now_ms / 1000, UTC)
        partition = self._files.partition_by
        for name, pattern in PARTITION_FIELDS.items():
            partition = partition.replace(f"{{{name}}}", now.strftime(pattern))
        names = (
            f"part-{now_ms}-{number}{table.suffix}.{self._files.format}" for table in self._layout.tables
        )
        return [self.folder / partition / name for name in names]

    async def _require_room(self) -> None:
        limit = self._files.max_files
        if limit and self._files.on_full == "stop" and _file_count(await self._kept()) >= limit:
            raise SinkError(f"{self.folder} holds its maxFiles of {limit}; move some away")

    async def _delete_oldest(self) -> None:
        if not self._files.max_files or self._files.on_full != "dropOldest":
            return
        kept = await self._kept()
        excess = _file_count(kept) - self._files.max_files
        for entry in kept[:-1]:
            if excess <= 0:
                break
            await self._in_thread(part.delete, entry.paths)
            self._ledger.forget(entry.number)
            excess -= len(entry.paths)

    async def _kept(self) -> list[Entry]:
        """The files that this sink has ever written to its folder, and that are still there."""
        entries = await self._in_thread(_existing, self._ledger.finished(self.config.name))
        for entry in entries:
            if not entry.paths:
                self._ledger.forget(entry.number)
        return [entry for entry in entries if entry.paths and entry.paths[0].is_relative_to(self.folder)]


def _layout(files: FileSink) -> Layout:
    if files.mode == "raw":
        return RawRows(files.extra_columns)
    if files.rows is not None:
        return DeclaredRows(files.rows)
    return SampleRows(files.format == "avro", files.extra_columns)


def _existing(entries: list[Entry]) -> list[Entry]:
    return [entry._replace(paths=[path for path in entry.paths if path.exists()]) for entry in entries]


def _file_count(entries: list[Entry]) -> int:
    return sum(len(entry.paths) for entry in entries)
