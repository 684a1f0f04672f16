"""One NGSI-LD request once its headers are understood, and the ways of answering it."""

from collections.abc import Collection
from functools import lru_cache
from typing import Any, Final
from urllib.parse import quote, urlencode

import msgspec

from headrace.api.ngsi_ld.media import GEO_JSON, JSON, JSON_LD, context_link, preference
from headrace.twins.calls import BatchResult, Call, UpdateResult
from headrace.twins.facade import Twins
from headrace.twins.model.errors import BadRequestData, InvalidRequest, TooManyResults, quoted
from headrace.twins.model.jsonld.context import Context
from headrace.twins.model.names import checked_uri
from headrace.wires.http.messages import Request, Response

ROOT: Final = "/ngsi-ld/v1"
PAGING_PARAMS: Final = frozenset({"limit", "offset", "count"})

_INTEGER_DIGITS_MAX: Final = 12
_URL_CHARACTERS: Final = "/:?#[]@!$&'()*+,;=%~"

encode: Final = msgspec.json.Encoder().encode


class HttpExchange:
    def __init__(
        self, twins: Twins, request: Request, params: dict[str, str], call: Call, accept: str
    ) -> None:
        self.twins = twins
        self.request = request
        self.params = params
        self.path = request.params
        self.call = call
        self.accept = accept
        self.body: Any = None
        self.body_type = JSON

    @property
    def namespace(self) -> str:
        return self.call.namespace

    @property
    def context(self) -> Context:
        return self.call.context

    async def take_context(self, document: dict[str, Any]) -> Context:
        """The @context of the body or of one item of it, which is removed from it (6.3.5)."""
        if self.body_type == JSON:
            if "@context" in document:
                raise BadRequestData(f"@context: a body of type {JSON} takes its @context from a Link header")
            return self.context
        if document.get("@context") is None:
            raise BadRequestData(f"@context is missing; a body of type {JSON_LD} needs one")
        return await self.twins.contexts.resolve(self.call.tenant, document.pop("@context"))

    def uri(self, name: str = "id") -> str:
        """A part of the path."""
        return checked_uri(self.path[name], name)

    def flag(self, name: str) -> bool:
        return read_flag(self.params, name)

    def integer(self, name: str) -> int | None:
        text = self.params.get(name)
        if text is None:
            return None
        if not (text.isascii() and text.isdigit()) or len(text) > _INTEGER_DIGITS_MAX:
            raise BadRequestData(
                f"{name}: {quoted(text)} is not a whole number from 0 to {'9' * _INTEGER_DIGITS_MAX}"
            )
        return int(text)

    def names(self, name: str) -> list[str]:
        if name not in self.params:
            return []
        names = [item.strip() for item in self.params[name].split(",")]
        if "" in names:
            raise BadRequestData(f"{name}: {quoted(self.params[name])} has an empty item")
        return names

    def options(self, allowed: Collection[str]) -> list[str]:
        options = self.names("options")
        for option in options:
            if option not in allowed:  # 6.3.20
                raise InvalidRequest(f"options: {quoted(option)} is none of {', '.join(allowed)}")
        return options

    def paging(self) -> tuple[int, int, bool]:
        """The limit, the offset, and whether to count."""
        config, limit, count = self.twins.config, self.integer("limit"), self.flag("count")
        if limit == 0 and not count:
            raise BadRequestData("limit can be 0 only together with count=true")
        if limit is not None and limit > config.page_size_max:
            raise TooManyResults(f"limit: a page holds at most {config.page_size_max}; use offset for more")
        return config.page_size if limit is None else limit, self.integer("offset") or 0, count

    def reply(self, document: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
        """The @context goes into the body or into `Link`, as the client prefers (6.3.6)."""
        headers = {"Content-Type": self.accept, **headers} if headers else {"Content-Type": self.accept}
        if self.accept == JSON or (self.accept == GEO_JSON and preference(self.request, "body") == "json"):
            url = self.context.url or self.twins.contexts.link_url(self.call.tenant, self.context)
            link = _link_to(url)
            headers["Link"] = f"{headers['Link']}, {link}" if "Link" in headers else link
        elif isinstance(document, list):
            document = [self._with_context(item) for item in document]
        else:
            document = self._with_context(document)
        return Response(status, encode(document), headers)

    def reply_page(
        self,
        items: Any,
        more: bool,
        total: int | None,
        status: int = 200,
        headers: dict[str, str] | None = None,
    ) -> Response:
        """Clauses 6.3.10 and 6.3.13."""
        limit, offset, count = self.paging()
        headers = dict(headers or {})
        links = [self._page_link("prev", limit, max(offset - limit, 0))] if offset and limit else []
        if more and limit:
            links.append(self._page_link("next", limit, offset + limit))
        if links:
            headers["Link"] = ", ".join(links)
        if count and total is not None:
            headers["NGSILD-Results-Count"] = str(total)
        return self.reply(items, status, headers)

    def created(self, collection: str, resource_id: str) -> Response:
        return Response(201, headers={"Location": location(collection, resource_id)})

    def no_content(self) -> Response:
        return Response(204)

    def outcome(self, result: UpdateResult | BatchResult | None) -> Response:
        return plain_json(207, result.document()) if result is not None and result.partial else Response(204)

    def _with_context(self, document: dict[str, Any] | msgspec.Raw) -> object:
        if isinstance(document, dict):
            return {**document, "@context": self.context.source}
        return msgspec.Raw(bytes(document)[:-1] + b',"@context":' + encode(self.context.source) + b"}")

    def _page_link(self, relation: str, limit: int, offset: int) -> str:
        params = sorted((self.params | {"limit": str(limit), "offset": str(offset)}).items())
        path = quote(self.request.raw_path.removesuffix("/"), _URL_CHARACTERS)
        target = f"{path}?{urlencode(params, safe=':*/', quote_via=quote)}"
        return f'<{target}>;rel="{relation}";type="{self.accept}"'


@lru_cache(maxsize=64)
def _link_to(url: str) -> str:
    return context_link(url if url.isascii() and url.isprintable() else quote(url, _URL_CHARACTERS))


def location(collection: str, resource_id: str) -> str:
    return f"{ROOT}{collection}/{quote(resource_id, ':@!$&()*+,;=')}"


def plain_json(status: int, document: Any) -> Response:
    """Errors and partial successes have no @context (6.3.6)."""
    return Response(status, encode(document), {"Content-Type": JSON})


def read_flag(params: dict[str, str], name: str) -> bool:
    text = params.get(name, "false").lower()
    if text not in ("true", "false"):
        raise BadRequestData(f"{name}: {quoted(params[name])} is neither true nor false")
    return text == "true"
