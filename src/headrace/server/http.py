"""The HTTP listener, and the two routes that say whether the server is up."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from headrace.api.admission import Admission
from headrace.api.influx import add_influx
from headrace.server.parts import Parts
from headrace.wires.http.messages import Request, Response
from headrace.wires.http.service import HttpService
from headrace.wires.http.session import HttpSession

_TEXT = {"Content-Type": "text/plain"}


@asynccontextmanager
async def running(parts: Parts) -> AsyncIterator[None]:
    async def alive(request: Request) -> Response:
        return Response(200, b"ok\n", dict(_TEXT))

    async def ready(request: Request) -> Response:
        status, text = (200, b"ready\n") if parts.ready else (503, b"not ready\n")
        return Response(status, text, dict(_TEXT))

    admission = Admission(parts.access, parts.logins, parts.broker.runtime.flow, parts.write_holds)
    config = parts.config.http
    service = parts.http = HttpService(
        config, parts.router, parts.gate, admission.admit, scheme="https" if config.tls else "http"
    )
    parts.router.add("GET", "/healthz", alive)
    parts.router.add("GET", "/readyz", ready)
    add_influx(parts.router, parts.broker, config.body_bytes_max)
    for key, each in config.by_key("http").items():
        parts.listeners.add(key, partial(HttpSession, service=service.for_listener(each)))
    try:
        yield
    finally:
        await service.close()
