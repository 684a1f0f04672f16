"""Finds the subscriptions that could match an entity, by its id, its types and the changed attributes.

A look-up may return false positives, but misses nothing. Its cost does not grow with the number of
subscriptions that it leaves out.
"""

import re
from typing import Any, Final

from headrace.twins.subscriptions.subscription import Subscription

_ANY: Final = ""
# Past this many pairs of type and attribute, a subscription is indexed by type alone.
_PAIRS_MAX: Final = 1024
# The literal start of an anchored pattern, less a last character that a quantifier may take away.
_LITERAL_START: Final = re.compile(r"\^([\w:/-]+)(?![*?{])")

_Key = tuple[str, str, str]  # the kind of key, an id, a prefix of one or a type, and an attribute


class SubscriptionIndex:
    def __init__(self) -> None:
        self._by_key: dict[_Key, dict[str, Subscription]] = {}
        # How many index entries there are for each length of id prefix, and for each entity type.
        self._prefix_lengths: dict[int, int] = {}
        self._types: dict[str, int] = {}
        # How many subscriptions watch each attribute, and how many have conditions on it.
        self._watched: dict[str, int] = {}
        self._tested: dict[str, int] = {}

    def __bool__(self) -> bool:
        return bool(self._by_key)

    def add(self, subscription: Subscription) -> None:
        for key in _keys(subscription):
            self._by_key.setdefault(key, {})[subscription.id] = subscription
            self._count(key, 1)
        self._count_names(subscription, 1)

    def remove(self, subscription: Subscription) -> None:
        for key in _keys(subscription):
            del self._by_key[key][subscription.id]
            if not self._by_key[key]:
                del self._by_key[key]
            self._count(key, -1)
        self._count_names(subscription, -1)

    def is_watched(self, attribute: str) -> bool:
        return _ANY in self._watched or attribute in self._watched

    def is_tested(self, attribute: str) -> bool:
        return attribute in self._tested

    def candidates(self, entity_id: str, types: list[str], attributes: list[str]) -> list[Subscription]:
        found = self._by_id(entity_id)
        for name in [_ANY, *types]:
            if name in self._types:
                for attribute in [_ANY, *attributes]:
                    if attribute == _ANY or attribute in self._watched:
                        self._collect(found, "type", name, attribute)
        return list(found.values())

    def could_match(self, entity_id: str, types: list[str]) -> bool:
        if _ANY in self._types:
            return True
        for name in types:
            if name in self._types:
                return True
        return (
            bool(self._by_id(entity_id)) if self._prefix_lengths else ("id", entity_id, _ANY) in self._by_key
        )

    def _by_id(self, entity_id: str) -> dict[str, Subscription]:
        found: dict[str, Subscription] = {}
        self._collect(found, "id", entity_id, _ANY)
        for length in self._prefix_lengths:
            self._collect(found, "prefix", entity_id[:length], _ANY)
        return found

    def _collect(self, found: dict[str, Subscription], kind: str, name: str, attribute: str) -> None:
        subscriptions = self._by_key.get((kind, name, attribute))
        if subscriptions is not None:
            found.update(subscriptions)

    def _count_names(self, subscription: Subscription, step: int) -> None:
        for name in subscription.watched or frozenset([_ANY]):
            _add_count(self._watched, name, step)
        for name in subscription.tested_names:
            _add_count(self._tested, name, step)

    def _count(self, key: _Key, step: int) -> None:
        kind, name, _ = key
        if kind == "type":
            _add_count(self._types, name, step)
        elif kind == "prefix":
            _add_count(self._prefix_lengths, len(name), step)


def _add_count(counts: dict[Any, int], key: object, step: int) -> None:
    counts[key] = counts.get(key, 0) + step
    if not counts[key]:
        del counts[key]


def _keys(subscription: Subscription) -> set[_Key]:
    keys: set[_Key] = set()
    types = set() if subscription.selectors else {_ANY}
    for selector in subscription.selectors:
        pattern = selector.id_pattern or ""
        if selector.ids:
            keys.update(("id", entity_id, _ANY) for entity_id in selector.ids)
        elif "|" not in pattern and (start := _LITERAL_START.match(pattern)):
            keys.add(("prefix", start[1], _ANY))
        else:
            types.update(selector.types.names if selector.types and selector.types.names else [_ANY])
    watched = subscription.watched
    attributes = watched if 0 < len(watched) * len(types) <= _PAIRS_MAX else [_ANY]
    return keys | {("type", name, attribute) for name in types for attribute in attributes}
