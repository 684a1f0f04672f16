"""The server as a process: its event loop, signals, log and exit codes."""

import asyncio
import contextlib
import ctypes
import gc
import logging
import os
import platform
import resource
import signal
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, NoReturn

import apsw
import uvloop

from headrace.cli import logs
from headrace.cli.banner import banner
from headrace.cli.exits import fail, refuse
from headrace.config.loading import Loaded
from headrace.config.schema import LoggingConfig
from headrace.core.loop_monitor import LOOP_MONITOR
from headrace.core.settings import ConfigError
from headrace.core.switch_interval import SWITCH_INTERVAL
from headrace.server.assembly import assembled
from headrace.server.listeners import PortError
from headrace.server.parts import Parts
from headrace.server.reloading import reload_and_log
from headrace.storage.errors import StoreError
from headrace.twins.model.checksums import DamagedData

log = logging.getLogger("headrace")

EXIT_STORE_FAILED = 3

_M_ARENA_MAX = -8  # from glibc's malloc.h

Companion = Callable[[Parts], Coroutine[Any, Any, None]]


def first_config(load: Callable[[], Loaded]) -> Loaded:
    """Read the config, and log as it says from now on. Exits if it is wrong."""
    logs.configure(LoggingConfig())
    try:
        loaded = load()
    except ConfigError as error:
        refuse(error)
    logs.configure(loaded.config.logging)
    return loaded


def run_server(loaded: Loaded, load: Callable[[], Loaded], companion: Companion | None = None) -> None:
    """Serve until SIGINT or SIGTERM. `load` is for reloads. `companion` starts once the server is ready."""
    run_process(_serve(loaded, load, companion))


def run_process(main: Coroutine[Any, Any, None]) -> None:
    _tune_process()
    try:
        uvloop.run(main)
    except ConfigError as error:
        refuse(error)
    except (PortError, StoreError) as error:
        fail(str(error))


def watch_signals() -> asyncio.Queue[int]:
    signals: asyncio.Queue[int] = asyncio.Queue()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, number)
    return signals


async def reload_on_hangup(signals: asyncio.Queue[int], reload: Callable[[], Awaitable[None]]) -> None:
    """Returns at any other signal. The process is serving meanwhile, so its loop's turns are watched."""
    with LOOP_MONITOR.watching():
        while await signals.get() == signal.SIGHUP:
            await reload_and_log(reload)


async def _serve(loaded: Loaded, load: Callable[[], Loaded], companion: Companion | None) -> None:
    signals = watch_signals()
    async with assembled(loaded, load, exit_at_once) as parts, asyncio.TaskGroup() as tasks:
        parts.reloaders.append(lambda new: lambda: logs.configure(new.config.logging))
        gc.freeze()
        print(banner(parts), flush=True)
        alongside = tasks.create_task(companion(parts)) if companion else None
        await reload_on_hangup(signals, lambda: parts.reload("signal"))
        if alongside is not None:
            alongside.cancel()


def _tune_process() -> None:
    SWITCH_INTERVAL.take_over()
    # Messages form no cycles, and a batch of them would set off a collection every 700 objects.
    # A collection holds the loop, so the two young ones are kept to 14,000 objects and the full one is rare.
    gc.set_threshold(7_000, 0, 700)
    _share_one_heap()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def _share_one_heap() -> None:
    """What one thread or library has freed then serves the others, rather than adding to the peak."""
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if platform.libc_ver()[0] == "glibc" and "MALLOC_ARENA_MAX" not in os.environ:
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def exit_at_once(error: Exception) -> NoReturn:
    """Memory is ahead of the disk, so even a clean stop could show clients what was never stored."""
    if isinstance(error, apsw.CorruptError | apsw.NotADBError):
        log.critical("the store is damaged (%s); restore it from a backup", error)
    elif isinstance(error, DamagedData):
        log.critical("%s", error)
    elif isinstance(error, apsw.FullError | apsw.IOError | OSError):
        log.critical(
            "the store cannot be written (%s); free space on the disk or repair it, then start again. "
            "Nothing that was acknowledged is lost",
            error,
        )
    elif isinstance(error, StoreError):
        log.critical("%s; start again once it is back. Nothing that was acknowledged is lost", error)
    else:
        log.critical("stopping after an internal error. Nothing acknowledged is lost", exc_info=error)
    os._exit(EXIT_STORE_FAILED)
