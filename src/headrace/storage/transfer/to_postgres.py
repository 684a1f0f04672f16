"""Fills an empty PostgreSQL database in one transaction, so that a failed import leaves it empty."""

from collections.abc import Iterable
from pathlib import Path
from typing import Final

import msgspec

from headrace.core.loop_clock import LoopClock
from headrace.storage.errors import StoreError
from headrace.storage.postgres.backend import PostgresBackend
from headrace.storage.transfer import records
from headrace.storage.transfer.records import Record, TwinsRecord
from headrace.storage.transfer.writers import write_broker, write_route, write_sink_part
from headrace.twins.history.blocks import Block
from headrace.twins.history.store import Update, decode_entity, decode_state
from headrace.twins.log.batches import ChangeBatch
from headrace.twins.model import expiry
from headrace.twins.state.packing import unpack
from headrace.twins.state.store import EntityRow
from headrace.twins.subscriptions.notification_log import StoredRow

_RECORDS_IN_FLIGHT_MAX: Final = 128
_TABLES_IN_USE: Final = (
    "broker_records",
    "route_definitions",
    "twin_entities",
    "twin_documents",
    "twin_journal",
    "history_entities",
)


async def import_records(url: str, unit: str, source: Iterable[Record]) -> None:
    """The twins' records belong to the whole database, and the others go to `unit`."""
    failures: list[Exception] = []
    backend = await PostgresBackend.open(url, unit, LoopClock(), failures.append)
    try:
        _write_all(backend, source)  # it never yields to the loop, so the gate cannot commit half way
    except BaseException:
        backend.gate.fail(StoreError("the import was abandoned"))
        raise
    finally:
        await backend.close()
    if failures:
        raise failures[0]


def _write_all(backend: PostgresBackend, source: Iterable[Record]) -> None:
    if any(backend.store.read(f"SELECT 1 FROM {table} LIMIT 1") for table in _TABLES_IN_USE):
        raise StoreError("the database has been used by a server or an import; import into a new one")
    journal, routes, manifest = backend.broker_journal(), backend.routes(), backend.sink_manifest()
    twins = _TwinsWriter(backend)
    for count, record in enumerate(source, 1):
        if isinstance(record, records.AnyBrokerRecord):
            write_broker(journal, record)
        elif isinstance(record, records.RouteDefinition | records.RouteState):
            write_route(routes, record)
        elif isinstance(record, records.SinkPart):
            write_sink_part(manifest, record, Path())
        else:
            twins.write(record)
        if count % _RECORDS_IN_FLIGHT_MAX == 0:
            backend.store.read("SELECT 1")  # waits for all that is queued


class _TwinsWriter:
    def __init__(self, backend: PostgresBackend) -> None:
        self._entities = backend.entities()
        self._entity_count = 0
        self._documents = backend.documents()
        self._notifications = backend.notifications()
        self._notification_position = 0
        self._journal = backend.twin_journal()
        self._history = backend.history()

    def write(self, record: TwinsRecord) -> None:
        match record:
            case records.TwinDocument(kind, namespace, document_id, body):
                self._documents.put(kind, namespace, document_id, msgspec.json.decode(body))
            case records.TwinEntity(namespace, entity_id, body, ranks):
                self._entity_count += 1
                row = EntityRow(self._entity_count, namespace, entity_id, ranks, body)
                row.due = expiry.due(unpack(body))
                self._entities.write([], [row], [])
            case records.TwinNotification(audience, row_id, at_ms, reason, data, refusal, position):
                position = self._notification_position = position or self._notification_position + 1
                self._notifications.add(StoredRow(position, audience, row_id, at_ms, reason, refusal, data))
            case records.TwinBatch():
                self._journal.append(ChangeBatch(*msgspec.structs.astuple(record)))
            case records.TwinMark(flushed_before):
                self._journal.set_flushed_before(flushed_before)
            case records.HistoryState(state):
                self._history.apply(Update(decode_state(state)))
            case records.HistoryEntity(namespace, data):
                entity = decode_entity(data)
                self._history.apply(Update(entities={(namespace, entity.id): entity}))
            case records.HistoryBlock(info, data):
                self._history.apply(Update(added=[Block(info, data)]))
