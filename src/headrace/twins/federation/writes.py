"""Shares each write out between this broker and the sources, and sums up what came of it (5.6, 6.3.17)."""

import asyncio
from dataclasses import replace
from typing import Final

from headrace.core.turns import Turns
from headrace.twins.calls import BatchResult, Call, LocalEntities, UpdateResult, Write
from headrace.twins.federation.errors import LoopDetected, error_from, json_in
from headrace.twins.federation.forwarder import Forwarder
from headrace.twins.federation.outcomes import (
    Outcome,
    batch_result,
    counted,
    unless_all_failed,
    update_result,
)
from headrace.twins.federation.plan import WritePlan
from headrace.twins.federation.query_text import among, names_text, query_params
from headrace.twins.federation.remote_writes import RemoteWrites, not_offered
from headrace.twins.federation.source import IDS_MAX, ContextSource
from headrace.twins.model.errors import NgsiError, ResourceNotFound
from headrace.twins.query.entity_query import EntityQuery, Selector
from headrace.twins.registry.demand import Demand, any_of, demand_of
from headrace.twins.registry.registration import PROXIED, SourceRoute
from headrace.twins.state.packing import layout_of

_ON_ATTRIBUTES: Final = ("updateEntity", "appendAttrs", "updateAttrs", "replaceAttrs", "deleteAttrs")


class FederatedWrites:
    def __init__(self, local: LocalEntities, forwarder: Forwarder) -> None:
        self._local = local
        self._forwarder = forwarder
        self._remote = RemoteWrites(forwarder)

    async def write(self, call: Call, write: Write) -> UpdateResult | BatchResult | None:
        [packed] = await self._local.read_packed(call.namespace, [write.entity_id])
        plan = self._plan(call, write, packed)
        if not plan.parts:
            return await self._local.write(call, write)
        here = await self._write_here(call, plan)
        there = await asyncio.gather(*(self._remote.write(call, *part) for part in plan.parts))
        outcomes = unless_all_failed(here + there)
        return update_result(outcomes) if write.operation in _ON_ATTRIBUTES else batch_result(outcomes, True)

    async def write_batch(self, call: Call, writes: list[Write]) -> BatchResult:
        found = await self._local.read_packed(call.namespace, [write.entity_id for write in writes])
        plans, turns = [], Turns()
        by_source: dict[SourceRoute, list[tuple[ContextSource, Write]]] = {}
        for write, packed in zip(writes, found, strict=True):
            await turns.give_way()
            plans.append(self._plan(call, write, packed))
            for part in plans[-1].parts:
                by_source.setdefault(part[0].route, []).append(part)
        if not by_source:
            return await self._local.write_batch(call, writes)
        outcomes = []
        for plan in plans:
            await turns.give_way()
            outcomes += await self._write_here(call, plan, in_batch=True)
        batches = [
            self._remote.write_batch(call, p[0][0], [write for _, write in p]) for p in by_source.values()
        ]
        outcomes += [outcome for answers in await asyncio.gather(*batches) for outcome in answers]
        return batch_result(counted(outcomes), False)

    async def purge(
        self, call: Call, query: EntityQuery, keep: frozenset[str] | None, drop: frozenset[str] | None
    ) -> BatchResult | None:
        sources = self._forwarder.writers(call, demand_of(query), "purgeEntity")
        sources = [s for s in sources if s.mode in PROXIED or "purgeEntity" in s.operations]
        call.require("write", [name for source in sources for name in source.types])
        result = await self._local.purge(call, query, keep, drop) or BatchResult()
        errors = await asyncio.gather(
            *(self._purge_at(call, source, query, keep, drop) for source in sources)
        )
        for source, error in zip(sources, errors, strict=True):
            if error is not None and not (isinstance(error, LoopDetected) and source.mode == "inclusive"):
                result.fail(source.registration_id, error, source.registration_id)
        return result

    async def _purge_at(
        self,
        call: Call,
        source: ContextSource,
        query: EntityQuery,
        keep: frozenset[str] | None,
        drop: frozenset[str] | None,
    ) -> NgsiError | None:
        if "purgeEntity" not in source.operations:
            return not_offered(source, "purgeEntity")
        if source.attrs and (keep is not None or drop is not None):
            keep, drop = (
                None,
                source.attrs - keep if keep is not None else source.attrs.intersection(drop or ()),
            )
            if not drop:
                return None
        try:
            context = await self._forwarder.context_for(call, source)
            lists = {
                name: names_text(iris, context) for name, iris in (("keep", keep), ("drop", drop)) if iris
            }
            for selector in source.exactly(_to_purge(call, source, query)):
                params = query_params(replace(query, selectors=[selector]), context) | lists
                reply = await self._forwarder.send(call, source, context, "DELETE", "/entities", params)
                if reply.status not in (200, 204, 404):
                    return error_from(reply.status, json_in(reply))
        except NgsiError as error:
            return error
        return None

    def _plan(self, call: Call, write: Write, here: bytes | None) -> WritePlan:
        """Where the request names no type, that of the entity here keeps other types' sources out."""
        known = [*write.fragment.get("type", ()), *(layout_of(here).types if here else ())]
        demand = Demand([Selector(write.types or any_of(known), [write.entity_id])])
        plan = WritePlan(write, self._forwarder.writers(call, demand, write.operation))
        for source, _ in plan.parts:
            call.require("write", known or source.types)
        return plan

    async def _write_here(self, call: Call, plan: WritePlan, in_batch: bool = False) -> list[Outcome]:
        if plan.local is None:
            return []
        is_new = in_batch and await self._local.fetch(call.namespace, plan.local.entity_id) is None
        try:
            result = await self._local.write(call, plan.local)
        except NgsiError as error:
            is_expected = plan.is_all_remote and isinstance(error, ResourceNotFound)
            return [] if is_expected else [Outcome(None, plan.local, error)]
        outcome = Outcome(None, plan.local, created=is_new)
        if isinstance(result, UpdateResult) and not in_batch:
            outcome.refused = {item["attributeName"]: item["reason"] for item in result.not_updated}
        return [outcome]


def _to_purge(call: Call, source: ContextSource, query: EntityQuery) -> list[Selector]:
    """A source knows nothing of our entity map, so it is sent the ids that the map lists for it."""
    if call.entity_map is None:
        return query.selectors or [Selector()]
    registered = {registration.id for registration in source.registrations}
    ids = [key for key, holders in call.entity_map.sources.items() if not registered.isdisjoint(holders)]
    chunks = (ids[start : start + IDS_MAX] for start in range(0, len(ids), IDS_MAX))
    return [selector for chunk in chunks for selector in among(query, chunk).selectors]
