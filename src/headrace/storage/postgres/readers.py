"""Reads that take turns in threads: each on a connection of its own, over one snapshot, within a limit."""

import itertools
import logging
import queue
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Final, TypeVar

from headrace.core.errors import Unavailable
from headrace.storage.postgres.pipeline import PostgresError, PostgresPipeline, Rows
from headrace.twins.query.scheduler import READS_MAX, Scheduler, ThreadTurns

T = TypeVar("T")

_log = logging.getLogger(__name__)

_IDLE_CONNECTIONS_MAX: Final = 4
_SHARED_CONNECTIONS_MAX: Final = 12  # they stay open, since one query may ask every shard
_STATEMENT_S_MAX: Final = 3600
_PAUSE_S_MAX: Final = 30  # between two statements, beyond the read's own limit
_ROLLBACK_S_MAX: Final = 5
_FIRST_ROWS: Final = 32
_ROWS_MAX: Final = 256
_QUERY_CANCELED: Final = "57014"

# The idle timeout keeps a frozen node from holding its tables' locks for good.
_LIMITS: Final = """
SELECT set_config('search_path', 'headrace', true), set_config('jit', 'off', true),
    set_config('enable_seqscan', 'off', true),
    set_config('statement_timeout', $1, true), set_config('idle_in_transaction_session_timeout', $2, true)
"""


class PostgresSnapshot:
    def __init__(self, pipeline: PostgresPipeline, turn: ThreadTurns) -> None:
        self._pipeline = pipeline
        self.turn = turn
        self._cursors = itertools.count()
        self._finished: list[str] = []

    def fetch(self, sql: str, parameters: Sequence[Any] = ()) -> Rows:
        while self._finished:
            self._pipeline.send(f"CLOSE {self._finished.pop()}", prepare=False)
        with self.turn.waiting_for_database():
            return self._pipeline.fetch(sql, parameters, _deadline(self.turn), prepare=False)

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
    def __init__(self, url: str, is_shared: bool = False) -> None:
        """Readers that a process's shards share are closed by that process, and not by a store."""
        self.url = url
        self.is_shared = is_shared
        self._scheduler = Scheduler(reads_max=_SHARED_CONNECTIONS_MAX if is_shared else READS_MAX)
        self._idle_max = _SHARED_CONNECTIONS_MAX if is_shared else _IDLE_CONNECTIONS_MAX
        self._idle: queue.SimpleQueue[PostgresPipeline] = queue.SimpleQueue()
        self._is_closed = False

    async def run(self, query: Callable[[PostgresSnapshot], T], timeout_s: float) -> T:
        """Raises `TimeoutError` or `Unavailable`."""
        try:
            return await self._scheduler.run(lambda turn: self._run(query, turn), timeout_s)
        except PostgresError as error:
            _log.warning("a query failed: %s", error)
            raise Unavailable("the database did not answer the query; the log has the cause") from error

    def close(self) -> None:
        self._is_closed = True
        self._scheduler.close(wait=False)
        self._close_idle()

    def _run(self, query: Callable[[PostgresSnapshot], T], turn: ThreadTurns) -> T:
        pipeline = self._begin(turn)
        is_broken = False
        try:
            return query(PostgresSnapshot(pipeline, turn))
        except (PostgresError, TimeoutError) as error:
            is_broken = True
            is_canceled = isinstance(error, PostgresError) and error.sqlstate == _QUERY_CANCELED
            if is_canceled or turn.used_s > turn.limit_s:
                raise TimeoutError from None
            raise
        finally:
            if is_broken or self._idle.qsize() >= self._idle_max:
                pipeline.close()
            else:
                self._end(pipeline)

    def _begin(self, turn: ThreadTurns) -> PostgresPipeline:
        """An idle connection may have been cut meanwhile, and is then replaced."""
        limit_ms = int(min(turn.limit_s, _STATEMENT_S_MAX) * 1000) + 1
        settings = str(limit_ms), str(limit_ms + _PAUSE_S_MAX * 1000)
        while True:
            try:
                pipeline, is_new = self._idle.get_nowait(), False
            except queue.Empty:
                pipeline, is_new = PostgresPipeline(self.url), True
            try:
                pipeline.send("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
                pipeline.fetch(_LIMITS, settings, _deadline(turn))
            except (PostgresError, TimeoutError) as error:
                pipeline.close()
                if is_new or isinstance(error, TimeoutError):
                    raise
            else:
                return pipeline

    def _end(self, pipeline: PostgresPipeline) -> None:
        try:
            pipeline.fetch("ROLLBACK", (), time.monotonic() + _ROLLBACK_S_MAX)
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


def _deadline(turn: ThreadTurns) -> float:
    return time.monotonic() + min(turn.limit_s - turn.used_s, _STATEMENT_S_MAX)
