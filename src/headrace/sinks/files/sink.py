"""Each record reaches exactly one visible file, whenever the server is killed.

1. The names of a part are committed, and only then are its files made, as `.inprogress`.
2. The files are completed and synced.
3. One commit moves the cursor past their records and marks as sealed all the parts that hold them.
4. The files get their final names.

A run of records has a part for each folder that it reaches. Only so many are open at once: step 2 comes early
for the one that was written longest ago, and a later row for its folder begins another part.

After a crash, an unsealed part is deleted and its records are read again; a sealed one is renamed.
"""

import asyncio
import functools
import math
import os
import shutil
import time
from pathlib import Path

from headrace.core.waiting import on_disk
from headrace.sinks.config import FileSink, StreamConfig
from headrace.sinks.files import part
from headrace.sinks.files.declared_rows import DeclaredRows
from headrace.sinks.files.manifest import ManifestEntry, SinkManifest
from headrace.sinks.files.part import PartFiles
from headrace.sinks.files.partitions import HOUR_US, has_time_field, subfolder
from headrace.sinks.files.raw_rows import RawRows
from headrace.sinks.files.sample_rows import SampleRows
from headrace.sinks.files.tables import Row, RowLayout
from headrace.sinks.record import SinkError, SinkRecord, Unwritable
from headrace.sinks.sink import Sink

# With less than this, the archive may share the full disk of the store, which must not run out.
_FREE_BYTES_MIN = 128 << 20
# A Parquet writer holds some 30 KiB for each row group until its footer is written.
_BATCHES_PER_FILE_MAX = 2000
_OPEN_PARTS_MAX = 16
_PARTS_PER_RUN_MAX = 256  # checked after each batch

_RowsByFolder = dict[str, list[list[Row]]]  # and then by table


class _PartGroup:
    """The parts that one commit will seal."""

    def __init__(self, first_offset: int, opened_ms: int) -> None:
        self.first_offset = first_offset
        self.opened_ms = opened_ms
        self.parts: dict[int, PartFiles] = {}  # by number
        self.open: dict[str, PartFiles] = {}  # by subfolder, the least recently written first


async def finish_leftovers(manifest: SinkManifest, sink: str) -> None:
    """Complete or undo what a crash or a failure interrupted. Raises `OSError`."""
    for entry in manifest.unfinished(sink):
        if entry.is_sealed:
            await asyncio.to_thread(part.reveal, entry.paths)
            manifest.revealed(entry.number)
        else:
            await asyncio.to_thread(part.discard, entry.paths)
            manifest.forget(entry.number)


class FilesSink(Sink):
    def __init__(
        self, config: StreamConfig, files: FileSink, data_folder: Path, manifest: SinkManifest
    ) -> None:
        super().__init__(config)
        self.folder = (data_folder / files.dir).absolute()
        self._files = files
        self._manifest = manifest
        self._layout = _layout(files)
        nearest = next(each for each in (self.folder, *self.folder.parents) if os.path.exists(each))
        if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
            raise ValueError(f"{nearest} is no folder that the server may write to; change sink.dir")

    async def _deliver(self) -> None:
        await finish_leftovers(self._manifest, self.config.name)
        await self._delete_oldest()
        while await self.feed.wait():
            await self._require_room()
            await self._write_run()
            await finish_leftovers(self._manifest, self.config.name)
            await self._delete_oldest()
            self._succeeded()

    async def _write_run(self) -> None:
        run = _PartGroup(self.feed.position, self.feed.gate.clock.now_ms())
        try:
            records = await self._fill(run)
            for files in run.open.values():
                await self._in_thread(files.seal)
        except Exception:
            for files in run.parts.values():
                await self._in_thread(files.abandon)
            raise
        finally:
            self.open_files, self.closes_ms = [], None
        for number, files in run.parts.items():
            self._manifest.sealed(number, files.written, self.feed.position)
        self.feed.commit(self.feed.position)
        await on_disk(self.feed.gate)
        self.delivered += records

    async def _fill(self, run: _PartGroup) -> int:
        """Write until the run is due to close. Returns the number of records."""
        open_s = min(self._files.roll_every_secs or math.inf, self.feed.uncommitted_s_max)
        deadline = time.monotonic() + open_s
        self.closes_ms = None if open_s == math.inf else run.opened_ms + round(open_s * 1000)
        records = 0
        for _ in range(_BATCHES_PER_FILE_MAX):
            batch = await self.feed.take(deadline)
            rows_by_folder, count = await self._shape(batch, run.opened_ms * 1000)
            size = await self._write(run, rows_by_folder)
            records += count
            is_full = size >= self._files.max_file_bytes or len(run.parts) >= _PARTS_PER_RUN_MAX
            if is_full or time.monotonic() >= deadline or not batch or self.feed.needs_commit:
                break
        return records

    async def _shape(self, batch: list[SinkRecord], opened_us: int) -> tuple[_RowsByFolder, int]:
        rows_by_folder: _RowsByFolder = {}

        @functools.cache
        def tables_of(hour: int) -> list[list[Row]]:
            folder = subfolder(self._files.partition_by, hour)
            return rows_by_folder.setdefault(folder, [[] for _ in self._layout.tables])

        count = 0
        async for outcomes in self._convert(batch, self._layout.shape):
            for record, shaped in outcomes:
                if isinstance(shaped, Unwritable):
                    self.feed.dead_letter(record, str(shaped))
                    continue
                table, rows, times = shaped
                count += 1
                if times:
                    for row, time_us in zip(rows, times, strict=True):
                        tables_of(time_us // HOUR_US)[table].append(row)
                elif rows:
                    tables_of(opened_us // HOUR_US)[table] += rows
        return rows_by_folder, count

    async def _write(self, run: _PartGroup, rows_by_folder: _RowsByFolder) -> int:
        """Returns the size of the largest file that grew."""
        new = await self._begin_parts(run, [folder for folder in rows_by_folder if folder not in run.open])
        size = 0
        # The open ones go first, so that none is closed while rows wait for it.
        for folder in sorted(rows_by_folder, key=new.__contains__):
            files = new.get(folder) or run.open.pop(folder)
            if len(run.open) >= _OPEN_PARTS_MAX:
                await self._in_thread(run.open.pop(next(iter(run.open))).seal)
            run.open[folder] = files
            size = max(size, await self._in_thread(files.write, rows_by_folder[folder]))
        return size

    async def _begin_parts(self, run: _PartGroup, folders: list[str]) -> dict[str, PartFiles]:
        new: dict[str, PartFiles] = {}
        if folders:
            tables = self._layout.tables
            for number, folder in enumerate(folders, self._manifest.next_number()):
                names = (
                    f"part-{run.opened_ms}-{number}{each.suffix}.{self._files.format}" for each in tables
                )
                paths = [self.folder / folder / name for name in names]
                new[folder] = run.parts[number] = PartFiles(self._files, tables, paths)
                self._manifest.opened(self.config.name, number, paths, run.first_offset)
                self.open_files.append(str(paths[0].relative_to(self.folder)))
            await on_disk(self.feed.gate)
        return new

    async def _require_room(self) -> None:
        if self.feed.is_disk_full and self._free_bytes() < _FREE_BYTES_MIN:
            raise SinkError(f"the disk of {self.folder} is nearly full; move some files away")
        limit = self._files.max_files
        if limit and self._files.on_full == "stop" and _file_count(await self._kept()) >= limit:
            raise SinkError(f"{self.folder} holds its maxFiles of {limit}; move some away")

    def _free_bytes(self) -> int:
        return shutil.disk_usage(next(filter(os.path.exists, (self.folder, *self.folder.parents)))).free

    async def _delete_oldest(self) -> None:
        if not self._files.max_files or self._files.on_full != "dropOldest":
            return
        kept = await self._kept()
        excess = _file_count(kept) - self._files.max_files
        for entry in kept[:-1]:
            if excess <= 0:
                break
            await self._in_thread(part.delete, entry.paths)
            self._manifest.forget(entry.number)
            excess -= len(entry.paths)

    async def _kept(self) -> list[ManifestEntry]:
        """The files that this sink has ever written to its folder, and that are still there."""
        entries = await self._in_thread(_existing, self._manifest.finished(self.config.name))
        for entry in entries:
            if not entry.paths:
                self._manifest.forget(entry.number)
        return [entry for entry in entries if entry.paths and entry.paths[0].is_relative_to(self.folder)]


def _layout(files: FileSink) -> RowLayout:
    tells_times = files.partition_time == "reading" and has_time_field(files.partition_by)
    if files.mode == "raw":
        return RawRows(files.extra_columns, tells_times)
    if files.rows is not None:
        return DeclaredRows(files.rows, tells_times)
    return SampleRows(files.format == "avro", files.extra_columns, tells_times)


def _existing(entries: list[ManifestEntry]) -> list[ManifestEntry]:
    return [entry._replace(paths=[path for path in entry.paths if path.exists()]) for entry in entries]


def _file_count(entries: list[ManifestEntry]) -> int:
    return sum(len(entry.paths) for entry in entries)
