"""Loads a library on its first use without holding the event loop.

A thread that imports takes the GIL in short slices, except while the system loads a shared library for it.
"""

import asyncio
import ctypes
import importlib
import importlib.util
import os
from pathlib import Path
from typing import Final

# Plain C++, which may be loaded without the GIL. That is half of the time of importing pyarrow's core.
_ARROW_LIBRARIES: Final = ("arrow", "arrow_compute", "arrow_acero", "parquet", "arrow_dataset")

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
        importlib.import_module(module)
        _imported.add(module)


def _load_arrow_libraries() -> None:
    """As a foreign function, `dlopen` runs without the GIL. What it fails to load is left to the import."""
    spec, dlopen = importlib.util.find_spec("pyarrow"), getattr(ctypes.CDLL(None), "dlopen", None)
    if spec is not None and spec.origin is not None and dlopen is not None:
        for name in _ARROW_LIBRARIES:
            for library in Path(spec.origin).parent.glob(f"lib{name}.so.*"):
                dlopen(os.fsencode(library), os.RTLD_NOW)
