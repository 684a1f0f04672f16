"""Reads an embedded store as of one commit. Its indexes stay behind, to be built again."""

import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, Final

import apsw

from headrace.broker.persistence.packing import unpack
from headrace.storage.entity_rows import checked_row
from headrace.storage.errors import StoreError
from headrace.storage.history_sql import INFO
from headrace.storage.sqlite.backup import reading
from headrace.storage.sqlite.folder import DATABASE_NAME, DataFolder
from headrace.storage.sqlite.history_tables import checked_block, checked_entity
from headrace.storage.sqlite.migrations import is_current
from headrace.storage.sqlite.sinks import REVEALED
from headrace.storage.transfer import records
from headrace.storage.transfer.records import Record
from headrace.twins.history.store import decode_state
from headrace.twins.model.checksums import DamagedData, checked_body


def _checked(data: bytes, checksum: int | None) -> bytes:
    if checksum is None or zlib.crc32(data) != checksum:
        raise StoreError("the store is damaged (a page of messages does not match its checksum)")
    return data


def _shared_part(digest: bytes, data: bytes, checksum: int | None) -> Record:
    return records.BrokerPart(digest, _checked(data, checksum))


def _page(*row: Any) -> Record:
    log, first, count, size, due_ms, states, messages, checksum, digests = row
    named = [] if digests is None else unpack(digests)
    return records.BrokerPage(log, first, count, size, due_ms, states, _checked(messages, checksum), named)


def _entity(*members: Any) -> Record:
    row = checked_row(*members)
    return records.TwinEntity(row.namespace, row.id, row.body, row.ranks)


def _twin_batch(first: int, end: int, at: int, total_bytes: int, data: bytes) -> records.TwinBatch:
    checked_body(data, "a batch of the twins' journal")
    return records.TwinBatch(first, end, at, total_bytes, data)


def _history_state(data: bytes) -> Record:
    decode_state(data)  # which checks it
    return records.HistoryState(data)


def _part(number: int, sink: str, paths: bytes, first: int, end: int | None, state: int) -> Record:
    return records.SinkPart(number, sink, paths, first, end, state == REVEALED)


# For each table: what makes a record of a row, the columns, and the rest of the query.
_TABLES: Final[dict[str, tuple[Callable[..., Record], str, str]]] = {
    "broker_records": (records.BrokerRecord, "namespace, kind, key, value", ""),
    "broker_parts": (
        _shared_part,
        "digest, messages, checksum",
        "LEFT JOIN broker_messages ON id = messages_id",
    ),
    "broker_pages": (
        _page,
        "log, first, count, size, due_ms, states, messages, checksum, digests",
        "LEFT JOIN broker_page_parts USING (log, first) "
        "LEFT JOIN broker_messages ON id = messages_id ORDER BY log, first",
    ),
    "route_definitions": (records.RouteDefinition, "route, definition", "ORDER BY rowid"),
    "route_state": (records.RouteState, "route, name, batch", "ORDER BY position"),
    "sink_parts": (_part, "number, sink, paths, first_offset, end_offset, state", "ORDER BY number"),
    "twin_documents": (records.TwinDocument, "kind, namespace, id, body", "ORDER BY rowid"),
    "twin_entities": (_entity, "entity, namespace, id, ranks, body, checksum", "ORDER BY entity"),
    "twin_notifications": (
        records.TwinNotification,
        "audience, id, at_ms, reason, data, refusal, position",
        "ORDER BY position",
    ),
    "twin_journal": (_twin_batch, "first, next, at, position, data", "ORDER BY next"),
    "twin_journal_mark": (records.TwinMark, "flushed_before", ""),
    "history_state": (_history_state, "state", ""),
    "history_entities": (
        lambda *row: records.HistoryEntity(*checked_entity(*row)),
        "namespace, types, record",
        "",
    ),
    "history_blocks": (lambda *row: records.HistoryBlock(*checked_block(*row)), f"{INFO}, data", ""),
}


def stored_records(folder: Path) -> Iterator[Record]:
    """A store of an earlier format stays as it is, and a copy of it is upgraded."""
    with reading(folder / DATABASE_NAME) as db:
        if is_current(db):
            yield from _records(db)
        else:
            yield from upgraded_records(lambda path: db.execute("VACUUM INTO ?", (str(path),)))


def upgraded_records(write_store: Callable[[Path], object]) -> Iterator[Record]:
    """Those of the store that `write_store` makes in a temporary folder, once that has today's format."""
    with tempfile.TemporaryDirectory(prefix="headrace-upgrade-") as name:
        folder = DataFolder(Path(name))
        try:
            write_store(folder.database_path)
            with closing(folder.open_database()) as db:
                yield from _records(db)
        finally:
            folder.release()


def _records(db: apsw.Connection) -> Iterator[Record]:
    if not db.table_exists(None, "broker_page_parts"):  # any table may be missing, and this one is joined
        db.execute("CREATE TEMP TABLE broker_page_parts (log, first, digests)")
    db.execute("BEGIN")
    try:
        for table, (record, columns, rest) in _TABLES.items():
            if db.table_exists(None, table):
                for row in db.execute(f"SELECT {columns} FROM {table} {rest}"):
                    yield record(*row)
    except DamagedData as error:
        raise StoreError(f"the store is damaged: {error}") from None
