"""A stage's timers. They are committed with its state, so each fires exactly once, even after a crash.

They follow the route's time, which is that of its messages' arrival: behind a backlog, a timer waits for
the messages that came before it was due.
"""

import heapq
from collections.abc import Callable
from typing import Final, Protocol

from headrace.routes.items.item import Item
from headrace.routes.persistence.state import KeyedState

OnTimer = Callable[[str, int, list[Item]], None]  # its key, when it was due, and the stage's output

TICK_MS: Final = 100
# How many timers fire in one slice. The next slice follows once this one is committed.
FIRINGS_MAX: Final = 16
LOOKS_MAX: Final = 2048  # how many postponed or cancelled timers one slice may skip

_CANCELLED_SLACK: Final = 4096


class TimerSource(Protocol):
    def fire_due(self, now_ms: int, out: list[Item]) -> bool:
        """Fire a slice of the timers that are due, and say whether there may be more."""


class Timers:
    """At most one for each key. `on_timer` may set timers, and must not raise."""

    def __init__(self, table: KeyedState[int], on_timer: OnTimer) -> None:
        self._table = table
        self._on_timer = on_timer
        # Postponing or cancelling a timer leaves its entry in the heap. The entry is checked when it is due.
        self._heap: list[tuple[int, str]] = []
        self._queued_ms: dict[str, int] = {}
        self._is_loaded = False

    def set(self, key: str, due_ms: int) -> None:
        """Replaces the key's earlier timer. Raises `Unprocessable` if the table is full."""
        self._table.put(key, due_ms)
        queued_ms = self._queued_ms.get(key)
        if queued_ms is None or due_ms < queued_ms:
            self._queue(key, due_ms)
            if len(self._heap) > 2 * len(self._table) + _CANCELLED_SLACK:
                self._load()

    def cancel(self, key: str) -> None:
        self._table.remove(key)

    def due_ms(self, key: str) -> int | None:
        return self._table.get(key)

    def fire_if_due(self, key: str, now_ms: int, out: list[Item]) -> None:
        """Call it before handling a message, so that the order of the two does not depend on ticks."""
        due_ms = self._table.get(key)
        if due_ms is not None and due_ms <= now_ms:
            self._table.remove(key)
            self._on_timer(key, due_ms, out)

    def fire_due(self, now_ms: int, out: list[Item]) -> bool:
        if not self._is_loaded:
            self._load()
        firings = 0
        for _ in range(LOOKS_MAX):
            if not self._heap or self._heap[0][0] > now_ms:
                return False
            queued_ms, key = heapq.heappop(self._heap)
            if self._queued_ms.get(key) != queued_ms:
                continue
            del self._queued_ms[key]
            due_ms = self._table.get(key)
            if due_ms == queued_ms:
                self.fire_if_due(key, now_ms, out)
                firings += 1
                if firings == FIRINGS_MAX:
                    break
            elif due_ms is not None:
                self._queue(key, due_ms)
        return True

    def _queue(self, key: str, due_ms: int) -> None:
        self._queued_ms[key] = due_ms
        heapq.heappush(self._heap, (due_ms, key))

    def _load(self) -> None:
        self._is_loaded = True
        self._queued_ms = dict(self._table.items())
        self._heap = [(due_ms, key) for key, due_ms in self._queued_ms.items()]
        heapq.heapify(self._heap)
