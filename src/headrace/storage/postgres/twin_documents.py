"""The twins' @contexts, subscriptions and registrations."""

from collections.abc import Iterable

import msgspec

from headrace.storage.postgres.store import PostgresStore
from headrace.storage.postgres.values import decoded, digest_of
from headrace.twins.documents import Document


class PostgresDocuments:
    def __init__(self, store: PostgresStore) -> None:
        self._store = store

    def all(self, kind: str) -> Iterable[tuple[str, str, Document]]:
        sql = "SELECT namespace, id, body FROM twin_documents WHERE kind = $1 ORDER BY position"
        return (
            (decoded(namespace), decoded(document_id), msgspec.json.decode(body))
            for namespace, document_id, body in self._store.read(sql, (kind,))
        )

    def put(self, kind: str, namespace: str, document_id: str, document: Document) -> None:
        self._store.write(
            "INSERT INTO twin_documents VALUES ($1, $2, DEFAULT, $3, $4, $5)"
            " ON CONFLICT (kind, key) DO UPDATE SET body = excluded.body",
            (kind, digest_of(namespace, document_id), namespace, document_id, msgspec.json.encode(document)),
        )

    def delete(self, kind: str, namespace: str, document_id: str) -> None:
        sql = "DELETE FROM twin_documents WHERE kind = $1 AND key = $2"
        self._store.write(sql, (kind, digest_of(namespace, document_id)))
