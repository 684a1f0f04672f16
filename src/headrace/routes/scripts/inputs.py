"""The latest observation of each of a script's named inputs, kept apart for each device."""

from typing import Any, NamedTuple

import msgspec

from headrace.broker.keys import filter_matches
from headrace.routes.item import Item
from headrace.routes.keys import Key
from headrace.routes.scripts.variables import first_sample, quality_of
from headrace.routes.stage import StageContext


class Selector(NamedTuple):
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


def _observation(item: Item) -> dict[str, Any]:
    sample = first_sample(item)
    times = sample or {}
    return {
        "value": item.body if sample is None else sample.get("value"),
        "quality": quality_of(sample),
        "timestamp": times.get("timestamp") or times.get("sourceTs") or times.get("serverTs"),
        "recvMs": item.received_ms,
        "topic": item.topic,
    }


def _reading(observation: dict[str, Any]) -> bytes:
    """Text that tells 1, 1.0 and true apart."""
    return msgspec.json.encode([observation["value"], observation["quality"]], order="sorted")


class Inputs:
    def __init__(self, context: StageContext, selectors: list[Selector], by: Key) -> None:
        self._context = context
        self._selectors = sorted(selectors, key=lambda selector: selector.name)
        self._required = {selector.name for selector in selectors if selector.required}
        self._by = by
        self._seen = context.state()

    def observe(self, item: Item) -> dict[str, Any] | None:
        """The script's `inputs` and `trigger`, or None if `item` gives it no reason to run."""
        signal = item.body.get("signal") if isinstance(item.body, dict) else None
        facts = item.topic, signal if isinstance(signal, dict) else {}, item.identity() or {}
        names = [selector.name for selector in self._selectors if selector.selects(*facts)]
        if not names:
            self._context.dropped(item, "matches no input")
            return None
        key, observation = self._by.of(item), _observation(item)
        earlier = self._seen.get(key) or {}
        seen = earlier | dict.fromkeys(names, observation)
        self._seen.put(key, seen)
        if all(name in earlier and _reading(earlier[name]) == _reading(observation) for name in names):
            self._context.dropped(item, "input unchanged")
            return None
        if not self._required <= seen.keys():
            self._context.dropped(item, "a required input is missing")
            return None
        return {"inputs": seen, "trigger": {**observation, "name": names[0]}}
