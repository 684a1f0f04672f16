"""Keeps the twins' journal for the sinks that read a change stream, and slows its writers for them."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Protocol

from headrace.core.gate import Action
from headrace.core.waiting import on_disk
from headrace.server.parts import Parts
from headrace.twins.log import feed
from headrace.twins.log.readers import UNLIMITED, JournalReaders

# For each sink that holds a change stream: its offset, and the bytes of journal that may wait for it.
Holds = list[tuple[int, int]]

SINK_IS_BEHIND = "a sink of the change streams is too far behind"

_REPORT_EVERY_S = 0.1


@asynccontextmanager
async def running(parts: Parts) -> AsyncIterator[None]:
    reporting = asyncio.create_task(
        keep_reporting_holds(parts, JournalKeeper(parts, parts.twins.journal).hold)
    )
    try:
        yield
    finally:
        reporting.cancel()


async def keep_reporting_holds(parts: Parts, report: Callable[[Holds], Awaitable[bool]]) -> None:
    """Tells the journal how far the sinks have read, and tells the sinks whether writers wait for them."""
    while True:
        holds = parts.sinks.holds(feed.STREAMS)
        if holds:
            await on_disk(parts.gate)  # after a crash, a sink reads from its stored offset
        is_full = await report([(offset, bytes_max) for _, offset, bytes_max in holds])
        for stream, _, _ in holds:
            stream.log_is_full = is_full
        await asyncio.sleep(_REPORT_EVERY_S)


class HeldJournal(Protocol):
    """A `TwinJournal`, or what stands for those of several shards."""

    readers: JournalReaders
    total_bytes: int
    on_batch: list[Callable[[], None]]

    async def bytes_before(self, offset: int) -> int: ...


class JournalKeeper:
    """Holds back the journal's retention for the sinks, and pauses its writers when a sink
    is too far behind.
    """

    def __init__(self, parts: Parts, journal: HeldJournal, on_change: Action = lambda: None) -> None:
        """`on_change` is called when writers begin or cease to wait."""
        self._journal = journal
        self._on_change = on_change
        self._flow = parts.broker.runtime.flow
        self._write_holds = parts.write_holds
        self._holds: Holds = []
        self._total_bytes_max = UNLIMITED
        self._journal.on_batch.append(self._update_backpressure)

    async def hold(self, holds: Holds) -> bool:
        """Keep what these sinks need. Returns whether writers wait for them."""
        readers = self._journal.readers
        readers.floor = min((offset for offset, _ in holds), default=UNLIMITED)
        if holds != self._holds:
            self._holds = holds
            limits = [await self._journal.bytes_before(offset) + bytes_max for offset, bytes_max in holds]
            self._total_bytes_max = min(limits, default=UNLIMITED)
        self._update_backpressure()
        return readers.is_full

    def _update_backpressure(self) -> None:
        is_full = self._journal.total_bytes > self._total_bytes_max
        if is_full != self._journal.readers.is_full:
            (self._write_holds.add if is_full else self._write_holds.discard)(SINK_IS_BEHIND)
            self._journal.readers.set_full(is_full, self._flow.apply_backpressure)
            self._on_change()
