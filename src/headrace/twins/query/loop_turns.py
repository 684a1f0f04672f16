"""Time slices for the queries that run on the event loop, so that clients and other queries go on."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from headrace.core.turns import TURN_S
from headrace.twins.query.scheduler import PAUSE_S, PAUSES_PER_SLICE_MAX, SLICE_S, Scheduler, ThreadTurns

T = TypeVar("T")


class LoopTurns:
    """One query's turns. Its time limit counts only the time in which it ran, here or in a thread."""

    def __init__(self, turn_lock: asyncio.Lock, scheduler: Scheduler, limit_s: float) -> None:
        """All queries share the `turn_lock`. It lets one through at a time, however many are heavy."""
        self._turn_lock = turn_lock
        self._scheduler = scheduler
        self._left_s = limit_s
        self._small_reads = scheduler.slots.small_reads
        self._run_s = 0.0
        self._turn_ends_at = time.monotonic() + TURN_S
        self._counted_to = time.thread_time()

    def __enter__(self) -> "LoopTurns":
        self._small_reads.add(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._small_reads.discard(self)

    async def give_way(self) -> float:
        """Yields if this turn is over, and returns the last step's time.

        Raises `TimeoutError` past the limit.
        """
        step_s = self._charge_step(True)
        if time.monotonic() > self._turn_ends_at:
            await self.wait(self._next_turn())
            self._turn_ends_at = time.monotonic() + TURN_S
        return step_s

    def count_as_heavy(self) -> None:
        """From now on, other queries do not pause for this one."""
        self._small_reads.discard(self)

    def exclude_step_from_limit(self) -> None:
        """Keeps the step that has just ended from counting towards the query's time limit."""
        self._charge_step(False)

    async def wait(self, awaitable: Awaitable[T]) -> T:
        """Every await goes through here, so that the CPU time of other work is not charged to this query."""
        self._charge_step(True)
        try:
            return await awaitable
        finally:
            self._counted_to = time.thread_time()

    async def in_thread(self, work: Callable[[ThreadTurns], T]) -> T:
        used: list[ThreadTurns] = []

        def run(turn: ThreadTurns) -> T:
            used.append(turn)
            return work(turn)

        self._charge_step(True)  # so that `_left_s` is up to date
        self.count_as_heavy()
        result = await self.wait(self._scheduler.run(run, self._left_s, self._run_s > SLICE_S))
        self._left_s -= used[0].used_s
        self._run_s += used[0].used_s
        self._turn_ends_at = time.monotonic() + TURN_S
        return result

    def _charge_step(self, is_charged: bool) -> float:
        now = time.thread_time()
        step_s, self._counted_to = now - self._counted_to, now
        self._run_s += step_s
        self._left_s -= step_s if is_charged else 0
        if self._left_s < 0:
            raise TimeoutError
        return step_s

    async def _next_turn(self) -> None:
        self.count_as_heavy()
        async with self._turn_lock:
            await asyncio.sleep(0)
            for _ in range(PAUSES_PER_SLICE_MAX // 2):  # a turn here is half a slice
                if not self._small_reads:
                    break
                await asyncio.sleep(PAUSE_S)
