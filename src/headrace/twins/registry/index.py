"""Finds candidate registrations by id and type. It may return false positives, but misses nothing."""

from collections.abc import Iterable
from typing import Final

from headrace.twins.query.entity_query import Selector
from headrace.twins.registry.registration import Registration

_Key = tuple[str, str]

_ALL: Final = ("all", "")
_WITHOUT_ID: Final = ("without id", "")
_WITHOUT_TYPE: Final = ("without type", "")


class RegistrationIndex:
    def __init__(self) -> None:
        self._by_key: dict[_Key, dict[str, Registration]] = {}

    def __bool__(self) -> bool:
        return bool(self._by_key)

    def add(self, registration: Registration) -> None:
        for key in _keys(registration):
            self._by_key.setdefault(key, {})[registration.id] = registration

    def remove(self, registration: Registration) -> None:
        for key in _keys(registration):
            del self._by_key[key][registration.id]
            if not self._by_key[key]:
                del self._by_key[key]

    def candidates(self, selectors: list[Selector]) -> list[Registration]:
        """Oldest first, so that the same request always meets its sources in the same order."""
        found: dict[str, Registration] = {}
        for selector in selectors or [Selector()]:
            for key in _look_ups(selector):
                found.update(self._by_key.get(key, ()))
        return sorted(found.values(), key=lambda registration: registration.record.created_at)


def _keys(registration: Registration) -> set[_Key]:
    keys = {_ALL}
    for offer in registration.offers:
        keys.add(("id", offer.id) if offer.id else _WITHOUT_ID)
        keys.update([("type", name) for name in offer.types] or [_WITHOUT_TYPE])
    return keys


def _look_ups(selector: Selector) -> Iterable[_Key]:
    if selector.ids:
        return [_WITHOUT_ID, *(("id", entity_id) for entity_id in selector.ids)]
    if selector.types is not None and selector.types.names:
        return [_WITHOUT_TYPE, *(("type", name) for name in selector.types.names)]
    return [_ALL]
