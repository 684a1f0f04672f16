"""The messages that wait in a queue. Higher priorities go first, and each expires on time wherever it is."""

from collections.abc import Callable
from typing import Final

from headrace.broker.deadline_timer import DeadlineTimer
from headrace.broker.persistence.journal import NEVER, LogSummary
from headrace.broker.queues.entry import Entry
from headrace.broker.queues.priority_level import (
    BUSY_HEAD_BYTES,
    IDLE_HEAD_BYTES,
    BacklogTotals,
    PriorityLevel,
)
from headrace.broker.runtime import Runtime
from headrace.core.gate import Action

# A sweep looks at every entry in memory, so sweeps are this far apart unless more is already due.
_SWEEP_GAP_MS: Final = 10
_SWEEP_COST_MAX: Final = 1024


class Backlog:
    def __init__(
        self,
        runtime: Runtime,
        first_log: int,
        on_loaded: Callable[[], None],
        on_expired: Callable[[list[Entry]], None],
        cost_of: Callable[[Entry], int] | None = None,
        must_wait: Callable[[Entry, Action], bool] | None = None,
    ) -> None:
        """`cost_of` and `must_wait(entry, resume)` pace the expiry of entries for which that is costly."""
        self.first_log = first_log
        self.totals = BacklogTotals()
        self._runtime = runtime
        self._on_loaded = on_loaded
        self._on_expired = on_expired
        self._lowest = PriorityLevel(runtime, first_log, 0, self.totals, self._loaded)
        self._levels = [self._lowest]  # highest priority first
        self._deadline_timer = DeadlineTimer(runtime, self._sweep)
        self._busy = False
        self._cost_of = cost_of
        self._must_wait = must_wait
        self._is_waiting = False

    def restore(self, log: int, summary: LogSummary) -> None:
        self.level(log - self.first_log).restore(summary)

    def level(self, priority: int) -> PriorityLevel:
        if priority == 0:
            return self._lowest
        for level in self._levels:
            if level.priority == priority:
                return level
        level = PriorityLevel(self._runtime, self.first_log + priority, priority, self.totals, self._loaded)
        self._levels = sorted([*self._levels, level], key=lambda each: -each.priority)
        self.set_busy(self._busy)
        return level

    def set_busy(self, busy: bool) -> None:
        """A queue that is being consumed keeps more of its front in memory, split among its levels."""
        self._busy = busy
        self.totals.head_bytes_max = BUSY_HEAD_BYTES // len(self._levels) if busy else IDLE_HEAD_BYTES

    def append(self, entry: Entry, priority: int) -> None:
        self.level(priority).append(entry)
        if entry.expires_ms != NEVER:
            self._deadline_timer.fire_by(entry.expires_ms)

    def take(self, taker: object) -> Entry | None:
        for level in self._levels:
            if level.count:
                entry = level.take(taker)
                if entry is not None or level.is_reading():
                    return entry
        return None

    def is_reading(self) -> bool:
        return any(level.is_reading() for level in self._levels)

    def take_lowest(self) -> Entry | None:
        """The oldest entry of the lowest priority: the one that a length limit drops."""
        for level in reversed(self._levels):
            if level.count:
                return level.take(None)
        return None

    def give_back(self, entry: Entry) -> Entry:
        self._deadline_timer.fire_by(entry.expires_ms)
        return self.level(entry.priority).give_back(entry)

    def save(self, entry: Entry) -> None:
        if entry.page is not None:
            self.level(entry.priority).save(entry)

    def settle(self, entry: Entry) -> None:
        self.level(entry.priority).settle(entry)

    def peek(self, count: int) -> list[Entry]:
        return [entry for level in self._levels for entry in level.peek(count)][:count]

    def purge(self) -> int:
        count = self.totals.count
        for level in self._levels:
            level.purge()
        return count

    def delete(self) -> None:
        self._deadline_timer.cancel()
        for level in self._levels:
            level.delete()

    def watch_expiry(self) -> None:
        self._deadline_timer.fire_by(min([level.due_ms for level in self._levels]))

    def _loaded(self) -> None:
        self.watch_expiry()
        self._on_loaded()

    def _sweep(self) -> None:
        if self._is_waiting:
            return
        now_ms = self._runtime.clock.now_ms()
        for level in self._levels:
            level.expire(now_ms, self._choose, self._expired)

    def _stop_waiting(self) -> None:
        self._is_waiting = False
        self.watch_expiry()

    def _choose(self, due: list[Entry]) -> list[Entry]:
        """The entries that are due soonest, up to the cost that one sweep may have."""
        due.sort(key=lambda entry: (entry.expires_ms, entry.offset))
        cost = 0
        for index, entry in enumerate(due):
            if cost >= _SWEEP_COST_MAX:
                return due[:index]
            if self._must_wait is not None and self._must_wait(entry, self._stop_waiting):
                self._is_waiting = True
                return due[:index]
            cost += 1 if self._cost_of is None else self._cost_of(entry)
        return due

    def _expired(self, entries: list[Entry]) -> None:
        now_ms = self._runtime.clock.now_ms()
        due_ms = min([level.due_ms for level in self._levels])
        self._deadline_timer.fire_by(now_ms + 1 if due_ms <= now_ms else max(due_ms, now_ms + _SWEEP_GAP_MS))
        self._on_expired(entries)
