"""The measures of the `sys` metric. Those that this platform cannot give are left out."""

import contextlib
import os
import shutil
import time
from collections.abc import Iterable
from pathlib import Path

UNITS = {
    "cpu_usage": "Percent",
    "memory_usage": "Megabytes",
    "disk_total": "Gigabytes",
    "disk_used": "Gigabytes",
    "disk_free": "Gigabytes",
}

_PROCESS = Path("/proc/self")


class SystemMeasures:
    def __init__(self) -> None:
        self._wall_s = time.monotonic()
        self._cpu_s = time.process_time()

    def read(self, names: Iterable[str]) -> dict[str, float]:
        measures: dict[str, float] = {}
        for name in names:
            with contextlib.suppress(OSError):
                measures.update(self._measure(name))
        return measures

    def _measure(self, name: str) -> dict[str, float]:
        if name == "cpu":
            wall_s, cpu_s = self._wall_s, self._cpu_s
            self._wall_s, self._cpu_s = time.monotonic(), time.process_time()
            return {"cpu_usage": 100 * (self._cpu_s - cpu_s) / max(self._wall_s - wall_s, 0.001)}
        if name == "memory":
            resident_pages = int((_PROCESS / "statm").read_text().split()[1])
            return {"memory_usage": resident_pages * os.sysconf("SC_PAGE_SIZE") / 1e6}
        if name == "disk":
            total, used, free = shutil.disk_usage(".")
            return {"disk_total": total / 1e9, "disk_used": used / 1e9, "disk_free": free / 1e9}
        if name == "threads":
            return {"threads": len(os.listdir(_PROCESS / "task"))}
        descriptors = list((_PROCESS / "fd").iterdir())
        return {name: len(descriptors) if name == "fds" else sum(path.is_file() for path in descriptors)}
