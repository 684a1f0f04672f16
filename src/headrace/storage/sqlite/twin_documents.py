"""The twins' @contexts, subscriptions and registrations in SQLite."""

from collections.abc import Iterable

import msgspec

from headrace.storage.sqlite.store import SqliteStore
from headrace.twins.documents import Document


class SqliteDocuments:
    def __init__(self, store: SqliteStore) -> None:
        self._store = store
        store.write(
            """CREATE TABLE IF NOT EXISTS twin_documents (
                kind TEXT NOT NULL, namespace TEXT NOT NULL, id TEXT NOT NULL, body BLOB NOT NULL,
                UNIQUE (kind, namespace, id))"""
        )

    def all(self, kind: str) -> Iterable[tuple[str, str, Document]]:
        rows = self._store.read(
            "SELECT namespace, id, body FROM twin_documents WHERE kind = ? ORDER BY rowid", (kind,)
        )
        return ((namespace, document_id, msgspec.json.decode(body)) for namespace, document_id, body in rows)

    def put(self, kind: str, namespace: str, document_id: str, document: Document) -> None:
        self._store.write(
            "INSERT INTO twin_documents VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET body = excluded.body",
            (kind, namespace, document_id, msgspec.json.encode(document)),
        )

    def delete(self, kind: str, namespace: str, document_id: str) -> None:
        self._store.write(
            "DELETE FROM twin_documents WHERE kind = ? AND namespace = ? AND id = ?",
            (kind, namespace, document_id),
        )
