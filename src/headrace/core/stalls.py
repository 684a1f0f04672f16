"""The alarm for a link that has work and makes no progress.

A link is a bridge, a sink, a source or an endpoint. Each is polled, so one that hangs silently is noticed
too.
"""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Final, NamedTuple

from headrace.core.clock import Clock, Timer

_log = logging.getLogger(__name__)

_CHECK_EVERY_MS: Final = 500
_LOGGED_PER_CHECK_MAX: Final = 10


class BusyLink(NamedTuple):
    """A link that has something to do."""

    name: str
    progress: object  # any value that changes whenever the link gets something done
    cause: str | None  # why its last attempt failed, if it did
    grace_ms: int = 0  # how long its own settings tell it to wait


BusyLinks = Callable[[], Iterable[BusyLink]]


class Stalls:
    def __init__(self, clock: Clock, limit_ms: Callable[[], int]) -> None:
        self._clock = clock
        self._limit_ms = limit_ms
        self._watches: dict[str, _StallMonitor] = {}

    def stalled(self, kind: str) -> set[str]:
        """The names of the links of this kind whose alarm is raised."""
        return self._watches[kind].stalled if kind in self._watches else set()

    @contextmanager
    def watching(self, kind: str, busy_links: BusyLinks) -> Iterator[None]:
        watch = self._watches[kind] = _StallMonitor(kind, busy_links, self._clock, self._limit_ms)
        try:
            yield
        finally:
            watch.timer.cancel()
            del self._watches[kind]


class _StallMonitor:
    def __init__(self, kind: str, busy_links: BusyLinks, clock: Clock, limit_ms: Callable[[], int]) -> None:
        self.stalled: set[str] = set()
        self.timer: Timer = clock.call_later(_CHECK_EVERY_MS, self._check)
        self._kind = kind
        self._busy_links = busy_links
        self._clock = clock
        self._limit_ms = limit_ms
        self._seen: dict[str, tuple[object, int]] = {}  # each link's progress, and when that last changed

    def _check(self) -> None:
        self.timer = self._clock.call_later(_CHECK_EVERY_MS, self._check)
        now_ms, limit_ms = self._clock.monotonic_ms(), self._limit_ms()
        seen: dict[str, tuple[object, int]] = {}
        stalled: dict[str, str | None] = {}
        for name, progress, cause, grace_ms in self._busy_links():
            before = self._seen.get(name)
            seen[name] = before if before is not None and before[0] == progress else (progress, now_ms)
            if now_ms - seen[name][1] >= limit_ms + grace_ms:
                stalled[name] = cause
        raised = [name for name in stalled if name not in self.stalled]
        for name in raised[:_LOGGED_PER_CHECK_MAX]:
            for_s, cause = (now_ms - seen[name][1]) // 1000, stalled[name] or "it gets no answer"
            _log.error("%s %s is stalled, with no progress for %d s: %s", self._kind, name, for_s, cause)
        if (others := len(raised) - _LOGGED_PER_CHECK_MAX) > 0:
            _log.error("%d more links of the kind %s are stalled", others, self._kind)
        for name in list(self.stalled - stalled.keys())[:_LOGGED_PER_CHECK_MAX]:
            _log.info("%s %s is no longer stalled", self._kind, name)
        self._seen, self.stalled = seen, set(stalled)
