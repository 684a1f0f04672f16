"""The health and metric ports. Each serves its few paths, and none of the server's own API."""

import logging
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from headrace.config.edgecommons.schema import HealthBlock
from headrace.core.gate import Gate
from headrace.core.settings import ConfigError
from headrace.wires.http.config import HttpConfig
from headrace.wires.http.messages import Handler, Request, Response
from headrace.wires.http.router import HttpRouter
from headrace.wires.http.service import HttpService
from headrace.wires.http.session import HttpSession
from headrace.wires.tcp import Listener

log = logging.getLogger(__name__)

_CONNECTIONS_MAX = 64
_BODY_BYTES_MAX = 1024


class Endpoints:
    def __init__(self, host: str) -> None:
        self._host = host
        self._ports: dict[int, tuple[socket.socket, dict[str, Handler]]] = {}

    def add(self, key: str, port: int, handlers: dict[str, Handler]) -> None:
        """Takes the port now, so that a clash stops the start. `key` is the port's setting."""
        if port not in self._ports:
            family = socket.AF_INET6 if ":" in self._host else socket.AF_INET
            try:
                self._ports[port] = socket.create_server((self._host, port), family=family), {}
            except OSError as error:
                raise ConfigError(key, f"cannot listen on {self._host}:{port}: {error.strerror}") from None
        self._ports[port][1].update(handlers)

    def add_health(self, health: HealthBlock, is_ready: Callable[[], bool]) -> None:
        ready = _probe(is_ready)
        probes = {health.liveness_path: _probe(lambda: True), health.startup_path: ready}
        self.add("health.port", health.port, probes | {health.readiness_path: ready})

    @asynccontextmanager
    async def serving(self, gate: Gate) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            for bound, handlers in self._ports.values():
                router = HttpRouter()
                for path, handler in handlers.items():
                    router.add("GET", path, handler)
                service = HttpService(
                    HttpConfig(body_bytes_max=_BODY_BYTES_MAX, connections_max=_CONNECTIONS_MAX), router, gate
                )
                listener = Listener(gate, partial(HttpSession, service=service), service.config)
                stack.push_async_callback(service.close)
                stack.push_async_callback(listener.close, "the server is shutting down")
                port = bound.getsockname()[1]
                await listener.serve([bound], None)
                log.info("serving %s on port %d", ", ".join(handlers), port)
            yield


def _probe(is_well: Callable[[], bool]) -> Handler:
    async def answer(request: Request) -> Response:
        status, text = (200, b"ok\n") if is_well() else (503, b"not ready\n")
        return Response(status, text, {"Content-Type": "text/plain"})

    return answer
