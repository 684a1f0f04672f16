"""All that waits in a queue: higher priorities first, and each message gone on time wherever it sits."""

from collections.abc import Callable
from typing import Final

from headrace.broker.alarm_clock import AlarmClock
from headrace.broker.entry import Entry
from headrace.broker.journal import NEVER, LogSummary
from headrace.broker.lane import BUSY_HEAD_BYTES, IDLE_HEAD_BYTES, Lane, Tally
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
    ) -> None:
        self.first_log = first_log
        self.tally = Tally()
        self._runtime = runtime
        self._on_loaded = on_loaded
        self._on_expired = on_expired
        self._lowest = Lane(runtime, first_log, 0, self.tally, self._loaded)
        self._lanes = [self._lowest]  # highest priority first
        self._alarm = AlarmClock(runtime, self._sweep)
        self._busy = False
        self._cost_of: Callable[[Entry], int] | None = None
        self._must_wait: Callable[[Entry, Action], bool] | None = None
        self._is_waiting = False

    def pace(self, cost_of: Callable[[Entry], int], must_wait: Callable[[Entry, Action], bool]) -> None:
        """For entries whose expiry is more work than one put. `must_wait(entry, resume)` can put it off."""
        self._cost_of = cost_of
        self._must_wait = must_wait

    def restore(self, log: int, summary: LogSummary) -> None:
        self.lane(log - self.first_log).restore(summary)

    def lane(self, priority: int) -> Lane:
        if priority == 0:
            return self._lowest
        for lane in self._lanes:
            if lane.priority == priority:
                return lane
        lane = Lane(self._runtime, self.first_log + priority, priority, self.tally, self._loaded)
        self._lanes = sorted([*self._lanes, lane], key=lambda each: -each.priority)
        self.set_busy(self._busy)
        return lane

    def set_busy(self, busy: bool) -> None:
        """A queue that is being consumed keeps more of its front in memory. Its lanes share that."""
        self._busy = busy
        self.tally.head_bytes_max = BUSY_HEAD_BYTES // len(self._lanes) if busy else IDLE_HEAD_BYTES

    def append(self, entry: Entry, priority: int) -> None:
        self.lane(priority).append(entry)
        if entry.expires_ms != NEVER:
            self._alarm.ring_by(entry.expires_ms)

    def take(self, taker: object) -> Entry | None:
        for lane in self._lanes:
            if lane.count:
                entry = lane.take(taker)
                if entry is not None or lane.is_reading():
                    return entry
        return None

    def is_reading(self) -> bool:
        return any(lane.is_reading() for lane in self._lanes)

    def take_least(self) -> Entry | None:
        """The oldest entry of the lowest priority: the one that a length limit drops."""
        for lane in reversed(self._lanes):
            if lane.count:
                return lane.take(None)
        return None

    def give_back(self, entry: Entry) -> Entry:
        self._alarm.ring_by(entry.expires_ms)
        return self.lane(entry.priority).give_back(entry)

    def save(self, entry: Entry) -> None:
        if entry.page is not None:
            self.lane(entry.priority).save(entry)

    def settle(self, entry: Entry) -> None:
        self.lane(entry.priority).settle(entry)

    def peek(self, count: int) -> list[Entry]:
        return [entry for lane in self._lanes for entry in lane.peek(count)][:count]

    def purge(self) -> int:
        count = self.tally.count
        for lane in self._lanes:
            lane.purge()
        return count

    def delete(self) -> None:
        self._alarm.cancel()
        for lane in self._lanes:
            lane.delete()

    def watch_expiry(self) -> None:
        self._alarm.ring_by(min([lane.due_ms for lane in self._lanes]))

    def _loaded(self) -> None:
        self.watch_expiry()
        self._on_loaded()

    def _sweep(self) -> None:
        if self._is_waiting:
            return
        now_ms = self._runtime.clock.now_ms()
        for lane in self._lanes:
            lane.expire(now_ms, self._choose, self._expired)

    def _stop_waiting(self) -> None:
        self._is_waiting = False
        self.watch_expiry()

    def _choose(self, due: list[Entry]) -> list[Entry]:
        """The soonest, up to the work of one sweep."""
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
        due_ms = min([lane.due_ms for lane in self._lanes])
        self._alarm.ring_by(now_ms + 1 if due_ms <= now_ms else max(due_ms, now_ms + _SWEEP_GAP_MS))
        self._on_expired(entries)
