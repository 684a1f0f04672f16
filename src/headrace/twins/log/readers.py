"""Retention holds and backpressure on the journal, for the sinks that read the change streams."""

from collections.abc import Callable
from typing import Final

UNLIMITED: Final = 1 << 62

# `FlowControl.apply_backpressure`. It pauses the writer, and is given a function that waits for room.
ApplyBackpressure = Callable[[Callable[[Callable[[], None]], None]], None]


class JournalReaders:
    def __init__(self) -> None:
        self.floor = UNLIMITED  # the first offset that a sink still needs; retention stops there
        self.is_full = False  # whether a sink's backlog exceeds its buffer
        self._apply_backpressure: ApplyBackpressure | None = None
        self._waiting_for_room: list[Callable[[], None]] = []

    def slow_writer(self) -> None:
        """The journal calls this from within a write, at least once for each commit."""
        if self._apply_backpressure is not None:
            self._apply_backpressure(self.when_room)

    def when_room(self, resume: Callable[[], None]) -> None:
        if self.is_full:
            self._waiting_for_room.append(resume)
        else:
            resume()

    def set_full(self, is_full: bool, apply_backpressure: ApplyBackpressure) -> None:
        self.is_full, self._apply_backpressure = is_full, apply_backpressure if is_full else None
        if not is_full:
            waiting, self._waiting_for_room = self._waiting_for_room, []
            for resume in waiting:
                resume()
