"""Plans and runs queries. It pins a namespace's table and columns in memory while a query uses them."""

from collections.abc import Awaitable, Callable
from typing import Final, TypeVar

import numpy as np

from headrace.twins.model.entity import LOCATION
from headrace.twins.query.clusters import Box, Clusters, Grid, clustered, gridded
from headrace.twins.query.entity_query import EntityPage, EntityQuery, PagePart
from headrace.twins.query.execution import Execution
from headrace.twins.query.layouts import LayoutColumn, count_layouts
from headrace.twins.query.loop_turns import LoopTurns
from headrace.twins.query.place_filter import GeoColumn
from headrace.twins.query.plan import QueryPlan
from headrace.twins.query.row_reader import RowReader
from headrace.twins.state.arrays import Indexes
from headrace.twins.state.cache import EntityCache
from headrace.twins.state.links import ReadPacked
from headrace.twins.state.table import EntityTable
from headrace.twins.state.tables import Tables

T = TypeVar("T")

_LOOKED_UP_IDS_MAX: Final = 256  # a larger set of ids is matched by a scan of the table instead


class Engine:
    def __init__(self, cache: EntityCache, columns_bytes_max: int | None, read_linked: ReadPacked) -> None:
        self.tables = Tables(cache, columns_bytes_max)
        self._cache = cache
        self._read_linked = read_linked

    async def page(self, namespace: str, query: EntityQuery, turns: LoopTurns) -> EntityPage:
        return await self._run(namespace, query, turns, Execution.page)

    async def ids(self, namespace: str, query: EntityQuery, turns: LoopTurns) -> list[str]:
        return await self._run(namespace, query, turns, Execution.ids)

    async def part(self, namespace: str, query: EntityQuery, bytes_max: int, turns: LoopTurns) -> PagePart:
        return await self._run(namespace, query, turns, lambda execution: execution.part(bytes_max))

    async def sample(self, namespace: str, query: EntityQuery, stride: int, turns: LoopTurns) -> PagePart:
        return await self._run(namespace, query, turns, lambda execution: execution.sample(stride))

    async def numbered_ids(
        self, namespace: str, query: EntityQuery, turns: LoopTurns
    ) -> tuple[list[int], list[str]]:
        return await self._run(namespace, query, turns, Execution.numbered_ids)

    async def clusters(
        self, namespace: str, query: EntityQuery, view: Box | None, across: int, turns: LoopTurns
    ) -> Clusters:
        grid = await self.grid(namespace, query, view, across, turns)
        return await turns.in_thread(lambda _: clustered([grid]))

    async def grid(
        self, namespace: str, query: EntityQuery, view: Box | None, across: int, turns: LoopTurns
    ) -> Grid:
        table = self.tables.acquire(namespace)
        column = self.tables.use(table, GeoColumn(LOCATION))
        try:
            rows = await self._run(namespace, query, turns, Execution.rows)
            await self._reader(table, turns).load_cells([column], rows)
            rows, boxes = column.boxes(rows[table.type_codes[rows] != 0])
            codes = table.type_codes[rows]
            return await turns.in_thread(lambda _: gridded(table, rows, codes, boxes, view, across))
        finally:
            self.tables.release(table, [column])

    async def type_catalog(self, namespace: str, turns: LoopTurns) -> list[tuple[list[str], str, str, int]]:
        table = self.tables.acquire(namespace)
        column = self.tables.use(table, LayoutColumn())
        try:
            await self._load(table, turns)
            return await count_layouts(table, column, self._reader(table, turns), turns)
        finally:
            self.tables.release(table, [column])

    async def _run(
        self, namespace: str, query: EntityQuery, turns: LoopTurns, run: Callable[[Execution], Awaitable[T]]
    ) -> T:
        table, plan = self.tables.acquire(namespace), None
        try:
            await self._load(table, turns)
            if (geo := query.geo) is not None and geo.geometry["type"].endswith("Polygon"):
                await turns.in_thread(lambda _: geo.prepared_area)
            plan = QueryPlan(self.tables, table, query, await self._look_up_ids(table, query, turns))
            return await run(Execution(query, plan, table, self._reader(table, turns), turns))
        finally:
            self.tables.release(table, [] if plan is None else plan.filter_columns + plan.order_columns)

    def _reader(self, table: EntityTable, turns: LoopTurns) -> RowReader:
        return RowReader(self._cache, table, turns, self._read_linked)

    async def _load(self, table: EntityTable, turns: LoopTurns) -> None:
        if not table.is_loaded:
            turns.exclude_step_from_limit()  # the first query has just imported this module
            turns.count_as_heavy()
            await turns.wait(self.tables.load(table))

    async def _look_up_ids(
        self, table: EntityTable, query: EntityQuery, turns: LoopTurns
    ) -> dict[frozenset[str], Indexes]:
        rows_by_ids: dict[frozenset[str], Indexes] = {}
        for ids in (query.within, *(selector.ids for selector in query.selectors)):
            if ids and len(ids) <= _LOOKED_UP_IDS_MAX:
                await turns.give_way()
                await turns.wait(self._cache.load(table.namespace, ids))
                rows = [
                    table.row_of(self._cache.entity_number(table.namespace, entity_id)) for entity_id in ids
                ]
                rows_by_ids[ids] = np.array([row for row in rows if row >= 0], np.intp)
        return rows_by_ids
