"""A sink's place in its stream. It hands out only records that are on disk, in order."""

import asyncio
import contextlib
import logging
import math
import time
from collections import deque

from headrace.broker.namespace import Namespace
from headrace.broker.queues.options import UNSET
from headrace.broker.streams.log import Slice
from headrace.broker.streams.stored_stream import StoredStream
from headrace.broker.streams.stream import Stream, missed_by
from headrace.core.waiting import on_disk
from headrace.sinks.buffers import cursor_name, dead_letter_cursor_name
from headrace.sinks.config import StreamConfig
from headrace.sinks.dead_letters import SinkDeadLetters
from headrace.sinks.record import SinkError, SinkRecord, record_of

log = logging.getLogger(__name__)

_LOOK_FOR_STREAM_S = 0.5
_SLEEP_MAX_S = 3600


class SinkFeed:
    """Deadlines are in `time.monotonic` seconds."""

    def __init__(self, namespace: Namespace, config: StreamConfig) -> None:
        self.gate = namespace.runtime.gate
        self.stream: Stream | None = None
        self.position = 0  # everything before it has been handed out
        self.furthest = 0  # the highest position so far
        self.missed = 0  # offsets that the stream dropped before they were delivered, since the start
        self.stopping = asyncio.Event()
        self._namespace = namespace
        self._config = config
        self._cursor = cursor_name(config.name)
        self._dead_letter_cursor = dead_letter_cursor_name(config.name)
        self._woken = asyncio.Event()
        self.dead_letters = SinkDeadLetters(namespace, config.name, self._woken.set)
        # Misses are counted from this offset; a new sink has missed nothing.
        self._counted_before: int | None = None
        self._ahead: deque[SinkRecord] = deque()
        self._read_next = 0
        self._uncommitted_bytes = 0
        self._last_offset = math.inf  # once stopping, the end of what is still handed out
        self._last_moment = math.inf
        self._holds = namespace.stream_holds.setdefault(config.stream_name, {})
        if config.holds_source:
            self._holds[self._cursor] = config.buffer.max_disk_bytes
        else:
            self._holds.pop(self._cursor, None)
        self._attach()

    @property
    def committed(self) -> int:
        if self.stream is None:
            return 0
        return max(self.stream.cursors.get(self._cursor, 0), self.stream.log.first_offset())

    @property
    def backlog(self) -> int:
        """Offsets that are not yet safely delivered. Those in an open file count."""
        return 0 if self.stream is None else max(self.stream.log.next_offset() - self.committed, 0)

    @property
    def has_unread(self) -> bool:
        return self._unread() > 0

    @property
    def is_disk_full(self) -> bool:
        """Whether the data folder's disk is full. Its last free space is reserved for the store."""
        return self._namespace.runtime.flow.body_bytes_max < 0

    @property
    def uncommitted_s_max(self) -> float:
        """How long a record may stay uncommitted before the stream's retention could delete it."""
        age_ms = UNSET if self.stream is None else self.stream.options.age_max_ms
        return math.inf if age_ms == UNSET else age_ms / 2000

    @property
    def needs_commit(self) -> bool:
        """Whether to commit early: to free room that the stream needs, or to finish a redrive."""
        if self.dead_letters.is_redrive_ending or self.is_disk_full:
            return True
        stream, config = self.stream, self._config
        is_half_full = 2 * self._uncommitted_bytes >= config.buffer.max_disk_bytes
        if config.holds_source and (is_half_full or self._holds_writers()):
            return True
        if not isinstance(stream, StoredStream) or stream.options.bytes_max == UNSET:
            return False
        is_slowest = stream.cursors.get(self._cursor) == min(stream.cursors.values(), default=0)
        is_stuck = stream.is_full() and is_slowest and not self._unread()
        return is_stuck or 2 * self._uncommitted_bytes >= stream.options.bytes_max

    async def wait(self) -> bool:
        """Waits until there is something to take, or the feed ends. Call it only when all is committed."""
        while True:
            if self.stream is not None and self.stream.deleted:
                self.close()
            self._attach()
            if self._unread() or self._has_redriven():
                if (trouble := self.dead_letters.why_full) is not None:
                    raise SinkError(trouble)
                return True
            if self.stopping.is_set():
                return False
            await self._sleep(math.inf)

    async def take(self, deadline: float = math.inf) -> list[SinkRecord]:
        """A batch, once it is full or has waited long enough. Empty if there is none by `deadline`."""
        while not (self._unread() or self._has_redriven() or self._is_ending() or self._holds_writers()):
            if time.monotonic() >= deadline:
                break
            await self._sleep(deadline)
        if self._has_redriven():
            return await self.dead_letters.take_redriven(self._config.batch)
        deadline = min(
            deadline, time.monotonic() + min(self._config.batch_latency_ms / 1000, self.uncommitted_s_max)
        )
        while not self._is_batch_ready() and time.monotonic() < deadline:
            await self._sleep(deadline)
        batch: list[SinkRecord] = []
        size = 0
        limits = self._config.batch
        while len(batch) < limits.max_records and (self._ahead or await self._read_ahead()):
            if batch and size + len(self._ahead[0].payload) > limits.max_bytes:
                break
            batch.append(self._ahead.popleft())
            size += len(batch[-1].payload)
        self.position = self._ahead[0].offset if self._ahead else self._read_next
        self.furthest = max(self.furthest, self.position)
        self._uncommitted_bytes += size
        await on_disk(self.gate)
        return batch

    def commit(self, offset: int) -> None:
        """Everything before `offset` is delivered. This joins the next commit."""
        self.dead_letters.commit_redriven()
        self._uncommitted_bytes = 0
        if self.stream is not None:
            self.stream.set_cursor(self._cursor, offset)
            if self.stream.cursors.get(self._dead_letter_cursor, math.inf) <= offset:
                self.stream.set_cursor(self._dead_letter_cursor, None)

    def rewind(self) -> None:
        """Hand out again what is not committed."""
        self.dead_letters.rewind_redriven()
        self.position = self._read_next = 0 if self.stream is None else self.stream.cursors[self._cursor]
        self._ahead.clear()
        self._uncommitted_bytes = 0

    def dead_letter(self, record: SinkRecord, reason: str) -> None:
        """Keep a record in the dead-letter queue: once, however often it is handed out. Call in order."""
        if record.is_redriven:
            self.dead_letters.dead_letter_again(record, reason)
        elif self.stream is not None and record.offset >= self.stream.cursors.get(
            self._dead_letter_cursor, 0
        ):
            self.dead_letters.dead_letter(record, reason)
            self.stream.set_cursor(self._dead_letter_cursor, record.offset + 1)

    def stop(self, drain_s: float) -> None:
        """Hand out, without waiting, what the stream holds now, for at most `drain_s`."""
        self._attach()
        self._last_offset = 0 if self.stream is None else self.stream.log.next_offset()
        self._last_moment = time.monotonic() + drain_s
        self.stopping.set()
        self._woken.set()

    def close(self) -> None:
        self.dead_letters.rewind_redriven()
        if self.stream is not None:
            self.stream.unwatch(self._woken.set)
            self.stream = None

    def _attach(self) -> None:
        found = self._namespace.sources.get(self._config.stream_name)
        if self.stream is None and isinstance(found, Stream):
            self.stream = found
            found.watch(self._woken.set)
            self._counted_before = found.cursors.get(self._cursor)
            found.holds = self._holds
            found.set_cursor(self._cursor, found.cursors.get(self._cursor, found.log.first_offset()))
            self.rewind()

    def _unread(self) -> int:
        if self.stream is None or self.stream.deleted or time.monotonic() > self._last_moment:
            return 0
        end = int(min(self.stream.log.next_offset(), self._last_offset))
        return len(self._ahead) + max(end - self._read_next, 0)

    def _has_redriven(self) -> bool:
        return self.dead_letters.redriven_waiting > 0 and not self._is_ending()

    def _holds_writers(self) -> bool:
        """Whether the stream's writers are paused until this sink commits."""
        stream = self.stream
        if stream is None or not stream.is_held_too_long() or self._unread():
            return False
        return self.position > stream.cursors.get(self._cursor, 0)

    def _is_ending(self) -> bool:
        return self.stopping.is_set() or self.stream is None or self.stream.deleted

    def _is_batch_ready(self) -> bool:
        if self.stream is None or self._is_ending() or self._unread() >= self._config.batch.max_records:
            return True
        if self.stream.is_held_too_long():
            return True
        waiting_bytes, bytes_max = self.stream.log.size(), self.stream.options.bytes_max
        return bytes_max != UNSET and 2 * waiting_bytes >= bytes_max and self.stream.options.drop_consumed

    async def _read_ahead(self) -> bool:
        while self.stream is not None and not self._ahead and self._unread():
            stream, start = self.stream, self._read_next
            found, self._read_next = await _read(stream, start)
            self._count_missed(stream, start, missed_by(stream.log, start, found, self._read_next))
            self._ahead.extend([record_of(offset, message) for offset, message in found])
        return bool(self._ahead)

    def _count_missed(self, stream: Stream, start: int, count: int) -> None:
        """Counts each missed offset once, however often a failure makes the sink read from `start` again."""
        end = start + count
        counted = end if self._counted_before is None else max(self._counted_before, start)
        self._counted_before = max(counted, end)
        if end > counted:
            if not self.missed:
                log.warning("sink %s misses records, which %s dropped unread", self._config.name, stream.name)
            self.missed += end - counted
            if not isinstance(stream, StoredStream):  # a stored stream counts its own drops
                stream.runtime.count_drop("stream_retention", end - counted)

    async def _sleep(self, deadline: float) -> None:
        """Sleeps until the stream grows or the feed stops. It polls for a stream that a client declares."""
        self._woken.clear()
        wait_s = min(deadline - time.monotonic(), _LOOK_FOR_STREAM_S if self._config.source else _SLEEP_MAX_S)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(wait_s):
                await self._woken.wait()


async def _read(stream: Stream, offset: int) -> tuple[Slice, int]:
    answer: asyncio.Future[tuple[Slice, int]] = asyncio.get_running_loop().create_future()
    stream.log.read(offset, lambda *result: None if answer.done() else answer.set_result(result))
    await asyncio.sleep(0)  # the answer may have come at once; a long backlog must not hog the loop
    return await answer
