"""Sources' answers to reads, kept for their registration's `cacheDuration` (5.2.34)."""

import hashlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Final

from headrace.core.clock import Clock
from headrace.twins.outbound import Reply
from headrace.twins.registry.registration import SourceRoute

BYTES_MAX: Final = 16 << 20
_ENTRY_BYTES: Final = 1024  # about what one takes beside its answer

_SourceKey = tuple[str, str | None]


@dataclass
class _CachedAnswer:
    source: _SourceKey
    asked_ms: int
    size: int = _ENTRY_BYTES
    reply: Reply | None = None


class RecentAnswers:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._entries: dict[bytes, _CachedAnswer] = {}  # the oldest first
        self._keys: dict[_SourceKey, set[bytes]] = {}
        self._size = 0

    async def get(self, route: SourceRoute, request: object, ask: Callable[[], Awaitable[Reply]]) -> Reply:
        """`request` is all that is sent, since a header may decide what the source shows."""
        if not route.cache_ms:
            return await ask()
        key, now_ms = hashlib.sha256(repr(request).encode()).digest(), self._clock.now_ms()
        entry = self._entries.get(key)
        if entry is not None and entry.reply is not None:
            if 0 <= now_ms - entry.asked_ms < route.cache_ms:
                return entry.reply
            self._remove(key)
        # Entered before it is asked for, so that a write meanwhile keeps the answer from being stored.
        entry = self._entries.get(key) or self._add(key, _CachedAnswer((route.url, route.tenant), now_ms))
        reply = await ask()
        is_cacheable = reply.status in (200, 203, 206) and "ngsild-warning" not in reply.headers
        if self._entries.get(key) is entry and entry.reply is None:
            self._remove(key)
            size = _ENTRY_BYTES + len(reply.body) + sum(map(len, reply.headers.values()))
            if is_cacheable and size <= BYTES_MAX:
                self._add(key, _CachedAnswer(entry.source, now_ms, size, reply))
        return reply

    def forget(self, route: SourceRoute) -> None:
        for key in list(self._keys.get((route.url, route.tenant), ())):
            self._remove(key)

    def _add(self, key: bytes, entry: _CachedAnswer) -> _CachedAnswer:
        while self._size + entry.size > BYTES_MAX:
            self._remove(next(iter(self._entries)))
        self._entries[key] = entry
        self._keys.setdefault(entry.source, set()).add(key)
        self._size += entry.size
        return entry

    def _remove(self, key: bytes) -> None:
        entry = self._entries.pop(key)
        self._size -= entry.size
        self._keys[entry.source].remove(key)
        if not self._keys[entry.source]:
            del self._keys[entry.source]
