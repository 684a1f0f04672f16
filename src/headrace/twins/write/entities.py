"""All access to entities. A caller sees every change so far, and nothing that has expired."""

import asyncio
from collections.abc import Callable, Collection
from typing import Final, NoReturn

from headrace.core.gate import Gate
from headrace.core.pause import Pause
from headrace.core.turns import Turns
from headrace.core.waiting import on_disk
from headrace.twins.log.changes import EXPIRE, Change
from headrace.twins.model import expiry
from headrace.twins.model.entity import Entity
from headrace.twins.query.entity_query import EntityPage, EntityQuery
from headrace.twins.query.search import ShardSearch
from headrace.twins.state.entity import CachedEntity
from headrace.twins.state.links import Links
from headrace.twins.state.packing import layout_of, pack, unpack
from headrace.twins.write.apply import Applier
from headrace.twins.write.difference import change_between

# Long jobs commit this many entities at a time, and let other clients be served in between.
ENTITIES_PER_COMMIT: Final = 200

_NEVER: Final = 1 << 62
_EXPIRY_CHECK_MS_MAX: Final = 10_000  # Unix time can jump, and a timer does not follow it


class Entities:
    def __init__(self, applier: Applier, search: ShardSearch, gate: Gate) -> None:
        self.applier = applier
        self.cache = applier.cache
        self.listeners = applier.listeners
        self.search = search
        self.links = Links(self.cache, self.get)
        self.readings_ahead = 0  # readings since the start that were dated in the future
        search.follow(self.listeners)
        self._gate = gate
        self._next_expiry = 0  # nothing expires before this
        # The earliest expiry among those written since the store was last asked.
        self._next_new_expiry = _NEVER
        self._until_expiry = Pause(gate.clock)
        self._sweeping = asyncio.Lock()

    def now(self) -> int:
        return self.applier.journal.now()

    async def load(self, namespace: str, entity_ids: Collection[str]) -> None:
        """Loads the entities, so that `get` can answer without blocking until the caller next awaits."""
        await self.cache.load(namespace, entity_ids)

    def get(self, namespace: str, entity_id: str) -> Entity | None:
        entity = self.cache.get(namespace, entity_id)
        return expiry.alive(entity, self.now()) if entity is not None and self._expiry_is_due() else entity

    async def fetch(self, namespace: str, entity_id: str) -> Entity | None:
        await self.load(namespace, (entity_id,))
        return self.get(namespace, entity_id)

    def packed(self, namespace: str, entity_id: str) -> bytes | None:
        """As `get`, without decoding it."""
        packed = self.cache.packed(namespace, entity_id)
        if packed is None or not (self._expiry_is_due() and layout_of(packed).expires):
            return packed
        alive = expiry.alive(unpack(packed), self.now())
        return None if alive is None else pack(alive)

    async def read_packed(self, namespace: str, entity_ids: list[str]) -> list[bytes | None]:
        await self.load(namespace, entity_ids)
        return [self.packed(namespace, entity_id) for entity_id in entity_ids]

    def for_write(self, namespace: str, entity_id: str) -> CachedEntity:
        """The cached entity without what has expired. It is valid until the caller next awaits."""
        cached = self.cache.entry(namespace, entity_id)
        if cached.may_expire and self._expiry_is_due() and (packed := cached.packed()) is not None:
            before, now = unpack(packed), self.now()
            if (after := expiry.alive(before, now)) is not before:
                self.write(cached, EXPIRE, before, after, now)
        return cached

    def write(
        self, cached: CachedEntity, operation: str, before: Entity | None, after: Entity | None, at: int
    ) -> None:
        self.apply(cached, change_between(cached, operation, before, after, at))

    def apply(self, cached: CachedEntity, change: Change) -> None:
        self.applier.apply(cached, [change])
        if change.members is not None and (packed := cached.packed()) and cached.may_expire:
            moment = expiry.due(unpack(packed))
            if moment is not None:
                self._next_new_expiry = min(self._next_new_expiry, moment)
                if moment < self._next_expiry:
                    self._next_expiry = moment
                    self._until_expiry.interrupt()

    async def query(self, namespace: str, query: EntityQuery) -> EntityPage:
        await self._sweep()
        return await self.search.query(namespace, query)

    async def matching_ids(self, namespace: str, query: EntityQuery) -> list[str]:
        await self._sweep()
        return await self.search.matching_ids(namespace, query)

    async def searching(self) -> ShardSearch:
        """Returns the search engine, after deleting everything that has expired."""
        await self._sweep()
        return self.search

    async def type_catalog(self, namespace: str) -> list[tuple[list[str], str, str, int]]:
        await self._sweep()
        return await self.search.type_catalog(namespace)

    async def each(self, namespace: str, entity_ids: list[str], work: Callable[[Entity], None]) -> None:
        """Do `work` on those that exist, over as many commits as it takes."""
        for start in range(0, len(entity_ids), ENTITIES_PER_COMMIT):
            chunk = entity_ids[start : start + ENTITIES_PER_COMMIT]
            await asyncio.sleep(0)
            await on_disk(self._gate)
            await self.load(namespace, chunk)
            turns = Turns()
            for entity_id in chunk:
                await turns.give_way()
                await self.load(namespace, (entity_id,))
                if (entity := self.for_write(namespace, entity_id).entity(None)) is not None:
                    work(entity)

    async def keep_expiring(self) -> NoReturn:
        while True:
            await self._sweep()
            wait_ms = self._next_expiry // 1000 + 1 - self._gate.clock.now_ms()
            await self._until_expiry.sleep(min(max(wait_ms, 0), _EXPIRY_CHECK_MS_MAX))

    def _expiry_is_due(self) -> bool:
        return self._next_expiry != _NEVER and self._next_expiry <= self._gate.clock.now_ms() * 1000

    async def _sweep(self) -> None:
        while self._expiry_is_due():
            async with self._sweeping:
                if self._expiry_is_due():
                    await self._expire_some()

    async def _expire_some(self) -> None:
        self._next_new_expiry = _NEVER
        await on_disk(self._gate)
        upcoming = await self.cache.store.expiring(ENTITIES_PER_COMMIT)
        now = self.now()
        for moment, namespace, entity_id in upcoming:
            if moment <= now:
                await self.load(namespace, (entity_id,))
                # This updates the expiry time in its row.
                self.cache.write_with_commit(self.for_write(namespace, entity_id))
        self._next_expiry = min(upcoming[0][0] if upcoming else _NEVER, self._next_new_expiry)
