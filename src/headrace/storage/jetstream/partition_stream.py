"""A partition's input: one JetStream stream, which the fronts and the broker append to and its owner reads.

An append whose answer is lost is sent again, so each sender numbers its batches and the reader skips repeats.
"""

import asyncio
import contextlib
import json
from collections.abc import AsyncGenerator, AsyncIterator
from functools import partial
from typing import Final

import msgspec
from nats import errors
from nats.aio.msg import Msg
from nats.js import api

from headrace.storage.jetstream.connection import RETRY_GAP_S, Nats

_READ_AHEAD_MAX: Final = 32
_PULL_COUNT: Final = 256
_PULL_EXPIRES_S: Final = 1
_PULL: Final = json.dumps(
    {"batch": _PULL_COUNT, "max_bytes": 4 << 20, "expires": _PULL_EXPIRES_S * 10**9}
).encode()
_PULL_ENDED: Final = ("408", "409")
_SILENCE_S_MAX: Final = _PULL_EXPIRES_S + 1
_CONSUMER_IDLE_S: Final = 10


class Piece(msgspec.Struct, array_like=True):
    """A batch, or a part of one that is larger than NATS takes."""

    number: int
    start: int
    size: int  # of the whole batch
    data: bytes


class StreamEntry(msgspec.Struct, array_like=True):
    sender: str
    journal_sequence: int  # how far the broker's journal was when the broker sent it; 0 from a front
    counts: dict[str, int]  # of messages, by route
    pieces: list[Piece]


_encode: Final = msgspec.msgpack.Encoder().encode
_decode: Final = msgspec.msgpack.Decoder(StreamEntry).decode


class PartitionStream:
    def __init__(self, nats: Nats, partition: int) -> None:
        self.name, self._subject = nats.partition_stream(partition)
        self._nats = nats

    @property
    def batch_bytes_max(self) -> int:
        """For the pieces of one entry. The rest is left for its counts."""
        return self._nats.chunk_bytes // 2

    async def append(self, entry: StreamEntry) -> int:
        """Returns its sequence once most replicas hold it. Without a quorum it waits."""
        publish = partial(self._nats.streams.publish, self._subject, _encode(entry))
        return (await self._nats.persist(f"write {self.name}", publish)).seq

    async def state(self) -> api.StreamState:
        return await self._nats.state(self.name)

    async def purge_through(self, sequence: int) -> None:
        await self._nats.purge(self.name, before=sequence + 1)

    async def read(self, first: int, last: int) -> AsyncIterator[tuple[int, StreamEntry | None]]:
        """None stands for one that has been purged."""
        nats = self._nats
        for start in range(first, last + 1, _READ_AHEAD_MAX):
            wanted = range(start, min(start + _READ_AHEAD_MAX, last + 1))
            found = await asyncio.gather(*(nats.message(self.name, each) for each in wanted))
            for sequence, data in zip(wanted, found, strict=True):
                data = data or await nats.message(self.name, sequence, from_leader=True)
                yield sequence, _decode(data) if data else None

    async def follow(self, sequence: int) -> AsyncGenerator[tuple[int, StreamEntry], None]:
        """Every entry after `sequence`. The reader stores its own position, so it acknowledges none.

        After a NATS server dies, a new consumer can take many seconds: it needs a metadata leader, which may
        place it on the dead server. Until there is one, entries are read one by one from any replica.
        """
        while True:
            adding = asyncio.create_task(self._add_consumer(sequence + 1))
            try:
                while not adding.done():
                    if data := await self._nats.message(self.name, sequence + 1):
                        sequence += 1
                        yield sequence, _decode(data)
                    else:
                        await asyncio.wait([adding], timeout=RETRY_GAP_S)
                async with contextlib.aclosing(self._consume(adding.result())) as messages:
                    async for found, data in messages:
                        if found > sequence:
                            sequence = found
                            yield sequence, _decode(data)
            except (errors.Error, TimeoutError):
                pass
            finally:
                adding.cancel()
            await asyncio.sleep(RETRY_GAP_S)

    async def _add_consumer(self, first: int) -> str:
        """Tries until it has one, and returns its name."""
        config = api.ConsumerConfig(
            deliver_policy=api.DeliverPolicy.BY_START_SEQUENCE,
            opt_start_seq=first,
            ack_policy=api.AckPolicy.NONE,
            num_replicas=1,
            mem_storage=True,
            inactive_threshold=_CONSUMER_IDLE_S,
        )
        while True:
            with contextlib.suppress(errors.Error):
                return (await self._nats.streams.add_consumer(self.name, config)).name
            await asyncio.sleep(RETRY_GAP_S)

    async def _consume(self, consumer: str) -> AsyncGenerator[tuple[int, bytes], None]:
        """Ends when the consumer has lost a message, or has gone with its server."""
        client, arrivals = self._nats.client, asyncio.Queue[Msg]()
        pull_subject = f"{api.DEFAULT_PREFIX}.CONSUMER.MSG.NEXT.{self.name}.{consumer}"
        subscription = await client.subscribe(client.new_inbox(), cb=arrivals.put)
        delivered = 0
        try:
            while True:
                await client.publish(pull_subject, _PULL, reply=subscription.subject)
                for _ in range(_PULL_COUNT):
                    async with asyncio.timeout(_SILENCE_S_MAX):
                        message = await arrivals.get()
                    if not message.data:
                        if (message.headers or {}).get(api.Header.STATUS) in _PULL_ENDED:
                            break
                        return
                    delivered += 1
                    if message.metadata.sequence.consumer != delivered:
                        return
                    yield message.metadata.sequence.stream, message.data
        finally:
            with contextlib.suppress(errors.Error):
                await subscription.unsubscribe()
