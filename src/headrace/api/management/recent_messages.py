"""The latest messages on some topics, byte for byte, to try a route on. They are kept while somebody asks."""

import asyncio
import base64
from collections import deque
from typing import Annotated, Final, Literal

from msgspec import Meta

from headrace.api.management.drafts import TRIAL_MESSAGES_MAX
from headrace.api.management.framework import Input, ManagementApi, ManagementCall, Time, View, time_text
from headrace.api.management.leases import WatchLeases
from headrace.api.management.messages import checked_topic, namespace_of
from headrace.api.management.publish_taps import PublishTaps
from headrace.broker.broker import Broker
from headrace.broker.message import TOPIC_EXCHANGE, Message
from headrace.broker.retained.store import Retained, RetainedScan
from headrace.broker.routing.keys import filter_matches

_WATCHES_MAX: Final = 64
_PAYLOAD_BYTES_MAX: Final = 32 << 10
_LEVELS_PER_TURN: Final = 256
_LEVELS_SCANNED_MAX: Final = 65_536


class Watched(Input):
    filter: Annotated[list[str], Meta(min_length=1, max_length=64, description="An MQTT filter; repeatable.")]


class RecentMessage(View):
    topic: str
    payload: str
    encoding: Literal["text", "base64"]
    time: Time


class RecentMessages(View):
    """Oldest first. `tooLarge` counts those that were passed over for their size."""

    items: list[RecentMessage]
    too_large: int


class _TopicWatch:
    def __init__(self, call: ManagementCall, filters: list[str]) -> None:
        self.call = call
        self.messages: deque[Message] = deque(maxlen=TRIAL_MESSAGES_MAX)
        self.too_large = 0
        self._filters = filters

    def see(self, namespace: str, message: Message) -> None:
        is_here = namespace == self.call.namespace and message.exchange == TOPIC_EXCHANGE
        matches = is_here and any(filter_matches(each, message.topic) for each in self._filters)
        if matches and self._admits(message):
            self.messages.append(message)

    async def add_retained(self, retained: Retained) -> None:
        for topic_filter in self._filters:
            scan = RetainedScan(retained, topic_filter)
            for count in range(1, _LEVELS_SCANNED_MAX):
                if scan.is_done() or len(self.messages) == TRIAL_MESSAGES_MAX:
                    break
                message = scan.advance()
                is_new = message is not None and all(each.topic != message.topic for each in self.messages)
                if message is not None and is_new and self._admits(message):
                    self.messages.appendleft(message)
                if count % _LEVELS_PER_TURN == 0:
                    await asyncio.sleep(0)

    def _admits(self, message: Message) -> bool:
        if not self.call.may("read", "topic", message.topic):
            return False
        self.too_large += len(message.body) > _PAYLOAD_BYTES_MAX
        return len(message.body) <= _PAYLOAD_BYTES_MAX


def add_recent_messages(api: ManagementApi, broker: Broker, publish_taps: PublishTaps) -> None:
    watches: WatchLeases[_TopicWatch] = WatchLeases(
        broker.runtime.clock,
        "watch of recent message",
        _WATCHES_MAX,
        lambda old: publish_taps.remove(old.see),
    )

    @api.route("GET", "/topics/recent")
    async def list_recent_messages(call: ManagementCall, query: Watched) -> RecentMessages:
        """The latest messages that match, starting with retained ones.

        The first request starts the watching, which ends 30 seconds after the last.
        """
        filters = [checked_topic(each, is_filter=True) for each in query.filter]
        namespace, key = namespace_of(broker, call), repr((call.namespace, call.principal.ticket(), filters))
        if key not in watches:
            new = _TopicWatch(call, filters)
            watches.open(call, lambda: new, key)
            publish_taps.add(new.see)
            await new.add_retained(namespace.retained)
        watch = watches.renew(call, key)
        watch.call = call
        readable = (each for each in watch.messages if call.may("read", "topic", each.topic))
        return RecentMessages([_shown(each) for each in readable], watch.too_large)


def _shown(message: Message) -> RecentMessage:
    time = time_text(message.time_ms)
    try:
        return RecentMessage(message.topic, message.body.decode(), "text", time)
    except UnicodeDecodeError:
        return RecentMessage(message.topic, base64.b64encode(message.body).decode(), "base64", time)
