"""Runs reads in threads, in time slices, so that a small read never waits for a heavy one to end.

A read starts at once. After its first slice of time it goes on only while it holds one of a few slots, which
it passes on after each further slice. Its limit counts only the time for which it ran.

A heavy read also pauses while a small one runs, and while the loop reads sockets or writes rows. Otherwise
those would wait for the GIL after each call that gives it up, and the waits add up to more than their work.
"""

import asyncio
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Final, TypeVar

from headrace.core.switch_interval import SWITCH_INTERVAL

T = TypeVar("T")

READS_MAX: Final = 16  # under way at once; each has a thread, and may have a connection
SLICE_S: Final = 0.01
PAUSE_S: Final = 0.001
PAUSES_PER_SLICE_MAX: Final = 20  # so that small reads cannot starve a heavy one

_STUCK_AFTER_S: Final = 0.25


class Slots:
    """A semaphore for heavy reads, which is passed on in the order of asking."""

    def __init__(self, count: int) -> None:
        self.small_reads: set[object] = set()  # those in their first slice, in threads or on the loop
        self._free = count
        self._passed_at = 0.0
        self._waiting: deque[threading.Event] = deque()
        self._lock = threading.Lock()

    def acquire(self) -> bool:
        """Returns False if the holders are stuck in long calls. The caller then goes on without a slot."""
        with self._lock:
            if self._free:
                self._free, self._passed_at = self._free - 1, time.monotonic()
                return True
            granted = threading.Event()
            self._waiting.append(granted)
        while not granted.wait(self._passed_at + _STUCK_AFTER_S - time.monotonic()):
            with self._lock:
                if not granted.is_set() and time.monotonic() >= self._passed_at + _STUCK_AFTER_S:
                    self._waiting.remove(granted)
                    return False
        return True

    def release(self) -> None:
        with self._lock:
            self._passed_at = time.monotonic()
            if self._waiting:
                self._waiting.popleft().set()
            else:
                self._free += 1


# One set of slots for the process, as there is one GIL. More would take it from the event loop too often.
PROCESS_SLOTS: Final = Slots(2 if (os.cpu_count() or 1) >= 4 else 1)


class ThreadTurns:
    """One read's share of the processor. Only that read's thread calls it."""

    def __init__(self, slots: Slots, limit_s: float, is_heavy: bool) -> None:
        self.limit_s = limit_s
        self.used_s = 0.0
        self.is_abandoned = False  # nobody waits for the result any more
        self._slots = slots
        self._is_heavy = is_heavy
        self._has_slot = False
        self._pauses_left = 0
        self._counted_to = 0.0  # on the thread's processor clock
        self._slice_ends_at = 0.0

    def check(self) -> None:
        """Call it every few milliseconds of work. It may wait, and raises `TimeoutError` past the limit."""
        while self._pauses_left and (self._slots.small_reads or SWITCH_INTERVAL.is_short):
            self._pauses_left -= 1
            self._slice_ends_at += PAUSE_S
            time.sleep(PAUSE_S)
        if time.monotonic() < self._slice_ends_at:
            return
        self._count()
        if self.used_s > self.limit_s or self.is_abandoned:
            raise TimeoutError
        self._is_heavy |= self.used_s > SLICE_S
        self._start_slice()

    @contextmanager
    def waiting_for_database(self) -> Iterator[None]:
        """Wraps a wait for the database. The time counts against the limit, and the slot is freed."""
        self.check()
        self._release()
        self._slots.small_reads.discard(self)
        started_at = time.monotonic()
        try:
            yield
        finally:
            self.used_s += time.monotonic() - started_at
            self._slice_ends_at = 0  # so that the next check counts that, and takes a slot again

    def run(self, work: Callable[["ThreadTurns"], T]) -> T:
        self._counted_to = time.thread_time()
        self._start_slice()
        try:
            return work(self)
        finally:
            self._count()
            self._release()
            self._slots.small_reads.discard(self)

    def _start_slice(self) -> None:
        if self._is_heavy:
            self._slots.small_reads.discard(self)
            self._release()
            self._has_slot, self._pauses_left = self._slots.acquire(), PAUSES_PER_SLICE_MAX
        else:
            self._slots.small_reads.add(self)
        self._slice_ends_at = time.monotonic() + min(SLICE_S, self.limit_s - self.used_s)

    def _count(self) -> None:
        now = time.thread_time()
        self.used_s += now - self._counted_to
        self._counted_to = now

    def _release(self) -> None:
        if self._has_slot:
            self._has_slot = False
            self._slots.release()


class Scheduler:
    """The thread pool for reads."""

    def __init__(self, slots: Slots = PROCESS_SLOTS, reads_max: int = READS_MAX) -> None:
        self.slots = slots
        self._threads = ThreadPoolExecutor(reads_max, "headrace-read")
        self._turns: set[ThreadTurns] = set()

    async def run(self, work: Callable[[ThreadTurns], T], limit_s: float, is_heavy: bool = False) -> T:
        """`limit_s` may be infinite. If the caller is cancelled, the work ends at its next `check`.

        With `is_heavy`, as for one step of a long job, the work needs a slot from the start.
        """
        turn = ThreadTurns(self.slots, limit_s, is_heavy)
        self._turns.add(turn)
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, turn.run, work)
        finally:
            turn.is_abandoned = True
            self._turns.remove(turn)

    def close(self, wait: bool) -> None:
        for turn in self._turns:
            turn.is_abandoned = True
        self._threads.shutdown(wait, cancel_futures=True)
