"""A pipeline driven by the event loop. It never reconnects: its first failure is its last."""

import asyncio
import os
import time
from collections.abc import Callable, Sequence
from typing import Any, Final, Self

from headrace.storage.postgres.pipeline import Answer, PostgresError, PostgresPipeline, Rows

SILENCE_S_MAX: Final = 30.0

_WATCH_EVERY_S: Final = 1.0


class PostgresSession:
    def __init__(self, pipeline: PostgresPipeline) -> None:
        self.on_failure: Callable[[Exception], None] = lambda error: None
        self.error: PostgresError | None = None
        self._pipeline = pipeline
        self._loop = asyncio.get_running_loop()
        self._socket = os.dup(pipeline.socket)  # libpq closes its own without warning
        self._loop.add_reader(self._socket, self._pump)
        self._is_writing = False
        self._pump_scheduled = False
        self._waiting: set[asyncio.Future[Rows]] = set()
        self._last_reply_at = 0.0
        self._watchdog = self._loop.call_later(_WATCH_EVERY_S, self._watch)

    @classmethod
    async def connect(cls, url: str) -> Self:
        return cls(await asyncio.to_thread(PostgresPipeline, url))

    def send(self, sql: str, parameters: Sequence[Any] = (), prepare: bool = True) -> None:
        """Queue a statement. After a failure it is dropped, as is all that came since the last commit."""
        if self.error is None:
            try:
                self._pipeline.send(sql, parameters, prepare)
            except PostgresError as error:
                self._fail(error)
            self._pump_soon()

    def expect(self, answer: Answer) -> None:
        """Call `answer` in a later turn with the last statement's rows, or never after a failure."""
        if self.error is not None:
            return
        if not self._pipeline.has_pending_results:
            self._last_reply_at = time.monotonic()

        def answered(rows: Rows) -> None:
            self._last_reply_at = time.monotonic()
            self._loop.call_soon(answer, rows)  # not from within another caller's `fetch`

        try:
            self._pipeline.expect(answered)
        except PostgresError as error:
            self._fail(error)
        self._pump()

    async def ask(self, sql: str, parameters: Sequence[Any] = (), prepare: bool = True) -> Rows:
        self.send(sql, parameters, prepare)
        if self.error is not None:
            raise self.error
        rows: asyncio.Future[Rows] = self._loop.create_future()
        self._waiting.add(rows)
        try:
            self.expect(lambda found: None if rows.done() else rows.set_result(found))
            return await rows
        finally:
            self._waiting.discard(rows)

    def fetch(self, sql: str, parameters: Sequence[Any] = ()) -> Rows:
        """Blocks the loop for a round trip, and for whatever is queued ahead."""
        if self.error is None:
            try:
                return self._pipeline.fetch(sql, parameters, time.monotonic() + SILENCE_S_MAX)
            except PostgresError as error:
                self._fail(error)
            except TimeoutError:
                self._fail(self._silence())
        assert self.error is not None
        raise self.error

    def close(self) -> None:
        """What is not committed is rolled back."""
        self._end(PostgresError("the connection is closed"))

    def _pump_soon(self) -> None:
        if not self._pump_scheduled:
            self._pump_scheduled = True
            self._loop.call_soon(self._pump)

    def _pump(self) -> None:
        self._pump_scheduled = False
        if self.error is not None:
            return
        try:
            has_more = self._pipeline.pump()
        except PostgresError as error:
            self._fail(error)
            return
        if has_more and not self._is_writing:
            self._loop.add_writer(self._socket, self._pump)
        elif self._is_writing and not has_more:
            self._loop.remove_writer(self._socket)
        self._is_writing = has_more

    def _watch(self) -> None:
        self._watchdog = self._loop.call_later(_WATCH_EVERY_S, self._watch)
        self._pump()  # first read any replies, in case this process was the one that stalled
        if self._pipeline.has_pending_results and time.monotonic() - self._last_reply_at > SILENCE_S_MAX:
            self._fail(self._silence())

    def _silence(self) -> PostgresError:
        return PostgresError(f"no answer for {SILENCE_S_MAX:g} s")

    def _fail(self, error: PostgresError) -> None:
        if self.error is None:
            self._end(error)
            self.on_failure(error)

    def _end(self, error: PostgresError) -> None:
        if self.error is not None:
            return
        self.error = error
        self._watchdog.cancel()
        self._loop.remove_reader(self._socket)
        self._loop.remove_writer(self._socket)
        os.close(self._socket)
        self._pipeline.close()
        for waiting in self._waiting:
            if not waiting.done():
                waiting.set_exception(error)
