"""Finds the sources for a request, and makes one call to one of them (4.3.6.5, 6.3.17 to 6.3.19)."""

import re
from collections.abc import Callable, Mapping
from typing import Any, Final, TypeVar
from urllib.parse import quote, urlencode

import msgspec

from headrace.core.clock import Clock
from headrace.core.settings import duration_ms
from headrace.twins.calls import Call
from headrace.twins.federation.errors import BadGateway, GatewayTimeout, LoopDetected, json_in
from headrace.twins.federation.recent_answers import RecentAnswers
from headrace.twins.federation.source import ContextSource, sources_of
from headrace.twins.model.entity import as_list
from headrace.twins.model.errors import BadRequestData, NgsiError, TooManyResults
from headrace.twins.model.jsonld.context import Context
from headrace.twins.model.jsonld.resolver import Contexts, link_header
from headrace.twins.model.members import RESERVED_HEADERS
from headrace.twins.outbound import HttpClient, Reply, TooLong, Unreachable
from headrace.twins.registry.config import FederationConfig
from headrace.twins.registry.demand import Demand
from headrace.twins.registry.identity import aliases_in
from headrace.twins.registry.operation_names import LEGACY_WRITES
from headrace.twins.registry.registration import SourceRoute
from headrace.twins.registry.registry import Registry

T = TypeVar("T")
_Request = tuple[str, str, dict[str, str], bytes | None]  # method, URL, headers and body

_FROM_THE_REQUEST: Final = "urn:ngsi-ld:request"
_WARNING: Final = re.compile(r'\d{3} [!-~]{1,300} "[ !#-~]{0,300}"')
_WARNINGS_MAX: Final = 16
_NOT_IN_A_WARNING: Final = re.compile(r'[^ -~]|["\\]')


class Forwarder:
    def __init__(
        self, config: FederationConfig, registry: Registry, contexts: Contexts, http: HttpClient, clock: Clock
    ) -> None:
        self.config = config
        self.registry = registry
        self._identity = registry.identity
        self._timeout_ms = duration_ms(config.timeout)
        self._contexts = contexts
        self._http = http
        self._clock = clock
        self._recent = RecentAnswers(clock)

    def is_local(self, call: Call) -> bool:
        """Whether no source can matter to this call. Cheap."""
        return call.local or not self.registry.has_sources(call.namespace)

    def is_split(self, asked: bool | None) -> bool:
        """Whether conditions have to wait until the parts of an entity are joined."""
        return self.config.split_entities if asked is None else asked

    def too_many(self) -> TooManyResults:
        return TooManyResults(
            f"counting, mapping or filtering across sources takes at most {self.config.entities_max} "
            "entities from each; narrow the query, or raise twins.federation.entitiesMax"
        )

    def readers(self, call: Call, demand: Demand, *operations: str) -> list[ContextSource]:
        """The sources that support one of `operations`. A read that came round in a loop has none."""
        if self._identity.is_loop(call.tenant, call.headers):
            self.warn(call, 199, "a registration loop was detected")
            return []
        return [s for s in self._sources(call, demand) if not s.operations.isdisjoint(operations)]

    async def may_answer_for(self, call: Call, source: ContextSource, entity_id: str) -> bool:
        types = {name for offer in source.offers_of(entity_id) for name in offer.types or ["*"]}
        return not types or not await self.registry.is_held_as_other_type(call, entity_id, types)

    def writers(self, call: Call, demand: Demand, operation: str) -> list[ContextSource]:
        """Those that do not support `operation` are included, since they may still claim the data."""
        if self._identity.is_loop(call.tenant, call.headers):
            raise LoopDetected("this request has already passed through this broker")
        sources = [source for source in self._sources(call, demand) if source.mode != "auxiliary"]
        if self.config.forward_legacy_writes and operation in LEGACY_WRITES:
            for source in sources:
                if source.route.is_legacy:
                    source.mode, source.operations = "redirect", LEGACY_WRITES
        return sources

    async def context_for(
        self, call: Call, source: ContextSource, written_in: Context | None = None
    ) -> Context:
        """The @context in which to speak to the source."""
        url = source.route.context_url
        return (written_in or call.context) if url is None else await self._contexts.resolve(call.tenant, url)

    async def send(
        self,
        call: Call,
        source: ContextSource,
        context: Context,
        method: str,
        path: str,
        params: Mapping[str, str],
        body: Any = None,
    ) -> Reply:
        """A write. `path` follows `/ngsi-ld/v1`. With no answer, raises `GatewayTimeout` or `BadGateway`."""
        request = self._request(call, source.route, context, method, path, params, body)
        try:
            return await self._exchange(source, request)
        finally:
            self._recent.forget(source.route)

    async def read(
        self,
        call: Call,
        source: ContextSource,
        path: str,
        params: Callable[[Context], Mapping[str, str]],
        parse: Callable[[Any, Context, Reply], T],
        body: Callable[[Context], Any] | None = None,
    ) -> T | None:
        """A GET, or with `body` a POST. A source that fails gives None and a warning, never an error.

        `parse` raises `BadRequestData` for an answer that is not NGSI-LD.
        """
        name = source.registration_id
        try:
            context = await self.context_for(call, source)
            method, payload = ("GET", None) if body is None else ("POST", body(context))
            request = self._request(call, source.route, context, method, path, params(context), payload)
            reply = await self._recent.get(source.route, request, lambda: self._exchange(source, request))
        except NgsiError as error:
            self.warn(call, 111 if isinstance(error.__cause__, TooLong) else 199, error.detail)
            return None
        for warning in _WARNING.findall(reply.headers.get("ngsild-warning", "")):
            _add_warning(call, warning)
        if reply.status in (200, 203, 206):
            try:
                return parse(json_in(reply), context, reply)
            except BadRequestData as error:
                self._recent.forget(source.route)
                self.warn(call, 111, f"the answer from the source of {name} is not valid: {error.detail}")
        elif reply.status != 404:
            self.warn(
                call, 199 if reply.status == 508 else 299, f"the source of {name} answered {reply.status}"
            )
        return None

    def headers_for(self, tenant: str, route: SourceRoute, request: Mapping[str, str]) -> dict[str, str]:
        headers = {}
        for name, value in route.headers:
            given = request.get(name.lower()) if value == _FROM_THE_REQUEST else value
            if given is not None and name.lower() not in RESERVED_HEADERS:
                headers[name] = given
        headers["Via"] = self._identity.via(tenant, request.get("via"))
        return headers | ({} if route.tenant is None else {"NGSILD-Tenant": route.tenant})

    def warn(self, call: Call, code: int, text: str) -> None:
        _add_warning(
            call, f'{code} {self._identity.alias(call.tenant)} "{_NOT_IN_A_WARNING.sub("?", text)[:300]}"'
        )

    def _request(
        self,
        call: Call,
        route: SourceRoute,
        context: Context,
        method: str,
        path: str,
        params: Mapping[str, str],
        body: Any,
    ) -> _Request:
        headers = {"Accept": route.accept, **self.headers_for(call.tenant, route, call.headers)}
        has_objects = body is not None and all(isinstance(item, dict) for item in as_list(body))
        if has_objects and route.content_type == "application/ld+json" and route.context_url is None:
            items = [item | {"@context": context.source} for item in as_list(body)]
            body, headers["Content-Type"] = items if isinstance(body, list) else items[0], route.content_type
        else:
            headers["Link"] = link_header(self._contexts.url_for(call.tenant, context.source))
            headers |= {} if body is None else {"Content-Type": "application/json"}
        query = urlencode(
            {**params, **({"local": "true"} if route.local_only else {})}, safe=":,", quote_via=quote
        )
        url = route.url + path + (f"?{query}" if query else "")
        return method, url, headers, None if body is None else msgspec.json.encode(body)

    async def _exchange(self, source: ContextSource, request: _Request) -> Reply:
        self._check_cooldown(source)
        method, url, headers, payload = request
        timeout_ms = source.route.timeout_ms or self._timeout_ms
        try:
            reply = await self._http.request(
                method, url, headers, payload, timeout_ms, self.config.response_bytes_max
            )
        except Unreachable as error:
            self._count(source, str(error))
            kind = GatewayTimeout if error.timed_out else BadGateway
            raise kind(f"the source of {source.registration_id} failed: {error}") from error
        self._count(
            source, None if reply.status < 300 or reply.status == 404 else f"it answered {reply.status}"
        )
        return reply

    def _sources(self, call: Call, demand: Demand) -> list[ContextSource]:
        if call.local:
            return []
        passed = aliases_in(call.headers)  # 5.12
        offers = self.registry.offers(call.namespace, demand)
        return sources_of(offer for offer in offers if offer.registration.alias not in passed)

    def _check_cooldown(self, source: ContextSource) -> None:
        health, cooldown_ms = source.registrations[0].health, source.route.cooldown_ms or 0
        if health.failure and 0 <= self._clock.now_ms() - (health.last_failure_ms or 0) < cooldown_ms:
            raise GatewayTimeout(f"the source of {source.registration_id} is cooling down after a failure")

    def _count(self, source: ContextSource, failure: str | None) -> None:
        now_ms = self._clock.now_ms()
        for registration in source.registrations:
            health = registration.health
            health.sent += 1
            health.failure = failure
            if failure is None:
                health.last_success_ms = now_ms
            else:
                health.failed += 1
                health.last_failure_ms = now_ms


def segment(text: str) -> str:
    """An id or a name as one segment of a path."""
    return quote(text, safe=":@")


def _add_warning(call: Call, warning: str) -> None:
    if warning not in call.warnings and len(call.warnings) < _WARNINGS_MAX:
        call.warnings.append(warning)
