"""Waiting notifications, each with its position in its subscription's order."""

from collections.abc import Iterable
from typing import Final

from headrace.storage.postgres.store import Store
from headrace.storage.postgres.values import clamped, decoded, digest_of
from headrace.twins.subscriptions.outbox import Notification

_OLDEST: Final = """
SELECT id, at_ms, reason, data, position FROM (
    SELECT *, sum(length(data)) OVER so_far AS bytes, row_number() OVER so_far AS nth
    FROM (SELECT * FROM twin_notifications WHERE key = $1 ORDER BY position LIMIT $2 OFFSET $3) AS first
    WINDOW so_far AS (ORDER BY position)
) AS summed WHERE nth = 1 OR bytes <= $4 ORDER BY position
"""


class PostgresBacklogs:
    def __init__(self, store: Store) -> None:
        self._store = store

    def totals(self) -> dict[str, tuple[int, int]]:
        sql = "SELECT subscription, count(*), sum(length(data)) FROM twin_notifications GROUP BY subscription"
        return {decoded(key): (count, size) for key, count, size in self._store.read(sql)}

    def add(self, key: str, notification: Notification) -> None:
        self._store.write(
            "INSERT INTO twin_notifications VALUES (DEFAULT, $1, $2, $3, $4, $5, $6)",
            (
                digest_of(key),
                key,
                notification.id,
                notification.at_ms,
                notification.reason,
                notification.data,
            ),
        )

    def oldest(self, key: str, count_max: int, bytes_max: int, skip: int = 0) -> list[Notification]:
        rows = self._store.read(_OLDEST, (digest_of(key), clamped(count_max), skip, clamped(bytes_max)))
        return [
            Notification(decoded(notification_id), at_ms, decoded(reason), data, position)
            for notification_id, at_ms, reason, data, position in rows
        ]

    def rewrite(self, notification: Notification) -> None:
        self._store.write(
            "UPDATE twin_notifications SET at_ms = $1, data = $2 WHERE position = $3",
            (notification.at_ms, notification.data, notification.position),
        )

    def remove(self, notifications: Iterable[Notification]) -> None:
        positions = [notification.position for notification in notifications]
        self._store.write("DELETE FROM twin_notifications WHERE position = ANY ($1)", (positions,))

    def clear(self, key: str) -> None:
        self._store.write("DELETE FROM twin_notifications WHERE key = $1", (digest_of(key),))
