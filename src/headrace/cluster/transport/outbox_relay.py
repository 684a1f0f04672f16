"""Carries rows from one unit's store to another's, in order and exactly once.

The sender commits rows with whatever caused them, as batches in a stream, and sends only what is committed.
The receiver commits its place in that stream with the rows' effects, and skips what it has had before.
"""

import asyncio
import logging
from collections import Counter, deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import Final, Protocol

from headrace.broker.message import Message
from headrace.broker.namespace import Namespace
from headrace.broker.persistence.packing import pack, unpack
from headrace.broker.properties import Properties
from headrace.broker.queues.options import HOLD, QueueOptions
from headrace.broker.streams.log import Slice
from headrace.broker.streams.stored_stream import StoredStream
from headrace.cluster.member import Member
from headrace.cluster.transport.channel import Channel, Frame
from headrace.core.gate import Action

_log = logging.getLogger(__name__)

BACKLOG_BYTES_MAX: Final = 1 << 30

_BATCH_BYTES: Final = 256 << 10
_IN_FLIGHT_BYTES_MAX: Final = 2 << 20
_MOVE_CURSOR_AFTER_MS: Final = 100  # each move costs a commit, and a late one only some resending
CURSOR: Final = "receiver"
WAITING_KIND: Final = "conveyor-waiting"
PLACE_KIND: Final = "conveyor-place"
_START, BATCH = range(2)


def stream_name(outbox: str) -> str:
    return f"$cluster/{outbox}"


class Carrier(Protocol):
    """What an outbox needs of a channel."""

    on_frames: Callable[[list[Frame]], None]
    on_closed: list[Action]

    def send(self, frame: Frame) -> None: ...


class Outbox:
    def __init__(self, namespace: Namespace, name: str, epoch: int) -> None:
        arguments = {"x-queue-type": "stream", "x-max-length-bytes": BACKLOG_BYTES_MAX, "x-overflow": HOLD}
        options = QueueOptions(arguments)
        options.system = options.drop_consumed = True
        stream = namespace.ensure(stream_name(name), options)
        assert isinstance(stream, StoredStream)
        self._kind = f"{WAITING_KIND} {name}"
        stored = namespace.records.restored(self._kind)
        self.waiting: Counter[str] = Counter(unpack(stored[""]) if stored else {})  # rows, by label
        self.is_full = stream.is_full()
        self._stream = stream
        self._epoch = epoch
        self._records = namespace.records
        self._runtime = namespace.runtime
        self._rows: list[bytes] = []
        self._rows_bytes = 0
        self._labels: list[str] = []
        self._arrived: list[tuple[int, Message]] = []  # acknowledged, and not yet behind the cursor
        self._channel: Carrier | None = None
        self._position = 0
        self._reading = False
        self._in_flight: deque[tuple[int, Message]] = deque()
        self._in_flight_bytes = 0
        if CURSOR not in stream.cursors:
            stream.set_cursor(CURSOR, 0)

    def press_if_full(self) -> None:
        """Past the backlog's limit, slow whoever is publishing now."""
        if self.is_full:
            self._runtime.flow.apply_backpressure(self.when_room)

    def when_room(self, resume: Action) -> None:
        def note_room() -> None:
            self.is_full = False
            resume()

        self._stream.when_room(note_room)

    def add(self, row: bytes, labels: Iterable[str] = ()) -> None:
        """The row is stored with the next commit."""
        if not self._rows:
            self._runtime.gate.before_commit(self._store_batch)
        self._rows.append(row)
        self._labels.extend(labels)
        self._rows_bytes += len(row)
        if self._rows_bytes >= _BATCH_BYTES:
            self._store_batch()

    def end(self) -> int:
        """Every row that was added so far is in a batch before this offset."""
        self._store_batch()
        return self._stream.log.next_offset()

    @property
    def arrived_before(self) -> int:
        return self._stream.cursors[CURSOR]

    def close(self) -> None:
        self._channel = None
        self._move_cursor()

    def connect(self, channel: Carrier) -> None:
        self._move_cursor()
        self._channel = channel
        self._position = self.arrived_before
        self._reading = False
        self._in_flight.clear()
        self._in_flight_bytes = 0
        channel.on_frames = self._acknowledged
        channel.on_closed.append(partial(self._disconnected, channel))
        start = [_START, self._epoch, self._position, self._stream.log.next_offset()]
        self._runtime.gate.hold(partial(channel.send, start))
        self._read_on()

    def _disconnected(self, channel: Carrier) -> None:
        if self._channel is channel:
            self._channel = None

    def _store_batch(self) -> None:
        if not self._rows:
            return
        properties = Properties()
        properties.headers = dict(Counter(self._labels))
        batch = Message("", pack(self._rows), self._runtime.clock.now_ms(), 1, "", properties)
        self._rows, self._labels, self._rows_bytes = [], [], 0
        offset = self._stream.log.next_offset()
        self._stream.stored_log.append(batch)
        self.is_full = self._stream.is_full()
        self._count(batch, 1)
        if offset == self._position and self._may_send():
            self._send(offset, batch)

    def _may_send(self) -> bool:
        return (
            self._channel is not None and not self._reading and self._in_flight_bytes < _IN_FLIGHT_BYTES_MAX
        )

    def _read_on(self) -> None:
        if self._may_send() and self._position < self._stream.log.next_offset():
            self._reading = True
            self._stream.log.read(self._position, partial(self._was_read, self._channel))

    def _was_read(self, channel: Carrier | None, found: Slice, following: int) -> None:
        if channel is self._channel:
            for offset, batch in found:
                self._send(offset, batch)
            self._position, self._reading = following, False
            self._runtime.gate.soon(self._read_on)

    def _send(self, offset: int, batch: Message) -> None:
        assert self._channel is not None
        self._position = offset + 1
        self._in_flight.append((offset, batch))
        self._in_flight_bytes += len(batch.body)
        counts = (batch.properties and batch.properties.headers) or {}
        self._runtime.gate.hold(partial(self._channel.send, [BATCH, offset, batch.body, counts]))

    def _acknowledged(self, frames: list[Frame]) -> None:
        [following] = frames[-1]
        if not self._arrived:
            self._runtime.clock.call_later(_MOVE_CURSOR_AFTER_MS, self._move_cursor)
        while self._in_flight and self._in_flight[0][0] < following:
            self._arrived.append(self._in_flight.popleft())
            self._in_flight_bytes -= len(self._arrived[-1][1].body)
        self._read_on()

    def _move_cursor(self) -> None:
        arrived, self._arrived = self._arrived, []
        for _, batch in arrived:
            self._count(batch, -1)
        if arrived:
            self._stream.set_cursor(CURSOR, arrived[-1][0] + 1)

    def _count(self, batch: Message, sign: int) -> None:
        if batch.properties is not None and batch.properties.headers:
            for label, count in batch.properties.headers.items():
                self.waiting[label] += sign * count
            self._runtime.gate.before_commit(self._store_waiting)

    def _store_waiting(self) -> None:
        self.waiting = +self.waiting
        self._records.put(self._kind, "", pack(dict(self.waiting)))


class Outboxes:
    """A unit's outboxes to numbered receivers. Each is made when it is first needed."""

    def __init__(
        self,
        member: Member,
        unit: str,
        records: Namespace,
        service: str,
        receivers: dict[int, tuple[str, str]],
    ) -> None:
        """`receivers` has the name of each one's outbox, and the unit that offers `service` for it."""
        self._member = member
        self._epoch = member.roster.own.leases[unit]
        self._records = records
        self._service = service
        self._receivers = receivers
        self._open: dict[int, Outbox] = {}
        self._links: list[asyncio.Task[None]] = []
        self._is_closed = False

    def resume(self) -> None:
        """Sends on what an earlier owner of the unit left."""
        for number, (name, _) in self._receivers.items():
            if stream_name(name) in self._records.sources:
                self.to(number)

    def to(self, number: int) -> Outbox:
        if number not in self._open:
            name, unit = self._receivers[number]
            outbox = self._open[number] = Outbox(self._records, name, self._epoch)
            if not self._is_closed:
                self._links.append(self._member.keep_open(unit, self._service, outbox.connect))
        return self._open[number]

    def add(self, number: int, row: bytes, label: str) -> None:
        outbox = self.to(number)
        outbox.add(row, (label,))
        outbox.press_if_full()

    def waiting(self, label: str) -> int:
        return sum(outbox.waiting[label] for outbox in self._open.values())

    def close(self) -> None:
        self._is_closed = True
        for link in self._links:
            link.cancel()
        for outbox in self._open.values():
            outbox.close()


class Inbox:
    def __init__(
        self, namespace: Namespace, sender: str, apply: Callable[[list[bytes]], bool | None]
    ) -> None:
        """`apply` makes its changes within the current commit, and never raises for a bad row.

        It returns True if it has done enough for one commit.
        """
        self._sender = sender
        self._apply = apply
        self._records = namespace.records
        self._runtime = namespace.runtime
        self._kind = f"{PLACE_KIND} {sender}"
        stored = namespace.records.restored(self._kind)
        place: list[int] = unpack(stored[""]) if stored else [0, 0]
        self._sender_epoch, self._next_offset = place
        self._arrived: deque[tuple[Channel, Frame]] = deque()
        self._busy = False

    def accept(self, channel: Channel) -> None:
        def arrive(frames: list[Frame]) -> None:
            self._arrived.extend((channel, frame) for frame in frames)
            if not self._busy:
                self._busy = True
                self._work_soon()

        channel.on_frames = arrive

    def _work_soon(self) -> None:
        self._runtime.gate.soon(self._work)

    def _work(self) -> None:
        """Applies about one batch in each loop turn, so that a backlog starves no other task."""
        applied_bytes, flow = 0, self._runtime.flow
        while self._arrived and applied_bytes < _BATCH_BYTES:
            channel, frame = self._arrived.popleft()
            if channel.closed:
                continue
            if frame[0] == _START:
                self._start(channel, *frame[1:])
            else:
                applied_bytes += len(frame[2])
                is_enough = self._take(channel, frame[1], frame[2])
                if flow.has_backpressure and flow.pause_if_needed(self._work):
                    return
                if is_enough:
                    self._runtime.gate.hold(lambda: self._runtime.clock.call_soon(self._work_soon))
                    return
        if self._arrived:
            self._runtime.clock.call_soon(self._work_soon)
        else:
            self._busy = False

    def _take(self, channel: Channel, offset: int, batch: bytes) -> bool:
        is_enough = False
        if offset >= self._next_offset:
            is_enough = bool(self._apply(unpack(batch)))
            self._move_to(offset + 1)
        self._runtime.gate.hold(partial(channel.send, [offset + 1]))
        return is_enough

    def _start(self, channel: Channel, epoch: int, first: int, end: int) -> None:
        if epoch < self._sender_epoch:
            channel.close()
            return
        self._sender_epoch = epoch
        if not first <= self._next_offset <= end:
            _log.error(
                "%s offers batches %d to %d, but %d is the next one here: one of the stores has gone back in "
                "time, as after a restore. Going on from %d; what lies between is lost or repeated",
                *(self._sender, first, end, self._next_offset, first),
            )
            self._move_to(first)

    def _move_to(self, offset: int) -> None:
        self._next_offset = offset
        self._records.put(self._kind, "", pack([self._sender_epoch, offset]))
