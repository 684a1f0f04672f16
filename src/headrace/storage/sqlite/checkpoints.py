"""Keeps the write-ahead log short without stalling the loop.

A thread copies the log into the database while the loop goes on committing. The log starts over only
once it is copied to its very end, so the loop copies the last few pages itself, between two commits.
"""

import os
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import apsw

_START_AT_PAGES = 8192
_LOOP_COPIES_PAGES_MAX = 256
_THREAD_PASSES_MAX = 4


class Checkpoints:
    def __init__(self, db: apsw.Connection, path: Path) -> None:
        self._db = db
        self._helper = apsw.Connection(str(path))
        self._helper.set_busy_timeout(1000)
        self._helper.pragma("synchronous", "NORMAL")
        self._helper.pragma("checkpoint_fullfsync", 1)
        self._helper.pragma("journal_mode")  # the first read attaches it to the log
        self._file = os.open(path, os.O_RDONLY)
        self._thread = ThreadPoolExecutor(1, "headrace-checkpoint")
        self._pass: Future[int] | None = None
        self._passes = 0
        self._log_pages = 0
        db.set_wal_hook(self._log_grew)

    def after_commit(self) -> None:
        if self._pass is None:
            if self._log_pages >= _START_AT_PAGES:
                self._passes = 0
                self._start_pass()
        elif self._pass.done():
            pages_left = self._log_pages - self._pass.result()
            self._pass = None
            if pages_left > _LOOP_COPIES_PAGES_MAX and self._passes < _THREAD_PASSES_MAX:
                self._start_pass()
            else:
                _copy(self._db)

    def close(self) -> None:
        """This closes the loop's connection too, since closing our own file would drop its locks."""
        self._thread.shutdown()
        self._helper.close()
        self._db.close()
        os.close(self._file)

    def _start_pass(self) -> None:
        self._passes += 1
        self._pass = self._thread.submit(self._copy_and_sync)

    def _copy_and_sync(self) -> int:
        """SQLite syncs only after the pass that reaches the end, which would leave all of it to the loop."""
        pages = _copy(self._helper)
        os.fsync(self._file)
        return pages

    def _log_grew(self, _db: apsw.Connection, _name: str, pages: int) -> int:
        self._log_pages = pages
        return apsw.SQLITE_OK


def _copy(db: apsw.Connection) -> int:
    """Returns how many of the log's pages are now in the database."""
    try:
        return db.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_PASSIVE)[1]
    except apsw.BusyError:
        return 0
