"""Storage for what the twins keep wholly in memory: @contexts, subscriptions and registrations."""

from collections.abc import Iterable
from typing import Any, Protocol

Document = dict[str, Any]


class Documents(Protocol):
    """JSON documents by kind, namespace and id. Each change is part of the next commit."""

    def all(self, kind: str) -> Iterable[tuple[str, str, Document]]:
        """Each namespace, id and document, oldest first. Read once, at start-up."""

    def put(self, kind: str, namespace: str, document_id: str, document: Document) -> None: ...

    def delete(self, kind: str, namespace: str, document_id: str) -> None: ...
