"""One SQLite file, one open transaction, and the gate that commits it.

The loop writes and commits without syncing, so it reads its own writes. The kernel, or else a thread,
then syncs the write-ahead log, and only after that does the gate open.
"""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import apsw

from headrace.core.clock import Clock
from headrace.core.gate import Action, Gate
from headrace.core.switch_interval import SWITCH_INTERVAL
from headrace.core.waiting import on_disk
from headrace.storage.errors import StoreError
from headrace.storage.sqlite.checkpoints import Checkpoints
from headrace.storage.sqlite.folder import DataFolder
from headrace.storage.sqlite.snapshot import SqliteSnapshot
from headrace.storage.sqlite.syncer import Syncer, new_syncer
from headrace.twins.query.scheduler import Scheduler, ThreadTurns

T = TypeVar("T")


class SqliteStore:
    def __init__(
        self,
        folder: Path,
        clock: Clock,
        on_failure: Callable[[Exception], None],
        sync: Callable[[int], None] | None = None,
        make_safe: Callable[[Action], None] | None = None,
    ) -> None:
        """A store that only mirrors another gives `make_safe`, which then takes the place of syncing."""
        self.folder = DataFolder(folder)
        self.gate = Gate(clock, self._commit, on_failure)
        try:
            self.db = self.folder.open_database()
        except StoreError:
            self.folder.release()
            raise
        self.is_closing = False
        self._cursor = self.db.cursor()
        self._in_transaction = False
        self._is_reading = False
        wal_path, fail = self.folder.wal_path, self.gate.fail
        self._syncer = new_syncer(wal_path, fail) if sync is None else Syncer(wal_path, sync, fail)
        self._make_safe = make_safe or self._syncer.sync
        self.checkpoints = Checkpoints(self.db, self.folder.database_path)
        self._readers = Scheduler()
        self._after_commit: list[Action] = []

    def write(self, sql: str, parameters: Sequence[Any] = ()) -> None:
        """Change the store, as part of the next commit. Any error is fatal: check constraints first."""
        SWITCH_INTERVAL.shorten()
        try:
            self._begin()
            self._cursor.execute(sql, parameters)
        except apsw.Error as error:
            self.gate.fail(error)
            raise
        finally:
            SWITCH_INTERVAL.restore()

    def write_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        SWITCH_INTERVAL.shorten()
        try:
            self._begin()
            self.db.executemany(sql, rows)
        except apsw.Error as error:
            self.gate.fail(error)
            raise
        finally:
            SWITCH_INTERVAL.restore()

    def read(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        """A quick read on the loop. It sees writes that are not yet committed."""
        SWITCH_INTERVAL.shorten()
        try:
            return self._cursor.execute(sql, parameters).fetchall()
        except (apsw.CorruptError, apsw.IOError) as error:
            self.gate.fail(error)
            raise
        finally:
            SWITCH_INTERVAL.restore()

    def expect_reads(self) -> None:
        """Opens one read transaction for this loop turn, since a file lock costs as much as a read."""
        if not (self._in_transaction or self._is_reading):
            self._cursor.execute("BEGIN")
            self._is_reading = True
            self.gate.last(self._end_reads)

    async def read_in_thread(self, query: Callable[[SqliteSnapshot], T], timeout_s: float) -> T:
        """Run a read over everything written so far. Raises `TimeoutError` once it has run for its limit."""
        await on_disk(self.gate)
        return await self._readers.run(lambda turn: self._query(query, turn), timeout_s)

    async def between_transactions(self, work: Callable[[], T]) -> T:
        """Runs `work` just after a commit, since under load a transaction is nearly always open."""
        result: asyncio.Future[T] = asyncio.get_running_loop().create_future()

        def run() -> None:
            if not result.done():
                try:
                    result.set_result(work())
                except (apsw.Error, OSError) as error:
                    result.set_exception(error)

        self._begin()
        self._after_commit.append(run)
        return await result

    def reusable_bytes(self) -> int:
        return int(self.db.pragma("freelist_count") * self.db.pragma("page_size"))

    def release_free_pages(self, count: int) -> None:
        """Frees pages as part of the next commit. The file shrinks at the checkpoint after that."""
        try:
            self._begin()
            self.db.execute(f"PRAGMA incremental_vacuum({count})").fetchall()  # each row is one page
        except apsw.Error as error:
            self.gate.fail(error)
            raise

    def checkpoint_if_idle(self) -> None:
        """Otherwise checkpoints advance only after commits."""
        if not (self._in_transaction or self._is_reading or self.gate.failed):
            try:
                self.checkpoints.advance()
            except (apsw.Error, OSError) as error:
                self.gate.fail(error)

    async def close(self) -> None:
        self.is_closing = True
        while self.gate.latest > self.gate.synced and not self.gate.failed:
            await asyncio.sleep(0.001)
        self._end_reads()
        self._readers.close(wait=True)
        self._syncer.close()
        self.checkpoints.close()
        self.folder.release()

    def _query(self, query: Callable[[SqliteSnapshot], T], turn: ThreadTurns) -> T:
        reader = SqliteSnapshot(self.folder.database_path, turn)
        try:
            reader.execute("BEGIN")  # one snapshot for all of its statements
            return query(reader)
        finally:
            reader.close(True)

    def _end_reads(self) -> None:
        if self._is_reading:
            self._is_reading = False
            self._cursor.execute("COMMIT")

    def _begin(self) -> None:
        if not self._in_transaction:
            self._end_reads()
            self.db.execute("BEGIN IMMEDIATE")
            self._in_transaction = True
            self.gate.changed()

    def _commit(self, done: Action) -> None:
        if not self._in_transaction:
            done()
            return
        self.db.execute("COMMIT")
        self._in_transaction = False
        self._make_safe(done)
        while self._after_commit:
            self._after_commit.pop(0)()
        self.checkpoints.advance()
