"""What the HTTP sessions of a listener share."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from headrace.core.gate import Gate
from headrace.wires.http.config import HttpConfig
from headrace.wires.http.eager import Answering, EagerRunner
from headrace.wires.http.errors import HttpError
from headrace.wires.http.framing import ResponseHeads
from headrace.wires.http.messages import Request, Response
from headrace.wires.http.router import HttpRouter
from headrace.wires.http.websocket import SessionFactory, WebSocketEndpoint

# Sets `request.principal`, answers by itself, or raises `HttpError`. It sees WebSocket handshakes too.
Admission = Callable[[Request], Awaitable[Response | None]]


class HttpService:
    def __init__(
        self,
        config: HttpConfig,
        router: HttpRouter,
        gate: Gate,
        admit: Admission | None = None,
        scheme: str = "http",
    ) -> None:
        self.config = config
        self.router = router
        self.gate = gate
        self.scheme = scheme
        self.heads = ResponseHeads(gate.clock)
        self.runner = EagerRunner()
        self.responses: dict[int, int] = {}  # by status
        self._admit = admit
        self._endpoints: dict[str, WebSocketEndpoint] = {}

    def for_listener(self, config: HttpConfig) -> "HttpService":
        """The same routes and counts, under one listener's namespace and scheme."""
        other = HttpService(config, self.router, self.gate, self._admit, "https" if config.tls else "http")
        other.runner, other.responses = self.runner, self.responses
        return other

    def websocket(
        self, path: str, subprotocols: Sequence[str], factory: SessionFactory, is_default: bool = False
    ) -> None:
        """A client that names no subprotocol gets its path's default factory, or else the first."""
        if path not in self._endpoints:
            self._endpoints[path] = WebSocketEndpoint(factory)
            self.router.add("GET", path, self._endpoints[path].handshake)
        if is_default:
            self._endpoints[path].default = factory
        self._endpoints[path].factories.update(dict.fromkeys(subprotocols, factory))

    def websocket_factory(self, path: str, subprotocol: str) -> SessionFactory:
        """For a handshake that was answered elsewhere."""
        endpoint = self._endpoints[path.removesuffix("/")]
        return endpoint.factories.get(subprotocol, endpoint.default)

    def respond(self, request: Request) -> Answering:
        if self._admit is None:
            return self.router.respond(request)
        return self._respond_if_admitted(self._admit, request)

    def count(self, response: Response) -> None:
        self.responses[response.status] = self.responses.get(response.status, 0) + 1

    async def close(self) -> None:
        """End the handlers that still wait. Call it once the sessions are stopped."""
        self.runner.rest()
        for task in self.runner.waiting:
            task.cancel()
        await asyncio.gather(*self.runner.waiting, return_exceptions=True)

    async def _respond_if_admitted(self, admit: Admission, request: Request) -> Response:
        try:
            response = await admit(request) or await self.router.respond(request)
        except HttpError as error:
            response = self.router.refusal(request, error)
        if request.answer_headers is not None:
            response.headers = response.headers | request.answer_headers
        return response
