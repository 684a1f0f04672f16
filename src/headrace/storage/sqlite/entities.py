"""Entities in SQLite: one packed row each, numbered in the order of creation."""

from collections.abc import Collection
from typing import Final

import apsw
import msgspec

from headrace.core.switch_interval import SWITCH_INTERVAL
from headrace.storage.entity_rows import checked_row, count_damaged
from headrace.storage.sqlite.store import SqliteStore
from headrace.twins.state.store import PAGE_BYTES, EntityRow

_SCHEMA: Final = """
CREATE TABLE IF NOT EXISTS twin_entities (
    entity INTEGER PRIMARY KEY, namespace TEXT NOT NULL, id TEXT NOT NULL, due INTEGER, body BLOB NOT NULL,
    ranks BLOB NOT NULL, checksum INTEGER NOT NULL
);
CREATE UNIQUE INDEX IF NOT EXISTS twin_entities_by_id ON twin_entities (namespace, id);
CREATE INDEX IF NOT EXISTS twin_entities_by_namespace ON twin_entities (namespace);
CREATE INDEX IF NOT EXISTS twin_entities_by_due ON twin_entities (due) WHERE due IS NOT NULL
"""
_ROWS: Final = "SELECT entity, namespace, id, ranks, body, checksum FROM twin_entities"
_BY_ID: Final = f"{_ROWS} WHERE namespace = ? AND id = ?"
_BY_IDS: Final = f"{_ROWS} WHERE namespace = ? AND id IN (SELECT value FROM json_each(?))"
_AFTER: Final = f"{_ROWS} WHERE namespace = ? AND entity > ? ORDER BY entity LIMIT ?"
_INSERT: Final = "INSERT INTO twin_entities VALUES (?, ?, ?, ?, ?, ?, ?)"
_UPDATE: Final = "UPDATE twin_entities SET due = ?, body = ?, ranks = ?, checksum = ? WHERE entity = ?"


class SqliteEntities:
    def __init__(self, store: SqliteStore) -> None:
        self._store = store
        store.write(_SCHEMA)

    def is_remote(self) -> bool:
        return False

    def last_number(self) -> int:
        return int(self._store.read("SELECT coalesce(max(entity), 0) FROM twin_entities")[0][0])

    def entity_counts(self) -> dict[str, int]:
        return dict(self._store.read("SELECT namespace, count(*) FROM twin_entities GROUP BY namespace"))

    def read(self, namespace: str, entity_id: str) -> EntityRow | None:
        self._store.expect_reads()
        rows = self._store.read(_BY_ID, (namespace, entity_id))
        return checked_row(*rows[0]) if rows else None

    async def read_many(self, namespace: str, entity_ids: Collection[str]) -> list[EntityRow]:
        ids = msgspec.json.encode(list(entity_ids)).decode()
        return [checked_row(*found) for found in self._store.read(_BY_IDS, (namespace, ids))]

    async def read_after(self, namespace: str, number: int, count_max: int) -> list[EntityRow]:
        rows: list[EntityRow] = []
        size, cursor = 0, self._store.db.cursor()
        SWITCH_INTERVAL.shorten()
        try:
            for found in cursor.execute(_AFTER, (namespace, number, count_max)):
                rows.append(checked_row(*found))
                size += len(rows[-1].body)
                if size > PAGE_BYTES:
                    break
        finally:
            SWITCH_INTERVAL.restore()
            cursor.close(True)  # an unfinished read would keep the log from starting over
        return rows

    async def expiring(self, count: int) -> list[tuple[int, str, str]]:
        sql = "SELECT due, namespace, id FROM twin_entities WHERE due IS NOT NULL ORDER BY due LIMIT ?"
        return self._store.read(sql, (count,))

    def write(self, deleted: list[int], inserted: list[EntityRow], updated: list[EntityRow]) -> None:
        store = self._store
        if deleted:
            store.write_many("DELETE FROM twin_entities WHERE entity = ?", [(number,) for number in deleted])
        if updated:
            store.write_many(_UPDATE, [(r.due, r.body, r.ranks, r.checksum(), r.number) for r in updated])
        if inserted:
            rows = [(r.number, r.namespace, r.id, r.due, r.body, r.ranks, r.checksum()) for r in inserted]
            store.write_many(_INSERT, rows)


def damaged_entities(db: apsw.Connection) -> int:
    """A store that is not yet upgraded has no checksums."""
    has_checksums = db.execute("SELECT 1 FROM pragma_table_info('twin_entities') WHERE name = 'checksum'").get
    return count_damaged(db.execute(f"{_ROWS} WHERE checksum IS NOT NULL")) if has_checksums else 0
