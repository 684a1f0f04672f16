"""Answers one shard's queries for entities, from its tables. It never writes."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Final, TypeVar

from headrace.core.imports import import_in_thread
from headrace.twins.log.changes import Change
from headrace.twins.model.entity import Entity
from headrace.twins.model.errors import out_of_time
from headrace.twins.query.entity_query import EntityPage, EntityQuery, PagePart
from headrace.twins.query.loop_turns import LoopTurns
from headrace.twins.query.scheduler import Scheduler
from headrace.twins.state.cache import EntityCache
from headrace.twins.state.links import ReadPacked
from headrace.twins.state.packing import unpack

if TYPE_CHECKING:
    from headrace.twins.query.clusters import Box, Clusters, Grid
    from headrace.twins.query.engine import Engine
    from headrace.twins.state.tables import LoadProgress

T = TypeVar("T")

_LINKED_KEPT_MAX: Final = 256


class QueryRunner:
    """The lock for time on the loop, and the threads, of queries. One process's shards share them."""

    def __init__(self) -> None:
        self.turn_lock = asyncio.Lock()
        self.scheduler = Scheduler()


class ShardSearch:
    def __init__(
        self,
        cache: EntityCache,
        timeout_s: float,
        columns_bytes_max: int | None = None,
        runner: QueryRunner | None = None,
    ) -> None:
        # Reads what relationships lead to. Where there are several shards, that may lie in any of them.
        self.read_linked: ReadPacked = partial(cache.read_packed, keeps=False)
        self._cache = cache
        self._timeout_s = timeout_s
        self._columns_bytes_max = columns_bytes_max
        self._runner = runner or QueryRunner()
        self._engine: Engine | None = None
        self._listeners: list[Callable[[Change], None]] = []

    @property
    def size_bytes(self) -> int:
        """The memory that the tables and their columns take."""
        return 0 if self._engine is None else self._engine.tables.size_bytes

    def progress(self, namespace: str) -> "LoadProgress | None":
        return None if self._engine is None else self._engine.tables.progress(namespace)

    def follow(self, listeners: list[Callable[[Change], None]]) -> None:
        """The tables are added to `listeners` at the first query, so until then they cost a write nothing."""
        self._listeners = listeners

    async def query(self, namespace: str, query: EntityQuery) -> EntityPage:
        return await self._run_with_timeout(lambda turns: self._ensure_engine().page(namespace, query, turns))

    async def matching_ids(self, namespace: str, query: EntityQuery) -> list[str]:
        """The ids of all matches, in the order of creation, whatever the query's limit and offset."""
        return await self._run_with_timeout(lambda turns: self._ensure_engine().ids(namespace, query, turns))

    async def part(self, namespace: str, query: EntityQuery, bytes_max: int) -> PagePart:
        """This shard's part of a page. Raises `TooManyResults` if it is larger than `bytes_max`."""
        return await self._run_with_timeout(
            lambda turns: self._ensure_engine().part(namespace, query, bytes_max, turns)
        )

    async def sample(self, namespace: str, query: EntityQuery, stride: int) -> PagePart:
        return await self._run_with_timeout(
            lambda turns: self._ensure_engine().sample(namespace, query, stride, turns)
        )

    async def numbered_ids(self, namespace: str, query: EntityQuery) -> tuple[list[int], list[str]]:
        return await self._run_with_timeout(
            lambda turns: self._ensure_engine().numbered_ids(namespace, query, turns)
        )

    async def grid(self, namespace: str, query: EntityQuery, view: "Box | None", across: int) -> "Grid":
        """The matches' locations, grouped into the cells of a map grid, from which clusters are made."""
        return await self._run_with_timeout(
            lambda turns: self._ensure_engine().grid(namespace, query, view, across, turns)
        )

    async def clusters(
        self, namespace: str, query: EntityQuery, view: "Box | None", across: int
    ) -> "Clusters":
        return await self._run_with_timeout(
            lambda turns: self._ensure_engine().clusters(namespace, query, view, across, turns)
        )

    async def type_catalog(self, namespace: str) -> list[tuple[list[str], str, str, int]]:
        """Rows of entity types, attribute, attribute type and count. An attribute of "" counts entities."""
        return await self._run_with_timeout(
            lambda turns: self._ensure_engine().type_catalog(namespace, turns)
        )

    async def matching_among(self, namespace: str, query: EntityQuery, others: Iterable[Entity]) -> list[str]:
        """The ids of the entities in `others` that match. They are tested one by one, without the tables."""
        linked: dict[str, bytes | None] = {}
        missing: dict[str, None] = {}

        def lookup(entity_id: str) -> Entity | None:
            if entity_id not in linked:
                missing[entity_id] = None
            return None if (packed := linked.get(entity_id)) is None else unpack(packed)

        async def try_each(turns: LoopTurns) -> list[str]:
            matches, ids = query.time_limited_predicate(lookup), []
            for entity in others:
                while not (is_match := matches(entity)) and missing:
                    found = await turns.wait(self.read_linked(namespace, list(missing)))
                    linked.update(zip(missing, found, strict=True))
                    missing.clear()
                if is_match:
                    ids.append(entity["id"])
                missing.clear()
                if len(linked) > _LINKED_KEPT_MAX:
                    linked.clear()
                await turns.give_way()
            return ids

        return await self._run_with_timeout(try_each)

    def _ensure_engine(self) -> "Engine":
        """The engine is made at the first query, since it imports NumPy."""
        if self._engine is None:
            from headrace.twins.query.engine import Engine

            self._engine = Engine(self._cache, self._columns_bytes_max, self.read_linked)
            self._listeners.insert(0, self._engine.tables.apply)
        return self._engine

    async def _run_with_timeout(self, run: Callable[[LoopTurns], Awaitable[T]]) -> T:
        await import_in_thread("headrace.twins.query.engine")
        try:
            with LoopTurns(self._runner.turn_lock, self._runner.scheduler, self._timeout_s) as turns:
                return await run(turns)
        except TimeoutError:
            raise out_of_time(self._timeout_s) from None
