"""Fills a snapshot's namespace and empties it again, over as many commits as that takes."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from headrace.core.turns import Turns
from headrace.core.waiting import on_disk
from headrace.twins.calls import Call
from headrace.twins.history.window import TemporalQuery, parse_temporal_query
from headrace.twins.log.changes import COPY
from headrace.twins.model.entity import Entity
from headrace.twins.model.members import Members
from headrace.twins.query.documents import read_query, refuse_if_too_wide
from headrace.twins.query.entity_query import EntityQuery
from headrace.twins.state.packing import unpack
from headrace.twins.write import edits
from headrace.twins.write.entities import ENTITIES_PER_COMMIT

if TYPE_CHECKING:
    from headrace.twins.facade import Twins

Job = Callable[[str], Awaitable[int]]  # copies into a namespace, and says how many entities it found


class Contents:
    def __init__(self, twins: "Twins") -> None:
        self._twins = twins

    def job_for(self, call: Call, document: Members) -> Job:
        """Raises unless `document` is a valid Query."""
        query = read_query(document, call.context)
        refuse_if_too_wide(query, call.local)
        if "temporalQ" in document:
            window = parse_temporal_query(document.child("temporalQ").document)
            return partial(self._twins.history.copy, call, query, window)
        return partial(self._copy_entities, call, replace(query, order=None))

    def cloning_jobs(self, call: Call, namespace: str) -> list[Job]:
        source = Call(call.tenant, call.context, call.principal, local=True)
        source.namespace = namespace
        return [
            partial(self._copy_entities, source, EntityQuery()),
            partial(self._twins.history.copy, source, EntityQuery(), TemporalQuery()),
        ]

    async def erase(self, namespace: str) -> None:
        twins, entities = self._twins, self._twins.entities
        for part in (twins.subscriptions, twins.registry_subscriptions, twins.registry):
            part.drop_namespace(namespace)

        def remove(entity: Entity) -> None:
            entities.write(entities.for_write(namespace, entity["id"]), COPY, entity, None, entities.now())

        await entities.each(namespace, await entities.matching_ids(namespace, EntityQuery()), remove)
        await twins.history.drop_namespace(namespace)

    async def _copy_entities(self, call: Call, query: EntityQuery, namespace: str) -> int:
        twins, entities, found = self._twins, self._twins.entities, 0

        def keep(entity: Entity) -> None:
            if call.may_use("read", entity):  # it may have left the user's scope since it was found
                cached = entities.for_write(namespace, entity["id"])
                entities.write(cached, COPY, cached.entity(None), entity, entities.now())

        if not twins.operations.asks_sources(call, query):
            entity_ids = await twins.local.matching_ids(call, query)
            for start in range(0, len(entity_ids), ENTITIES_PER_COMMIT):
                chunk, turns = entity_ids[start : start + ENTITIES_PER_COMMIT], Turns()
                await asyncio.sleep(0)
                await on_disk(twins.gate)
                originals = await twins.local.read_packed(call.namespace, chunk)
                await entities.load(namespace, chunk)
                for entity in map(unpack, filter(None, originals)):
                    await turns.give_way()
                    await entities.load(namespace, (entity["id"],))
                    keep(entity)
            return len(entity_ids)
        while True:
            page = await twins.operations.query(call, replace(query, limit=ENTITIES_PER_COMMIT, offset=found))
            await entities.load(namespace, [entity["id"] for entity in page.entities])
            for entity in page.entities:
                keep(edits.adopted(entity, entities.now()))
            found += len(page.entities)
            if not (page.more and page.entities):
                return found
            await on_disk(twins.gate)
