"""The stages that drop a message for what came before it: `sample`, `deadband` and `dedupe`."""

from fractions import Fraction
from typing import Any, Final

from headrace.routes.item import Item
from headrace.routes.keys import Key
from headrace.routes.paths import Path
from headrace.routes.stage import StageContext
from headrace.routes.state import KeyedState
from headrace.routes.values import as_number, same_json

_EXACT_IN_A_FLOAT: Final = 2**53


class IntervalSampler:
    def __init__(self, context: StageContext, key: Key, every_ms: int) -> None:
        self._context = context
        self._key = key
        self._every_ms = every_ms
        self._passed_ms: KeyedState[int] = context.state(idle_min_ms=every_ms)

    def process(self, item: Item, out: list[Item]) -> None:
        key = self._key.of(item)
        if _recent(self._passed_ms.get(key), item.received_ms, self._every_ms):
            self._context.dropped(item, "too soon after the last")
        else:
            self._passed_ms.put(key, item.received_ms)
            out.append(item)


class NthSampler:
    def __init__(self, context: StageContext, key: Key, every_n: int) -> None:
        self._context = context
        self._key = key
        self._every_n = every_n
        self._seen: KeyedState[int] = context.state()

    def process(self, item: Item, out: list[Item]) -> None:
        key = self._key.of(item)
        seen = self._seen.get(key) or 0
        self._seen.put(key, (seen + 1) % self._every_n)
        if seen:
            self._context.dropped(item, "not its turn")
        else:
            out.append(item)


class Dedupe:
    def __init__(self, context: StageContext, key: Key, window_ms: int) -> None:
        self._context = context
        self._key = key
        self._window_ms = window_ms
        self._passed_ms: KeyedState[int] = context.state(idle_min_ms=window_ms)
        self._swept_ms = 0

    def process(self, item: Item, out: list[Item]) -> None:
        now_ms = item.received_ms
        if not _recent(self._swept_ms, now_ms, self._window_ms // 2):
            self._forget_expired(now_ms)
        key = self._key.of(item)
        if not self._key.is_whole(item):
            out.append(item)
        elif _recent(self._passed_ms.get(key), now_ms, self._window_ms):
            self._context.dropped(item, "a repeat")
        else:
            self._passed_ms.put(key, now_ms)
            out.append(item)

    def _forget_expired(self, now_ms: int) -> None:
        self._swept_ms = now_ms
        for key, passed_ms in self._passed_ms.items():
            if not _recent(passed_ms, now_ms, self._window_ms):
                self._passed_ms.remove(key)


class Deadband:
    def __init__(
        self,
        context: StageContext,
        key: Key,
        value: Path | None,
        absolute: int | float,
        percent: int | float,
        silence_max_ms: int | None,
    ) -> None:
        self._context = context
        self._key = key
        self._value = value
        self._absolute: Any = absolute
        self._percent: Any = percent
        self._silence_max_ms = silence_max_ms
        self._passed: KeyedState[list[Any]] = context.state()  # value, quality, when

    def process(self, item: Item, out: list[Item]) -> None:
        key = self._key.of(item)
        readings = self._readings(item)
        if not readings:
            out.append(item)
            return
        last = self._passed.get(key)
        if last is not None and self._holds_back(last, readings, item.received_ms):
            self._context.dropped(item, "within the band")
        else:
            self._passed.put(key, [*readings[-1], item.received_ms])
            out.append(item)

    def _readings(self, item: Item) -> list[tuple[Any, Any]]:
        if self._value is not None:
            return [(value, None) for value in self._value.all(item)]
        samples = item.samples()
        if samples is None:
            return [(item.body, None)]
        return [
            (sample.get("value"), sample.get("quality")) for sample in samples if isinstance(sample, dict)
        ]

    def _holds_back(self, last: list[Any], readings: list[tuple[Any, Any]], now_ms: int) -> bool:
        if self._silence_max_ms is not None and not _recent(last[2], now_ms, self._silence_max_ms):
            return False
        return all(quality == last[1] and self._within_band(value, last[0]) for value, quality in readings)

    def _within_band(self, value: Any, last: Any) -> bool:
        number: Any = as_number(value)
        reference: Any = as_number(last)
        if number is None or reference is None:
            return same_json(value, last)
        percent = self._percent
        if max(abs(number), abs(reference)) > _EXACT_IN_A_FLOAT:
            number, reference, percent = Fraction(number), Fraction(reference), Fraction(percent)
        return bool(abs(number - reference) <= max(self._absolute, abs(reference) * percent / 100))


def _recent(then_ms: int | None, now_ms: int, span_ms: int) -> bool:
    """Either way round, so that a clock that was set back silences a key for one span at most."""
    return then_ms is not None and abs(now_ms - then_ms) < span_ms
