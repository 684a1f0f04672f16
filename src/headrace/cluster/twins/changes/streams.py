"""The coordinator's side: it keeps the index, and passes the broker's reads on to the shards.

The messages go through it still packed, so that it does no work for each of them.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Final

from headrace.cluster.member import Member
from headrace.cluster.transport.channel import Channel, Frame
from headrace.cluster.transport.rpc import Handler
from headrace.cluster.twins.changes.index import ChangeIndex
from headrace.cluster.twins.changes.source import SERVICE, JournalReport, JournalSource
from headrace.cluster.twins.client import Shards, unit_of
from headrace.core.waiting import on_disk
from headrace.server.parts import Parts
from headrace.server.sink_holds import JournalKeeper
from headrace.twins.log.journal import JournalStore
from headrace.twins.sharding import HOME

_NEWS_WAIT_S: Final = 5
_SEAL_AFTER_MS: Final = 20
_TRIM_EVERY_S: Final = 5
_OFFSETS_PER_READ: Final = 2048


class MergedStreams:
    def __init__(
        self, member: Member, shards: Shards, parts: Parts, own: JournalSource, store: JournalStore
    ) -> None:
        """`own` is the home shard's journal, and `store` that of the index."""
        twins, gate = parts.twins, parts.gate
        self._member = member
        self._shards = shards
        self._parts = parts
        self._own = own
        self._index = ChangeIndex(store, twins.documents, gate, own.state(), len(shards.numbers))
        self._channels: dict[int, Channel] = {}  # by shard
        self._floors = [0] * len(shards.numbers)  # as the stored index has them
        self._is_sealing = self._is_stopped = False
        self._grew = asyncio.Event()
        self._index.on_batch.append(self._grew.set)
        self.handlers: dict[str, Handler] = {
            "change news": self._news,
            "read changes": self._read,
            "seek changes": self._seek,
            "hold changes": JournalKeeper(parts, self._index, self._send_holds).hold,
        }

    @contextmanager
    def running(self) -> Iterator[None]:
        self._own.report_to(lambda frame: self._take(HOME, [frame]))
        tasks = [
            self._member.keep_open(unit_of(shard), SERVICE, partial(self._opened, shard))
            for shard in self._shards.numbers[1:]
        ]
        tasks.append(self._member.spawn(self._keep_trimming()))
        try:
            yield
        finally:
            self._is_stopped = True
            for task in tasks:
                task.cancel()

    @property
    def first_offset(self) -> int:
        return self._index.first_offset

    @property
    def next_offset(self) -> int:
        return self._index.next_offset

    async def end(self) -> int:
        reports = await self._shards.call_each(self._shards.numbers, "journal end", repeatable=True)
        for shard, report in enumerate(reports):
            self._take(shard, [report])
        self._seal()
        return self.next_offset

    def _opened(self, shard: int, channel: Channel) -> None:
        self._channels[shard] = channel
        channel.on_frames = partial(self._take, shard)
        channel.send([self._floors[shard], self._index.readers.is_full])

    def _take(self, shard: int, frames: list[Frame]) -> None:
        for report in map(JournalReport._make, frames):
            self._index.take(shard, report)
        if not self._is_sealing:
            self._is_sealing = True
            self._parts.clock.call_later(_SEAL_AFTER_MS, partial(self._parts.gate.soon, self._seal))

    def _seal(self) -> None:
        self._is_sealing = False
        if not self._is_stopped:
            self._index.seal()

    async def _keep_trimming(self) -> None:
        while True:
            floors = self._index.floors()
            await on_disk(self._parts.gate)
            if floors != self._floors:
                self._floors = floors
                self._send_holds()
            self._index.trim(self._parts.twins.config.feed)
            await asyncio.sleep(_TRIM_EVERY_S)

    def _send_holds(self) -> None:
        is_full = self._index.readers.is_full
        self._own.hold(self._floors[HOME], is_full)
        for shard, channel in self._channels.items():
            channel.send([self._floors[shard], is_full])

    async def _news(self, end: int, edition: str) -> Any:
        broker = self._parts.broker
        if end == self.next_offset and edition == broker.namespaces_revision:
            self._grew.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._grew.wait(), _NEWS_WAIT_S)
        for name in self._parts.twins.tenants:  # a tenant is a namespace of the broker too
            broker.namespace(name)
        namespaces = [] if edition == broker.namespaces_revision else list(broker.namespaces)
        return self.first_offset, self.next_offset, broker.namespaces_revision, namespaces

    async def _read(self, namespace: str, stream: str, offset: int) -> Any:
        """Returns each shard's messages, the offset before which those count, and the streams' first."""
        offset = max(offset, self._parts.twins.tenants.first_offset(namespace))
        end = max(offset, self.next_offset)
        spans = await self._index.spans_from(offset, _OFFSETS_PER_READ)
        by_shard: dict[int, list[list[int]]] = {}
        for shard, local, first, width in spans:
            by_shard.setdefault(shard, []).append([local, first, width])
            end = first + width
        answers = await asyncio.gather(
            *(
                self._shards.call(shard, "read journal", namespace, stream, own)
                for shard, own in by_shard.items()
            )
        )
        following = min((stop for _, stop in answers if stop is not None), default=end)
        return [rows for rows, _ in answers], following, self.first_offset

    async def _seek(self, time_ms: int) -> int:
        spans, end = await self._index.spans_at(time_ms * 1000)
        shards = list({span.shard for span in spans})
        answers = await self._shards.call_each(shards, "seek journal", time_ms * 1000)
        found = dict(zip(shards, answers, strict=True))
        for shard, local, first, width in spans:
            if found[shard] < local + width:
                return first + max(int(found[shard]) - local, 0)
        return end
