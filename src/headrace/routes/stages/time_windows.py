"""Windows of time, aligned to the epoch. A window holds its start and not its end.

Every value goes into exactly one window for each span that covers it, whenever it comes.
"""

from typing import Any, Final

from headrace.routes.item import Item, Unprocessable
from headrace.routes.keys import Key
from headrace.routes.paths import MISSING, Path
from headrace.routes.protobuf.times import rfc3339
from headrace.routes.stage import StageContext
from headrace.routes.stages.reducers import Reducers
from headrace.routes.stages.windows import Series, Window, Windows, flattened
from headrace.routes.values import as_time_us, message_time_us, sample_time_us

_AHEAD_MAX_MS: Final = 3_600_000  # a clock further ahead of ours than this does not move the watermark
_STRAY_WINDOWS_MAX: Final = 16  # late or future windows that a key keeps open, beyond those that overlap


class TimeWindows(Windows):
    def __init__(
        self,
        context: StageContext,
        key: Key,
        value: Path | None,
        reducers: Reducers,
        size_ms: int,
        slide_ms: int,
        held_ms: int,
    ) -> None:
        super().__init__(context, key, value, reducers, 2 * held_ms)
        self.tick_ms = min(max(min(slide_ms, held_ms) // 10, 20), 1000)
        self._size_ms = size_ms
        self._slide_ms = slide_ms

    def flush(self, out: list[Item], everything: bool) -> None:
        self._release_evicted(out)
        for key, series in self._series.items():
            if series.windows:
                self._close_all(key, series, out)

    def _fold(self, series: Series, values: list[Any], time_us: int, item: Item) -> None:
        time_ms = time_us // 1000
        start_ms = ((time_ms - self._size_ms) // self._slide_ms + 1) * self._slide_ms
        windows = series.windows
        index = 0
        while start_ms <= time_ms:
            if index >= len(windows) or windows[index].start_ms != start_ms:  # it is mostly the next one
                index = _index_of(windows, start_ms)
            if index == len(windows):
                self._open(series, start_ms, start_ms + self._size_ms <= series.watermark_ms, item)
            for value in values:
                windows[index].fold.add(value, time_us)
            start_ms += self._slide_ms
            index += 1

    def _close(self, key: str, series: Series, closing: list[Window], out: list[Item]) -> None:
        closing.sort(key=_start)
        for window in closing:
            series.windows.remove(window)
            out.append(self._closed(key, window))

    def _close_all(self, key: str, series: Series, out: list[Item]) -> None:
        self._close(key, series, series.windows.copy(), out)
        self._series.put(key, series)

    def _span(self, window: Window) -> str:
        bounds = f"{rfc3339(window.start_ms)} to {rfc3339(window.start_ms + self._size_ms)}"
        return f"{bounds}, late" if window.late else bounds

    def _closed(self, key: str, window: Window) -> Item:
        return self._output(key, window, window.start_ms, window.start_ms + self._size_ms)


class ArrivalWindows(TimeWindows):
    def __init__(
        self,
        context: StageContext,
        key: Key,
        value: Path | None,
        reducers: Reducers,
        size_ms: int,
        slide_ms: int,
    ) -> None:
        super().__init__(context, key, value, reducers, size_ms, slide_ms, size_ms)
        self._ticked_slide = -1

    def process(self, item: Item, out: list[Item]) -> None:
        key, values = self._key.of(item), self._values(item)
        series = self._series_with_room(key)
        self._close_outside(key, series, item.received_ms, out)
        self._fold(series, values, item.received_ms * 1000, item)
        self._store(key, series, item, out)
        if (item.received_ms - self._size_ms) // self._slide_ms < self._ticked_slide:
            self._ticked_slide = -1  # its window is already due

    def tick(self, now_ms: int, out: list[Item]) -> None:
        self._release_evicted(out)
        slide = (now_ms - self._size_ms) // self._slide_ms  # changes just when a window ends
        if slide == self._ticked_slide:
            return
        self._ticked_slide = slide
        for key, series in self._series.items():
            closing = [window for window in series.windows if window.start_ms + self._size_ms <= now_ms]
            self._close(key, series, closing, out)
            if not series.windows:
                self._series.remove(key)
            elif closing:
                self._series.put(key, series)

    def _close_outside(self, key: str, series: Series, now_ms: int, out: list[Item]) -> None:
        closing = [one for one in series.windows if not one.start_ms <= now_ms < one.start_ms + self._size_ms]
        if closing:
            self._close(key, series, closing, out)


class EventWindows(TimeWindows):
    """A key's watermark trails its newest sample by the lateness, and closes the windows that it passes.

    A sample behind it opens a window marked late. That one waits for more like it, until a window on
    time closes. Only silence depends on when messages arrive, so a replay gives the same at any speed.
    """

    def __init__(
        self,
        context: StageContext,
        key: Key,
        value: Path | None,
        reducers: Reducers,
        size_ms: int,
        slide_ms: int,
        timestamp: Path | None,
        lateness_ms: int,
        idle_ms: int,
    ) -> None:
        super().__init__(context, key, value, reducers, size_ms, slide_ms, idle_ms)
        self._timestamp = timestamp
        self._lateness_ms = lateness_ms
        self._idle_ms = idle_ms
        self._strays_max = _STRAY_WINDOWS_MAX + size_ms // slide_ms
        self._started_ms = context.route.clock.now_ms()
        self._scanned_ms = 0

    def process(self, item: Item, out: list[Item]) -> None:
        key, timed = self._key.of(item), self._timed_values(item)
        if not timed:
            self._context.dropped(item, "no values")
            return
        series = self._series_with_room(key)
        series.heard_ms = item.received_ms
        horizon_ms = max(item.received_ms, self._started_ms) + _AHEAD_MAX_MS
        for time_us, values in timed:
            self._fold(series, values, time_us, item)
            self._advance(key, series, time_us // 1000, horizon_ms, out)
        self._store(key, series, item, out)

    def tick(self, now_ms: int, out: list[Item]) -> None:
        self._release_evicted(out)
        if abs(now_ms - self._scanned_ms) < self._idle_ms // 16:
            return
        self._scanned_ms = now_ms
        clock_ms = self._context.route.clock.now_ms()
        self._started_ms = min(self._started_ms, clock_ms)  # the clock may have been set back
        for key, series in self._series.items():
            series.heard_ms = min(series.heard_ms, clock_ms)
            if series.windows and now_ms - max(series.heard_ms, self._started_ms) >= self._idle_ms:
                self._close_all(key, series, out)

    def _timed_values(self, item: Item) -> list[tuple[int, list[Any]]]:
        if self._timestamp is not None:
            return self._timed_by_path(item, self._timestamp)
        samples = item.samples()
        if samples is None or self._value is not None:
            return self._timed_by_message(item, samples)
        timed: list[tuple[int, list[Any]]] = []
        for sample in samples:
            value = sample.get("value", MISSING) if isinstance(sample, dict) else MISSING
            if value is not MISSING:
                time_us = sample_time_us(item, sample)
                values = flattened(value) if isinstance(value, list) else [value]
                timed.append((message_time_us(item, "startMs") if time_us is None else time_us, values))
        return timed

    def _timed_by_message(self, item: Item, samples: list[Any] | None) -> list[tuple[int, list[Any]]]:
        times = [sample_time_us(item, one) for one in samples or [] if isinstance(one, dict)] or [None]
        return self._paired(
            item, [message_time_us(item, "startMs") if time is None else time for time in times], False
        )

    def _timed_by_path(self, item: Item, timestamp: Path) -> list[tuple[int, list[Any]]]:
        if timestamp.first(item) is MISSING:
            raise Unprocessable(f"the message has no {timestamp.text}, its event time")
        return self._paired(item, [as_time_us(time) for time in timestamp.all(item)], True)

    def _paired(self, item: Item, times_us: list[int], strict: bool) -> list[tuple[int, list[Any]]]:
        """One time for all the values, or one for each."""
        matches = self._matches(item)
        if len(matches) == len(times_us):
            return [(times_us[index], flattened([match])) for index, match in enumerate(matches)]
        if strict and len(times_us) > 1:
            raise Unprocessable(f"the message has {len(matches)} values but {len(times_us)} times")
        return [(times_us[0], flattened(matches))] if matches else []

    def _advance(self, key: str, series: Series, time_ms: int, horizon_ms: int, out: list[Item]) -> None:
        if time_ms <= horizon_ms and time_ms - self._lateness_ms > series.watermark_ms:
            series.watermark_ms = time_ms - self._lateness_ms
            closed_start_ms = series.watermark_ms - self._size_ms
            for window in series.windows:
                if window.start_ms <= closed_start_ms and not window.late:
                    due = [one for one in series.windows if not closed_start_ms < one.start_ms <= horizon_ms]
                    self._close(key, series, due, out)
                    break
        elif len(series.windows) > self._strays_max:
            strays = [window for window in series.windows if window.late or window.start_ms > horizon_ms]
            self._close(key, series, strays[: -self._strays_max], out)

    def _close_all(self, key: str, series: Series, out: list[Item]) -> None:
        horizon_ms = self._context.route.clock.now_ms() + _AHEAD_MAX_MS
        for window in series.windows:
            if window.start_ms <= horizon_ms:
                series.watermark_ms = max(series.watermark_ms, window.start_ms + self._size_ms)
        super()._close_all(key, series, out)


def _index_of(windows: list[Window], start_ms: int) -> int:
    """The length of the list, if no window in it starts then."""
    index = 0
    while index < len(windows) and windows[index].start_ms != start_ms:
        index += 1
    return index


def _start(window: Window) -> int:
    return window.start_ms
