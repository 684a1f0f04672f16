"""Counts events by key within a period. All counts start again when it ends."""

from collections.abc import Hashable
from typing import Final

from headrace.core.clock import Clock

_KEYS_MAX: Final = 200_000


class RateCounter:
    def __init__(self, clock: Clock, period_ms: int) -> None:
        self._clock = clock
        self._period_ms = period_ms
        self._ends_ms = 0
        self._counts: dict[Hashable, int] = {}

    def seconds_left(self) -> int:
        return max(self._ends_ms - self._clock.monotonic_ms(), 0) // 1000 + 1

    def count(self, key: Hashable, more: int = 0) -> int:
        """The count in this period, after adding `more`."""
        now_ms = self._clock.monotonic_ms()
        if now_ms >= self._ends_ms or len(self._counts) >= _KEYS_MAX:
            self._counts.clear()
            self._ends_ms = now_ms + self._period_ms
        count = self._counts.get(key, 0) + more
        if more:
            self._counts[key] = count
        return count
