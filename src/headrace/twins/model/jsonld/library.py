"""The @contexts that the server stores (5.13): hosted for a tenant, made by itself, or downloaded."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final

import msgspec

from headrace.core.clock import Clock
from headrace.twins.documents import Document, Documents
from headrace.twins.model.errors import BadRequestData
from headrace.twins.model.jsonld.config import ContextsConfig
from headrace.twins.model.times import format_instant

HOSTED: Final = "Hosted"
CACHED: Final = "Cached"
IMPLICIT: Final = "ImplicitlyCreated"
KINDS: Final = (HOSTED, CACHED, IMPLICIT)

PATH: Final = "/ngsi-ld/v1/jsonldContexts/"
_DOCUMENT_KIND: Final = "context"
_ENTRY_OVERHEAD_BYTES: Final = 512


@dataclass
class StoredContext:
    local_id: str
    kind: str
    namespace: str  # empty for a download, which is public
    origin: str  # the URL of a download
    text: str  # the value of `@context`, as JSON
    created_ms: int
    expires_ms: int | None = None

    @property
    def value(self) -> Any:
        return msgspec.json.decode(self.text)

    @property
    def size(self) -> int:
        return len(self.text) + _ENTRY_OVERHEAD_BYTES


def derived_id(*parts: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, "\n".join(parts)))


class Library:
    def __init__(self, config: ContextsConfig, documents: Documents, clock: Clock, public_url: str) -> None:
        self.public_url = public_url  # the scheme and host at which others reach this server
        # Each hears of an entry that was stored (True) or removed, within the same commit.
        self.listeners: list[Callable[[StoredContext, bool], None]] = []
        self._config = config
        self._documents = documents
        self._clock = clock
        self._started_ms = clock.now_ms()
        self._entries = {key: StoredContext(**fields) for _, key, fields in documents.all(_DOCUMENT_KIND)}
        self._size = sum(entry.size for entry in self._entries.values())

    def visible(self, namespace: str) -> list[StoredContext]:
        return [entry for entry in self._entries.values() if entry.namespace in ("", namespace)]

    def find(self, namespace: str, reference: str, to_read: bool = False) -> StoredContext | None:
        """By local id or by URL.

        An implicit @context can be read without its tenant, since receivers follow a bare link to it.
        """
        entry = self._entries.get(reference.rpartition(PATH)[2]) or self._entries.get(derived_id(reference))
        if entry is None or entry.namespace in ("", namespace) or (to_read and entry.kind == IMPLICIT):
            return entry
        return None

    def built_in(self, url: str) -> StoredContext:
        """A core @context, described as if it had been downloaded at start-up."""
        return StoredContext(derived_id(url), CACHED, "", url, "", self._started_ms)

    def url_of(self, entry: StoredContext) -> str:
        return entry.origin or self.public_url + PATH + entry.local_id

    def describe(self, entry: StoredContext) -> Document:
        """5.13.3.5"""
        details = {
            "URL": self.url_of(entry),
            "localId": entry.local_id,
            "kind": entry.kind,
            "createdAt": format_instant(entry.created_ms * 1000),
        }
        if entry.expires_ms is not None:
            details["expiresAt"] = format_instant(entry.expires_ms * 1000)
        return details

    def host(self, namespace: str, value: Any) -> StoredContext:
        text = msgspec.json.encode(value).decode()
        return self._add(StoredContext(str(uuid.uuid4()), HOSTED, namespace, "", text, self._clock.now_ms()))

    def host_implicitly(self, namespace: str, value: Any) -> StoredContext:
        """The same @context always gets the same URL."""
        text = msgspec.json.encode(value).decode()
        local_id = derived_id(namespace, text)
        return self._entries.get(local_id) or self._add(
            StoredContext(local_id, IMPLICIT, namespace, "", text, self._clock.now_ms())
        )

    def cache(self, url: str, value: Any, lifetime_ms: int) -> StoredContext:
        now, text = self._clock.now_ms(), msgspec.json.encode(value).decode()
        return self._add(StoredContext(derived_id(url), CACHED, "", url, text, now, now + lifetime_ms))

    def remove(self, entry: StoredContext) -> None:
        self._size -= self._entries.pop(entry.local_id).size
        self._documents.delete(_DOCUMENT_KIND, entry.namespace, entry.local_id)
        for listener in self.listeners:
            listener(entry, False)

    def _add(self, entry: StoredContext) -> StoredContext:
        if len(entry.text) > self._config.document_bytes_max:
            raise BadRequestData(f"@context: longer than {self._config.document_bytes_max} bytes")
        self._check_room(entry.size)
        replaced = self._entries.pop(entry.local_id, None)
        self._size -= replaced.size if replaced else 0
        self._make_room(entry.size)
        self._entries[entry.local_id] = entry
        self._size += entry.size
        self._documents.put(_DOCUMENT_KIND, entry.namespace, entry.local_id, vars(entry))
        for listener in self.listeners:
            listener(entry, True)
        return entry

    def _check_room(self, size: int) -> None:
        """Checked before any eviction, so that a refused @context evicts no download."""
        most = self._config.stored_bytes_max
        hosted = (entry.size for entry in self._entries.values() if entry.kind == HOSTED)
        if self._size + size > most and sum(hosted) + size > most:
            raise BadRequestData(f"@context: hosted @contexts fill all {most} bytes; delete some")

    def _make_room(self, size: int) -> None:
        """Whatever is not hosted can be downloaded or made again."""
        while self._size + size > self._config.stored_bytes_max:
            self.remove(next(entry for entry in self._entries.values() if entry.kind != HOSTED))
