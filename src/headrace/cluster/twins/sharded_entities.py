"""The entities of all shards, as the coordinator offers them to the API and to federation."""

import asyncio
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Final

import msgspec

from headrace.access.principal import Principal
from headrace.cluster.twins.client import Shards
from headrace.cluster.twins.encoding import (
    decode,
    decode_result,
    encode,
    encode_query,
    encode_writes,
    plain_types,
)
from headrace.cluster.twins.paging import Paging
from headrace.core.errors import Unavailable
from headrace.core.waiting import on_disk
from headrace.twins.calls import BatchResult, Call, ShardCounts, UpdateResult, Write
from headrace.twins.entity_maps import EntityMap
from headrace.twins.model.entity import Entity
from headrace.twins.model.projection import Projection
from headrace.twins.model.type_catalog import TypeCatalog
from headrace.twins.query.entity_query import EntityPage, EntityQuery
from headrace.twins.query.types import TypeSelection
from headrace.twins.shard import Shard
from headrace.twins.sharding import HOME
from headrace.twins.state.packing import unpack

if TYPE_CHECKING:
    from headrace.twins.query.clusters import Box, Clusters
    from headrace.twins.state.tables import LoadProgress

_CREATING: Final = ("createEntity", "createBatch", "upsertBatch")
_COUNT_WITHIN_S: Final = 2


class ShardedEntities:
    def __init__(self, shards: Shards, home: Shard) -> None:
        self._shards = shards
        self._home = home
        self._counts: dict[int, ShardCounts] = {}  # as each shard last gave them

    async def write(self, call: Call, write: Write) -> UpdateResult | BatchResult | None:
        self._admit(call, [write])
        return await self._write_at(self._shards.of(call.namespace, write.entity_id), "write", call, [write])

    async def write_batch(self, call: Call, writes: list[Write]) -> BatchResult:
        self._admit(call, writes)
        parts = self._shards.split(call.namespace, writes, attrgetter("entity_id"))
        batch = _joined(
            await asyncio.gather(
                *(self._write_at(shard, "write batch", call, part) for shard, part in parts.items())
            )
        )
        ids = [write.entity_id for write in writes]
        firsts = {entity_id: index for index, entity_id in enumerate(dict.fromkeys(ids))}
        lasts = {
            entity_id: index for index, entity_id in enumerate(ids)
        }  # of two creations, the second fails
        batch.success.sort(key=firsts.__getitem__)
        batch.created.sort(key=firsts.__getitem__)
        batch.errors.sort(key=lambda error: lasts[error["entityId"]])
        return batch

    async def purge(
        self, call: Call, query: EntityQuery, keep: frozenset[str] | None, drop: frozenset[str] | None
    ) -> BatchResult | None:
        if call.entity_map is not None:
            query = replace(query, within=call.entity_map.local_ids())
        answers = await self._ask_each("purge", call, query, keep, drop)
        return _joined(map(decode_result, answers))

    async def empty_tenant(self, call: Call) -> None:
        await self._home.operations.empty_tenant(call)
        await on_disk(self._home.gate)  # so that the shards find the tenant closed
        others = [shard for shard in self._shards.numbers if shard != HOME]
        await self._shards.call_each(others, "drop tenant", call=call, repeatable=True)

    async def retrieve(
        self, call: Call, entity_id: str, types: TypeSelection | None, projection: Projection
    ) -> Entity:
        entity: Entity = decode(await self._ask_one("retrieve", call, entity_id, encode(plain_types(types))))
        return entity

    async def retrieve_packed(self, call: Call, entity_id: str) -> bytes:
        packed: bytes = await self._ask_one("retrieve packed", call, entity_id)
        return packed

    async def fetch(self, namespace: str, entity_id: str) -> Entity | None:
        [packed] = await self.read_packed(namespace, [entity_id])
        return None if packed is None else unpack(packed)

    async def read_packed(self, namespace: str, entity_ids: list[str]) -> list[bytes | None]:
        return await self._shards.read_packed(namespace, entity_ids)

    async def query(self, call: Call, query: EntityQuery) -> EntityPage:
        if (entity_map := call.entity_map) is not None:
            if entity_map.query is not None:  # 5.5.9.3
                anyone, still = call.copy(), replace(entity_map.query, within=entity_map.local_ids())
                anyone.principal = Principal("")
                entity_map.keep_local(await self.matching_ids(anyone, still))
            query = replace(query, within=entity_map.local_ids())
        return await Paging(self._shards, call, query, self._shares(call, query)).page()

    def asks_sources(self, call: Call, query: EntityQuery) -> bool:
        return False

    async def fill_map(self, call: Call, query: EntityQuery, entity_map: EntityMap) -> None:
        entity_map.add(await self.matching_ids(call, query))

    async def matching_ids(self, call: Call, query: EntityQuery) -> list[str]:
        numbers: list[int] = []
        ids: list[str] = []
        for some_numbers, some_ids in await self._ask_each("ids", call, query):
            numbers += some_numbers
            ids += some_ids
        return [ids[index] for index in sorted(range(len(ids)), key=numbers.__getitem__)]

    async def matching_among(self, namespace: str, query: EntityQuery, others: Iterable[Entity]) -> list[str]:
        return await self._home.operations.matching_among(namespace, query, others)

    async def clusters(self, call: Call, query: EntityQuery, view: "Box | None", across: int) -> "Clusters":
        from headrace.twins.query.clusters import Grid, box_around, clustered

        async def grids(view: "Box | None", across: int) -> list[Grid]:
            return msgspec.convert(await self._ask_each("grid", call, query, view, across), list[Grid])

        view = view or box_around([grid.bounds for grid in await grids(None, 1)])
        return await asyncio.to_thread(clustered, await grids(view, across))

    async def type_catalog(self, call: Call) -> TypeCatalog:
        catalog, shards = TypeCatalog(), self._shards.holding(call.namespace)
        for entities, instances, types in await self._shards.call_each(
            shards, "types", call=call, repeatable=True
        ):
            for entity_type, attributes in types.items():
                catalog.add_entities([entity_type], entities[entity_type])
                for name, kinds in attributes.items():
                    catalog.add_attribute([entity_type], name, kinds, 0)
            catalog.instance_counts += Counter(instances)
        return catalog

    async def load_progress(self, namespace: str) -> "LoadProgress | None":
        """That of the shard that is furthest behind."""
        shards = filter(self._shards.is_served, self._shards.holding(namespace))
        found = await self._shards.call_each(shards, "load progress", namespace, repeatable=True)
        loading = [(stage, share) for stage, share in filter(None, found)]
        return min(loading, key=lambda each: (each[0] != "entities", each[1]), default=None)

    async def counts(self) -> list[ShardCounts]:
        """A shard that is away counts as it last did, so that no figure dips while it moves."""

        async def renew(shard: int) -> None:
            try:
                async with asyncio.timeout(_COUNT_WITHIN_S):
                    self._counts[shard] = ShardCounts(*await self._shards.call(shard, "counts"))
            except (Unavailable, TimeoutError):
                return

        await asyncio.gather(*map(renew, filter(self._shards.is_served, self._shards.numbers)))
        return list(self._counts.values())

    def _admit(self, call: Call, writes: list[Write]) -> None:
        """Stamps creations here, so that they keep the request's order across shards."""
        for write in writes:
            if write.operation in _CREATING:
                self._home.tenants.require_open(call.namespace)
                write.order = self._home.journal.now()

    async def _write_at(
        self, shard: int, name: str, call: Call, writes: list[Write]
    ) -> UpdateResult | BatchResult | None:
        encoded, contexts = encode_writes(writes)
        return decode_result(await self._shards.call(shard, name, encoded, call=call, contexts=contexts))

    async def _ask_one(self, name: str, call: Call, entity_id: str, *arguments: object) -> Any:
        shard = self._shards.of(call.namespace, entity_id)
        return await self._shards.call(shard, name, entity_id, *arguments, call=call, repeatable=True)

    async def _ask_each(self, name: str, call: Call, query: EntityQuery, *arguments: object) -> list[Any]:
        return await asyncio.gather(
            *(
                self._shards.call(shard, name, encode_query(share), *arguments, call=call, repeatable=True)
                for shard, share in self._shares(call, query).items()
            )
        )

    def _shares(self, call: Call, query: EntityQuery) -> dict[int, EntityQuery]:
        """The query for each shard that may have a match, by rising number."""
        shards, namespace = self._shards, call.namespace
        asked = shards.holding(namespace)
        if query.selectors and all(selector.ids for selector in query.selectors):
            asked = sorted(
                {shards.of(namespace, each) for selector in query.selectors for each in selector.ids}
            )
        if query.within is None:
            return dict.fromkeys(asked, query)
        listed = shards.split(namespace, query.within)
        return {shard: replace(query, within=frozenset(listed[shard])) for shard in asked if shard in listed}


def _joined(results: Iterable[UpdateResult | BatchResult | None]) -> BatchResult:
    joined = BatchResult()
    for result in results:
        assert isinstance(result, BatchResult)
        joined.success += result.success
        joined.created += result.created
        joined.errors += result.errors
    return joined
