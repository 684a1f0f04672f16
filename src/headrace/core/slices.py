"""Long work, done a few milliseconds at a time, so that other clients are served in between."""

from collections import deque
from collections.abc import Callable
from typing import Final, Protocol

from headrace.core.clock import Clock

Step = Callable[[], None]

_SLICE_MS: Final = 3
_STEPS_PER_SLICE_MAX: Final = 64
# What slices change is written by the next commit, which also takes time on the loop.
_SLICES_PER_COMMIT_MAX: Final = 4


class Commits(Protocol):
    """The gate, which owns the slices."""

    clock: Clock
    latest: int

    def soon(self, work: Step) -> None: ...

    def hold_until(self, commit: int, release: Step) -> None: ...


class Slices:
    """Runs short steps in turns. A job adds its next step itself, which then waits behind the others."""

    def __init__(self, gate: Commits) -> None:
        self._gate = gate
        self._steps: deque[Step] = deque()
        self._is_open = False  # a slice has begun in this loop turn, or the next one is on its way
        self._deadline_ms = 0
        self._steps_left = 0
        self._commit = 0
        self._slices_in_commit = 0

    def run(self, step: Step) -> None:
        """Runs the step at once, or in a later turn if this turn's slice is used up."""
        if not self._is_open:
            self._open()
        if not self._steps and self._has_time():
            self._steps_left -= 1
            step()
        else:
            self._steps.append(step)

    def add(self, step: Step) -> None:
        """Runs the step in a later turn."""
        self._steps.append(step)
        if not self._is_open:
            self._open()

    def _open(self) -> None:
        clock = self._gate.clock
        self._is_open = True
        self._deadline_ms = clock.monotonic_ms() + _SLICE_MS
        self._steps_left = _STEPS_PER_SLICE_MAX
        clock.call_soon(self._close)

    def _has_time(self) -> bool:
        return self._steps_left > 0 and self._gate.clock.monotonic_ms() < self._deadline_ms

    def _close(self) -> None:
        gate = self._gate
        self._steps_left = 0
        self._slices_in_commit = self._slices_in_commit + 1 if gate.latest == self._commit else 1
        self._commit = gate.latest
        if not self._steps:
            self._is_open = False
        elif self._slices_in_commit >= _SLICES_PER_COMMIT_MAX:
            gate.hold_until(gate.latest - 1, self._resume)
        else:
            self._resume()

    def _resume(self) -> None:
        self._gate.soon(self._run_slice)

    def _run_slice(self) -> None:
        self._open()
        while self._steps:
            self._steps_left -= 1
            self._steps.popleft()()
            if not self._has_time():
                return
