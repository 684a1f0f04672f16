"""The offsets of the change streams. With one shard, as here, they are those of its journal."""

from typing import Protocol

from headrace.twins.log.journal import TwinJournal


class StreamOffsets(Protocol):
    @property
    def first_offset(self) -> int: ...

    async def end(self) -> int:
        """Every change that was committed before the call has a lower offset."""


class JournalOffsets:
    def __init__(self, journal: TwinJournal) -> None:
        self._journal = journal

    @property
    def first_offset(self) -> int:
        return self._journal.first_offset

    async def end(self) -> int:
        return self._journal.stored_end
