"""Finds the compiled `Context` for what a request names. A failed load is never remembered."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any, Final
from urllib.parse import quote

import msgspec

from headrace.core.clock import Clock
from headrace.core.settings import DEFAULT_NAMESPACE, duration_ms
from headrace.twins.documents import Documents
from headrace.twins.model.errors import BadRequestData, LdContextNotAvailable, NgsiError
from headrace.twins.model.jsonld.config import ContextsConfig
from headrace.twins.model.jsonld.context import CORE, LENIENT_CORE, Context, only_url
from headrace.twins.model.jsonld.core_terms import CORE_URL
from headrace.twins.model.jsonld.definitions import PARTS_MAX, compile_context, referenced_urls
from headrace.twins.model.jsonld.download import context_in, download, stated_lifetime_ms
from headrace.twins.model.jsonld.library import HOSTED, Library, StoredContext
from headrace.twins.outbound import HttpClient

# Compiled @contexts are kept up to this many terms in all, oldest out first.
_COMPILED_TERMS_MAX: Final = 200_000
_LIFETIME_MIN_MS: Final = 1000
_STALE_RETRY_MS: Final = 300_000

_Key = tuple[str, str | bytes]


class _Compiled:
    def __init__(self, context: Context, entries: list[StoredContext]) -> None:
        self.context = context
        self.local_ids = {entry.local_id for entry in entries}
        self.expires_ms = min((entry.expires_ms for entry in entries if entry.expires_ms), default=None)


class Contexts:
    def __init__(
        self,
        config: ContextsConfig,
        documents: Documents,
        http: HttpClient,
        clock: Clock,
        preloaded: Mapping[str, Any],
        strict: bool,
        public_url: str,
    ) -> None:
        """`preloaded` holds the @context for each URL that is never downloaded."""
        self.core = CORE if strict else LENIENT_CORE  # for a request that names no @context
        self.library = Library(config, documents, clock, public_url)
        self.library.listeners.append(self._forget)
        self._config = config
        self._http = http
        self._clock = clock
        self._preloaded = preloaded
        self._compiled: dict[_Key, _Compiled] = {}
        self._compiled_terms = 0
        self._downloads: dict[str, asyncio.Task[StoredContext]] = {}

    def cached(self, namespace: str, source: Any) -> Context | None:
        """`source` is the URL in a `Link` header, or the value of an `@context` member."""
        if source == CORE_URL:
            return self.core
        found = self._compiled.get(_key(namespace, source))
        if found is None or (found.expires_ms is not None and found.expires_ms <= self._clock.now_ms()):
            return None
        return found.context

    async def resolve(self, namespace: str, source: Any) -> Context:
        if context := self.cached(namespace, source):
            return context
        remote: dict[str, Any] = {}
        entries: list[StoredContext] = []
        wanted = list(referenced_urls(source, ""))
        for url in wanted:
            if url in remote:
                continue
            if len(remote) == PARTS_MAX:
                raise BadRequestData(f"@context: refers to more than {PARTS_MAX} others")
            if url in self._preloaded:
                remote[url] = self._preloaded[url]
            else:
                entries.append(await self._entry(namespace, url))
                remote[url] = entries[-1].value
            wanted.extend(referenced_urls(remote[url], url))
        context = compile_context(source, remote, self.core.strict)
        self._remember(_key(namespace, source), _Compiled(context, entries))
        return context

    async def for_notifying(self, namespace: str, source: Any) -> tuple[Context, Callable[[], str]]:
        """The @context, and a function for its URL. It is lazy, since it may have to host the @context."""
        context = await self.resolve(namespace, source)
        return context, lambda: self.url_for(namespace, context.source)

    def link_url(self, namespace: str, context: Context) -> str:
        """One URL for the whole @context, as a `Link` header needs. It is hosted here if it has none."""
        return context.url or self.url_for(namespace, context.source)

    def url_for(self, namespace: str, source: Any) -> str:
        """One URL from which another system can load `source` without naming a tenant."""
        url = only_url(source)
        entry = None if url is None else self.library.find(namespace, url)
        if entry is not None and entry.kind == HOSTED and namespace != DEFAULT_NAMESPACE:
            url, source = None, entry.value
        return url or self.library.url_of(self.library.host_implicitly(namespace, source))

    async def reload(self, entry: StoredContext) -> None:
        """Download a cached @context again. On any failure the old copy stays (5.13.5.4)."""
        try:
            await self._download(entry.origin)
        except BadRequestData as error:
            raise LdContextNotAvailable(error.detail) from None

    async def _entry(self, namespace: str, url: str) -> StoredContext:
        entry = self.library.find(namespace, url, to_read=True)
        if entry is not None and (entry.expires_ms is None or entry.expires_ms > self._clock.now_ms()):
            return entry
        try:
            return await self._download(url)
        except NgsiError:
            if entry is None:
                raise
        entry.expires_ms = self._clock.now_ms() + _STALE_RETRY_MS  # an old copy beats refusing every request
        return entry

    async def _download(self, url: str) -> StoredContext:
        """Requests that want the same URL at the same time share one download."""
        task = self._downloads.get(url)
        if task is None:
            task = self._downloads[url] = asyncio.create_task(self._download_and_store(url))
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
        return await asyncio.shield(task)

    async def _download_and_store(self, url: str) -> StoredContext:
        config = self._config
        try:
            reply = await download(self._http, url, duration_ms(config.timeout), config.document_bytes_max)
        finally:
            del self._downloads[url]
        stated = stated_lifetime_ms(reply, self._clock.now_ms())
        lifetime_ms = duration_ms(config.cache_for) if stated is None else max(stated, _LIFETIME_MIN_MS)
        return self.library.cache(url, context_in(reply.body, url, self.core.strict), lifetime_ms)

    def _remember(self, key: _Key, compiled: _Compiled) -> None:
        self._drop(key)
        while self._compiled and self._compiled_terms + len(compiled.context.terms) > _COMPILED_TERMS_MAX:
            self._drop(next(iter(self._compiled)))
        self._compiled[key] = compiled
        self._compiled_terms += len(compiled.context.terms)

    def _forget(self, entry: StoredContext, _stored: bool) -> None:
        for key in [key for key, compiled in self._compiled.items() if entry.local_id in compiled.local_ids]:
            self._drop(key)

    def _drop(self, key: _Key) -> None:
        if dropped := self._compiled.pop(key, None):
            self._compiled_terms -= len(dropped.context.terms)


def link_header(url: str) -> str:
    target = quote(url, "/:?#[]@!$&'()*+,;=%~")
    return f'<{target}>; rel="http://www.w3.org/ns/json-ld#context"; type="application/ld+json"'


def _key(namespace: str, source: Any) -> _Key:
    return namespace, source if isinstance(source, str) else msgspec.json.encode(source)
