"""Who this broker is to other brokers (5.15), and whether a request has been here before (6.3.18)."""

import uuid
from collections.abc import Mapping
from typing import Final
from urllib.parse import quote

from headrace.core.clock import Clock
from headrace.core.settings import DEFAULT_NAMESPACE
from headrace.twins.documents import Document, Documents
from headrace.twins.model.times import format_instant

HOPS_MAX: Final = 16


class BrokerIdentity:
    def __init__(self, alias: str | None, documents: Documents, clock: Clock) -> None:
        self._alias = alias or _stored_alias(documents)
        self._clock = clock
        self._started_ms = clock.monotonic_ms()

    def alias(self, tenant: str) -> str:
        """Each tenant is a source of its own (4.3.6.4)."""
        return self._alias if tenant == DEFAULT_NAMESPACE else f"{self._alias}~{quote(tenant, safe='')}"

    def via(self, tenant: str, earlier: str | None) -> str:
        return f"{earlier + ', ' if earlier else ''}1.1 {self.alias(tenant)}"

    def is_loop(self, tenant: str, headers: Mapping[str, str]) -> bool:
        passed = aliases_in(headers)
        return self.alias(tenant) in passed or len(passed) > HOPS_MAX

    def describe(self, tenant: str) -> Document:
        return {
            "id": f"urn:ngsi-ld:ContextSourceIdentity:{self.alias(tenant)}",
            "type": "ContextSourceIdentity",
            "contextSourceAlias": self.alias(tenant),
            "contextSourceUptime": f"PT{(self._clock.monotonic_ms() - self._started_ms) // 1000}S",
            "contextSourceTimeAt": format_instant(self._clock.now_ms() * 1000),
        }


def aliases_in(headers: Mapping[str, str]) -> list[str]:
    """Each entry of `Via` is a protocol version, a name, and perhaps a comment."""
    entries = (entry.split()[:2] for entry in headers.get("via", "").split(","))
    return [words[-1] for words in entries if words]


def _stored_alias(documents: Documents) -> str:
    for _, alias, _ in documents.all("alias"):
        return alias
    alias = f"headrace-{uuid.uuid4().hex[:12]}"
    documents.put("alias", "", alias, {})
    return alias
