"""A store, as the server sees it: one gate, and one of each part's storage protocols behind it."""

from typing import Protocol

from headrace.broker.journal import Journal
from headrace.core.gate import Gate
from headrace.routes.storage import RouteStorage
from headrace.sinks.files.ledger import Ledger
from headrace.twins.documents import Documents
from headrace.twins.history.evolution import HistoryStore
from headrace.twins.log.journal import JournalStore
from headrace.twins.state.store import EntityStore
from headrace.twins.subscriptions.notification_log import NotificationStore


class Backend(Protocol):
    """Each factory is called at most once, as its part starts."""

    gate: Gate

    def broker_journal(self) -> Journal: ...
    def sink_ledger(self) -> Ledger: ...
    def routes(self) -> RouteStorage: ...
    def entities(self) -> EntityStore: ...
    def documents(self) -> Documents: ...
    def history(self) -> HistoryStore: ...
    def twin_journal(self) -> JournalStore: ...
    def notifications(self) -> NotificationStore: ...

    def reusable_bytes(self) -> int:
        """Space in the data folder that the store has freed, and will use again."""

    async def close(self) -> None:
        """Waits for the last commit."""
