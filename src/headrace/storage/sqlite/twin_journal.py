"""The twins' journal in SQLite."""

from collections.abc import Callable

import apsw

from headrace.storage.sqlite.store import SqliteStore
from headrace.twins.log.batches import ChangeBatch
from headrace.twins.log.journal import READ_BYTES
from headrace.twins.model.checksums import with_crc

_TRIM_ROWS_MAX = 512
_TRIM_BYTES_MAX = 1 << 20

_SCHEMA = """
CREATE TABLE IF NOT EXISTS twin_journal (
    next INTEGER PRIMARY KEY, first INTEGER NOT NULL, at INTEGER NOT NULL, position INTEGER NOT NULL,
    data BLOB NOT NULL
);
CREATE TABLE IF NOT EXISTS twin_journal_mark (
    only INTEGER PRIMARY KEY CHECK (only = 0), flushed_before INTEGER NOT NULL
);
"""
_BATCHES = "SELECT first, next, at, position, data FROM twin_journal"


class SqliteTwinJournal:
    def __init__(self, store: SqliteStore) -> None:
        self._store = store
        store.write(_SCHEMA)

    def append(self, batch: ChangeBatch) -> None:
        self._store.write(
            "INSERT INTO twin_journal (first, next, at, position, data) VALUES (?,?,?,?,?)", batch
        )

    def replace(self, batch: ChangeBatch) -> None:
        self._store.write("UPDATE twin_journal SET data = ? WHERE next = ?", (batch.data, batch.end))

    def read(self, offset: int, count_max: int, done: Callable[[list[ChangeBatch]], None]) -> None:
        found: list[ChangeBatch] = []
        size = 0
        while len(found) < count_max and size < READ_BYTES and (batch := self._batch_from(offset)):
            found.append(batch)
            offset, size = batch.end, size + len(batch.data)
        done(found)

    def first_batch(self) -> ChangeBatch | None:
        return self._batch_from(0)

    def last_batch(self) -> ChangeBatch | None:
        rows = self._store.read(f"{_BATCHES} ORDER BY next DESC LIMIT 1")
        return ChangeBatch(*rows[0]) if rows else None

    def trim(self, before: int, older_than: int, total_bytes_max: int) -> bool:
        oldest = "SELECT next, at, position FROM twin_journal WHERE next <= ? ORDER BY next LIMIT ?"
        rows = self._store.read(oldest, (before, 1))  # mostly nothing is due, and each row costs a page
        if rows and (rows[0][1] < older_than or rows[0][2] <= total_bytes_max):
            rows = self._store.read(oldest, (before, _TRIM_ROWS_MAX))
        through = 0
        for end, at, total_bytes in rows:
            is_kept = at >= older_than and total_bytes > total_bytes_max
            if is_kept or total_bytes - rows[0][2] > _TRIM_BYTES_MAX:
                break
            through = end
        if through:
            self._store.write("DELETE FROM twin_journal WHERE next <= ?", (through,))
        return through > 0

    def flushed_before(self) -> int:
        rows = self._store.read("SELECT flushed_before FROM twin_journal_mark")
        return int(rows[0][0]) if rows else 0

    def set_flushed_before(self, offset: int) -> None:
        self._store.write("REPLACE INTO twin_journal_mark VALUES (0, ?)", (offset,))

    def _batch_from(self, offset: int) -> ChangeBatch | None:
        rows = self._store.read(f"{_BATCHES} WHERE next > ? ORDER BY next LIMIT 1", (offset,))
        return ChangeBatch(*rows[0]) if rows else None


def damaged_batches(db: apsw.Connection) -> int:
    """Of a store in today's format."""
    if not db.table_exists(None, "twin_journal"):
        return 0
    rows = db.execute("SELECT CAST(data AS BLOB) FROM twin_journal")
    return sum(with_crc(data[:-4]) != data for (data,) in rows)
