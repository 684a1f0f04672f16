"""The queue of changes to notify. Each is stored once for all the subscriptions that get it.

A row holds changes in their order, and names its audience. Only an erasure rewrites it, and it is removed
once nobody in its audience needs it. Memory holds a `NotificationRow` for each, without the data.
"""

import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Final, NamedTuple, Protocol

from headrace.core.gate import Gate

_ROW_OVERHEAD_BYTES: Final = 256  # so that the bound on the total also bounds the memory of small rows
_REMOVALS_PER_COMMIT: Final = 2000


class StoredRow(NamedTuple):
    position: int
    audience: str  # keys of subscriptions, with spaces between them
    id: str
    at_ms: int
    reason: str  # the `triggerReason` of a registration notification
    refusal: str  # why the endpoint refused it, if it is a dead letter
    data: bytes  # JSON objects, in the stored form, with commas between them


class NotificationStore(Protocol):
    """Each change is part of the next commit."""

    def row_headers(self) -> Iterable[tuple[int, str, int, str, bool, int]]:
        """Each row's position, audience, time and reason, whether it is a dead letter, and its bytes.

        In order, and read once, at start-up.
        """

    def add(self, row: StoredRow) -> None: ...

    async def read(self, positions: list[int]) -> list[StoredRow]:
        """In the order of their positions."""

    def remove(self, positions: list[int]) -> None: ...


class NotificationRow:
    __slots__ = ("at_ms", "cost", "is_dead_letter", "position", "readers", "reason", "size")

    def __init__(
        self, position: int, audience: str, at_ms: int, reason: str, is_dead_letter: bool, size: int
    ) -> None:
        self.position = position
        self.at_ms = at_ms
        self.reason = reason
        self.is_dead_letter = is_dead_letter
        self.size = size
        self.cost = size + len(audience) + _ROW_OVERHEAD_BYTES  # the bytes that it adds to the log's total
        self.readers = audience.count(" ") + 1  # how many still need it


class NotificationLog:
    def __init__(self, store: NotificationStore, gate: Gate, positions_used: int) -> None:
        """`positions_used` is the highest position that any subscription remembers."""
        self.bytes = 0
        self.erasures = 0  # a copy of a row's data must not be stored if this has risen since it was read
        self._redact: Callable[[StoredRow], StoredRow] | None = None
        self._store = store
        self._gate = gate
        self.last_position = positions_used
        self._unused: list[int] = []  # the positions of released rows that are still in the store
        # By subscription key: the rows found at start-up that `claim` has not yet handed over.
        self._unclaimed: dict[str, list[NotificationRow]] = {}
        for position, audience, at_ms, reason, is_dead_letter, size in store.row_headers():
            row = NotificationRow(position, audience, at_ms, reason, is_dead_letter, size)
            self.bytes += row.cost
            self.last_position = max(self.last_position, position)
            for key in audience.split():
                self._unclaimed.setdefault(key, []).append(row)

    def claim(self, key: str) -> list[NotificationRow]:
        """Hands over the rows that were stored for this subscription. The caller must `release` each."""
        return self._unclaimed.pop(key, [])

    def unclaimed_keys(self) -> list[str]:
        return list(self._unclaimed)

    def release_unclaimed(self) -> None:
        """Releases the rows of subscriptions that no longer exist."""
        while self._unclaimed:
            self.release(self._unclaimed.popitem()[1])

    def append(
        self, keys: Iterable[str], at_ms: int, reason: str, data: bytes, refusal: str = ""
    ) -> NotificationRow:
        self.last_position += 1
        audience, row_id = " ".join(keys), notification_id(uuid.uuid4())
        stored = StoredRow(self.last_position, audience, row_id, at_ms, reason, refusal, data)
        self._store.add(stored if self._redact is None else self._redact(stored))
        row = NotificationRow(self.last_position, audience, at_ms, reason, bool(refusal), len(data))
        self.bytes += row.cost
        return row

    async def read(self, rows: Iterable[NotificationRow]) -> list[StoredRow]:
        return await self._store.read([row.position for row in rows])

    @contextmanager
    def redacting(self, redact: Callable[[StoredRow], StoredRow]) -> Iterator[None]:
        """Meanwhile each new row passes through `redact`, since it may be a copy of an older one."""
        self._redact = redact
        try:
            yield
        finally:
            self._redact = None
            self.erasures += 1

    def rewrite(self, row: StoredRow) -> None:
        self._store.remove([row.position])
        self._store.add(row)

    def remove_all_unused(self) -> None:
        """Removes all released rows now, instead of a few with each commit."""
        self._store.remove(self._unused)
        self._unused = []

    def release(self, rows: Iterable[NotificationRow]) -> None:
        for row in rows:
            row.readers -= 1
            if row.readers:
                continue
            self.bytes -= row.cost
            if row.is_dead_letter:  # no cursor covers it, so it would return after a restart
                self._store.remove([row.position])
            else:
                self._unused.append(row.position)
        if self._unused:
            self._gate.before_commit(self._remove_unused)

    def _remove_unused(self) -> None:
        self._store.remove(self._unused[-_REMOVALS_PER_COMMIT:])
        del self._unused[-_REMOVALS_PER_COMMIT:]
        if self._unused:
            self._gate.clock.call_soon(lambda: self.release(()))


def notification_id(unique: uuid.UUID) -> str:
    return f"urn:ngsi-ld:Notification:{unique}"
