"""The operations on local entities (5.6, 5.7). Federation wraps them.

Each write is worked out in full before anything is stored, so a refused one changes nothing.
"""

from collections.abc import Awaitable, Callable, Collection, Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Final

from headrace.core.turns import Turns
from headrace.twins.calls import BatchResult, Call, ShardCounts, UpdateResult, Write
from headrace.twins.entity_maps import EntityMap
from headrace.twins.model.entity import Entity
from headrace.twins.model.errors import (
    AlreadyExists,
    BadRequestData,
    Forbidden,
    NgsiError,
    ResourceNotFound,
    TooComplexQuery,
)
from headrace.twins.model.grants import covers
from headrace.twins.model.projection import Projection
from headrace.twins.model.type_catalog import TypeCatalog
from headrace.twins.query.entity_query import EntityPage, EntityQuery
from headrace.twins.query.types import TypeSelection
from headrace.twins.state.entity import CachedEntity
from headrace.twins.state.packing import layout_of, unpack
from headrace.twins.write import edits
from headrace.twins.write.difference import change_between, skip_annotations
from headrace.twins.write.entities import Entities

if TYPE_CHECKING:
    from headrace.twins.query.clusters import Box, Clusters
    from headrace.twins.state.tables import LoadProgress

_CREATIONS: Final = ("createEntity", "createBatch")
_OF_ALL_ATTRIBUTES: Final = ("replaceEntity", "deleteEntity", "deleteBatch")

# Deletes an attribute of an entity that exists only in history, and returns whether it did.
DeleteInHistory = Callable[[Call, Write], Awaitable[bool]]
HasHistory = Callable[[Call, str], Awaitable[bool]]


class LocalOperations:
    def __init__(
        self, entities: Entities, delete_in_history: DeleteInHistory, has_history: HasHistory
    ) -> None:
        self.writes = 0  # single-entity writes since the start
        self._has_history = has_history
        self._entities = entities
        self._cache = entities.cache
        self._delete_in_history = delete_in_history

    async def write(self, call: Call, write: Write) -> UpdateResult | BatchResult | None:
        id_in_use = not call.principal.unrestricted and await self._is_id_in_use(call, write)
        if not self._cache.is_loaded(call.namespace, write.entity_id):
            await self._cache.load(call.namespace, (write.entity_id,))
        cached = self._entities.for_write(call.namespace, write.entity_id)
        if not cached.number and write.operation == "deleteAttrs":
            if await self._delete_in_history(call, write):
                return None
            raise _not_found(write.entity_id)
        return self._apply(call, write, cached, id_in_use)

    async def write_batch(self, call: Call, writes: list[Write]) -> BatchResult:
        await self._cache.load(call.namespace, [write.entity_id for write in writes])
        batch, turns = BatchResult(), Turns()
        for write in writes:  # 5.5.11: in order, as if each had come alone
            await turns.give_way()
            id_in_use = not call.principal.unrestricted and await self._is_id_in_use(call, write)
            if not self._cache.is_loaded(call.namespace, write.entity_id):
                await self._cache.load(call.namespace, (write.entity_id,))
            cached = self._entities.for_write(call.namespace, write.entity_id)
            is_new = not cached.number
            try:
                result = self._apply(call, write, cached, id_in_use)
            except NgsiError as error:
                batch.fail(write.entity_id, error)
                continue
            if result is not None and result.partial:
                kept = ", ".join(details["attributeName"] for details in result.not_updated)
                batch.fail(write.entity_id, BadRequestData(f"noOverwrite left these as they were: {kept}"))
                continue
            batch.success.append(write.entity_id)
            if is_new:
                batch.created.append(write.entity_id)
        batch.success = list(dict.fromkeys(batch.success))
        return batch

    async def retrieve(
        self, call: Call, entity_id: str, types: TypeSelection | None, projection: Projection
    ) -> Entity:
        entity = _found(await self._entities.fetch(call.namespace, entity_id), entity_id, types)
        call.require_use("read", entity)
        return entity

    async def retrieve_packed(self, call: Call, entity_id: str) -> bytes:
        if not self._cache.is_loaded(call.namespace, entity_id):
            await self._cache.load(call.namespace, (entity_id,))
        packed = self._entities.packed(call.namespace, entity_id)
        if packed is None:
            raise _not_found(entity_id)
        if not call.principal.unrestricted and not call.may("read", layout_of(packed).types):
            call.require_use("read", unpack(packed))
        return packed

    async def fetch(self, namespace: str, entity_id: str) -> Entity | None:
        return await self._entities.fetch(namespace, entity_id)

    async def read_packed(self, namespace: str, entity_ids: list[str]) -> list[bytes | None]:
        return await self._entities.read_packed(namespace, entity_ids)

    async def matching_ids(self, call: Call, query: EntityQuery) -> list[str]:
        return await self._entities.matching_ids(call.namespace, visible_to(call, query))

    async def matching_among(self, namespace: str, query: EntityQuery, others: Iterable[Entity]) -> list[str]:
        search = await self._entities.searching()
        return await search.matching_among(namespace, query, others)

    async def clusters(self, call: Call, query: EntityQuery, view: "Box | None", across: int) -> "Clusters":
        search = await self._entities.searching()
        return await search.clusters(call.namespace, visible_to(call, query), view, across)

    async def load_progress(self, namespace: str) -> "LoadProgress | None":
        return self._entities.search.progress(namespace)

    async def empty_tenant(self, call: Call) -> None:
        await self.purge(call, EntityQuery(), None, None)

    async def counts(self) -> list[ShardCounts]:
        changes, ahead = self._entities.applier.journal.next_offset, self._entities.readings_ahead
        return [ShardCounts(dict(self._cache.entity_counts), changes, self.writes, ahead)]

    async def query(self, call: Call, query: EntityQuery) -> EntityPage:
        entity_map = call.entity_map
        if entity_map is not None:
            if entity_map.query is not None:  # 5.5.9.3
                still_matching = replace(entity_map.query, within=entity_map.local_ids())
                entity_map.keep_local(await self._entities.matching_ids(call.namespace, still_matching))
            query = replace(query, within=entity_map.local_ids())
        return await self._entities.query(call.namespace, visible_to(call, query))

    def asks_sources(self, call: Call, query: EntityQuery) -> bool:
        return False

    async def fill_map(self, call: Call, query: EntityQuery, entity_map: EntityMap) -> None:
        entity_map.add(await self.matching_ids(call, query))

    async def purge(
        self, call: Call, query: EntityQuery, keep: frozenset[str] | None, drop: frozenset[str] | None
    ) -> BatchResult | None:
        query = visible_to(call, query)
        if call.entity_map is not None:
            query = replace(query, within=call.entity_map.local_ids())
        result, still_matches = BatchResult(), query.time_limited_predicate()

        def purge_one(entity: Entity) -> None:
            try:
                if not call.may_use("write", entity) or not still_matches(entity):
                    return
            except TooComplexQuery as error:
                result.fail(entity["id"], error)
                return
            at, after = self._entities.now(), None
            if keep is not None or drop is not None:
                names = entity["attrs"].keys() - keep if keep is not None else drop or ()
                after = edits.without_attributes(entity, names, at)
                if len(after["attrs"]) == len(entity["attrs"]) and len(after) == len(entity):
                    return
                if not _may_change(call, entity, after):
                    return
            cached = self._cache.entry(call.namespace, entity["id"])
            self._entities.write(cached, "purgeEntity", entity, after, at)

        entity_ids = await self._entities.matching_ids(call.namespace, query)
        await self._entities.each(call.namespace, entity_ids, purge_one)
        return result

    async def type_catalog(self, call: Call) -> TypeCatalog:
        type_catalog = TypeCatalog()
        for types, attribute, kind, count in await self._entities.type_catalog(call.namespace):
            if not call.may("read", types):
                continue
            if attribute:
                type_catalog.add_attribute(types, attribute, [kind], count)
            else:
                type_catalog.add_entities(types, count)
        if call.grants("read"):
            await self._count_granted(call, type_catalog)
        return type_catalog

    async def _count_granted(self, call: Call, type_catalog: TypeCatalog) -> None:
        """Adds the entities that the user may read only by id or scope, which the columns do not count."""

        def count(entity: Entity) -> None:
            if not call.may("read", entity["type"]) and call.may_use("read", entity):
                type_catalog.add_entities(entity["type"], 1)
                for name, instances in entity["attrs"].items():
                    type_catalog.add_attribute(
                        entity["type"], name, [each["type"] for each in instances], len(instances)
                    )

        query = visible_to(call, EntityQuery())
        await self._entities.each(
            call.namespace, await self._entities.matching_ids(call.namespace, query), count
        )

    async def _is_id_in_use(self, call: Call, write: Write) -> bool:
        """Whether a user who is limited to a scope is creating an id that has a state or a history."""
        may_create = write.operation in _CREATIONS or write.operation == "upsertBatch"
        if not may_create or not call.grants("write"):
            return False
        unscoped = {"id": write.entity_id, "type": write.fragment.get("type", ())}
        if call.may_use("write", unscoped) and (call.may_use("read", unscoped) or not call.grants("read")):
            return False
        found = await self._entities.fetch(call.namespace, write.entity_id)
        return found is not None or await self._has_history(call, write.entity_id)

    def _apply(self, call: Call, write: Write, cached: CachedEntity, id_in_use: bool) -> UpdateResult | None:
        decoded = self._cache.decoded(cached)
        before, at = cached.entity(_names_in(write)), self._entities.now()
        is_by_grant = False
        if not call.principal.unrestricted:
            types = [*write.fragment.get("type", ()), *(before["type"] if before else ())]
            is_by_grant = not call.may("write", types)
            if is_by_grant:
                call.require_use(
                    "write", {**(before or write.fragment), "id": write.entity_id, "type": types}
                )
            if id_in_use and before is None:
                raise Forbidden(
                    f"{write.entity_id} has a history, which a permission by scope cannot take over"
                )
        result = None
        after: Entity | None
        if write.operation in _CREATIONS and before is not None:
            raise AlreadyExists(f"there already is an entity {write.entity_id}")
        if before is None and (write.operation in _CREATIONS or write.operation == "upsertBatch"):
            after = edits.created(write.fragment, at)
        else:
            after, result = _edited(_found(before, write.entity_id, write.types), write, at, call)
        if is_by_grant and after is not None and not _may_change(call, before, after):
            raise Forbidden(f"user {call.principal.name!r} may not move an entity into or out of this scope")
        if after is not before:
            change = change_between(cached, write.operation, before, after, at)
            change.entity_number = write.order
            skip_annotations(change, write.fragment, decoded)
            self._entities.apply(cached, change)
            self.writes += 1
        return result


def visible_to(call: Call, query: EntityQuery) -> EntityQuery:
    if call.principal.unrestricted:
        return query
    return replace(query, visible=partial(call.may_use, "read"), grants=call.grants("read"))


def _may_change(call: Call, before: Entity | None, after: Entity) -> bool:
    """Whether the user may still write it afterwards, and may write each scope that it gains or loses."""
    if call.may("write", after["type"]):
        return True
    grants = [grant for grant in call.grants("write") if covers(grant, after)]
    moved = set(after.get("scope", ())).symmetric_difference(before.get("scope", ()) if before else ())
    grants += [grant for grant in call.grants("write") if grants and before and covers(grant, before)]
    return bool(grants) and all(any(grant.covers_scope(scope) for grant in grants) for scope in moved)


def _names_in(write: Write) -> Collection[str] | None:
    """The attributes that the write may touch, or None for all of them."""
    if write.operation in _OF_ALL_ATTRIBUTES or (write.operation == "upsertBatch" and write.replace):
        return None
    names: Collection[str] = (write.attribute,) if write.attribute else write.fragment["attrs"]
    return names


def _edited(entity: Entity, write: Write, at: int, call: Call) -> tuple[Entity | None, UpdateResult | None]:
    fragment, name, context = write.fragment, write.attribute, write.context or call.context
    match write.operation:
        case "updateEntity":
            return edits.updated(entity, fragment, at)
        case "updateAttrs":
            return edits.patched(entity, name, fragment["attrs"][name][0], at, context), None
        case "appendAttrs" | "updateBatch":
            return edits.appended(entity, fragment, at, write.overwrite)
        case "upsertBatch" if not write.replace:
            return edits.appended(entity, fragment, at)
        case "upsertBatch" | "replaceEntity":
            return edits.replaced(entity, fragment, at), None
        case "mergeEntity" | "mergeBatch":
            return edits.merged(entity, write, at, context), None
        case "replaceAttrs":
            return edits.instance_replaced(entity, name, fragment["attrs"][name][0], at, context), None
        case "deleteAttrs":
            return edits.attribute_deleted(entity, write, at, context), None
        case "deleteEntity" | "deleteBatch":
            return None, None
    raise ValueError(f"{write.operation} is no operation on an entity")


def _not_found(entity_id: str) -> ResourceNotFound:
    return ResourceNotFound(f"there is no entity {entity_id}")


def _found(entity: Entity | None, entity_id: str, types: TypeSelection | None) -> Entity:
    if entity is None:
        raise _not_found(entity_id)
    if types is not None and not types.matches(entity["type"]):
        raise ResourceNotFound(f"the entity {entity_id} is not of the type that was named")
    return entity
