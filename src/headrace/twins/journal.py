"""Every change to the twins, stored once and in order, as one batch per commit.

History and the entities' rows are folded from it afterwards, and the change streams are views of it.
Each entry has an offset, and a revision takes one for each of its instances. A batch is a list of records,
of records paired with their count of offsets where that is not 1, and of runs: readings that share one stamp.
"""

from collections.abc import Callable, Collection, Iterator
from typing import Any, Final, NamedTuple, Protocol

import msgspec

from headrace.core.gate import Gate
from headrace.twins.journal_readers import JournalReaders
from headrace.twins.records import Notice, Record, Revision, Source

# A run is flat: source number (negative for a sample older than the current value), time, value, quality.
READING_WIDTH: Final = 4
BATCH_ENTRIES_MAX: Final = 2048
# A source's number serves for this many entries, so that those of trimmed readings can be forgotten.
SOURCE_LIFE_ENTRIES: Final = 4_000_000

_BATCH_BYTES_MAX: Final = 256 << 10
_SOURCE_KEPT_ENTRIES: Final = 4 * SOURCE_LIFE_ENTRIES  # a handle renews its number only between two folds
_SOURCES_CACHED_MAX: Final = 65_536
_BATCHES_PER_READ: Final = 32

_encode_record: Final = msgspec.json.Encoder().encode
_decode_record: Final = msgspec.json.Decoder(Record).decode
_encode_batch: Final = msgspec.msgpack.Encoder().encode
_decode_batch: Final = msgspec.msgpack.Decoder().decode


class Batch(NamedTuple):
    first: int
    end: int  # the offset after its last entry
    at: int
    position: int  # the size of all batches ever written, this one included
    data: bytes


class Reading(NamedTuple):
    source: int
    late: bool
    at: int
    time: int
    value: Any  # packed, as in a chunk
    quality: str | None


class JournalStore(Protocol):
    def append(self, batch: Batch) -> None: ...

    def batch_from(self, offset: int) -> Batch | None:
        """The first batch that ends after `offset`."""

    def batches_from(self, offset: int, count_max: int) -> list[Batch]:
        """That one, and those that follow it."""

    def last_batch(self) -> Batch | None: ...

    def trim(self, before: int, older_than: int, position_max: int) -> bool:
        """Drop a few batches that end by `before` and are too old or too far back. True if more may go."""

    def folded_before(self) -> int: ...
    def set_folded_before(self, offset: int) -> None: ...
    def add_source(self, source: Source, offset: int) -> int: ...
    def sources(self, numbers: list[int]) -> dict[int, Source]: ...

    def trim_sources(self, added_before: int) -> bool:
        """Drop a few. True if more may go."""


class Journal:
    def __init__(self, store: JournalStore, gate: Gate, now: Callable[[], int]) -> None:
        self.store = store
        self.now = now
        self.readers = JournalReaders()
        self.folded_before = store.folded_before()  # what is earlier is no longer needed after a crash
        last = store.last_batch()
        self.stored_end = self.folded_before if last is None else last.end
        self.position = 0 if last is None else last.position
        self.on_batch: list[Callable[[], None]] = []  # called inside the commit that stores one
        self.namespaces: set[str] = set()  # of that batch's records
        self.run: list[object] | None = None  # readings are added to it directly
        self.run_at = 0
        self._gate = gate
        self._parts: list[object] = []
        self._closed_entries = 0  # in `_parts`, without the open run
        self._record_bytes = 0
        self._sources: dict[int, Source] = {}

    @property
    def next_offset(self) -> int:
        in_run = 0 if self.run is None else len(self.run) // READING_WIDTH
        return self.stored_end + self._closed_entries + in_run

    @property
    def first_offset(self) -> int:
        first = self.store.batch_from(0)
        return self.stored_end if first is None else first.first

    def append(self, record: Record) -> None:
        data = _encode_record(record)
        width = width_of(record)
        self._start_part()
        self._parts.append(data if width == 1 else (data, width))
        self.namespaces.add(record.namespace)
        self._closed_entries += width
        self._record_bytes += len(data)

    def announce(self, namespace: str, topic: str, operation: str, resource_id: str, document: Any) -> None:
        """Put a change on the stream `topic`, as part of the current commit."""
        self.append(Notice(namespace, self.now(), operation, topic, resource_id, document))

    def start_run(self) -> list[object]:
        self._start_part()
        run: list[object] = []
        self.run, self.run_at = run, self.now()
        self._parts.append((self.run_at, run))
        return run

    def source(self, number: int) -> Source:
        if number not in self._sources:
            self.load_sources((number,))
        return self._sources[number]

    def load_sources(self, numbers: Collection[int]) -> None:
        if len(self._sources) >= _SOURCES_CACHED_MAX:
            self._sources.clear()
        if missing := [number for number in numbers if number not in self._sources]:
            self._sources.update(self.store.sources(missing))

    def mark_folded(self, before: int) -> None:
        if before > self.folded_before:
            self.folded_before = before
            self.store.set_folded_before(before)

    def unfolded(self) -> Iterator[tuple[int, Record | Reading]]:
        offset = self.folded_before
        while batches := self.store.batches_from(offset, _BATCHES_PER_READ):
            for batch in batches:
                yield from entries(batch, offset)
                offset = batch.end

    def trim(self, age_max_us: int, bytes_max: int) -> bool:
        """One bounded step of retention. True if there is more to do."""
        needed_from = min(self.folded_before, self.readers.floor)
        if self.store.trim(needed_from, self.now() - age_max_us, self.position - bytes_max):
            return True
        return self.store.trim_sources(self.first_offset - _SOURCE_KEPT_ENTRIES)

    def _start_part(self) -> None:
        self._close_run()
        if self._closed_entries >= BATCH_ENTRIES_MAX or self._record_bytes >= _BATCH_BYTES_MAX:
            self._store_batch()
        if not self._parts:
            self._gate.before_commit(self._store_batch)

    def _close_run(self) -> None:
        if self.run is not None:
            self._closed_entries += len(self.run) // READING_WIDTH
            self.run = None

    def _store_batch(self) -> None:
        self._close_run()
        data = _encode_batch(self._parts)
        first = self.stored_end
        self.stored_end += self._closed_entries
        self.position += len(data)
        self._parts = []
        self._closed_entries = self._record_bytes = 0
        self.store.append(Batch(first, self.stored_end, self.now(), self.position, data))
        for callback in self.on_batch:
            callback()
        self.namespaces.clear()


def width_of(record: Record) -> int:
    """How many offsets it takes."""
    width = 0
    if isinstance(record, Revision):
        for instances in record.attrs.values():
            width += len(instances)
    return width or 1


def entries(batch: Batch, start: int, with_readings: bool = True) -> Iterator[tuple[int, Record | Reading]]:
    """Those of the batch that reach the offset `start`, each with its first offset, which may be earlier."""
    offset = batch.first
    for part in _decode_batch(batch.data):
        data = part if isinstance(part, bytes) else part[0]
        if isinstance(data, bytes):
            width = 1 if isinstance(part, bytes) else int(part[1])
            if offset + width > start:
                yield offset, _decode_record(data)
            offset += width
            continue
        at, run = part
        first = max(start - offset, 0) * READING_WIDTH if with_readings else len(run)
        for index in range(first, len(run), READING_WIDTH):
            number = run[index]
            reading = Reading(abs(number), number < 0, at, run[index + 1], run[index + 2], run[index + 3])
            yield offset + index // READING_WIDTH, reading
        offset += len(run) // READING_WIDTH
