"""Takes disk space for a file ahead of its writes, so that no other program can take it first."""

import ctypes
import os
from typing import Final

_KEEP_SIZE: Final = 1  # FALLOC_FL_KEEP_SIZE: SQLite sees no change
_BLOCK_BYTES: Final = 512

_fallocate = getattr(ctypes.CDLL(None), "fallocate", None)  # Linux only


def allocated_bytes(file: int) -> int:
    status = os.fstat(file)
    return max(status.st_size, status.st_blocks * _BLOCK_BYTES)


def preallocate(file: int, size: int) -> None:
    """Reserves space up to `size`, if the file system supports that. Truncating the file gives it back."""
    start = os.fstat(file).st_size
    if _fallocate is not None and allocated_bytes(file) < size:
        _fallocate(file, _KEEP_SIZE, ctypes.c_long(start), ctypes.c_long(size - start))
