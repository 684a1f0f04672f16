"""The broker's journal in SQLite. A page's messages have a table apart, so that an ack rewrites little."""

import zlib
from collections.abc import Callable, Iterable
from contextlib import closing
from typing import Any

import apsw

from headrace.broker.journal import NEVER, Batch, LogSummary, Page
from headrace.storage.sqlite.store import Store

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
"""

_RANGE = "log = ? AND first >= ? AND first < ?"
_PAGE = "log, first, count, size, due_ms, states, messages_id"
_BY_DUE = f"broker_pages INDEXED BY broker_pages_due WHERE due_ms < {NEVER} AND log = ?"


class SqliteJournal:
    def __init__(self, store: Store) -> None:
        self._store = store
        store.write(_SCHEMA)
        self._last_id: int = store.read("SELECT coalesce(max(id), 0) FROM broker_messages")[0][0]

    def append(self, batch: Batch) -> None:
        self._write_records(batch.records)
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
        if batch.added:
            self._add_pages(batch.added)

    def records(self) -> Iterable[tuple[str, str, str, bytes]]:
        return self._store.read("SELECT namespace, kind, key, value FROM broker_records")

    def logs(self) -> dict[int, LogSummary]:
        rows = self._store.read(
            "SELECT log, min(first), max(first), sum(count), sum(size), min(due_ms) "
            "FROM broker_pages GROUP BY log"
        )
        return {log: LogSummary(*summary) for log, *summary in rows}

    def read(self, log: int, offset: int, bytes_max: int, done: Callable[[list[Page]], None]) -> None:
        sql = f"SELECT {_PAGE} FROM broker_pages WHERE log = ? AND first >= ? ORDER BY first"
        done(self._pages(sql, (log, offset), bytes_max))

    def read_around(self, log: int, offset: int, bytes_max: int, done: Callable[[list[Page]], None]) -> None:
        sql = "SELECT max(first) FROM broker_pages WHERE log = ? AND first <= ?"
        self.read(log, self._store.read(sql, (log, offset))[0][0] or 0, bytes_max, done)

    def read_due(
        self, log: int, offset: int, now_ms: int, bytes_max: int, done: Callable[[list[Page], int], None]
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

    def outline(self, log: int, offset: int, pages_max: int, done: Callable[[list[Page]], None]) -> None:
        rows = self._store.read(
            "SELECT log, first, count, size, due_ms, x'', x'' FROM broker_pages "
            "WHERE log = ? AND first >= ? ORDER BY first LIMIT ?",
            (log, offset, pages_max),
        )
        done([Page(*row) for row in rows])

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

    def _add_pages(self, pages: list[Page]) -> None:
        numbered = list(enumerate(pages, self._last_id + 1))
        self._last_id += len(pages)
        self._store.write_many(
            "INSERT INTO broker_messages VALUES (?, ?, ?)",
            [(number, zlib.crc32(page.messages), page.messages) for number, page in numbered],
        )
        self._store.write_many(
            "INSERT INTO broker_pages VALUES (?, ?, ?, ?, ?, ?, ?)",
            [(p.log, p.first, p.count, p.size, p.due_ms, number, p.states) for number, p in numbered],
        )

    def _pages(self, sql: str, parameters: tuple[Any, ...], bytes_max: int) -> list[Page]:
        pages: list[Page] = []
        try:
            with closing(self._store.db.execute(sql, parameters)) as rows:
                for log, first, count, size, due_ms, states, messages_id in rows:
                    pages.append(Page(log, first, count, size, due_ms, states, self._messages(messages_id)))
                    bytes_max -= len(pages[-1].messages)
                    if bytes_max <= 0:
                        break
        except apsw.Error as error:
            self._store.gate.fail(error)
            raise
        return pages

    def _messages(self, messages_id: int) -> bytes:
        rows = self._store.read("SELECT checksum, messages FROM broker_messages WHERE id = ?", (messages_id,))
        if not rows or rows[0][0] != zlib.crc32(rows[0][1]):
            raise apsw.CorruptError("a page of messages does not match its checksum")
        return bytes(rows[0][1])


def damaged_pages(db: apsw.Connection) -> int:
    if not db.table_exists(None, "broker_pages"):
        return 0
    rows = db.execute(
        "SELECT checksum, messages FROM broker_pages LEFT JOIN broker_messages ON id = messages_id"
    )
    return sum(messages is None or checksum != zlib.crc32(messages) for checksum, messages in rows)
