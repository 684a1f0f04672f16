"""What every NGSI-LD request goes through (6.3): preconditions, tenant, @context and problem documents."""

from collections import Counter
from collections.abc import Awaitable, Callable, Collection
from http import HTTPStatus
from typing import Final

from headrace.access.audit import AuditLog
from headrace.api.ngsi_ld.auditing import audit_deletion, audited_action
from headrace.api.ngsi_ld.exchange import ROOT, HttpExchange, plain_json, read_flag
from headrace.api.ngsi_ld.leniency import respell_document, respell_parameters
from headrace.api.ngsi_ld.media import JSON, JSON_LD, body_type, chosen_type, decoded, linked_context
from headrace.twins.calls import Call
from headrace.twins.facade import Twins
from headrace.twins.model.errors import (
    ERROR_TYPES,
    BadRequestData,
    Forbidden,
    InvalidRequest,
    NgsiError,
    quoted,
)
from headrace.twins.tenants import check_tenant_name
from headrace.wires.http.errors import HttpError
from headrace.wires.http.messages import Request, Response
from headrace.wires.http.router import HttpRouter

Handler = Callable[[HttpExchange], Awaitable[Response]]

_ECHOED: Final = (
    ("ngsild-tenant", "NGSILD-Tenant"),
    ("ngsild-snapshot", "NGSILD-Snapshot"),
    ("fiware-service", "Fiware-Service"),
)
_PLAIN_ERRORS: Final = {404: "ResourceNotFound", 500: "InternalError", 503: "InternalError"}
_WITHOUT_BODY: Final = (411, 415)  # 6.3.4
_PATCH_TYPES: Final = f"{JSON}, {JSON_LD}, application/merge-patch+json"


class _Route:
    def __init__(self, handler: Handler, params: Collection[str], body: type | None) -> None:
        self.handler = handler
        self.params = frozenset({"local", *params})
        self.body = body
        self.creates = False
        self.geojson = False
        self.negotiates = False
        self.any_tenant = False
        self.public = False
        self.audited_action = ""
        self.respells_body = False


class NgsiApi:
    def __init__(self, router: HttpRouter, twins: Twins, audit: AuditLog) -> None:
        self._audit = audit
        self.router = router
        self.twins = twins
        self._strict = twins.config.strict
        self._methods: dict[str, list[str]] = {}  # by path
        self.refusals: Counter[str] = Counter()  # by the name of the error
        router.render_errors("/ngsi-ld/", plain_refusal)

    def route(
        self,
        method: str,
        path: str,
        handler: Handler,
        params: Collection[str] = (),
        creates: bool = False,
        body: type | None = None,
        geojson: bool = False,
        any_tenant: bool = False,
        public: bool = False,
        only_refuses: bool = False,
    ) -> None:
        """`params` are the URL parameters that it takes, besides `local`.

        Its tenant need not exist yet if it `creates`, or has an answer for `any_tenant`. A `body` is a
        `dict`, whose @context is taken from it, or a `list`, whose items the handler passes to
        `HttpExchange.take_context`. A `public` route also serves outsiders, as if they were in no tenant.
        `Allow` leaves out a route that `only_refuses`.
        """
        route = _Route(handler, params, body)
        route.creates, route.any_tenant, route.public = creates, creates or any_tenant, public
        route.negotiates = method == "GET" or path.endswith(("/query", "/entityMaps"))
        route.geojson = geojson
        route.audited_action = audited_action(method, path)
        route.respells_body = not self._strict and not path.startswith(("/entities", "/temporal/entities"))

        async def respond(request: Request) -> Response:
            try:
                response = await self._serve(route, request)
            except NgsiError as error:
                self.refusals[error.name] += 1
                response = plain_json(error.status, error.problem())
            return _echo(request, response)

        self.router.add(method, ROOT + path, respond)
        if not (self._strict or only_refuses):
            self._allow(method, path)

    def _allow(self, method: str, path: str) -> None:
        async def options(request: Request) -> Response:
            headers = {"Allow": ", ".join(sorted(self._methods[path]))}
            if "PATCH" in self._methods[path]:
                headers["Accept-Patch"] = _PATCH_TYPES
            return _echo(request, Response(200, headers=headers))

        if path not in self._methods:
            self._methods[path] = ["OPTIONS"]
            self.router.add("OPTIONS", ROOT + path, options)
        self._methods[path] += ["GET", "HEAD"] if method == "GET" else [method]

    async def _serve(self, route: _Route, request: Request) -> Response:
        twins, headers = self.twins, request.headers
        if route.body is not None and twins.config.require_content_length and "content-length" not in headers:
            raise HttpError(411, "Content-Length is missing")
        written_as = JSON if route.body is None else body_type(request)
        accept = chosen_type(headers.get("accept", ""), route.geojson) if route.negotiates else JSON
        params = _parameters(request, route.params, self._strict) if request.raw_query else {}
        call = self._call(route, request, params)
        link = linked_context(headers["link"]) if "link" in headers else None
        if link is not None:
            if written_as == JSON_LD:
                raise BadRequestData(f"Link: a body of type {JSON_LD} carries its @context itself")
            call.context = await twins.contexts.resolve(call.tenant, link)
        exchange = HttpExchange(twins, request, params, call, accept)
        if route.body is not None:
            exchange.body, exchange.body_type = decoded(request.body), written_as
            if not isinstance(exchange.body, route.body):
                raise InvalidRequest(f"the body must be a JSON {'object' if route.body is dict else 'array'}")
            if isinstance(exchange.body, dict):
                call.context = await exchange.take_context(exchange.body)
                if route.respells_body:
                    respell_document(exchange.body)
        try:
            if route.creates and call.tenant not in twins.tenants:
                response = await self._serve_in_new_tenant(route, exchange)
            elif call.namespace == call.tenant:
                response = await route.handler(exchange)
            else:
                with twins.snapshots.holding(call):
                    response = await route.handler(exchange)
        except NgsiError as error:
            if not call.warnings:
                raise
            response = plain_json(error.status, error.problem())
        if not route.negotiates and response.status < 300:  # only reads negotiate
            twins.write_requests += 1
        if route.audited_action and response.status < 300:
            audit_deletion(self._audit, route.audited_action, exchange, response)
        if call.warnings:
            response.headers["NGSILD-Warning"] = ", ".join(dict.fromkeys(call.warnings))
        return response

    async def _serve_in_new_tenant(self, route: _Route, exchange: HttpExchange) -> Response:
        tenants, call = self.twins.tenants, exchange.call
        with tenants.making(call.tenant, call.principal):
            response = await route.handler(exchange)
            if response.status < 300:
                tenants.ensure(call.tenant)
        return response

    def _call(self, route: _Route, request: Request, params: dict[str, str]) -> Call:
        headers, principal = request.headers, request.principal
        tenant = tenant_named_by(request)
        if not principal.unrestricted and not principal.may_enter(tenant):
            if route.public and "link" not in headers:
                return Call("", self.twins.contexts.core, principal, params=params)
            raise Forbidden(f"user {principal.name!r} may not use the tenant {quoted(tenant)}")
        if tenant != request.namespace:
            check_tenant_name(tenant)
            if not route.any_tenant:
                self.twins.tenants.require(tenant)
        call = Call(
            tenant,
            self.twins.contexts.core,
            principal,
            "local" in params and read_flag(params, "local"),
            headers,
            params,
        )
        if "ngsild-snapshot" in headers:  # 6.3.22
            call.namespace, call.local = self.twins.snapshots.use(call, headers["ngsild-snapshot"]), True
        return call


def tenant_named_by(request: Request) -> str:
    """FIWARE's clients name it in `Fiware-Service`, and leave that empty for the default."""
    headers = request.headers
    if "ngsild-tenant" in headers:
        return headers["ngsild-tenant"]
    return headers.get("fiware-service") or request.namespace


def _parameters(request: Request, allowed: frozenset[str], strict: bool) -> dict[str, str]:
    pairs = request.query_pairs()
    params = dict(pairs)
    if strict:
        _refuse_unknown(params, allowed)
    if len(params) < len(pairs):
        for name, value in pairs:
            if name == "options":
                params[name] += "," + value
            elif params[name] != value:
                raise InvalidRequest(f"{name} is given twice; write a list as one value, with commas")
    if not strict:
        respell_parameters(params, allowed)
        _refuse_unknown(params, allowed)
    return params


def _refuse_unknown(params: dict[str, str], allowed: frozenset[str]) -> None:
    if not allowed.issuperset(params):  # 6.3.20
        unknown = min(params.keys() - allowed)
        raise InvalidRequest(
            f"{quoted(unknown)} is no parameter here; these are: {', '.join(sorted(allowed))}"
        )


def _echo(request: Request, response: Response) -> Response:
    for received, sent in _ECHOED:
        if received in request.headers:
            response.headers[sent] = request.headers[received]
    return response


def plain_refusal(request: Request, error: HttpError) -> Response:
    if error.status in _WITHOUT_BODY:
        return _echo(request, Response(error.status))
    problem = {
        "type": ERROR_TYPES + _PLAIN_ERRORS.get(error.status, "InvalidRequest"),
        "title": HTTPStatus(error.status).phrase,
        "status": error.status,
        "detail": error.detail,
    }
    return _echo(request, plain_json(error.status, problem))
