"""The MQTT listener, and MQTT over WebSocket on the HTTP port."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from headrace.server.parts import Parts
from headrace.wires.mqtt.connection import MqttConnection
from headrace.wires.mqtt.service import MqttService


@asynccontextmanager
async def running(parts: Parts) -> AsyncIterator[None]:
    service = parts.mqtt = MqttService(parts.config.mqtt, parts.broker, parts.logins, _http_url(parts))
    parts.listeners.add("mqtt", lambda link: MqttConnection(link, service))
    for path in ("/mqtt", "/ws"):
        parts.http.websocket(path, ("mqtt", "mqttv3.1"), lambda link, _: MqttConnection(link, service))
    parts.on_ready.append(service.start)
    try:
        yield
    finally:
        service.stop()


def _http_url(parts: Parts) -> str:
    address = parts.listeners.addresses.get("http")
    return "" if address is None else f"{'https' if parts.config.http.tls else 'http'}://*:{address[1]}"
