"""An alarm rule on the readings' values.

A key that is normal, with no pending change, has no stored state.
"""

from typing import Any, Final

from headrace.core.reading import GOOD, Reading, is_usable, rank
from headrace.routes.alarms.conditions import Condition, Undecided, number_in
from headrace.routes.alarms.rule import AlarmRule, AlarmStage, KeyAlarmState, storable_text
from headrace.routes.items.item import Item
from headrace.routes.persistence.state import default_keys_max
from headrace.routes.stage import StageContext
from headrace.twins.model.times import format_instant

_RANKS_AT_LEAST: Final = 1_000_000
_RATE_SPAN_MIN_US: Final = 500_000  # over a shorter span, jitter in the times would look like a steep change
_INTEGER_MAX: Final = 2**63 - 1


class ConditionAlarm(AlarmStage):
    def __init__(
        self,
        context: StageContext,
        rule: AlarmRule,
        condition: Condition,
        on_delay_ms: int,
        off_delay_ms: int,
        rate_per_ms: int,
    ) -> None:
        super().__init__(context, rule)
        self._condition = condition
        self._on_delay_ms = on_delay_ms
        self._off_delay_ms = off_delay_ms
        self._rate_per_us = rate_per_ms * 1000
        self._timers = context.timers(self._delay_ended)
        self._ranks: dict[str, int] = {}  # of each key's latest reading; see `core.reading.rank`
        self._ranks_max = max(context.route.key_limits.count_max or 0, default_keys_max(_RANKS_AT_LEAST))

    def take(self, item: Item, key: str, reading: Reading, now_ms: int) -> None:
        if not self._is_latest(key, reading, now_ms):
            self.trace(item, "ignored", "a newer reading came before it")
            return
        watch = self.watches.get(key)
        if watch is not None and watch.since_us is not None:
            self._end_delay_if_over(key, watch, reading, now_ms)
        condition, quality = self._condition, reading.quality
        is_doubted = quality is not None and quality != GOOD
        if is_doubted and condition.skips_bad_quality and (reading.value is None or not is_usable(quality)):
            self.trace(item, "ignored", f"the reading's quality is {quality}")
            return
        try:
            if self._rate_per_us:
                watch = self._turn_into_rate(key, watch, reading)
            is_active = watch is not None and watch.is_active
            holds = condition.holds(item, reading, is_active)
        except Undecided as reason:
            self.trace(item, "ignored", str(reason))
            return
        if holds == is_active:
            if watch is not None and watch.since_us is not None:
                watch.since_us = None
                self._timers.cancel(key)
                self._store(key, watch)
        elif watch is None or watch.since_us is None:
            self._begin_change(item, key, watch or KeyAlarmState(), reading, now_ms)
        if item.trace is not None:
            self._explain(item, key, reading, is_active, holds)

    def _is_latest(self, key: str, reading: Reading, now_ms: int) -> bool:
        latest_us, now_us = self._ranks.get(key), now_ms * 1000
        if latest_us is None:
            if len(self._ranks) >= self._ranks_max:
                self._ranks.clear()
        elif reading.observed_us < latest_us <= now_us:
            return False
        observed_us = reading.observed_us
        self._ranks[key] = observed_us if observed_us <= now_us else rank(observed_us, now_us)
        return True

    def _turn_into_rate(self, key: str, watch: KeyAlarmState | None, reading: Reading) -> KeyAlarmState:
        number, time_us = number_in(reading), reading.observed_us
        if watch is None:
            watch = KeyAlarmState()
        reference = watch.reference
        if reference is not None and 0 <= time_us - reference[1] < min(_RATE_SPAN_MIN_US, self._rate_per_us):
            raise Undecided("it is too soon after the last to give a rate")
        watch.reference = [number, time_us]
        self.watches.put(key, watch)
        if reference is None or time_us < reference[1]:
            raise Undecided("a rate needs an earlier reading")
        reading.value = (number - reference[0]) * self._rate_per_us / (time_us - reference[1])
        return watch

    def _begin_change(
        self, item: Item, key: str, watch: KeyAlarmState, reading: Reading, now_ms: int
    ) -> None:
        condition = self._condition
        if not watch.is_active:
            self.point_at_twin(item, watch)
            reason, limit = condition.describe(item, reading, False)
            watch.message = self.message_for(item, f"{self._subject(item)} {reason}")
            watch.limit = _storable(limit)
            watch.signal = _storable(self.rule.source.watched_signal(item))
        watch.reading = _storable(reading.value) if condition.shows_value else None
        self.watches.put(key, watch)
        delay_ms = self._delay_ms(watch)
        if delay_ms:
            self._timers.set(key, now_ms + delay_ms)
            watch.since_us = min(reading.observed_us, now_ms * 1000)
        else:
            self.switch(key, watch, now_ms)
            self._store(key, watch)

    def _end_delay_if_over(self, key: str, watch: KeyAlarmState, reading: Reading, now_ms: int) -> None:
        """Ends the delay by the timer, or by the readings' own times if one message holds many of them."""
        self._timers.fire_if_due(key, now_ms, [])
        taken_us = min(reading.observed_us, now_ms * 1000)
        if watch.since_us is not None and taken_us - watch.since_us >= self._delay_ms(watch) * 1000:
            self._timers.cancel(key)
            self._delay_ended(key, now_ms, [])

    def _delay_ended(self, key: str, due_ms: int, out: list[Item]) -> None:
        watch = self.watches.get(key)
        if watch is not None:
            self.switch(key, watch, due_ms)
            self._store(key, watch)

    def _delay_ms(self, watch: KeyAlarmState) -> int:
        return self._off_delay_ms if watch.is_active else self._on_delay_ms

    def _store(self, key: str, watch: KeyAlarmState) -> None:
        if watch.is_active or watch.reference is not None:
            self.watches.put(key, watch)
        else:
            self.watches.remove(key)

    def _subject(self, item: Item) -> str:
        subject = self.rule.source.subject(item)
        return f"the rate of {subject}" if self._rate_per_us else subject

    def _explain(self, item: Item, key: str, reading: Reading, was_active: bool, holds: bool) -> None:
        reason = f"{self._subject(item)} {self._condition.describe(item, reading, was_active)[0]}"
        due_ms = self._timers.due_ms(key)
        if due_ms is not None:
            change = f"it {'is raised' if holds else 'clears'} at {format_instant(due_ms * 1000)}"
            self.trace(item, "delayed", f"{reason}; if that lasts, {change}")
        elif holds != was_active:
            self.trace(item, "raised" if holds else "cleared", reason)
        else:
            self.trace(item, "active" if holds else "normal", reason)


def _storable(value: Any) -> Any:
    """The value in a form that a Property can always hold, so that it cannot make its alarm fail."""
    if isinstance(value, str):
        return storable_text(value)
    if isinstance(value, float):
        return value if value - value == 0 else None
    return value if isinstance(value, int) and abs(value) <= _INTEGER_MAX else None
