"""The temporal operations on what this broker holds. Reads run off the loop, within a time limit."""

import math
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice, pairwise
from typing import Final, TypeVar

from headrace.access.principal import Verb
from headrace.twins.calls import BatchResult, Call, Write
from headrace.twins.entity_maps import EntityMap
from headrace.twins.history import edits, rows
from headrace.twins.history.answers import AnswerOptions, TemporalAnswer, answer
from headrace.twins.history.columns import concatenated
from headrace.twins.history.config import HistoryConfig
from headrace.twins.history.maintenance import Maintenance
from headrace.twins.history.points import INSTANCES_PER_ANSWER
from headrace.twins.history.reads import ThreadedReads
from headrace.twins.history.remote import NOTHING_REMOTE, RemoteHistory
from headrace.twins.history.report import SAMPLES, Report
from headrace.twins.history.report_plan import (
    ReportPlan,
    export_edges,
    limited,
    make_plan,
    read_window,
    resolution_us,
    sources_of,
)
from headrace.twins.history.rights import EntityIdFinder, HistoryTest, history_test
from headrace.twins.history.rows import ReportTable
from headrace.twins.history.scan import SERIES_PER_PREFETCH, SeriesScanner, Span
from headrace.twins.history.selection import (
    MatchedEntity,
    find,
    find_one,
    named_ids,
    range_of,
    selected,
    take_series,
)
from headrace.twins.history.store import EntityHistory, HistoryReader, HistoryStore
from headrace.twins.history.window import TemporalQuery
from headrace.twins.history.writes import TemporalWrite, TemporalWriter
from headrace.twins.log.journal import TwinJournal
from headrace.twins.model.errors import ResourceNotFound, TooManyResults
from headrace.twins.query.entity_query import EntityQuery, Selector

T = TypeVar("T")

INSTANCES_PER_COPY_MAX: Final = 2_000_000
EXPORT_ROWS_PER_TABLE: Final = 300_000

_ENTITIES_PER_STEP: Final = 512


class History:
    def __init__(
        self,
        config: HistoryConfig,
        timeout_s: float,
        store: HistoryStore,
        journal: TwinJournal,
        maintenance: Maintenance,
        entities: EntityIdFinder | None = None,
    ) -> None:
        """`entities` says which scopes an entity is in, for users whose rights go by scope."""
        self.entities = entities
        self._instances_per_page = config.instances_per_page
        self._maintenance = maintenance
        self._reads = ThreadedReads(store, maintenance.read_snapshot, timeout_s)
        self._writer = TemporalWriter(self._reads, maintenance, journal, self._test)

    async def write(self, call: Call, write: TemporalWrite) -> BatchResult:
        result = BatchResult()
        if await self._writer.apply(call, write):
            result.created.append(write.entity_id)
        result.success.append(write.entity_id)
        return result

    async def end_attribute(self, call: Call, write: Write) -> bool:
        return await self._writer.end_attribute(call, write)

    async def has_record(self, call: Call, entity_id: str) -> bool:
        return await self._writer.find(call.namespace, entity_id) is not None

    async def retrieve(
        self,
        call: Call,
        entity_id: str,
        window: TemporalQuery,
        shape: AnswerOptions,
        remote: RemoteHistory = NOTHING_REMOTE,
    ) -> TemporalAnswer:
        """Clause 5.7.3."""
        may_read = await self._test(call, "read", [Selector(ids=[entity_id])])

        def read(scanner: SeriesScanner) -> TemporalAnswer:
            found = find_one(scanner, entity_id, window, remote)
            if found is None:
                raise ResourceNotFound(f"there is no history of {entity_id}")
            if not may_read(entity_id, found.record.types):
                raise call.refusal("read")
            names = shape.projection.attrs
            if names and not any(name in found.series for name in names):
                raise ResourceNotFound(f"the history of {entity_id} has none of the attributes in attrs")
            result = answer([found], window, shape, self._instances_per_page, remote.cuts)
            if not result.documents[0]:
                raise ResourceNotFound(f"pick and omit leave nothing of the history of {entity_id}")
            return result

        return await self._reads.run(call.namespace, [entity_id], read)

    async def query(
        self,
        call: Call,
        query: EntityQuery,
        window: TemporalQuery,
        shape: AnswerOptions,
        remote: RemoteHistory = NOTHING_REMOTE,
    ) -> TemporalAnswer:
        """Clause 5.7.4. Entities come in the order of their ids."""
        datasets, visible = shape.projection.dataset_ids, await self._visible(call, query)

        def read(scanner: SeriesScanner) -> TemporalAnswer:
            matches = find(scanner, visible, window, remote, shape.descending)
            if call.entity_map is not None:
                listed = call.entity_map.sources
                matches = (found for found in matches if found.record.id in listed)
            if datasets is not None:
                matches = (found for found in matches if found.has_instances(query.attrs, datasets))
            skipped, before, matches = _skip(matches, query, shape)
            page = list(islice(matches, query.limit))
            following = next(matches, None)
            rest = 0 if following is None else 1 + (sum(1 for _ in matches) if query.count else 0)
            result = answer(page, window, shape, self._instances_per_page, remote.cuts)
            result.documents = [document for document in result.documents if document]
            result.more, result.total = rest > 0, skipped + len(page) + rest if query.count else None
            result.previous_id, result.next_id = before, None if following is None else following.record.id
            return result

        return await self._reads.run(call.namespace, named_ids(query.selectors), read)

    async def fill_map(
        self, call: Call, query: EntityQuery, window: TemporalQuery, entity_map: EntityMap
    ) -> None:
        ids = await self.read_matches(call, query, window, lambda found: [each.record.id for each in found])
        entity_map.add(ids)

    async def rows(
        self,
        call: Call,
        query: EntityQuery,
        window: TemporalQuery,
        report: Report,
        use: Callable[[ReportTable], T],
    ) -> T:
        """Within the limits of one answer. `use` runs in the read's thread."""

        def read(matches: Iterator[MatchedEntity]) -> T:
            sources = limited(sources_of(matches, query.attrs, window))
            plan = make_plan(sources, window, report)
            return use(rows.table(plan, sources, plan.span, INSTANCES_PER_ANSWER))

        return await self.read_matches(call, query, read_window(window, report), read)

    async def export(
        self, call: Call, query: EntityQuery, window: TemporalQuery, report: Report = SAMPLES
    ) -> AsyncGenerator[ReportTable, None]:
        """Any number of rows, after a first table that has only the plan. Each is one short read.

        Series that are not put side by side or combined are taken about a thousand at a time.
        """
        visible, is_together = await self._visible(call, query), report.is_wide or report.combine is not None

        def plan(scanner: SeriesScanner, after: str) -> tuple[ReportPlan, list[int], int]:
            matches = find(scanner, visible, read_window(window, report), after=after)
            if is_together:
                sources = limited(sources_of(matches, query.attrs, window))
            else:
                group = take_series(matches, query.attrs, SERIES_PER_PREFETCH)
                sources = list(sources_of(group, query.attrs, window))
            made = make_plan(sources, window, report)
            every = () if after else sources_of(selected(scanner, visible, window), query.attrs, window)
            widest = resolution_us(every, (window.start, window.end))
            return made, export_edges(sources, made, EXPORT_ROWS_PER_TABLE), widest

        def read(scanner: SeriesScanner, made: ReportPlan, span: Span) -> ReportTable:
            chosen = replace(visible, selectors=[Selector(ids=[each.entity for each in made.labels])])
            part = read_window(replace(window, start=span[0], end=span[1]), report)
            sources = list(sources_of(selected(scanner, chosen, part), query.attrs, window))
            scanner.prefetch([each.series for each in sources], range_of(part))
            return rows.table(made, sources, span)

        after, named = "", named_ids(query.selectors)
        while True:
            made, edges, widest = await self._reads.run(
                call.namespace, named, partial(plan, after=after), math.inf
            )
            if not after:
                yield rows.table(made, [], made.span)._replace(resolution_us=widest)
            ids = {each.entity for each in made.labels}
            for span in pairwise(edges if made.labels else ()):
                yield await self._reads.run(
                    call.namespace, ids, partial(read, made=made, span=span), math.inf
                )
            if is_together or not made.labels:
                return
            after = made.labels[-1].entity

    async def copy(self, call: Call, query: EntityQuery, window: TemporalQuery, to_namespace: str) -> int:
        """Put what the query finds into a snapshot. Returns the number of entities."""
        copies = await self.read_matches(call, query, window, lambda found: _copies(found, query))
        for start in range(0, len(copies), _ENTITIES_PER_STEP):
            some = copies[start : start + _ENTITIES_PER_STEP]
            await self._maintenance.edit(partial(edits.add_copies, namespace=to_namespace, copies=some))
        return len(copies)

    async def drop_namespace(self, namespace: str) -> None:
        def find_some(reader: HistoryReader) -> list[tuple[str, EntityHistory]]:
            return [
                each
                for each in reader.entities_after(namespace, "", _ENTITIES_PER_STEP)
                if each[0] == namespace
            ]

        while await self._maintenance.delete(find_some) == _ENTITIES_PER_STEP:
            pass

    async def _test(self, call: Call, verb: Verb, selectors: list[Selector]) -> HistoryTest:
        return await history_test(self.entities, call, verb, selectors)

    async def _visible(self, call: Call, query: EntityQuery) -> EntityQuery:
        if call.principal.unrestricted:
            return query
        may_read = await self._test(call, "read", query.selectors)
        return replace(query, visible=lambda entity: may_read(entity["id"], entity["type"]))

    async def read_matches(
        self,
        call: Call,
        query: EntityQuery,
        window: TemporalQuery,
        use: Callable[[Iterator[MatchedEntity]], T],
    ) -> T:
        """`use` runs in the read's thread, on the matches that the caller may read."""
        visible = await self._visible(call, query)
        return await self._reads.run(
            call.namespace, named_ids(query.selectors), lambda scanner: use(find(scanner, visible, window))
        )


def _skip(
    matches: Iterator[MatchedEntity], query: EntityQuery, shape: AnswerOptions
) -> tuple[int, str | None, Iterator[MatchedEntity]]:
    """How many come before the page, the id at which the page before starts, and the others."""
    skipped, offset, anchor = 0, query.offset, shape.anchor
    last_ids: deque[str] = deque(maxlen=query.limit)
    for found in matches:
        entity_id = found.record.id
        if not anchor or (entity_id <= anchor if shape.descending else entity_id >= anchor):
            if not offset:
                return skipped, next(iter(last_ids), None), chain([found], matches)
            offset -= 1
        skipped += 1
        last_ids.append(entity_id)
    return skipped, next(iter(last_ids), None), matches


def _copies(matches: Iterator[MatchedEntity], query: EntityQuery) -> list[edits.Copy]:
    copies: list[edits.Copy] = []
    count = 0
    for found in matches:
        copies.append((found.record, {}))
        for series in found.series_among(query.attrs):
            parts = []
            for part in found.newest(series):
                parts.append(part)
                if (count := count + len(part)) > INSTANCES_PER_COPY_MAX:
                    raise TooManyResults(
                        f"a snapshot's query copies at most {INSTANCES_PER_COPY_MAX} instances"
                    )
            copies[-1][1][series.name, series.dataset_id] = concatenated(parts)
    return copies
