"""Reads the twins of this process: at once if they are cached, or else after a load in the background."""

import asyncio
from typing import Any

from headrace.core.gate import Action, Gate
from headrace.routes.lookup.reads import Selectors, TwinReads, selected
from headrace.twins.model.errors import DamagedRow
from headrace.twins.write.entities import Entities


class LocalTwinReads:
    def __init__(self, entities: Entities, gate: Gate) -> None:
        self._entities = entities
        self._cache = entities.cache
        self._gate = gate
        self._wanted: dict[str, set[str]] = {}  # ids, by namespace
        self._damaged: set[tuple[str, str]] = set()
        self._callbacks: dict[Action, None] = {}
        self._loading: asyncio.Task[None] | None = None

    def read(
        self, namespace: str, entity_id: str, selectors: Selectors, on_loaded: Action
    ) -> list[Any] | None:
        """Raises `DamagedRow`."""
        if self._cache.is_loaded(namespace, entity_id) or (namespace, entity_id) in self._damaged:
            return self.values(namespace, entity_id, selectors)
        self._wanted.setdefault(namespace, set()).add(entity_id)
        self._callbacks[on_loaded] = None
        if self._loading is None:
            self._loading = asyncio.create_task(self._load())
        return None

    def values(self, namespace: str, entity_id: str, selectors: Selectors) -> list[Any]:
        cached = self._entities.for_write(namespace, entity_id)
        if not cached.number:
            return []
        decoded = self._cache.decoded(cached)
        values = []
        for name, member in selectors:
            found = decoded.find(name, None)
            values.append(None if found is None else selected(found.instance(), member))
        return values

    def close(self) -> None:
        if self._loading is not None:
            self._loading.cancel()

    async def _load(self) -> None:
        try:
            while self._wanted:
                wanted, self._wanted = self._wanted, {}
                callbacks, self._callbacks = self._callbacks, {}
                for namespace, entity_ids in wanted.items():
                    await self._load_all(namespace, entity_ids)
                for callback in callbacks:
                    callback()
        except Exception as error:
            self._gate.fail(error)
        self._loading = None

    async def _load_all(self, namespace: str, entity_ids: set[str]) -> None:
        try:
            await self._cache.load(namespace, entity_ids)
        except DamagedRow:
            if len(entity_ids) == 1:
                self._damaged.add((namespace, entity_ids.pop()))
            for entity_id in entity_ids:
                await self._load_all(namespace, {entity_id})


async def fetch(reads: TwinReads, namespace: str, entity_id: str, selectors: Selectors) -> list[Any]:
    loaded = asyncio.Event()
    while (values := reads.read(namespace, entity_id, selectors, loaded.set)) is None:
        await loaded.wait()
        loaded.clear()
    return values
