"""Stored entities in the test's own process, on a clock that the test can move."""

from contextlib import asynccontextmanager
from pathlib import Path

from headrace.access.principal import Principal
from headrace.twins.calls import Call, Write
from headrace.twins.log.config import FeedConfig
from headrace.twins.log.journal import TwinJournal
from headrace.twins.model.expansion import expand_fragment
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.query.search import ShardSearch
from headrace.twins.state.cache import EntityCache
from headrace.twins.tenants import Tenants
from headrace.twins.write.apply import Applier
from headrace.twins.write.entities import Entities
from headrace.twins.write.journal_maintenance import JournalMaintenance
from headrace.twins.write.operations import LocalOperations
from headrace.twins.write.readings import Readings
from tests.support.backends import Side


class NoHistory:
    flushed_before = 1 << 62

    def add(self, change):
        pass

    async def has_record(self, call, entity_id):
        return False

    async def end_attribute(self, call, write):
        return False


class StoredEntities:
    def __init__(self, backend, timeout_s, **cache_limits):
        self.backend = backend
        self.store = backend.store
        self.clock = backend.gate.clock
        self.journal = TwinJournal(backend.twin_journal(), backend.gate)
        self.documents = backend.documents()
        self.cache = EntityCache(backend.entities(), backend.gate, **cache_limits)
        self.applier = Applier(self.cache, self.journal, NoHistory(), Tenants(self.documents), backend.gate)
        self.entities = Entities(self.applier, ShardSearch(self.cache, timeout_s), backend.gate)
        self.operations = LocalOperations(self.entities, NoHistory().end_attribute, NoHistory().has_record)
        self.readings = Readings(self.entities, backend.gate)
        self.changes = []
        self.entities.listeners.append(self.changes.append)

    async def start(self, feed=None):
        """Replays the journal."""
        self.journal_maintenance = JournalMaintenance(self.applier, self.backend.gate, feed or FeedConfig())
        await self.journal_maintenance.start()

    async def write(self, operation, document, namespace="default"):
        write = Write(operation, document["id"], expand_fragment(document, CORE))
        await self.operations.write(Call(namespace, CORE, Principal("")), write)


@asynccontextmanager
async def stored_entities(place, timeout_s=60, start=True, **cache_limits):
    """`place` is a folder for the embedded store, or the URL of a database.

    It ends as a crash does: with all committed, and nothing flushed for the occasion.
    """
    side = Side("postgres", Path(), place) if isinstance(place, str) else Side("sqlite", place)
    async with side:
        stored = StoredEntities(side.backend, timeout_s, **cache_limits)
        if start:
            await stored.start()
        try:
            yield stored
        finally:
            stored.journal_maintenance._is_stopped = True
