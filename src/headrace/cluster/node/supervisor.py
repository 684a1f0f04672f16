"""Keeps one worker process running. The worker ends when its input closes, so it never outlives its front."""

import asyncio
import contextlib
import json
import logging
from collections import deque
from collections.abc import Callable
from typing import Final

from headrace.cluster.node.forker import Forker

_log = logging.getLogger(__name__)

_PAUSE_S_MIN: Final = 0.1
_PAUSE_S_MAX: Final = 5
_STEADY_AFTER_S: Final = 10
_RELOAD_PATIENCE_S: Final = 10
_CAUSE_CHARACTERS_MAX: Final = 2000


def reload_answer(refusal: str) -> bytes:
    """A worker's answer to a reload. It is a JSON string, so it cannot be taken for an exit code."""
    return json.dumps(refusal[:_CAUSE_CHARACTERS_MAX]).encode() + b"\n"


class Supervisor:
    def __init__(self, role: str, forker: Forker, orders: bytes, on_exit: Callable[[str], None]) -> None:
        """`orders` are the first line of its input, where other users cannot read a password."""
        self.role = role
        self._forker = forker
        self._orders = orders
        self._on_exit = on_exit
        self._input: asyncio.StreamWriter | None = None
        self._answers: deque[asyncio.Future[str]] = deque()

    async def reload(self) -> str:
        """Returns why the worker refused the config, if it did. One that is down reads it as it starts."""
        if self._input is None or self._input.is_closing():
            return ""
        answer: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._answers.append(answer)
        self._input.write(b"reload\n")
        await asyncio.wait([answer], timeout=_RELOAD_PATIENCE_S)
        if answer.done():
            return answer.result()
        _log.warning("the %s worker has not answered the reload yet, and may still refuse it", self.role)
        return ""

    async def keep_running(self, may_start: asyncio.Event) -> None:
        """Cancelling this tells the worker to stop."""
        await may_start.wait()
        loop, pause_s = asyncio.get_running_loop(), _PAUSE_S_MIN
        while True:
            started_s = loop.time()
            code = await self._run_once()
            self._on_exit(self.role)
            was_steady = loop.time() - started_s > _STEADY_AFTER_S
            pause_s = _PAUSE_S_MIN if was_steady else min(pause_s * 2, _PAUSE_S_MAX)
            if code != "0":  # a worker exits with 0 after handing its unit over
                _log.warning(
                    "the %s worker ended with code %s, and starts again", self.role, code or "unknown"
                )
            await asyncio.sleep(pause_s)

    async def _run_once(self) -> str:
        """Returns the exit code, which is empty if the worker ended with the forker."""
        report, self._input = await self._forker.new_worker()
        line = b""
        with contextlib.closing(self._input), contextlib.suppress(ConnectionError):
            self._input.write(self._orders + b"\n")
            while (line := await report.readline()).startswith(b'"'):
                self._answers.popleft().set_result(json.loads(line))
                line = b""
        while self._answers:
            self._answers.popleft().set_result("")
        return line.decode().strip()
