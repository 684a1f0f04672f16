"""One sender's batches on their way into a partition's stream: in order, and with one append under way."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Callable
from typing import Final

from headrace.core.gate import Action
from headrace.storage.jetstream.partition_stream import PartitionStream, Piece, StreamEntry

STREAM_BYTES_MAX: Final = 1 << 30

_LOOK_AT_SIZE_AFTER_BYTES: Final = 8 << 20
_LOOK_FOR_ROOM_EVERY_S: Final = 0.25
_BUSY_AFTER_S: Final = 0.02
_PAUSE_S_MAX: Final = 0.1
_PIECE_OVERHEAD_BYTES: Final = 32


class StreamBatch:
    def __init__(self, number: int, data: bytes, counts: dict[str, int], on_stored: Action) -> None:
        self.number = number
        self.data = data
        self.counts = counts
        self.on_stored = on_stored


class StreamWriter:
    def __init__(
        self,
        stream: PartitionStream,
        sender: str,
        journal_sequence: Callable[[], int] = lambda: 0,
        on_idle: Action = lambda: None,
    ) -> None:
        """`on_idle` may add a batch. It is called before each append, so that batches grow with load."""
        self.sequence = 0  # of its newest entry
        self._stream = stream
        self._sender = sender
        self._journal_sequence = journal_sequence
        self._on_idle = on_idle
        self._batches: deque[StreamBatch] = deque()
        self._has_work = asyncio.Event()
        self._unchecked_bytes = 0

    def add(self, batch: StreamBatch) -> None:
        self._batches.append(batch)
        self._has_work.set()

    def wake(self) -> None:
        self._has_work.set()

    async def run(self) -> None:
        while True:
            await self._has_work.wait()
            self._on_idle()
            self._has_work.clear()
            began_s = time.monotonic()
            while self._batches:
                for batch in await self._append_some():
                    batch.on_stored()
                if self._unchecked_bytes >= _LOOK_AT_SIZE_AFTER_BYTES:
                    await self._wait_for_room()
            # NATS pays for each entry rather than each byte, so a busy one is sent fewer and larger.
            if self._has_work.is_set() and (took_s := time.monotonic() - began_s) > _BUSY_AFTER_S:
                await asyncio.sleep(min(took_s, _PAUSE_S_MAX))

    async def _append_some(self) -> list[StreamBatch]:
        room, taken = self._stream.batch_bytes_max, [self._batches.popleft()]
        size = len(taken[0].data)
        while self._batches and size + len(self._batches[0].data) + _PIECE_OVERHEAD_BYTES <= room:
            taken.append(self._batches.popleft())
            size += len(taken[-1].data) + _PIECE_OVERHEAD_BYTES
        self._unchecked_bytes += size
        counts = (
            taken[0].counts
            if len(taken) == 1
            else sum((Counter(each.counts) for each in taken), Counter[str]())
        )
        pieces = [Piece(each.number, 0, len(each.data), each.data) for each in taken]
        while len(pieces[0].data) > room:  # it is then the only one
            rest = pieces[0]
            await self._append({}, [Piece(rest.number, rest.start, rest.size, rest.data[:room])])
            pieces = [Piece(rest.number, rest.start + room, rest.size, rest.data[room:])]
        await self._append(counts, pieces)
        return taken

    async def _append(self, counts: dict[str, int], pieces: list[Piece]) -> None:
        self.sequence = await self._stream.append(
            StreamEntry(self._sender, self._journal_sequence(), counts, pieces)
        )

    async def _wait_for_room(self) -> None:
        self._unchecked_bytes = 0
        while (await self._stream.state()).bytes > STREAM_BYTES_MAX:
            await asyncio.sleep(_LOOK_FOR_ROOM_EVERY_S)
