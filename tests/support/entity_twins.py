"""Stored entities in the test's own process, on a clock that the test can move."""

from contextlib import asynccontextmanager
from pathlib import Path

from headrace.access.principal import Principal
from headrace.twins.calls import Call, Write
from headrace.twins.entities import Entities
from headrace.twins.expansion import expand_fragment
from headrace.twins.jsonld.context import CORE
from headrace.twins.operations import LocalOperations
from headrace.twins.tenants import Tenants
from tests.support.backends import Side


class StoredEntities:
    def __init__(self, backend, timeout_s):
        self.backend = backend
        self.store = backend.store
        self.clock = backend.gate.clock
        self.entities = Entities(backend.entities(), Tenants(backend.documents()), backend.gate, timeout_s)
        self.operations = LocalOperations(self.entities)
        self.changes = []
        self.entities.listeners.append(self.changes.append)

    def leave_rows_unwritten(self):
        """As under a journal. Returns the list that gets each revision."""
        revisions = []
        self.entities.record_values = lambda revision, _: revisions.append(revision)
        return revisions

    async def write(self, operation, document, namespace="default"):
        write = Write(operation, document["id"], expand_fragment(document, CORE))
        await self.operations.write(Call(namespace, CORE, Principal("")), write)


@asynccontextmanager
async def stored_entities(place, timeout_s=60):
    """`place` is a folder for the embedded store, or the URL of a database."""
    side = Side("postgres", Path(), place) if isinstance(place, str) else Side("sqlite", place)
    async with side:
        yield StoredEntities(side.backend, timeout_s)
