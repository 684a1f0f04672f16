"""Answers one shard's queries for entities, from its tables. It never writes."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from headrace.twins.log.changes import Change
from headrace.twins.model.entity import Entity
from headrace.twins.model.errors import out_of_time
from headrace.twins.query.entity_query import EntityPage, EntityQuery
from headrace.twins.query.loop_turns import QueryTurns
from headrace.twins.query.scheduler import Scheduler
from headrace.twins.state.cache import EntityCache
from headrace.twins.state.links import Links

if TYPE_CHECKING:
    from headrace.twins.query.clusters import Box, Clusters
    from headrace.twins.query.engine import Engine
    from headrace.twins.state.tables import LoadProgress

T = TypeVar("T")


class ShardSearch:
    def __init__(self, cache: EntityCache, timeout_s: float, columns_bytes_max: int | None = None) -> None:
        self._cache = cache
        self._timeout_s = timeout_s
        self._columns_bytes_max = columns_bytes_max
        self._queue = asyncio.Lock()
        self._scheduler = Scheduler()
        self._engine: Engine | None = None
        self._listeners: list[Callable[[Change], None]] = []

    @property
    def size_bytes(self) -> int:
        """Of the tables and their columns."""
        return 0 if self._engine is None else self._engine.tables.size_bytes

    def progress(self, namespace: str) -> "LoadProgress | None":
        return None if self._engine is None else self._engine.tables.progress(namespace)

    def follow(self, listeners: list[Callable[[Change], None]]) -> None:
        """The tables are added to `listeners` at the first query, so until then they cost a write nothing."""
        self._listeners = listeners

    async def query(self, namespace: str, query: EntityQuery) -> EntityPage:
        return await self._timed(lambda turns: self._started().page(namespace, query, turns))

    async def matching_ids(self, namespace: str, query: EntityQuery) -> list[str]:
        """Of all matches, in the order of creation, whatever the query's page."""
        return await self._timed(lambda turns: self._started().ids(namespace, query, turns))

    async def clusters(
        self, namespace: str, query: EntityQuery, view: "Box | None", across: int
    ) -> "Clusters":
        return await self._timed(
            lambda turns: self._started().clusters(namespace, query, view, across, turns)
        )

    async def type_catalog(self, namespace: str) -> list[tuple[list[str], str, str, int]]:
        """Rows of entity types, attribute, attribute type and count. An attribute of "" counts entities."""
        return await self._timed(lambda turns: self._started().type_catalog(namespace, turns))

    async def matching_among(
        self, namespace: str, query: EntityQuery, others: Iterable[Entity], links: Links
    ) -> list[str]:
        matches = query.brief_predicate(partial(links.get, namespace))

        async def try_each(turns: QueryTurns) -> list[str]:
            ids = []
            for entity in others:
                if await links.complete(partial(matches, entity)):
                    ids.append(entity["id"])
                await turns.give_way()
            return ids

        return await self._timed(try_each)

    def _started(self) -> "Engine":
        """Not before the first query, since it imports NumPy."""
        if self._engine is None:
            from headrace.twins.query.engine import Engine

            self._engine = Engine(self._cache, self._columns_bytes_max)
            self._listeners.insert(0, self._engine.tables.apply)
        return self._engine

    async def _timed(self, run: Callable[[QueryTurns], Awaitable[T]]) -> T:
        try:
            with QueryTurns(self._queue, self._scheduler, self._timeout_s) as turns:
                return await run(turns)
        except TimeoutError:
            raise out_of_time(self._timeout_s) from None
