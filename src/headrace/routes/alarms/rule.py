"""What all kinds of rule share: the state of a key, and the transitions that go to the twins."""

import hashlib
import logging
from typing import Any, Final
from urllib.parse import quote

from headrace.core.reading import Reading
from headrace.routes.alarms.rule_input import RuleInput, SlowClocks, is_replay, window_length_us
from headrace.routes.items.item import Item, Unprocessable
from headrace.routes.items.keys import Key, KeyTemplate
from headrace.routes.persistence.state import KeyedState
from headrace.routes.persistence.timers import TICK_MS
from headrace.routes.pipeline import reason_of
from headrace.routes.stage import StageContext
from headrace.routes.targets.twin_mapping import TwinMapping
from headrace.twins.alarms.entity import ID_PREFIX
from headrace.twins.alarms.life_cycle import Severity, Transition
from headrace.twins.model.entity import NULL
from headrace.twins.model.names import is_uri

TEXT_CHARS_MAX: Final = 500

_log: Final = logging.getLogger(__name__)
_ID_KEY_CHARS_MAX: Final = 400
_WARN_EVERY_MS: Final = 60_000


class AlarmRule:
    """The settings that every kind has."""

    def __init__(
        self,
        name: str,
        severity: Severity,
        message: KeyTemplate | None,
        key: Key,
        source: RuleInput,
        age_max_ms: int,
        twins: TwinMapping,
    ) -> None:
        self.name = name
        self.severity: Severity = severity
        self.message = message
        self.key = key
        self.source = source
        self.age_max_us = age_max_ms * 1000
        self.twins = twins


class KeyAlarmState:
    """What a rule knows of one key."""

    def __init__(self) -> None:
        self.is_active = False
        self.namespace = ""
        self.twin = ""
        # The time of the reading that began a delayed change, or None if no change is pending.
        self.since_us: int | None = None
        self.message = ""
        self.reading: Any = None
        self.limit: Any = None
        self.signal: str | None = None
        self.reference: list[Any] | None = None  # the value and the time that a rate is measured from
        self.heard_ms = 0  # not stored
        self.heard_by_ms = 0  # an upper bound on the time of the last reading


class AlarmStage:
    """Messages pass unchanged, even those that the rule cannot read."""

    def __init__(self, context: StageContext, rule: AlarmRule) -> None:
        self.tick_ms = TICK_MS
        self.context = context
        self.rule = rule
        self.watches: KeyedState[KeyAlarmState] = context.state(_pack, _unpack, None, can_evict=_can_evict)
        self._clocks = SlowClocks(context.cache(), rule.age_max_us)
        self._now_ms = 0
        self._warn_from_ms = 0

    def process(self, item: Item, out: list[Item]) -> None:
        out.append(item)
        try:
            self._watch(item)
        except Exception as error:
            self.context.failed += 1
            self.trace(item, "ignored", reason_of(error))
            self._warn(f"cannot judge a message on {item.topic[:200]!r}: {reason_of(error)}")

    def tick(self, now_ms: int, out: list[Item]) -> None:
        self._now_ms = now_ms

    def flush(self, out: list[Item], everything: bool) -> None:
        """Clears the rule's alarms when it is removed, since nothing else would."""
        if everything:
            route = self.context.route
            for key, watch in self.watches.items():
                self.watches.remove(key)
                if watch.is_active:
                    watch.is_active, watch.reading = False, None
                    route.pending_clears.append(self._transition(key, watch, route.clock.now_ms()))

    def take(self, item: Item, key: str, reading: Reading, now_ms: int) -> None:
        """Handles a current reading, whose time has been corrected for a slow clock."""
        raise NotImplementedError

    def take_late(self, item: Item, key: str, now_ms: int) -> None:
        """Handles a message whose reading is too old to say anything about the present."""

    def point_at_twin(self, item: Item, watch: KeyAlarmState) -> None:
        twin = self.rule.twins.twin(item)
        if not is_uri(twin.id) or twin.id == NULL:
            raise Unprocessable(f"the entity id {twin.id[:200]!r} is not a URI")
        watch.namespace, watch.twin = twin.namespace, twin.id

    def message_for(self, item: Item, usual: str) -> str:
        template = self.rule.message
        return storable_text(usual if template is None else template.join(template.values(item)))

    def message_of(self, key: str, watch: KeyAlarmState) -> str:
        return watch.message

    def switch(self, key: str, watch: KeyAlarmState, at_ms: int) -> None:
        """Raise the key's alarm, or clear it. The caller stores `watch`."""
        watch.is_active, watch.since_us = not watch.is_active, None
        self.context.route.transitions.append(self._transition(key, watch, at_ms))

    def _transition(self, key: str, watch: KeyAlarmState, at_ms: int) -> Transition:
        route, rule = self.context.route, self.rule
        return Transition(
            alarm_id(route.id, rule.name, key),
            watch.namespace,
            rule.name,
            route.id,
            storable_text(key),
            watch.twin,
            rule.severity,
            watch.is_active,
            at_ms,
            self.message_of(key, watch),
            watch.reading,
            watch.limit,
            watch.signal or rule.source.named_signal(),
        )

    def trace(self, item: Item, outcome: str, detail: str) -> None:
        if item.trace is not None:
            item.trace.step(self.context.route.place, outcome, f"alarm {self.rule.name}: {detail}")

    def _watch(self, item: Item) -> None:
        rule = self.rule
        if is_replay(item):
            self.trace(item, "ignored", "the message is a replay")
            return
        readings = rule.source.readings(item)
        if not readings:
            self.trace(item, "ignored", "the message lacks what the rule watches")
            return
        key = rule.key.of(item)
        if not key:
            raise Unprocessable(f"it has no {rule.key.text}, the key")
        # A redriven dead letter has its original, old arrival time.
        now_ms = max(item.received_ms, self._now_ms)
        # A window's arrival time is its end, but it may close up to a whole window length later.
        window_us = window_length_us(item)
        if window_us and item.provenance is not None:
            now_ms = self._now_ms or self.context.route.clock.now_ms()
        oldest_us = now_ms * 1000 - window_us
        newest = readings[-1]
        behind_us = 0
        if not newest.history_only:
            behind_us = self._clocks.behind_us(key, oldest_us - newest.observed_us, now_ms * 1000)
        oldest_us -= rule.age_max_us
        for reading in readings:
            reading.observed_us += behind_us
            if reading.history_only or reading.observed_us < oldest_us:
                self._skip_late(item, reading, now_ms)
                self.take_late(item, key, now_ms)
            else:
                self.take(item, key, reading, now_ms)

    def _skip_late(self, item: Item, reading: Reading, now_ms: int) -> None:
        if item.trace is not None:
            age = f"{now_ms // 1000 - reading.observed_us // 1_000_000:,} s old, which is over `ageMax`"
            self.trace(item, "ignored", f"the reading is {'back-filled' if reading.history_only else age}")

    def _warn(self, text: str) -> None:
        route = self.context.route
        if route.clock.monotonic_ms() >= self._warn_from_ms:
            self._warn_from_ms = route.clock.monotonic_ms() + _WARN_EVERY_MS
            _log.warning("route %s: the alarm %s %s", route.id, self.rule.name, text)


def alarm_id(route: str, name: str, key: str) -> str:
    spelled = quote(key, safe="/", errors="surrogatepass").replace("/", ":")
    if len(spelled) > _ID_KEY_CHARS_MAX:
        spelled = hashlib.sha256(spelled.encode()).hexdigest()
    return f"{ID_PREFIX}{quote(route, safe='')}:{name}:{spelled}"


def storable_text(text: str) -> str:
    whole = text[:TEXT_CHARS_MAX].encode(errors="replace").decode()
    return repr(whole) if whole == NULL else whole


def _can_evict(watch: KeyAlarmState) -> bool:
    return not watch.is_active and watch.since_us is None and watch.reference is not None


def _pack(watch: KeyAlarmState, whole: bool) -> list[Any]:
    if watch.heard_by_ms and not whole:  # the only member that a silence rule changes
        return [watch.is_active, watch.heard_by_ms]
    described = [watch.namespace, watch.twin, watch.message, watch.reading, watch.limit]
    return [watch.is_active, watch.since_us, watch.reference, *described, watch.heard_by_ms, watch.signal]


def _unpack(row: list[Any], earlier: KeyAlarmState | None) -> KeyAlarmState:
    if earlier is not None and len(row) == 2:
        earlier.is_active, earlier.heard_by_ms = row[0], row[1]
        return earlier
    watch = KeyAlarmState()
    watch.is_active, watch.since_us, watch.reference = row[0], row[1], row[2]
    watch.namespace, watch.twin, watch.message = row[3], row[4], row[5]
    watch.reading, watch.limit, watch.heard_by_ms = row[6], row[7], row[8]
    watch.signal = row[9]
    return watch
