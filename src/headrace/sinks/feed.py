"""A sink's place in its stream. It hands out only records that are on disk, in order."""

import asyncio
import contextlib
import math
import time
from collections import deque

from headrace.broker.log import Slice
from headrace.broker.message import Message
from headrace.broker.namespace import Namespace
from headrace.broker.options import UNSET
from headrace.broker.stored_stream import StoredStream
from headrace.broker.stream import Stream
from headrace.core.waiting import on_disk
from headrace.sinks.buffers import cursor_name, dead_letter, set_aside_cursor_name
from headrace.sinks.config import StreamConfig
from headrace.sinks.record import Record

_LOOK_FOR_STREAM_S = 0.5
_SLEEP_MAX_S = 3600


class Feed:
    """Deadlines are in `time.monotonic` seconds."""

    def __init__(self, namespace: Namespace, config: StreamConfig) -> None:
        self.gate = namespace.runtime.gate
        self.stream: Stream | None = None
        self.position = 0  # everything before it has been handed out
        self.dead_letters = 0
        self.stopping = asyncio.Event()
        self._namespace = namespace
        self._config = config
        self._cursor = cursor_name(config.name)
        self._set_aside_cursor = set_aside_cursor_name(config.name)
        self._woken = asyncio.Event()
        self._ahead: deque[Record] = deque()
        self._read_next = 0
        self._uncommitted_bytes = 0
        self._last_offset = math.inf  # once stopping, the end of what is still handed out
        self._last_moment = math.inf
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
    def patience_s(self) -> float:
        """How long a record may stay uncommitted without the stream's retention catching up."""
        age_ms = UNSET if self.stream is None else self.stream.options.age_max_ms
        return math.inf if age_ms == UNSET else age_ms / 2000

    @property
    def needs_commit(self) -> bool:
        """Whether what was handed out takes up room that the stream needs."""
        stream = self.stream
        if not isinstance(stream, StoredStream) or stream.options.bytes_max == UNSET:
            return False
        is_slowest = stream.cursors.get(self._cursor) == min(stream.cursors.values(), default=0)
        is_stuck = stream.is_full() and is_slowest and not self._unread()
        return is_stuck or 2 * self._uncommitted_bytes >= stream.options.bytes_max

    async def wait(self) -> bool:
        """Until there is something to take, or else to the end. Call it only with all committed."""
        while True:
            if self.stream is not None and self.stream.deleted:
                self.close()
            self._attach()
            if self._unread():
                return True
            if self.stopping.is_set():
                return False
            await self._sleep(math.inf)

    async def take(self, deadline: float = math.inf) -> list[Record]:
        """A batch, once it is full or has waited long enough. Empty if there is none by `deadline`."""
        while not self._unread() and not self._is_ending() and time.monotonic() < deadline:
            await self._sleep(deadline)
        deadline = min(
            deadline, time.monotonic() + min(self._config.batch_latency_ms / 1000, self.patience_s)
        )
        while not self._is_batch_ready() and time.monotonic() < deadline:
            await self._sleep(deadline)
        batch: list[Record] = []
        size = 0
        limits = self._config.batch
        while len(batch) < limits.max_records and (self._ahead or await self._read_ahead()):
            if batch and size + len(self._ahead[0].payload) > limits.max_bytes:
                break
            batch.append(self._ahead.popleft())
            size += len(batch[-1].payload)
        self.position = self._ahead[0].offset if self._ahead else self._read_next
        self._uncommitted_bytes += size
        await on_disk(self.gate)
        return batch

    def commit(self, offset: int) -> None:
        """Everything before `offset` is delivered. This joins the next commit."""
        self._uncommitted_bytes = 0
        if self.stream is not None:
            self.stream.set_cursor(self._cursor, offset)
            if self.stream.cursors.get(self._set_aside_cursor, math.inf) <= offset:
                self.stream.set_cursor(self._set_aside_cursor, None)

    def rewind(self) -> None:
        """Hand out again what is not committed."""
        self.position = self._read_next = self.committed
        self._ahead.clear()
        self._uncommitted_bytes = 0

    def set_aside(self, record: Record, reason: str) -> None:
        """Keep a record in the dead-letter queue: once, however often it is handed out. Call in order."""
        if self.stream is not None and record.offset >= self.stream.cursors.get(self._set_aside_cursor, 0):
            self.stream.set_cursor(self._set_aside_cursor, record.offset + 1)
            dead_letter(self._namespace, self._config.name, record, reason)
            self.dead_letters += 1

    def stop(self, drain_s: float) -> None:
        """Hand out, without waiting, what the stream holds now, for at most `drain_s`."""
        self._attach()
        self._last_offset = 0 if self.stream is None else self.stream.log.next_offset()
        self._last_moment = time.monotonic() + drain_s
        self.stopping.set()
        self._woken.set()

    def close(self) -> None:
        if self.stream is not None:
            self.stream.unwatch(self._woken.set)
            self.stream = None

    def _attach(self) -> None:
        found = self._namespace.sources.get(self._config.stream_name)
        if self.stream is None and isinstance(found, Stream):
            self.stream = found
            found.watch(self._woken.set)
            if self._cursor not in found.cursors:
                found.set_cursor(self._cursor, found.log.first_offset())
            self.rewind()

    def _unread(self) -> int:
        if self.stream is None or self.stream.deleted or time.monotonic() > self._last_moment:
            return 0
        start = max(self._read_next, self.stream.log.first_offset())
        return len(self._ahead) + max(int(min(self.stream.log.next_offset(), self._last_offset)) - start, 0)

    def _is_ending(self) -> bool:
        return self.stopping.is_set() or self.stream is None or self.stream.deleted

    def _is_batch_ready(self) -> bool:
        if self.stream is None or self._is_ending() or self._unread() >= self._config.batch.max_records:
            return True
        waiting_bytes, bytes_max = self.stream.log.size(), self.stream.options.bytes_max
        return bytes_max != UNSET and 2 * waiting_bytes >= bytes_max and self.stream.options.drop_consumed

    async def _read_ahead(self) -> bool:
        while self.stream is not None and not self._ahead and self._unread():
            found, self._read_next = await _read(self.stream, self._read_next)
            self._ahead.extend([_record(offset, message) for offset, message in found])
        return bool(self._ahead)

    async def _sleep(self, deadline: float) -> None:
        """Until the stream grows or the feed stops. A client's stream comes and goes unannounced."""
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


def _record(offset: int, message: Message) -> Record:
    headers = (message.properties and message.properties.headers) or {}
    key, received_ms = headers.get("x-partition-key"), headers.get("x-recv-ms")
    if type(received_ms) is not int or not 0 <= received_ms < 1 << 63:
        received_ms = message.time_ms
    return Record(
        offset, received_ms, key if isinstance(key, str) else message.topic, message.topic, message.body
    )
