"""Publishing by HTTP POST, for devices and webhooks that speak no messaging protocol."""

import asyncio

import msgspec

from headrace.broker.broker import Broker
from headrace.broker.errors import AccessRefused, BrokerError, LimitReached
from headrace.broker.message import Message
from headrace.broker.namespace import Namespace
from headrace.broker.properties import Properties
from headrace.broker.publishing import DUPLICATE, REFUSED, ROUTED, UNROUTED
from headrace.wires.http.messages import HttpError, Request, Response
from headrace.wires.http.router import Router
from headrace.wires.mqtt.topics import name_fault
from headrace.wires.rights import Rights

_OUTCOMES = {ROUTED: "routed", UNROUTED: "unrouted", DUPLICATE: "duplicate"}
_PARAMETERS = ("topic", "namespace", "retain")
_BROKER_HEADERS = ("producer-id", "producer-seq", "x-delay", "x-deliver-at")
_TOPIC_BYTES_MAX = 65_535
_RETRY_SOON = {"Retry-After": "1"}


def add_publishing(router: Router, broker: Broker) -> None:
    flow = broker.runtime.flow

    async def publish(request: Request) -> Response:
        namespace, message = _addressed(request, broker)
        if flow.alarms:
            raise HttpError(503, f"publishers are held back: {', '.join(flow.alarms)}", _RETRY_SOON)
        try:
            if not request.principal.unrestricted:
                Rights(request.principal, namespace).require_publish(namespace.topics.name, message)
            outcome = namespace.publish(namespace.topics, message)
        except AccessRefused as error:
            raise HttpError(403, str(error)) from None
        except BrokerError as error:
            raise HttpError(507 if isinstance(error, LimitReached) else 400, str(error)) from None
        if outcome == REFUSED:
            raise HttpError(429, "a queue that it was sent to is full", _RETRY_SOON)
        room = asyncio.Event()
        if flow.pressed and flow.hold(room.set):  # taken, but its answer waits, to slow the publisher
            await room.wait()
        body = msgspec.json.encode({"outcome": _OUTCOMES[outcome]})
        return Response(200, body, {"Content-Type": "application/json"})

    router.add("POST", "/api/v1/publish/{topic...}", publish)


def _addressed(request: Request, broker: Broker) -> tuple[Namespace, Message]:
    for name in request.query.keys() - _PARAMETERS:
        raise HttpError(400, f"{name[:100]!r} is not a parameter; use {', '.join(_PARAMETERS)}")
    topic, principal = _topic(request), request.principal
    name = request.query.get("namespace", request.namespace)
    if not (principal.may_enter(name) and principal.may("write", name, "topic", topic)):
        raise HttpError(403, f"you may not publish to {topic!r}")
    if name not in broker.namespaces:
        raise HttpError(404, f"there is no namespace {name[:100]!r}")
    if len(request.body) > broker.runtime.config.message_bytes_max:
        raise HttpError(413, f"a message may have {broker.runtime.config.message_bytes_max} bytes")
    retain = request.query.get("retain", "false")
    if retain not in ("true", "false"):
        raise HttpError(400, "retain is true or false")
    properties = Properties()
    properties.content_type = request.headers.get("content-type")
    properties.headers = {each: request.headers[each] for each in _BROKER_HEADERS if each in request.headers}
    message = Message(topic, request.body, broker.runtime.clock.now_ms(), 1, "", properties)
    message.retain = retain == "true"
    return broker.namespaces[name], message


def _topic(request: Request) -> str:
    in_path, in_query = request.params["topic"], request.query.get("topic", "")
    topic = in_path or in_query
    if not topic or (in_path and in_query):
        raise HttpError(400, "give the topic once: /api/v1/publish/a/b, or /api/v1/publish?topic=a/b")
    if topic.startswith("$") or "\0" in topic or len(topic.encode()) > _TOPIC_BYTES_MAX:
        raise HttpError(400, f"a topic has at most {_TOPIC_BYTES_MAX} bytes, no null and no leading $")
    if fault := name_fault(topic):
        raise HttpError(400, fault)
    return topic
