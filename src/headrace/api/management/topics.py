"""The live topic tree. It exists only once somebody has looked, and holds only what that user may read."""

import asyncio
from typing import Annotated, Final

from msgspec import Meta

from headrace.api.management.framework import ManagementApi, ManagementCall, Time, View, time_text
from headrace.api.management.messages import ShownMessage, namespace_of, show_message
from headrace.api.management.paging import Listing, page
from headrace.api.management.publish_taps import PublishTaps
from headrace.api.management.retained import retained_at
from headrace.broker.broker import Broker
from headrace.broker.message import TOPIC_EXCHANGE, Message
from headrace.broker.namespace import Namespace
from headrace.broker.retained.store import RetainedScan
from headrace.core.clock import Timer

_TREES_MAX: Final = 8
_KEPT_MS: Final = 30 * 60_000
_TREE_BYTES_MAX: Final = 48 << 20
_LEVEL_BYTES: Final = 400  # about what a level costs beside its text
_LAST_BYTES_MAX: Final = 2048
_LEVELS_PER_TURN: Final = 256
_ROWS_PER_TURN: Final = 4096


class TopicListing(Listing):
    parent: Annotated[list[str], Meta(max_length=1, description="The topic whose children are listed.")] = []
    name: Annotated[list[str], Meta(max_length=1, description="Only the child of exactly this name.")] = []


class TopicRow(View):
    """`topics` and `messages` count those at or below it, since watching began.

    `retained` says whether the broker now retains a message for it, which need not be `last`.
    """

    name: str
    topic: str
    children: int
    topics: int
    messages: int
    last: ShownMessage | None = None
    retained: bool = False


class TopicPage(View):
    """`full` says that the tree has reached its limit, and takes no new topics."""

    items: list[TopicRow]
    total: int
    since: Time
    full: bool


class _TopicLevel:
    __slots__ = ("children", "last", "messages", "parent", "size", "topics")

    def __init__(self, parent: "_TopicLevel | None") -> None:
        self.parent = parent
        self.children: dict[str, _TopicLevel] = {}
        self.topics = 0
        self.messages = 0
        self.last: Message | None = None
        self.size = 0


class _Tree:
    def __init__(self, call: ManagementCall, namespace: Namespace) -> None:
        self.call = call
        self.since_ms = namespace.runtime.clock.now_ms()
        self.full = False
        self.is_outdated = False
        self.planter = call.principal
        self.namespace = namespace
        self.lapse: Timer | None = None
        self._root = _TopicLevel(None)
        self._by_topic: dict[str, _TopicLevel] = {}
        self._bytes = 0
        self._retained = RetainedScan(namespace.retained, "#")

    async def add_retained(self) -> None:
        while not (self._retained.is_done() or self.full):
            for _ in range(_LEVELS_PER_TURN):
                message = self._retained.advance()
                if message is not None and message.topic not in self._by_topic:
                    self._keep(message)
            await asyncio.sleep(0)

    def outdate(self, reason: str) -> None:
        """Marks it for rebuilding, since it holds names and counts that its user may no longer read."""
        self.is_outdated = True

    def see(self, namespace: str, message: Message) -> None:
        if namespace == self.call.namespace and message.exchange == TOPIC_EXCHANGE:
            level = self._keep(message)
            while level is not None:
                level.messages += 1
                level = level.parent

    def children(self, parent: str | None) -> dict[str, _TopicLevel]:
        children = self._root.children
        for name in [] if parent is None else parent.split("/"):
            children = children[name].children if name in children else {}
        return children

    def _keep(self, message: Message) -> _TopicLevel | None:
        level = self._by_topic.get(message.topic) or self._grow(message.topic)
        if level is not None:
            self._bytes -= 0 if level.last is None else len(level.last.body)
            body = message.body[:_LAST_BYTES_MAX] if self._bytes < _TREE_BYTES_MAX else b""
            level.last = Message(message.topic, body, message.time_ms, message.qos, message.origin)
            level.last.retain = message.retain
            level.size = len(message.body)
            self._bytes += len(body)
        return level

    def _grow(self, topic: str) -> _TopicLevel | None:
        if self._bytes > _TREE_BYTES_MAX * 3 // 4:  # leave a quarter for last values that grow
            self.full = True
            return None
        if not self.call.may("read", "topic", topic):
            return None
        level = self._root
        for name in topic.split("/"):
            if name not in level.children:
                level.children[name] = _TopicLevel(level)
                self._bytes += _LEVEL_BYTES
            level = level.children[name]
            level.topics += 1
        self._bytes += 3 * len(topic)
        self._by_topic[topic] = level
        return level


def add_topics(api: ManagementApi, broker: Broker, publish_taps: PublishTaps) -> None:
    trees: dict[str, _Tree] = {}  # the one that was read longest ago comes first

    def forget(key: str) -> None:
        tree = trees.pop(key)
        if tree.lapse is not None:
            tree.lapse.cancel()
        publish_taps.remove(tree.see)
        tree.planter.unwatch(tree.outdate)

    def tree_of(call: ManagementCall) -> _Tree:
        namespace, key = namespace_of(broker, call), repr((call.namespace, call.principal.ticket()))
        if key in trees and (trees[key].is_outdated or trees[key].namespace is not namespace):
            forget(key)
        tree = trees.pop(key, None)
        if tree is None:
            if len(trees) == _TREES_MAX:
                forget(next(iter(trees)))
            tree = _Tree(call, namespace)
            publish_taps.add(tree.see)
            tree.planter.watch(tree.outdate)
        elif tree.lapse is not None:
            tree.lapse.cancel()
        tree.call, tree.lapse = call, broker.runtime.clock.call_later(_KEPT_MS, lambda: forget(key))
        trees[key] = tree
        return tree

    @api.route("GET", "/topics")
    async def list_topics(call: ManagementCall, query: TopicListing) -> TopicPage:
        """One level of the topic tree, with last values.

        The first request starts the watching, which ends 30 minutes after the last. Retained messages are
        there at once.
        """
        tree = tree_of(call)
        await tree.add_retained()
        children = tree.children(query.parent[0] if query.parent else None)
        prefix = f"{query.parent[0]}/" if query.parent else ""
        rows: list[TopicRow] = []
        for count, name in enumerate(list(children.keys() & query.name if query.name else children), 1):
            level = children[name]
            rows.append(TopicRow(name, prefix + name, len(level.children), level.topics, level.messages))
            if count % _ROWS_PER_TURN == 0:
                await asyncio.sleep(0)
        found = page(rows, query, "name")
        for row in found.items:
            level = children[row.name]
            if level.last is not None and call.may("read", "topic", row.topic):
                row.last = show_message(level.last, size=level.size)
                row.retained = retained_at(tree.namespace, row.topic) is not None
        return TopicPage(found.items, found.total, time_text(tree.since_ms), tree.full)
