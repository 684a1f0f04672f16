"""Loads an export of format 1 into an embedded store of format 1, whose migration then upgrades it."""

import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Final

import apsw
import msgspec

from headrace.storage.sqlite.folder import APPLICATION_ID

_TABLES: Final = """
CREATE TABLE broker_records (namespace, kind, key, value, PRIMARY KEY (namespace, kind, key));
CREATE TABLE broker_pages (log, first, count, size, due_ms, messages_id, states, PRIMARY KEY (log, first));
CREATE TABLE broker_messages (id INTEGER PRIMARY KEY, checksum, messages);
CREATE TABLE route_definitions (route PRIMARY KEY, definition);
CREATE TABLE route_state (position INTEGER PRIMARY KEY, route, name, batch);
CREATE TABLE sink_parts (number INTEGER PRIMARY KEY, sink, paths, first_offset, end_offset, state);
CREATE TABLE twin_documents (kind, namespace, id, body, UNIQUE (kind, namespace, id));
CREATE TABLE twin_entities (entity INTEGER PRIMARY KEY, namespace, id, due, body);
CREATE TABLE twin_notifications (position INTEGER PRIMARY KEY, subscription, id, at_ms, reason, data);
CREATE TABLE twin_journal_sources (number INTEGER PRIMARY KEY, added_at, source);
CREATE TABLE twin_journal (first, next INTEGER PRIMARY KEY, at, position, data);
CREATE TABLE twin_journal_mark (only INTEGER PRIMARY KEY, folded_before);
CREATE TABLE history_entities (namespace, id, evolution, UNIQUE (namespace, id));
CREATE TABLE history_chunks (
    row INTEGER PRIMARY KEY, series, first_number, count, time_min, time_max, stamp_min, stamp_max, data
);
CREATE INDEX history_chunks_by_series ON history_chunks (series, time_max);
CREATE TABLE history_dropped_series (series INTEGER PRIMARY KEY);
"""
# For each kind of record, where its members go.
_INSERTS: Final = {
    "BrokerRecord": "broker_records VALUES (?, ?, ?, ?)",
    "RouteDefinition": "route_definitions VALUES (?, ?)",
    "RouteState": "route_state VALUES (NULL, ?, ?, ?)",
    "SinkPart": "sink_parts VALUES (?1, ?2, ?3, ?4, ?5, (?5 IS NOT NULL) + ?6)",  # open, sealed or revealed
    "TwinDocument": "twin_documents VALUES (?, ?, ?, ?)",
    "TwinEntity": "twin_entities VALUES (NULL, ?, ?, NULL, ?)",
    "TwinNotification": "twin_notifications VALUES (NULL, ?, ?, ?, ?, ?)",
    "TwinSource": "twin_journal_sources VALUES (?, ?, ?)",
    "TwinBatch": "twin_journal VALUES (?, ?, ?, ?, ?)",
    "TwinMark": "twin_journal_mark VALUES (0, ?)",
    "HistoryChunk": "history_chunks VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)",
}


def load(records: Iterable[bytes], path: Path) -> None:
    db = apsw.Connection(str(path))
    try:
        db.pragma("application_id", APPLICATION_ID)
        db.pragma("user_version", 1)
        with db:
            db.execute(_TABLES)
            for kind, *members in map(msgspec.msgpack.decode, records):
                _insert(db, kind, members)
    finally:
        db.close()


def _insert(db: apsw.Connection, kind: str, members: list[Any]) -> None:
    if kind == "BrokerPage":
        *described, states, messages = members
        db.execute("INSERT INTO broker_messages VALUES (NULL, ?, ?)", (zlib.crc32(messages), messages))
        db.execute(
            "INSERT INTO broker_pages VALUES (?, ?, ?, ?, ?, last_insert_rowid(), ?)", (*described, states)
        )
    elif kind == "HistoryEntity":
        namespace, evolution = members
        entity_id = msgspec.msgpack.decode(evolution)[0]
        db.execute("INSERT INTO history_entities VALUES (?, ?, ?)", (namespace, entity_id, evolution))
    else:
        db.execute(f"INSERT INTO {_INSERTS[kind]}", members)
