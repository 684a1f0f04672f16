"""Writes an export's records through the storage protocols, as part of the store's next commit."""

from pathlib import Path

import msgspec

from headrace.broker.persistence.journal import BrokerJournal, JournalBatch, MessagePage
from headrace.routes.persistence.storage import RouteStorage
from headrace.sinks.files.manifest import SinkManifest
from headrace.storage.sink_paths import unpack_paths
from headrace.storage.transfer.records import (
    AnyBrokerRecord,
    BrokerPart,
    BrokerRecord,
    RouteDefinition,
    RouteState,
    SinkPart,
)


def write_broker(journal: BrokerJournal, record: AnyBrokerRecord) -> None:
    batch = JournalBatch()
    if isinstance(record, BrokerRecord):
        batch.records[record.namespace, record.kind, record.key] = record.value
    elif isinstance(record, BrokerPart):
        batch.parts[record.digest] = record.data
    else:
        batch.added.append(MessagePage(*msgspec.structs.astuple(record)[:-1]))
        batch.added[0].digests = record.digests
    journal.append(batch)


def write_route(routes: RouteStorage, record: RouteDefinition | RouteState) -> None:
    if isinstance(record, RouteDefinition):
        routes.define(record.route, record.definition)
    else:
        routes.append(record.route, record.table, record.batch)


def write_sink_part(manifest: SinkManifest, part: SinkPart, folder: Path) -> None:
    """`folder` is the one that the manifest takes for the data folder."""
    paths = unpack_paths(part.paths, folder.absolute())
    manifest.opened(part.sink, part.number, paths, part.first_offset)
    if part.end_offset is not None:
        manifest.sealed(part.number, paths, part.end_offset)
    if part.is_revealed:
        manifest.revealed(part.number)
