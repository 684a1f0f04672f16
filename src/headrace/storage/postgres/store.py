"""One unit's connection, its one open transaction, and the gate that commits it.

Writes are queued without waiting for their answers. The gate opens once COMMIT has been answered.
"""

import asyncio
import functools
import logging
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Final, Self, TypeVar

from headrace.core.clock import Clock
from headrace.core.gate import Action, Gate
from headrace.core.waiting import on_disk
from headrace.storage.postgres import purging
from headrace.storage.postgres.migrations import migrate
from headrace.storage.postgres.ownership import take_over
from headrace.storage.postgres.pipeline import Answer, Rows
from headrace.storage.postgres.readers import PostgresSnapshot, Readers
from headrace.storage.postgres.schema import COMMIT_LOCK, use_schema
from headrace.storage.postgres.session import PostgresSession

T = TypeVar("T")

_log = logging.getLogger(__name__)

_SETTINGS: Final = {
    "default_transaction_isolation": "read committed",
    "statement_timeout": "0",
    "lock_timeout": "0",
    "idle_session_timeout": "0",
    "client_min_messages": "error",
    # Each statement here has its index. A plan made while a table is empty must still use it.
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "plan_cache_mode": "force_generic_plan",
    "jit": "off",
    # These free the locks of an owner whose machine has gone.
    "tcp_keepalives_idle": "5",
    "tcp_keepalives_interval": "2",
    "tcp_keepalives_count": "3",
    "tcp_user_timeout": "30s",
}
_SET: Final = "SELECT set_config($1, $2, false)"
_IDLE_LIMIT: Final = "idle_in_transaction_session_timeout"


class PostgresStore:
    def __init__(
        self,
        session: PostgresSession,
        readers: Readers,
        unit: int,
        clock: Clock,
        on_failure: Callable[[Exception], None],
    ) -> None:
        self.unit = unit
        self.gate = Gate(clock, self._commit, on_failure)
        self._session = session
        self._readers = readers
        self._in_transaction = False
        session.on_failure = self.gate.fail

    @classmethod
    async def open(
        cls,
        url: str,
        unit: str,
        clock: Clock,
        on_failure: Callable[[Exception], None],
        epoch: int | None = None,
        cluster: str | None = None,
        readers: Readers | None = None,
    ) -> Self:
        session = await PostgresSession.connect(url)
        try:
            await _configure(session)
            session.send(_SET, (_IDLE_LIMIT, "5s"))  # or, frozen while it opens, it would hold up all others
            await migrate(session)
            await use_schema(session)
            number = await take_over(session, unit, epoch, cluster)
            await session.ask(_SET, (_IDLE_LIMIT, "0"))
        except BaseException:
            session.close()
            raise
        return cls(session, readers or Readers(url), number, clock, on_failure)

    def write(self, sql: str, parameters: Sequence[Any] = ()) -> None:
        """Change the store, as part of the next commit. Any error is fatal: check constraints first."""
        if not self._in_transaction:
            self._in_transaction = True
            self._session.send("BEGIN")
            self.gate.changed()
        self._session.send(sql, parameters)

    def write_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        for row in rows:
            self.write(sql, row)

    def read(self, sql: str, parameters: Sequence[Any] = ()) -> Rows:
        """A quick read that blocks the loop. Like `read_later` and `ask`, it sees uncommitted writes."""
        return self._session.fetch(sql, parameters)

    def read_later(self, sql: str, parameters: Sequence[Any], done: Answer) -> None:
        self._session.send(sql, parameters)
        self._session.expect(lambda rows: self.gate.soon(lambda: done(rows)))

    async def ask(self, sql: str, parameters: Sequence[Any] = ()) -> Rows:
        return await self._session.ask(sql, parameters)

    async def read_in_thread(self, query: Callable[[PostgresSnapshot], T], timeout_s: float) -> T:
        """Run a heavy read over everything written so far. Raises `TimeoutError` past its limit."""
        await on_disk(self.gate)
        return await self._readers.run(query, timeout_s)

    async def purge(self) -> None:
        is_stopped = threading.Event()
        try:
            await asyncio.to_thread(purging.purge, self._readers.url, is_stopped)
        finally:
            is_stopped.set()

    async def close(self) -> None:
        try:
            while self.gate.latest > self.gate.synced and not self.gate.failed:
                await asyncio.sleep(0.001)
        finally:
            self._session.close()
            if not self._readers.is_shared:
                self._readers.close()

    def _commit(self, done: Action) -> None:
        if self._session.error is not None:  # closed: what was written since went nowhere
            return
        if not self._in_transaction:
            done()
            return
        self._in_transaction = False
        self._session.send("SELECT pg_advisory_xact_lock_shared($1, $2)", COMMIT_LOCK)
        self._session.send("COMMIT")
        self._session.expect(lambda _: done())


async def _configure(session: PostgresSession) -> None:
    for setting in _SETTINGS.items():
        session.send(_SET, setting)
    [(synchronous, fsync)] = await session.ask(
        "SELECT current_setting('synchronous_commit'), current_setting('fsync')"
    )
    # Set even if unchanged, so that a reload of the server's settings cannot turn it off.
    session.send(_SET, ("synchronous_commit", "on" if synchronous == "off" else synchronous))
    if fsync == "off":
        _warn_of_fsync()


@functools.cache
def _warn_of_fsync() -> None:
    _log.warning("PostgreSQL runs with fsync off, so a power cut there can lose what was acknowledged")
