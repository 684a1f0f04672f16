"""Watches the disk and the memory. Near either limit, publishers are held while consumers drain."""

import asyncio
import contextlib
import ctypes
import functools
import logging
import os
import shutil
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from headrace.config.schema import Config
from headrace.core.memory import machine_memory_bytes
from headrace.server.parts import Parts

log = logging.getLogger(__name__)

LOW_ON_DISK = "low on disk"
LOW_ON_MEMORY = "low on memory"

_CHECK_EVERY_S = 0.2
_SHARE_OF_MEMORY = 0.8
_MIB = 1 << 20
_TRIM_AFTER_GROWTH_BYTES = 24 * _MIB
_TRIM_GAP_S_MIN = 1  # pages that are returned and then used again cost a fault each
# A disk that could fill between two checks is checked more often.
_WRITTEN_BYTES_PER_S_MAX = 2048 * _MIB
_CHECK_GAP_S_MIN = 0.01
_FREE_BYTES_MIN = 8 * _MIB  # whatever the config says
# No message may use the last of the disk, which is kept for acknowledgements and deletions.
_RESERVE_BYTES_MAX = 32 * _MIB
_COPIES_ON_DISK_MAX = 3  # a message is in the log and in the database, and may be moving to another queue


@contextlib.asynccontextmanager
async def running(parts: Parts) -> AsyncIterator[None]:
    watching = asyncio.create_task(_watch(parts))
    try:
        yield
    finally:
        watching.cancel()


def resident_bytes() -> int:
    """0 where there is no /proc, which turns the memory limit off."""
    try:
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    except OSError:
        return 0


def memory_bytes_max(config: Config) -> int:
    mib_max = config.limits.memory_mib_max
    return _default_memory_bytes_max() if mib_max is None else mib_max * _MIB


@functools.cache
def _default_memory_bytes_max() -> int:
    return int(machine_memory_bytes() * _SHARE_OF_MEMORY)


async def _watch(parts: Parts) -> None:
    trimmed_to, trimmed_at = resident_bytes(), 0.0
    while True:
        memory_max = memory_bytes_max(parts.config)
        wait_s = _CHECK_EVERY_S
        with contextlib.suppress(OSError):  # a folder that has gone will fail the next commit
            wait_s = min(max(_check_disk(parts) / _WRITTEN_BYTES_PER_S_MAX, _CHECK_GAP_S_MIN), wait_s)
        resident = resident_bytes()
        trimmed_to = min(trimmed_to, resident)
        has_grown = resident - trimmed_to > _TRIM_AFTER_GROWTH_BYTES
        if resident > memory_max or (has_grown and time.monotonic() - trimmed_at > _TRIM_GAP_S_MIN):
            _return_freed_memory()
            trimmed_to, trimmed_at = resident_bytes(), time.monotonic()
        short_of_memory = resident_bytes() > memory_max
        _set_alarm(parts, LOW_ON_MEMORY, short_of_memory, "see limits.memoryMibMax")
        for listener in parts.listeners.by_name.values():
            listener.is_short_of_memory = short_of_memory
        await asyncio.sleep(wait_s)


def _check_disk(parts: Parts) -> int:
    """Returns the room that is left. Space that is free only inside the store does not count."""
    flow = parts.broker.runtime.flow
    free = shutil.disk_usage(parts.data_folder).free
    room = free - parts.store.manage_disk_space(free, LOW_ON_DISK in flow.resource_alarms)
    free_min = max(parts.config.limits.disk_free_mib_min * _MIB, _FREE_BYTES_MIN)
    _set_alarm(parts, LOW_ON_DISK, room < free_min, "drain or purge queues, or free some space")
    reserve = min(free_min // 2, _RESERVE_BYTES_MAX)
    flow.set_disk_room((room - reserve) // _COPIES_ON_DISK_MAX)
    return room


def _set_alarm(parts: Parts, reason: str, raised: bool, remedy: str) -> None:
    flow = parts.broker.runtime.flow
    if raised and reason not in flow.resource_alarms:
        log.warning("%s, so publishers are held back; %s", reason, remedy)
    elif not raised and reason in flow.resource_alarms:
        log.info("no longer %s", reason)
    else:
        return
    flow.set_alarm(reason, raised)


def _return_freed_memory() -> None:
    """glibc keeps what is freed, and seldom reuses Arrow's aligned buffers."""
    trim: Callable[[int], int] | None = getattr(ctypes.CDLL(None), "malloc_trim", None)
    if trim is not None:
        trim(0)
