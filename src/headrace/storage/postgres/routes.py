"""A unit's route definitions and state journals."""

from typing import Final

from headrace.storage.postgres.store import PostgresStore
from headrace.storage.postgres.values import decoded, key_of

_OF_ROUTE: Final = "route_state WHERE unit = $1 AND route = $2"


class PostgresRouteStorage:
    def __init__(self, store: PostgresStore) -> None:
        self._store = store
        self._unit = store.unit
        sql = "SELECT coalesce(max(position), 0) FROM route_state WHERE unit = $1"
        self._position: int = store.read(sql, (store.unit,))[0][0]

    def append(self, route: str, table: str, batch: bytes) -> int:
        self._position += 1
        row = self._unit, key_of(route), key_of(table), self._position, batch
        self._store.write("INSERT INTO route_state VALUES ($1, $2, $3, $4, $5)", row)
        return self._position

    def batches(self, route: str, table: str) -> list[tuple[int, bytes]]:
        sql = f"SELECT position, batch FROM {_OF_ROUTE} AND name = $3 ORDER BY position"
        return self._store.read(sql, (self._unit, key_of(route), key_of(table)))

    def trim(self, route: str, table: str, start: int, end: int) -> None:
        sql = f"DELETE FROM {_OF_ROUTE} AND name = $3 AND position >= $4 AND position < $5"
        self._store.write(sql, (self._unit, key_of(route), key_of(table), start, end))

    def keep_tables(self, route: str, tables: list[str]) -> None:
        kept = [key_of(table) for table in tables]
        self._store.write(f"DELETE FROM {_OF_ROUTE} AND name <> ALL ($3)", (self._unit, key_of(route), kept))

    def definitions(self) -> dict[str, bytes]:
        sql = "SELECT route, definition FROM route_definitions WHERE unit = $1 ORDER BY position"
        return {decoded(route): definition for route, definition in self._store.read(sql, (self._unit,))}

    def define(self, route: str, definition: bytes | None) -> None:
        key = self._unit, key_of(route)
        self._store.write("DELETE FROM route_definitions WHERE unit = $1 AND key = $2", key)
        if definition is None:
            self.keep_tables(route, [])
        else:
            sql = "INSERT INTO route_definitions VALUES ($1, $2, DEFAULT, $3, $4)"
            self._store.write(sql, (*key, route, definition))
