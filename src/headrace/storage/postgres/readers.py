"""Heavy reads: each in a thread, on a connection of that thread's, over one snapshot, within a limit."""

import asyncio
import itertools
import logging
import queue
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Final, TypeVar

from headrace.core.errors import Unavailable
from headrace.storage.postgres.pipeline import Pipeline, PostgresError, Rows

T = TypeVar("T")

_log = logging.getLogger(__name__)

_THREADS: Final = 4
_FIRST_ROWS: Final = 32
_ROWS_MAX: Final = 256
_QUERY_CANCELED: Final = "57014"

# The last keeps a frozen node from holding its tables' locks for longer than its query may run.
_LIMITS: Final = """
SELECT set_config('search_path', $1, true), set_config('jit', 'off', true),
    set_config('enable_seqscan', 'off', true),
    set_config('statement_timeout', $2, true), set_config('idle_in_transaction_session_timeout', $2, true)
"""


class Snapshot:
    def __init__(self, pipeline: Pipeline, deadline: float) -> None:
        self._pipeline = pipeline
        self.deadline = deadline
        self._cursors = itertools.count()
        self._finished: list[str] = []

    def fetch(self, sql: str, parameters: Sequence[Any] = ()) -> Rows:
        while self._finished:
            self._pipeline.send(f"CLOSE {self._finished.pop()}", prepare=False)
        return self._pipeline.fetch(sql, parameters, self.deadline, prepare=False)

    def stream(self, sql: str, parameters: Sequence[Any] = (), count: int = _FIRST_ROWS) -> Iterator[Any]:
        """The rows in batches that grow from `count`, so that a caller who stops early pays for few."""
        cursor = f"c{next(self._cursors)}"
        self._pipeline.send(f"DECLARE {cursor} NO SCROLL CURSOR FOR {sql}", parameters, prepare=False)
        try:
            while True:
                rows = self.fetch(f"FETCH {count} FROM {cursor}")
                yield from rows
                if len(rows) < count:
                    return
                count = min(count * 4, _ROWS_MAX)
        finally:
            self._finished.append(cursor)  # not closed here: the collector may run this in any thread


class Readers:
    def __init__(self, url: str, search_path: str) -> None:
        self._url = url
        self._search_path = search_path
        self._threads = ThreadPoolExecutor(_THREADS, "headrace-read")
        self._idle: queue.SimpleQueue[Pipeline] = queue.SimpleQueue()
        self._is_closed = False

    async def run(self, query: Callable[[Snapshot], T], timeout_s: float) -> T:
        """Raises `TimeoutError` or `Unavailable`."""
        deadline = time.monotonic() + timeout_s
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, self._run, query, deadline)
        except PostgresError as error:
            _log.warning("a query failed: %s", error)
            raise Unavailable("the database did not answer the query; the log has the cause") from error

    def close(self) -> None:
        self._is_closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._close_idle()

    def _run(self, query: Callable[[Snapshot], T], deadline: float) -> T:
        pipeline = self._begin(deadline)
        is_spoiled = False
        try:
            return query(Snapshot(pipeline, deadline))
        except (PostgresError, TimeoutError) as error:
            is_spoiled = True
            is_canceled = isinstance(error, PostgresError) and error.sqlstate == _QUERY_CANCELED
            if is_canceled or time.monotonic() > deadline:
                raise TimeoutError from None
            raise
        finally:
            if is_spoiled:
                pipeline.close()
            else:
                self._end(pipeline, deadline)

    def _begin(self, deadline: float) -> Pipeline:
        """An idle connection may have been cut meanwhile, and is then replaced."""
        while True:
            try:
                pipeline, is_new = self._idle.get_nowait(), False
            except queue.Empty:
                pipeline, is_new = Pipeline(self._url), True
            limit_ms = min(max(int((deadline - time.monotonic()) * 1000) + 1, 1), 2**31 - 1)
            try:
                pipeline.send("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
                pipeline.fetch(_LIMITS, (self._search_path, str(limit_ms)), deadline)
            except (PostgresError, TimeoutError) as error:
                pipeline.close()
                if is_new or isinstance(error, TimeoutError):
                    raise
            else:
                return pipeline

    def _end(self, pipeline: Pipeline, deadline: float) -> None:
        try:
            pipeline.fetch("ROLLBACK", (), deadline)
        except (PostgresError, TimeoutError):
            pipeline.close()
        else:
            self._idle.put(pipeline)
            if self._is_closed:
                self._close_idle()

    def _close_idle(self) -> None:
        while True:
            try:
                self._idle.get_nowait().close()
            except queue.Empty:
                return
