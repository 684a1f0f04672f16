"""A rule on the absence of readings.

Storing the time of every reading would cost too much, so a key's stored time runs a little ahead, and is
renewed when a reading passes it. After a restart an alarm may be that much late, but is never early.
"""

import heapq
from typing import Final

from headrace.core.reading import Reading
from headrace.routes.alarms.outages import Outages
from headrace.routes.alarms.rule import AlarmRule, AlarmStage, KeyAlarmState, storable_text
from headrace.routes.items.item import Item
from headrace.routes.persistence.timers import FIRINGS_MAX, LOOKS_MAX
from headrace.routes.stage import StageContext
from headrace.twins.model.times import format_instant

_SLACK_SHARE: Final = 10  # a stored time is ahead by at most this fraction of the silence limit
_AHEAD_MAX_MS: Final = 60_000
_HEARTBEAT_MAX_MS: Final = 5000


class SilenceAlarm(AlarmStage):
    def __init__(self, context: StageContext, rule: AlarmRule, silent_ms: int, silent_for: str) -> None:
        super().__init__(context, rule)
        self._silent_ms = silent_ms
        self._silent_for = silent_for
        self._checks: list[tuple[int, str]] = []  # a heap of when to check each key that is not silent
        self._ahead_ms = min(silent_ms // _SLACK_SHARE, _AHEAD_MAX_MS)
        heartbeat_ms = min(self._ahead_ms, _HEARTBEAT_MAX_MS)
        self._outages = Outages(context.state(idle_min_ms=None), silent_ms, heartbeat_ms)
        self._is_loaded = False
        context.timer_sources.append(self)
        context.route.on_gap.append(self._missed)

    def take(self, item: Item, key: str, reading: Reading, now_ms: int) -> None:
        watch = self.watches.get(key)
        if watch is None:
            watch = KeyAlarmState()
            self.point_at_twin(item, watch)
            if self.rule.message is not None:
                watch.message = self.message_for(item, "")
            self.watches.put(key, watch)
            heapq.heappush(self._checks, (now_ms + self._silent_ms, key))
        self._heard(item, key, watch, now_ms)

    def take_late(self, item: Item, key: str, now_ms: int) -> None:
        """An old reading shows that a known source is alive, but does not make an unknown one watched."""
        watch = self.watches.get(key)
        if watch is not None:
            self._heard(item, key, watch, now_ms)

    def message_of(self, key: str, watch: KeyAlarmState) -> str:
        """The alarm's text. The default text is not stored, since few keys ever need it."""
        if self.rule.message is not None:
            return watch.message
        return storable_text(f"nothing has come from {key} for {self._silent_for}")

    def fire_due(self, now_ms: int, out: list[Item]) -> bool:
        if not self._is_loaded:
            self._load(now_ms)
        looks, firings = self._checks, 0
        for _ in range(LOOKS_MAX):
            if not looks or looks[0][0] > now_ms:
                self._outages.pass_time(now_ms, bool(looks))
                return False
            key = heapq.heappop(looks)[1]
            watch = self.watches.get(key)
            if watch is None or watch.is_active:
                continue
            due_ms = self._outages.due_ms(watch.heard_ms)
            if due_ms > now_ms:
                heapq.heappush(looks, (due_ms, key))
                continue
            self.switch(key, watch, due_ms)
            self.watches.put(key, watch)
            firings += 1
            if firings == FIRINGS_MAX:
                break
        return True

    def _heard(self, item: Item, key: str, watch: KeyAlarmState, now_ms: int) -> None:
        watch.heard_ms = now_ms
        if now_ms > watch.heard_by_ms:
            watch.heard_by_ms = now_ms + self._ahead_ms
            self.watches.put(key, watch)
        if watch.is_active:
            self.switch(key, watch, now_ms)
            self.watches.put(key, watch)
            heapq.heappush(self._checks, (now_ms + self._silent_ms, key))
            self.trace(item, "cleared", f"{key} is heard again")
        elif item.trace is not None:
            due = format_instant((now_ms + self._silent_ms) * 1000)
            self.trace(item, "normal", f"it is raised at {due}, unless {key} is heard before")

    def _missed(self, since_ms: int | None, until_ms: int) -> None:
        if not self._is_loaded:
            self._load(until_ms)
        if since_ms is not None and until_ms < since_ms:  # the clock was set back
            self._plan_checks(until_ms)
        else:
            self._outages.add(since_ms, until_ms)

    def _load(self, now_ms: int) -> None:
        self._is_loaded = True
        self._outages.load()
        # With a backlog, `now_ms` is behind the clock.
        self._plan_checks(max(now_ms, self.context.route.clock.now_ms()))

    def _plan_checks(self, now_ms: int) -> None:
        self._outages.forget_after(now_ms)
        self._checks = []
        for key, watch in self.watches.items():
            if watch.heard_by_ms > now_ms + self._ahead_ms:
                watch.heard_by_ms = now_ms
                self.watches.put(key, watch)
            watch.heard_ms = min(watch.heard_ms or watch.heard_by_ms, now_ms)
            if not watch.is_active:
                self._checks.append((watch.heard_ms + self._silent_ms, key))
        heapq.heapify(self._checks)
