"""Publishing and subscribing, for people: JSON in and out."""

from typing import Annotated, Final, Literal

from msgspec import Meta

from headrace.api.management.framework import Input, ManagementApi, ManagementCall, shown
from headrace.api.management.leases import Opened, PollBuffer, Polled, Polling, WatchLeases
from headrace.api.management.messages import (
    SHOWN_BYTES_MAX,
    GivenPayload,
    ShownMessage,
    checked_topic,
    namespace_of,
    show_message,
)
from headrace.api.management.outcomes import PublishEffects, Sent
from headrace.api.publish import client_topic, hand_over, wait_for_room
from headrace.broker.broker import Broker
from headrace.broker.errors import PreconditionFailed
from headrace.broker.message import TOPIC_EXCHANGE, Message
from headrace.broker.namespace import Namespace
from headrace.broker.properties import Properties
from headrace.broker.queues.options import whole_number
from headrace.broker.retained.feed import RetainedFeed
from headrace.broker.routing.binding import Destination
from headrace.broker.routing.keys import swap_separators
from headrace.wires.header_text import expiration_ms, fits_short_text
from headrace.wires.http.errors import HttpError

_TAPS_MAX: Final = 32
_TAPPED_MAX: Final = 10_000
_TAPPED_BYTES_MAX: Final = 8 << 20

HeaderName = Annotated[str, Meta(min_length=1, max_length=255, pattern=r"^[\x20-\x7e]+$")]
HeaderValue = Annotated[str, Meta(max_length=16_000, pattern=r"^[^\x00]*$")]


class NewMessage(GivenPayload):
    topic: str = ""
    queue: Annotated[str, Meta(description="Instead of a topic: the queue or stream to put it in.")] = ""
    exchange: Annotated[str, Meta(description="Instead of a topic: the exchange to send it to.")] = ""
    key: Annotated[str, Meta(description="With `exchange`: the routing key.")] = ""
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
        self.feed: PollBuffer[Message] = PollBuffer(_TAPPED_MAX, _TAPPED_BYTES_MAX)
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


def add_messages(api: ManagementApi, broker: Broker) -> None:
    clock = broker.runtime.clock
    taps: WatchLeases[_Tap] = WatchLeases(clock, "tap", _TAPS_MAX, _Tap.close)

    @api.route("POST", "/messages", needs="write")
    async def publish_message(call: ManagementCall, body: NewMessage) -> Sent:
        """Publish to a topic or an exchange, or into one queue. The answer waits for the commit.

        The headers `content-type`, `priority` and `expiration` become those properties.
        """
        if sum(map(bool, (body.topic, body.queue, body.exchange))) != 1 or (body.key and not body.exchange):
            raise HttpError(400, "give either a topic or a queue, or else an exchange and its key")
        namespace = namespace_of(broker, call)
        if body.queue:
            call.require("write", "queue", body.queue)
            namespace.source(body.queue)
            exchange, topic = namespace.default_exchange, swap_separators(body.queue)
        elif body.exchange and body.exchange != TOPIC_EXCHANGE:
            call.require("write", "exchange", body.exchange)
            exchange, topic = namespace.exchange(body.exchange), swap_separators(body.key)
            if exchange.internal:
                raise HttpError(409, f"{shown(exchange.name)} is internal: only other exchanges send to it")
            if not fits_short_text(body.key):
                raise HttpError(400, "key: a routing key has at most 255 bytes")
        else:
            exchange, topic = namespace.topics, client_topic(call, body.topic or swap_separators(body.key))
        message = Message(topic, body.data(), clock.now_ms(), body.qos, "", _properties(body.headers))
        message.is_persistent, message.retain = True, body.retain
        effects = PublishEffects(call, namespace, exchange, message)
        sent = effects.after(hand_over(call, namespace, exchange, message))
        await wait_for_room(namespace)
        return sent

    @api.route("POST", "/taps", status=201)
    async def open_tap(call: ManagementCall, body: NewTap) -> Opened:
        """Subscribe to a topic filter, for as long as the tap is read at least every 30 seconds."""
        call.require("read", "topic", checked_topic(body.topic, is_filter=True))
        return Opened(taps.open(call, lambda: _Tap(namespace_of(broker, call), body.topic)))

    @api.route("GET", "/taps/{key}")
    async def read_tap(call: ManagementCall, key: str, query: Polling) -> Polled[ShownMessage]:
        """The retained messages that match, and then each new one."""
        tap = taps.renew(call, key)
        reader = ManagementCall(call.request, tap.namespace.name)
        reader.require("read", "topic", tap.topic_filter)
        polled = await tap.feed.poll(query)
        reader.require("read", "topic", tap.topic_filter)  # it may have been lost during the wait
        messages = [show_message(message, SHOWN_BYTES_MAX) for message in polled.items]
        return Polled(messages, polled.next, polled.missed)

    @api.route("DELETE", "/taps/{key}")
    async def close_tap(call: ManagementCall, key: str) -> None:
        """End a tap."""
        taps.end(call, key)


def _properties(headers: dict[str, str]) -> Properties:
    properties, rest = Properties(), dict(headers)
    properties.content_type = rest.pop("content-type", None)
    if "priority" in rest:
        properties.priority = whole_number(text := rest.pop("priority"))
        if properties.priority is None or not 0 <= properties.priority <= 255:
            raise HttpError(400, f"invalid priority {shown(text)}: expected a whole number from 0 to 255")
    if "expiration" in rest:
        try:
            properties.expiration_ms = expiration_ms(rest.pop("expiration"))
        except PreconditionFailed as error:
            raise HttpError(400, str(error)) from None
    properties.headers = rest
    return properties
