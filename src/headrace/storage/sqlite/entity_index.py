"""The tables that find entities by type, attribute value and location, and the counts for discovery.

A type or an attribute of one namespace goes by a small number, its `name`.
"""

from collections import Counter
from typing import Any, Final

import msgspec

from headrace.storage.sqlite.store import Store
from headrace.twins.index_plan import index_keys, location_box
from headrace.twins.model import LOCATION, Entity, Instance

_SCHEMA: Final = """
CREATE TABLE IF NOT EXISTS twin_names
    (name INTEGER PRIMARY KEY, namespace TEXT NOT NULL, iri TEXT NOT NULL, UNIQUE (namespace, iri));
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
_DELETE_KEY: Final = "DELETE FROM twin_keys WHERE name = ? AND entity = ? AND key = ?"
_INSERT_KEY: Final = "INSERT OR IGNORE INTO twin_keys VALUES (?, ?, ?)"
_DELETE_PLACE: Final = "DELETE FROM twin_places WHERE entity = ?"
_PUT_PLACE: Final = "REPLACE INTO twin_places VALUES (?, ?, ?, ?, ?)"
_ADD_COUNT: Final = (
    "INSERT INTO twin_census VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET count = count + excluded.count"
)
_DROP_COUNT: Final = (
    "DELETE FROM twin_census WHERE (namespace, types, attribute, kind, count) = (?, ?, ?, ?, 0)"
)

_NAMES_CACHED_MAX: Final = 20_000
_NOTHING: Final[Entity] = {"type": [], "attrs": {}}
_NO_INSTANCES: Final[list[Instance]] = []


class EntityIndex:
    def __init__(self, store: Store) -> None:
        self._store = store
        store.write(_SCHEMA)
        self._names: dict[tuple[str, str], int] = {}
        statements = (_DELETE_TYPE, _INSERT_TYPE, _DELETE_KEY, _INSERT_KEY, _DELETE_PLACE, _PUT_PLACE)
        self._rows: dict[str, list[tuple[Any, ...]]] = {sql: [] for sql in statements}
        self._counts: Counter[tuple[str, bytes, str, str]] = Counter()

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

    def change(self, namespace: str, row: int, before: Entity | None, after: Entity | None) -> None:
        old, new = before or _NOTHING, after or _NOTHING
        old_attributes, new_attributes = old["attrs"], new["attrs"]
        reshaped = old["type"] != new["type"]
        if reshaped:
            old_types, new_types = set(old["type"]), set(new["type"])
            self._rows[_DELETE_TYPE] += [(self._named(namespace, iri), row) for iri in old_types - new_types]
            self._rows[_INSERT_TYPE] += [(self._named(namespace, iri), row) for iri in new_types - old_types]
        for iri, instances in new_attributes.items():
            old_instances = old_attributes.get(iri, _NO_INSTANCES)
            if instances is not old_instances:
                self._change_keys(namespace, row, iri, old_instances, instances)
                reshaped = reshaped or _kinds(instances) != _kinds(old_instances)
        for iri, old_instances in old_attributes.items():
            if iri not in new_attributes:
                self._change_keys(namespace, row, iri, old_instances, _NO_INSTANCES)
                reshaped = True
        if old_attributes.get(LOCATION) is not new_attributes.get(LOCATION):
            self._move(row, old, new)
        if reshaped:
            self._count(namespace, before, -1)
            self._count(namespace, after, 1)

    def flush(self) -> None:
        for sql, rows in self._rows.items():
            if rows:
                self._store.write_many(sql, rows)
                rows.clear()
        if self._counts:
            self._store.write_many(
                _ADD_COUNT, [(*key, count) for key, count in self._counts.items() if count]
            )
            self._store.write_many(_DROP_COUNT, [key for key, count in self._counts.items() if count < 0])
            self._counts.clear()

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

    def _change_keys(
        self, namespace: str, row: int, iri: str, old: list[Instance], new: list[Instance]
    ) -> None:
        old_keys, new_keys = index_keys(old), index_keys(new)
        if old_keys != new_keys:
            name = self._named(namespace, iri)
            for key in old_keys - new_keys:
                self._rows[_DELETE_KEY].append((name, row, key))
            for key in new_keys - old_keys:
                self._rows[_INSERT_KEY].append((name, row, key))

    def _move(self, row: int, old: Entity, new: Entity) -> None:
        box = location_box(new)
        if box is None:
            self._rows[_DELETE_PLACE].append((row,))
        elif box != location_box(old):
            self._rows[_PUT_PLACE].append((row, box[0], box[2], box[1], box[3]))

    def _count(self, namespace: str, entity: Entity | None, step: int) -> None:
        if entity is not None:
            types = msgspec.json.encode(entity["type"])
            self._counts[namespace, types, "", ""] += step
            for iri, instances in entity["attrs"].items():
                for instance in instances:
                    self._counts[namespace, types, iri, instance["type"]] += step


def _kinds(instances: list[Instance]) -> list[str]:
    return [instance["type"] for instance in instances]
