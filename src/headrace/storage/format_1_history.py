"""Moves history of format 1 into blocks, on either store. Only upgrades use it.

An entity had a record with its series, each with a key and perhaps a tail of its newest instances. A chunk
held consecutive instances of a series, which were numbered. An instanceId was the key and the number.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Final

import msgspec
import numpy as np

from headrace.storage.format_1_journal import upgraded
from headrace.storage.history_sql import WriteMany
from headrace.storage.progress import Progress
from headrace.twins.history import compaction
from headrace.twins.history.columns import Columns, columns_of, concatenated
from headrace.twins.history.head import SIZE_MAX, Heads
from headrace.twins.history.points import ID_PREFIX
from headrace.twins.history.rewriting import Rewriter
from headrace.twins.history.store import EntityHistory, HistoryReader, Update
from headrace.twins.log.batches import DELETE_TEMPORAL, ChangeBatch, JournalNotice, entries
from headrace.twins.log.changes import Change

_CHUNKS_PER_STEP: Final = 1024
_ENTITIES_PER_STEP: Final = 2048
_SEGMENT: Final = 1  # of all pages that come from chunks and tails

_decode: Final = msgspec.msgpack.Decoder().decode


@dataclass
class Format1History:
    """The old tables, beside the new ones. In SQL, parameters are written `$1`."""

    fetch: Callable[[str, Sequence[Any]], list[Any]]
    write_many: WriteMany
    reader: HistoryReader
    apply: Callable[[Update], None]
    chunk_id: str  # the name of that column
    # The next few old records, each with its namespace, after a namespace and an id.
    records_after: Callable[[str, str, int], Iterable[tuple[str, bytes]]]
    last_moved: Callable[[], tuple[str, str]]  # the namespace and id of the last new record

    def move(self, progress: Progress) -> Iterator[None]:
        """The caller commits at each yield, and after the last drops the old tables. It
        resumes after a kill.
        """
        [(entities,)] = self.fetch("SELECT count(*) FROM format_1_entities", ())
        [(chunks,)] = self.fetch("SELECT count(*) FROM history_chunks", ())
        done = 0
        for count in itertools.chain(self._move_entities(), self._move_chunks()):
            progress.report(done := done + count, entities + chunks)
            yield
        self._move_unfolded()

    def _move_entities(self) -> Iterator[int]:
        while rows := list(self.records_after(*self.last_moved(), _ENTITIES_PER_STEP)):
            rewriter, tails = Rewriter(self.reader), []
            state = rewriter.state
            state.last_block = max(state.last_block, _SEGMENT)
            for namespace, data in rows:
                *members, _, heads = _decode(data)
                record = EntityHistory(*members)
                record.series = [(name, dataset_id, key) for name, dataset_id, key, *_ in heads]
                rewriter.update.entities[namespace, record.id] = record
                tails += [_tail(key, end, *tail) for _, _, key, end, _, tail in heads if tail]
                state.last_key = max([state.last_key, *(key for _, _, key in record.series)])
            rewriter.add(concatenated(tails), _SEGMENT)
            self.apply(rewriter.result())
            yield len(rows)

    def _move_chunks(self) -> Iterator[int]:
        sql = f"""SELECT {self.chunk_id}, series IN (SELECT series FROM history_dropped_series),
            series, first_number, count, data FROM history_chunks
            WHERE series >= $1 ORDER BY series, time_max LIMIT $2"""
        key = 0
        while rows := self.fetch(sql, (key, _CHUNKS_PER_STEP)):
            rewriter, key = Rewriter(self.reader), rows[-1][2]
            rewriter.add(
                concatenated([_chunk(*chunk) for _, is_dropped, *chunk in rows if not is_dropped]), _SEGMENT
            )
            self.apply(rewriter.result())
            self.write_many(
                f"DELETE FROM history_chunks WHERE {self.chunk_id} = $1", [row[:1] for row in rows]
            )
            yield len(rows)

    def _move_unfolded(self) -> None:
        """Moves what a killed server had only in its journal. An old series keeps its old kind of ids."""
        sql = """SELECT coalesce((SELECT folded_before FROM twin_journal_mark), 0),
            coalesce((SELECT max(next) FROM twin_journal), 0)"""
        [(start, end)] = self.fetch(sql, ())
        settled, numbering = self._progress_of_folds(start)
        heads, numbered = Heads(-1, lambda: None), []
        for offset, change in self._entries(start):
            if not isinstance(change, Change) or offset < settled[change.namespace, change.id]:
                continue
            for item in change.instances:
                series = numbering.get((change.namespace, change.id, item.name, item.dataset_id))
                if series is not None and item.is_recorded:
                    item.is_recorded, (key, numbers) = False, series
                    shape = _with_id_prefix(item.shape, key)
                    numbered.append((next(numbers), key, item.time, change.at, item.value, shape))
            change.offset = offset
            heads.add(change)
            if heads.frozen or len(numbered) >= SIZE_MAX:
                self._flush(heads, numbered)
        heads.freeze(max(start, end))
        self._flush(heads, numbered)

    def _progress_of_folds(self, start: int) -> tuple[dict[Any, int], dict[Any, tuple[int, Iterator[int]]]]:
        """For each entity in the journal, the offset before which its entries are stored or deleted.

        And for each of their series, its key and its next numbers.
        """
        settled: dict[Any, int] = {}
        for offset, entry in self._entries(start):
            is_deleted = isinstance(entry, JournalNotice) and entry.operation == DELETE_TEMPORAL
            settled[entry.namespace, entry.id] = (
                offset if is_deleted else settled.get((entry.namespace, entry.id), 0)
            )
        numbering: dict[Any, tuple[int, Iterator[int]]] = {}
        passed = "", ""
        while settled and (rows := list(self.records_after(*passed, _ENTITIES_PER_STEP))):
            for namespace, data in rows:
                entity_id, *_, folded_before, heads = _decode(data)
                if (passed := (namespace, entity_id)) in settled:
                    settled[passed] = max(settled[passed], folded_before)
                    for name, dataset_id, key, next_number, *_ in heads:
                        numbering[*passed, name, dataset_id] = key, itertools.count(next_number)
        return settled, numbering

    def _flush(self, heads: Heads, numbered: list[Any]) -> None:
        if numbered:
            rewriter = Rewriter(self.reader)
            numbers, keys, *members = zip(*numbered, strict=True)
            rewriter.add(replace(columns_of(np.array(keys), *members), ordinals=np.array(numbers)), _SEGMENT)
            self.apply(rewriter.result())
            numbered.clear()
        while heads.frozen:
            rewriter = Rewriter(self.reader)
            compaction.flush(rewriter, heads.frozen.pop(0))
            self.apply(rewriter.result())

    def _entries(self, offset: int) -> Iterator[tuple[int, Change | JournalNotice]]:
        @cache
        def source_of(number: int) -> bytes:
            return bytes(
                self.fetch("SELECT source FROM twin_journal_sources WHERE number = $1", (number,))[0][0]
            )

        sql = (
            "SELECT first, next, at, position, data FROM twin_journal WHERE next > $1 ORDER BY next LIMIT 32"
        )
        while rows := self.fetch(sql, (offset,)):
            for batch in map(ChangeBatch._make, rows):
                yield from entries(upgraded(batch, None, source_of), offset)
                offset = batch.end


def _chunk(key: int, first_number: int, count: int, data: bytes) -> Columns:
    """Each instance was the steps from the previous time and stamp, its value, and its shape's index."""
    shapes, _, _, body = _decode(data)
    time_steps, stamp_steps, values, indexes = zip(*_array(count, body), strict=True)
    shapes = [_with_id_prefix(shape, key) for shape in shapes]
    times, stamps = np.cumsum(time_steps).tolist(), np.cumsum(stamp_steps).tolist()
    columns = columns_of(np.full(count, key), times, stamps, values, [shapes[index] for index in indexes])
    return replace(columns, ordinals=np.arange(first_number, first_number + count))


def _tail(key: int, next_number: int, shape: bytes, since: int, count: int, body: bytes) -> Columns:
    """Each instance was its time less its stamp, its stamp less `since`, and its value."""
    leads, steps, values = zip(*_array(count, body), strict=True)
    stamps = np.add(steps, since)
    shapes = [_with_id_prefix(shape, key)] * count
    columns = columns_of(np.full(count, key), (stamps + leads).tolist(), stamps.tolist(), values, shapes)
    return replace(columns, ordinals=np.arange(next_number - count, next_number))


def _array(count: int, items: bytes) -> Any:
    return _decode(b"\xdc" + count.to_bytes(2) + items)


def _with_id_prefix(shape: bytes, key: int) -> bytes:
    return msgspec.json.encode(msgspec.json.decode(shape) | {ID_PREFIX: f"{key:x}"})
