"""What a front has sent on, and which of its connections wait for it."""

from collections import deque
from functools import partial
from typing import Any, Final

from headrace.broker.persistence.packing import pack
from headrace.cluster.ingest import frames
from headrace.cluster.transport.channel import Channel
from headrace.cluster.transport.stream_writer import StreamBatch, StreamWriter
from headrace.core.gate import Action, Gate
from headrace.storage.jetstream.partition_stream import PartitionStream

_BATCH_BYTES: Final = 192 << 10
_FORWARDED_ROWS_MAX: Final = 256


class PendingBatch:
    def __init__(self, number: int, time_ms: int) -> None:
        self.number = number
        self.time_ms = time_ms  # of its first row
        self.rows: list[Any] = []
        self.size = 0
        self.counts: dict[str, int] = {}
        self.waiters: dict[Action, None] = {}
        self.is_done = False
        self.refusals: dict[int, list[Any]] | None = {}  # by row; None if nobody knows what became of them

    def finish(self) -> None:
        waiters, self.waiters, self.rows, self.is_done = self.waiters, {}, [], True
        for waiter in waiters:
            waiter()


class PartitionBatches:
    """For one partition's stream."""

    def __init__(self, stream: PartitionStream, sender: str) -> None:
        self.writer = StreamWriter(stream, sender, on_idle=self._close_batch)
        self.pending: deque[PendingBatch] = deque()
        self._open: PendingBatch | None = None
        self._last_number = 0

    def add(self, row: object, size: int, routes: list[str], time_ms: int) -> PendingBatch:
        batch = self._open
        if batch is None:
            self._last_number += 1
            batch = self._open = PendingBatch(self._last_number, time_ms)
            self.pending.append(batch)
            self.writer.wake()
        batch.rows.append(row)
        for route in routes:
            batch.counts[route] = batch.counts.get(route, 0) + 1
        batch.size += size
        if batch.size >= _BATCH_BYTES:
            self._close_batch()
        return batch

    def progress(self, time_ms: int) -> list[int]:
        """A watermark: a time up to `time_ms`, and a stream sequence that covers all earlier publishes."""
        return [min(self.pending[0].time_ms, time_ms) if self.pending else time_ms, self.writer.sequence]

    def _close_batch(self) -> None:
        batch, self._open = self._open, None
        if batch is not None:
            data, batch.rows = pack(batch.rows), []
            by_id = {name.rpartition("/")[2]: count for name, count in batch.counts.items()}
            self.writer.add(StreamBatch(batch.number, data, by_id, self._stored))

    def _stored(self) -> None:
        self.pending.popleft().finish()


class ForwardedBatches:
    """For the broker. A row is a connection's number, the QoS, and then the publish."""

    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._channel: Channel | None = None
        self._pending: deque[PendingBatch] = deque()
        self._open: PendingBatch | None = None
        self._last_number = 0
        self._last_sent = 0

    def add(self, row: tuple[Any, ...]) -> PendingBatch:
        batch = self._open
        if batch is None or len(batch.rows) >= _FORWARDED_ROWS_MAX:
            self._last_number += 1
            batch = self._open = PendingBatch(self._last_number, 0)
            self._gate.last(partial(self._close, batch))
        batch.rows.append(row)
        return batch

    def connect(self, channel: Channel) -> None:
        self._channel = channel
        for batch in self._pending:
            if batch.number <= self._last_sent:  # at most once, as QoS 0 promises
                batch.rows = [row if row is not None and row[1] else None for row in batch.rows]
            self._send(batch)

    def answered(self, number: int, refusals: dict[int, list[Any]] | None) -> None:
        batch = self._pending.popleft()
        assert batch.number == number
        batch.refusals = refusals
        batch.finish()

    def _close(self, batch: PendingBatch) -> None:
        if self._open is batch:
            self._open = None
        self._pending.append(batch)
        self._send(batch)

    def _send(self, batch: PendingBatch) -> None:
        if self._channel is not None and not self._channel.closed:
            answered, is_resend = self._pending[0].number - 1, batch.number <= self._last_sent
            self._channel.send([frames.FORWARD, batch.number, answered, is_resend, batch.rows])
            self._last_sent = max(self._last_sent, batch.number)
