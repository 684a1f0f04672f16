"""History in the embedded store, which is one shard."""

from collections.abc import Callable
from typing import TypeVar

from headrace.storage.sqlite.history_tables import SCHEMA, SqliteHistoryReader, write_update
from headrace.storage.sqlite.store import SqliteStore
from headrace.twins.history.store import HistoryReader, Update

T = TypeVar("T")


class SqliteHistory:
    def __init__(self, store: SqliteStore) -> None:
        self._store = store
        store.write(SCHEMA)

    def apply(self, update: Update) -> None:
        write_update(self._store.write_many, update)

    def quick_reader(self) -> HistoryReader:
        return SqliteHistoryReader(self._store.db, lambda: None)

    async def read(self, query: Callable[[HistoryReader], T], limit_s: float) -> T:
        return await self._store.read_in_thread(
            lambda db: query(SqliteHistoryReader(db, db.turn.check)), limit_s
        )
