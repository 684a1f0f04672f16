"""The STOMP listener, and STOMP over WebSocket on the HTTP port."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from headrace.server.parts import Parts
from headrace.wires.link import Link
from headrace.wires.stomp.session import StompSession

_SUBPROTOCOLS = ("v12.stomp", "v11.stomp", "v10.stomp", "stomp")


@asynccontextmanager
async def running(parts: Parts) -> AsyncIterator[None]:
    config = parts.config.stomp

    def new_session(link: Link) -> StompSession:
        return StompSession(link, config, parts.broker, parts.logins)

    parts.listeners.add("stomp", new_session)
    for path in ("/stomp", "/ws"):  # an MQTT client must name its subprotocol, and a STOMP client need not
        parts.http.websocket(path, _SUBPROTOCOLS, lambda link, _request: new_session(link), is_default=True)
    yield
