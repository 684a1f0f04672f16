"""One shard's history in PostgreSQL. Writes are queued, and all but quick reads run in threads."""

from collections.abc import Callable
from typing import TypeVar

from headrace.storage.postgres.history_tables import PostgresHistoryReader, write_update
from headrace.storage.postgres.readers import PostgresSnapshot
from headrace.storage.postgres.store import PostgresStore
from headrace.twins.history.store import HistoryReader, Update

T = TypeVar("T")


class PostgresHistory:
    def __init__(self, store: PostgresStore, shard: int = 0) -> None:
        self._store = store
        self._shard = shard

    def apply(self, update: Update) -> None:
        write_update(self._store.write_many, self._shard, update)

    def quick_reader(self) -> HistoryReader:
        return PostgresHistoryReader(self._store.read, self._store.read, self._shard, lambda: None)

    async def read(self, query: Callable[[HistoryReader], T], limit_s: float) -> T:
        def read(view: PostgresSnapshot) -> T:
            return query(PostgresHistoryReader(view.fetch, view.stream, self._shard, view.turn.check))

        return await self._store.read_in_thread(read, limit_s)
