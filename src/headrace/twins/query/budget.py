"""Limits the time of conditions that must be evaluated on the event loop, where they delay all clients."""

import time
from typing import Final

from headrace.twins.model.errors import TooComplexQuery

SECONDS_MAX: Final = 0.5


class Budget:
    """It counts CPU time, so that a busy machine refuses no more than an idle one."""

    def __init__(self, parameter: str) -> None:
        self._parameter = parameter
        self._ends_at: float | None = None

    def renew(self) -> None:
        self._ends_at = None

    def check(self) -> None:
        """It counts from the first check, so that a `q` of one term never reads the clock."""
        if self._ends_at is None:
            self._ends_at = time.thread_time() + SECONDS_MAX
        elif time.thread_time() > self._ends_at:
            raise TooComplexQuery(
                f"{self._parameter}: trying it on one entity takes more than {SECONDS_MAX} s"
            )
