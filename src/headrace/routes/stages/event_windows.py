"""Windows by event time, which each key's watermark closes."""

from typing import Final

from headrace.core.reading import is_ahead
from headrace.routes.items.item import Item
from headrace.routes.items.keys import Key
from headrace.routes.stage import StageContext
from headrace.routes.stages.reducers import Reducers
from headrace.routes.stages.spans import Spans
from headrace.routes.stages.time_windows import (
    AHEAD_MAX_MS,
    END_OF_TIME_MS,
    SILENT_WINDOWS_AT_ONCE,
    TimeWindows,
    WindowTimeouts,
)
from headrace.routes.stages.window_input import WindowInput, WindowSample
from headrace.routes.stages.windows import (
    BY_ARRIVAL,
    NO_WATERMARK,
    REPLACES,
    KeyWindows,
    Window,
)

_STRAY_WINDOWS_MAX: Final = 16  # late or future windows that a key keeps open, beyond those that overlap


class EventWindows(TimeWindows):
    """A key's watermark trails its newest sample by the lateness, and closes the windows that it passes.

    A sample behind the watermark opens a window marked late, which collects more late samples until an
    on-time window closes. Only the idle timeout depends on arrival times, so a replay gives the same results
    at any speed.
    """

    def __init__(
        self,
        context: StageContext,
        key: Key,
        source: WindowInput,
        reducers: Reducers,
        spans: Spans,
        timeouts: WindowTimeouts,
    ) -> None:
        super().__init__(context, key, source, reducers, spans, timeouts, True)
        self._lateness_ms = timeouts.lateness_ms
        self._idle_ms = timeouts.idle_ms
        self._strays_max = _STRAY_WINDOWS_MAX + spans.overlap
        self._scanned_ms = 0
        self._corrected: set[str] = set()  # keys whose twin shows a window that has changed since

    def _add(
        self,
        key: str,
        series: KeyWindows,
        member: str,
        points: list[WindowSample],
        item: Item,
        out: list[Item],
    ) -> None:
        if not points:
            self._context.dropped(item, "no values")
            return
        # A source whose clock has stopped counts as idle.
        if points[-1].time_us != series.heard_of_us or not series.windows:
            series.heard_ms, series.heard_of_us = item.received_ms, points[-1].time_us
        horizon_ms = max(item.received_ms, self._started_ms) + AHEAD_MAX_MS
        for point in points:
            self._accumulate_or_refuse(key, series, member, point, item)
            self._advance(key, series, point.time_us // 1000, horizon_ms, out)
            if series.watermark_ms > item.received_ms:
                self._close_behind_wrong_clock(key, series, point, item, out)
        if self._timelines is not None:
            self._timelines.note_watermark(key, series.watermark_ms)
            if not any(window.late for window in series.windows):
                self._send_silent(key, NO_WATERMARK, END_OF_TIME_MS, out, SILENT_WINDOWS_AT_ONCE)
        if self._sent is not None and any(_is_correction(window) for window in series.windows):
            self._corrected.add(key)
        self._store(key, series, item, out)

    def tick(self, now_ms: int, out: list[Item]) -> None:
        self._release_evicted(out)
        self._send_corrections(out)
        self._send_owed(out)
        if self._scan is None and (
            self._is_new_slide(now_ms - self._lateness_ms)
            or abs(now_ms - self._scanned_ms) >= self._idle_ms // 16
        ):
            self._scan, self._scanned_ms = self._series.scan(), now_ms
            # The clock may have been set back.
            self._started_ms = min(self._started_ms, self._context.route.clock.now_ms())
        self._close_slice(now_ms, out)

    def _close_due(self, key: str, series: KeyWindows, now_ms: int, clock_ms: int, out: list[Item]) -> None:
        series.heard_ms = min(series.heard_ms, clock_ms)
        if series.windows and now_ms - max(series.heard_ms, self._started_ms) >= self._idle_ms:
            self._close_all(key, series, out)
        elif series.has_had_arrival_times:
            self._close_by_clock(key, series, now_ms - self._lateness_ms, out)

    def _send_corrections(self, out: list[Item]) -> None:
        corrected, self._corrected = self._corrected, set()
        for key in sorted(corrected):
            series = self._series.get(key)
            if series is not None:
                self._close(key, series, [one for one in series.windows if _is_correction(one)], out)
                self._series.put(key, series)

    def _close_by_clock(self, key: str, series: KeyWindows, now_ms: int, out: list[Item]) -> None:
        due = [
            one
            for one in series.windows
            if one.flags & BY_ARRIVAL and self._spans.end_ms(one.start_ms) <= now_ms
        ]
        if due:
            self._close(key, series, due, out)
            series.watermark_ms = max(series.watermark_ms, self._spans.end_ms(due[-1].start_ms))
            self._series.put(key, series)

    def _advance(self, key: str, series: KeyWindows, time_ms: int, horizon_ms: int, out: list[Item]) -> None:
        if time_ms <= horizon_ms and time_ms - self._lateness_ms > series.watermark_ms:
            series.watermark_ms = time_ms - self._lateness_ms
            closed_start_ms = self._spans.first_start_ms(series.watermark_ms) - 1
            for window in series.windows:
                if window.start_ms <= closed_start_ms and not window.late:
                    due = [one for one in series.windows if not closed_start_ms < one.start_ms <= horizon_ms]
                    self._close(key, series, due, out)
                    break
        elif len(series.windows) > self._strays_max:
            strays = [window for window in series.windows if window.late or window.start_ms > horizon_ms]
            self._close(key, series, strays[: -self._strays_max], out)

    def _close_behind_wrong_clock(
        self, key: str, series: KeyWindows, point: WindowSample, item: Item, out: list[Item]
    ) -> None:
        """A watermark in the future makes all windows late. They still close as their samples move on."""
        if series.watermark_ms <= item.received_ms:
            return
        arrived_us = item.received_ms * 1000
        if is_ahead(series.watermark_ms * 1000, arrived_us) and not is_ahead(point.time_us, arrived_us):
            closed_start_ms = self._spans.first_start_ms(point.time_us // 1000 - self._lateness_ms) - 1
            self._close(key, series, [one for one in series.windows if one.start_ms <= closed_start_ms], out)

    def _close_all(self, key: str, series: KeyWindows, out: list[Item]) -> None:
        horizon_ms = self._context.route.clock.now_ms() + AHEAD_MAX_MS
        for window in series.windows:
            if window.start_ms <= horizon_ms:
                series.watermark_ms = max(series.watermark_ms, self._spans.end_ms(window.start_ms))
        super()._close_all(key, series, out)


def _is_correction(window: Window) -> bool:
    return window.late and bool(window.flags & REPLACES)
