"""Overwrites all deleted data in the embedded store's files, while the loop goes on committing.

Deleted bytes stay in free pages, in the unused parts of live pages, and in the log. `secure_delete` misses
what was freed without it and the copies that rebalancing a tree leaves, and VACUUM shuts out the writer.
So a thread clears the database file in rounds. Each begins with an empty log, and holds a read open, which
keeps checkpoints out of the file. Pages that commits write meanwhile may carry old bytes along, so they are
cleared again. The loop clears the last few itself, between two commits.
"""

import asyncio
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from typing import Final, TypeVar

import apsw

from headrace.core.errors import Unavailable
from headrace.storage.sqlite.folder import INCREMENTAL_VACUUM
from headrace.storage.sqlite.store import SqliteStore
from headrace.storage.sqlite.unused_bytes import DatabaseFile

T = TypeVar("T")

_READERS_WAIT_S_MAX: Final = 60
_BUSY_MS: Final = 20
_RETRY_S: Final = 0.1
_PAGES_PER_ROUND: Final = 65_536  # the log grows for as long as a round takes
_PAGES_PER_STEP: Final = 256
_LOOP_CLEARS_PAGES_MAX: Final = 512
_REPEATS_MAX: Final = 8
_LOG_HEADER_BYTES: Final = 32
_FRAME_HEADER_BYTES: Final = 24


async def purge(store: SqliteStore) -> None:
    """Raises `Unavailable`."""
    if store.db.pragma("auto_vacuum") != INCREMENTAL_VACUUM:
        raise Unavailable("the store's upgrade is unfinished; start with as much free disk as it holds data")
    try:
        # The thread ends first, since it may write only while the reader keeps checkpoints away.
        with (
            closing(apsw.Connection(str(store.folder.database_path))) as reader,
            ThreadPoolExecutor(1) as thread,
        ):
            await _Purge(store, reader, thread).run()
    except (apsw.Error, OSError) as error:
        raise Unavailable(f"they could not be cleared ({error})") from None
    finally:
        store.checkpoints.on_commit = None


class _Purge:
    def __init__(self, store: SqliteStore, reader: apsw.Connection, thread: ThreadPoolExecutor) -> None:
        self._store = store
        self._checkpoints = store.checkpoints
        self._reader = reader
        self._thread = thread
        self._page_bytes: int = store.db.pragma("page_size")
        self._written: set[int] = set()
        self._log_header = b""
        self._frames_seen = 0
        reader.set_busy_timeout(1000)
        reader.pragma("checkpoint_fullfsync", 1)
        reader.pragma("journal_mode")  # the first read attaches it to the log

    async def run(self) -> None:
        self._checkpoints.on_commit = self._note_written
        every = range(1, self._store.db.pragma("page_count") + 1)
        for start in range(0, len(every), _PAGES_PER_ROUND):
            file = await self._with_empty_log(self._hold_file)
            await self._clear(file, every[start : start + _PAGES_PER_ROUND])
        for repeats_left in reversed(range(_REPEATS_MAX)):
            file, pages = await self._with_empty_log(partial(self._take_written, is_last=not repeats_left))
            await self._clear(file, pages)
            if not pages:
                break
        await self._in_thread(partial(os.fsync, self._checkpoints.log_file))

    def _hold_file(self) -> DatabaseFile:
        self._reader.execute("BEGIN; SELECT 1 FROM sqlite_schema LIMIT 1").fetchall()
        return DatabaseFile(self._checkpoints.database_file, self._page_bytes)

    def _take_written(self, is_last: bool) -> tuple[DatabaseFile, list[int]]:
        """Returns the pages that are left for the thread."""
        file, pages, self._written = self._hold_file(), sorted(self._written), set()
        if len(pages) > _LOOP_CLEARS_PAGES_MAX and not is_last:
            return file, pages
        file.clear(pages)
        self._store.db.release_memory()  # or its cache would write the old bytes back
        return file, []

    async def _clear(self, file: DatabaseFile, pages: Sequence[int]) -> None:
        for start in range(0, len(pages), _PAGES_PER_STEP):
            await self._in_thread(partial(file.clear, pages[start : start + _PAGES_PER_STEP]))
        await self._in_thread(partial(os.fsync, self._checkpoints.database_file))
        self._reader.execute("COMMIT")

    async def _with_empty_log(self, work: Callable[[], T]) -> T:
        def attempt() -> list[T]:
            return [work()] if self._empty_log() else []

        deadline = time.monotonic() + _READERS_WAIT_S_MAX
        while time.monotonic() < deadline:
            # The second copy takes what came during the first, which leaves little to the loop.
            await self._in_thread(self._copy_log)
            if await self._in_thread(self._copy_log) and (
                done := await self._store.between_transactions(attempt)
            ):
                return done[0]
            await asyncio.sleep(_RETRY_S)
        raise Unavailable("a long read or a backup is using the write-ahead log")

    def _copy_log(self) -> bool:
        """Whether it copied nearly all."""
        with suppress(apsw.BusyError):
            frames, copied = self._reader.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_PASSIVE)
            os.fsync(self._checkpoints.database_file)
            return frames - copied <= _LOOP_CLEARS_PAGES_MAX
        return False

    def _empty_log(self) -> bool:
        db = self._store.db
        usual_ms = db.pragma("busy_timeout")
        db.set_busy_timeout(_BUSY_MS)
        try:
            db.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)
        except apsw.BusyError:
            return False
        finally:
            db.set_busy_timeout(usual_ms)
        self._checkpoints.log_pages = 0
        return True

    def _note_written(self, frames: int) -> None:
        """A frame begins with its page's number. The log's header changes whenever it starts over."""
        log, frame_bytes = self._checkpoints.log_file, _FRAME_HEADER_BYTES + self._page_bytes
        if (header := os.pread(log, _LOG_HEADER_BYTES, 0)) != self._log_header:
            self._log_header, self._frames_seen = header, 0
        for frame in range(self._frames_seen, frames):
            self._written.add(int.from_bytes(os.pread(log, 4, _LOG_HEADER_BYTES + frame * frame_bytes)))
        self._frames_seen = frames

    async def _in_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._thread.submit(work))
