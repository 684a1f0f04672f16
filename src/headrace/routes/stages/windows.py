"""What all kinds of window share: their values, their stored form, and their output."""

from typing import Any, Final

from headrace.routes.item import Item
from headrace.routes.keys import Key
from headrace.routes.paths import Path
from headrace.routes.stage import StageContext
from headrace.routes.stages.reducers import Fold, Reducers
from headrace.routes.state import KeyedState

KEPT_VALUES_MAX: Final = 1_000_000
NO_WATERMARK: Final = -(2**61)
_TRACED_WINDOWS_MAX: Final = 3


class Window:
    def __init__(self, serial: int, start_ms: int, late: bool, origin: list[Any], fold: Fold) -> None:
        self.serial = serial  # tells it from the other windows of its key, in the journal
        self.start_ms = start_ms
        self.late = late
        self.origin = origin  # what the output inherits from the first message
        self.fold = fold
        self.journalled = False


class Series:
    """One key's open windows, in the order that they were opened."""

    def __init__(self) -> None:
        self.windows: list[Window] = []
        self.opened = 0
        self.watermark_ms = NO_WATERMARK  # windows that end here or earlier have closed
        self.heard_ms = 0  # when its last message arrived. Not stored: downtime is not silence


class Windows:
    def __init__(
        self, context: StageContext, key: Key, value: Path | None, reducers: Reducers, idle_min_ms: int
    ) -> None:
        self.tick_ms = 1000
        self._context = context
        self._key = key
        self._value = value
        self._reducers = reducers
        self._series: KeyedState[Series] = context.state(self._pack, self._unpack, idle_min_ms)
        self._series.on_evict = self._close_evicted
        self._evicted: list[Item] = []

    def _matches(self, item: Item) -> list[Any]:
        if self._value is not None:
            return self._value.all(item)
        samples = item.samples()
        if samples is None:
            return [item.body]
        return [sample["value"] for sample in samples if isinstance(sample, dict) and "value" in sample]

    def _values(self, item: Item) -> list[Any]:
        return flattened(self._matches(item))

    def _series_with_room(self, key: str) -> Series:
        series = self._series.get(key)
        if series is None:
            return Series()
        if self._reducers.ranks and any(len(one.fold.kept) >= KEPT_VALUES_MAX for one in series.windows):
            self._make_room(key, series)
        return series

    def _make_room(self, key: str, series: Series) -> None:
        """Percentiles need every value, so a window that holds too many is sent in parts."""
        self._close_evicted(key, series)
        series.windows = []

    def _open(self, series: Series, start_ms: int, late: bool, item: Item) -> Window:
        body = item.body
        envelope = item.envelope.copy()
        envelope["body"] = body.get("signal") if isinstance(body, dict) else None
        origin = [item.topic, item.encoding, item.body_kind, item.output_topic, envelope]
        series.opened += 1
        window = Window(series.opened, start_ms, late, origin, Fold(self._reducers))
        series.windows.append(window)
        return window

    def _store(self, key: str, series: Series, item: Item, out: list[Item]) -> None:
        self._series.put(key, series)
        self._release_evicted(out)
        if item.trace is not None:
            spans = "; ".join([self._span(window) for window in series.windows[-_TRACED_WINDOWS_MAX:]])
            detail = f"{self._context.place}: into the window of key {key} (open: {spans or 'none'})"
            item.trace.step(self._context.route.place, "folded", detail)

    def _span(self, window: Window) -> str:
        raise NotImplementedError

    def _release_evicted(self, out: list[Item]) -> None:
        if self._evicted:
            out.extend(self._evicted)
            self._evicted = []

    def _close_evicted(self, key: str, series: Series) -> None:
        self._evicted.extend([self._closed(key, window) for window in series.windows])

    def _closed(self, key: str, window: Window) -> Item:
        raise NotImplementedError

    def _output(self, key: str, window: Window, start_ms: int, end_ms: int) -> Item:
        topic, encoding, body_kind, output_topic, inherited = window.origin
        results = window.fold.results()
        bounds: dict[str, Any] = {"startMs": start_ms, "endMs": end_ms, "count": window.fold.count}
        if window.late:
            bounds["late"] = True
        envelope: dict[str, Any] = inherited.copy()
        signal, header = envelope["body"], envelope.get("header")
        envelope["body"] = {
            "signal": {"id": key} if signal is None else signal,
            "samples": [{"value": results[self._reducers.names[0]], "quality": "GOOD"}],
            "agg": results,
            "window": bounds,
        }
        if isinstance(header, dict):
            envelope["header"] = {**header, "name": "ProcessedTelemetry"}
        item = Item(topic, end_ms, encoding, envelope, body_kind)
        item.output_topic = output_topic
        return item

    def _pack(self, series: Series, whole: bool) -> list[Any]:
        data: list[Any] = [series.opened, series.watermark_ms]
        for window in series.windows:
            if window.journalled and not whole:
                data.append([window.serial, window.fold.pack(False)])
            else:
                data.append(
                    [window.serial, window.fold.pack(True), window.start_ms, window.late, window.origin]
                )
                window.journalled = True
        return data

    def _unpack(self, data: list[Any], earlier: Series | None) -> Series:
        known = {} if earlier is None else {window.serial: window for window in earlier.windows}
        series = Series()
        series.opened, series.watermark_ms = data[0], data[1]
        for packed in data[2:]:
            if len(packed) > 2:
                window = Window(packed[0], packed[2], packed[3], packed[4], Fold(self._reducers))
            else:
                window = known[packed[0]]
            window.fold.unpack(packed[1])
            series.windows.append(window)
        return series


def flattened(values: list[Any]) -> list[Any]:
    """Arrays fold element by element, however deep."""
    if len(values) == 1 and not isinstance(values[0], list):
        return values
    flat: list[Any] = []
    pending = values[::-1]
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending.extend(value[::-1])
        else:
            flat.append(value)
    return flat
