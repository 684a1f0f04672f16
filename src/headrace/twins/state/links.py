"""Reads the targets of relationships, in batches when the store is remote."""

from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from typing import TypeVar

from headrace.twins.model.entity import Entity
from headrace.twins.model.errors import DamagedRow
from headrace.twins.state.cache import EntityCache

T = TypeVar("T")

Missed = dict[str, set[str]]  # ids, by namespace
ReadPacked = Callable[[str, list[str]], Awaitable[list[bytes | None]]]  # of a namespace, and ids


class Links:
    def __init__(self, cache: EntityCache, get: Callable[[str, str], Entity | None]) -> None:
        self._cache = cache
        self._get = get
        self._missed: Missed | None = None  # while there is an attempt
        self._loaded: Collection[tuple[str, str]] = ()

    def get(self, namespace: str, entity_id: str) -> Entity | None:
        """During an `attempt`, an entity that is not cached is recorded as missed, and treated as absent."""
        is_cached = self._cache.is_loaded(namespace, entity_id) or (namespace, entity_id) in self._loaded
        if is_cached or self._missed is None:
            return self._get(namespace, entity_id)
        self._missed.setdefault(namespace, set()).add(entity_id)
        return None

    def attempt(self, work: Callable[[], T], loaded: Collection[tuple[str, str]] = ()) -> tuple[T, Missed]:
        """Runs `work`. Its result is valid only if it missed no entity."""
        missed: Missed = {}
        self._missed, self._loaded = missed, loaded
        try:
            return work(), missed
        finally:
            self._missed, self._loaded = None, ()

    async def complete(self, work: Callable[[], T]) -> T:
        """Repeat `work`, once for each level of relationships that it follows, until it misses nothing."""
        loaded: set[tuple[str, str]] = set()
        while True:
            result, missed = self.attempt(work, loaded)
            if not missed:
                return result
            for namespace, entity_ids in missed.items():
                loaded.update((namespace, entity_id) for entity_id in entity_ids)
                with suppress(DamagedRow):  # a reader of the damaged row then fails on its own
                    await self._cache.load(namespace, entity_ids)
