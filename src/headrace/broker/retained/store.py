"""The last retained message of each topic, for subscriptions that come later."""

from typing import Final

from headrace.broker.errors import LimitReached
from headrace.broker.message import Message, message_from_row
from headrace.broker.persistence.journal import JournalBatch
from headrace.broker.persistence.journal_writer import Records
from headrace.broker.persistence.packing import pack, unpack
from headrace.broker.runtime import Runtime
from headrace.broker.user_quotas import SHARE_RULE, UserQuotas

_KIND: Final = "retained"
_LEVELS_PER_STEP: Final = 512


class _RetainedLevel:
    __slots__ = ("children", "depth", "kept_serial", "message", "serial")

    def __init__(self, depth: int, serial: int) -> None:
        self.depth = depth
        self.serial = serial  # when it was created; a level's children are in this order
        self.children: dict[str, _RetainedLevel] = {}
        self.message: Message | None = None
        self.kept_serial = 0


class Retained:
    def __init__(self, runtime: Runtime, records: Records) -> None:
        self.size = 0
        self._runtime = runtime
        self._records = records
        self.serial = 0  # grows with each message that is kept
        self.root = _RetainedLevel(0, 0)
        self.by_topic: dict[str, Message] = {}
        self._changed: dict[str, None] = {}
        self._count_quotas = UserQuotas()
        self._size_quotas = UserQuotas()

    def count(self) -> int:
        return len(self.by_topic)

    def restore(self) -> None:
        for value in self._records.restored(_KIND).values():
            self._insert(message_from_row(unpack(value)))

    def check_room(self, message: Message) -> None:
        if message.body:
            self._require_room(int(message.topic not in self.by_topic), self._growth(message))
            self._require_quota([message])

    def check_room_together(self, messages: list[Message]) -> None:
        """Checks a transaction's messages.

        Room that one would free is not counted, as it may be delayed or a duplicate.
        """
        growths: dict[str, int] = {}
        for message in messages:
            if message.body:
                growths[message.topic] = max(growths.get(message.topic, 0), self._growth(message))
        self._require_room(sum(topic not in self.by_topic for topic in growths), sum(growths.values()))
        by_weight = sorted([each for each in messages if each.body], key=lambda each: each.weight())
        if by_weight:
            self._require_quota(list({each.topic: each for each in by_weight}.values()))

    def keep(self, message: Message) -> None:
        """An empty body clears the topic (MQTT-3.3.1-6)."""
        if message.body:
            self._insert(message.copy())  # a copy has none of the cached frames and decodings
            self._note_change(message.topic)
        elif message.topic in self.by_topic:
            self._clear(message.topic)

    def unexpired(self, message: Message) -> Message | None:
        """Returns the message, or clears its topic and returns None if it has expired."""
        life_ms = None if message.properties is None else message.properties.expiration_ms
        if life_ms is not None and message.time_ms + life_ms <= self._runtime.clock.now_ms():
            self._clear(message.topic)
            return None
        return message

    def topics(self) -> list[str]:
        return list(self.by_topic)

    def forget_expired(self) -> None:
        """Clears the expired messages, in slices."""
        scan = RetainedScan(self, None)

        def step() -> None:
            if self._runtime.running and not scan.is_done():
                for _ in range(_LEVELS_PER_STEP):
                    scan.advance()
                self._runtime.slices.add(step)

        step()

    def _growth(self, message: Message) -> int:
        old = self.by_topic.get(message.topic)
        return message.weight() - (0 if old is None else old.weight())

    def _require_room(self, new_topics: int, growth: int) -> None:
        config = self._runtime.config
        if new_topics and self.count() + new_topics > config.retained_max:
            raise LimitReached(f"{self.count()} messages are retained already; see broker.retainedMax")
        if growth > 0 and self.size + growth > config.retained_bytes_max:
            raise LimitReached(f"{self.size} bytes are retained already; see broker.retainedBytesMax")

    def _require_quota(self, messages: list[Message]) -> None:
        """Checks one user's quota for messages on distinct topics.

        A replacement does not count as a new topic.
        """
        user, config = _owner(messages[0]), self._runtime.config
        if not user:
            return
        new_topics = growth = 0
        for message in messages:
            new_topics += int(message.topic not in self.by_topic)
            growth += max(self._growth(message), 0)
        if not self._count_quotas.has_room(user, new_topics, self.count(), config.retained_max):
            raise LimitReached(f"user '{user}' has its share of broker.retainedMax: {SHARE_RULE}")
        if not self._size_quotas.has_room(user, growth, self.size, config.retained_bytes_max):
            raise LimitReached(f"user '{user}' has its share of broker.retainedBytesMax: {SHARE_RULE}")

    def _account(self, message: Message, sign: int) -> None:
        size, user = sign * message.weight(), _owner(message)
        self.size += size
        self._count_quotas.add(user, sign)
        self._size_quotas.add(user, size)

    def _insert(self, message: Message) -> None:
        self.serial += 1
        node = self.root
        for level in message.topic.split("/"):
            child = node.children.get(level)
            if child is None:
                child = node.children[level] = _RetainedLevel(node.depth + 1, self.serial)
            node = child
        if node.message is not None:
            self._account(node.message, -1)
        self._account(message, 1)
        node.message = self.by_topic[message.topic] = message
        node.kept_serial = self.serial

    def _clear(self, topic: str) -> None:
        self._account(self.by_topic.pop(topic), -1)
        levels = topic.split("/")
        path = [self.root]
        for level in levels:
            path.append(path[-1].children[level])
        leaf = path[-1]
        # Not through `path[-1]`, which mypyc would then assume to stay None as the path shrinks.
        leaf.message = None
        while levels and path[-1].message is None and not path[-1].children:
            path.pop()
            del path[-1].children[levels.pop()]
        self._note_change(topic)

    def _note_change(self, topic: str) -> None:
        if not self._changed:
            self._runtime.journal_writer.before_commit(self._write)
        self._changed[topic] = None

    def _write(self, _batch: JournalBatch) -> None:
        for topic in self._changed:
            message = self.by_topic.get(topic)
            if message is None:
                self._records.delete(_KIND, topic)
            else:
                self._records.put(_KIND, topic, pack(message.as_row()))
        self._changed = {}


def _owner(message: Message) -> str:
    return "" if message.sender is None else message.sender.user


class RetainedScan:
    """Walks the messages that were retained when it began, a level at a time.

    It skips those replaced since.
    """

    def __init__(self, retained: Retained, topic_filter: str | None) -> None:
        """The filter is MQTT's. None matches `$` topics too."""
        self._retained = retained
        self._serial = retained.serial
        self._hides_system_topics = topic_filter is not None  # MQTT-4.7.2-1
        self._levels = (topic_filter or "#").split("/")
        self._is_open_ended = self._levels[-1] == "#"
        if self._is_open_ended:
            self._levels.pop()
        self._stack = [retained.root]
        self._position: list[int] = []  # the serials of the levels down to the last one visited
        self._taken_early: set[str] = set()
        self._replacements: set[str] = set()

    def is_done(self) -> bool:
        return not self._stack

    def advance(self) -> Message | None:
        """Visit one more level. Returns its message, if it has one that matches."""
        if not self._stack:
            return None
        node = self._stack.pop()
        depth = node.depth
        del self._position[depth:]
        self._position.append(node.serial)
        if node.children:
            self._descend(node)
        return self._found(node) if depth >= len(self._levels) else None

    def take_early(self, topic: str) -> Message | None:
        """Takes a matching topic's message out of turn, unless the scan has passed it.

        The scan then skips it.
        """
        node = self._retained.root
        position = [node.serial]
        for name in topic.split("/"):
            child = node.children.get(name)
            if child is None:
                return None
            node = child
            position.append(node.serial)
        message = self._found(node) if position > self._position else None
        if message is not None:
            self._taken_early.add(topic)
        return message

    def include_replacement(self, topic: str) -> None:
        """Has the scan find the topic's message even if it was retained after the scan began."""
        if topic in self._retained.by_topic:
            self._replacements.add(topic)

    def _descend(self, node: _RetainedLevel) -> None:
        if node.depth < len(self._levels) and self._levels[node.depth] != "+":
            child = node.children.get(self._levels[node.depth])
            if child is not None:
                self._stack.append(child)
        elif node.depth < len(self._levels) or self._is_open_ended:
            if not node.depth and self._hides_system_topics:
                children = [child for name, child in node.children.items() if not name.startswith("$")]
            else:
                children = list(node.children.values())
            children.reverse()
            self._stack.extend(children)

    def _found(self, node: _RetainedLevel) -> Message | None:
        message = node.message
        if message is None or message.topic in self._taken_early:
            return None
        if node.kept_serial > self._serial and (
            node.serial > self._serial or message.topic not in self._replacements
        ):
            return None
        return self._retained.unexpired(message)
