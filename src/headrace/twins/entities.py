"""The one door to stored entities: whoever passes sees pending readings, and nothing that has expired."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Iterable
from typing import Final, NoReturn, TypeVar

from headrace.core.gate import Gate
from headrace.core.waiting import on_disk
from headrace.twins import expiry
from headrace.twins.calls import Call, Write
from headrace.twins.changes import Change, Listener
from headrace.twins.entity_query import EntityQuery, Page
from headrace.twins.errors import out_of_time
from headrace.twins.model import Entity
from headrace.twins.packing import outline_of, revalued, unpacked_size
from headrace.twins.pause import Pause
from headrace.twins.records import Revision
from headrace.twins.revisions import effect_of
from headrace.twins.store import EntityStore
from headrace.twins.tenants import Tenants
from headrace.twins.turns import Turns

T = TypeVar("T")
IsWatched = Callable[[str, str, list[str]], bool]  # of a namespace, an entity's id and its types

ENTITY_BYTES_MAX: Final = 4 << 20  # as stored
# Long jobs commit this many entities at a time, and let the wires run in between.
ENTITIES_PER_COMMIT: Final = 200

_NEVER: Final = 1 << 62
_EXPIRY_CHECK_MS_MAX: Final = 10_000  # Unix time can jump, and a timer does not follow it


class Entities:
    def __init__(self, store: EntityStore, tenants: Tenants, gate: Gate, query_timeout_s: float) -> None:
        self.store = store
        self.listeners: list[Listener] = []
        self.is_watched: IsWatched = lambda namespace, entity_id, types: False  # by any subscription
        # Makes new values durable, given the entity's `createdAt`. A journal does that at less cost.
        self.record_values: Callable[[Revision, int], None] = self._write_out
        # These fold pending readings into one entity, and into all of a namespace.
        self.settle: Callable[[str, str], None] = lambda namespace, entity_id: None
        self.catch_up: Callable[[str], Awaitable[None]] = _nothing_pending
        self.writes = 0
        self.expired = 0
        self._tenants = tenants
        self._gate = gate
        self._query_timeout_s = query_timeout_s
        self._last_stamp = 0
        self._next_expiry = 0  # nothing expires before this
        self._until_expiry = Pause(gate.clock)

    def now(self) -> int:
        """Microseconds, and never the same twice."""
        self._last_stamp = max(self._last_stamp + 1, self._gate.clock.now_ms() * 1000)
        return self._last_stamp

    async def load(self, namespace: str, entity_ids: Collection[str]) -> None:
        """Make `get` able to answer for these, until the caller next waits."""
        await self.store.load(namespace, entity_ids)
        if self._expiry_is_due():
            for entity_id in entity_ids:
                self._expire(namespace, entity_id)

    def is_loaded(self, namespace: str, entity_id: str) -> bool:
        """Whether `load` would have nothing to do."""
        return self.store.is_loaded(namespace, entity_id) and not self._expiry_is_due()

    def get(self, namespace: str, entity_id: str) -> Entity | None:
        self.settle(namespace, entity_id)
        entity = self.store.get(namespace, entity_id)
        return expiry.alive(entity, self.now()) if entity is not None and self._expiry_is_due() else entity

    async def fetch(self, namespace: str, entity_id: str) -> Entity | None:
        await self.load(namespace, (entity_id,))
        return self.get(namespace, entity_id)

    def packed(self, namespace: str, entity_id: str) -> bytes | None:
        """As `get`, right after `load`."""
        self.settle(namespace, entity_id)
        return self.store.packed(namespace, entity_id)

    def revalue(self, call: Call, write: Write) -> bool:
        """Appends a fragment that only changes values of Properties, to an entity that nobody watches.

        That needs no decoding, and concerns no listener. For any other, it does nothing and returns False.
        """
        namespace, entity_id, store = call.namespace, write.entity_id, self.store
        self.settle(namespace, entity_id)
        if store.is_being_put(namespace, entity_id):
            return False
        packed = store.packed(namespace, entity_id)
        if packed is None:
            return False
        outline = outline_of(packed)
        types, attributes = outline.types, write.fragment["attrs"]
        if "type" in write.fragment and write.fragment["type"] != types:
            return False
        if not call.may("write", types) or self.is_watched(namespace, entity_id, types):
            return False
        at, operation = self.now(), write.operation
        change = revalued(packed, outline, attributes, at)
        if change is None or unpacked_size(change.packed) > ENTITY_BYTES_MAX // 2:
            return False
        revision = Revision(
            namespace, at, operation, effect_of(operation), entity_id, types, attributes, None, True
        )
        try:
            store.revalue(namespace, entity_id, change)
            self.record_values(revision, change.created_at)
        except Exception as error:
            self._gate.fail(error)
            raise
        self.writes += 1
        return True

    def _write_out(self, revision: Revision, _created_at: int) -> None:
        self.store.write_out(revision.namespace, revision.id)

    def write(
        self, namespace: str, operation: str, before: Entity | None, after: Entity | None, at: int
    ) -> None:
        change = Change(namespace, operation, at, before, after)
        if before is None:
            self._tenants.ensure(namespace)
        self.store.put(namespace, change.entity["id"], after)
        self.writes += 1
        self.announce(change)

    def announce(self, change: Change) -> None:
        if change.after is not None:
            self.watch_expiry(change.after)
        try:
            for listener in self.listeners:
                listener(change)
        except Exception as error:  # the entity is written but its history is not, so nothing may commit
            self._gate.fail(error)
            raise

    def watch_expiry(self, entity: Entity) -> None:
        moment = expiry.due(entity)
        if moment is not None and moment < self._next_expiry:
            self._next_expiry = moment
            self._until_expiry.interrupt()

    async def query(self, namespace: str, query: EntityQuery) -> Page:
        await self._prepare(namespace)
        return await self._timed(self.store.query(namespace, query, self._query_timeout_s))

    async def matching_ids(self, namespace: str, query: EntityQuery) -> list[str]:
        await self._prepare(namespace)
        return await self._timed(self.store.matching_ids(namespace, query, self._query_timeout_s))

    async def matching_among(self, namespace: str, query: EntityQuery, others: Iterable[Entity]) -> list[str]:
        """The ids of the matches among entities from outside the store, in turns with other work."""
        matches = query.brief_predicate(lambda entity_id: self.get(namespace, entity_id))

        async def in_turns() -> list[str]:
            ids = []
            turns, deadline = Turns(), time.monotonic() + self._query_timeout_s
            for entity in others:
                if matches(entity):
                    ids.append(entity["id"])
                if time.monotonic() > deadline:
                    raise TimeoutError
                await turns.give_way()
            return ids

        return await self._timed(in_turns())

    async def census(self, namespace: str) -> list[tuple[list[str], str, str, int]]:
        await self._prepare(namespace)
        return await self.store.census(namespace)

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
                if (entity := await self.fetch(namespace, entity_id)) is not None:
                    work(entity)

    async def keep_expiring(self) -> NoReturn:
        while True:
            await self._sweep()
            wait_ms = self._next_expiry // 1000 + 1 - self._gate.clock.now_ms()
            await self._until_expiry.sleep(min(max(wait_ms, 0), _EXPIRY_CHECK_MS_MAX))

    async def _timed(self, reading: Awaitable[T]) -> T:
        try:
            return await reading
        except TimeoutError:
            raise out_of_time(self._query_timeout_s) from None

    async def _prepare(self, namespace: str) -> None:
        await self._sweep()
        await self.catch_up(namespace)

    def _expiry_is_due(self) -> bool:
        return self._next_expiry != _NEVER and self._next_expiry <= self._gate.clock.now_ms() * 1000

    async def _sweep(self) -> None:
        while self._expiry_is_due():
            upcoming = await self.store.expiring(ENTITIES_PER_COMMIT)
            self._next_expiry = upcoming[0][0] if upcoming else _NEVER
            now = self.now()
            for moment, namespace, entity_id in upcoming:
                if moment <= now:
                    await self.load(namespace, (entity_id,))
            await on_disk(self._gate)

    def _expire(self, namespace: str, entity_id: str) -> None:
        self.settle(namespace, entity_id)
        before, now = self.store.get(namespace, entity_id), self.now()
        if before is not None and (after := expiry.alive(before, now)) is not before:
            self.expired += 1
            self.write(namespace, "expire", before, after, now)


async def _nothing_pending(namespace: str) -> None:
    """Stands until readings are taken in."""
