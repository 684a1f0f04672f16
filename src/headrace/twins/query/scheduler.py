"""Runs reads in threads, by turns, so that a small read never waits for a heavy one to end.

A read starts at once. After its first slice of time it goes on only while it holds one of a few slots, which
it passes on after each further slice. Its limit counts only the time for which it ran.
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

T = TypeVar("T")

READS_MAX: Final = 16  # under way at once; each has a thread, and may have a connection
SLICE_S: Final = 0.01


class _Slots:
    """A semaphore that is passed on in the order of asking."""

    def __init__(self, count: int) -> None:
        self._free = count
        self._waiting: deque[threading.Event] = deque()
        self._lock = threading.Lock()

    def acquire(self) -> None:
        with self._lock:
            if self._free:
                self._free -= 1
                return
            granted = threading.Event()
            self._waiting.append(granted)
        granted.wait()

    def release(self) -> None:
        with self._lock:
            if self._waiting:
                self._waiting.popleft().set()
            else:
                self._free += 1


class Turn:
    """One read's share of the processor. Only that read's thread calls it."""

    def __init__(self, slots: _Slots, limit_s: float) -> None:
        self.limit_s = limit_s
        self.used_s = 0.0
        self.is_abandoned = False  # nobody waits for the result any more
        self._slots = slots
        self._has_slot = False
        self._counted_to = 0.0  # on the thread's processor clock
        self._slice_ends_at = 0.0

    def check(self) -> None:
        """Call it every few milliseconds of work. It may wait, and raises `TimeoutError` past the limit."""
        if time.monotonic() < self._slice_ends_at:
            return
        self._count()
        if self.used_s > self.limit_s or self.is_abandoned:
            raise TimeoutError
        if self.used_s > SLICE_S:
            self._release()
            self._slots.acquire()
            self._has_slot = True
        self._start_slice()

    @contextmanager
    def elsewhere(self) -> Iterator[None]:
        """Around a wait for a database that works for this read: the time counts, and the slot is free."""
        self.check()
        self._release()
        started_at = time.monotonic()
        try:
            yield
        finally:
            self.used_s += time.monotonic() - started_at

    def run(self, work: Callable[["Turn"], T]) -> T:
        self._counted_to = time.thread_time()
        self._start_slice()
        try:
            return work(self)
        finally:
            self._count()
            self._release()

    def _start_slice(self) -> None:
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
    def __init__(self, slots: int | None = None) -> None:
        # Threads that run Python compete with the event loop for the GIL, so more slots would slow the wires.
        self._slots = _Slots(slots or (2 if (os.cpu_count() or 1) >= 4 else 1))
        self._threads = ThreadPoolExecutor(READS_MAX, "headrace-read")
        self._turns: set[Turn] = set()

    async def run(self, work: Callable[[Turn], T], limit_s: float) -> T:
        """`limit_s` may be infinite. If the caller is cancelled, the work ends at its next `check`."""
        turn = Turn(self._slots, limit_s)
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
