"""Has Linux sync the write-ahead log by itself (see io_submit(2)), and tell the loop through an eventfd.

A thread would need the GIL twice for each commit, and both it and the loop would wait for that.
"""

import asyncio
import ctypes
import os
import platform
import struct
import sys
from collections.abc import Callable
from pathlib import Path

from headrace.core.gate import Action

# The C library has no functions for these calls, so they are made by number.
_CALLS_BY_MACHINE = {
    "x86_64": {"io_setup": 206, "io_destroy": 207, "io_getevents": 208, "io_submit": 209},
    "aarch64": {"io_setup": 0, "io_destroy": 1, "io_submit": 2, "io_getevents": 4},
}
_REQUEST = struct.Struct("<16x H 2x I 32x I I")  # of struct iocb: command, file, flags, eventfd
_COMPLETION = struct.Struct("<16x q 8x")  # of struct io_event: the result
_FDATASYNC = 3
_SIGNAL_EVENTFD = 1


class KernelSyncer:
    """One sync at a time. Making one raises `OSError` where the kernel cannot, or may not, do this."""

    def __init__(self, wal_path: Path, on_failure: Callable[[Exception], None]) -> None:
        if sys.platform != "linux" or sys.maxsize < 1 << 32 or platform.machine() not in _CALLS_BY_MACHINE:
            raise OSError("this system has no asynchronous sync")
        self._loop = asyncio.get_running_loop()
        self._on_failure = on_failure
        self._done: Action | None = None
        self._numbers = _CALLS_BY_MACHINE[platform.machine()]
        self._syscall = ctypes.PyDLL(None, use_errno=True).syscall  # PyDLL keeps the GIL
        self._syscall.argtypes = [ctypes.c_long] * 6
        self._context = ctypes.c_long()
        self._wal = os.open(wal_path, os.O_RDONLY)
        self._finished = os.eventfd(0)
        self._request = ctypes.create_string_buffer(_REQUEST.size)
        _REQUEST.pack_into(self._request, 0, _FDATASYNC, self._wal, _SIGNAL_EVENTFD, self._finished)
        self._requests = ctypes.pointer(self._request)  # a list of one
        self._completion = ctypes.create_string_buffer(_COMPLETION.size)
        try:
            self._call("io_setup", 1, ctypes.addressof(self._context))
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
        if self._context.value:
            self._call("io_destroy", self._context.value)  # which waits for a sync that is under way
        os.close(self._finished)
        os.close(self._wal)

    def _submit(self) -> None:
        self._call("io_submit", self._context.value, 1, ctypes.addressof(self._requests))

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
        if self._call("io_getevents", self._context.value, 1, 1, ctypes.addressof(self._completion)) != 1:
            raise OSError("the kernel gave no result of a sync")
        return int(_COMPLETION.unpack_from(self._completion)[0])

    def _call(self, name: str, *arguments: int) -> int:
        result: int = self._syscall(self._numbers[name], *arguments, *[0] * (5 - len(arguments)))
        if result < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return result
