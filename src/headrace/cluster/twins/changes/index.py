"""Gives what each shard has committed to its journal a place in one run of offsets.

The index is itself stored as a journal, whose batches hold no changes but say which journals' entries take
their offsets. Its retention is that of the streams, and no journal drops what the index still names.
It begins with the offsets of the home shard's journal, so an upgrade keeps those.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Final, NamedTuple

import msgspec

from headrace.cluster.twins.changes.source import JournalReport
from headrace.core.gate import Gate
from headrace.core.settings import duration_ms
from headrace.core.waiting import called_back
from headrace.twins.documents import Documents
from headrace.twins.log.batches import ChangeBatch
from headrace.twins.log.config import FeedConfig
from headrace.twins.log.journal import READ_BATCHES_MAX, JournalStore
from headrace.twins.log.readers import JournalReaders
from headrace.twins.sharding import HOME

STORED_AS_SHARD: Final = -1

_KIND: Final = "change index"


class Span(NamedTuple):
    shard: int
    local: int  # its first offset in that shard's journal
    first: int  # and on the streams
    width: int


class _IndexRow(msgspec.Struct, array_like=True):
    total_bytes_before: int
    starts: list[int]  # for each shard, the first offset that no earlier row names
    spans: list[tuple[int, int, int]]  # each with a shard, its first offset there, and a width


class _Ends(msgspec.Struct):
    """The end of the index and of each shard's journal, kept even when all rows are trimmed."""

    offset: int
    total_bytes: int
    at: int
    shards: list[tuple[int, int] | None]  # an offset and its total bytes, for each that has reported


_decode_row: Final = msgspec.msgpack.Decoder(_IndexRow).decode


class ChangeIndex:
    def __init__(
        self, store: JournalStore, documents: Documents, gate: Gate, own: JournalReport, shards: int
    ) -> None:
        """`own` is the state of the home shard's journal."""
        stored = [msgspec.convert(document, _Ends) for _, _, document in documents.all(_KIND)]
        self._ends = stored[0] if stored else _Ends(own.first, 0, 0, [None] * shards)
        self.readers = JournalReaders()
        self.readers.floor = 0  # until the sinks have said what they need
        self.total_bytes = self._ends.total_bytes  # the bytes of all entries that it has ever named
        self.on_batch: list[Callable[[], None]] = []
        self._store = store
        self._documents = documents
        self._gate = gate
        self._row = self._new_row()
        self.take(HOME, own)
        self.seal()

    @property
    def first_offset(self) -> int:
        first = self._store.first_batch()
        return self._ends.offset if first is None else first.first

    @property
    def next_offset(self) -> int:
        return self._ends.offset

    def take(self, shard: int, report: JournalReport) -> None:
        """Notes new entries, which get their offsets in `seal`. After a crash, the shards report again."""
        ends, spans = self._ends, self._row.spans
        start, total_bytes = ends.shards[shard] or (report.first, report.first_total_bytes)
        if report.end > start:
            ends.shards[shard] = report.end, report.total_bytes
            ends.total_bytes += max(report.total_bytes - total_bytes, 0)
            ends.at = max(ends.at, report.at)
            if spans and spans[-1][0] == shard:
                start = spans.pop()[1]
            spans.append((shard, start, report.end - start))

    def seal(self) -> None:
        row, ends = self._row, self._ends
        if not row.spans:
            return
        first, ends.offset = ends.offset, ends.offset + sum(width for _, _, width in row.spans)
        self._store.append(
            ChangeBatch(first, ends.offset, ends.at, ends.total_bytes, msgspec.msgpack.encode(row))
        )
        self._documents.put(_KIND, "", "", msgspec.to_builtins(ends))
        self.total_bytes, self._row = ends.total_bytes, self._new_row()
        for callback in self.on_batch:
            callback()

    def trim(self, config: FeedConfig) -> None:
        older_than = (self._gate.clock.now_ms() - duration_ms(config.retention)) * 1000
        self._store.trim(self.readers.floor, older_than, self.total_bytes - config.bytes_max)

    def floors(self) -> list[int]:
        """For each shard, the first offset that it must keep."""
        first = self._store.first_batch()
        return (self._row if first is None else _decode_row(first.data)).starts

    async def bytes_before(self, offset: int) -> int:
        total_bytes = self.total_bytes
        found = await self._read(offset, 1)
        return _decode_row(found[0].data).total_bytes_before if found else total_bytes

    async def spans_from(self, offset: int, width_max: int) -> list[Span]:
        """Consecutive spans from `offset` on, with at most `width_max` offsets in all."""
        found: list[Span] = []
        for batch in await self._read(offset, READ_BATCHES_MAX):
            for shard, local, first, width in _spans(batch):
                skipped = max(offset - first, 0)
                if (taken := min(width - skipped, width_max)) > 0:
                    found.append(Span(shard, local + skipped, first + skipped, taken))
                    width_max -= taken
        return found

    async def spans_at(self, time: int) -> tuple[list[Span], int]:
        """The spans of the first row that may reach `time`, and the offset after them."""
        low, high, found = self.first_offset, self.next_offset, None
        end = high
        while low < high:
            middle = (low + high) // 2
            batches = await self._read(middle, 1)
            if not batches:
                break
            if batches[0].at < time:
                low = batches[0].end
            else:
                found, high = batches[0], min(batches[0].first, middle)
        return ([], end) if found is None else (list(_spans(found)), found.end)

    async def _read(self, offset: int, count_max: int) -> list[ChangeBatch]:
        return await called_back(partial(self._store.read, offset, count_max))

    def _new_row(self) -> _IndexRow:
        return _IndexRow(
            self._ends.total_bytes, [0 if each is None else each[0] for each in self._ends.shards], []
        )


def _spans(batch: ChangeBatch) -> Iterator[Span]:
    first = batch.first
    for shard, local, width in _decode_row(batch.data).spans:
        yield Span(shard, local, first, width)
        first += width
