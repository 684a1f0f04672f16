"""Publishing by HTTP POST, for devices and webhooks that speak no messaging protocol."""

import asyncio
from typing import Annotated, Final, Literal

from msgspec import Meta

from headrace.api.management.framework import Input, ManagementApi, ManagementCall, View
from headrace.api.management.messages import checked_topic, namespace_of
from headrace.broker.broker import Broker
from headrace.broker.errors import AccessRefused, BrokerError, LimitReached
from headrace.broker.message import Message
from headrace.broker.namespace import Namespace
from headrace.broker.properties import Properties
from headrace.broker.publishing import DUPLICATE, REFUSED, ROUTED
from headrace.broker.routing.exchange import Exchange
from headrace.wires.http.errors import HttpError
from headrace.wires.rights import BrokerRights

_BROKER_HEADERS: Final = ("producer-id", "producer-seq", "x-delay", "x-deliver-at")
_RETRY_SOON: Final = {"Retry-After": "1"}


class Addressing(Input):
    topic: Annotated[str, Meta(description="Instead of the topic in the path.")] = ""
    retain: Literal["true", "false"] = "false"


class Published(View):
    outcome: Literal["routed", "unrouted", "duplicate"]


def add_publishing(api: ManagementApi, broker: Broker) -> None:
    @api.route("POST", "/publish/{path...}", needs=None)
    async def publish_body(call: ManagementCall, path: str, query: Addressing) -> Published:
        """Publish the request's body, whatever its type, to the topic in the path.

        It needs no management permission. The headers Producer-Id and Producer-Seq make a resend count once.
        """
        if bool(path) == bool(query.topic):
            raise HttpError(400, "give the topic once: /api/v1/publish/a/b, or /api/v1/publish?topic=a/b")
        topic, headers = client_topic(call, path or query.topic), call.request.headers
        namespace = namespace_of(broker, call)
        properties = Properties()
        properties.content_type = headers.get("content-type")
        properties.headers = {each: headers[each] for each in _BROKER_HEADERS if each in headers}
        message = Message(topic, call.request.body, broker.runtime.clock.now_ms(), 1, "", properties)
        message.retain = query.retain == "true"
        return await publish(call, namespace, namespace.topics, message)


def client_topic(call: ManagementCall, topic: str) -> str:
    if checked_topic(topic).startswith("$"):
        raise HttpError(400, "topic: a leading $ is for the server's own topics")
    if not call.principal.may_enter(call.namespace):
        raise HttpError(403, f"user {call.principal.name!r} may not enter this namespace")
    return topic


async def publish(
    call: ManagementCall, namespace: Namespace, exchange: Exchange, message: Message
) -> Published:
    published = hand_over(call, namespace, exchange, message)
    await wait_for_room(namespace)
    return published


def hand_over(call: ManagementCall, namespace: Namespace, exchange: Exchange, message: Message) -> Published:
    runtime, flow = namespace.runtime, namespace.runtime.flow
    if len(message.body) > runtime.config.message_bytes_max:
        raise HttpError(413, f"a message may have {runtime.config.message_bytes_max} bytes")
    if flow.resource_alarms:
        raise HttpError(503, f"publishers are held back: {', '.join(flow.resource_alarms)}", _RETRY_SOON)
    runtime.traffic["http"].received += 1
    message.sender = call.principal.sender(namespace.name, "http", call.request.peer)
    try:
        if not call.principal.unrestricted:
            BrokerRights(call.principal, namespace).require_publish(exchange.name, message)
        outcome = namespace.publish(exchange, message)
    except BrokerError as error:
        runtime.trace_refusal(namespace.name, message, str(error))
        status = 403 if isinstance(error, AccessRefused) else 507 if isinstance(error, LimitReached) else 400
        raise HttpError(status, str(error)) from None
    if outcome == REFUSED:
        raise HttpError(429, "a queue that it was sent to is full", _RETRY_SOON)
    return Published("routed" if outcome == ROUTED else "duplicate" if outcome == DUPLICATE else "unrouted")


async def wait_for_room(namespace: Namespace) -> None:
    """Back-pressure for HTTP: the message is accepted, but the answer waits, to slow the publisher."""
    flow, room = namespace.runtime.flow, asyncio.Event()
    if flow.has_backpressure and flow.pause_if_needed(room.set):
        await room.wait()
