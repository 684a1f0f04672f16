"""Executes one query plan. It scans the table in spans of rows, and yields to the loop between them.

Entities may change meanwhile. If any did, those of the page are tested and sorted again.
"""

from collections.abc import Awaitable
from typing import Final

import numpy as np

from headrace.twins.query.entity_query import (
    PAGE_BYTES_MAX,
    EntityPage,
    EntityQuery,
    PagePart,
    check_page_size,
)
from headrace.twins.query.loop_turns import LoopTurns
from headrace.twins.query.ordering import Ordering
from headrace.twins.query.plan import QueryPlan
from headrace.twins.query.row_reader import RowReader
from headrace.twins.query.sorting import SortCandidates
from headrace.twins.state.arrays import Indexes, Rows, rows_where
from headrace.twins.state.columns import Batch
from headrace.twins.state.table import EntityTable

FIRST_SPAN = 1024  # in rows; a span is the run of rows that one step on the loop tests
SORTED_ON_THE_LOOP_MAX = 8192

_SPAN_MAX: Final = 65_536
_STEP_S: Final = 0.004  # what a span should take
_UNDECIDED_PER_STEP: Final = 512
_SPARE_ROWS: Final = 32  # extra rows, to replace those of the page that stop matching before they are read
_EVERY_ROW: Final = np.ones(_SPAN_MAX, bool)
_NO_ROWS: Final = np.zeros(0, np.intp)


class Execution:
    def __init__(
        self, query: EntityQuery, plan: QueryPlan, table: EntityTable, reader: RowReader, turns: LoopTurns
    ) -> None:
        self._query = query
        self._plan = plan
        self._table = table
        self._reader = reader
        self._turns = turns
        self._changes_before = table.changes
        self._next_row = 0
        self._end_row = len(table)
        self._span = min(FIRST_SPAN, _SPAN_MAX)

    async def page(self) -> EntityPage:
        page, total, more = await self._page(PAGE_BYTES_MAX)
        return EntityPage([], more, total if self._query.count else None, [packed for _, packed in page])

    async def part(self, bytes_max: int) -> PagePart:
        """The page, with the entity numbers and sort keys that merging it with other shards' pages needs."""
        page, total, more = await self._page(bytes_max)
        order, numbers = self._query.order, [self._table.number_at(row) for row, _ in page]
        values = [] if order is None else await self._reader.sort_values(order, page)
        return PagePart(numbers, values, [packed for _, packed in page], total, more)

    async def sample(self, stride: int) -> PagePart:
        """As `part`, but for only every `stride`th match, and without the entities."""
        query = self._query
        rows, total = await self._first_matches(query.offset + query.limit)
        left: list[int] = rows[query.offset + stride - 1 :: stride].tolist()
        if query.order is None:
            return PagePart([*map(self._table.number_at, left)], [], [], total, False)
        sample = PagePart([], [], [], total, False)
        while left:
            batch, left = await self._reader.read(left)
            sample.numbers.extend(self._table.number_at(row) for row, _ in batch)
            sample.sort_values.extend(await self._reader.sort_values(query.order, batch))
        return sample

    async def numbered_ids(self) -> tuple[list[int], list[str]]:
        numbers: list[int] = []
        ids: list[str] = []
        while self._next_row < self._end_row:
            rows = (await self._next_matches(None)).tolist()
            numbers += map(self._table.number_at, rows)
            ids += map(self._table.id_at, rows)
        return numbers, ids

    async def ids(self) -> list[str]:
        ids: list[str] = []
        while self._next_row < self._end_row:
            ids += map(self._table.id_at, (await self._next_matches(None)).tolist())
        return ids

    async def rows(self) -> Indexes:
        parts: list[Indexes] = [_NO_ROWS]
        while self._next_row < self._end_row:
            parts.append(await self._next_matches(None))
        return np.concatenate(parts)

    async def _page(self, bytes_max: int) -> tuple[Batch, int, bool]:
        """The page, the number of matches seen, and whether more follow."""
        query = self._query
        rows, total = await self._first_matches(
            query.offset + query.limit + (_SPARE_ROWS if query.limit else 1)
        )
        page, dropped = await self._read_page(rows[query.offset :].tolist(), bytes_max)
        total -= dropped
        return page, total, total > query.offset + query.limit or self._next_row < self._end_row

    def _first_matches(self, needed: int) -> Awaitable[tuple[Indexes, int]]:
        order = self._query.order
        if order is None or not self._query.limit:
            return self._first_created(needed)
        return self._first_in_order(order, needed)

    async def _first_created(self, needed: int) -> tuple[Indexes, int]:
        """The first matches in creation order, and the number of matches seen.

        Unless the query asks for a count, it stops once it is past the page.
        """
        query, parts, total = self._query, [], 0
        enough = None if query.count else query.offset + query.limit + 1
        while self._next_row < self._end_row and (enough is None or total < enough):
            rows = await self._next_matches(None if enough is None else enough - total)
            if total < needed:
                parts.append(rows[: needed - total])
            total += len(rows)
        return parts[0] if len(parts) == 1 else np.concatenate([_NO_ROWS, *parts]), total

    async def _first_in_order(self, order: Ordering, needed: int) -> tuple[Indexes, int]:
        parts: list[Indexes] = [_NO_ROWS]
        total = 0
        while self._next_row < self._end_row:
            rows = await self._next_matches(None)
            total += len(rows)
            await self._reader.load_cells(self._plan.order_columns, rows)
            parts.append(
                rows if len(rows) <= 2 * needed else np.sort(self._candidates(order, rows).first(needed))
            )
        candidates = self._candidates(order, np.concatenate(parts))
        if len(candidates.rows) <= SORTED_ON_THE_LOOP_MAX:
            rows = candidates.first(needed)
        else:
            candidates.detach()
            rows = await self._turns.in_thread(lambda _: candidates.first(needed))
        return rows if candidates.is_exact else await self._reader.sorted(order, rows, needed), total

    def _candidates(self, order: Ordering, rows: Indexes) -> SortCandidates:
        if self._has_changed():
            rows = rows[self._table.type_codes[rows] != 0]
        return SortCandidates(order, self._plan.order_columns, rows)

    async def _next_matches(self, enough: int | None) -> Indexes:
        """The matches in the next span. Once it has `enough`, it may leave the others out."""
        if self._next_row:
            self._adjust_span(await self._turns.give_way())
        span = slice(self._next_row, min(self._next_row + self._span, self._end_row))
        self._next_row = span.stop
        matches, undecided = self._test(span, span.stop - span.start)
        if not len(undecided):
            return matches
        parts, found = [matches], 0
        for start in range(0, len(undecided), _UNDECIDED_PER_STEP):
            if enough is not None and found + np.searchsorted(matches, undecided[start]) >= enough:
                parts[0], self._next_row = matches[matches < undecided[start]], int(undecided[start])
                break
            parts.append(await self._resolve(undecided[start : start + _UNDECIDED_PER_STEP]))
            found += len(parts[-1])
        self._span = max(self._span // 4, 1)  # `_adjust_span` will time only the last part of this span
        return np.sort(np.concatenate(parts))

    def _adjust_span(self, step_s: float) -> None:
        fitting = int(self._span * _STEP_S / max(step_s, 1e-6))
        self._span = max(min(fitting, 8 * self._span, _SPAN_MAX), min(FIRST_SPAN, _SPAN_MAX))

    async def _resolve(self, undecided: Indexes) -> Indexes:
        """The undecided rows that match. It loads their cells, and gives the rest to the plain evaluator."""
        await self._turns.give_way()
        await self._reader.load_cells(self._plan.filter_columns, undecided)
        matches, undecided = self._test(undecided, len(undecided))
        if not len(undecided):
            return matches
        return np.concatenate(
            [matches, np.array(await self._reader.matching(self._query, undecided), np.intp)]
        )

    def _test(self, rows: Rows, count: int) -> tuple[Indexes, Indexes]:
        """The rows that match, and those that the columns leave undecided."""
        self._plan.allowance.renew()
        sure, possible = self._plan.filter.test(rows, _EVERY_ROW[:count])
        return rows_where(rows, sure), _NO_ROWS if sure is possible else rows_where(rows, possible & ~sure)

    async def _read_page(self, rows: list[int], bytes_max: int) -> tuple[Batch, int]:
        """The page's entities, and the number of rows that turned out to match no longer."""
        page: Batch = []
        query, dropped = self._query, 0
        while rows and len(page) < query.limit:
            asked, rows = rows[: query.limit - len(page)], rows[query.limit - len(page) :]
            batch, left = await self._reader.read(asked, for_page=True)
            if self._has_changed():
                batch = await self._still_matching(batch)
            page, rows, dropped = page + batch, left + rows, dropped + len(asked) - len(left) - len(batch)
            check_page_size(self._reader.page_bytes, bytes_max)
            if left:
                await self._turns.give_way()
        if query.order is not None and len(page) > 1 and self._has_changed():
            page = await self._reader.sorted_batch(query.order, page)
        return page, dropped

    async def _still_matching(self, batch: Batch) -> Batch:
        matches, undecided = self._test(np.array([row for row, _ in batch], np.intp), len(batch))
        kept = set(matches.tolist())
        if len(undecided):
            undecided_rows = set(undecided.tolist())
            kept.update(
                await self._reader.matching_in(
                    self._query, [each for each in batch if each[0] in undecided_rows]
                )
            )
        return [each for each in batch if each[0] in kept]

    def _has_changed(self) -> bool:
        return self._table.changes != self._changes_before
