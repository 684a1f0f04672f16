"""One unit of a PostgreSQL database behind each storage protocol."""

from collections.abc import Callable
from pathlib import Path
from typing import Self

from headrace.core.clock import Clock
from headrace.storage.postgres.entities import PostgresEntities
from headrace.storage.postgres.history import PostgresHistory
from headrace.storage.postgres.journal import PostgresJournal
from headrace.storage.postgres.readers import Readers
from headrace.storage.postgres.routes import PostgresRouteStorage
from headrace.storage.postgres.sinks import PostgresSinkManifest
from headrace.storage.postgres.store import PostgresStore
from headrace.storage.postgres.twin_documents import PostgresDocuments
from headrace.storage.postgres.twin_journal import PostgresTwinJournal
from headrace.storage.postgres.twin_notifications import PostgresNotifications


class PostgresBackend:
    def __init__(self, store: PostgresStore, folder: Path, shard: int = 0) -> None:
        self.store = store
        self.shard = shard
        self.gate = store.gate
        self._folder = folder

    @classmethod
    async def open(
        cls,
        url: str,
        unit: str,
        clock: Clock,
        on_failure: Callable[[Exception], None],
        *,
        epoch: int | None = None,
        cluster: str | None = None,
        folder: Path = Path(),
        shard: int = 0,
        readers: Readers | None = None,
    ) -> Self:
        """Take over `unit`, which scopes the broker's journal, the routes' state and the sinks' manifest.

        Without an `epoch` this is a server alone, and the database must be otherwise unused.
        The manifest keeps paths inside `folder` relative to it. The twins' data is that of `shard`.
        `readers` are those of a process that has several units. Raises `StoreError`.
        """
        store = await PostgresStore.open(url, unit, clock, on_failure, epoch, cluster, readers)
        return cls(store, folder, shard)

    def broker_journal(self) -> PostgresJournal:
        return PostgresJournal(self.store)

    def sink_manifest(self) -> PostgresSinkManifest:
        return PostgresSinkManifest(self.store, self._folder)

    def routes(self) -> PostgresRouteStorage:
        return PostgresRouteStorage(self.store)

    def entities(self) -> PostgresEntities:
        return PostgresEntities(self.store, self.shard)

    def documents(self) -> PostgresDocuments:
        return PostgresDocuments(self.store, self.shard)

    def history(self) -> PostgresHistory:
        return PostgresHistory(self.store, self.shard)

    def twin_journal(self) -> PostgresTwinJournal:
        return PostgresTwinJournal(self.store, self.shard)

    def notifications(self) -> PostgresNotifications:
        return PostgresNotifications(self.store, self.shard)

    def manage_disk_space(self, free_bytes: int, is_short: bool) -> int:
        return 0

    async def purge(self) -> None:
        await self.store.purge()

    async def close(self) -> None:
        await self.store.close()
