"""Linux's asynchronous I/O: see io_submit(2). One system call starts many requests."""

import ctypes
import errno
import os
import platform
import struct
import sys
from typing import Final

# Of struct iocb: a tag, the command, the file, the data's address and length, flags, and an eventfd.
REQUEST: Final = struct.Struct("<Q 8x H 2x I Q Q 16x I I")
WRITE: Final = 1
FDATASYNC: Final = 3
SIGNAL_EVENTFD: Final = 1

_COMPLETION: Final = struct.Struct("<Q 8x q 8x")  # of struct io_event: the tag and the result
# The C library has no functions for these calls, so they are made by number.
_CALLS_BY_MACHINE: Final = {
    "x86_64": {"io_setup": 206, "io_destroy": 207, "io_getevents": 208, "io_submit": 209},
    "aarch64": {"io_setup": 0, "io_destroy": 1, "io_submit": 2, "io_getevents": 4},
}


class AioContext:
    """For one thread at a time. Making one raises `OSError` where the kernel cannot, or may not, do this."""

    def __init__(self, requests_max: int, releases_gil: bool) -> None:
        if sys.platform != "linux" or sys.maxsize < 1 << 32 or platform.machine() not in _CALLS_BY_MACHINE:
            raise OSError("this system has no asynchronous I/O")
        self._numbers = _CALLS_BY_MACHINE[platform.machine()]
        self._syscall = (ctypes.CDLL if releases_gil else ctypes.PyDLL)(None, use_errno=True).syscall
        self._syscall.argtypes = [ctypes.c_long] * 6
        self._requests = ctypes.create_string_buffer(requests_max * REQUEST.size)
        first = ctypes.addressof(self._requests)
        self._pointers = (ctypes.c_long * requests_max)(
            *range(first, first + len(self._requests), REQUEST.size)
        )
        self._completions = ctypes.create_string_buffer(requests_max * _COMPLETION.size)
        context = ctypes.c_long()
        self._call("io_setup", requests_max, ctypes.addressof(context))
        self._context = context.value

    def submit(self, requests: bytes) -> int:
        """Returns how many have started: all, or those before the first that the kernel refused."""
        self._requests.raw = requests
        count = len(requests) // REQUEST.size
        return self._call("io_submit", self._context, count, ctypes.addressof(self._pointers))

    def results(self, count: int) -> dict[int, int]:
        """Waits for that many requests to end. By tag, each has a count of bytes or a negative errno."""
        found: dict[int, int] = {}
        while count:
            ended = self._call("io_getevents", self._context, 1, count, ctypes.addressof(self._completions))
            found.update(_COMPLETION.iter_unpack(self._completions.raw[: ended * _COMPLETION.size]))
            count -= ended
        return found

    def close(self) -> None:
        """Waits for the requests that are under way."""
        self._call("io_destroy", self._context)

    def _call(self, name: str, *arguments: int) -> int:
        padding = [0] * (5 - len(arguments))
        while (result := self._syscall(self._numbers[name], *arguments, *padding)) < 0:
            if (number := ctypes.get_errno()) != errno.EINTR:
                raise OSError(number, os.strerror(number))
        return int(result)
