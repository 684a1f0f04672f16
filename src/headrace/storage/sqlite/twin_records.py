"""The twins' small documents: tenants and snapshots."""

from typing import Any

import msgspec

from headrace.storage.sqlite.store import Store


class SqliteRecords:
    def __init__(self, store: Store) -> None:
        self._store = store
        store.write(
            "CREATE TABLE IF NOT EXISTS twin_records"
            " (kind TEXT, name TEXT, document BLOB NOT NULL, PRIMARY KEY (kind, name))"
        )

    def all(self, kind: str) -> dict[str, Any]:
        rows = self._store.read("SELECT name, document FROM twin_records WHERE kind = ?", (kind,))
        return {name: msgspec.json.decode(document) for name, document in rows}

    def put(self, kind: str, name: str, document: Any) -> None:
        self._store.write(
            "REPLACE INTO twin_records VALUES (?, ?, ?)", (kind, name, msgspec.json.encode(document))
        )

    def delete(self, kind: str, name: str) -> None:
        self._store.write("DELETE FROM twin_records WHERE kind = ? AND name = ?", (kind, name))
