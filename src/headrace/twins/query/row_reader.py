"""Reads the entities behind a table's rows: to load cells, and to evaluate what the columns cannot."""

import heapq
from collections.abc import Callable, Collection, Iterator
from typing import Any, Final

import numpy as np

from headrace.twins.model.entity import Entity
from headrace.twins.model.errors import TooComplexQuery
from headrace.twins.query.entity_query import EntityQuery
from headrace.twins.query.loop_turns import LoopTurns
from headrace.twins.query.ordering import Ordering, SortValues
from headrace.twins.query.scheduler import ThreadTurns
from headrace.twins.state.arrays import Indexes
from headrace.twins.state.cache import EntityCache
from headrace.twins.state.columns import UNLOADED, Batch, TableColumn, load_batch
from headrace.twins.state.links import ReadPacked
from headrace.twins.state.packing import unpack, unpack_only, unpacked_size
from headrace.twins.state.table import EntityTable

LINKED_BYTES_MAX: Final = 256 << 20  # that one batch of entities may reach through `q`

_FIRST_BATCH: Final = 32
_BATCH_MAX: Final = 256
_BATCH_BYTES: Final = 1 << 20
_LINKED_BYTES_KEPT: Final = 8 << 20


class RowReader:
    def __init__(
        self, cache: EntityCache, table: EntityTable, turns: LoopTurns, read_linked: ReadPacked
    ) -> None:
        self.page_bytes = 0  # the size, as JSON, of the entities read for the page
        self._cache = cache
        self._table = table
        self._turns = turns
        self._read_packed = read_linked
        self._batch_size = _FIRST_BATCH
        self._linked: dict[str, bytes | None] = {}
        self._linked_bytes = 0

    async def read(self, rows: list[int], for_page: bool = False) -> tuple[Batch, list[int]]:
        """Reads the first few rows that still exist, and returns them and the rows that are left.

        The result is valid until the caller next awaits. The entities are added to the cache only with
        `for_page`.
        """
        table, batch, size = self._table, [], 0
        taken = rows[: self._batch_size]
        ids = [table.id_at(row) for row in taken]
        found = await self._turns.wait(self._cache.read_packed(table.namespace, ids, for_page))
        count, codes = 0, table.type_codes
        for row, packed in zip(taken, found, strict=True):
            count += 1
            if packed is not None and codes.item(row):
                batch.append((row, packed))
                size += unpacked_size(packed)
                if size > _BATCH_BYTES:
                    break
        self._batch_size = count if size > _BATCH_BYTES else min(2 * self._batch_size, _BATCH_MAX)
        self.page_bytes += size if for_page else 0
        return batch, rows[count:]

    async def load_cells(self, columns: Collection[TableColumn], rows: Indexes) -> None:
        """Loaded cells serve all later queries too, so the time does not count against this one's limit."""
        is_unloaded = np.zeros(len(rows), bool)
        for column in columns:
            is_unloaded |= column.kinds[rows] == UNLOADED
        unloaded = rows[is_unloaded]
        for start in range(0, len(unloaded), _BATCH_MAX):
            left = unloaded[start : start + _BATCH_MAX].tolist()
            while left:
                await self._turns.give_way()
                batch, left = await self.read(left)
                load_batch(columns, batch)
                self._table.last_row_read = batch[-1][0] if batch else self._table.last_row_read
                self._turns.exclude_step_from_limit()

    async def matching(self, query: EntityQuery, rows: Indexes) -> list[int]:
        matches, left = [], rows.tolist()
        while left:
            batch, left = await self.read(left)
            matches += await self.matching_in(query, batch)
        return matches

    async def matching_in(self, query: EntityQuery, batch: Batch) -> list[int]:
        """The batch's matching rows, by the plain evaluator in a thread.

        A row whose `q` needs a linked entity is tried again once that entity is read.
        """
        if self._linked_bytes > _LINKED_BYTES_KEPT:
            self._linked, self._linked_bytes = {}, 0
        matches: list[int] = []
        while batch:
            evaluation = _BatchEvaluation(query, batch, self._linked)
            await self._turns.in_thread(evaluation.run)
            matches += evaluation.matches
            batch = evaluation.undecided
            await self._read_linked(list(evaluation.missing))
        return sorted(matches)

    async def sorted(self, order: Ordering, rows: Indexes, count: int) -> Indexes:
        """The first `count` rows in order, by keys that are computed from the decoded entities."""
        keyed: list[tuple[Any, int]] = []
        left = rows.tolist()
        while left:
            batch, left = await self.read(left)
            await self._turns.in_thread(_top_keys_step(order, batch, keyed, count))
        first = await self._turns.in_thread(lambda _: heapq.nsmallest(count, keyed))
        return np.array([row for _, row in first], np.intp)

    async def sorted_batch(self, order: Ordering, batch: Batch) -> Batch:
        packed_by_row = dict(batch)
        keyed = await self._turns.in_thread(lambda turn: sorted(_keys(order, batch, turn)))
        return [(row, packed_by_row[row]) for _, row in keyed]

    async def sort_values(self, order: Ordering, batch: Batch) -> list[SortValues]:
        names = {name for term in order.terms for name in term.path.path[:1]}

        def of_each(turn: ThreadTurns) -> list[SortValues]:
            values = []
            for _, packed in batch:
                turn.check()
                values.append(order.sort_values(unpack_only(packed, names)))
            return values

        return await self._turns.in_thread(of_each) if batch else []

    async def _read_linked(self, ids: list[str]) -> None:
        for start in range(0, len(ids), _FIRST_BATCH):
            some = ids[start : start + _FIRST_BATCH]
            found = await self._turns.wait(self._read_packed(self._table.namespace, some))
            self._linked.update(zip(some, found, strict=True))
            self._linked_bytes += sum(map(len, some)) + sum(len(packed or b"") for packed in found)
            if self._linked_bytes > LINKED_BYTES_MAX:
                raise TooComplexQuery(
                    f"q: its relationships reach over {LINKED_BYTES_MAX >> 20} MiB of entities"
                )
            await self._turns.give_way()


class _BatchEvaluation:
    def __init__(self, query: EntityQuery, batch: Batch, linked: dict[str, bytes | None]) -> None:
        self.matches: list[int] = []
        self.undecided: Batch = []
        self.missing: set[str] = set()
        self._query = query
        self._batch = batch
        self._linked = linked
        self._misses = 0

    def run(self, turn: ThreadTurns) -> None:
        holds = self._query.predicate(self._lookup, turn.check)
        for row, packed in self._batch:
            turn.check()
            self._misses = 0
            if holds(unpack(packed)):  # a link can only add matches, so one that is missing cannot undo this
                self.matches.append(row)
            elif self._misses:
                self.undecided.append((row, packed))
        self._batch, self._linked = [], {}  # compiled closures are cycles, so `holds` keeps this object alive

    def _lookup(self, entity_id: str) -> Entity | None:
        if entity_id not in self._linked:
            self.missing.add(entity_id)
            self._misses += 1
        packed = self._linked.get(entity_id)
        return None if packed is None else unpack(packed)


def _keys(order: Ordering, batch: Batch, turn: ThreadTurns) -> Iterator[tuple[Any, int]]:
    for row, packed in batch:
        turn.check()
        yield order.key(unpack(packed)), row


def _top_keys_step(
    order: Ordering, batch: Batch, keyed: list[tuple[Any, int]], count: int
) -> Callable[[ThreadTurns], None]:
    def add_keys(turn: ThreadTurns) -> None:
        keyed.extend(_keys(order, batch, turn))
        if len(keyed) > 2 * count:
            keyed[:] = heapq.nsmallest(count, keyed)

    return add_keys
