"""Windows of time, aligned to a calendar. A window holds its start and not its end.

Every value goes into exactly one window for each span that covers it, whenever it comes.
"""

from typing import TYPE_CHECKING, Any, Final

from headrace.routes.edgecommons.protobuf.times import rfc3339
from headrace.routes.items.item import Item, Unprocessable
from headrace.routes.items.keys import Key
from headrace.routes.persistence.state import KeyScan
from headrace.routes.stage import StageContext
from headrace.routes.stages.closed_windows import ClosedWindows
from headrace.routes.stages.reducers import Accumulator, Reducers
from headrace.routes.stages.spans import Spans
from headrace.routes.stages.window_input import WindowInput, WindowSample
from headrace.routes.stages.windows import (
    BY_ARRIVAL,
    COMPLETE,
    LATE,
    NO_WATERMARK,
    OF_MEMBER,
    REPLACES,
    WHOLE,
    KeyWindows,
    Window,
    Windows,
    base_key,
)

if TYPE_CHECKING:
    from headrace.routes.stages.timelines import Timelines

SILENT_WINDOWS_AT_ONCE: Final = 256  # the rest follow at the next ticks
# How many keys one slice of the search for due windows checks. The next follows after a commit.
_KEYS_LOOKED_AT_ONCE: Final = 4096
_WINDOWS_CLOSED_AT_ONCE: Final = 256
END_OF_TIME_MS: Final = 2**61
AHEAD_MAX_MS: Final = 3_600_000  # a clock further ahead of ours than this does not move the watermark


class WindowTimeouts:
    """How long windows wait."""

    def __init__(self, lateness_ms: int, idle_ms: int, kept: int) -> None:
        self.lateness_ms = lateness_ms
        self.idle_ms = idle_ms
        self.kept = kept  # closed windows that a key keeps for corrections, beyond those that overlap


class TimeWindows(Windows):
    """Where the output goes to a twin, a window that is reopened is sent again whole.

    That is because a twin holds one instance for each span. The same goes for carried figures, which cannot
    be added up from parts of a window.
    """

    def __init__(
        self,
        context: StageContext,
        key: Key,
        source: WindowInput,
        reducers: Reducers,
        spans: Spans,
        timeouts: WindowTimeouts,
        by_event_time: bool,
    ) -> None:
        held_ms = timeouts.idle_ms if by_event_time else spans.size_ms
        super().__init__(context, key, source, reducers, 2 * held_ms, by_event_time)
        self.tick_ms = min(max(min(spans.slide_ms, held_ms) // 10, 20), 1000)
        self._spans = spans
        self._started_ms = context.route.clock.now_ms()
        self._ticked_ms = -1  # the first start of the windows that were open at the last tick
        self._scan: KeyScan[KeyWindows] | None = None
        self._timelines: Timelines | None = None
        self._sent: ClosedWindows | None = None
        if self._corrects:
            # Eviction is safe, since a key that has lost its record refuses late samples.
            table = context.state(idle_min_ms=2 * held_ms, evicts=True)
            self._sent = ClosedWindows(table, timeouts.kept + spans.overlap - 1)
        if reducers.functions.carries:
            from headrace.routes.stages import timelines  # it loads NumPy

            self._timelines = timelines.Timelines(context, spans, reducers.functions, 2 * held_ms)

    def flush(self, out: list[Item], everything: bool) -> None:
        self._release_evicted(out)
        for key, series in self._series.items():
            if series.windows:
                self._close_all(key, series, out)
        self._send_owed(out, END_OF_TIME_MS)

    def take_over(self, earlier: Windows) -> None:
        def convert(packed: list[Any]) -> list[Any]:
            accumulator = Accumulator(earlier._reducers)
            accumulator.unpack(packed)
            return accumulator.with_reducers(self._reducers).pack(True)

        super().take_over(earlier)
        if self._sent is not None and isinstance(earlier, TimeWindows) and earlier._sent is not None:
            self._sent.take_over(earlier._sent, convert)
        if self._timelines is not None and isinstance(earlier, TimeWindows):
            last_starts_ms = {
                key: max([self._closed_start_ms(series), *(window.start_ms for window in series.windows)])
                for key, series in self._series.items()
            }
            self._timelines.take_over(earlier._timelines, last_starts_ms)

    def _close_covering(
        self, key: str, series: KeyWindows, points: list[WindowSample], out: list[Item]
    ) -> None:
        covering = [
            window
            for window in series.windows
            if any(
                window.start_ms <= point.time_us // 1000 < self._spans.end_ms(window.start_ms)
                for point in points
            )
        ]
        if covering:
            self._close(key, series, covering, out)
            self._series.put(key, series)

    def _closed_start_ms(self, series: KeyWindows) -> int:
        """Windows that start by then are behind the watermark."""
        if series.watermark_ms == NO_WATERMARK:
            return NO_WATERMARK
        return self._spans.first_start_ms(series.watermark_ms) - 1

    def _accumulate(self, key: str, series: KeyWindows, member: str, point: WindowSample, item: Item) -> None:
        time_ms = point.time_us // 1000
        start_ms = self._spans.first_start_ms(time_ms)
        windows = series.windows
        index = 0
        while start_ms <= time_ms:
            if index >= len(windows) or windows[index].start_ms != start_ms:  # it is mostly the next one
                index = _index_of(windows, start_ms)
            if index == len(windows):
                self._open_span(key, series, start_ms, member, point, item)
            windows[index].accumulator.add(point.value, point.quality, point.time_us)
            start_ms = self._spans.next_start_ms(start_ms)
            index += 1
        if self._timelines is not None:
            self._carry(self._timelines, key, series, member, point, item)

    def _carry(
        self,
        timelines: "Timelines",
        key: str,
        series: KeyWindows,
        member: str,
        point: WindowSample,
        item: Item,
    ) -> None:
        """Adds the point to its timeline, and reopens the other windows whose carried figures it changes."""
        if point.time_us // 1000 > max(item.received_ms, self._started_ms) + AHEAD_MAX_MS:
            return  # a sample from the future must not end the hold of correctly dated ones
        assert self._sent is not None
        for time_ms in timelines.followers_ms(key, point.time_us) + timelines.take_cut_short_ms(key):
            for start_ms in self._spans.starts_around(time_ms):
                is_open = _index_of(series.windows, start_ms) < len(series.windows)
                if not is_open and not self._sent.is_gone(key, start_ms):
                    self._open_span(key, series, start_ms, member, point, item)
        flags = 0 if member == WHOLE else OF_MEMBER
        for value in self._reducers.held_values(point.value, point.quality):
            timelines.add(key, point.time_us, value, flags, lambda: self._origin(member, item))
        if timelines.is_due_for_trim(key):
            timelines.trim(key, [window.start_ms for window in series.windows] + self._sent.starts_ms(key))

    def _send_silent(self, key: str, due_ms: int, before_ms: int, out: list[Item], count_max: int) -> int:
        """Sends the empty windows into which a value was carried, and returns their number."""
        timelines, count = self._timelines, 0
        while timelines is not None and count < count_max:
            found = timelines.next_silent(key, due_ms, before_ms)
            if found is None:
                break
            start_ms, silence = found
            flags = silence.flags | (REPLACES if timelines.was_sent(key, start_ms) else 0)
            self._emit(key, Window(0, start_ms, flags, silence.origin, Accumulator(self._reducers)), out)
            count += 1
        return count

    def _send_owed(self, out: list[Item], count_max: int = SILENT_WINDOWS_AT_ONCE) -> None:
        if self._timelines is not None:
            for key in self._timelines.owing():
                count_max -= self._send_silent(key, NO_WATERMARK, END_OF_TIME_MS, out, count_max)

    def _open_span(
        self, key: str, series: KeyWindows, start_ms: int, member: str, point: WindowSample, item: Item
    ) -> None:
        flags = BY_ARRIVAL if point.is_timed_by_arrival else 0
        if self._spans.end_ms(start_ms) <= series.watermark_ms:
            flags |= LATE
        if self._sent is None:
            self._open(series, start_ms, flags, member, item)
            return
        self._sent.begin(key, self._closed_start_ms(series))
        earlier = self._sent.take(key, start_ms)
        window = self._open(series, start_ms, flags | COMPLETE, member, item)
        if earlier is not None:
            window.flags |= REPLACES
            window.accumulator.unpack(earlier)
        elif self._timelines is not None and self._timelines.was_sent(key, start_ms):
            window.flags |= REPLACES

    def _is_too_late(self, key: str, series: KeyWindows, point: WindowSample) -> bool:
        """Whether a window that it changes has been sent, and is no longer kept for corrections."""
        if self._sent is None:
            return False
        self._sent.begin(key, self._closed_start_ms(series))
        time_ms = point.time_us // 1000
        if self._timelines is not None:
            if self._timelines.is_below_floor(key, point.time_us):
                return True
            for later_ms in self._timelines.followers_ms(key, point.time_us):
                if self._has_gone_window(self._sent, key, series, later_ms):
                    return True
        return self._has_gone_window(self._sent, key, series, time_ms)

    def _has_gone_window(self, sent: ClosedWindows, key: str, series: KeyWindows, time_ms: int) -> bool:
        start_ms = self._spans.first_start_ms(time_ms)
        while start_ms <= time_ms:
            if _index_of(series.windows, start_ms) == len(series.windows) and sent.is_gone(key, start_ms):
                return True
            start_ms = self._spans.next_start_ms(start_ms)
        return False

    def _check(self, key: str, points: list[WindowSample]) -> None:
        """Refuses a message that is too late. The samples of a signal update are refused singly instead."""
        for point in points:
            if point.sample is None and self._is_too_late(key, self._series.get(key) or KeyWindows(), point):
                raise Unprocessable(_too_late(point))

    def _accumulate_or_refuse(
        self, key: str, series: KeyWindows, member: str, point: WindowSample, item: Item
    ) -> None:
        if self._sent is None or not self._is_too_late(key, series, point):
            self._accumulate(key, series, member, point, item)
        elif point.sample is None or item.samples() == [point.sample]:
            self._context.refuse(item, _too_late(point))
        else:
            self._context.refuse(item.with_body({**item.body, "samples": [point.sample]}), _too_late(point))

    def _close_slice(self, now_ms: int, out: list[Item]) -> None:
        scan, clock_ms = self._scan, self._context.route.clock.now_ms()
        if scan is None:
            return
        count_max = len(out) + _WINDOWS_CLOSED_AT_ONCE
        for _ in range(_KEYS_LOOKED_AT_ONCE):
            series = scan.next()
            if series is None:
                self._scan = None
                break
            self._close_due(scan.key, series, now_ms, clock_ms, out)
            if len(out) >= count_max:
                break
        self._context.has_more_due = self._scan is not None

    def _close_due(self, key: str, series: KeyWindows, now_ms: int, clock_ms: int, out: list[Item]) -> None:
        raise NotImplementedError

    def _is_new_slide(self, now_ms: int) -> bool:
        """Whether a window has ended since this was last asked."""
        ticked_ms, self._ticked_ms = self._ticked_ms, self._spans.first_start_ms(now_ms)
        return ticked_ms != self._ticked_ms

    def _close(self, key: str, series: KeyWindows, closing: list[Window], out: list[Item]) -> None:
        closing.sort(key=_start)
        for window in closing:
            series.windows.remove(window)
            self._send(key, window, out)

    def _close_all(self, key: str, series: KeyWindows, out: list[Item]) -> None:
        self._close(key, series, series.windows.copy(), out)
        self._series.put(key, series)

    def _span(self, window: Window) -> str:
        bounds = f"{rfc3339(window.start_ms)} to {rfc3339(self._spans.end_ms(window.start_ms))}"
        return f"{bounds}, late" if window.late else bounds

    def _send(self, key: str, window: Window, out: list[Item]) -> None:
        if self._timelines is not None:
            due_ms = NO_WATERMARK if window.late else self._spans.end_ms(window.start_ms)
            self._send_silent(key, due_ms, window.start_ms, out, SILENT_WINDOWS_AT_ONCE)
        self._emit(key, window, out)
        if self._sent is not None and window.flags & (COMPLETE | LATE) != LATE:
            self._sent.keep(key, window.start_ms, window.accumulator.pack(True))
            base = base_key(key, window)
            if base != key and self._sent.take(base, window.start_ms) is not None:
                self._sent.keep(
                    base, window.start_ms, window.accumulator.pack(True)
                )  # later samples add to this

    def _emit(self, key: str, window: Window, out: list[Item]) -> None:
        start_ms, end_ms, accumulator = (
            window.start_ms,
            self._spans.end_ms(window.start_ms),
            window.accumulator,
        )
        if self._timelines is not None:
            accumulator.carried = self._timelines.figures(
                key, start_ms, accumulator.count, accumulator.count - accumulator.non_numeric()
            )
        provenance = self._output(key, window, start_ms, end_ms, out)
        provenance.start_us, provenance.time_us = start_ms * 1000, end_ms * 1000


class ArrivalWindows(TimeWindows):
    def __init__(
        self,
        context: StageContext,
        key: Key,
        source: WindowInput,
        reducers: Reducers,
        spans: Spans,
        timeouts: WindowTimeouts,
    ) -> None:
        super().__init__(context, key, source, reducers, spans, timeouts, False)

    def _add(
        self,
        key: str,
        series: KeyWindows,
        member: str,
        points: list[WindowSample],
        item: Item,
        out: list[Item],
    ) -> None:
        self._close_outside(key, series, item.received_ms, out)
        for point in points or [_no_values(item)]:
            self._accumulate_or_refuse(key, series, member, point, item)
        self._send_silent(key, item.received_ms, END_OF_TIME_MS, out, SILENT_WINDOWS_AT_ONCE)
        self._store(key, series, item, out)
        if self._spans.first_start_ms(item.received_ms) < self._ticked_ms:
            self._ticked_ms = -1  # its window is already due

    def tick(self, now_ms: int, out: list[Item]) -> None:
        self._release_evicted(out)
        self._send_owed(out)
        if self._scan is None and self._is_new_slide(now_ms):
            self._scan = self._series.scan()
        self._close_slice(now_ms, out)

    def _close_due(self, key: str, series: KeyWindows, now_ms: int, clock_ms: int, out: list[Item]) -> None:
        closing = [window for window in series.windows if self._spans.end_ms(window.start_ms) <= now_ms]
        self._close(key, series, closing, out)
        if not series.windows:
            self._series.remove(key)
        elif closing:
            self._series.put(key, series)

    def _close_outside(self, key: str, series: KeyWindows, now_ms: int, out: list[Item]) -> None:
        closing = [
            one for one in series.windows if not one.start_ms <= now_ms < self._spans.end_ms(one.start_ms)
        ]
        if closing:
            self._close(key, series, closing, out)


def _no_values(item: Item) -> WindowSample:
    """A sample that opens a window, but adds no value to it."""
    point = WindowSample([], None, None)
    point.time_us = item.received_ms * 1000
    return point


def _too_late(point: WindowSample) -> str:
    return f"the sample of {rfc3339(point.time_us // 1000)} is too late: its window is beyond `keepClosed`"


def _index_of(windows: list[Window], start_ms: int) -> int:
    """The index of the window with that start, or the length of the list if there is none."""
    index = 0
    while index < len(windows) and windows[index].start_ms != start_ms:
        index += 1
    return index


def _start(window: Window) -> int:
    return window.start_ms
