"""The temporal operations on what this broker holds. Reads run off the loop, within a time limit."""

import asyncio
import time
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Final, TypeVar
from weakref import WeakValueDictionary

import msgspec

from headrace.core.gate import Gate
from headrace.core.settings import duration_ms
from headrace.core.waiting import on_disk
from headrace.twins.calls import BatchResult, Call, Write
from headrace.twins.config import TwinsConfig
from headrace.twins.entity_maps import EntityMap
from headrace.twins.entity_query import EntityQuery, Selector
from headrace.twins.errors import ResourceNotFound, TooManyResults, out_of_time
from headrace.twins.history.answers import Answer, Shape, answer
from headrace.twins.history.chunks import Chunk
from headrace.twins.history.evolution import Evolution, HistoryReader, HistoryStore, SeriesName
from headrace.twins.history.recorder import Recorder
from headrace.twins.history.remote import NOTHING_REMOTE, Remote
from headrace.twins.history.rows import Table, table
from headrace.twins.history.scan import Scanner
from headrace.twins.history.selection import Found, find, find_one
from headrace.twins.history.window import TemporalQuery
from headrace.twins.history.writes import UPSERT, TemporalWrite, Writer
from headrace.twins.log.journal import Journal
from headrace.twins.times import parse_instant
from headrace.twins.write.operations import visible_to

T = TypeVar("T")

INSTANCES_PER_COPY_MAX: Final = 2_000_000

_CHUNKS_PER_TURN: Final = 128

_Copy = tuple[Evolution, dict[SeriesName, list[Chunk]]]


class History:
    def __init__(
        self, config: TwinsConfig, store: HistoryStore, journal: Journal, recorder: Recorder, gate: Gate
    ) -> None:
        self._instances_per_page = config.history.instances_per_page
        self._timeout_s = duration_ms(config.query_timeout) / 1000
        self.writer = Writer(store, journal, recorder.backlog, recorder.retention)
        self._store = store
        self._journal = journal
        self._backlog = recorder.backlog
        self._retention = recorder.retention
        self._gate = gate
        self._writing: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()

    async def end_attribute(self, call: Call, write: Write) -> bool:
        return self.writer.end_attribute(call, write)

    def counters(self) -> Mapping[str, int]:
        journal, backlog = self._journal, self._backlog
        return {
            "changes": journal.next_offset,
            "changesNotFolded": journal.next_offset - backlog.folded_before,
            "seriesNotFolded": backlog.tracks,
            "instancesFolded": backlog.placer.instances,
        }

    async def write(self, call: Call, write: TemporalWrite) -> BatchResult:
        result = BatchResult()
        # One at a time, or two equal upserts would each miss what the other adds.
        async with self._writing.setdefault((call.namespace, write.entity_id), asyncio.Lock()):
            if self.writer.apply(call, write, await self._superseded(call, write)):
                result.created.append(write.entity_id)
        result.success.append(write.entity_id)
        return result

    async def retrieve(
        self, call: Call, entity_id: str, window: TemporalQuery, shape: Shape, remote: Remote = NOTHING_REMOTE
    ) -> Answer:
        """Clause 5.7.3."""

        def read(scanner: Scanner) -> Answer:
            found = find_one(scanner, call.namespace, entity_id, window, remote)
            if found is None:
                raise ResourceNotFound(f"there is no history of {entity_id}")
            call.require("read", found.evolution.types)
            names = shape.projection.attrs
            if names and not any(name in found.series for name in names):
                raise ResourceNotFound(f"the history of {entity_id} has none of the attributes in attrs")
            result = answer([found], window, shape, self._instances_per_page, remote.cuts)
            if not result.documents[0]:
                raise ResourceNotFound(f"pick and omit leave nothing of the history of {entity_id}")
            return result

        return await self._read(call, EntityQuery([Selector(ids=[entity_id])]), read)

    async def query(
        self,
        call: Call,
        query: EntityQuery,
        window: TemporalQuery,
        shape: Shape,
        remote: Remote = NOTHING_REMOTE,
    ) -> Answer:
        """Clause 5.7.4. Entities come in the order of their ids."""
        datasets = shape.projection.dataset_ids

        def read(scanner: Scanner) -> Answer:
            matches = find(scanner, call.namespace, visible_to(call, query), window, remote, shape.descending)
            if call.entity_map is not None:
                listed = call.entity_map.sources
                matches = (found for found in matches if found.evolution.id in listed)
            if datasets is not None:
                matches = (found for found in matches if found.has_instances(query.attrs, datasets))
            skipped = sum(1 for _ in islice(matches, query.offset))
            page = list(islice(matches, query.limit))
            rest = sum(1 for _ in islice(matches, None if query.count else 1))
            result = answer(page, window, shape, self._instances_per_page, remote.cuts)
            result.documents = [document for document in result.documents if document]
            result.more, result.total = rest > 0, skipped + len(page) + rest if query.count else None
            return result

        return await self._read(call, query, read)

    async def fill_map(
        self, call: Call, query: EntityQuery, window: TemporalQuery, entity_map: EntityMap
    ) -> None:
        ids = await self._read_matches(
            call, query, window, lambda _, found: [each.evolution.id for each in found]
        )
        entity_map.add(ids)

    async def rows(self, call: Call, query: EntityQuery, window: TemporalQuery, points: int | None) -> Table:
        """For dashboards: a row for each instance or, given a period or `points`, for each bucket."""
        return await self._read_matches(
            call, query, window, lambda scanner, found: table(scanner, found, query.attrs, window, points)
        )

    async def copy(self, call: Call, query: EntityQuery, window: TemporalQuery, to_namespace: str) -> int:
        """Put what the query finds into a snapshot. Returns the number of entities."""
        copies = await self._read_matches(call, query, window, lambda _, found: _copies(found, query))
        written = 0
        for original, series in copies:
            evolution = self._store.evolution(to_namespace, original.id) or msgspec.structs.replace(
                original, series=[], folded_before=0
            )
            # A series that an earlier query of the snapshot took is not taken again.
            taken = {(head.name, head.dataset_id) for head in evolution.series}
            written += 1 + self._backlog.placer.place(
                evolution, {key: series[key] for key in series if key not in taken}
            )
            self._store.put_evolution(to_namespace, evolution)
            if written >= _CHUNKS_PER_TURN:
                written = 0
                await on_disk(self._gate)
        return len(copies)

    async def drop_namespace(self, namespace: str) -> None:
        await self._fold(namespace, EntityQuery())
        while True:
            found = self._store.evolutions_after(namespace, "", _CHUNKS_PER_TURN)
            evolutions = [evolution for found_in, evolution in found if found_in == namespace]
            if not evolutions:
                return
            for evolution in evolutions:
                self._retention.delete(namespace, evolution)
            await on_disk(self._gate)

    async def _superseded(self, call: Call, write: TemporalWrite) -> dict[int, set[int]]:
        """By series, the instances whose dataset and `observedAt` an upsert sends again (4.5.5.3)."""
        evolution = (
            self._retention.find(call.namespace, write.entity_id) if write.operation == UPSERT else None
        )
        if evolution is None:
            return {}
        sent: dict[SeriesName, set[int]] = {}
        for name, instances in write.fragment["attrs"].items():
            for instance in instances:
                if "observedAt" in instance:
                    times = sent.setdefault((name, instance.get("datasetId")), set())
                    times.add(parse_instant(instance["observedAt"]))

        def read(scanner: Scanner) -> dict[int, set[int]]:
            found: dict[int, set[int]] = {}
            for head in evolution.series:
                if times := sent.get((head.name, head.dataset_id)):
                    batches = scanner.batches([head], "observedAt", [(min(times), max(times) + 1)], False, [])
                    found[head.key] = {point[2] for batch in batches for point in batch if point[0] in times}
            return found

        return await self._read(call, EntityQuery([Selector(ids=[write.entity_id])]), read) if sent else {}

    async def _read_matches(
        self,
        call: Call,
        query: EntityQuery,
        window: TemporalQuery,
        use: Callable[[Scanner, Iterator[Found]], T],
    ) -> T:
        visible = visible_to(call, query)
        return await self._read(
            call, query, lambda scanner: use(scanner, find(scanner, call.namespace, visible, window))
        )

    async def _read(self, call: Call, query: EntityQuery, read: Callable[[Scanner], T]) -> T:
        await self._fold(call.namespace, query)
        limit_s = self._timeout_s
        now, oldest, deadline = self._journal.now(), self._retention.oldest(), time.monotonic() + limit_s

        def scan(reader: HistoryReader) -> T:
            return read(Scanner(reader, now, oldest, deadline))

        try:
            return await self._store.read(scan, limit_s)
        except TimeoutError:
            raise out_of_time(limit_s) from None

    async def _fold(self, namespace: str, query: EntityQuery) -> None:
        """So that the read sees all that was added before it."""
        selectors = query.selectors
        if selectors and all(selector.ids for selector in selectors):
            keys = [(namespace, entity_id) for selector in selectors for entity_id in selector.ids]
        else:
            keys = self._backlog.keys(namespace)
        work = 0
        for key in keys:
            work += self._backlog.fold(key)
            if work >= _CHUNKS_PER_TURN:
                work = 0
                await asyncio.sleep(0)


def _copies(matches: Iterator[Found], query: EntityQuery) -> list[_Copy]:
    copies: list[_Copy] = []
    count = 0
    for found in matches:
        series = {}
        for head in found.heads(query.attrs):
            chunks = [Chunk()]
            for batch in found.newest(head):
                count += len(batch)
                if count > INSTANCES_PER_COPY_MAX:
                    raise TooManyResults(
                        f"a snapshot's query copies at most {INSTANCES_PER_COPY_MAX} instances"
                    )
                for _, _, _, value, shape, time_us, stamp in batch:
                    is_full = chunks[-1].add(time_us, stamp, value, msgspec.json.encode(shape))
                    chunks[-1].stamp_max = max(chunks[-1].stamp_max, shape.get("modifiedAt", stamp))
                    if is_full:
                        chunks.append(Chunk())
            series[head.name, head.dataset_id] = chunks
        copies.append((found.evolution, series))
    return copies
