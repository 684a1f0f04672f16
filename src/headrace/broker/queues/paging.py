"""Writes queue entries to pages, and reads them back.

One that is settled before its commit is never written.
"""

from typing import Any, Final

from headrace.broker.persistence.journal import NEVER, JournalBatch, MessagePage
from headrace.broker.persistence.message_rows import MessageRowReader, add_page, stored_row
from headrace.broker.persistence.packing import pack, unpack
from headrace.broker.queues.entry import GONE, Entry, PageState

PAGE_BYTES: Final = 128 << 10
PAGE_MESSAGES: Final = 1024


def write_pages(log: int, entries: list[Entry], batch: JournalBatch) -> None:
    """Add the unsettled entries to the batch, and give each its page."""
    run: list[Entry] = []
    weight = 0
    for entry in entries:
        if entry.settled:
            continue
        run.append(entry)
        weight += entry.message.weight()
        if weight >= PAGE_BYTES or len(run) == PAGE_MESSAGES:
            _write_page(log, run, batch)
            run = []
            weight = 0
    if run:
        _write_page(log, run, batch)


def _write_page(log: int, entries: list[Entry], batch: JournalBatch) -> None:
    page = PageState(entries[0].offset, [], len(entries), 0, NEVER)
    rows: list[Any] = []
    parts: dict[bytes, bytes] = {}
    for entry in entries:
        entry.page = page
        entry.slot = len(rows)
        page.states.append(entry.state())
        page.size += len(entry.message.body)
        page.due_ms = min(page.due_ms, entry.expires_ms)
        rows.append(stored_row(entry.message, parts))
    expiries = None if page.due_ms == NEVER else [entry.expires_ms for entry in entries]
    messages = pack([rows, expiries])
    add_page(
        batch,
        MessagePage(log, page.first, page.count, page.size, page.due_ms, pack(page.states), messages),
        parts,
    )


def write_states(log: int, pages: dict[int, PageState], batch: JournalBatch) -> None:
    for page in pages.values():
        if page.count:
            batch.revised.append(
                MessagePage(log, page.first, page.count, page.size, page.due_ms, pack(page.states), b"")
            )
        else:
            batch.removed.append((log, page.first, page.first + 1))


def read_entries(
    stored: MessagePage, newer: PageState | None, priority: int, reader: MessageRowReader
) -> list[Entry]:
    """The entries that a page still holds. `newer` is its state, if that changed since it was written."""
    page = newer or PageState(stored.first, unpack(stored.states), stored.count, stored.size, stored.due_ms)
    rows, expiries = unpack(stored.messages)
    entries: list[Entry] = []
    for slot, state in enumerate(page.states):
        if state != GONE:
            entry = Entry(reader.message(rows[slot], stored.parts), page.first + slot)
            entry.deliveries = state >> 16
            entry.tag = state & 0xFFFF
            entry.is_persistent = True
            entry.priority = priority
            entry.expires_ms = NEVER if expiries is None else expiries[slot]
            entry.page = page
            entry.slot = slot
            entries.append(entry)
    return entries
