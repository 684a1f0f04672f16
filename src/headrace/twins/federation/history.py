"""The temporal operations, on all the history that this broker and its context sources hold."""

import asyncio
from dataclasses import replace

from headrace.twins.calls import BatchResult, Call
from headrace.twins.entity_maps import EntityMap
from headrace.twins.federation.forwarder import Forwarder
from headrace.twins.federation.history_reads import Fetched, HistoryReads
from headrace.twins.federation.history_writes import HistoryWrites
from headrace.twins.federation.source import ContextSource
from headrace.twins.history.answers import AGGREGATED, AnswerOptions, TemporalAnswer
from headrace.twins.history.remote import RemoteHistory
from headrace.twins.history.service import History
from headrace.twins.history.window import TemporalQuery
from headrace.twins.history.writes import TemporalWrite
from headrace.twins.query.entity_query import EntityQuery, Selector
from headrace.twins.query.time_range import TimeRange
from headrace.twins.registry.demand import Demand


class FederatedHistory:
    """Sources give plain instances. Windows, `lastN` and aggregation then apply to the merged series."""

    def __init__(self, local: History, forwarder: Forwarder) -> None:
        self._local = local
        self._forwarder = forwarder
        self._writes = HistoryWrites(local, forwarder)

    async def write(self, call: Call, write: TemporalWrite) -> BatchResult:
        return await (self._local if self._forwarder.is_local(call) else self._writes).write(call, write)

    async def retrieve(
        self, call: Call, entity_id: str, window: TemporalQuery, shape: AnswerOptions
    ) -> TemporalAnswer:
        """5.7.3.4"""
        query = EntityQuery([Selector(ids=[entity_id])], frozenset(shape.projection.attrs or ()))
        sources = self._sources(call, query, window, shape, "retrieveTemporal")
        reads = HistoryReads(self._forwarder, call, window, uncut=shape.format == AGGREGATED)
        fetched = await asyncio.gather(*(reads.retrieve(s, entity_id, query.attrs) for s in sources))
        return await self._local.retrieve(call, entity_id, window, shape, _merged(sources, fetched))

    async def query(
        self, call: Call, query: EntityQuery, window: TemporalQuery, shape: AnswerOptions
    ) -> TemporalAnswer:
        """5.7.4.4"""
        asked = self._as_asked(query)
        sources = self._sources(call, asked, window, shape, "queryTemporal")
        # `lastN` may hide the very instances that a filter of ours has to see.
        seen_through = window if asked is query else replace(window, last_n=None)
        uncut = shape.format == AGGREGATED or asked is not query
        reads = HistoryReads(self._forwarder, call, seen_through, uncut)
        drops_some = asked is not query or call.entity_map or shape.projection.dataset_ids is not None
        shown = None if drops_some or shape.anchor else query.offset + query.limit
        fetched = await asyncio.gather(*(reads.query(s, asked, shown, shape.descending) for s in sources))
        remote = _merged(sources, fetched)
        remote.is_filtered = asked is query
        return await self._local.query(call, query, window, shape, remote)

    async def fill_map(
        self, call: Call, query: EntityQuery, window: TemporalQuery, entity_map: EntityMap
    ) -> None:
        asked = self._as_asked(query)
        sources = self._sources(call, asked, window, None, "queryTemporal", "retrieveTemporal")
        await self._local.fill_map(call, asked if sources else query, window, entity_map)
        reads = HistoryReads(self._forwarder, call, replace(window, last_n=1), uncut=False)
        fetched = await asyncio.gather(*(reads.members(source, asked) for source in sources))
        for source, part in zip(sources, fetched, strict=True):
            for entity_id, entity in part.entities.items():
                for offer in source.offers_for({"id": entity_id, "type": entity.record.types}):
                    entity_map.add([entity_id], offer.registration.id)

    def _as_asked(self, query: EntityQuery) -> EntityQuery:
        """Where entities are split, no source can try the conditions on its own part."""
        has_conditions = any(part is not None for part in (query.q, query.geo, query.scope))
        if has_conditions and self._forwarder.is_split(query.split_entities):
            return EntityQuery(query.selectors, csf=query.csf)
        return query

    def _sources(
        self,
        call: Call,
        query: EntityQuery,
        window: TemporalQuery,
        shape: AnswerOptions | None,
        *operations: str,
    ) -> list[ContextSource]:
        if self._forwarder.is_local(call):
            return []
        time_range = TimeRange(window.time_property or "observedAt", window.start, window.end)
        dataset_ids = None if shape is None else shape.projection.dataset_ids
        demand = Demand(query.selectors, query.attrs, query, dataset_ids, time_range)
        return self._forwarder.readers(call, demand, *operations)


def _merged(sources: list[ContextSource], fetched: list[Fetched]) -> RemoteHistory:
    remote = RemoteHistory()
    for place, (source, part) in enumerate(zip(sources, fetched, strict=True), 1):
        remote.cuts += part.cuts
        if source.mode == "auxiliary":
            remote.auxiliary.add(-place)
        for entity in part.entities.values():
            remote.add(-place, entity)
    return remote
