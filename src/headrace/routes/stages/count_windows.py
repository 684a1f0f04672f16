"""Windows of a number of values. A message is never split, so a window can hold a few more."""

from headrace.routes.items.item import Item
from headrace.routes.items.keys import Key
from headrace.routes.items.samples import source_time_us
from headrace.routes.stage import StageContext
from headrace.routes.stages.reducers import Reducers
from headrace.routes.stages.window_input import WindowInput, WindowSample
from headrace.routes.stages.windows import KeyWindows, Window, Windows


class CountWindows(Windows):
    def __init__(
        self, context: StageContext, key: Key, source: WindowInput, reducers: Reducers, size: int, slide: int
    ) -> None:
        super().__init__(context, key, source, reducers, 0, False)
        self._size = size
        self._slide = slide

    def _add(
        self,
        key: str,
        series: KeyWindows,
        member: str,
        points: list[WindowSample],
        item: Item,
        out: list[Item],
    ) -> None:
        if not series.windows or series.windows[-1].accumulator.count >= self._slide:
            self._open(series, 0, 0, member, item)
        for window in series.windows:
            for point in points:
                window.accumulator.add(point.value, point.quality, 0)
        while series.windows and series.windows[0].accumulator.count >= self._size:
            provenance = self._output(key, series.windows.pop(0), item.received_ms, item.received_ms, out)
            provenance.time_us = None if self._reducers.is_edgecommons else source_time_us(item)
        self._store(key, series, item, out)

    def tick(self, now_ms: int, out: list[Item]) -> None:
        self._release_evicted(out)

    def flush(self, out: list[Item], everything: bool) -> None:
        if everything:
            for key, series in self._series.items():
                self._close_evicted(key, series)
                self._series.remove(key)
        self._release_evicted(out)

    def _span(self, window: Window) -> str:
        return f"{window.accumulator.count} of {self._size} values"

    def _send(self, key: str, window: Window, out: list[Item]) -> None:
        now_ms = self._context.route.clock.now_ms()
        self._output(key, window, now_ms, now_ms, out)
