"""A partition's stream in a backup: its entries, each behind its length."""

import struct
from typing import IO, Final

import msgspec

from headrace.storage.errors import StoreError
from headrace.storage.jetstream.partition_stream import PartitionStream, StreamEntry

_LENGTH: Final = struct.Struct("!I")


class PartitionCopy:
    """It may hold entries that the partition has taken. A restored partition skips those by number."""

    def __init__(self, stream: PartitionStream, file: IO[bytes]) -> None:
        self.stream = stream
        self._file = file
        self._copied_through = 0

    async def catch_up(self) -> None:
        """Before the backup's moment. What is purged by then has been committed by then."""
        state = await self.stream.state()
        async for _, entry in self.stream.read(
            max(self._copied_through + 1, state.first_seq), state.last_seq
        ):
            if entry is not None:
                self._write(entry)
        self._copied_through = state.last_seq

    async def finish(self, first: int, last: int, journals: dict[str, int]) -> None:
        """The stream held `first` to `last` at the backup's moment. `journals` has each broker's sequence."""
        async for _, entry in self.stream.read(max(self._copied_through + 1, first), last):
            if entry is None:
                raise StoreError("JetStream was too slow for a consistent backup; try again")
            if entry.journal_sequence <= journals.get(entry.sender, 0):  # its broker resends later ones
                self._write(entry)

    def _write(self, entry: StreamEntry) -> None:
        data = msgspec.msgpack.encode(entry)
        self._file.write(_LENGTH.pack(len(data)) + data)


async def restore_stream(stream: PartitionStream, file: IO[bytes]) -> None:
    while head := file.read(_LENGTH.size):
        await stream.append(msgspec.msgpack.decode(file.read(*_LENGTH.unpack(head)), type=StreamEntry))
