"""Keeps one worker process running. The worker ends when its input closes, so it never outlives its front."""

import asyncio
import contextlib
import logging
import signal
from collections.abc import Callable
from typing import Final

_log = logging.getLogger(__name__)

_PAUSE_S_MIN: Final = 0.1
_PAUSE_S_MAX: Final = 5
_STEADY_AFTER_S: Final = 10
_STOP_GRACE_S: Final = 15


class Supervisor:
    def __init__(self, role: str, command: list[str], orders: bytes, on_exit: Callable[[str], None]) -> None:
        """`orders` are the first line of its input, where other users cannot read a password."""
        self._role = role
        self._command = command
        self._orders = orders
        self._on_exit = on_exit
        self._process: asyncio.subprocess.Process | None = None
        self._keeping = asyncio.create_task(self._keep_running())

    def reload(self) -> None:
        if self._process is not None and self._process.stdin is not None and self._process.returncode is None:
            self._process.stdin.write(b"reload\n")

    async def stop(self) -> None:
        self._keeping.cancel()
        await asyncio.wait([self._keeping])
        if (process := self._process) is None or process.stdin is None:
            return
        process.stdin.close()
        try:
            await asyncio.wait_for(process.wait(), _STOP_GRACE_S)
        except TimeoutError:  # its last commit has no quorum, so nobody was told of what is in it
            with contextlib.suppress(ProcessLookupError):
                process.send_signal(signal.SIGKILL)

    async def _keep_running(self) -> None:
        loop, pause_s = asyncio.get_running_loop(), _PAUSE_S_MIN
        while True:
            started_s = loop.time()
            process = self._process = await asyncio.create_subprocess_exec(
                *self._command, stdin=asyncio.subprocess.PIPE
            )
            assert process.stdin is not None
            process.stdin.write(self._orders + b"\n")
            code = await process.wait()
            self._on_exit(self._role)
            was_steady = loop.time() - started_s > _STEADY_AFTER_S
            pause_s = _PAUSE_S_MIN if was_steady else min(pause_s * 2, _PAUSE_S_MAX)
            _log.warning("the %s worker ended with code %d, and starts again", self._role, code)
            await asyncio.sleep(pause_s)
