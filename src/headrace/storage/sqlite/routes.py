"""The routes' definitions and state journals."""

import json

from headrace.storage.sqlite.store import SqliteStore

_SCHEMA = """
CREATE TABLE IF NOT EXISTS route_definitions (route TEXT PRIMARY KEY, definition BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS route_state (
    position INTEGER PRIMARY KEY, route TEXT NOT NULL, name TEXT NOT NULL, batch BLOB NOT NULL
);
"""


class SqliteRouteStorage:
    """Compaction keeps the journal short, so it has no index, which would dirty a page in every commit."""

    def __init__(self, store: SqliteStore) -> None:
        self._store = store
        store.write(_SCHEMA)
        self._position: int = store.read("SELECT coalesce(max(position), 0) FROM route_state")[0][0]

    def append(self, route: str, table: str, batch: bytes) -> int:
        self._position += 1
        self._store.write(
            "INSERT INTO route_state VALUES (?, ?, ?, ?)", (self._position, route, table, batch)
        )
        return self._position

    def batches(self, route: str, table: str) -> list[tuple[int, bytes]]:
        sql = "SELECT position, batch FROM route_state WHERE route = ? AND name = ? ORDER BY position"
        return self._store.read(sql, (route, table))

    def trim(self, route: str, table: str, start: int, end: int) -> None:
        sql = "DELETE FROM route_state WHERE position >= ? AND position < ? AND route = ? AND name = ?"
        self._store.write(sql, (start, end, route, table))

    def keep_tables(self, route: str, tables: list[str]) -> None:
        sql = "DELETE FROM route_state WHERE route = ? AND name NOT IN (SELECT value FROM json_each(?))"
        self._store.write(sql, (route, json.dumps(tables)))

    def definitions(self) -> dict[str, bytes]:
        return dict(self._store.read("SELECT route, definition FROM route_definitions ORDER BY rowid"))

    def define(self, route: str, definition: bytes | None) -> None:
        if definition is None:
            self._store.write("DELETE FROM route_definitions WHERE route = ?", (route,))
            self.keep_tables(route, [])
        else:
            self._store.write("INSERT OR REPLACE INTO route_definitions VALUES (?, ?)", (route, definition))
