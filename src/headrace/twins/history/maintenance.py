"""Owns the head, and runs flushes, compaction and edits of stored history, one step at a time.

A step reads and computes in a thread, and its update then joins the loop's next commit.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Final, TypeVar

import msgspec

from headrace.core.errors import Unavailable
from headrace.core.gate import Gate
from headrace.core.pause import Pause
from headrace.core.settings import duration_ms
from headrace.core.waiting import on_disk
from headrace.twins.history import compaction, edits
from headrace.twins.history.budget import HeadBudget
from headrace.twins.history.compaction import Merge
from headrace.twins.history.head import Heads
from headrace.twins.history.rewriting import Rewriter
from headrace.twins.history.scan import ReadSnapshot, SeriesScanner
from headrace.twins.history.store import EntityHistory, HistoryReader, HistoryStore, ShardState, Update
from headrace.twins.history.unflushed import replaces_within
from headrace.twins.log.batches import DELETE_TEMPORAL, TEMPORAL_TOPIC
from headrace.twins.log.journal import TwinJournal

T = TypeVar("T")

_log = logging.getLogger(__name__)

_TICK_MS: Final = 2000
_HEAD_AGE_MAX_MS: Final = 60_000
_QUIET_HEAD_SHARE: Final = 20  # once writes pause, a head is flushed at 1/20 of its size limit
_RECORDS_PER_COMMIT: Final = 1024
_SWEEP_EVERY_MS: Final = 60_000
_EXPIRY_SCAN_EVERY_MS: Final = 3_600_000
_ENTITIES_PER_TICK: Final = 2000
_RETRY_MS: Final = 60_000
_STALL_ABOVE_BUDGET: Final = 1.25
_STALL_S: Final = 0.002
_STALL_S_MAX: Final = 0.05


class ReplacementPending(Exception):
    """A step was discarded, since it rolled up a range in which the head is to replace a sample."""


class Maintenance:
    def __init__(
        self,
        store: HistoryStore,
        journal: TwinJournal,
        gate: Gate,
        retention: str | None,
        state: ShardState,
        budget: HeadBudget | None = None,
    ) -> None:
        """`budget` is the memory for heads, if several shards in this process share it."""
        self.flushed_before = state.flushed_before
        self.rolled_up_before = state.rolled_up_before
        self.steps = 0  # how many steps have run; retention tiers change only in a step
        self.quick_reader = store.quick_reader
        self._store = store
        self._journal = journal
        self._gate = gate
        self._age_max_us = None if retention is None else duration_ms(retention) * 1000
        self._pause = Pause(gate.clock)
        self._heads = Heads(state.flushed_before, self._pause.interrupt)
        self._budget = budget or HeadBudget()
        self._budget.add(self._heads)
        self.add = self._heads.add  # in the order of the journal, as each change is appended or replayed
        self._lock = asyncio.Lock()
        self._task: asyncio.Task[None] | None = None
        self._has_dropped_series = bool(state.dropped_keys)
        self._merge: Merge | None = None
        self._is_merge_overdue: bool | None = None  # None if the segments must be looked at again
        self._is_quiet = False
        self._frozen_at = gate.clock.now_ms()
        self._next_sweep_at = self._next_expiry_scan_at = self._retry_at = 0
        self._expiry_cursor = "", ""  # how far the search for expired histories has got

    def start(self) -> None:
        """Starts the background work. Call it once the journal is replayed."""
        self._task = asyncio.create_task(self._run())

    async def stop(self) -> None:
        """Flushes all, so that the next start has nothing to replay."""
        try:
            if self._task is not None:
                self._task.cancel()
                with suppress(Unavailable):
                    await self.edit(lambda rewriter: None)
        finally:
            self._budget.remove(self._heads)

    def read_snapshot(self) -> ReadSnapshot:
        """What a read that starts now sees: the time, the retention cutoff and the unflushed heads."""
        heads, now = self._heads, self._journal.now()
        oldest = 0 if self._age_max_us is None else now - self._age_max_us
        return ReadSnapshot(now, oldest, [*heads.frozen, heads.active], heads.last_stamp)

    async def edit(self, work: Callable[[Rewriter], T]) -> T:
        """Flushes the head, and runs `work` as one step. What the caller writes next joins its commit."""
        async with self._lock:
            self._freeze()
            for _ in range(len(self._heads.frozen)):
                await self._flush()
            self._is_merge_overdue = None
            return await self._step(work)

    async def step(self, work: Callable[[Rewriter], T]) -> T:
        """As `edit`, but `work` sees only what is flushed. It may raise `ReplacementPending`."""
        async with self._lock:
            self._is_merge_overdue = None
            return await self._step(work)

    async def read(self, query: Callable[[HistoryReader], T]) -> T:
        """Reads what is flushed, in a thread."""
        return await self._store.read(query, math.inf)

    async def free_deleted(self) -> None:
        """Returns once no block holds anything of a deleted series."""
        while self._has_dropped_series:
            await self.step(compaction.sweep_dropped)

    async def delete(
        self, find: Callable[[HistoryReader], list[tuple[str, EntityHistory]]], is_announced: bool = True
    ) -> int:
        """Deletes the histories that `find` gives, each with its namespace, and says how many."""

        def work(rewriter: Rewriter) -> list[tuple[str, EntityHistory]]:
            found = find(rewriter.reader)
            for namespace, record in found:
                edits.delete_entity(rewriter, namespace, record)
            return found

        deleted = await self.edit(work)
        for namespace, record in deleted if is_announced else ():
            self._journal.announce(namespace, TEMPORAL_TOPIC, DELETE_TEMPORAL, record.id, None)
        return len(deleted)

    async def delete_expired(self, namespace: str, ids: list[str]) -> None:
        """Deletes the histories of those `ids` that are still expired."""
        moment = self.read_snapshot()._replace(heads=[])

        def find(reader: HistoryReader) -> list[tuple[str, EntityHistory]]:
            scanner = SeriesScanner(reader, namespace, moment)
            return [(namespace, record) for record in scanner.entities(ids) if scanner.is_expired(record)]

        await self.delete(find)

    async def run_due_steps(self, is_quiet: bool) -> None:
        """Runs the flushes, merges and sweeps that are due. `is_quiet` says that writes have paused."""
        if is_quiet and not self._is_quiet:
            self._is_merge_overdue = None
        self._is_quiet = is_quiet
        has_more = True
        while has_more:
            async with self._lock:
                has_more = await self._next_step()
        if self._gate.clock.now_ms() >= self._next_expiry_scan_at:
            await self._find_expired()

    async def _run(self) -> None:
        while not self._gate.failed:
            last_stamp = self._heads.last_stamp
            if not self._heads.frozen:
                await self._pause.sleep(_TICK_MS)
            try:
                await self.run_due_steps(
                    is_quiet=not self._heads.frozen and last_stamp == self._heads.last_stamp
                )
            except Unavailable:  # the store has logged why
                await asyncio.sleep(1)
            except Exception:
                _log.exception("history could not be tidied; the next try is in a minute")
                self._retry_at = self._next_expiry_scan_at = self._gate.clock.now_ms() + _RETRY_MS

    async def _next_step(self) -> bool:
        now, heads = self._gate.clock.now_ms(), self._heads
        is_old = abs(now - self._frozen_at) >= _HEAD_AGE_MAX_MS
        if is_old or heads.active.size >= heads.size_max // (_QUIET_HEAD_SHARE if self._is_quiet else 1):
            self._freeze()
        may_compact = now >= self._retry_at
        if self._is_merge_overdue is None and may_compact:
            await self._plan_merge()
        elif heads.frozen and not (may_compact and self._merge and self._is_merge_overdue):
            await self._flush()
        elif not may_compact:
            return False
        elif self._merge is not None:
            if not await self._step(partial(compaction.merge_step, merge=self._merge)):
                self._merge = self._is_merge_overdue = None
        elif self._has_dropped_series:
            await self._step(compaction.sweep_dropped)
        elif self._age_max_us is not None and now >= self._next_sweep_at:
            if not await self._step(partial(compaction.sweep_old, oldest=self.read_snapshot().oldest)):
                self._next_sweep_at = now + _SWEEP_EVERY_MS
        else:
            return False
        return True

    def _freeze(self) -> None:
        self._journal.now()  # so that no later change has the head's last stamp
        self._heads.freeze(self._journal.next_offset)
        self._frozen_at = self._gate.clock.now_ms()

    async def _flush(self) -> None:
        head = self._heads.frozen[0]
        try:
            _, update = await self._compute_update(
                partial(compaction.flush, head=head, size_max=self._heads.size_max)
            )
        except Unavailable:
            raise
        except Exception as error:  # fatal, since unflushed heads would pile up in memory
            self._gate.fail(error)
            raise
        # Many records take several commits. Readers find each series in the head until the last one.
        records, update.entities = iter(update.entities.items()), {}
        assert update.state is not None
        unflushed = msgspec.structs.replace(update.state, flushed_before=self.flushed_before)
        while len(some := dict(islice(records, _RECORDS_PER_COMMIT))) == _RECORDS_PER_COMMIT:
            self._store.apply(Update(unflushed, some))
            await on_disk(self._gate)
        update.entities = some
        self._store.apply(update)
        self._heads.frozen.pop(0)
        self.flushed_before, self._is_merge_overdue = head.end_offset, None
        self._frozen_at = self._gate.clock.now_ms()

    async def _plan_merge(self) -> None:
        segments = await self._in_thread(lambda reader: reader.segments())
        self._is_merge_overdue = compaction.is_overdue(segments)
        if self._merge is None and (chosen := compaction.segments_to_merge(segments, self._is_quiet)):
            self._merge = Merge(chosen, await self._step(Rewriter.new_number))

    async def _find_expired(self) -> None:
        """Checks a few entities for expiry in each call, so that a million of them slow nothing down."""
        moment, cursor = self.read_snapshot(), self._expiry_cursor

        def look(reader: HistoryReader) -> tuple[tuple[str, str] | None, dict[str, list[str]]]:
            records = reader.entities_after(*cursor, _ENTITIES_PER_TICK)
            scanners = {name: SeriesScanner(reader, name, moment) for name in {name for name, _ in records}}
            expired: dict[str, list[str]] = {}
            for namespace, record in records:
                if scanners[namespace].is_expired(record):
                    expired.setdefault(namespace, []).append(record.id)
            return (records[-1][0], records[-1][1].id) if len(
                records
            ) == _ENTITIES_PER_TICK else None, expired

        reached, expired = await self._in_thread(look)
        for namespace, ids in expired.items():
            await self.delete_expired(namespace, ids)
        self._expiry_cursor = reached or ("", "")
        if reached is None:
            self._next_expiry_scan_at = self._gate.clock.now_ms() + _EXPIRY_SCAN_EVERY_MS

    async def _step(self, work: Callable[[Rewriter], T]) -> T:
        result, update = await self._compute_update(work)
        heads = [*self._heads.frozen, self._heads.active]
        if update.rolled_up and any(replaces_within(head, update.rolled_up) for head in heads):
            raise ReplacementPending
        self._store.apply(update)
        self.steps += 1
        self.rolled_up_before = max([self.rolled_up_before, *(end for *_, end in update.rolled_up)])
        self._has_dropped_series = bool(update.state and update.state.dropped_keys)
        return result

    async def _compute_update(self, work: Callable[[Rewriter], T]) -> tuple[T, Update]:
        def compute(reader: HistoryReader) -> tuple[T, Update]:
            rewriter = Rewriter(reader)
            return work(rewriter), rewriter.result()

        return await self._in_thread(compute)

    async def _in_thread(self, read: Callable[[HistoryReader], T]) -> T:
        """A busy loop leaves a thread little of the GIL, so the loop sleeps briefly while heads pile up."""
        result = asyncio.ensure_future(self._store.read(read, math.inf))
        self._budget.waiting += 1
        try:
            while not result.done():
                if self._gate.failed:
                    raise Unavailable("the store has failed")
                heads = self._budget.used()
                if heads > _STALL_ABOVE_BUDGET:
                    time.sleep(min(_STALL_S * heads**3, _STALL_S_MAX) / self._budget.waiting)
                await asyncio.wait([result], timeout=0.001 if heads > _STALL_ABOVE_BUDGET else 0.05)
            return result.result()
        finally:
            self._budget.waiting -= 1
            result.cancel()
