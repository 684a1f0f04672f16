"""Finds the event loop's long turns, and what held each.

A timer on the loop keeps putting off an alarm signal. So the signal comes only while the loop is held, and
its handler then notes what is running. No thread takes the GIL to look, and a loop that is never held pays
only for the timer.
"""

import asyncio
import contextlib
import gc
import logging
import os
import signal
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from types import FrameType
from typing import Final, NamedTuple

from headrace.core import loop_causes
from headrace.core.loop_causes import Cause

_log = logging.getLogger(__name__)

_LONG_S: Final = 0.01
_REMEMBERED_S: Final = 60
_WARN_FROM_S: Final = 1
_WARN_EVERY_S: Final = 60
_TICK_S: Final = 0.005
_IDLE_TICK_S: Final = 0.05
_IDLE_CPU_SHARE: Final = 0.03
_FIRST_SAMPLE_S: Final = 0.003  # after the tick was due
# Samples thin out as a turn goes on, since each takes room in the pipe by which the loop learns of SIGTERM.
_SAMPLE_GAP_SHARE: Final = 0.25


class LongTurn(NamedTuple):
    seconds: float
    cause: str  # one of a fixed list
    place: str  # in the code, where that is known
    ended_at: float  # Unix time


class _Times(NamedTuple):
    """Clocks, in seconds."""

    wall: float
    loop_cpu: float
    process_cpu: float
    runnable: float  # for which the loop's thread has waited for a processor
    collecting: float


class LoopMonitor:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()  # of long turns, by cause
        self._recent: defaultdict[str, deque[LongTurn]] = defaultdict(deque)  # each shorter than the last
        self._held_s: defaultdict[Cause, float] = defaultdict(float)  # in this turn
        self._collecting_s = self._collection_began = 0.0
        self._schedstat: int | None = None
        self._is_ticking = False
        self._warned_at = -float(_WARN_EVERY_S)

    def longest(self) -> list[LongTurn]:
        """Of each cause in the last minute, the longest first."""
        for turns in self._recent.values():
            while turns and turns[0].ended_at < time.time() - _REMEMBERED_S:
                turns.popleft()
        return sorted((turns[0] for turns in self._recent.values() if turns), reverse=True)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Of the running loop, which must be the main thread's."""
        self._loop = asyncio.get_running_loop()
        with contextlib.suppress(OSError):  # Linux only
            self._schedstat = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
        signal.signal(signal.SIGALRM, self._sample)
        signal.siginterrupt(signal.SIGALRM, False)
        gc.callbacks.append(self._time_collection)
        self._schedule(self._times(), _TICK_S)
        try:
            yield
        finally:
            self._is_ticking = True
            self._timer.cancel()
            signal.setitimer(signal.ITIMER_REAL, 0)
            gc.callbacks.remove(self._time_collection)
            if self._schedstat is not None:
                os.close(self._schedstat)
                self._schedstat = None

    def _schedule(self, now: _Times, wait_s: float) -> None:
        self._sampled = now
        self._began = now.wall + wait_s  # at the latest, if the tick comes late
        self._timer = self._loop.call_later(wait_s, self._tick)
        signal.setitimer(signal.ITIMER_REAL, wait_s + _FIRST_SAMPLE_S)
        self._is_ticking = False

    def _tick(self) -> None:
        self._is_ticking = True
        now, before = self._times(), self._sampled
        is_idle = now.loop_cpu - before.loop_cpu < _IDLE_CPU_SHARE * (now.wall - before.wall)
        if self._held_s:
            if now.wall - self._began >= _LONG_S:
                self._record(now.wall - self._began)
            self._held_s.clear()
            is_idle = False
        self._schedule(now, _IDLE_TICK_S if is_idle else _TICK_S)

    def _sample(self, _signal: int, frame: FrameType | None) -> None:
        """Divides the time since the last sample among its causes."""
        if self._is_ticking:
            return
        if self._collection_began:  # a collection's callback or a finalizer was interrupted
            self._time_collection("stop", {})
            self._time_collection("start", {})
        now, before, held_s = self._times(), self._sampled, self._held_s
        if not held_s:  # uvloop's clock stands still during a turn, and so tells when that began
            self._began = max(min(self._began, self._loop.time()), before.wall)
        left_s = now.wall - max(before.wall, self._began)
        own_s = now.loop_cpu - before.loop_cpu
        threads_s = now.process_cpu - before.process_cpu - own_s

        def charge(cause: Cause, seconds: float) -> None:
            nonlocal left_s
            seconds = max(min(seconds, left_s), 0)
            held_s[cause] += seconds
            left_s -= seconds

        charge(loop_causes.COLLECTION, now.collecting - before.collecting)
        charge(loop_causes.BUSY_MACHINE, now.runnable - before.runnable)
        if threads_s > own_s and (of_thread := loop_causes.of_other_threads()):
            charge(of_thread, min(threads_s, left_s - own_s))  # the loop waited for the GIL
        charge(loop_causes.of_frame(frame), left_s)
        self._sampled = now
        gap_s = max((now.wall - self._began) * _SAMPLE_GAP_SHARE, _FIRST_SAMPLE_S)
        signal.setitimer(signal.ITIMER_REAL, gap_s)

    def _record(self, seconds: float) -> None:
        by_name: defaultdict[str, float] = defaultdict(float)
        for cause, held_s in self._held_s.items():
            by_name[cause.name] += held_s
        name = max(by_name, key=by_name.__getitem__)
        place = max((each for each in self._held_s if each.name == name), key=self._held_s.__getitem__).place
        self.counts[name] += 1
        recent = self._recent[name]
        while recent and recent[-1].seconds <= seconds:
            recent.pop()
        recent.append(LongTurn(seconds, name, place, time.time()))
        level = logging.DEBUG
        if seconds >= _WARN_FROM_S and time.monotonic() - self._warned_at >= _WARN_EVERY_S:
            level, self._warned_at = logging.WARNING, time.monotonic()
        where = place and f" ({place})"
        _log.log(level, "the event loop was held for %d ms by: %s%s", seconds * 1000, name, where)

    def _times(self) -> _Times:
        runnable_ns = 0 if self._schedstat is None else int(os.pread(self._schedstat, 64, 0).split()[1])
        return _Times(
            time.monotonic(), time.thread_time(), time.process_time(), runnable_ns / 1e9, self._collecting_s
        )

    def _time_collection(self, phase: str, _info: dict[str, int]) -> None:
        """A collection holds the GIL throughout, in whichever thread it runs."""
        if phase == "start":
            self._collection_began = time.monotonic()
        elif began := self._collection_began:
            self._collection_began = 0.0
            self._collecting_s += time.monotonic() - began


# The process has one alarm signal, and so one monitor.
LOOP_MONITOR: Final = LoopMonitor()
