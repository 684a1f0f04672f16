"""Syncs the write-ahead log in a thread, so that the loop goes on reading meanwhile."""

import asyncio
import fcntl
import os
import queue
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from headrace.core.gate import Action
from headrace.storage.sqlite.kernel_syncer import KernelSyncer


def sync_to_disk(file: int) -> None:
    if sys.platform == "darwin":
        fcntl.fcntl(file, fcntl.F_FULLFSYNC)  # there, fsync stops at the drive's cache
    else:
        os.fdatasync(file)


class Syncer:
    def __init__(
        self, wal_path: Path, sync: Callable[[int], None], on_failure: Callable[[Exception], None]
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._wal = os.open(wal_path, os.O_RDONLY)
        self._sync = sync
        self._on_failure = on_failure
        self._requests: queue.SimpleQueue[Action | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="headrace-sync", daemon=True)
        self._thread.start()

    def sync(self, done: Action) -> None:
        self._requests.put(done)

    def close(self) -> None:
        self._requests.put(None)
        self._thread.join()
        os.close(self._wal)

    def _serve(self) -> None:
        while (done := self._requests.get()) is not None:
            try:
                self._sync(self._wal)
            except OSError as error:  # never retried: the kernel may have dropped the pages
                self._loop.call_soon_threadsafe(self._on_failure, error)
                return
            self._loop.call_soon_threadsafe(done)


def new_syncer(wal_path: Path, on_failure: Callable[[Exception], None]) -> KernelSyncer | Syncer:
    try:
        return KernelSyncer(wal_path, on_failure)
    except OSError:
        return Syncer(wal_path, sync_to_disk, on_failure)
