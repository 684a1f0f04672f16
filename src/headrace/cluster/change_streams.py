"""The twins' change streams in the broker. They stay views: each read is a call to the twins."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from operator import itemgetter
from typing import Any, Final

from headrace.broker.broker import Broker
from headrace.broker.message import message_from_row
from headrace.broker.namespace import Namespace
from headrace.broker.persistence.packing import pack, unpack
from headrace.broker.streams.log import Slice
from headrace.cluster.brokers.directory import Directory
from headrace.cluster.member import Member
from headrace.cluster.transport.rpc import RpcClient
from headrace.core.settings import DEFAULT_NAMESPACE
from headrace.server.sink_holds import Holds
from headrace.twins.log import feed
from headrace.twins.log.readers import UNLIMITED

BOUNDS_KIND: Final = "change-bounds"
_NEWS_GAP_S: Final = 0.02
_STORE_GAP_MS: Final = 1000


class MergedHolds:
    """The home broker tells the twins how far the sinks of all brokers have read."""

    def __init__(self, directory: Directory, twins: RpcClient) -> None:
        self._directory = directory
        self._twins = twins
        self._holds: dict[int, Holds] = {}  # by broker
        self._is_full = False

    async def take(self, broker: int, holds: Holds) -> bool:
        """Returns whether the twins' writers wait for a sink, as `report` does."""
        self._holds[broker] = holds
        return self._is_full

    async def report(self, own: Holds) -> bool:
        holds = list(own)
        for broker in range(1, self._directory.in_use):
            holds += self._holds.get(broker, [(0, UNLIMITED)])  # keep everything until that broker reports
        self._is_full = bool(await self._twins.call_with_retry("hold changes", holds))
        return self._is_full


class ChangeViews:
    def __init__(
        self, member: Member, broker: Broker, twins: RpcClient, bounds: Sequence[int] = (0, 0)
    ) -> None:
        """`bounds` are the streams' first offset and end, for a broker that has not stored them yet."""
        self.asked: set[_View] = set()
        self._member = member
        self._broker = broker
        self._twins = twins
        self._records = broker.namespace(DEFAULT_NAMESPACE).records
        stored = self._records.restored(BOUNDS_KIND)
        # Kept, so that a reader who asks for "next" while the twins are away is not sent all from the start.
        known: Sequence[int] = unpack(stored[""]) if stored else bounds
        self.first, self.end = known
        self._stored_ms = 0
        for namespace in broker.namespaces.values():
            self._offer(namespace)
        broker.on_new_namespace.append(self._offer)

    async def follow(self, adds_tenants: bool) -> None:
        edition, clock = "", self._broker.runtime.clock
        while True:
            self.first, end, edition, names = await self._twins.call_with_retry(
                "change news", self.end, edition
            )
            for name in names if adds_tenants else ():
                self._broker.namespace(name)
            if end != self.end:
                self.end = end
                views, self.asked = self.asked, set()
                for view in views:
                    view.stream.grew()
                if clock.monotonic_ms() - self._stored_ms >= _STORE_GAP_MS:
                    self._stored_ms = clock.monotonic_ms()
                    self._records.put(BOUNDS_KIND, "", pack([self.first, end]))
            await asyncio.sleep(_NEWS_GAP_S)

    def ask(self, done: Callable[[Any], None], name: str, *arguments: object) -> None:
        async def answer(asking: Awaitable[Any]) -> None:
            done(await asking)

        self._member.spawn(answer(self._twins.call_with_retry(name, *arguments)))

    def _offer(self, namespace: Namespace) -> None:
        self.asked.update(
            _View(self, namespace, name) for name in feed.STREAMS if name not in namespace.sources
        )


class _View:
    def __init__(self, views: ChangeViews, namespace: Namespace, name: str) -> None:
        self._views = views
        self._place = (namespace.name, name)
        self.stream = namespace.add_view(name, self)

    def first_offset(self) -> int:
        return self._views.first

    def next_offset(self) -> int:
        self._views.asked.add(self)
        return self._views.end

    def size(self) -> int:
        return 0

    def read(self, offset: int, done: Callable[[Slice, int], None]) -> None:
        def decode(answer: Any) -> None:
            parts, following, first = answer
            self._views.first = max(self._views.first, first)  # so that the reader sees what it missed
            rows = sorted((row for part in parts for row in unpack(part)), key=itemgetter(0))
            done([(each, message_from_row(row)) for each, row in rows if each < following], following)

        self._views.asked.add(self)
        self._views.ask(decode, "read changes", *self._place, offset)

    def seek(self, time_ms: int, done: Callable[[int], None]) -> None:
        self._views.ask(done, "seek changes", time_ms)
