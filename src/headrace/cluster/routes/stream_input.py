"""Feeds a partition from its stream. Its position there is committed with the effects of what it has read."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from typing import Any, Final

from headrace.broker.namespace import Namespace
from headrace.broker.persistence.packing import pack, unpack
from headrace.cluster.leases import BROKER, BROKER_UNITS, partition_unit
from headrace.cluster.member import Member
from headrace.cluster.routes.partition_marks import PartitionMarks
from headrace.cluster.transport.channel import Channel, Frame
from headrace.cluster.transport.outbox_relay import PLACE_KIND
from headrace.core.waiting import on_disk
from headrace.storage.jetstream.partition_stream import PartitionStream, Piece, StreamEntry

TIME_SERVICE: Final = "time"

# The kinds of row. A message's has its routes, itself and its trace, and then its producer's stamp, if any.
MESSAGE, SETTINGS, PAUSES = range(3)
_UNSTAMPED_LENGTH: Final = 4

_log = logging.getLogger(__name__)

_SENDER_KIND: Final = "input-sender"
_PIECE_KIND: Final = "input-piece"
_SENDERS_MAX: Final = 1000  # a front has a new address at each start
_BYTES_PER_TURN: Final = 64 << 10
_READ_AHEAD_BYTES_MAX: Final = 2 << 20
_PURGE_EVERY_S: Final = 5
_TIMES_MAX: Final = 1000
_CLOCK_SET_BACK_MS: Final = 60_000


class StreamInput:
    def __init__(
        self,
        member: Member,
        partition: int,
        home: Namespace,
        apply: Callable[[list[Any]], None],
        tell_time: Callable[[int, int], None],
    ) -> None:
        """`apply` takes a row within the current commit.

        `tell_time` is given a broker, and a time before which all messages of its namespaces have come.
        """
        self.position = 0
        self._stream = PartitionStream(member.nats, partition)
        self._cluster = member.nats.metadata.id
        self._records = home.records
        self._runtime = home.runtime
        self._apply = apply
        self._tell_time = tell_time
        self._marks = PartitionMarks(home, member.config.broker.producer_idle_days)
        self._last_batch: dict[str, int] = {}  # by sender, the one heard longest ago first
        self._last_sender = ""
        self._pieces: dict[str, list[Piece]] = {}  # by sender, of a batch that is not yet whole
        self._arrived: deque[tuple[int, StreamEntry]] = deque()
        self._arrived_bytes = 0
        self._has_room = asyncio.Event()
        self._times: dict[int, deque[Frame]] = {}  # by broker, as is the next
        self._told_ms: dict[int, int] = {}
        self._is_busy = self._is_stopped = False
        self._restore()
        member.offer(partition_unit(partition), TIME_SERVICE, self._accept_times)
        self._running = member.spawn(self._run())

    def stop(self) -> None:
        self._is_stopped = True
        self._running.cancel()

    async def reach(self, sequence: int) -> None:
        while self.position < sequence:
            await asyncio.sleep(0.01)

    def _restore(self) -> None:
        records = self._records
        for stored in records.restored(f"{PLACE_KIND} {BROKER}").values():  # format 1 had no streams
            self._store_sender(BROKER, unpack(stored)[1])
            records.delete(f"{PLACE_KIND} {BROKER}", "")
        senders = [(unpack(value), sender) for sender, value in records.restored(_SENDER_KIND).items()]
        for (position, cluster, number), sender in sorted(senders):
            self._last_batch[sender] = number
            if cluster == self._cluster:  # a restored stream is numbered afresh, and is read again whole
                self.position, self._last_sender = position, sender
        for key, value in sorted(records.restored(_PIECE_KIND).items()):
            self._pieces.setdefault(key.partition(" ")[0], []).append(Piece(*unpack(value)))

    async def _run(self) -> None:
        await self._check_position()
        await asyncio.gather(self._keep_reading(), self._keep_purging())

    async def _check_position(self) -> None:
        state = await self._stream.state()
        first = max(state.first_seq, 1)
        is_in_step = first <= self.position + 1 and self.position <= state.last_seq
        if is_in_step and self.position >= first:
            async for _, entry in self._stream.read(self.position, self.position):
                is_in_step = entry is None or (
                    entry.sender == self._last_sender
                    and entry.pieces[0].number <= self._last_batch[entry.sender] + 1
                )
        if not is_in_step:
            _log.error(
                "%s holds entries %d to %d, which do not follow entry %d here: one of the stores has "
                "gone back in time, as after a restore. Going on from %d; what lies between is lost or "
                "repeated",
                *(self._stream.name, first, state.last_seq, self.position, first),
            )
            self.position = first - 1
            for sender in list(self._last_batch):
                self._forget(sender)

    async def _keep_reading(self) -> None:
        async for sequence, entry in self._stream.follow(self.position):
            self._arrived.append((sequence, entry))
            self._arrived_bytes += _size(entry)
            if not self._is_busy:
                self._is_busy = True
                self._work_soon()
            while self._arrived_bytes > _READ_AHEAD_BYTES_MAX:
                self._has_room.clear()
                await self._has_room.wait()

    async def _keep_purging(self) -> None:
        """Purges committed entries a few seconds late, which gives a backup time to read them."""
        purged = 0
        while True:
            position = self.position
            await on_disk(self._runtime.gate)
            await asyncio.sleep(_PURGE_EVERY_S)
            if position > purged:
                await self._stream.purge_through(purged := position)
            self._marks.forget_idle()

    def _work_soon(self) -> None:
        self._runtime.gate.soon(self._work)

    def _work(self) -> None:
        """Takes a bounded number of bytes in each loop turn, so that a backlog starves no other task."""
        taken_bytes, flow = 0, self._runtime.flow
        while self._arrived and taken_bytes < _BYTES_PER_TURN and not self._is_stopped:
            sequence, entry = self._arrived.popleft()
            size = _size(entry)
            taken_bytes += size
            self._arrived_bytes -= size
            self._take(sequence, entry)
            self._has_room.set()
            if flow.has_backpressure and flow.pause_if_needed(self._work):
                return
        if any(self._times.values()):
            self._runtime.gate.last(self._follow_time)  # once the routes have taken these messages
        self._is_busy = bool(self._arrived) and not self._is_stopped
        if self._is_busy:
            self._runtime.clock.call_soon(self._work_soon)

    def _take(self, sequence: int, entry: StreamEntry) -> None:
        sender = entry.sender
        last_batch = self._last_batch.pop(sender, 0)
        for piece in entry.pieces:
            if piece.number > last_batch and (data := self._whole(sender, piece)) is not None:
                last_batch = piece.number
                for row in unpack(data):
                    self._take_row(unpack(row) if isinstance(row, bytes) else row)  # an outbox packs each
        self.position = sequence
        self._store_sender(sender, last_batch)
        if len(self._last_batch) > _SENDERS_MAX:
            self._forget(next(each for each in self._last_batch if each not in BROKER_UNITS))

    def _take_row(self, row: list[Any]) -> None:
        if row[0] != MESSAGE or len(row) == _UNSTAMPED_LENGTH:
            self._apply(row)
        elif self._marks.is_new(*row[_UNSTAMPED_LENGTH:]):
            self._apply(row[:_UNSTAMPED_LENGTH])

    def _whole(self, sender: str, piece: Piece) -> bytes | None:
        """The batch, once this piece completes it. A sender's successor may cut it at other places."""
        if len(piece.data) == piece.size and sender not in self._pieces:
            return piece.data
        pieces = self._pieces.get(sender, [])
        if pieces and pieces[0].number != piece.number:
            self._forget_pieces(sender)
            pieces = []
        end = pieces[-1].start + len(pieces[-1].data) if pieces else 0
        if not piece.start <= end < piece.start + len(piece.data):
            return None
        new = Piece(piece.number, end, piece.size, piece.data[end - piece.start :])
        if end + len(new.data) == piece.size:
            self._forget_pieces(sender)
            return b"".join(each.data for each in (*pieces, new))
        self._pieces[sender] = [*pieces, new]
        self._records.put(_PIECE_KIND, _piece_key(sender, new), pack(new))
        return None

    def _store_sender(self, sender: str, last_batch: int) -> None:
        self._last_batch[sender] = last_batch
        self._records.put(_SENDER_KIND, sender, pack([self.position, self._cluster, last_batch]))

    def _forget(self, sender: str) -> None:
        del self._last_batch[sender]
        self._records.delete(_SENDER_KIND, sender)
        self._forget_pieces(sender)

    def _forget_pieces(self, sender: str) -> None:
        for piece in self._pieces.pop(sender, ()):
            self._records.delete(_PIECE_KIND, _piece_key(sender, piece))

    def _accept_times(self, channel: Channel) -> None:
        def take(frames: list[Frame]) -> None:
            for broker, *frame in frames:
                self._times.setdefault(broker, deque(maxlen=_TIMES_MAX)).append(frame)
            self._runtime.gate.last(self._follow_time)

        channel.on_frames = take

    def _follow_time(self) -> None:
        """Applies the watermarks that it has reached. Each is a time and the sequence that covers it."""
        for broker, times in self._times.items():
            while times and times[0][1] <= self.position:
                time_ms, told_ms = times.popleft()[0], self._told_ms.get(broker, 0)
                if not told_ms - _CLOCK_SET_BACK_MS < time_ms <= told_ms:
                    self._told_ms[broker] = time_ms
                    self._tell_time(broker, time_ms)


def _size(entry: StreamEntry) -> int:
    return sum(len(piece.data) for piece in entry.pieces)


def _piece_key(sender: str, piece: Piece) -> str:
    return f"{sender} {piece.start:012}"
