"""Retrieving and querying entities across sources (5.7.1.4, 5.7.2.4).

A query's result is this broker's matches, then those of each source that are new. So a page needs only
the start of each source's matches, unless it is to be counted or filtered here.
"""

import asyncio
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from headrace.core.clock import Clock
from headrace.core.turns import Turns
from headrace.twins.calls import Call, LocalEntities
from headrace.twins.entity_maps import EntityMap
from headrace.twins.federation.forwarder import Forwarder, segment
from headrace.twins.federation.merging import merged, received
from headrace.twins.federation.query_text import among, attrs_params, paging_params, query_body, query_params
from headrace.twins.federation.source import IDS_MAX, ContextSource
from headrace.twins.model import expiry
from headrace.twins.model.entity import Entity
from headrace.twins.model.errors import BadRequestData, ResourceNotFound
from headrace.twins.model.jsonld.context import Context
from headrace.twins.model.projection import Projection
from headrace.twins.outbound import Reply
from headrace.twins.query.entity_query import EntityPage, EntityQuery, Selector
from headrace.twins.query.types import TypeSelection
from headrace.twins.registry.demand import Demand, demand_of

_SYS_ATTRS = {"options": "sysAttrs"}  # their stamps decide between rival instances


class _SourceResult:
    """What one source, or this broker (None), gave for a query."""

    def __init__(
        self, source: ContextSource | None, entities: Iterable[Entity] = (), more: bool = False
    ) -> None:
        self.source = source
        self.entities = {entity["id"]: entity for entity in entities}
        self.more = more


class FederatedReads:
    def __init__(self, local: LocalEntities, forwarder: Forwarder, clock: Clock) -> None:
        self._local = local
        self._clock = clock
        self._forwarder = forwarder
        self._config = forwarder.config

    async def retrieve(
        self, call: Call, entity_id: str, types: TypeSelection | None, projection: Projection
    ) -> Entity:
        wanted = frozenset(projection.attrs or ())
        demand = Demand([Selector(types, [entity_id])], wanted, dataset_ids=projection.dataset_ids)
        sources = self._forwarder.readers(call, demand, "retrieveEntity", "queryEntity", "queryBatch")
        parts = await asyncio.gather(*(self._retrieve_from(call, s, entity_id, wanted) for s in sources))
        found = [_SourceResult(source, [part]) for source, part in zip(sources, parts, strict=True) if part]
        try:
            found.insert(
                0, _SourceResult(None, [await self._local.retrieve(call, entity_id, types, projection)])
            )
        except ResourceNotFound:
            if not found:
                raise
        entity = _whole(entity_id, found)
        if types is not None and not types.matches(entity["type"]):
            raise ResourceNotFound(f"the entity {entity_id} is not of the type that was named")
        return entity

    def sources_for(self, call: Call, query: EntityQuery) -> list[ContextSource]:
        demand = demand_of(query)
        if self._forwarder.is_split(query.split_entities):
            demand = Demand(query.selectors, conditions=EntityQuery(csf=query.csf))
        demand.dataset_ids = call.params["datasetId"].split(",") if "datasetId" in call.params else None
        return self._forwarder.readers(call, demand, "queryEntity", "queryBatch")

    async def query(self, call: Call, query: EntityQuery) -> EntityPage:
        sources = self.sources_for(call, query)
        if not sources:
            return await self._local.query(call, query)
        if query.order is not None:
            raise BadRequestData("orderBy needs local=true where context sources match the query")
        if call.entity_map is not None:
            query, call = replace(query, within=frozenset(call.entity_map.sources)), call.copy()
            call.entity_map = None  # the narrower local queries below must not prune it
        return await (
            self._split_query if self._forwarder.is_split(query.split_entities) else self._whole_query
        )(call, query, sources)

    async def fill_map(self, call: Call, query: EntityQuery, entity_map: EntityMap) -> None:
        sources = self.sources_for(call, query)
        if sources and self._forwarder.is_split(query.split_entities):  # 4.3.6.7: it holds the candidates
            query, entity_map.query = EntityQuery(query.selectors), None
        await self._local.fill_map(call, query, entity_map)
        for source, found in zip(sources, await self._ask_for_all(call, query, sources), strict=True):
            for entity_id, entity in found.entities.items():
                for offer in source.offers_for(entity):
                    entity_map.add([entity_id], offer.registration.id)

    async def _whole_query(self, call: Call, query: EntityQuery, sources: list[ContextSource]) -> EntityPage:
        end = query.offset + query.limit
        here = await self._local.query(call, replace(query, count=True))
        local_total = here.total or 0
        if query.count:
            found = await self._ask_for_all(call, query, sources)
        else:  # each source may repeat all of this broker's matches
            found = await asyncio.gather(*(self._ask(call, source, query, end + 1) for source in sources))
        remote_ids = list(dict.fromkeys(entity_id for part in found for entity_id in part.entities))
        local = _SourceResult(None, here.entities)
        if remote_ids and local_total > len(here.entities):
            local.entities |= _SourceResult(
                None, (await self._local.query(call, among(query, remote_ids))).entities
            ).entities
        new_ids = [entity_id for entity_id in remote_ids if entity_id not in local.entities]
        ids = [entity["id"] for entity in here.entities]
        ids += new_ids[max(query.offset - local_total, 0) : max(end - local_total, 0)]
        await asyncio.gather(*(self._complete(call, query, part, ids) for part in found))
        total = local_total + len(new_ids)
        return _page(ids, [local, *found], total > end, total if query.count else None)

    async def _split_query(self, call: Call, query: EntityQuery, sources: list[ContextSource]) -> EntityPage:
        """The conditions can only be tried once each entity is whole."""
        wide = EntityQuery(query.selectors, within=query.within, limit=self._config.entities_max)
        here = await self._local.query(call, wide)
        if here.more:
            raise self._forwarder.too_many()
        found = [_SourceResult(None, here.entities), *await self._ask_for_all(call, wide, sources)]
        candidates = dict.fromkeys(entity_id for part in found for entity_id in part.entities)
        wholes = (_whole(entity_id, found) for entity_id in candidates)
        ids = await self._local.matching_among(call.namespace, query, wholes)
        end = query.offset + query.limit
        return _page(ids[query.offset : end], found, len(ids) > end, len(ids) if query.count else None)

    async def _ask_for_all(
        self, call: Call, query: EntityQuery, sources: list[ContextSource]
    ) -> list[_SourceResult]:
        most = self._config.entities_max
        found = await asyncio.gather(*(self._ask(call, source, query, most + 1) for source in sources))
        if any(part.more for part in found):
            raise self._forwarder.too_many()
        return found

    async def _ask(self, call: Call, source: ContextSource, query: EntityQuery, enough: int) -> _SourceResult:
        """At least `enough` of the source's matches, if it has so many."""
        enough = min(enough, self._config.entities_max + 1)
        found, size = _SourceResult(source), min(self._config.page_size, enough)
        left_to_us = query if source.route.is_agent else EntityQuery(query.selectors, within=query.within)
        is_wanted, turns = left_to_us.time_limited_predicate(), Turns()
        for selector in source.to_ask(query.selectors):
            seen: set[str] = set()
            while True:
                if len(found.entities) >= enough or len(seen) > self._config.entities_max:
                    found.more = True
                    return found
                page = await self._ask_page(
                    call, source, replace(query, selectors=[selector], limit=size, offset=len(seen))
                )
                known = len(seen)
                seen.update(entity["id"] for entity in page)
                for entity in page:
                    await turns.give_way()
                    if is_wanted(entity) and (usable := await self._usable(call, source, entity)):
                        found.entities[entity["id"]] = usable
                if len(page) != size or len(seen) == known:  # the end, or a source that does not page
                    break
        return found

    async def _ask_page(self, call: Call, source: ContextSource, query: EntityQuery) -> list[Entity]:
        query = replace(query, attrs=frozenset(source.share(query.attrs)) or source.attrs)
        paging = paging_params(query) | _SYS_ATTRS
        read = partial(self._forwarder.read, call, source, parse=_entity_list)
        if "queryEntity" in source.operations:
            page = await read("/entities", lambda context: query_params(query, context) | paging)
        else:
            page = await read("/entityOperations/query", lambda _: paging, body=partial(query_body, query))
        return page or []

    async def _complete(self, call: Call, query: EntityQuery, found: _SourceResult, ids: list[str]) -> None:
        """A source whose matches were cut short may hold further parts of the page's entities.

        So may an agent, whose lazy attributes belong to an entity whichever part of it matched.
        """
        source = found.source
        if source is None or not (found.more or source.route.is_agent):
            return
        if source.route.is_agent:
            query = EntityQuery(query.selectors, query.attrs)
        missing = [entity_id for entity_id in ids if entity_id not in found.entities]
        for start in range(0, len(missing), IDS_MAX):
            chunk = missing[start : start + IDS_MAX]
            found.entities |= (await self._ask(call, source, among(query, chunk), len(chunk) + 1)).entities

    async def _retrieve_from(
        self, call: Call, source: ContextSource, entity_id: str, wanted: frozenset[str]
    ) -> Entity | None:
        if not await self._forwarder.may_answer_for(call, source, entity_id):
            return None
        if "retrieveEntity" not in source.operations:
            query = EntityQuery([Selector(ids=[entity_id])], wanted)
            return (await self._ask(call, source, query, 2)).entities.get(entity_id)
        names = source.share(wanted) or source.attrs

        def params(context: Context) -> dict[str, str]:
            return attrs_params(names, context) | _SYS_ATTRS

        entity = await self._forwarder.read(call, source, f"/entities/{segment(entity_id)}", params, _entity)
        return await self._usable(call, source, entity) if entity and entity["id"] == entity_id else None

    async def _usable(self, call: Call, source: ContextSource, entity: Entity) -> Entity | None:
        if not await self._forwarder.may_answer_for(call, source, entity["id"]):
            return None
        registered = source.restricted(entity) if call.may("read", entity["type"]) else None
        return None if registered is None else expiry.alive(registered, self._clock.now_ms() * 1000)


def _entity(document: Any, context: Context, _: Reply) -> Entity:
    return received(document, context)


def _entity_list(document: Any, context: Context, _: Reply) -> list[Entity]:
    """Some sources leave the array out where one entity matches."""
    return [received(item, context) for item in (document if isinstance(document, list) else [document])]


def _whole(entity_id: str, found: list[_SourceResult]) -> Entity:
    parts: list[Entity] = []
    auxiliary: list[Entity] = []
    for part in found:
        if entity_id in part.entities:
            (auxiliary if part.source and part.source.mode == "auxiliary" else parts).append(
                part.entities[entity_id]
            )
    return merged(parts, auxiliary)


def _page(ids: list[str], found: list[_SourceResult], more: bool, total: int | None) -> EntityPage:
    return EntityPage([_whole(entity_id, found) for entity_id in ids], more, total)
