"""The last retained message of each topic, for subscriptions that come later."""

from typing import Final

from headrace.broker.errors import LimitReached
from headrace.broker.journal import Batch
from headrace.broker.ledger import Records
from headrace.broker.message import Message, message_from_row
from headrace.broker.packing import pack, unpack
from headrace.broker.runtime import Runtime

_KIND: Final = "retained"


class _Level:
    __slots__ = ("children", "message")

    def __init__(self) -> None:
        self.children: dict[str, _Level] = {}
        self.message: Message | None = None


class Retained:
    def __init__(self, runtime: Runtime, records: Records) -> None:
        self.size = 0
        self._runtime = runtime
        self._records = records
        self._root = _Level()
        self._by_topic: dict[str, Message] = {}
        self._changed: dict[str, None] = {}

    def count(self) -> int:
        return len(self._by_topic)

    def restore(self) -> None:
        for value in self._records.restored(_KIND).values():
            self._insert(message_from_row(unpack(value)))

    def check_room(self, message: Message) -> None:
        if message.body:
            self._require_room(int(message.topic not in self._by_topic), self._growth(message))

    def check_room_together(self, messages: list[Message]) -> None:
        """Room that one of them would free does not count, since that one may be delayed or a duplicate."""
        growths: dict[str, int] = {}
        for message in messages:
            if message.body:
                growths[message.topic] = max(growths.get(message.topic, 0), self._growth(message))
        self._require_room(sum(topic not in self._by_topic for topic in growths), sum(growths.values()))

    def keep(self, message: Message) -> None:
        """An empty body clears the topic (MQTT-3.3.1-6)."""
        if message.body:
            self._insert(message.copy())  # without the frames and decodings that others hang on it
            self._note_change(message.topic)
        elif message.topic in self._by_topic:
            self._clear(message.topic)

    def matching(self, topic_filter: str) -> list[Message]:
        """The unexpired messages that an MQTT filter matches."""
        reached = [self._root]
        for depth, level in enumerate(topic_filter.split("/")):
            if level not in ("+", "#"):
                reached = [node.children[level] for node in reached if level in node.children]
                continue
            below = [
                child
                for node in reached
                for name, child in node.children.items()
                if depth or not name.startswith("$")  # MQTT-4.7.2-1
            ]
            if level == "#":
                index = 0
                while index < len(below):
                    below.extend(below[index].children.values())
                    index += 1
            reached = reached + below if level == "#" else below
        return self._unexpired([node.message for node in reached if node.message is not None])

    def topics(self) -> list[str]:
        return list(self._by_topic)

    def forget_expired(self) -> None:
        self._unexpired(list(self._by_topic.values()))

    def _growth(self, message: Message) -> int:
        old = self._by_topic.get(message.topic)
        return message.weight() - (0 if old is None else old.weight())

    def _require_room(self, new_topics: int, growth: int) -> None:
        config = self._runtime.config
        if new_topics and self.count() + new_topics > config.retained_max:
            raise LimitReached(f"{self.count()} messages are retained already; see broker.retainedMax")
        if growth > 0 and self.size + growth > config.retained_bytes_max:
            raise LimitReached(f"{self.size} bytes are retained already; see broker.retainedBytesMax")

    def _unexpired(self, messages: list[Message]) -> list[Message]:
        now_ms = self._runtime.clock.now_ms()
        alive: list[Message] = []
        for message in messages:
            life_ms = None if message.properties is None else message.properties.expiration_ms
            if life_ms is not None and message.time_ms + life_ms <= now_ms:
                self._clear(message.topic)
            else:
                alive.append(message)
        return alive

    def _insert(self, message: Message) -> None:
        node = self._root
        for level in message.topic.split("/"):
            child = node.children.get(level)
            if child is None:
                child = node.children[level] = _Level()
            node = child
        self.size += message.weight() - (0 if node.message is None else node.message.weight())
        node.message = self._by_topic[message.topic] = message

    def _clear(self, topic: str) -> None:
        self.size -= self._by_topic.pop(topic).weight()
        levels = topic.split("/")
        path = [self._root]
        for level in levels:
            path.append(path[-1].children[level])
        path[-1].message = None
        while levels and path[-1].message is None and not path[-1].children:
            path.pop()
            del path[-1].children[levels.pop()]
        self._note_change(topic)

    def _note_change(self, topic: str) -> None:
        if not self._changed:
            self._runtime.ledger.before_commit(self._write)
        self._changed[topic] = None

    def _write(self, _batch: Batch) -> None:
        for topic in self._changed:
            message = self._by_topic.get(topic)
            if message is None:
                self._records.delete(_KIND, topic)
            else:
                self._records.put(_KIND, topic, pack(message.as_row()))
        self._changed = {}
