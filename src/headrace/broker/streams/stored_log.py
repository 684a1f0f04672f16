"""A stream's own messages: consecutive offsets from 0, trimmed from the front a page at a time."""

from collections.abc import Callable
from typing import Final

from headrace.broker.message import Message
from headrace.broker.persistence.journal import NEVER, JournalBatch, LogSummary, MessagePage
from headrace.broker.persistence.message_rows import add_page, stored_row
from headrace.broker.persistence.packing import pack, unpack
from headrace.broker.queues.paging import PAGE_BYTES, PAGE_MESSAGES
from headrace.broker.runtime import Runtime
from headrace.broker.streams.log import Slice

_READ_BYTES: Final = 256 << 10
_TRIM_PAGES_MAX: Final = 1024


class StoredLog:
    def __init__(self, runtime: Runtime, number: int, start: int) -> None:
        self.number = number
        self._runtime = runtime
        self._first = start
        self._written = start  # messages from here on are in `_unwritten`
        self._size = 0
        self._latest_ms = 0
        self._unwritten: list[Message] = []

    def restore(self, summary: LogSummary) -> None:
        self._first = summary.first
        self._written = summary.first + summary.count
        self._size = summary.size

    def first_offset(self) -> int:
        return self._first

    def next_offset(self) -> int:
        return self._written + len(self._unwritten)

    def size(self) -> int:
        return self._size

    def append(self, message: Message) -> None:
        if not self._unwritten:
            self._runtime.journal_writer.before_commit(self._write)
        self._unwritten.append(message)
        message.note_holder()
        self._size += len(message.body)
        self._runtime.will_write(message.weight())

    def read(self, offset: int, done: Callable[[Slice, int], None]) -> None:
        start = max(offset, self._first)
        if start >= self._written:
            skipped = start - self._written
            recent = self._unwritten[skipped : skipped + PAGE_MESSAGES]
            done(list(enumerate(recent, start)), start + len(recent))
            return

        def decode(pages: list[MessagePage]) -> None:
            found: Slice = []
            for page in pages:
                rows = unpack(page.messages)
                for index in range(max(start - page.first, 0), len(rows)):
                    found.append(
                        (page.first + index, self._runtime.row_reader.message(rows[index], page.parts))
                    )
            done(found, found[-1][0] + 1 if found else max(self._first, start + 1))

        self._runtime.journal.read_around(self.number, start, _READ_BYTES, decode)

    def seek(self, time_ms: int, done: Callable[[int], None]) -> None:
        written = self._written

        def search(found: Slice, following: int) -> None:
            done(next((offset for offset, message in found if message.time_ms >= time_ms), following))

        def start_at(first: int | None) -> None:
            self.read(written if first is None else first, search)

        self._runtime.journal.first_due_from(self.number, time_ms, start_at)

    def trim(
        self, is_expendable: Callable[[MessagePage], bool], done: Callable[[MessagePage | None], None]
    ) -> None:
        """Removes some expendable pages from the front.

        `done` gets the first page that was kept, if it got that far.
        """

        def remove(pages: list[MessagePage]) -> None:
            start = self._first
            kept: MessagePage | None = None
            for page in pages:
                if not is_expendable(page):
                    kept = page
                    break
                self._first = page.first + page.count
                self._size -= page.size
            if self._first > start:
                self._runtime.journal_writer.remove_pages(self.number, start, self._first)
            done(kept)

        self._runtime.journal.page_headers(self.number, self._first, _TRIM_PAGES_MAX, remove)

    def delete(self) -> None:
        self._unwritten = []
        self._runtime.journal_writer.remove_pages(self.number, 0, NEVER)

    def _write(self, batch: JournalBatch) -> None:
        run: list[Message] = []
        weight = 0
        for message in self._unwritten:
            run.append(message)
            weight += message.weight()
            if weight >= PAGE_BYTES or len(run) == PAGE_MESSAGES:
                self._add_page(batch, run)
                run = []
                weight = 0
        if run:
            self._add_page(batch, run)
        self._unwritten = []

    def _add_page(self, batch: JournalBatch, messages: list[Message]) -> None:
        rows: list[object] = []
        parts: dict[bytes, bytes] = {}
        size = 0
        for message in messages:
            rows.append(stored_row(message, parts))
            size += len(message.body)
            self._latest_ms = max(self._latest_ms, message.time_ms)
        add_page(
            batch,
            MessagePage(self.number, self._written, len(rows), size, self._latest_ms, b"", pack(rows)),
            parts,
        )
        self._written += len(rows)
