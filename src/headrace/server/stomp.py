"""The STOMP listener, and STOMP over WebSocket on the HTTP port."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from msgspec import structs

from headrace.server.parts import Parts
from headrace.wires.http.messages import Request
from headrace.wires.link import Link
from headrace.wires.stomp.config import StompConfig
from headrace.wires.stomp.session import StompSession

_SUBPROTOCOLS = ("v12.stomp", "v11.stomp", "v10.stomp", "stomp")


@asynccontextmanager
async def running(parts: Parts) -> AsyncIterator[None]:
    stomp, http = parts.config.stomp, parts.config.http

    def over_websocket(link: Link, request: Request) -> StompSession:
        namespace = http.websocket_namespace(request.namespace, stomp.namespace)
        return new_session(structs.replace(stomp, namespace=namespace), link)

    def new_session(config: StompConfig, link: Link) -> StompSession:
        return StompSession(link, config, parts.broker, parts.logins)

    for key, config in stomp.by_key("stomp").items():
        parts.listeners.add(key, partial(new_session, config))
    for path in ("/stomp", "/ws"):  # an MQTT client must name its subprotocol, and a STOMP client need not
        parts.http.websocket(path, _SUBPROTOCOLS, over_websocket, is_default=True)
    yield
