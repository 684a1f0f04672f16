"""What the broker needs of a store: ordered batches in, a snapshot and paged reads out.

Small state (topology, sessions, retained messages, producer marks) is keyed *records*. Messages are
kept in numbered *logs*, one for each stream and for each priority of a queue. A log is a run of
*pages*: what it gained in one commit. A page's messages never change; its `states` do.

A page may name *parts*: large bodies, topics or properties that it shares with other pages. The store keeps
each part once, under its digest, until the last page that names it is removed.
"""

from collections.abc import Callable, Iterable
from typing import Final, Protocol

NEVER: Final = 1 << 61


class MessagePage:
    def __init__(
        self, log: int, first: int, count: int, size: int, due_ms: int, states: bytes, messages: bytes
    ) -> None:
        self.log = log
        self.first = first  # the offset of its first message
        self.count = count  # how many of its messages are not yet settled; `size` is their bytes
        self.size = size
        self.due_ms = due_ms  # a queue's earliest expiry, or a stream's latest arrival
        self.states = states
        self.messages = messages
        self.digests: list[bytes] = []  # when writing: the digest of each shared part that it refers to
        self.parts: dict[bytes, bytes] = {}  # when read: those parts, by digest


class LogSummary:
    def __init__(self, first: int, last_page: int, count: int, size: int, due_ms: int) -> None:
        self.first = first
        self.last_page = last_page
        self.count = count
        self.size = size
        self.due_ms = due_ms


class JournalBatch:
    """The changes of one commit, applied in the order of these members."""

    def __init__(self) -> None:
        self.records: dict[tuple[str, str, str], bytes | None] = {}  # (namespace, kind, key); None deletes
        self.removed: list[tuple[int, int, int]] = []  # (log, from, to): pages with from <= first < to
        self.revised: list[MessagePage] = []  # without their messages
        self.parts: dict[bytes, bytes] = {}  # by digest; the store may have them already
        self.added: list[MessagePage] = []


class BrokerJournal(Protocol):
    """A read sees every batch appended before it was asked for. It may answer at once, or later."""

    def append(self, batch: JournalBatch) -> None:
        """Called inside a commit. The gate opens once the batch is safe."""

    def records(self) -> Iterable[tuple[str, str, str, bytes]]: ...

    def logs(self) -> dict[int, LogSummary]: ...

    def read(self, log: int, offset: int, bytes_max: int, done: Callable[[list[MessagePage]], None]) -> None:
        """Reads the pages that start at `offset` or later, until they and their parts pass `bytes_max`."""

    def read_around(
        self, log: int, offset: int, bytes_max: int, done: Callable[[list[MessagePage]], None]
    ) -> None:
        """Like `read`, but starts at the page that contains `offset`."""

    def read_due(
        self,
        log: int,
        offset: int,
        now_ms: int,
        bytes_max: int,
        done: Callable[[list[MessagePage], int], None],
    ) -> None:
        """Reads the pages from `offset` on that are due, soonest first.

        `done` also gets the next due time.
        """

    def first_due_from(self, log: int, time_ms: int, done: Callable[[int | None], None]) -> None:
        """Finds the first offset of the page with the smallest `due_ms` at or after `time_ms`."""

    def page_headers(
        self, log: int, offset: int, pages_max: int, done: Callable[[list[MessagePage]], None]
    ) -> None:
        """Reads the pages that start at `offset` or later, without their messages."""
