"""The embedded store behind each storage protocol."""

from headrace.storage.sqlite import purging
from headrace.storage.sqlite.disk_space import DiskSpace
from headrace.storage.sqlite.entities import SqliteEntities
from headrace.storage.sqlite.history import SqliteHistory
from headrace.storage.sqlite.journal import SqliteJournal
from headrace.storage.sqlite.routes import SqliteRouteStorage
from headrace.storage.sqlite.sinks import SqliteSinkManifest
from headrace.storage.sqlite.store import SqliteStore
from headrace.storage.sqlite.twin_documents import SqliteDocuments
from headrace.storage.sqlite.twin_journal import SqliteTwinJournal
from headrace.storage.sqlite.twin_notifications import SqliteNotifications


class SqliteBackend:
    def __init__(self, store: SqliteStore) -> None:
        self.store = store
        self.gate = store.gate
        self.disk_space = DiskSpace(store)

    def broker_journal(self) -> SqliteJournal:
        return SqliteJournal(self.store)

    def sink_manifest(self) -> SqliteSinkManifest:
        return SqliteSinkManifest(self.store)

    def routes(self) -> SqliteRouteStorage:
        return SqliteRouteStorage(self.store)

    def entities(self) -> SqliteEntities:
        return SqliteEntities(self.store)

    def documents(self) -> SqliteDocuments:
        return SqliteDocuments(self.store)

    def history(self) -> SqliteHistory:
        return SqliteHistory(self.store)

    def twin_journal(self) -> SqliteTwinJournal:
        return SqliteTwinJournal(self.store)

    def notifications(self) -> SqliteNotifications:
        return SqliteNotifications(self.store)

    def manage_disk_space(self, free_bytes: int, is_short: bool) -> int:
        return self.disk_space.manage(free_bytes, is_short)

    async def purge(self) -> None:
        await purging.purge(self.store)

    async def close(self) -> None:
        await self.store.close()
