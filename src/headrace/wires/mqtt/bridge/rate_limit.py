"""How fast a bridge sends: within its setting, and slower after a broker has left publishes unanswered."""

import math
from typing import Final

from headrace.core.clock import Clock

_BURST_SHARE: Final = 0.05  # of a second's messages, so that no second holds more than the rate
_RATE_MIN: Final = 10
_GROWTH_PER_S: Final = 1.02


class SendRateLimit:
    def __init__(self, clock: Clock, rate_max: int | None) -> None:
        self._clock = clock
        self._rate_max: float = rate_max or math.inf
        self._rate = self._rate_max
        self._allowance = 1.0
        self._refilled_ms = clock.monotonic_ms()

    def wait_ms(self) -> int:
        """Until the next message may go."""
        if self._rate == math.inf:
            return 0
        now_ms = self._clock.monotonic_ms()
        passed_s, self._refilled_ms = min(now_ms - self._refilled_ms, 2000) / 1000, now_ms
        self._rate = min(self._rate * _GROWTH_PER_S**passed_s, self._rate_max)
        steady = self._rate * (1 - _BURST_SHARE)
        self._allowance = min(self._allowance + passed_s * steady, max(self._rate * _BURST_SHARE, 1))
        return max(math.ceil((1 - self._allowance) / steady * 1000), 0)

    def spend(self) -> None:
        self._allowance = max(self._allowance - 1, 0)

    def slow_down(self, confirmed: int, within_ms: int) -> None:
        """Lowers the rate after a broker confirmed so many in that time, and then stopped answering.

        The broker's limit is assumed to be per second.
        """
        taken_per_s = confirmed / max(within_ms / 1000, 1)
        self._rate = min(max(min(taken_per_s, self._rate) * 0.75, _RATE_MIN), self._rate_max)
