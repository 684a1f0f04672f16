"""The twins' change streams in the broker. They stay views: each read is a call to the twins."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, Final

from headrace.broker.broker import Broker
from headrace.broker.message import message_from_row
from headrace.broker.namespace import Namespace
from headrace.broker.persistence.packing import pack, unpack
from headrace.broker.streams.log import Log, Slice
from headrace.broker.streams.stream import Stream
from headrace.cluster.member import Member
from headrace.cluster.transport.rpc import Handler, RpcClient
from headrace.core.settings import DEFAULT_NAMESPACE
from headrace.twins.log import feed
from headrace.twins.log.journal import TwinJournal

BOUNDS_KIND: Final = "change-bounds"
_NEWS_WAIT_S: Final = 5
_NEWS_GAP_S: Final = 0.02
_STORE_GAP_MS: Final = 1000


def change_handlers(journal: TwinJournal, broker: Broker) -> dict[str, Handler]:
    """The twins' side. Their own broker has the same views as a single server's."""
    grew = asyncio.Event()
    journal.on_batch.append(grew.set)

    def log_of(namespace: str, name: str) -> Log:
        view = broker.namespace(namespace).sources[name]
        assert isinstance(view, Stream)
        return view.log

    async def news(end: int, edition: str) -> Any:
        if end == journal.stored_end and edition == broker.namespaces_revision:
            grew.clear()
            await asyncio.wait([waiting := asyncio.ensure_future(grew.wait())], timeout=_NEWS_WAIT_S)
            waiting.cancel()
        namespaces = [] if edition == broker.namespaces_revision else list(broker.namespaces)
        return journal.first_offset, journal.stored_end, broker.namespaces_revision, namespaces

    async def read(namespace: str, name: str, offset: int) -> Any:
        answer: asyncio.Future[tuple[Slice, int]] = asyncio.get_running_loop().create_future()
        log_of(namespace, name).read(offset, lambda found, following: answer.set_result((found, following)))
        found, following = await answer
        return [(offset, message.as_row()) for offset, message in found], following, journal.first_offset

    async def seek(namespace: str, name: str, time_ms: int) -> int:
        answer: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        log_of(namespace, name).seek(time_ms, answer.set_result)
        return await answer

    return {"change news": news, "read changes": read, "seek changes": seek}


class ChangeViews:
    """The broker's side."""

    def __init__(self, member: Member, broker: Broker, twins: RpcClient) -> None:
        self.asked: set[_View] = set()
        self._member = member
        self._broker = broker
        self._twins = twins
        self._records = broker.namespace(DEFAULT_NAMESPACE).records
        stored = self._records.restored(BOUNDS_KIND)
        # Kept, so that a reader who asks for "next" while the twins are away is not sent all from the start.
        bounds: list[int] = unpack(stored[""]) if stored else [0, 0]
        self.first, self.end = bounds
        self._stored_ms = 0
        for namespace in broker.namespaces.values():
            self._offer(namespace)
        broker.on_new_namespace.append(self._offer)

    async def follow(self) -> None:
        edition, clock = "", self._broker.runtime.clock
        while True:
            self.first, end, edition, names = await self._twins.call_with_retry(
                "change news", self.end, edition
            )
            for name in names:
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
            self._views.first = max(self._views.first, answer[2])  # so that the reader sees what it missed
            done([(each, message_from_row(row)) for each, row in answer[0]], answer[1])

        self._views.asked.add(self)
        self._views.ask(decode, "read changes", *self._place, offset)

    def seek(self, time_ms: int, done: Callable[[int], None]) -> None:
        self._views.ask(done, "seek changes", *self._place, time_ms)
