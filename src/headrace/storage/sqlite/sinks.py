"""The file sinks' manifest."""

from pathlib import Path

from headrace.sinks.files.manifest import ManifestEntry
from headrace.storage.sink_paths import pack_paths, unpack_paths
from headrace.storage.sqlite.store import SqliteStore

_OPEN, _SEALED, REVEALED = range(3)

_SCHEMA = """
CREATE TABLE IF NOT EXISTS sink_parts (
    number INTEGER PRIMARY KEY,
    sink TEXT NOT NULL,
    state INTEGER NOT NULL,
    paths BLOB NOT NULL,
    first_offset INTEGER NOT NULL,
    end_offset INTEGER
);
CREATE INDEX IF NOT EXISTS sink_parts_by_state ON sink_parts (state, sink)
"""


class SqliteSinkManifest:
    def __init__(self, store: SqliteStore) -> None:
        self._store = store
        self._folder = store.folder.path.absolute()
        store.write(_SCHEMA)

    def next_number(self) -> int:
        return int(self._store.read("SELECT coalesce(max(number) + 1, 0) FROM sink_parts")[0][0])

    def opened(self, sink: str, number: int, paths: list[Path], first_offset: int) -> None:
        row = (number, sink, _OPEN, pack_paths(paths, self._folder), first_offset)
        self._store.write("INSERT INTO sink_parts VALUES (?, ?, ?, ?, ?, NULL)", row)

    def sealed(self, number: int, paths: list[Path], end_offset: int) -> None:
        row = (_SEALED, pack_paths(paths, self._folder), end_offset, number)
        self._store.write("UPDATE sink_parts SET state = ?, paths = ?, end_offset = ? WHERE number = ?", row)

    def revealed(self, number: int) -> None:
        self._store.write("UPDATE sink_parts SET state = ? WHERE number = ?", (REVEALED, number))

    def forget(self, number: int) -> None:
        self._store.write("DELETE FROM sink_parts WHERE number = ?", (number,))

    def unfinished(self, sink: str) -> list[ManifestEntry]:
        return self._entries(sink, _OPEN) + self._entries(sink, _SEALED)

    def sinks_with_unfinished(self) -> list[str]:
        rows = self._store.read("SELECT DISTINCT sink FROM sink_parts WHERE state < ?", (REVEALED,))
        return [sink for (sink,) in rows]

    def finished(self, sink: str) -> list[ManifestEntry]:
        return self._entries(sink, REVEALED)

    def _entries(self, sink: str, state: int) -> list[ManifestEntry]:
        query = "SELECT number, paths FROM sink_parts WHERE state = ? AND sink = ? ORDER BY number"
        rows = self._store.read(query, (state, sink))
        return [
            ManifestEntry(number, unpack_paths(paths, self._folder), state != _OPEN) for number, paths in rows
        ]
