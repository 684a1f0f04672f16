"""The notification log."""

from collections.abc import Iterable

from headrace.storage.postgres.store import PostgresStore
from headrace.storage.postgres.values import decoded
from headrace.twins.subscriptions.notification_log import StoredRow

_COLUMNS = "position, audience, id, at_ms, reason, refusal, data"
_AT_POSITIONS = "twin_notifications WHERE shard = $1 AND position = ANY ($2)"
_ROW_HEADERS_ROWS = 1000


class PostgresNotifications:
    def __init__(self, store: PostgresStore, shard: int = 0) -> None:
        self._store = store
        self._shard = shard

    def row_headers(self) -> Iterable[tuple[int, str, int, str, bool, int]]:
        sql = """SELECT position, audience, at_ms, reason, length(refusal), length(data)
            FROM twin_notifications WHERE shard = $3 AND position > $1 ORDER BY position LIMIT $2"""
        position = 0
        while rows := self._store.read(sql, (position, _ROW_HEADERS_ROWS, self._shard)):
            for position, audience, at_ms, reason, refusal_bytes, size in rows:
                yield position, decoded(audience), at_ms, decoded(reason), refusal_bytes > 0, size

    def add(self, row: StoredRow) -> None:
        self._store.write(
            f"INSERT INTO twin_notifications ({_COLUMNS}, shard) VALUES ($1, $2, $3, $4, $5, $6, $7, $8)",
            (*row, self._shard),
        )

    async def read(self, positions: list[int]) -> list[StoredRow]:
        sql = f"SELECT {_COLUMNS} FROM {_AT_POSITIONS} ORDER BY position"
        rows = await self._store.ask(sql, (self._shard, positions))
        return [
            StoredRow(
                position, decoded(audience), decoded(name), at_ms, decoded(reason), decoded(refusal), data
            )
            for position, audience, name, at_ms, reason, refusal, data in rows
        ]

    def remove(self, positions: list[int]) -> None:
        self._store.write(f"DELETE FROM {_AT_POSITIONS}", (self._shard, positions))
