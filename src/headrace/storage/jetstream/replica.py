"""The broker's store in a cluster: the log on JetStream is the truth, and a local database is its index.

Every node that could own the broker follows the log into its replica, so a takeover reads only the last
few entries, however large the backlog. A replica is never synced, and is built afresh at each start.
"""

import asyncio
import logging
import shutil
import time
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, Final

import apsw
from nats.aio.msg import Msg

from headrace.core.gate import Action
from headrace.core.loop_clock import LoopClock
from headrace.core.waiting import on_disk
from headrace.storage.jetstream import entries, snapshots
from headrace.storage.jetstream.connection import Nats
from headrace.storage.jetstream.log import JournalAppender, JournalPurged, Reader
from headrace.storage.sqlite.backend import SqliteBackend
from headrace.storage.sqlite.disk_space import DiskSpace
from headrace.storage.sqlite.folder import DATABASE_NAME
from headrace.storage.sqlite.journal import SqliteJournal
from headrace.storage.sqlite.sinks import SqliteSinkManifest
from headrace.storage.sqlite.store import SqliteStore

_log = logging.getLogger(__name__)

# Replaying an entry takes about as long as copying this much of a snapshot.
_ENTRY_COST_BYTES: Final = 8 << 10
_LOOK_AT_PAUSE_EVERY_S: Final = 0.005


async def pause_journals(nats: Nats, seconds: float) -> None:
    """Asks every broker to hold its commits for so long, or with 0 to go on. One may not hear it."""
    await nats.client.publish(f"{nats.name}.pause", b"%f" % seconds)


class Replica(SqliteBackend):
    def __init__(
        self, nats: Nats, folder: Path, snapshot_after_bytes: int, on_failure: Callable[[Exception], None]
    ) -> None:
        """It has no store until `catch_up` has run."""
        self._nats = nats
        self._folder = folder
        self._snapshot_after_bytes = snapshot_after_bytes
        self._on_failure = on_failure
        self._reader: Reader | None = None
        self._writer: JournalAppender | None = None
        self._calls: list[entries.Call] = []
        self._cost_since_snapshot = 0
        self._paused_until_s = 0.0
        self._snapshotting: asyncio.Task[None] | None = None
        self._appending: asyncio.Task[None] | None = None  # the loop holds a task only weakly

    async def catch_up(self) -> None:
        await self._read_through((await self._nats.state(self._nats.journal)).last_seq)
        self.manage_disk_space(shutil.disk_usage(self._folder).free, is_short=False)

    async def take_over(self) -> None:
        """Fence the earlier owner, and read all that it wrote. From then on, commits go to the log."""
        writer = JournalAppender(self._nats)
        await writer.take_over()
        await self._read_through(writer.sequence)
        self._writer = writer
        await self._nats.client.subscribe(f"{self._nats.name}.pause", cb=self._pause)

    def sequence(self) -> int:
        """Of the owner's newest commit that the log holds."""
        assert self._writer is not None
        return self._writer.sequence

    async def copy_as_of(self, sequence: int, path: Path) -> bool:
        """Returns False if snapshots have since taken the place of the journal up to there."""
        await self._read_through(sequence)
        if self._reader is None or self._reader.sequence != sequence:
            return False
        await asyncio.to_thread(_copy, self._frozen_view(), path)
        return True

    def broker_journal(self) -> SqliteJournal:
        return entries.RecordingJournal(self.store, self._calls)

    def sink_manifest(self) -> SqliteSinkManifest:
        return entries.RecordingManifest(self.store, self._calls)

    async def close(self) -> None:
        await super().close()
        if self._snapshotting is not None:  # the last commit may have begun one
            self._snapshotting.cancel()

    async def _read_through(self, last: int) -> None:
        while True:
            reader = self._reader or await self._start_from_snapshot()
            try:
                await reader.read_through(last)
            except JournalPurged:
                _log.info("the journal has moved on past this replica, which starts again from a snapshot")
                self._reader = None
                await self.store.close()
                await asyncio.sleep(0.1)
            else:
                return await on_disk(self.gate)

    async def _start_from_snapshot(self) -> Reader:
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir(mode=0o700, parents=True)
        sequence = await snapshots.download(self._nats, self._folder / DATABASE_NAME)
        self.store = SqliteStore(self._folder, LoopClock(), self._on_failure, make_safe=self._replicate)
        self.gate = self.store.gate
        self.disk_space = DiskSpace(self.store)
        self._cost_since_snapshot = 0
        journal, manifest = SqliteJournal(self.store), SqliteSinkManifest(self.store)

        def apply(entry: bytes) -> None:
            self._cost_since_snapshot += len(entry) + _ENTRY_COST_BYTES
            entries.repeat(entry, journal, manifest)

        self._reader = Reader(self._nats, sequence, apply)
        return self._reader

    def _replicate(self, done: Action) -> None:
        """Called right after each local commit."""
        if self._writer is None or not self._calls:
            done()
            return
        entry = entries.encode(self._calls)
        self._calls.clear()
        self._cost_since_snapshot += len(entry) + _ENTRY_COST_BYTES
        view = self._frozen_view() if self._is_snapshot_due() else None
        self._appending = self._run(self._append(self._writer, entry, view, done))

    async def _append(
        self, writer: JournalAppender, entry: bytes, view: apsw.Connection | None, done: Action
    ) -> None:
        while time.monotonic() < self._paused_until_s:
            await asyncio.sleep(_LOOK_AT_PAUSE_EVERY_S)
        await writer.append(entry)
        if view is not None:
            self._cost_since_snapshot = 0
            self._snapshotting = self._run(self._snapshot(view, writer.sequence))
        done()

    async def _pause(self, message: Msg) -> None:
        self._paused_until_s = time.monotonic() + float(message.data)

    def _is_snapshot_due(self) -> bool:
        """Never before the log has grown by the snapshot's own size, so that their cost stays in step."""
        if self._cost_since_snapshot < self._snapshot_after_bytes:
            return False
        if self._snapshotting is not None and not self._snapshotting.done():
            return False
        size = self.store.db.pragma("page_count") * self.store.db.pragma("page_size")
        return bool(self._cost_since_snapshot >= size - self.store.reusable_bytes())

    def _frozen_view(self) -> apsw.Connection:
        view = apsw.Connection(str(self.store.folder.database_path), flags=apsw.SQLITE_OPEN_READONLY)
        view.execute("BEGIN; SELECT count(*) FROM sqlite_schema").fetchall()
        return view

    async def _snapshot(self, view: apsw.Connection, sequence: int) -> None:
        path = self._folder / "snapshot.db"
        try:
            await asyncio.to_thread(_copy, view, path)
            await snapshots.upload(self._nats, path, sequence)
        finally:
            path.unlink(missing_ok=True)

    def _run(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def check(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and isinstance(error := task.exception(), Exception):
                self.gate.fail(error)

        task = asyncio.create_task(work)
        task.add_done_callback(check)
        return task


def _copy(view: apsw.Connection, path: Path) -> None:
    copy = apsw.Connection(str(path))
    try:
        copy.pragma("synchronous", "OFF")
        with copy.backup("main", view, "main") as backup:
            backup.step()
        view.close()
        copy.pragma("journal_mode", "OFF")
        copy.execute("VACUUM")
    finally:
        copy.close()
