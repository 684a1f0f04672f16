"""Windows of a number of values. A message is never split, so a window can hold a few more."""

from headrace.routes.item import Item
from headrace.routes.keys import Key
from headrace.routes.paths import Path
from headrace.routes.stage import StageContext
from headrace.routes.stages.reducers import Reducers
from headrace.routes.stages.windows import Window, Windows


class CountWindows(Windows):
    def __init__(
        self, context: StageContext, key: Key, value: Path | None, reducers: Reducers, size: int, slide: int
    ) -> None:
        super().__init__(context, key, value, reducers, 0)
        self._size = size
        self._slide = slide

    def process(self, item: Item, out: list[Item]) -> None:
        key, values = self._key.of(item), self._values(item)
        series = self._series_with_room(key)
        if not series.windows or series.windows[-1].fold.count >= self._slide:
            self._open(series, 0, False, item)
        for window in series.windows:
            for value in values:
                window.fold.add(value, 0)
        while series.windows and series.windows[0].fold.count >= self._size:
            out.append(self._output(key, series.windows.pop(0), item.received_ms, item.received_ms))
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
        return f"{window.fold.count} of {self._size} values"

    def _closed(self, key: str, window: Window) -> Item:
        now_ms = self._context.route.clock.now_ms()
        return self._output(key, window, now_ms, now_ms)
