"""The operations on entities, on all that this broker and its context sources hold."""

from headrace.core.clock import Clock
from headrace.twins.calls import BatchResult, Call, LocalEntities, UpdateResult, Write
from headrace.twins.entity_maps import EntityMap
from headrace.twins.federation.forwarder import Forwarder
from headrace.twins.federation.reads import FederatedReads
from headrace.twins.federation.writes import FederatedWrites
from headrace.twins.model.entity import Entity
from headrace.twins.model.projection import Projection
from headrace.twins.model.type_catalog import TypeCatalog
from headrace.twins.query.entity_query import EntityPage, EntityQuery
from headrace.twins.query.types import TypeSelection
from headrace.twins.registry.demand import Demand

_KINDS = {
    "propertyNames": "Property",
    "properties": "Property",
    "relationshipNames": "Relationship",
    "relationships": "Relationship",
}


class Federation:
    def __init__(self, local: LocalEntities, forwarder: Forwarder, clock: Clock) -> None:
        self._local = local
        self._forwarder = forwarder
        self._is_local = forwarder.is_local
        self._reads = FederatedReads(local, forwarder, clock)
        self._writes = FederatedWrites(local, forwarder)

    async def write(self, call: Call, write: Write) -> UpdateResult | BatchResult | None:
        return await (self._local if self._is_local(call) else self._writes).write(call, write)

    async def write_batch(self, call: Call, writes: list[Write]) -> BatchResult:
        return await (self._local if self._is_local(call) else self._writes).write_batch(call, writes)

    async def purge(
        self, call: Call, query: EntityQuery, keep: frozenset[str] | None, drop: frozenset[str] | None
    ) -> BatchResult | None:
        return await (self._local if self._is_local(call) else self._writes).purge(call, query, keep, drop)

    async def retrieve(
        self, call: Call, entity_id: str, types: TypeSelection | None, projection: Projection
    ) -> Entity:
        side = self._local if self._is_local(call) else self._reads
        return await side.retrieve(call, entity_id, types, projection)

    async def query(self, call: Call, query: EntityQuery) -> EntityPage:
        return await (self._local if self._is_local(call) else self._reads).query(call, query)

    def asks_sources(self, call: Call, query: EntityQuery) -> bool:
        return not self._is_local(call) and bool(self._reads.sources_for(call, query))

    async def fill_map(self, call: Call, query: EntityQuery, entity_map: EntityMap) -> None:
        await (self._local if self._is_local(call) else self._reads).fill_map(call, query, entity_map)

    async def type_catalog(self, call: Call) -> TypeCatalog:
        """The registry says what is possibly available, so no source is called (5.7.11)."""
        type_catalog = await self._local.type_catalog(call)
        for offer in () if call.local else self._forwarder.registry.offers(call.namespace, Demand()):
            if call.may("read", offer.types or ["*"]):
                type_catalog.add_entities(offer.types, 0)
                part = offer.registration.record.document["information"][offer.part]
                for member, kind in _KINDS.items():
                    for name in part.get(member, ()):
                        type_catalog.add_attribute(offer.types, name, [kind], 0)
        return type_catalog
