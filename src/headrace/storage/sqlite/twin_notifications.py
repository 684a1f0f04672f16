"""Waiting notifications in SQLite. A row's id is its position in its subscription's order."""

from collections.abc import Iterable

from headrace.storage.sqlite.store import Store
from headrace.twins.subscriptions.outbox import Notification


class SqliteBacklogs:
    def __init__(self, store: Store) -> None:
        self._store = store
        store.write(
            """CREATE TABLE IF NOT EXISTS twin_notifications (
                position INTEGER PRIMARY KEY, subscription TEXT NOT NULL, id TEXT NOT NULL,
                at_ms INTEGER NOT NULL, reason TEXT NOT NULL, data BLOB NOT NULL);
            CREATE INDEX IF NOT EXISTS twin_notifications_order ON twin_notifications (subscription)"""
        )

    def totals(self) -> dict[str, tuple[int, int]]:
        rows = self._store.read(
            "SELECT subscription, count(*), sum(length(data)) FROM twin_notifications GROUP BY subscription"
        )
        return {key: (count, size) for key, count, size in rows}

    def add(self, key: str, notification: Notification) -> None:
        self._store.write(
            "INSERT INTO twin_notifications VALUES (NULL, ?, ?, ?, ?, ?)",
            (key, notification.id, notification.at_ms, notification.reason, notification.data),
        )

    def oldest(self, key: str, count_max: int, bytes_max: int, skip: int = 0) -> list[Notification]:
        rows = self._store.db.execute(
            """SELECT id, at_ms, reason, data, position FROM twin_notifications
            WHERE subscription = ? ORDER BY position LIMIT ? OFFSET ?""",
            (key, count_max, skip),
        )
        found: list[Notification] = []
        for notification_id, at_ms, reason, data, position in rows:
            bytes_max -= len(data)
            if found and bytes_max < 0:
                break
            found.append(Notification(notification_id, at_ms, reason, data, position))
        rows.close(force=True)
        return found

    def rewrite(self, notification: Notification) -> None:
        self._store.write(
            "UPDATE twin_notifications SET at_ms = ?, data = ? WHERE position = ?",
            (notification.at_ms, notification.data, notification.position),
        )

    def remove(self, notifications: Iterable[Notification]) -> None:
        self._store.write_many(
            "DELETE FROM twin_notifications WHERE position = ?", [(n.position,) for n in notifications]
        )

    def clear(self, key: str) -> None:
        self._store.write("DELETE FROM twin_notifications WHERE subscription = ?", (key,))
