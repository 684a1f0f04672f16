"""The clock protocol. Each part is given its clock, so that a test can skip a day at once."""

import heapq
import itertools
from collections.abc import Callable
from typing import Protocol


class Timer(Protocol):
    def cancel(self) -> None: ...


class Clock(Protocol):
    def now_ms(self) -> int:
        """Unix time. It can jump either way."""

    def monotonic_ms(self) -> int:
        """Time for measuring intervals, meaningless after a restart."""

    def call_soon(self, callback: Callable[[], None]) -> None:
        """Run `callback` once the reads of this loop turn are done."""

    def call_later(self, delay_ms: int, callback: Callable[[], None]) -> Timer: ...


class _ManualTimer:
    def __init__(self, callback: Callable[[], None]) -> None:
        self.callback: Callable[[], None] | None = callback

    def cancel(self) -> None:
        self.callback = None


class ManualClock:
    """A clock that moves only when told to."""

    def __init__(self, now_ms: int = 1_700_000_000_000) -> None:
        self._epoch_ms = now_ms
        self._elapsed_ms = 0
        self._order = itertools.count()
        self._timers: list[tuple[int, int, _ManualTimer]] = []

    def now_ms(self) -> int:
        return self._epoch_ms + self._elapsed_ms

    def monotonic_ms(self) -> int:
        return self._elapsed_ms

    def call_soon(self, callback: Callable[[], None]) -> None:
        self.call_later(0, callback)

    def call_later(self, delay_ms: int, callback: Callable[[], None]) -> Timer:
        timer = _ManualTimer(callback)
        heapq.heappush(self._timers, (self._elapsed_ms + max(delay_ms, 0), next(self._order), timer))
        return timer

    def advance(self, ms: int = 0) -> None:
        """Let `ms` pass, running each callback at the moment when it falls due."""
        end = self._elapsed_ms + ms
        while self._timers and self._timers[0][0] <= end:
            self._elapsed_ms, _, timer = heapq.heappop(self._timers)
            if timer.callback is not None:
                timer.callback()
        self._elapsed_ms = end

    def jump(self, ms: int) -> None:
        """Move Unix time alone, as an operator or NTP does."""
        self._epoch_ms += ms
