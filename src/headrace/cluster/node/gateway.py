"""HTTP across the cluster: any node takes a request, and the unit that has its resource answers it."""

import asyncio
import secrets
from collections.abc import AsyncGenerator
from typing import Any, Final

from headrace.access.principal import OnRevoked
from headrace.cluster.transport.rpc import Handler, RpcClient
from headrace.cluster.tunnel.client import TunnelClient
from headrace.wires.http.errors import HttpError
from headrace.wires.http.messages import Request, Response
from headrace.wires.http.service import HttpService
from headrace.wires.http.websocket import Upgrade
from headrace.wires.link import Link, WireSession

_TWINS_PATHS: Final = ("/ngsi-ld/", "/version/", "/api/v1/twins/", "/api/v1/alarms/")
_TICKET_LIFE_S: Final = 300


class Gateway:
    """The front's side."""

    def __init__(self, broker: RpcClient, twins: RpcClient, tunnel: TunnelClient) -> None:
        self._broker = broker
        self._twins = twins
        self._tunnel = tunnel

    async def forward(self, request: Request) -> Response:
        unit = self._twins if (request.raw_path + "/").startswith(_TWINS_PATHS) else self._broker
        target = f"{request.raw_path}?{request.raw_query}"
        certificate = (request.certificate_name, request.certificate_only)
        sender = (request.namespace, request.scheme, request.peer, *certificate)
        status, headers, body, ticket = await unit.call(
            "http", request.method, target, request.headers, request.body, *sender
        )
        if status == 101:
            return Upgrade(headers, lambda link, _: self._tunnel.session("http", link, ticket))
        return Response(status, body, headers, _parts(unit, ticket) if ticket else None)


async def _parts(unit: RpcClient, ticket: int) -> AsyncGenerator[bytes, None]:
    while (part := await unit.call("http part", ticket)) is not None:
        yield part


class HttpRpcHandler:
    """A unit's side. A streamed body or a WebSocket is collected afterwards, with a ticket."""

    def __init__(self, service: HttpService) -> None:
        self.handlers: dict[str, Handler] = {"http": self._respond, "http part": self._next_part}
        self._service = service
        self._left: dict[int, tuple[Request, Response, asyncio.TimerHandle, OnRevoked]] = {}

    def websocket_session(self, ticket: int, link: Link) -> WireSession:
        request, upgrade = self._collect(ticket)
        assert isinstance(upgrade, Upgrade)
        return upgrade.factory(link, request)

    def has(self, ticket: int) -> bool:
        return ticket in self._left

    async def _respond(
        self, method: str, target: str, headers: dict[str, str], body: bytes, *sender: Any
    ) -> Any:
        request = Request(method, target, headers, body)
        request.namespace, request.scheme, request.peer = sender[:3]
        request.certificate_name, request.certificate_only = sender[3:]
        response = await self._service.respond(request)
        self._service.count(response)
        ticket = 0
        if isinstance(response, Upgrade) or response.stream is not None:
            ticket = secrets.randbits(62) + 1
            self._leave(ticket, request, response)
        return response.status, response.headers, response.body, ticket

    async def _next_part(self, ticket: int) -> bytes | None:
        if not self.has(ticket):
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
