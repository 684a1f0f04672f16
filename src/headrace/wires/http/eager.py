"""Runs a handler at once, and spends a task on it only if it really waits.

Timeouts and HTTP clients ask for the current task before they wait. So one spare task stands by: it is
the current one during each eager step, and takes over the first coroutine that suspends.
"""

import asyncio
import types
from collections.abc import Coroutine, Generator
from typing import Any, Final

from headrace.wires.http.messages import Response

Answering = Coroutine[Any, Any, Response]

_current_task: Final = asyncio.current_task
# These two are asyncio's documented hooks for other implementations of tasks.
_enter_task: Final = asyncio._enter_task
_leave_task: Final = asyncio._leave_task


class _Spare:
    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self._handed_over: asyncio.Future[None] = self.loop.create_future()
        self._suspended: tuple[Answering, object] | None = None
        self.task = self.loop.create_task(self._stand_by())

    def take_over(self, coroutine: Answering, awaited: object) -> None:
        self._suspended = (coroutine, awaited)
        if not self._handed_over.done():
            self._handed_over.set_result(None)

    async def _stand_by(self) -> Response:
        try:
            await self._handed_over
        except asyncio.CancelledError:
            if self._suspended is None:
                raise
            self.task.uncancel()
            # The cancellation was meant for the coroutine, and reaches it at its next step.
            self.task.cancel()
        assert self._suspended is not None
        return await _resume(*self._suspended)


@types.coroutine
def _resume(coroutine: Answering, awaited: object) -> Generator[object, None, Response]:
    try:
        while True:
            try:
                yield awaited
            except BaseException as error:
                awaited = coroutine.throw(error)
            else:
                awaited = coroutine.send(None)
    except StopIteration as stop:
        response: Response = stop.value
        return response


class EagerRunner:
    def __init__(self) -> None:
        self.waiting: set[asyncio.Task[Response]] = set()
        self._spare: _Spare | None = None

    def run(self, coroutine: Answering) -> Response | asyncio.Task[Response]:
        spare = self._spare
        if spare is None:
            spare = self._spare = _Spare()
        loop, task = spare.loop, spare.task
        outer = _current_task(loop)
        if outer is not None:
            _leave_task(loop, outer)
        _enter_task(loop, task)
        try:
            awaited = coroutine.send(None)
        except StopIteration as stop:
            response: Response = stop.value
            return response
        finally:
            _leave_task(loop, task)
            if outer is not None:
                _enter_task(loop, outer)
        self._spare = None
        spare.take_over(coroutine, awaited)
        self.waiting.add(task)
        task.add_done_callback(self.waiting.discard)
        return task

    def rest(self) -> None:
        """Cancels the spare task. The next request makes a new one."""
        if self._spare is not None:
            self._spare.task.cancel()
            self._spare = None
