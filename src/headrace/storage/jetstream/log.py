"""The replicated log. Each append names the sequence before it, so only the latest owner's succeed."""

import asyncio
import secrets
import struct
from collections.abc import Callable
from typing import Final

from nats.js import api
from nats.js.errors import APIError

from headrace.storage.errors import Superseded
from headrace.storage.jetstream.connection import RETRY_GAP_S, WRONG_LAST_SEQUENCE, Nats

# A message is its kind, its writer, and a chunk of an entry.
_HEAD: Final = struct.Struct("!c8s")
_TAKEOVER: Final = b"T"
_MORE: Final = b"+"
_LAST: Final = b"."
_READ_AHEAD_MAX: Final = 32


class JournalPurged(Exception):
    """What a reader needs next is now only in a snapshot."""


class JournalAppender:
    def __init__(self, nats: Nats) -> None:
        self.sequence = 0  # of the newest message that JetStream has acknowledged
        self._nats = nats
        self._id = secrets.token_bytes(8)

    async def take_over(self) -> None:
        """From here on, every append of an earlier owner is refused."""
        while True:
            self.sequence = (await self._nats.state(self._nats.journal)).last_seq
            try:
                return await self._publish(_HEAD.pack(_TAKEOVER, self._id))
            except Superseded:
                await asyncio.sleep(0.02)

    async def append(self, entry: bytes) -> None:
        """Returns once most replicas hold it. Without a quorum it waits. Raises `Superseded`."""
        size = self._nats.chunk_bytes
        for start in range(0, len(entry), size):
            kind = _LAST if start + size >= len(entry) else _MORE
            await self._publish(_HEAD.pack(kind, self._id) + entry[start : start + size])

    async def _publish(self, message: bytes) -> None:
        nats, subject = self._nats, self._nats.journal_subject
        after = {api.Header.EXPECTED_LAST_SEQUENCE.value: str(self.sequence)}
        while True:
            try:
                await nats.persist(
                    "write the journal", lambda: nats.streams.publish(subject, message, headers=after)
                )
                break
            except APIError as error:
                if error.err_code not in WRONG_LAST_SEQUENCE:
                    raise
            # From NATS 2.12, a message that waits for its quorum has its sequence but cannot be read yet.
            if (await nats.state(nats.journal)).last_seq == self.sequence:
                await asyncio.sleep(RETRY_GAP_S)
            elif await nats.message(nats.journal, self.sequence + 1, from_leader=True) == message:
                break  # our own earlier attempt, whose answer was lost
            else:
                raise Superseded("another node has taken over the broker")
        self.sequence += 1


class Reader:
    def __init__(self, nats: Nats, sequence: int, apply: Callable[[bytes], None]) -> None:
        """Reads on from after `sequence`, which must end an entry."""
        self.sequence = sequence
        self._nats = nats
        self._apply = apply
        self._chunks: list[bytes] = []

    async def read_through(self, last: int) -> None:
        """Raises `JournalPurged`."""
        while self.sequence < last:
            wanted = range(self.sequence + 1, min(last, self.sequence + _READ_AHEAD_MAX) + 1)
            found = await asyncio.gather(*(self._nats.message(self._nats.journal, each) for each in wanted))
            for message in found:
                self._take(message or await self._next_from_leader())

    async def _next_from_leader(self) -> bytes:
        message = await self._nats.message(self._nats.journal, self.sequence + 1, from_leader=True)
        if message is None:
            raise JournalPurged
        return message

    def _take(self, message: bytes) -> None:
        self.sequence += 1
        kind, _ = _HEAD.unpack_from(message)
        self._chunks.append(message[_HEAD.size :])
        if kind == _LAST:
            self._apply(b"".join(self._chunks))
        if kind != _MORE:  # a takeover voids an entry that its writer never finished
            self._chunks = []
