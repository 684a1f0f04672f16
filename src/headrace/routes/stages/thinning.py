"""The stages that drop a message because of earlier ones: `sample`, `deadband` and `dedupe`."""

from fractions import Fraction
from typing import Any, Final

from headrace.core.reading import GOOD, parse_number, quality_of, rank
from headrace.routes.items.item import Item
from headrace.routes.items.keys import Key
from headrace.routes.items.paths import Path
from headrace.routes.items.samples import (
    MEMBERS_MAX,
    message_quality,
    sample_quality,
    signals_in,
    source_time_us,
)
from headrace.routes.items.values import same_json
from headrace.routes.persistence.state import KeyedState, default_keys_max
from headrace.routes.stage import StageContext

_EXACT_IN_A_FLOAT: Final = 2**53
_DEDUPE_KEYS_AT_LEAST: Final = 2_000_000


class IntervalSampler:
    def __init__(self, context: StageContext, key: Key, every_ms: int) -> None:
        self._context = context
        self._key = key
        self._every_ms = every_ms
        self._passed_ms: KeyedState[int] = context.cache(every_ms)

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
        self._seen: KeyedState[int] = context.cache()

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
        self._passed_ms: KeyedState[int] = context.cache(window_ms, default_keys_max(_DEDUPE_KEYS_AT_LEAST))
        self._swept_ms = 0

    def process(self, item: Item, out: list[Item]) -> None:
        now_ms = item.received_ms
        if not _recent(self._swept_ms, now_ms, self._window_ms // 2):
            self._forget_expired(now_ms)
        key = self._key.of(item)
        sender = item.sender
        # Keep restricted senders apart, so that one cannot suppress another's messages.
        if sender is not None and sender.scope is not None:
            key = f"{item.device() or sender.user}\0{key}"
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
        self._passed: KeyedState[list[Any]] = (
            context.cache()
        )  # value, quality, when, and its rank if it has a time
        self._taken = {str(path.steps[0]) for path in key.paths if path.in_body and len(path.steps) == 1}

    def process(self, item: Item, out: list[Item]) -> None:
        key = self._key.of(item)
        readings = self._readings(item)
        if not readings:
            out.append(item)
            return
        last, time_us = self._passed.get(key), source_time_us(item)
        is_older = last is not None and time_us is not None and len(last) > 3 and time_us < last[3]
        if is_older or _is_historical(item):
            # Old readings have a baseline of their own, so newer ones are not compared with them.
            key = f"{key}\0older"
            last = self._passed.get(key)
        if last is not None and self._holds_back(last, readings, item.received_ms):
            self._context.dropped(item, "within the band")
        else:
            value, quality = readings[-1]
            earlier = last[0] if last is not None and quality == last[1] else None
            if isinstance(value, dict) and isinstance(earlier, dict) and len(earlier) < MEMBERS_MAX:
                value = {**earlier, **value}  # a message need not have every member
            ranked = [] if time_us is None else [rank(time_us, item.received_ms * 1000)]
            self._passed.put(key, [value, quality, item.received_ms, *ranked])
            out.append(item)

    def _readings(self, item: Item) -> list[tuple[Any, Any]]:
        """The value of a flat object is its signals."""
        samples = [sample for sample in item.samples() or [] if isinstance(sample, dict)]
        if self._value is not None:
            values = self._value.all(item)
            if len(values) != len(samples):
                return [(value, message_quality(item) or GOOD) for value in values]
        elif item.samples() is None:
            return [(signals_in(item, self._taken) or item.body, message_quality(item) or GOOD)]
        else:
            values = [sample.get("value") for sample in samples]
        return [(values[index], sample_quality(item, one) or GOOD) for index, one in enumerate(samples)]

    def _holds_back(self, last: list[Any], readings: list[tuple[Any, Any]], now_ms: int) -> bool:
        if self._silence_max_ms is not None and not _recent(last[2], now_ms, self._silence_max_ms):
            return False
        was = quality_of(last[1])
        return all(quality == was and self._is_unmoved(value, last[0]) for value, quality in readings)

    def _is_unmoved(self, value: Any, last: Any) -> bool:
        if isinstance(value, dict) and isinstance(last, dict):
            return all(name in last and self._within_band(value[name], last[name]) for name in value)
        return self._within_band(value, last)

    def _within_band(self, value: Any, last: Any) -> bool:
        number: Any = parse_number(value)
        reference: Any = parse_number(last)
        if number is None or reference is None:
            return same_json(value, last)
        percent = self._percent
        if max(abs(number), abs(reference)) > _EXACT_IN_A_FLOAT:
            number, reference, percent = Fraction(number), Fraction(reference), Fraction(percent)
        return bool(abs(number - reference) <= max(self._absolute, abs(reference) * percent / 100))


def _is_historical(item: Item) -> bool:
    samples = item.samples()
    if samples and isinstance(samples[-1], dict) and samples[-1].get("historical") is True:
        return True
    return item.provenance is not None and item.provenance.history_only


def _recent(then_ms: int | None, now_ms: int, span_ms: int) -> bool:
    """It ignores the direction, so that a clock that was set back suppresses a key for one span at most."""
    return then_ms is not None and abs(now_ms - then_ms) < span_ms
