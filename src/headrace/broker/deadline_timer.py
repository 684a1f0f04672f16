"""One timer that fires at the earliest of the Unix times that it was given."""

from collections.abc import Callable
from typing import Final

from headrace.broker.persistence.journal import NEVER
from headrace.broker.runtime import Runtime
from headrace.core.clock import Timer

# Timers count elapsed time, so wake up this often to notice a jump of the wall clock.
_CHECK_EVERY_MS: Final = 5000


class DeadlineTimer:
    def __init__(self, runtime: Runtime, on_due: Callable[[], None]) -> None:
        self.due_ms = NEVER
        self._runtime = runtime
        self._on_due = on_due
        self._timer: Timer | None = None

    def fire_by(self, due_ms: int) -> None:
        if due_ms < self.due_ms and self._runtime.running:
            self.cancel()
            self.due_ms = due_ms
            self._wait()

    def cancel(self) -> None:
        self.due_ms = NEVER
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _wait(self) -> None:
        clock = self._runtime.clock
        self._timer = clock.call_later(
            min(max(self.due_ms - clock.now_ms(), 0), _CHECK_EVERY_MS), self._check
        )

    def _check(self) -> None:
        self._timer = None
        if not self._runtime.running:
            return
        if self._runtime.clock.now_ms() < self.due_ms:
            self._wait()
        else:
            self.due_ms = NEVER
            self._runtime.slices.add(self._fire_if_running)  # thousands of queues may be due together

    def _fire_if_running(self) -> None:
        if self._runtime.running:
            self._on_due()
