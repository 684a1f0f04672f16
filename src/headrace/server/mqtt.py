"""The MQTT listener, and MQTT over WebSocket on the HTTP port."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from headrace.core.clock import Timer
from headrace.server.parts import Parts
from headrace.wires.http.messages import Request
from headrace.wires.link import Link
from headrace.wires.mqtt.connection import MqttConnection
from headrace.wires.mqtt.service import MqttService
from headrace.wires.mqtt.subscription_review import review_subscriptions
from headrace.wires.mqtt.sys_topics import INTERVAL_MS


@asynccontextmanager
async def running(parts: Parts, wait_for_fronts_ms: int = 0) -> AsyncIterator[None]:
    service = parts.mqtt = MqttService(parts.config.mqtt, parts.broker, parts.logins, _http_url(parts))
    http = parts.config.http

    def over_websocket(link: Link, request: Request) -> MqttConnection:
        namespace = http.websocket_namespace(request.namespace, service.config.namespace)
        return MqttConnection(link, service, namespace)

    def review() -> None:
        for sessions in service.by_namespace.values():
            review_subscriptions(sessions, parts.access)

    review()
    parts.access.on_change.append(review)
    for key, config in service.config.by_key("mqtt").items():
        parts.listeners.add(key, partial(MqttConnection, service=service, namespace=config.namespace))
    for path in ("/mqtt", "/ws"):
        parts.http.websocket(path, ("mqtt", "mqttv3.1"), over_websocket)
    parts.on_ready.append(partial(service.start, wait_for_fronts_ms))

    timer: Timer

    def send_figures() -> None:
        nonlocal timer
        timer = parts.clock.call_later(INTERVAL_MS, send_figures)
        service.sys_topics.send_changes()

    timer = parts.clock.call_later(INTERVAL_MS, send_figures)
    try:
        yield
    finally:
        timer.cancel()
        service.stop()


def _http_url(parts: Parts) -> str:
    address = parts.listeners.addresses.get("http")
    return "" if address is None else f"{'https' if parts.config.http.tls else 'http'}://*:{address[1]}"
