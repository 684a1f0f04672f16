"""Replays the journal after a crash, schedules flushes of the cache, and trims the journal."""

import asyncio
from typing import Final

from headrace.core.clock import Timer
from headrace.core.gate import Gate
from headrace.core.settings import duration_ms
from headrace.core.turns import Turns
from headrace.twins.log.batches import entries
from headrace.twins.log.changes import Change
from headrace.twins.log.config import FeedConfig
from headrace.twins.state.flusher import Flusher
from headrace.twins.write.apply import Applier

_TICK_MS: Final = 5000


class JournalMaintenance:
    def __init__(self, applier: Applier, gate: Gate, feed: FeedConfig) -> None:
        self.flusher = Flusher(applier.cache, applier.journal)
        self._applier = applier
        self._journal = applier.journal
        self._gate = gate
        self._age_max_us = duration_ms(feed.retention) * 1000
        self._bytes_max = feed.bytes_max
        self._is_working = self._is_trimming = self._is_stopped = False
        self._timer: Timer | None = None

    async def start(self) -> None:
        """Nothing may use the entities before this is done."""
        await self._replay()
        self._journal.on_batch.append(self._batch_stored)
        self._timer = self._gate.clock.call_later(0, self._tick)

    async def stop(self) -> None:
        """Flush all, so that the next start has nothing to replay."""
        self._is_stopped = True
        if self._timer is not None:
            self._timer.cancel()
        while not self._gate.failed and self._journal.flushed_before < self._journal.next_offset:
            self.flusher.step()
            await asyncio.sleep(0)

    async def _replay(self) -> None:
        """Reads in batches and yields between them, so that a cluster node can renew its lease meanwhile."""
        applier, journal, cache, turns = self._applier, self._journal, self._applier.cache, Turns()
        offset = min(journal.flushed_before, applier.history.flushed_before)
        while batches := await journal.read(offset):
            found = [entry for batch in batches for _, entry in entries(batch, offset)]
            changes, offset = [entry for entry in found if isinstance(entry, Change)], batches[-1].end
            for namespace in {change.namespace for change in changes}:
                await cache.load(namespace, [each.id for each in changes if each.namespace == namespace])
            for change in changes:
                applier.reapply(change)
            if cache.dirty_bytes > cache.rows_bytes_max // 2:
                cache.write(cache.take_dirty())
            await turns.give_way()

    def _batch_stored(self) -> None:
        if self.flusher.is_due():
            self._work_soon()

    def _tick(self) -> None:
        self._timer = self._gate.clock.call_later(_TICK_MS, self._tick)
        self._is_trimming = True
        self._work_soon()

    def _work_soon(self) -> None:
        """One step a turn, run by the gate so that a failure half way is never committed."""
        if not self._is_working:
            self._is_working = True
            self._gate.clock.call_soon(lambda: self._gate.soon(self._work))

    def _work(self) -> None:
        self._is_working = False
        if self._is_stopped:
            return
        is_flushing = self.flusher.is_due() and self.flusher.step()
        if self._is_trimming:
            needed_from = self._applier.history.flushed_before
            self._is_trimming = self._journal.trim(needed_from, self._age_max_us, self._bytes_max)
        if is_flushing or self._is_trimming:
            self._work_soon()
