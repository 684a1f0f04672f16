"""Watches the disk and the memory. Near either limit, publishers are held while consumers drain."""

import asyncio
import contextlib
import ctypes
import logging
import os
import shutil
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from headrace.server.parts import Parts

log = logging.getLogger(__name__)

LOW_ON_DISK = "low on disk"
LOW_ON_MEMORY = "low on memory"

_LOOK_EVERY_S = 0.2
_SHARE_OF_MEMORY = 0.8
_MIB = 1 << 20


@contextlib.asynccontextmanager
async def running(parts: Parts) -> AsyncIterator[None]:
    watching = asyncio.create_task(_watch(parts))
    try:
        yield
    finally:
        watching.cancel()


def free_disk_bytes(parts: Parts) -> int:
    """What consumers have drained stays in the file, and counts as free: it is used again."""
    return shutil.disk_usage(parts.data_folder).free + parts.store.reusable_bytes()


def resident_bytes() -> int:
    """0 where there is no /proc, which turns the memory limit off."""
    try:
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    except OSError:
        return 0


async def _watch(parts: Parts) -> None:
    default_memory_max = int(_machine_memory_bytes() * _SHARE_OF_MEMORY)
    while True:
        limits = parts.config.limits
        memory_max = default_memory_max if limits.memory_mib_max is None else limits.memory_mib_max * _MIB
        with contextlib.suppress(OSError):  # a folder that has gone will fail the next commit
            short_of_disk = free_disk_bytes(parts) < limits.disk_free_mib_min * _MIB
            _set_alarm(parts, LOW_ON_DISK, short_of_disk, "free some space, or lower limits.diskFreeMibMin")
        if resident_bytes() > memory_max:
            _return_freed_memory()
        short_of_memory = resident_bytes() > memory_max
        _set_alarm(parts, LOW_ON_MEMORY, short_of_memory, "see limits.memoryMibMax")
        for listener in parts.listeners.by_wire.values():
            listener.is_short_of_memory = short_of_memory
        await asyncio.sleep(_LOOK_EVERY_S)


def _set_alarm(parts: Parts, reason: str, raised: bool, remedy: str) -> None:
    flow = parts.broker.runtime.flow
    if raised and reason not in flow.alarms:
        log.warning("%s, so publishers are held back; %s", reason, remedy)
    elif not raised and reason in flow.alarms:
        log.info("no longer %s", reason)
    else:
        return
    flow.set_alarm(reason, raised)


def _machine_memory_bytes() -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for container_limit in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(container_limit).read_text()))
    return min(limits)


def _return_freed_memory() -> None:
    """glibc keeps what Python has freed, so without this the alarm would outlast its cause."""
    trim: Callable[[int], int] | None = getattr(ctypes.CDLL(None), "malloc_trim", None)
    if trim is not None:
        trim(0)
