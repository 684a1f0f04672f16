"""The tables that find entities by type, attribute value and place, and the counts for discovery.

A type or an attribute of one namespace goes by a digest, its `name`.
"""

import struct
from functools import lru_cache
from typing import Final

import msgspec

from headrace.storage.entity_buffer import RowChange
from headrace.storage.index_changes import IndexChanges, value_keys
from headrace.storage.kept_rows import Row
from headrace.storage.postgres.places import geometries_of, well_known_binary
from headrace.storage.postgres.store import Store
from headrace.storage.postgres.values import decoded, digest_of, encoded
from headrace.twins.index_plan import Key
from headrace.twins.packing import outline_of

_ADD_COUNT: Final = """
INSERT INTO twin_census VALUES ($1, $2, $3, $4, $5, $6)
ON CONFLICT (namespace_key, key) DO UPDATE SET count = twin_census.count + excluded.count
"""
_DROP_COUNT: Final = "DELETE FROM twin_census WHERE namespace_key = $1 AND key = $2 AND count = 0"
_ADD_KEY: Final = "INSERT INTO twin_keys VALUES ($1, $2, $3)"
_SIGN: Final = 1 << 63


@lru_cache(maxsize=4096)
def name_of(namespace: str, iri: str) -> bytes:
    return digest_of(namespace, iri)


def sortable(key: Key) -> bytes:
    """Bytes that sort as keys do: numbers, then strings, then bytes."""
    if isinstance(key, bytes):
        return b"\2" + key
    if isinstance(key, str):
        return b"\1" + encoded(key)
    bits = int.from_bytes(struct.pack(">d", key + 0.0))  # the sum turns -0 into 0
    return b"\0" + (2**64 - 1 - bits if bits & _SIGN else bits | _SIGN).to_bytes(8)


def update_indexes(store: Store, changes: list[RowChange]) -> None:
    index = IndexChanges(changes, name_of)
    store.write_many("DELETE FROM twin_types WHERE name = $1 AND entity = $2", index.types_removed)
    store.write_many("INSERT INTO twin_types VALUES ($1, $2)", index.types_added)
    store.write_many(
        "DELETE FROM twin_keys WHERE name = $1 AND entity = $2 AND key = $3",
        [(name, row, sortable(key)) for name, row, old, new in index.rekeyed for key in old - new],
    )
    store.write_many(
        _ADD_KEY,
        [(name, row, sortable(key)) for name, row, old, new in index.rekeyed for key in new - old],
    )
    for change, attribute in index.moved:
        _move(store, change, attribute)
    for (namespace, types, attribute, kind), count in index.counts.items():
        key = digest_of(namespace), digest_of(decoded(types), attribute, kind)
        if count:
            store.write(_ADD_COUNT, (*key, types, attribute, kind, count))
        if count < 0:
            store.write(_DROP_COUNT, key)


def update_values(store: Store, rows: list[Row]) -> None:
    changes = [
        (name_of(row.namespace, iri), row.number, keys)
        for row in rows
        for iri, keys in value_keys(row, outline_of(row.body).names_in(row.changed))
    ]
    store.write_many("DELETE FROM twin_keys WHERE name = $1 AND entity = $2", [each[:2] for each in changes])
    store.write_many(_ADD_KEY, [(name, row, sortable(key)) for name, row, keys in changes for key in keys])


async def read_census(store: Store, namespace: str) -> list[tuple[list[str], str, str, int]]:
    sql = "SELECT types, attribute, kind, count FROM twin_census WHERE namespace_key = $1 ORDER BY 1, 2, 3"
    return [
        (msgspec.json.decode(types), decoded(attribute), decoded(kind), count)
        for types, attribute, kind, count in await store.ask(sql, (digest_of(namespace),))
    ]


def _move(store: Store, change: RowChange, attribute: str) -> None:
    old, new = geometries_of(change.before, attribute), geometries_of(change.after, attribute)
    if old != new:
        place = name_of(change.namespace, attribute), change.row
        if old:
            store.write("DELETE FROM twin_places WHERE name = $1 AND entity = $2", place)
        store.write_many(
            "INSERT INTO twin_places VALUES ($1, $2, ST_GeomFromWKB($3::bytea))",
            [(*place, well_known_binary(geometry)) for geometry in new],
        )
