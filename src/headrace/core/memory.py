"""How much memory this process may count on."""

import contextlib
import functools
import os
from pathlib import Path


@functools.cache
def machine_memory_bytes() -> int:
    """The machine's, or the container's if that is less."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for container_limit in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(container_limit).read_text()))
    return min(limits)
