"""One subscription: to topics, as a member of a group, or to a named queue or stream."""

import hashlib
from typing import Any, Final

from headrace.access.readable import ReadableFilter
from headrace.wires.mqtt.addresses import PUBLISH_PREFIXES
from headrace.wires.mqtt.codes import BAD_TOPIC_FILTER
from headrace.wires.mqtt.refusals import MqttRefusal
from headrace.wires.mqtt.topics import filter_fault

TOPICS: Final = ""
SHARE: Final = "$share"
QUEUE: Final = "$queue"
STREAM: Final = "$stream"

NO_OFFSET: Final = -1


class MqttSubscription:
    def __init__(self, text: str, qos: int) -> None:
        self.text = text
        self.qos = qos
        self.no_local = False
        self.retain_as_published = False
        self.identifiers: list[int] | None = None  # at most one
        self.arguments: dict[str, str] | None = None  # user properties, for a queue or stream
        self.offset = NO_OFFSET  # in a stream, the first message that is not yet acknowledged
        self.readable: ReadableFilter | None = None  # if its user may read only a part of the filter
        self.kind = TOPICS
        self.name = ""  # of the group, queue or stream
        self.filter = text
        kind, slash, rest = text.partition("/")
        if slash and kind in (SHARE, QUEUE, STREAM):
            self.kind = kind
            self.name, _, self.filter = rest.partition("/")
        if fault := self._fault():
            raise MqttRefusal(BAD_TOPIC_FILTER, f"{text[:100]!r} is refused: {fault}")

    def as_row(self) -> list[Any]:
        options = [self.no_local, self.retain_as_published, self.identifiers]
        row: list[Any] = [self.text, self.qos, *options, self.arguments, self.offset]
        part = self.readable
        return row if part is None else [*row, list(part.allowed), list(part.denied)]

    def group_queue(self) -> str:
        """Members share a queue only if they may read the same topics, so none takes another's message."""
        if self.readable is None:
            return self.text
        digest = hashlib.sha256(repr(tuple(self.readable)).encode()).hexdigest()[:24]
        return f"{SHARE}/{self.name}+{digest}/{self.filter}"  # no group's own name holds a +

    def _fault(self) -> str:
        if self.kind != TOPICS and (not self.name or "+" in self.name or "#" in self.name):  # MQTT-4.8.2-2
            return f"a name with no wildcards must follow {self.kind}/"
        if self.kind == SHARE and not self.filter:
            return "write $share/<group>/<filter>"
        if self.kind in (QUEUE, STREAM) and not self.filter:
            return ""
        if self.filter.startswith(PUBLISH_PREFIXES):
            return "that prefix is for publishing; to read a queue, subscribe to $queue/<name>"
        return filter_fault(self.filter)


def subscription_from_row(row: list[Any]) -> MqttSubscription:
    subscription = MqttSubscription(row[0], row[1])
    subscription.no_local = row[2]
    subscription.retain_as_published = row[3]
    subscription.identifiers = row[4]
    subscription.arguments = row[5]
    subscription.offset = row[6]
    if len(row) > 7:
        subscription.readable = ReadableFilter(tuple(row[7]), tuple(row[8]))
    return subscription
