"""A store, as the server sees it: one gate, and one of each part's storage protocols behind it."""

from typing import Protocol

from headrace.broker.persistence.journal import BrokerJournal
from headrace.core.gate import Gate
from headrace.routes.persistence.storage import RouteStorage
from headrace.sinks.files.manifest import SinkManifest
from headrace.twins.documents import Documents
from headrace.twins.history.store import HistoryStore
from headrace.twins.log.journal import JournalStore
from headrace.twins.state.store import EntityStore
from headrace.twins.subscriptions.notification_log import NotificationStore


class Backend(Protocol):
    """Each factory is called at most once, as its part starts."""

    gate: Gate

    def broker_journal(self) -> BrokerJournal: ...
    def sink_manifest(self) -> SinkManifest: ...
    def routes(self) -> RouteStorage: ...
    def entities(self) -> EntityStore: ...
    def documents(self) -> Documents: ...
    def history(self) -> HistoryStore: ...
    def twin_journal(self) -> JournalStore: ...
    def notifications(self) -> NotificationStore: ...

    def manage_disk_space(self, free_bytes: int, is_short: bool) -> int:
        """Returns how much of the data folder's free space the store needs. Call it several times a second.

        It gives back space that it has freed: at once if the disk `is_short`, and otherwise when long unused.
        """

    async def purge(self) -> None:
        """Removes the twins' deleted data from the store's files. Raises `Unavailable`."""

    async def close(self) -> None:
        """Waits for the last commit."""
