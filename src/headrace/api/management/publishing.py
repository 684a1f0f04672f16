"""Publishing and subscribing, for people: JSON in and out."""

from typing import Annotated, Final, Literal

from msgspec import Meta

from headrace.api.management.framework import Api, Call, Input
from headrace.api.management.leases import Feed, Leases, Opened, Polled, Polling
from headrace.api.management.messages import (
    SHOWN_BYTES_MAX,
    GivenPayload,
    ShownMessage,
    checked_topic,
    namespace_of,
    show_message,
)
from headrace.api.publish import Published, client_topic, publish
from headrace.broker.binding import Destination
from headrace.broker.broker import Broker
from headrace.broker.keys import swap_separators
from headrace.broker.message import Message
from headrace.broker.namespace import Namespace
from headrace.broker.properties import Properties
from headrace.broker.retained_feed import RetainedFeed
from headrace.wires.http.errors import HttpError

_TAPS_MAX: Final = 32
_TAPPED_MAX: Final = 10_000
_TAPPED_BYTES_MAX: Final = 8 << 20

HeaderName = Annotated[str, Meta(min_length=1, max_length=255, pattern=r"^[\x20-\x7e]+$")]
HeaderValue = Annotated[str, Meta(max_length=16_000, pattern=r"^[^\x00]*$")]


class NewMessage(GivenPayload):
    topic: str = ""
    queue: Annotated[str, Meta(description="Instead of a topic: the queue or stream to put it in.")] = ""
    qos: Literal[0, 1, 2] = 1
    retain: bool = False
    headers: Annotated[dict[HeaderName, HeaderValue], Meta(max_length=100)] = {}


class NewTap(Input):
    topic: Annotated[str, Meta(description="An MQTT filter.")]


class _Tap(Destination):
    def __init__(self, namespace: Namespace, topic_filter: str) -> None:
        super().__init__("tap")
        self.namespace = namespace
        self.topic_filter = topic_filter
        self.feed: Feed[Message] = Feed(_TAPPED_MAX, _TAPPED_BYTES_MAX)
        namespace.bind(namespace.topics, self, topic_filter, None, True)
        self._retained = RetainedFeed(namespace, topic_filter, self._keep, lambda: True, lambda: None)
        self._retained.start()

    def is_observer(self) -> bool:
        return True

    def put(self, message: Message) -> bool:
        self._retained.put(message)  # both are observers, and the topic's older message must come first
        self._keep(message)
        return True

    def _keep(self, message: Message) -> None:
        self.feed.add(message, min(len(message.body), _TAPPED_BYTES_MAX))

    def close(self) -> None:
        self._retained.end()
        self.namespace.unbind_all(self)


def add_messages(api: Api, broker: Broker) -> None:
    clock = broker.runtime.clock
    taps: Leases[_Tap] = Leases(clock, "tap", _TAPS_MAX, _Tap.close)

    @api.route("POST", "/messages", needs="write")
    async def publish_message(call: Call, body: NewMessage) -> Published:
        """Publish to a topic, or into one queue. The answer waits for the commit."""
        if bool(body.topic) == bool(body.queue):
            raise HttpError(400, "give either a topic or a queue")
        namespace = namespace_of(broker, call)
        if body.queue:
            call.require("write", "queue", body.queue)
            namespace.source(body.queue)
            exchange, topic = namespace.default_exchange, swap_separators(body.queue)
        else:
            exchange, topic = namespace.topics, client_topic(call, body.topic)
        properties = Properties()
        properties.headers = dict(body.headers)
        properties.content_type = properties.headers.pop("content-type", None)
        message = Message(topic, body.data(), clock.now_ms(), body.qos, "", properties)
        message.stored, message.retain = True, body.retain
        return await publish(call, namespace, exchange, message)

    @api.route("POST", "/taps", status=201)
    async def open_tap(call: Call, body: NewTap) -> Opened:
        """Subscribe to a topic filter, for as long as the tap is read at least every 30 seconds."""
        call.require("read", "topic", checked_topic(body.topic, is_filter=True))
        return Opened(taps.open(call, lambda: _Tap(namespace_of(broker, call), body.topic)))

    @api.route("GET", "/taps/{key}")
    async def read_tap(call: Call, key: str, query: Polling) -> Polled[ShownMessage]:
        """The retained messages that match, and then each new one."""
        tap = taps.renew(call, key)
        Call(call.request, tap.namespace.name).require("read", "topic", tap.topic_filter)
        polled = await tap.feed.poll(query)
        messages = [show_message(message, SHOWN_BYTES_MAX) for message in polled.items]
        return Polled(messages, polled.next, polled.missed)

    @api.route("DELETE", "/taps/{key}")
    async def close_tap(call: Call, key: str) -> None:
        """End a tap."""
        taps.end(call, key)
