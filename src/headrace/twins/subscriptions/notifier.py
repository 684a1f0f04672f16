"""Puts a notification on the wire: over HTTP (6.3.8) or MQTT (7.2)."""

import uuid
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

import msgspec

from headrace.core.settings import DEFAULT_NAMESPACE, duration_ms
from headrace.twins.documents import Document
from headrace.twins.model.jsonld.context import Context
from headrace.twins.model.jsonld.resolver import link_header
from headrace.twins.model.members import RESERVED_HEADERS
from headrace.twins.model.times import format_instant
from headrace.twins.outbound import (
    HttpClient,
    MqttPublisher,
    require_success,
)
from headrace.twins.subscriptions.config import NotificationsConfig
from headrace.twins.subscriptions.endpoint import GEO_JSON, JSON, JSON_LD, NotificationEndpoint
from headrace.twins.subscriptions.notification_log import notification_id
from headrace.twins.subscriptions.outbox import Notification
from headrace.twins.subscriptions.subscription import Subscription
from headrace.twins.tenants import tenant_of


class ContextFinder(Protocol):
    async def for_notifying(self, namespace: str, source: Any) -> tuple[Context, Callable[[], str]]:
        """The compiled @context, and a function that returns its URL."""


class Notifier:
    def __init__(
        self, config: NotificationsConfig, contexts: ContextFinder, http: HttpClient, mqtt: MqttPublisher
    ) -> None:
        self._timeout_ms = duration_ms(config.timeout)
        self._contexts = contexts
        self._http = http
        self._mqtt = mqtt

    async def prepare(self, subscription: Subscription) -> None:
        """Warms up the HTTP client, so that the first notification is as quick as any other."""
        if not subscription.endpoint.is_mqtt:
            await self._http.prepare()

    async def send(
        self,
        subscription: Subscription,
        notification: Notification,
        render: Callable[[Context], Awaitable[Any]],
    ) -> None:
        tenant, endpoint = tenant_of(subscription.namespace), subscription.endpoint
        context, context_url = await self._contexts.for_notifying(tenant, subscription.context_source)
        body: Document = {
            "id": notification.id,
            "type": "ContextSourceNotification" if notification.reason else "Notification",
            "subscriptionId": subscription.id,
            "notifiedAt": format_instant(notification.at_ms * 1000),
            **({"triggerReason": notification.reason} if notification.reason else {}),
            "data": await render(context),
        }
        headers = {k: v for k, v in endpoint.receiver_info.items() if k.lower() not in RESERVED_HEADERS}
        given = {name.lower(): value for name, value in headers.items()}
        if subscription.v2 is not None:
            own = {"Ngsiv2-AttrsFormat": subscription.v2.attrs_format, "Fiware-Correlator": notification.id}
            if tenant != DEFAULT_NAMESPACE:
                own |= {"Fiware-Service": tenant, "Fiware-ServicePath": "/"}
            headers |= {k: v for k, v in own.items() if k.lower() not in given} | {"Content-Type": JSON}
            await self._transmit(endpoint, headers, {"subscriptionId": subscription.id, "data": body["data"]})
            return
        headers["Content-Type"] = endpoint.accept
        if endpoint.accept != JSON and not (
            endpoint.accept == GEO_JSON and given.get("prefer") == "body=json"
        ):
            body["@context"] = context.source
            if endpoint.accept == JSON_LD:  # so that each item can be passed on alone, as a query's can
                body["data"] = [item | {"@context": context.source} for item in body["data"]]
        elif "link" not in given:
            headers["Link"] = link_header(context_url())
        if tenant != DEFAULT_NAMESPACE:  # 6.3.14
            headers["NGSILD-Tenant"] = tenant
        await self._transmit(endpoint, headers, body)

    async def _transmit(
        self, endpoint: NotificationEndpoint, headers: dict[str, str], body: Document
    ) -> None:
        timeout_ms = endpoint.timeout_ms or self._timeout_ms
        if endpoint.is_mqtt:
            payload = msgspec.json.encode({"metadata": headers, "body": body})
            empty = body | {"id": notification_id(uuid.uuid4()), "data": []}
            probe = msgspec.json.encode({"metadata": headers, "body": empty})
            await self._mqtt.publish(
                endpoint.uri,
                endpoint.topic,
                payload,
                probe,
                endpoint.qos,
                endpoint.mqtt_version,
                timeout_ms,
            )
            return
        reply = await self._http.request(
            "POST", endpoint.uri, headers, msgspec.json.encode(body), timeout_ms, 0
        )
        require_success(reply)
