"""Stored entities in the test's own process, on a clock that the test can move."""

from contextlib import asynccontextmanager

from headrace.access.principal import Principal
from headrace.core.loop_clock import LoopClock
from headrace.storage.sqlite.entities import SqliteEntities
from headrace.storage.sqlite.store import Store
from headrace.storage.sqlite.twin_documents import SqliteDocuments
from headrace.twins.calls import Call, Write
from headrace.twins.entities import Entities
from headrace.twins.expansion import expand_fragment
from headrace.twins.jsonld.context import CORE
from headrace.twins.operations import LocalOperations
from headrace.twins.tenants import Tenants


class ShiftedClock(LoopClock):
    shift_ms = 0

    def now_ms(self):
        return super().now_ms() + self.shift_ms


class StoredEntities:
    def __init__(self, store, timeout_s):
        self.store = store
        self.clock = store.gate.clock
        self.entities = Entities(
            SqliteEntities(store), Tenants(SqliteDocuments(store)), store.gate, timeout_s
        )
        self.operations = LocalOperations(self.entities)
        self.changes = []
        self.entities.listeners.append(self.changes.append)

    async def write(self, operation, document, namespace="default"):
        write = Write(operation, document["id"], expand_fragment(document, CORE))
        await self.operations.write(Call(namespace, CORE, Principal("")), write)


@asynccontextmanager
async def stored_entities(folder, timeout_s=60):
    failures = []
    store = Store(folder, ShiftedClock(), failures.append, sync=lambda descriptor: None)
    try:
        yield StoredEntities(store, timeout_s)
    finally:
        await store.close()
    assert not failures
