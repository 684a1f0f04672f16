"""Limits the conditions that have to be tried on the event loop, where the wires wait meanwhile."""

import time
from typing import Final

from headrace.twins.model.errors import TooComplexQuery

SECONDS_MAX: Final = 0.5


class Budget:
    """Of processor time, so that a busy machine refuses nothing more than an idle one."""

    def __init__(self, member: str) -> None:
        self._member = member
        self._ends_at: float | None = None

    def renew(self) -> None:
        self._ends_at = None

    def check(self) -> None:
        """It counts from the first check, so that a `q` of one term never reads the clock."""
        if self._ends_at is None:
            self._ends_at = time.thread_time() + SECONDS_MAX
        elif time.thread_time() > self._ends_at:
            raise TooComplexQuery(f"{self._member}: trying it on one entity takes more than {SECONDS_MAX} s")
