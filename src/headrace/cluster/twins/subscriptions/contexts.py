"""The @contexts of notifications. The coordinator resolves them, and other processes keep copies."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final

import msgspec
from msgspec.json import encode

from headrace.cluster.twins.client import Shards
from headrace.core.errors import Unavailable
from headrace.twins.model.jsonld.context import CORE, Context
from headrace.twins.model.jsonld.core_terms import CORE_URL
from headrace.twins.model.jsonld.resolver import Contexts
from headrace.twins.outbound import Unreachable
from headrace.twins.sharding import HOME

_FRESH_FOR_S: Final = 1
_COPIES_BYTES_MAX: Final = 16 << 20


@dataclass
class _ContextCopy:
    encoded: bytes
    context: Context
    url: str
    checked_s: float


class CopiedContexts:
    def __init__(self, shards: Shards) -> None:
        self._shards = shards
        self._copies: dict[tuple[str, bytes], _ContextCopy] = {}
        self._bytes = 0
        self._asking: dict[tuple[str, bytes], asyncio.Task[_ContextCopy]] = {}

    async def for_notifying(self, namespace: str, source: Any) -> tuple[Context, Callable[[], str]]:
        """While the coordinator is down, it returns the cached copy, however old."""
        if source == CORE_URL:
            return CORE, lambda: CORE_URL
        key = namespace, encode(source)
        copy = self._copies.get(key)
        if copy is None or (
            time.monotonic() - copy.checked_s > _FRESH_FOR_S and self._shards.is_served(HOME)
        ):
            if key not in self._asking:
                self._asking[key] = asyncio.create_task(self._renew(key, copy))
                self._asking[key].add_done_callback(lambda done: done.cancelled() or done.exception())
            copy = await asyncio.shield(self._asking[key])
        url = copy.url
        return copy.context, lambda: url

    async def _renew(self, key: tuple[str, bytes], copy: _ContextCopy | None) -> _ContextCopy:
        try:
            encoded = await self._shards.call(HOME, "notification context", *key)
        except Unavailable as error:
            if copy is None:
                raise Unreachable(f"its @context cannot be read: {error}") from None
            return copy
        finally:
            del self._asking[key]
        if copy is None or copy.encoded != encoded:
            source, terms, prefixes, scoped, url = msgspec.json.decode(encoded)
            copy = _ContextCopy(encoded, Context(source, terms, prefixes, scoped=frozenset(scoped)), url, 0)
            if self._bytes > _COPIES_BYTES_MAX:
                self._copies, self._bytes = {}, 0
            self._copies[key] = copy
            self._bytes += len(encoded)
        copy.checked_s = time.monotonic()
        return copy


async def encoded_context(contexts: Contexts, namespace: str, source: bytes) -> bytes:
    """The coordinator's side."""
    context, url = await contexts.for_notifying(namespace, msgspec.json.decode(source))
    return encode((context.source, context.terms, context.prefixes, context.scoped, url()))
