"""The alarms of removed rules, which a route clears a slice at a time."""

import sys
from typing import Any

import msgspec

from headrace.routes.persistence.state import KeyedState
from headrace.twins.alarms.life_cycle import Transition


class PendingClears:
    """They are stored with the route, so each is sent once even through a crash."""

    def __init__(self) -> None:
        self.table: KeyedState[Transition] = KeyedState("clearings", sys.maxsize, None, _pack, _unpack)
        self._keys: list[str] = []

    def __len__(self) -> int:
        return len(self.table)

    def add(self, transition: Transition) -> None:
        self.table.put(_key_of(transition), transition)

    def take(self, count_max: int) -> list[Transition]:
        if not self._keys:
            self._keys = [key for key, _ in self.table.items()]
        taken = [self._pop(self._keys.pop()) for _ in range(min(count_max, len(self._keys)))]
        return [transition for transition in taken if transition is not None]

    def take_before(self, transition: Transition) -> Transition | None:
        """Takes the same alarm's pending clear, which must go first if a new rule reuses the name."""
        return self._pop(_key_of(transition))

    def _pop(self, key: str) -> Transition | None:
        transition = self.table.get(key)
        self.table.remove(key)
        return transition


def _key_of(transition: Transition) -> str:
    return f"{transition.namespace} {transition.id}"


def _pack(transition: Transition, whole: bool) -> Transition:
    return transition


def _unpack(row: Any, earlier: Transition | None) -> Transition:
    return msgspec.convert(row, Transition)
