"""Keeps the write-ahead log short without stalling the loop.

A thread copies the log into the database while the loop goes on committing. The log starts over only
once it is copied to its very end, so the loop copies the last few pages itself, between two commits.
The thread also copies as the log grows, since a commit's sync waits behind whatever the disk is writing.
Checkpoints on two connections need SQLite 3.51.3, which mends its WAL-reset bug.
"""

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import apsw

from headrace.storage.sqlite.preallocation import preallocate

START_AT_PAGES_MAX = 8192
LOG_AHEAD_BYTES = 8 << 20  # commits go on in this space when another program has filled the disk
_EARLY_PASS_PAGES = 1024
_LOOP_COPIES_PAGES_MAX = 256
_THREAD_PASSES_MAX = 4


class Checkpoints:
    def __init__(self, db: apsw.Connection, path: Path) -> None:
        self.start_at_pages = START_AT_PAGES_MAX
        self.log_pages = 0  # 0 once all are copied, since the next commit then starts the log over
        self.on_commit: Callable[[int], None] | None = None  # it is given the log's length in pages
        self._db = db
        self._helper = apsw.Connection(str(path))
        self._helper.set_busy_timeout(1000)
        self._helper.pragma("synchronous", "NORMAL")
        self._helper.pragma("checkpoint_fullfsync", 1)
        self._helper.pragma("journal_mode")  # the first read attaches it to the log
        self.database_file = os.open(path, os.O_RDWR)
        self.log_file = os.open(f"{path}-wal", os.O_RDWR)
        self._thread = ThreadPoolExecutor(1, "headrace-checkpoint")
        self._pass: Future[int] | None = None
        self._passes = 0  # of those that are to end with the log starting over
        self._early_pass_at = 0  # the log's length when the last early pass began
        self._is_requested = False
        self._should_truncate = False
        db.set_wal_hook(self._log_grew)

    def request(self, truncate: bool) -> None:
        """Copy the log however short it is. With `truncate`, its file is then emptied."""
        self._is_requested = True
        self._should_truncate = truncate

    def advance(self) -> None:
        """Call it between two transactions."""
        if self._pass is None:
            if self.log_pages >= self.start_at_pages or self._is_requested:
                self._start_pass()
            elif self.log_pages >= self._early_pass_at + _EARLY_PASS_PAGES:
                self._early_pass_at = self.log_pages
                self._pass = self._thread.submit(self._copy_and_sync)
        elif self._pass.done():
            pages_left = self.log_pages - self._pass.result()
            self._pass = None
            if not self._passes:
                self.advance()
            elif pages_left > _LOOP_COPIES_PAGES_MAX and self._passes < _THREAD_PASSES_MAX:
                self._start_pass()
            else:
                self._finish()

    def close(self) -> None:
        """This closes the loop's connection too, since closing our own file would drop its locks."""
        self._thread.shutdown()
        self._helper.close()
        self._db.close()
        os.close(self.database_file)
        os.close(self.log_file)

    def _start_pass(self) -> None:
        self._passes += 1
        self._pass = self._thread.submit(self._copy_and_sync)

    def _copy_and_sync(self) -> int:
        """SQLite syncs only after the pass that reaches the end, which would leave all of it to the loop."""
        pages = _copy(self._helper, apsw.SQLITE_CHECKPOINT_PASSIVE)
        os.fsync(self.database_file)
        return pages

    def _finish(self) -> None:
        self._passes = 0
        if _copy(self._db, apsw.SQLITE_CHECKPOINT_PASSIVE) >= self.log_pages:
            self.log_pages = 0
            if self._should_truncate:
                busy_timeout_ms = self._db.pragma("busy_timeout")
                self._db.set_busy_timeout(0)  # the loop must not wait for a reader
                _copy(self._db, apsw.SQLITE_CHECKPOINT_TRUNCATE)
                preallocate(self.log_file, LOG_AHEAD_BYTES)
                self._db.set_busy_timeout(busy_timeout_ms)
        self._is_requested = self._should_truncate = False

    def _log_grew(self, _db: apsw.Connection, _name: str, pages: int) -> int:
        if pages < self._early_pass_at:  # the log has started over
            self._early_pass_at = 0
        self.log_pages = pages
        if self.on_commit is not None:
            self.on_commit(pages)
        return apsw.SQLITE_OK


def _copy(db: apsw.Connection, mode: int) -> int:
    """Returns how many of the log's pages are now in the database. On a full disk they stay in the log."""
    try:
        return db.wal_checkpoint(mode=mode)[1]
    except (apsw.BusyError, apsw.FullError):
        return 0
