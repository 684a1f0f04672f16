"""Keeps one worker process running. The worker ends when its input closes, so it never outlives its front."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from typing import Final

from headrace.cluster.forker import Forker

_log = logging.getLogger(__name__)

_PAUSE_S_MIN: Final = 0.1
_PAUSE_S_MAX: Final = 5
_STEADY_AFTER_S: Final = 10


class Supervisor:
    def __init__(self, role: str, forker: Forker, orders: bytes, on_exit: Callable[[str], None]) -> None:
        """`orders` are the first line of its input, where other users cannot read a password."""
        self._role = role
        self._forker = forker
        self._orders = orders
        self._on_exit = on_exit
        self._input: asyncio.StreamWriter | None = None

    def reload(self) -> None:
        if self._input is not None and not self._input.is_closing():
            self._input.write(b"reload\n")

    async def keep_running(self) -> None:
        """Cancelling this tells the worker to stop."""
        loop, pause_s = asyncio.get_running_loop(), _PAUSE_S_MIN
        while True:
            started_s = loop.time()
            code = await self._run_once()
            self._on_exit(self._role)
            was_steady = loop.time() - started_s > _STEADY_AFTER_S
            pause_s = _PAUSE_S_MIN if was_steady else min(pause_s * 2, _PAUSE_S_MAX)
            _log.warning("the %s worker ended with code %s, and starts again", self._role, code or "unknown")
            await asyncio.sleep(pause_s)

    async def _run_once(self) -> str:
        """Returns the exit code, which is empty if the worker ended with the forker."""
        report, self._input = await self._forker.new_worker()
        with contextlib.closing(self._input), contextlib.suppress(ConnectionError):
            self._input.write(self._orders + b"\n")
            return (await report.readline()).decode().strip()
        return ""
