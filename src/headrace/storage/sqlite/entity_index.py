"""The tables that find entities by type, attribute value and location, and the counts for discovery.

A type or an attribute of one namespace goes by a small number, its `name`.
"""

from typing import Any, Final

import msgspec

from headrace.storage.entity_buffer import RowChange
from headrace.storage.index_changes import IndexChanges, value_keys
from headrace.storage.kept_rows import Row
from headrace.storage.sqlite.key_upkeep import KeyUpkeep, Rekeying
from headrace.storage.sqlite.store import Store
from headrace.twins.index_plan import location_box
from headrace.twins.model import LOCATION
from headrace.twins.packing import outline_of

_SCHEMA: Final = """
CREATE TABLE IF NOT EXISTS twin_names (
    name INTEGER PRIMARY KEY, namespace TEXT NOT NULL, iri TEXT NOT NULL, stale INTEGER NOT NULL DEFAULT 0,
    UNIQUE (namespace, iri)
);
CREATE TABLE IF NOT EXISTS twin_types
    (name INTEGER, entity INTEGER, PRIMARY KEY (name, entity)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS twin_keys
    (name INTEGER, entity INTEGER, key, PRIMARY KEY (name, entity, key)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS twin_keys_by_key ON twin_keys (name, key, entity);
CREATE VIRTUAL TABLE IF NOT EXISTS twin_places USING rtree (entity, west, east, south, north);
CREATE TABLE IF NOT EXISTS twin_census (
    namespace TEXT, types BLOB, attribute TEXT, kind TEXT, count INTEGER NOT NULL,
    PRIMARY KEY (namespace, types, attribute, kind)
) WITHOUT ROWID
"""
_DELETE_TYPE: Final = "DELETE FROM twin_types WHERE name = ? AND entity = ?"
_INSERT_TYPE: Final = "INSERT INTO twin_types VALUES (?, ?)"
_DELETE_PLACE: Final = "DELETE FROM twin_places WHERE entity = ?"
_PUT_PLACE: Final = "REPLACE INTO twin_places VALUES (?, ?, ?, ?, ?)"
_ADD_COUNT: Final = (
    "INSERT INTO twin_census VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET count = count + excluded.count"
)
_DROP_COUNT: Final = (
    "DELETE FROM twin_census WHERE (namespace, types, attribute, kind, count) = (?, ?, ?, ?, 0)"
)

_NAMES_CACHED_MAX: Final = 20_000


class EntityIndex:
    def __init__(self, store: Store) -> None:
        self._store = store
        store.write(_SCHEMA)
        self.keys = KeyUpkeep(store)
        self._names: dict[tuple[str, str], int] = {}

    def name(self, namespace: str, iri: str) -> int:
        """0 for one that no entity ever had."""
        name = self._names.get((namespace, iri), 0)
        if not name:
            rows = self._store.read(
                "SELECT name FROM twin_names WHERE namespace = ? AND iri = ?", (namespace, iri)
            )
            if rows:
                if len(self._names) >= _NAMES_CACHED_MAX:
                    self._names.clear()
                name = self._names[namespace, iri] = rows[0][0]
        return name

    def update(self, changes: list[RowChange]) -> None:
        index = IndexChanges(changes, self._named)
        self._write(_DELETE_TYPE, index.types_removed)
        self._write(_INSERT_TYPE, index.types_added)
        self.keys.write(index.rekeyed)
        self._move([change for change, attribute in index.moved if attribute == LOCATION])
        self._write(_ADD_COUNT, [(*key, count) for key, count in index.counts.items() if count])
        self._write(_DROP_COUNT, [key for key, count in index.counts.items() if count < 0])

    def revalue(self, rows: list[Row]) -> None:
        changes: list[Rekeying] = []
        for row in rows:
            changed = outline_of(row.body).names_in(row.changed)
            followed = [iri for iri in changed if self.keys.follows(self.name(row.namespace, iri))]
            for iri, keys in value_keys(row, followed):
                changes.append((self.name(row.namespace, iri), row.number, keys, keys))
        self.keys.replace(changes)

    def census(self, namespace: str) -> list[tuple[list[str], str, str, int]]:
        sql = "SELECT types, attribute, kind, count FROM twin_census WHERE namespace = ?"
        rows = self._store.read(sql, (namespace,))
        return [
            (msgspec.json.decode(types), attribute, kind, count) for types, attribute, kind, count in rows
        ]

    def _named(self, namespace: str, iri: str) -> int:
        name = self.name(namespace, iri)
        if not name:
            self._store.write("INSERT INTO twin_names (namespace, iri) VALUES (?, ?)", (namespace, iri))
        return name or self.name(namespace, iri)

    def _move(self, changes: list[RowChange]) -> None:
        gone, placed = [], []
        for change in changes:
            box = None if change.after is None else location_box(change.after)
            if box is None:
                gone.append((change.row,))
            elif change.before is None or box != location_box(change.before):
                placed.append((change.row, box[0], box[2], box[1], box[3]))
        self._write(_DELETE_PLACE, gone)
        self._write(_PUT_PLACE, placed)

    def _write(self, sql: str, rows: list[Any]) -> None:
        if rows:
            self._store.write_many(sql, rows)
