"""A unit's manifest of archive files."""

from pathlib import Path

from headrace.sinks.files.manifest import ManifestEntry
from headrace.storage.postgres.store import PostgresStore
from headrace.storage.postgres.values import decoded
from headrace.storage.sink_paths import pack_paths, unpack_paths

_OPEN, _SEALED, _REVEALED = range(3)
_ONE = "WHERE unit = $1 AND number = $2"


class PostgresSinkManifest:
    def __init__(self, store: PostgresStore, folder: Path) -> None:
        self._store = store
        self._unit = store.unit
        self._folder = folder.absolute()

    def next_number(self) -> int:
        sql = "SELECT coalesce(max(number) + 1, 0) FROM sink_parts WHERE unit = $1"
        return int(self._store.read(sql, (self._unit,))[0][0])

    def opened(self, sink: str, number: int, paths: list[Path], first_offset: int) -> None:
        row = self._unit, number, sink, _OPEN, pack_paths(paths, self._folder), first_offset
        self._store.write("INSERT INTO sink_parts VALUES ($1, $2, $3, $4, $5, $6)", row)

    def sealed(self, number: int, paths: list[Path], end_offset: int) -> None:
        row = self._unit, number, _SEALED, pack_paths(paths, self._folder), end_offset
        self._store.write(f"UPDATE sink_parts SET state = $3, paths = $4, end_offset = $5 {_ONE}", row)

    def revealed(self, number: int) -> None:
        self._store.write(f"UPDATE sink_parts SET state = $3 {_ONE}", (self._unit, number, _REVEALED))

    def forget(self, number: int) -> None:
        self._store.write(f"DELETE FROM sink_parts {_ONE}", (self._unit, number))

    def unfinished(self, sink: str) -> list[ManifestEntry]:
        return self._entries(sink, _OPEN) + self._entries(sink, _SEALED)

    def sinks_with_unfinished(self) -> list[str]:
        sql = "SELECT DISTINCT sink FROM sink_parts WHERE unit = $1 AND state < $2"
        return [decoded(sink) for (sink,) in self._store.read(sql, (self._unit, _REVEALED))]

    def finished(self, sink: str) -> list[ManifestEntry]:
        return self._entries(sink, _REVEALED)

    def _entries(self, sink: str, state: int) -> list[ManifestEntry]:
        sql = "SELECT number, paths FROM sink_parts WHERE (unit, state, sink) = ($1, $2, $3) ORDER BY number"
        rows = self._store.read(sql, (self._unit, state, sink))
        return [
            ManifestEntry(number, unpack_paths(paths, self._folder), state != _OPEN) for number, paths in rows
        ]
