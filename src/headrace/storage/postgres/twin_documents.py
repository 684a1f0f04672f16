"""The twins' @contexts, subscriptions and registrations."""

from collections.abc import Iterable
from typing import Final

import msgspec

from headrace.storage.postgres.pipeline import Rows
from headrace.storage.postgres.store import PostgresStore
from headrace.storage.postgres.values import decoded, digest_of
from headrace.twins.documents import Document

_ALL: Final = (
    "SELECT namespace, id, body FROM twin_documents WHERE shard = $1 AND kind = $2 ORDER BY position"
)
_PUT: Final = """INSERT INTO twin_documents VALUES ($1, $2, DEFAULT, $3, $4, $5, $6)
    ON CONFLICT (shard, kind, key) DO UPDATE SET body = excluded.body"""


class PostgresDocuments:
    def __init__(self, store: PostgresStore, shard: int = 0) -> None:
        self._store = store
        self._shard = shard

    def all(self, kind: str) -> Iterable[tuple[str, str, Document]]:
        return _documents(self._store.read(_ALL, (self._shard, kind)))

    async def fetch_all(self, kind: str) -> Iterable[tuple[str, str, Document]]:
        """As `all`, without holding the loop."""
        return _documents(await self._store.ask(_ALL, (self._shard, kind)))

    def put(self, kind: str, namespace: str, document_id: str, document: Document) -> None:
        key, body = digest_of(namespace, document_id), msgspec.json.encode(document)
        self._store.write(_PUT, (kind, key, namespace, document_id, body, self._shard))

    def delete(self, kind: str, namespace: str, document_id: str) -> None:
        sql = "DELETE FROM twin_documents WHERE shard = $1 AND kind = $2 AND key = $3"
        self._store.write(sql, (self._shard, kind, digest_of(namespace, document_id)))


def _documents(rows: Rows) -> Iterable[tuple[str, str, Document]]:
    return (
        (decoded(namespace), decoded(document_id), msgspec.json.decode(body))
        for namespace, document_id, body in rows
    )
