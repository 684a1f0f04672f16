"""A store of either kind in the test's own process, which can be closed or crashed and opened again."""

import asyncio
import time
from contextlib import AsyncExitStack

from headrace.core.loop_clock import LoopClock
from headrace.core.waiting import on_disk
from headrace.storage.jetstream.replica import Replica
from headrace.storage.postgres.backend import PostgresBackend
from headrace.storage.sqlite.backend import SqliteBackend
from headrace.storage.sqlite.store import SqliteStore
from tests.support.cluster import connected
from tests.support.postgres import new_database

# With "slow sqlite" each commit completes late. PostgreSQL answers its commits and its paged reads late.
SIDES = ("sqlite", "slow sqlite", "postgres")
BROKER_SIDES = (*SIDES, "jetstream")  # it keeps only the broker's journal and the sinks' manifest


class ShiftedClock(LoopClock):
    shift_ms = 0

    def now_ms(self):
        return super().now_ms() + self.shift_ms


class Side:
    def __init__(self, kind, folder, url=None):
        self.kind = kind
        self.folder = folder
        self.url = url or (new_database() if kind == "postgres" else None)
        self.clock = ShiftedClock()
        self._failures = []
        self._cluster = None
        self._connections = AsyncExitStack()

    async def __aenter__(self):
        if self.kind == "jetstream":
            self.backend = await self._next_owner()
        elif self.url:
            self.backend = await PostgresBackend.open(
                self.url, "server", self.clock, self._failures.append, folder=self.folder
            )
        else:
            delay_s = 0.005 if self.kind == "slow sqlite" else 0
            store = SqliteStore(self.folder, self.clock, self._failures.append, lambda _: time.sleep(delay_s))
            self.backend = SqliteBackend(store)
        self.gate = self.backend.gate
        return self

    async def __aexit__(self, *_):
        await self.backend.close()
        await self._connections.aclose()
        assert not self._failures, self._failures

    async def _next_owner(self):
        """Its replica is built from the log alone, and snapshots are frequent."""
        nats = await self._connections.enter_async_context(connected(self._cluster))
        self._cluster = nats.name
        replica = Replica(nats, self.folder / "replica", 100_000, self._failures.append)
        await replica.take_over()
        return replica

    async def committed(self):
        waiting = asyncio.ensure_future(on_disk(self.gate))
        while not waiting.done():
            assert not self._failures
            await asyncio.wait([waiting], timeout=0.1)

    async def reopen(self):
        await self.__aexit__()
        return (await self.__aenter__()).backend

    async def crash(self):
        """Loses what was written in this turn."""
        assert not self._failures
        self.gate.failed = True
        return await self.reopen()
