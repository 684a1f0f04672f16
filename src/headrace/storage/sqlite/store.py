"""One SQLite file, one open transaction, and the gate that commits it.

The loop writes and commits without syncing, so it reads its own writes. The kernel, or else a thread,
then syncs the write-ahead log, and only after that does the gate open.
"""

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import apsw

from headrace.core.clock import Clock
from headrace.core.gate import Action, Gate
from headrace.core.waiting import on_disk
from headrace.storage.errors import StoreError
from headrace.storage.sqlite.checkpoints import Checkpoints
from headrace.storage.sqlite.folder import DataFolder
from headrace.storage.sqlite.syncer import Syncer, new_syncer

T = TypeVar("T")

_READ_THREADS = 2


class Store:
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
        self._checkpoints = Checkpoints(self.db, self.folder.database_path)
        self._readers = ThreadPoolExecutor(_READ_THREADS, "headrace-read")

    def write(self, sql: str, parameters: Sequence[Any] = ()) -> None:
        """Change the store, as part of the next commit. Any error is fatal: check constraints first."""
        try:
            self._begin()
            self._cursor.execute(sql, parameters)
        except apsw.Error as error:
            self.gate.fail(error)
            raise

    def write_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        try:
            self._begin()
            self.db.executemany(sql, rows)
        except apsw.Error as error:
            self.gate.fail(error)
            raise

    def read(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        """A quick read on the loop. It sees writes that are not yet committed."""
        try:
            return self._cursor.execute(sql, parameters).fetchall()
        except (apsw.CorruptError, apsw.IOError) as error:
            self.gate.fail(error)
            raise

    def expect_reads(self) -> None:
        """This turn's reads then share one lock on the file, which costs as much as a read."""
        if not (self._in_transaction or self._is_reading):
            self._cursor.execute("BEGIN")
            self._is_reading = True
            self.gate.last(self._end_reads)

    async def read_in_thread(self, query: Callable[[apsw.Connection], T], timeout_s: float) -> T:
        """Run a heavy read over everything written so far. Raises `TimeoutError` past its limit."""
        await on_disk(self.gate)
        deadline = time.monotonic() + timeout_s
        return await asyncio.get_running_loop().run_in_executor(self._readers, self._query, query, deadline)

    def reusable_bytes(self) -> int:
        return int(self.db.pragma("freelist_count") * self.db.pragma("page_size"))

    async def close(self) -> None:
        self.is_closing = True
        while self.gate.latest > self.gate.synced and not self.gate.failed:
            await asyncio.sleep(0.001)
        self._end_reads()
        self._readers.shutdown(cancel_futures=True)
        self._syncer.close()
        self._checkpoints.close()
        self.folder.release()

    def _query(self, query: Callable[[apsw.Connection], T], deadline: float) -> T:
        reader = apsw.Connection(str(self.folder.database_path), flags=apsw.SQLITE_OPEN_READONLY)
        try:
            reader.set_busy_timeout(1000)
            reader.set_progress_handler(lambda: time.monotonic() > deadline, 50_000)
            reader.execute("BEGIN")  # one snapshot for all of its statements
            return query(reader)
        except apsw.InterruptError:
            raise TimeoutError from None
        finally:
            reader.close()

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
        self._checkpoints.after_commit()
