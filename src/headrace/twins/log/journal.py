"""Every change to the twins, stored once and in order, as one batch per commit.

The entities' rows and history are written from memory later, and the change streams are views of it.
"""

from collections.abc import Callable
from typing import Any, Final, Protocol

from headrace.core.gate import Gate
from headrace.core.reading import clock_time_us
from headrace.core.waiting import called_back
from headrace.twins.log.batches import ChangeBatch, ChangeBatchEncoder, JournalNotice
from headrace.twins.log.changes import CREATED, READING, UPDATED, Change
from headrace.twins.log.readers import JournalReaders

READ_BATCHES_MAX: Final = 64
READ_BYTES: Final = 128 << 10  # a read stops at the batch that passes this

_BATCH_ENTRIES_MAX: Final = 2048
_BATCH_BYTES_MAX: Final = 256 << 10
# Timestamps continue from the last run's, unless those are so far ahead that its clock was wrong.
_STAMPS_AHEAD_MAX_US: Final = 3_600_000_000


class JournalStore(Protocol):
    def append(self, batch: ChangeBatch) -> None: ...

    def replace(self, batch: ChangeBatch) -> None:
        """Replaces the data of the stored batch with the same offsets, unless it has been trimmed."""

    def read(self, offset: int, count_max: int, done: Callable[[list[ChangeBatch]], None]) -> None:
        """Hands `done`, at once or later, the first batch that ends after `offset` and some that follow."""

    def first_batch(self) -> ChangeBatch | None: ...
    def last_batch(self) -> ChangeBatch | None: ...

    def trim(self, before: int, older_than: int, total_bytes_max: int) -> bool:
        """Drops a few batches that end by `before` and exceed the age or the size limit.

        Returns True if there may be more to drop.
        """

    def flushed_before(self) -> int: ...
    def set_flushed_before(self, offset: int) -> None: ...


class TwinJournal:
    def __init__(self, store: JournalStore, gate: Gate) -> None:
        self.store = store
        self.flushed_before = store.flushed_before()  # earlier entries are in the entities' rows
        last = store.last_batch()
        self.stored_end = self.flushed_before if last is None else last.end  # the next batch's first offset
        self.total_bytes = 0 if last is None else last.total_bytes  # the bytes of all batches ever written
        self.on_batch: list[Callable[[], None]] = []  # called inside the commit that stores one
        self.namespaces: set[str] = set()  # of that batch's entries
        self.has_requests = False  # whether it has entries other than readings
        self.readers = JournalReaders()
        self._gate = gate
        self._clock = gate.clock
        self._batch = ChangeBatchEncoder()
        self._stamp = self._appended_at = 0
        if last is not None and last.at < gate.clock.now_ms() * 1000 + _STAMPS_AHEAD_MAX_US:
            self._stamp = last.at + 1

    @property
    def next_offset(self) -> int:
        return self.stored_end + self._batch.width

    @property
    def first_offset(self) -> int:
        first = self.store.first_batch()
        return self.stored_end if first is None else first.first

    def now(self) -> int:
        """The time in microseconds, strictly increasing."""
        self._stamp = max(self._stamp + 1, clock_time_us(self._clock.now_ms()))
        return self._stamp

    def shared_stamp(self) -> int:
        """A timestamp that the readings of one batch may share, so that their history compresses better."""
        now = clock_time_us(self._clock.now_ms())
        if now > self._stamp or self._batch.width == 0 or self._is_full():
            self._stamp = max(self._stamp + 1, now)
        return self._stamp

    def append(self, change: Change) -> None:
        """Adds the change to the current commit, and sets its offset."""
        self._prepare_append(change.at)
        change.offset = self.next_offset
        if change.effect == CREATED and change.operation == READING:
            # The change streams show the creation of an empty twin, and then each reading as an update.
            self._batch.add_change(
                Change(change.namespace, change.id, change.types, READING, CREATED, change.at)
            )
            instances = change.instances
            change = Change(change.namespace, change.id, change.types, READING, UPDATED, change.at)
            change.instances = instances
        self._batch.add_change(change)

    def announce(self, namespace: str, topic: str, operation: str, resource_id: str, document: Any) -> None:
        """Put a change on the stream `topic`, as part of the current commit."""
        at = self.now()
        self._prepare_append(at)
        self._batch.add_notice(JournalNotice(namespace, at, operation, topic, resource_id, document))

    def mark_flushed(self, before: int) -> None:
        if before > self.flushed_before:
            self.flushed_before = before
            self.store.set_flushed_before(before)

    async def read(self, offset: int, count_max: int = READ_BATCHES_MAX) -> list[ChangeBatch]:
        return await called_back(lambda done: self.store.read(offset, count_max, done))

    async def bytes_before(self, offset: int) -> int:
        """The size of all that was written before the batch that holds this offset."""
        total_bytes = self.total_bytes
        found = await self.read(offset, 1)
        return found[0].total_bytes - len(found[0].data) if found else total_bytes

    def trim(self, needed_from: int, age_max_us: int, bytes_max: int) -> bool:
        """One bounded step of retention. True if there is more to do."""
        before = min(needed_from, self.flushed_before, self.readers.floor)
        return self.store.trim(before, self.now() - age_max_us, self.total_bytes - bytes_max)

    def _is_full(self) -> bool:
        return self._batch.width >= _BATCH_ENTRIES_MAX or self._batch.size >= _BATCH_BYTES_MAX

    def _prepare_append(self, at: int) -> None:
        if at != self._appended_at and self._is_full():
            self._store_batch()
        self._appended_at = at
        if self._batch.width == 0:
            self._gate.before_commit(self._store_batch)
            self.readers.slow_writer()

    def _store_batch(self) -> None:
        batch = self._batch
        if batch.width == 0:
            return
        data, first = batch.encode(), self.stored_end
        self._batch = ChangeBatchEncoder()
        self.stored_end += batch.width
        self.total_bytes += len(data)
        self.store.append(ChangeBatch(first, self.stored_end, self._stamp, self.total_bytes, data))
        self.namespaces, self.has_requests = batch.namespaces, batch.has_requests
        for callback in self.on_batch:
            callback()
