"""The notification log in SQLite."""

from collections.abc import Iterable

import msgspec

from headrace.storage.sqlite.store import SqliteStore
from headrace.twins.subscriptions.notification_log import StoredRow

_COLUMNS = "position, audience, id, at_ms, reason, refusal, data"
_AT_POSITIONS = "FROM twin_notifications WHERE position IN (SELECT value FROM json_each(?))"


class SqliteNotifications:
    def __init__(self, store: SqliteStore) -> None:
        self._store = store
        store.write(
            """CREATE TABLE IF NOT EXISTS twin_notifications (
                position INTEGER PRIMARY KEY, audience TEXT NOT NULL, id TEXT NOT NULL,
                at_ms INTEGER NOT NULL, reason TEXT NOT NULL, refusal TEXT NOT NULL, data BLOB NOT NULL)"""
        )

    def row_headers(self) -> Iterable[tuple[int, str, int, str, bool, int]]:
        rows = self._store.db.execute(
            "SELECT position, audience, at_ms, reason, refusal, length(data) FROM twin_notifications"
            " ORDER BY position"
        )
        return (
            (at, keys, at_ms, reason, bool(refusal), size) for at, keys, at_ms, reason, refusal, size in rows
        )

    def add(self, row: StoredRow) -> None:
        self._store.write(f"INSERT INTO twin_notifications ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?)", row)

    async def read(self, positions: list[int]) -> list[StoredRow]:
        rows = self._store.read(
            f"SELECT {_COLUMNS} {_AT_POSITIONS} ORDER BY position", (_as_json(positions),)
        )
        return [StoredRow(*row) for row in rows]

    def remove(self, positions: list[int]) -> None:
        self._store.write(f"DELETE {_AT_POSITIONS}", (_as_json(positions),))


def _as_json(positions: list[int]) -> str:
    return msgspec.json.encode(positions).decode()
