"""The latest observation of each of a script's named inputs, kept apart for each device.

Inputs with the same source time cause one run. So an observation that has a source time waits until every
input has one waiting, which shows that no more of that time will come, or until a timeout.
"""

from collections import deque
from typing import Any, Final, NamedTuple

import msgspec

from headrace.broker.routing.keys import filter_matches
from headrace.core.reading import quality_with_value
from headrace.routes.items.item import Item, item_from_row
from headrace.routes.items.keys import Key
from headrace.routes.items.samples import first_sample, one_for_each_sample, source_time_us
from headrace.routes.scripts.variables import shown_quality
from headrace.routes.stage import StageContext

_WAITING_MAX: Final = 10_000  # of one input


class InputSelector(NamedTuple):
    """Which messages feed one input."""

    name: str
    signal: dict[str, str]  # members that `body.signal` must have
    identity: dict[str, str]
    topic_filter: str | None
    required: bool

    def selects(self, topic: str, signal: dict[str, Any], identity: dict[str, Any]) -> bool:
        return (
            self.signal.items() <= signal.items()
            and self.identity.items() <= identity.items()
            and (self.topic_filter is None or filter_matches(self.topic_filter, topic))
        )


class _Waiting(NamedTuple):
    serial: int
    key: str
    name: str
    time_us: int
    item: Item


class Inputs:
    """Its methods return the messages that should trigger a run of the script, each with its `bindings`."""

    def __init__(
        self, context: StageContext, selectors: list[InputSelector], by: Key, settle_ms: int
    ) -> None:
        self._context = context
        self._selectors = sorted(selectors, key=lambda selector: selector.name)
        self._required = {selector.name for selector in selectors if selector.required}
        self._by = by
        self._settle_ms = settle_ms
        self._is_edgecommons = context.route.is_edgecommons
        self._started_ms = context.route.clock.now_ms()
        self._seen = context.state()
        self._stored = context.state(_pack, _unpack, idle_min_ms=None)
        self._queues: dict[str, dict[str, deque[_Waiting]]] = {}  # by key and input
        self._serial = -1  # -1 until the stored observations have been requeued

    def observe(self, item: Item) -> list[Item]:
        signal = item.body.get("signal") if isinstance(item.body, dict) else None
        facts = item.topic, signal if isinstance(signal, dict) else {}, item.identity() or {}
        names = [selector.name for selector in self._selectors if selector.selects(*facts)]
        if not names:
            self._context.dropped(item, "matches no input")
            return []
        self._restore()
        key, parts = self._by.of(item), [item] if self._is_edgecommons else one_for_each_sample(item)
        self._stored.make_room([str(self._serial + 1 + n) for n in range(len(parts) * len(names))])
        if self._seen.get(key) is None:
            self._seen.put(key, {})
        triggers: list[Item] = []
        for part in parts:
            time_us = None if self._is_edgecommons or not self._settle_ms else source_time_us(part)
            if time_us is None:
                triggers += self._release_key(key, None) + self._apply(key, dict.fromkeys(names, part))
                continue
            for name in names:
                self._serial += 1
                self._enqueue(waiting := _Waiting(self._serial, key, name, time_us, part))
                self._stored.put(str(waiting.serial), waiting)
            while self._is_decided(key):
                triggers += self._release_earliest(key)
        return triggers

    def release(self, now_ms: int | None) -> list[Item]:
        """Releases the observations that have timed out, or all if `now_ms` is None.

        Downtime does not count.
        """
        self._restore()
        if now_ms is not None and 0 <= now_ms - self._started_ms < self._settle_ms:
            return []
        return [trigger for key in list(self._queues) for trigger in self._release_key(key, now_ms)]

    def _restore(self) -> None:
        if self._serial < 0:
            self._serial = 0
            for waiting in sorted((each for _, each in self._stored.items()), key=lambda each: each.serial):
                self._serial = waiting.serial
                self._enqueue(waiting)

    def _enqueue(self, waiting: _Waiting) -> None:
        self._queues.setdefault(waiting.key, {}).setdefault(waiting.name, deque()).append(waiting)

    def _is_decided(self, key: str) -> bool:
        queues = self._queues.get(key, {})
        return len(queues) == len(self._selectors) or any(len(one) > _WAITING_MAX for one in queues.values())

    def _release_key(self, key: str, now_ms: int | None) -> list[Item]:
        triggers: list[Item] = []
        while any(
            now_ms is None or abs(now_ms - queue[0].item.received_ms) >= self._settle_ms
            for queue in self._queues.get(key, {}).values()
        ):
            triggers += self._release_earliest(key)
        return triggers

    def _release_earliest(self, key: str) -> list[Item]:
        queues = self._queues[key]
        time_us = min(queue[0].time_us for queue in queues.values())
        taken = [queue.popleft() for queue in queues.values() if queue[0].time_us == time_us]
        for waiting in taken:
            self._stored.remove(str(waiting.serial))
            if not queues[waiting.name]:
                del queues[waiting.name]
        if not queues:
            del self._queues[key]
        return self._apply(key, {one.name: one.item for one in sorted(taken, key=lambda one: one.serial)})

    def _apply(self, key: str, items: dict[str, Item]) -> list[Item]:
        """The trigger is the last to arrive of those that changed, under the first name that it has."""
        earlier = self._seen.get(key) or {}
        seen = earlier | {name: self._observation(item) for name, item in items.items()}
        self._seen.put(key, seen)
        changed = [name for name in items if name not in earlier or _differ(earlier[name], seen[name])]
        item = items[(changed or list(items))[-1]]
        if not changed or not self._required <= seen.keys():
            self._context.dropped(item, "a required input is missing" if changed else "input unchanged")
            return []
        name = min(name for name in items if items[name] is item)
        trigger = item.copy()
        trigger.bindings = {"inputs": seen, "trigger": {**seen[name], "name": name}}
        return [trigger]

    def _observation(self, item: Item) -> dict[str, Any]:
        sample = first_sample(item)
        times = sample or {}
        value = item.body if sample is None else sample.get("value")
        quality = shown_quality(item, self._is_edgecommons)
        return {
            "value": value,
            "quality": quality if self._is_edgecommons else quality_with_value(value, quality),
            "timestamp": times.get("timestamp") or times.get("sourceTs") or times.get("serverTs"),
            "recvMs": item.received_ms,
            "topic": item.topic,
        }


def _differ(one: dict[str, Any], other: dict[str, Any]) -> bool:
    """Compares them as JSON text, which tells 1, 1.0 and true apart."""
    texts = {msgspec.json.encode([each["value"], each["quality"]], order="sorted") for each in (one, other)}
    return len(texts) > 1


def _pack(waiting: _Waiting, whole: bool) -> list[Any]:
    return [*waiting[:-1], waiting.item.as_row()]


def _unpack(data: list[Any], earlier: _Waiting | None) -> _Waiting:
    return _Waiting(data[0], data[1], data[2], data[3], item_from_row(data[4]))
