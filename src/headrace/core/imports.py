"""Loads a library on its first use without holding the event loop.

A thread that imports takes the GIL in short slices, except while the system loads a shared library for it.
A busy loop would wait out one such slice after each call into SQLite, so the thread also pauses for it.
"""

import asyncio
import ctypes
import importlib
import importlib.util
import os
import sys
import time
from pathlib import Path
from typing import Any, Final

# Plain C++, which may be loaded without the GIL. That is half of the time of importing pyarrow's core.
_ARROW_LIBRARIES: Final = ("arrow", "arrow_compute", "arrow_acero", "parquet", "arrow_dataset")

_WORK_S: Final = 0.001
_PAUSE_S: Final = 0.003
_WORK_BESIDE_IDLE_LOOP_S: Final = 0.02
_BUSY_SHARE: Final = 0.2

_imported: set[str] = set()  # `sys.modules` also has those that a thread is still importing


async def import_in_thread(module: str) -> None:
    """An `import` statement of it then costs nothing."""
    if module not in _imported:
        await asyncio.to_thread(import_here, module)


def import_here(module: str) -> None:
    """For a thread other than the loop's."""
    if module not in _imported:
        if module.partition(".")[0] == "pyarrow":
            _load_arrow_libraries()
        tracer = sys.gettrace()
        sys.settrace(_Pacer().on_call)
        try:
            importlib.import_module(module)
        finally:
            sys.settrace(tracer)
        _imported.add(module)


class _Pacer:
    def __init__(self) -> None:
        self._pause_at = time.monotonic() + _WORK_S

    def on_call(self, *_: Any) -> None:
        if time.monotonic() >= self._pause_at:
            before_s = time.process_time()
            time.sleep(_PAUSE_S)
            is_busy = time.process_time() - before_s > _BUSY_SHARE * _PAUSE_S
            self._pause_at = time.monotonic() + (_WORK_S if is_busy else _WORK_BESIDE_IDLE_LOOP_S)


def _load_arrow_libraries() -> None:
    """As a foreign function, `dlopen` runs without the GIL. What it fails to load is left to the import."""
    spec, dlopen = importlib.util.find_spec("pyarrow"), getattr(ctypes.CDLL(None), "dlopen", None)
    if spec is not None and spec.origin is not None and dlopen is not None:
        for name in _ARROW_LIBRARIES:
            for library in Path(spec.origin).parent.glob(f"lib{name}.so.*"):
                dlopen(os.fsencode(library), os.RTLD_NOW)
