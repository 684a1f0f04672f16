"""The waiting messages of one priority, in order, with only the front in memory.

From front to back they are in `_returned` (requeued), `_head`, the pages on disk from `_paged_from` on, and
`_overflow`, which a later commit adds to those pages. Memory does not grow with the backlog.
"""

import heapq
from collections import deque
from collections.abc import Callable
from typing import Final

from headrace.broker.persistence.journal import NEVER, JournalBatch, LogSummary, MessagePage
from headrace.broker.queues.entry import GONE, Entry, PageState
from headrace.broker.queues.paging import PAGE_BYTES, read_entries, write_pages, write_states
from headrace.broker.runtime import Runtime

# How much of its front a queue keeps in memory, with consumers and without. Each entry adds `_ENTRY_BYTES`.
BUSY_HEAD_BYTES: Final = 2 << 20
IDLE_HEAD_BYTES: Final = 8 << 10
_ENTRY_BYTES: Final = 256
_READ_BYTES: Final = 256 << 10
_READ_DUE_BYTES: Final = 32 << 10


class BacklogTotals:
    """What waits in all the levels of a queue."""

    def __init__(self) -> None:
        self.count = 0
        self.size = 0
        self.head_bytes_max = IDLE_HEAD_BYTES  # for each level


class PriorityLevel:
    def __init__(
        self, runtime: Runtime, log: int, priority: int, totals: BacklogTotals, on_loaded: Callable[[], None]
    ) -> None:
        self.priority = priority
        self.count = 0
        self._runtime = runtime
        self._log = log
        self._totals = totals
        self._on_loaded = on_loaded
        self._next_offset = 0
        self._returned: list[tuple[int, Entry]] = []
        self._head: deque[Entry] = deque()
        self._head_bytes = 0
        self._memory_due_ms = NEVER
        self._paged_from = 0
        self._paged_count = 0
        self._paged_size = 0
        self._paged_due_ms = NEVER
        self._overflow: list[Entry] = []
        self._gathered_bytes = 0  # what `_overflow` has gained since it last asked for a commit
        self._unwritten: list[Entry] = []
        self._revised: dict[int, PageState] = {}
        self._write_due = False
        self._reading = False
        self._asking = False
        self._purges = 0
        self._has_pages = False
        self._closed = False

    @property
    def due_ms(self) -> int:
        """No message expires before this."""
        return self._memory_due_ms if self._reading else min(self._memory_due_ms, self._paged_due_ms)

    def is_reading(self) -> bool:
        return self._reading

    def restore(self, summary: LogSummary) -> None:
        self._next_offset = summary.last_page + (1 << 16)  # past any page's length
        self._has_pages = True
        self._paged_count = summary.count
        self._paged_size = summary.size
        self._paged_due_ms = summary.due_ms
        self._count(summary.count, summary.size)

    def append(self, entry: Entry) -> None:
        entry.offset = self._next_offset
        entry.priority = self.priority
        self._next_offset += 1
        entry.message.note_holder()
        self._count(1, len(entry.message.body))
        if entry.expires_ms < self._memory_due_ms:
            self._memory_due_ms = entry.expires_ms
        if self._paged_count or self._overflow or not self._fits_in_head(entry):
            self._join_overflow(entry)
        else:
            self._join_head(entry)
            if entry.is_persistent:
                self._runtime.will_write(entry.message.weight())

    def take(self, taker: object) -> Entry | None:
        """The first waiting entry, which stays stored until it is settled.

        None while a page is being read.
        """
        entry = self._take_returned(taker) if self._returned else None
        if entry is None:
            if not self._head:
                self._refill(1)
                if not self._head:
                    return None
            entry = self._head.popleft()
            self._head_bytes -= entry.message.weight() + _ENTRY_BYTES
        self._count(-1, -len(entry.message.body))
        return entry

    def give_back(self, entry: Entry) -> Entry:
        again = entry.successor()
        if again.is_persistent and again.page is None:
            self._unwritten[again.slot] = again
        heapq.heappush(self._returned, (again.offset, again))
        self._memory_due_ms = min(self._memory_due_ms, again.expires_ms)
        self._count(1, len(again.message.body))
        return again

    def save(self, entry: Entry) -> None:
        """Store an entry's delivery count and tag."""
        page = entry.page
        if page is not None:
            page.states[entry.slot] = entry.state()
            self._revise(page)

    def settle(self, entry: Entry) -> None:
        entry.settled = True
        page = entry.page
        if page is not None:
            page.states[entry.slot] = GONE
            page.count -= 1
            page.size -= len(entry.message.body)
            self._revise(page)

    def peek(self, count: int) -> list[Entry]:
        if len(self._head) < count and self._head_bytes < BUSY_HEAD_BYTES:
            self._refill(count)
        return ([entry for _, entry in sorted(self._returned)] + list(self._head))[:count]

    def expire(
        self,
        now_ms: int,
        choose: Callable[[list[Entry]], list[Entry]],
        expired: Callable[[list[Entry]], None],
    ) -> None:
        """Settles the due entries that `choose` picks, and passes them to `expired`. The others stay due."""
        if self._paged_due_ms > now_ms or self._reading:
            expired(self._expire_chosen(now_ms, [], choose))
            return
        revised = dict(self._revised)
        purges = self._purges

        def done(pages: list[MessagePage], next_due_ms: int) -> None:
            self._reading = False
            paged: list[list[Entry]] = []
            if purges == self._purges:
                self._paged_due_ms = min(self._paged_due_ms, next_due_ms)
                reader = self._runtime.row_reader
                paged = [read_entries(page, revised.get(page.first), self.priority, reader) for page in pages]
            # Entries in memory also expire only now. Had they been settled before the read, a commit in
            # between would have removed them without their dead letters.
            expired(self._expire_chosen(now_ms, paged, choose))

        self._reading = True
        self._paged_due_ms = NEVER
        self._runtime.journal.read_due(self._log, self._paged_from, now_ms, _READ_DUE_BYTES, done)

    def purge(self) -> None:
        """Drop all that waits. Entries that consumers hold stay."""
        for entry in [*(entry for _, entry in self._returned), *self._head, *self._overflow]:
            self._count(-1, -len(entry.message.body))
            self.settle(entry)
        self._returned = []
        self._head.clear()
        self._overflow = []
        self._head_bytes = 0
        if self._paged_count:
            self._runtime.journal_writer.remove_pages(self._log, self._paged_from, self._next_offset)
            self._count(-self._paged_count, -self._paged_size)
        self._paged_count = self._paged_size = 0
        self._memory_due_ms = self._paged_due_ms = NEVER
        self._purges += 1

    def delete(self) -> None:
        self.purge()
        self._closed = True
        if self._has_pages:
            self._runtime.journal_writer.remove_pages(self._log, 0, NEVER)

    def _count(self, count: int, size: int) -> None:
        self.count += count
        self._totals.count += count
        self._totals.size += size

    def _fits_in_head(self, entry: Entry) -> bool:
        """A large message does not stay in memory for a queue that nobody consumes."""
        bytes_max = self._totals.head_bytes_max
        is_too_large = (
            bytes_max == IDLE_HEAD_BYTES and entry.is_persistent and entry.message.weight() > bytes_max
        )
        return self._head_bytes <= bytes_max and not is_too_large

    def _join_head(self, entry: Entry) -> None:
        self._head.append(entry)
        self._head_bytes += entry.message.weight() + _ENTRY_BYTES
        if entry.is_persistent and entry.page is None:
            entry.slot = len(self._unwritten)
            self._unwritten.append(entry)
            self._write_soon()

    def _join_overflow(self, entry: Entry) -> None:
        """Writes transient entries a page at a time, or a stalled consumer would cost each publish a sync."""
        self._overflow.append(entry)
        self._gathered_bytes += entry.message.weight() + _ENTRY_BYTES
        # One that can expire is paged out at once, so that it cannot expire ahead of the pages.
        can_wait = not entry.is_persistent and entry.expires_ms == NEVER
        if not can_wait or self._gathered_bytes >= min(PAGE_BYTES, self._totals.head_bytes_max):
            self._runtime.will_write(self._gathered_bytes)
            self._gathered_bytes = 0
            self._write_soon()

    def _take_returned(self, taker: object) -> Entry | None:
        passed: list[tuple[int, Entry]] = []
        found: Entry | None = None
        while self._returned and found is None:
            pair = heapq.heappop(self._returned)
            if taker is not None and pair[1].avoid is taker:
                passed.append(pair)
            else:
                found = pair[1]
        for pair in passed:
            heapq.heappush(self._returned, pair)
        return found

    def _refill(self, count: int) -> None:
        self._asking = True
        while self._paged_count and len(self._head) < count and not self._reading:
            if self._head_bytes >= BUSY_HEAD_BYTES:
                break
            self._read_pages()
        self._asking = False
        if self._overflow and not self._paged_count:
            overflow, self._overflow = self._overflow, []
            for entry in overflow:
                self._join_head(entry)

    def _read_pages(self) -> None:
        revised = dict(self._revised)
        purges = self._purges

        def done(pages: list[MessagePage]) -> None:
            self._reading = False
            if purges == self._purges:
                self._load(pages, revised)
            if not self._asking:
                self._on_loaded()

        self._reading = True
        bytes_max = min(_READ_BYTES, self._totals.head_bytes_max)
        self._runtime.journal.read(self._log, self._paged_from, bytes_max, done)

    def _load(self, pages: list[MessagePage], revised: dict[int, PageState]) -> None:
        if not pages:
            raise RuntimeError(f"log {self._log} lacks {self._paged_count} messages; the store is damaged")
        retracer = self._runtime.retracer
        for page in pages:
            self._paged_from = page.first + 1
            for entry in read_entries(page, revised.get(page.first), self.priority, self._runtime.row_reader):
                self._paged_count -= 1
                self._paged_size -= len(entry.message.body)
                self._memory_due_ms = min(self._memory_due_ms, entry.expires_ms)
                self._join_head(entry)
                if retracer is not None:
                    retracer(entry.message)
        if not self._paged_count:
            self._paged_due_ms = NEVER

    def _expire_chosen(
        self, now_ms: int, paged: list[list[Entry]], choose: Callable[[list[Entry]], list[Entry]]
    ) -> list[Entry]:
        """`paged` holds the entries of pages that were read only to expire them, and stay on disk."""
        in_memory: list[Entry] = []
        if self._memory_due_ms <= now_ms:
            in_memory = [*(entry for _, entry in self._returned), *self._head, *self._overflow]
        chosen = choose(
            [entry for entries in [in_memory, *paged] for entry in entries if entry.expires_ms <= now_ms]
        )
        for entry in chosen:
            self._count(-1, -len(entry.message.body))
            self.settle(entry)
        if self._memory_due_ms <= now_ms:
            self._memory_due_ms = _earliest_expiry(in_memory)
            self._drop_settled()
        for entries in paged:
            self._note_expired_in_page(entries)
        return chosen

    def _drop_settled(self) -> None:
        self._returned = sorted([pair for pair in self._returned if not pair[1].settled])
        self._head = deque([entry for entry in self._head if not entry.settled])
        self._head_bytes = sum([entry.message.weight() + _ENTRY_BYTES for entry in self._head])
        self._overflow = [entry for entry in self._overflow if not entry.settled]

    def _note_expired_in_page(self, entries: list[Entry]) -> None:
        for entry in entries:
            if entry.settled:
                self._paged_count -= 1
                self._paged_size -= len(entry.message.body)
        page = entries[0].page if entries else None
        if page is not None:
            page.due_ms = _earliest_expiry(entries)
            self._paged_due_ms = min(self._paged_due_ms, page.due_ms)
            self._revise(page)

    def _revise(self, page: PageState) -> None:
        self._revised[page.first] = page
        self._write_soon()

    def _write_soon(self) -> None:
        if not self._write_due:
            self._write_due = True
            self._runtime.journal_writer.before_commit(self._write)

    def _write(self, batch: JournalBatch) -> None:
        self._write_due = False
        if not self._closed:
            self._has_pages = True
            write_states(self._log, self._revised, batch)
            write_pages(self._log, self._unwritten, batch)
            if self._overflow:
                self._page_out(batch)
        self._revised = {}
        self._unwritten = []

    def _page_out(self, batch: JournalBatch) -> None:
        overflow, self._overflow = self._overflow, []
        if not self._paged_count:
            self._paged_from = overflow[0].offset
        write_pages(self._log, overflow, batch)
        self._paged_count += len(overflow)
        for entry in overflow:
            self._paged_size += len(entry.message.body)
            self._paged_due_ms = min(self._paged_due_ms, entry.expires_ms)


def _earliest_expiry(entries: list[Entry]) -> int:
    return min([entry.expires_ms for entry in entries if not entry.settled], default=NEVER)
