"""Has Linux sync the write-ahead log by itself, and tell the loop through an eventfd.

A thread would need the GIL twice for each commit, and both it and the loop would wait for that.
"""

import asyncio
import os
from collections.abc import Callable
from pathlib import Path

from headrace.core.gate import Action
from headrace.core.linux_aio import FDATASYNC, REQUEST, SIGNAL_EVENTFD, AioContext


class KernelSyncer:
    """One sync at a time. Making one raises `OSError` where the kernel cannot, or may not, do this."""

    def __init__(self, wal_path: Path, on_failure: Callable[[Exception], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._on_failure = on_failure
        self._done: Action | None = None
        self._aio = AioContext(1, releases_gil=False)
        self._wal = os.open(wal_path, os.O_RDONLY)
        self._finished = os.eventfd(0)
        self._request = REQUEST.pack(0, FDATASYNC, self._wal, 0, 0, SIGNAL_EVENTFD, self._finished)
        try:
            self._submit()  # a trial, which kernels before 4.18 refuse
        except OSError:
            self.close()
            raise
        self._collect()
        self._loop.add_reader(self._finished, self._collect)

    def sync(self, done: Action) -> None:
        self._done = done
        self._submit()

    def close(self) -> None:
        self._loop.remove_reader(self._finished)
        self._aio.close()
        os.close(self._finished)
        os.close(self._wal)

    def _submit(self) -> None:
        self._aio.submit(self._request)

    def _collect(self) -> None:
        done, self._done = self._done, None
        try:
            result = self._result()
            if result < 0:
                raise OSError(-result, os.strerror(-result))
        except OSError as error:  # never retried: the kernel may have dropped the pages
            self._on_failure(error)
            return
        if done is not None:
            done()

    def _result(self) -> int:
        """Zero, or a negative error number."""
        os.eventfd_read(self._finished)
        return self._aio.results(1)[0]
