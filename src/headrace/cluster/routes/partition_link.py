"""A broker relays an outbox into each partition's stream. The home broker follows the backlog there."""

import asyncio
from collections import Counter, deque
from collections.abc import Callable
from functools import partial
from typing import Final

from nats.js.api import StreamState

from headrace.broker.namespace import Namespace
from headrace.cluster.leases import BROKER_UNITS, partition_unit
from headrace.cluster.member import Member
from headrace.cluster.routes.stream_input import TIME_SERVICE
from headrace.cluster.transport.channel import Channel, Frame
from headrace.cluster.transport.outbox_relay import BATCH, Outbox
from headrace.cluster.transport.rpc import RpcClient
from headrace.cluster.transport.stream_writer import StreamBatch, StreamWriter
from headrace.core.gate import Action
from headrace.core.waiting import on_disk
from headrace.storage.jetstream.partition_stream import PartitionStream

_TELL_TIME_EVERY_S: Final = 0.25
_COUNTED_SPANS_MAX: Final = 4096


class _StreamCarrier:
    """To an outbox, it is a channel whose receiver takes each batch as soon as the stream has it."""

    def __init__(self, writer: StreamWriter) -> None:
        self.on_frames: Callable[[list[Frame]], None] = lambda _: None
        self.on_closed: list[Action] = []
        self.next_offset = 0
        self.waiters: deque[tuple[int, Action]] = deque()  # each with the offset that it waits for
        self._writer = writer

    def send(self, frame: Frame) -> None:
        if frame[0] == BATCH:
            _, offset, data, counts = frame
            self._writer.add(StreamBatch(offset + 1, data, counts, partial(self._stored, offset + 1)))

    def _stored(self, next_offset: int) -> None:
        self.next_offset = next_offset
        self.on_frames([[next_offset]])
        while self.waiters and self.waiters[0][0] <= next_offset:
            self.waiters.popleft()[1]()


class PartitionLink:
    def __init__(
        self, member: Member, broker: int, home: Namespace, number: int, journal_sequence: Callable[[], int]
    ) -> None:
        unit, sender = partition_unit(number), BROKER_UNITS[broker]
        self.outbox = Outbox(home, unit, member.roster.own.leases[sender])
        self._broker = broker
        self._stream = PartitionStream(member.nats, number)
        self._runtime = home.runtime
        self._writer = StreamWriter(self._stream, sender, journal_sequence)
        self._carrier = _StreamCarrier(self._writer)
        self._time_channel: Channel | None = None
        self.outbox.connect(self._carrier)
        member.spawn(self._writer.run())
        member.keep_open(unit, TIME_SERVICE, self._opened)

    def when_relayed(self, done: Action) -> None:
        """Calls `done` once the stream has all that the outbox has been given so far."""
        end = self.outbox.end()
        if max(self._carrier.next_offset, self.outbox.arrived_before) < end:
            self._carrier.waiters.append((end, done))
        else:
            done()

    async def keep_telling_time(self, progress_of_fronts: Callable[[], list[list[int]]]) -> None:
        """Sends the partition watermarks, so that a backlog is not mistaken for a device's silence."""
        runtime, sequence = self._runtime, (await self._stream.state()).last_seq
        while True:
            await asyncio.sleep(_TELL_TIME_EVERY_S)
            now_ms = runtime.clock.now_ms()
            await on_disk(runtime.gate)
            is_relayed = asyncio.Event()
            self.when_relayed(is_relayed.set)
            await is_relayed.wait()
            progress = [[now_ms, max(sequence, self._writer.sequence)], *progress_of_fronts()]
            time_ms, sequence = min(each[0] for each in progress), max(each[1] for each in progress)
            # While publishers are held back, their silence means nothing.
            if self._time_channel is not None and time_ms and not runtime.flow.resource_alarms:
                self._time_channel.send([self._broker, time_ms, sequence])

    def _opened(self, channel: Channel) -> None:
        self._time_channel = channel


class PartitionBacklog:
    def __init__(self, member: Member, number: int) -> None:
        self.rpc = RpcClient(member, partition_unit(number))
        self.stream = PartitionStream(member.nats, number)
        self.waiting = Counter[str]()  # by route
        self._taken_through = 0  # as the partition last reported
        self._counted_through = 0
        self._spans: deque[tuple[int, Counter[str]]] = deque()  # each with its last sequence and its counts
        self._counting = asyncio.Lock()

    def note_position(self, sequence: int) -> None:
        self._taken_through = sequence
        while self._spans and self._spans[0][0] <= sequence:
            self.waiting -= self._spans.popleft()[1]

    async def count_backlog(self, state: StreamState) -> None:
        """Each entry is read once, and only if the partition has not yet taken it."""
        async with self._counting:
            first = max(self._counted_through + 1, self._taken_through + 1, state.first_seq)
            async for sequence, entry in self.stream.read(first, state.last_seq):
                self._counted_through = sequence
                if entry is not None and sequence > self._taken_through:
                    self._add_span(sequence, Counter(entry.counts))

    def _add_span(self, sequence: int, counts: Counter[str]) -> None:
        self.waiting.update(counts)
        self._spans.append((sequence, counts))
        if len(self._spans) > _COUNTED_SPANS_MAX:
            first, *rest = self._spans
            self._spans = deque(
                [first, *((b[0], a[1] + b[1]) for a, b in zip(rest[::2], rest[1::2], strict=True))]
            )
