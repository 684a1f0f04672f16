"""The notification log."""

from collections.abc import Iterable

from headrace.storage.postgres.store import PostgresStore
from headrace.storage.postgres.values import decoded
from headrace.twins.subscriptions.notification_log import StoredRow

_COLUMNS = "position, audience, id, at_ms, reason, refusal, data"
_ROW_HEADERS_ROWS = 1000


class PostgresNotifications:
    def __init__(self, store: PostgresStore) -> None:
        self._store = store

    def row_headers(self) -> Iterable[tuple[int, str, int, str, bool, int]]:
        sql = """SELECT position, audience, at_ms, reason, length(refusal), length(data)
            FROM twin_notifications WHERE position > $1 ORDER BY position LIMIT $2"""
        position = 0
        while rows := self._store.read(sql, (position, _ROW_HEADERS_ROWS)):
            for position, audience, at_ms, reason, refusal_bytes, size in rows:
                yield position, decoded(audience), at_ms, decoded(reason), refusal_bytes > 0, size

    def add(self, row: StoredRow) -> None:
        self._store.write(
            f"INSERT INTO twin_notifications ({_COLUMNS}) VALUES ($1, $2, $3, $4, $5, $6, $7)", row
        )

    async def read(self, positions: list[int]) -> list[StoredRow]:
        sql = f"SELECT {_COLUMNS} FROM twin_notifications WHERE position = ANY ($1) ORDER BY position"
        rows = await self._store.ask(sql, (positions,))
        return [
            StoredRow(
                position, decoded(audience), decoded(name), at_ms, decoded(reason), decoded(refusal), data
            )
            for position, audience, name, at_ms, reason, refusal, data in rows
        ]

    def remove(self, positions: list[int]) -> None:
        self._store.write("DELETE FROM twin_notifications WHERE position = ANY ($1)", (positions,))
