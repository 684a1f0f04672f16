"""The broker's journal in SQLite.

The bytes of a page's messages, and of a shared part, are in a table apart, so that an ack rewrites little.
"""

import zlib
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import closing
from typing import Any

import apsw

from headrace.broker.persistence.journal import NEVER, JournalBatch, LogSummary, MessagePage
from headrace.broker.persistence.packing import pack, unpack
from headrace.storage.sqlite.store import SqliteStore

_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS broker_records (
    namespace TEXT, kind TEXT, key TEXT, value BLOB NOT NULL, PRIMARY KEY (namespace, kind, key)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS broker_pages (
    log INTEGER, first INTEGER, count INTEGER NOT NULL, size INTEGER NOT NULL, due_ms INTEGER NOT NULL,
    messages_id INTEGER NOT NULL, states BLOB NOT NULL, PRIMARY KEY (log, first)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS broker_pages_due ON broker_pages (log, due_ms) WHERE due_ms < {NEVER};
CREATE TABLE IF NOT EXISTS broker_messages (
    id INTEGER PRIMARY KEY, checksum INTEGER NOT NULL, messages BLOB NOT NULL
);
CREATE TABLE IF NOT EXISTS broker_parts (
    digest BLOB PRIMARY KEY, uses INTEGER NOT NULL, messages_id INTEGER NOT NULL
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS broker_page_parts (
    log INTEGER, first INTEGER, digests BLOB NOT NULL, PRIMARY KEY (log, first)
) WITHOUT ROWID;
"""

_RANGE = "log = ? AND first >= ? AND first < ?"
_PAGE = "log, first, count, size, due_ms, states, messages_id"
_BY_DUE = f"broker_pages INDEXED BY broker_pages_due WHERE due_ms < {NEVER} AND log = ?"


class SqliteJournal:
    def __init__(self, store: SqliteStore) -> None:
        self._store = store
        store.write(_SCHEMA)
        self._last_id: int = store.read("SELECT coalesce(max(id), 0) FROM broker_messages")[0][0]
        self._has_parts = self._any_part()  # without any, reads and removals skip their tables

    def append(self, batch: JournalBatch) -> None:
        self._write_records(batch.records)
        uses = self._remove_uses(batch.removed) if self._has_parts else Counter()
        if batch.removed:
            self._store.write_many(
                "DELETE FROM broker_messages "
                f"WHERE id IN (SELECT messages_id FROM broker_pages WHERE {_RANGE})",
                batch.removed,
            )
            self._store.write_many(f"DELETE FROM broker_pages WHERE {_RANGE}", batch.removed)
        if batch.revised:
            self._store.write_many(
                "UPDATE broker_pages SET count = ?, size = ?, due_ms = ?, states = ? "
                "WHERE log = ? AND first = ?",
                [(p.count, p.size, p.due_ms, p.states, p.log, p.first) for p in batch.revised],
            )
        if batch.parts:
            self._add_parts(self.new_parts(batch))
        if batch.added:
            self._add_pages(batch.added)
        if self._has_parts:
            self._add_uses(batch.added, uses)
            self._count_uses(uses)

    def new_parts(self, batch: JournalBatch) -> dict[bytes, bytes]:
        """The batch's shared parts that the store lacks. One that the batch frees and uses again is not
        removed.
        """
        sql = "SELECT 1 FROM broker_parts WHERE digest = ?"
        return {digest: data for digest, data in batch.parts.items() if not self._store.read(sql, (digest,))}

    def records(self) -> Iterable[tuple[str, str, str, bytes]]:
        return self._store.read("SELECT namespace, kind, key, value FROM broker_records")

    def logs(self) -> dict[int, LogSummary]:
        rows = self._store.read(
            "SELECT log, min(first), max(first), sum(count), sum(size), min(due_ms) "
            "FROM broker_pages GROUP BY log"
        )
        return {log: LogSummary(*summary) for log, *summary in rows}

    def read(self, log: int, offset: int, bytes_max: int, done: Callable[[list[MessagePage]], None]) -> None:
        sql = f"SELECT {_PAGE} FROM broker_pages WHERE log = ? AND first >= ? ORDER BY first"
        done(self._pages(sql, (log, offset), bytes_max))

    def read_around(
        self, log: int, offset: int, bytes_max: int, done: Callable[[list[MessagePage]], None]
    ) -> None:
        sql = "SELECT max(first) FROM broker_pages WHERE log = ? AND first <= ?"
        self.read(log, self._store.read(sql, (log, offset))[0][0] or 0, bytes_max, done)

    def read_due(
        self,
        log: int,
        offset: int,
        now_ms: int,
        bytes_max: int,
        done: Callable[[list[MessagePage], int], None],
    ) -> None:
        sql = f"SELECT {_PAGE} FROM {_BY_DUE} AND first >= ? AND due_ms <= ? ORDER BY due_ms, first"
        pages = self._pages(sql, (log, offset, now_ms), bytes_max)
        sql = f"SELECT due_ms FROM {_BY_DUE} AND first >= ? ORDER BY due_ms, first LIMIT 1 OFFSET ?"
        following = self._store.read(sql, (log, offset, len(pages)))
        done(pages, following[0][0] if following else NEVER)

    def first_due_from(self, log: int, time_ms: int, done: Callable[[int | None], None]) -> None:
        sql = f"SELECT first FROM {_BY_DUE} AND due_ms >= ? ORDER BY due_ms, first LIMIT 1"
        rows = self._store.read(sql, (log, time_ms))
        done(rows[0][0] if rows else None)

    def page_headers(
        self, log: int, offset: int, pages_max: int, done: Callable[[list[MessagePage]], None]
    ) -> None:
        rows = self._store.read(
            "SELECT log, first, count, size, due_ms, x'', x'' FROM broker_pages "
            "WHERE log = ? AND first >= ? ORDER BY first LIMIT ?",
            (log, offset, pages_max),
        )
        done([MessagePage(*row) for row in rows])

    def _write_records(self, records: dict[tuple[str, str, str], bytes | None]) -> None:
        deleted = [key for key, value in records.items() if value is None]
        if deleted:
            sql = "DELETE FROM broker_records WHERE namespace = ? AND kind = ? AND key = ?"
            self._store.write_many(sql, deleted)
        if len(deleted) < len(records):
            self._store.write_many(
                "INSERT OR REPLACE INTO broker_records VALUES (?, ?, ?, ?)",
                [(*key, value) for key, value in records.items() if value is not None],
            )

    def _add_bytes(self, blobs: list[bytes]) -> range:
        ids = range(self._last_id + 1, self._last_id + 1 + len(blobs))
        self._last_id += len(blobs)
        self._store.write_many(
            "INSERT INTO broker_messages VALUES (?, ?, ?)",
            zip(ids, map(zlib.crc32, blobs), blobs, strict=True),
        )
        return ids

    def _add_pages(self, pages: list[MessagePage]) -> None:
        numbered = zip(self._add_bytes([page.messages for page in pages]), pages, strict=True)
        self._store.write_many(
            "INSERT INTO broker_pages VALUES (?, ?, ?, ?, ?, ?, ?)",
            [(p.log, p.first, p.count, p.size, p.due_ms, number, p.states) for number, p in numbered],
        )

    def _add_parts(self, parts: dict[bytes, bytes]) -> None:
        ids = self._add_bytes(list(parts.values()))
        self._store.write_many("INSERT INTO broker_parts VALUES (?, 0, ?)", zip(parts, ids, strict=True))
        self._has_parts = True

    def _any_part(self) -> bool:
        return bool(self._store.read("SELECT 1 FROM broker_parts LIMIT 1"))

    def _remove_uses(self, removed: list[tuple[int, int, int]]) -> Counter[bytes]:
        """Returns by how much the uses of each part change."""
        uses: Counter[bytes] = Counter()
        for pages in removed:
            rows = self._store.read(f"SELECT digests FROM broker_page_parts WHERE {_RANGE}", pages)
            if rows:
                self._store.write(f"DELETE FROM broker_page_parts WHERE {_RANGE}", pages)
                uses.subtract(digest for (digests,) in rows for digest in unpack(digests))
        return uses

    def _add_uses(self, added: list[MessagePage], uses: Counter[bytes]) -> None:
        if pages := [page for page in added if page.digests]:
            self._store.write_many(
                "INSERT INTO broker_page_parts VALUES (?, ?, ?)",
                [(p.log, p.first, pack(p.digests)) for p in pages],
            )
            uses.update(digest for page in pages for digest in page.digests)

    def _count_uses(self, changes: Counter[bytes]) -> None:
        write_many = self._store.write_many
        if changes:
            write_many("UPDATE broker_parts SET uses = uses + ?2 WHERE digest = ?1", changes.items())
        if lowered := [(digest,) for digest, change in changes.items() if change < 0]:
            unused = "FROM broker_parts WHERE digest = ? AND uses = 0"
            write_many(f"DELETE FROM broker_messages WHERE id IN (SELECT messages_id {unused})", lowered)
            write_many(f"DELETE {unused}", lowered)
            self._has_parts = self._any_part()

    def _pages(self, sql: str, parameters: tuple[Any, ...], bytes_max: int) -> list[MessagePage]:
        pages: list[MessagePage] = []
        try:
            with closing(self._store.db.execute(sql, parameters)) as rows:
                for log, first, count, size, due_ms, states, messages_id in rows:
                    pages.append(
                        MessagePage(log, first, count, size, due_ms, states, self._messages(messages_id))
                    )
                    if self._has_parts:
                        pages[-1].parts = self._parts_of(log, first)
                    bytes_max -= len(pages[-1].messages) + sum(map(len, pages[-1].parts.values()))
                    if bytes_max <= 0:
                        break
        except apsw.Error as error:
            self._store.gate.fail(error)
            raise
        return pages

    def _parts_of(self, log: int, first: int) -> dict[bytes, bytes]:
        sql = "SELECT digests FROM broker_page_parts WHERE log = ? AND first = ?"
        digests = [digest for (row,) in self._store.read(sql, (log, first)) for digest in unpack(row)]
        sql = "SELECT max(messages_id) FROM broker_parts WHERE digest = ?"
        return {digest: self._messages(self._store.read(sql, (digest,))[0][0]) for digest in digests}

    def _messages(self, messages_id: int) -> bytes:
        rows = self._store.read("SELECT checksum, messages FROM broker_messages WHERE id = ?", (messages_id,))
        if not rows or rows[0][0] != zlib.crc32(rows[0][1]):
            raise apsw.CorruptError("a page of messages does not match its checksum")
        return bytes(rows[0][1])


def damaged_pages(db: apsw.Connection) -> int:
    """A shared part counts as a page."""
    return sum(
        messages is None or checksum != zlib.crc32(messages)
        for table in ("broker_pages", "broker_parts")
        if db.table_exists(None, table)
        for checksum, messages in db.execute(
            f"SELECT checksum, messages FROM {table} LEFT JOIN broker_messages ON id = messages_id"
        )
    )
