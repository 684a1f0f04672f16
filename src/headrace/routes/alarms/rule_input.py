"""Finds the readings that a rule watches in a message, and decides whether they are current."""

from typing import Any, Final
from zoneinfo import ZoneInfo

from headrace.core.reading import CLOCK_TOLERANCE_US, Reading, quality_of, quality_with_value
from headrace.routes.items.item import Item, Unprocessable
from headrace.routes.items.paths import MISSING, Path
from headrace.routes.items.samples import (
    first_sample,
    message_quality,
    one_for_each_sample,
    sample_quality,
    sample_time_us,
    signals_in,
    time_or_arrival_us,
    window_of,
)
from headrace.routes.items.values import as_text, as_time_us
from headrace.routes.persistence.state import KeyedState
from headrace.routes.scripts.runner import Runner
from headrace.routes.targets.config import TwinConfig
from headrace.routes.targets.conversions import local_time_us

_REPLAY: Final = "replay"
_STEADY_FOR_US: Final = 30_000_000


class RuleInput:
    def __init__(
        self,
        signal: str | None,
        value: Path | None,
        script: Runner | None,
        needs_one_value: bool,
        twin: TwinConfig,
    ) -> None:
        """With a `script`, each reading's value is the script's verdict."""
        self._signal = signal
        self._value = value
        self._script = script
        self._needs_one_value = needs_one_value
        self._observed_at = None if twin.observed_at is None else Path(twin.observed_at)
        self._zone = None if twin.timezone is None else ZoneInfo(twin.timezone)
        self._quality = None if twin.quality is None else Path(twin.quality)
        paths = [path for path in (value, self._observed_at, self._quality) if path is not None]
        # `body.flow` of flat JSON and the signal `flow` are the same attribute of a twin.
        self._of_samples: RuleInput | None = None
        if value is not None and value.in_body and len(value.steps) == 1 and signal is None:
            self._of_samples = RuleInput(str(value.steps[0]), None, script, needs_one_value, twin)
        self._reads_samples_as_they_are = not paths and script is None
        self._reads_each_sample = (
            (value is None and script is None)
            or (script is not None and script.sees_one_sample)
            or any(path.steps[:2] == ["samples", None] for path in paths)
        )

    def readings(self, item: Item) -> list[Reading]:
        """Raises `Unprocessable`."""
        samples = item.samples()
        if samples is None:
            return self._read(item)
        if self._signal is not None and self._signal != self.signal_of(item):
            return []
        if self._of_samples is not None and self._value is not None and self._value.first(item) is MISSING:
            return self._of_samples.readings(item)
        if self._reads_samples_as_they_are:
            readings: list[Reading] = []
            for sample in samples:
                if isinstance(sample, dict) and ("value" in sample or "quality" in sample):
                    time_us = sample_time_us(item, sample)
                    if time_us is None:
                        time_us = time_or_arrival_us(item)
                    quality = sample_quality(item, sample)
                    readings.append(_reading(item, sample, sample.get("value"), time_us, quality))
            return readings
        parts = one_for_each_sample(item) if self._reads_each_sample else [item]
        return [reading for part in parts for reading in self._read(part)]

    def signal_of(self, item: Item) -> str:
        return as_text(item.signal_id()) or item.topic.rpartition("/")[2]

    def named_signal(self) -> str | None:
        """The signal that the rule's settings name, if they do."""
        value = self._value
        if self._signal is None and value is not None and value.steps and value.steps[0] != "samples":
            return value.text.removeprefix("body.")
        return self._signal

    def watched_signal(self, item: Item) -> str | None:
        """None if the rule judges several values at once."""
        if (named := self.named_signal()) is not None:
            return named
        if item.samples() is None and isinstance(item.body, dict):
            signals = signals_in(item, set()) or {}
            return next(iter(signals)) if len(signals) == 1 else None
        return self.signal_of(item)

    def subject(self, item: Item) -> str:
        """What to call the value in an alarm's message."""
        value = self._value
        if value is not None and value.steps and value.steps[0] != "samples":
            return value.text.removeprefix("body.")
        if item.samples() is None and isinstance(item.body, dict):
            signals = signals_in(item, set()) or {}
            return self._signal or (next(iter(signals)) if len(signals) == 1 else "the reading")
        return self.signal_of(item)

    def _read(self, item: Item) -> list[Reading]:
        sample = first_sample(item)
        value = self._value_in(item, sample)
        if value is MISSING:
            return []
        quality = message_quality(item)
        if self._quality is not None:
            given = self._quality.first(item)
            quality = quality if given is MISSING or given is None else quality_of(given)
        reading = _reading(item, sample, value, self._time_us(item, sample), quality)
        if self._script is not None and value is not None:
            reading.value = self._script.accepts(item)
        return [reading]

    def _value_in(self, item: Item, sample: dict[str, Any] | None) -> Any:
        body = item.body
        if self._value is not None:
            return self._value.first(item)
        if item.samples() is not None:
            return MISSING if sample is None else sample.get("value")
        if not isinstance(body, dict):
            return body if self._signal is None or self._signal == self.signal_of(item) else MISSING
        if self._signal is not None:
            return body.get(self._signal, MISSING)
        if not self._needs_one_value:
            return body
        signals = signals_in(item, set()) or {}
        if len(signals) > 1:
            raise Unprocessable("the message has several values; name one with `value`")
        return next(iter(signals.values()), MISSING)

    def _time_us(self, item: Item, sample: dict[str, Any] | None) -> int:
        if self._observed_at is not None:
            time = self._observed_at.first(item)
            if time is not MISSING and time is not None:
                zone = self._zone
                return (
                    as_time_us(time) if zone is None else local_time_us(time, zone, item.received_ms * 1000)
                )
        time_us = None if sample is None else sample_time_us(item, sample)
        return time_or_arrival_us(item) if time_us is None else time_us


class SlowClocks:
    """Tells a source whose clock is slow from one that sends old readings.

    A slow clock lags by the same amount over time, whereas a backlog catches up.
    """

    def __init__(self, table: KeyedState[list[int]], age_max_us: int) -> None:
        self._table = table  # for each key: its confirmed lag, a candidate lag, and when that was first seen
        self._age_max_us = age_max_us

    def behind_us(self, key: str, lag_us: int, now_us: int) -> int:
        """What to add to the key's times, given how old its newest reading seems."""
        if lag_us <= self._age_max_us:
            if len(self._table):
                self._table.remove(key)
            return 0
        known = self._table.get(key)
        if known is None:
            self._table.put(key, [0, lag_us, now_us])
            return 0
        behind_us, tried_us, since_us = known
        if lag_us <= behind_us + self._age_max_us:
            if lag_us < behind_us - CLOCK_TOLERANCE_US:
                behind_us = lag_us
                self._table.put(key, [lag_us, lag_us, now_us])
        elif abs(lag_us - tried_us) > CLOCK_TOLERANCE_US or now_us < since_us:
            self._table.put(key, [behind_us, lag_us, now_us])
        elif now_us - since_us >= _STEADY_FOR_US:
            behind_us = lag_us
            self._table.put(key, [lag_us, lag_us, now_us])
        return behind_us


def is_replay(item: Item) -> bool:
    return item.device() is not None and bool(item.envelope["identity"].get("component") == _REPLAY)


def window_length_us(item: Item) -> int:
    """0 unless the item sums up a window."""
    provenance = item.provenance
    if provenance is not None and provenance.start_us is not None and provenance.time_us is not None:
        return provenance.time_us - provenance.start_us
    window = window_of(item)
    if window is None:
        return 0
    start_ms, end_ms = window.get("startMs"), window.get("endMs")
    return (end_ms - start_ms) * 1000 if isinstance(start_ms, int) and isinstance(end_ms, int) else 0


def _reading(
    item: Item, sample: dict[str, Any] | None, value: Any, time_us: int, quality: str | None
) -> Reading:
    reading = Reading("", value, time_us, quality_with_value(value, quality))
    if sample is not None and (sample.get("historical") is True or sample.get("replaces") is True):
        reading.history_only = True
    provenance = item.provenance
    if provenance is not None and (provenance.history_only or provenance.replaces or provenance.is_partial):
        reading.history_only = True
    return reading
