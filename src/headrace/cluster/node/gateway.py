"""HTTP across the cluster: any node takes a request, and the unit that has its resource answers it."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncGenerator
from typing import Any, Final

from headrace.access.principal import OnRevoked
from headrace.cluster.brokers.calls import Brokers
from headrace.cluster.brokers.directory import Directory
from headrace.cluster.transport.rpc import Handler, RpcClient, UnitUnavailable
from headrace.cluster.tunnel.client import Tunnels
from headrace.core.settings import DEFAULT_NAMESPACE
from headrace.wires.http.errors import HttpError
from headrace.wires.http.messages import Request, Response
from headrace.wires.http.service import HttpService
from headrace.wires.http.websocket import Upgrade

# The resources under /api/v1 that the broker of the request's namespace has.
BROKERS_AREAS: Final = {
    "bindings",
    "bridges",
    "connections",
    "consumers",
    "delayed",
    "exchanges",
    "messages",
    "policies",
    "producers",
    "publish",
    "queues",
    "retained",
    "sessions",
    "sinks",
    "taps",
    "topics",
    "traces",
}

_BROKERS_PATHS: Final = ("/write/", "/api/v2/write/", *(f"/api/v1/{area}/" for area in BROKERS_AREAS))
_TWINS_PATHS: Final = ("/ngsi-ld/", "/version/", "/api/v1/twins/", "/api/v1/alarms/")
_WEBSOCKET_PATHS: Final = ("/mqtt/", "/stomp/", "/ws/")
_KEYED_PATHS: Final = ("/api/v1/taps/", "/api/v1/traces/")  # a key finds these, whatever the namespace
_MISDIRECTED: Final = 421
_TICKET_LIFE_S: Final = 300


def _namespace_of(request: Request) -> str:
    """The namespace whose broker answers the request."""
    if (request.raw_path + "/").startswith(_BROKERS_PATHS):
        with contextlib.suppress(HttpError):
            return request.query.get("namespace", request.namespace)
    return DEFAULT_NAMESPACE


def _is_keyed(request: Request) -> bool:
    return request.method != "POST" and request.raw_path.startswith(_KEYED_PATHS)


def _is_websocket(request: Request) -> bool:
    return (request.raw_path + "/").startswith(_WEBSOCKET_PATHS)


class Gateway:
    """The front's side."""

    def __init__(self, brokers: Brokers, twins: RpcClient, tunnels: Tunnels) -> None:
        self._brokers = brokers
        self._twins = twins
        self._tunnels = tunnels

    async def forward(self, request: Request) -> Response:
        brokers = self._brokers
        if (request.raw_path + "/").startswith(_TWINS_PATHS):
            return await self._ask(self._twins, request)
        if _is_websocket(request):
            return await self._ask(brokers.by_number[self._tunnels.first(request.namespace).broker], request)
        first = brokers.of(_namespace_of(request))
        response = await self._ask(first, request)
        if response.status == _MISDIRECTED:  # this front's directory is a moment behind
            response = await self._ask(brokers.by_number[int(response.body)], request)
            if response.status == _MISDIRECTED:
                raise UnitUnavailable("the namespace is being made or deleted")
        for other in brokers.by_number if _is_keyed(request) else ():
            if response.status == 404 and other is not first and other.is_open:
                response = await self._ask(other, request)
        return response

    async def _ask(self, unit: RpcClient, request: Request) -> Response:
        target = f"{request.raw_path}?{request.raw_query}"
        certificate = (request.certificate_name, request.certificate_only)
        sender = (request.namespace, request.scheme, request.peer, *certificate)
        status, headers, body, ticket = await unit.call(
            "http", request.method, target, request.headers, request.body, *sender
        )
        if status == 101:
            websocket = (request.raw_path, headers.get("Sec-WebSocket-Protocol", ""), request.namespace)
            return Upgrade(
                headers, lambda link, _: self._tunnels.session("http", request.namespace, link, websocket)
            )
        return Response(status, body, headers, _parts(unit, ticket) if ticket else None)


async def _parts(unit: RpcClient, ticket: int) -> AsyncGenerator[bytes, None]:
    while (part := await unit.call("http part", ticket)) is not None:
        yield part


class HttpRpcHandler:
    """A unit's side. A streamed body is collected afterwards, with a ticket."""

    def __init__(self, service: HttpService, directory: Directory | None = None) -> None:
        """A broker gives its `directory`."""
        self.handlers: dict[str, Handler] = {"http": self._respond, "http part": self._next_part}
        self._service = service
        self._directory = directory
        self._left: dict[int, tuple[Request, Response, asyncio.TimerHandle, OnRevoked]] = {}

    async def _respond(
        self, method: str, target: str, headers: dict[str, str], body: bytes, *sender: Any
    ) -> Any:
        request = Request(method, target, headers, body)
        request.namespace, request.scheme, request.peer = sender[:3]
        request.certificate_name, request.certificate_only = sender[3:]
        if self._directory is not None and not (_is_websocket(request) or _is_keyed(request)):
            broker = self._directory.broker_of(_namespace_of(request))
            if broker != self._directory.own:
                return _MISDIRECTED, {}, b"%d" % broker, 0
        response = await self._service.respond(request)
        self._service.count(response)
        ticket = 0
        if response.stream is not None:
            ticket = secrets.randbits(62) + 1
            self._leave(ticket, request, response)
        return response.status, response.headers, response.body, ticket

    async def _next_part(self, ticket: int) -> bytes | None:
        if ticket not in self._left:
            raise HttpError(503, "the rest of this answer is no longer to be had")
        request, response = self._collect(ticket)
        assert response.stream is not None
        part = await anext(response.stream, None)
        if part is not None:
            self._leave(ticket, request, response)
        return part

    def _leave(self, ticket: int, request: Request, response: Response) -> None:
        def void(_reason: str) -> None:
            self._collect(ticket)

        expiry = asyncio.get_running_loop().call_later(_TICKET_LIFE_S, self._collect, ticket)
        self._left[ticket] = (request, response, expiry, void)
        request.principal.watch(void)

    def _collect(self, ticket: int) -> tuple[Request, Response]:
        request, response, expiry, void = self._left.pop(ticket)
        expiry.cancel()
        request.principal.unwatch(void)
        return request, response
