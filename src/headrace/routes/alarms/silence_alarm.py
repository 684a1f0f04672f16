"""A rule on the absence of readings.

Only the keys are stored, and not when each was last heard. After a restart the wait begins again for all,
as it must: a source may have tried to send while the server was down.
"""

import heapq
from typing import Final

from headrace.core.reading import Reading
from headrace.routes.alarms.rule import AlarmStage, Rule, Watch
from headrace.routes.item import Item
from headrace.routes.stage import StageContext
from headrace.routes.timers import FIRINGS_MAX, LOOKS_MAX
from headrace.twins.model.times import format_instant

_GAP_SHARE: Final = 10  # a gap of less than this part of the wait does not begin it again


class SilenceAlarm(AlarmStage):
    def __init__(self, context: StageContext, rule: Rule, silent_ms: int, silent_for: str) -> None:
        super().__init__(context, rule)
        self._silent_ms = silent_ms
        self._silent_for = silent_for
        self._looks: list[tuple[int, str]] = []  # a heap of when to look at each key that is not silent
        self._listening_ms = 0  # since when the route has missed nothing
        self._is_loaded = False
        context.timer_sources.append(self)
        context.route.on_gap.append(self._missed)

    def take(self, item: Item, key: str, reading: Reading, now_ms: int) -> None:
        watch = self.watches.get(key)
        if watch is None:
            watch = Watch()
            self.point_at_twin(item, watch)
            watch.message = self.message_for(item, f"nothing has come from {key} for {self._silent_for}")
            self.watches.put(key, watch)
            heapq.heappush(self._looks, (now_ms + self._silent_ms, key))
        self._heard(item, key, watch, now_ms)

    def take_late(self, item: Item, key: str, now_ms: int) -> None:
        """It shows that a known source is alive, but must not start a watch on one that is long gone."""
        watch = self.watches.get(key)
        if watch is not None:
            self._heard(item, key, watch, now_ms)

    def fire_due(self, now_ms: int, out: list[Item]) -> bool:
        if not self._is_loaded:
            self._load(now_ms)
        looks, firings = self._looks, 0
        for _ in range(LOOKS_MAX):
            if not looks or looks[0][0] > now_ms:
                return False
            key = heapq.heappop(looks)[1]
            watch = self.watches.get(key)
            if watch is None or watch.is_active:
                continue
            due_ms = max(watch.heard_ms, self._listening_ms) + self._silent_ms
            if due_ms > now_ms:
                heapq.heappush(looks, (due_ms, key))
                continue
            self.switch(key, watch, due_ms)
            self.watches.put(key, watch)
            firings += 1
            if firings == FIRINGS_MAX:
                break
        return True

    def _heard(self, item: Item, key: str, watch: Watch, now_ms: int) -> None:
        watch.heard_ms = now_ms
        if watch.is_active:
            self.switch(key, watch, now_ms)
            self.watches.put(key, watch)
            heapq.heappush(self._looks, (now_ms + self._silent_ms, key))
            self.trace(item, "cleared", f"{key} is heard again")
        elif item.trace is not None:
            due = format_instant((now_ms + self._silent_ms) * 1000)
            self.trace(item, "normal", f"it is raised at {due}, unless {key} is heard before")

    def _missed(self, since_ms: int, until_ms: int) -> None:
        if until_ms < since_ms:  # the clock was set back
            self._listening_ms, self._is_loaded = until_ms, False
        elif until_ms - since_ms >= self._silent_ms // _GAP_SHARE:
            self._listening_ms = until_ms

    def _load(self, now_ms: int) -> None:
        self._is_loaded, self._looks = True, []
        for key, watch in self.watches.items():
            if not 0 < watch.heard_ms <= now_ms:
                watch.heard_ms = now_ms
            if not watch.is_active:
                self._looks.append((watch.heard_ms + self._silent_ms, key))
        heapq.heapify(self._looks)
