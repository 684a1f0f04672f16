"""Gathers what the broker changes between two commits into one batch for the journal."""

from collections.abc import Callable

from headrace.broker.persistence.journal import BrokerJournal, JournalBatch
from headrace.core.gate import Gate


class JournalWriter:
    def __init__(self, gate: Gate, journal: BrokerJournal) -> None:
        self.journal = journal
        self.batch = JournalBatch()
        self.pending_bytes = 0
        self._gate = gate
        self._writers: list[Callable[[JournalBatch], None]] = []
        self._scheduled = False

    def before_commit(self, write: Callable[[JournalBatch], None]) -> None:
        """Has `write` called once, to add its changes to the next batch."""
        self._writers.append(write)
        self._schedule()

    def set_record(self, namespace: str, kind: str, key: str, value: bytes | None) -> None:
        self.batch.records[namespace, kind, key] = value
        self._schedule()

    def remove_pages(self, log: int, start: int, end: int) -> None:
        self.batch.removed.append((log, start, end))
        self._schedule()

    def _schedule(self) -> None:
        if not self._scheduled:
            self._scheduled = True
            self._gate.before_commit(self._append)

    def _append(self) -> None:
        while self._writers:
            writers, self._writers = self._writers, []
            for write in writers:
                write(self.batch)
        batch, self.batch = self.batch, JournalBatch()
        self._scheduled = False
        self.pending_bytes = 0
        self.journal.append(batch)


class Records:
    """One namespace's small durable state. A change joins the next commit."""

    def __init__(self, journal_writer: JournalWriter, namespace: str) -> None:
        self._journal_writer = journal_writer
        self._namespace = namespace
        self._restored: dict[str, dict[str, bytes]] = {}
        self._is_closed = False

    def put(self, kind: str, key: str, value: bytes) -> None:
        if not self._is_closed:
            self._journal_writer.set_record(self._namespace, kind, key, value)

    def delete(self, kind: str, key: str) -> None:
        self._journal_writer.set_record(self._namespace, kind, key, None)

    def close(self) -> None:
        """For a deleted namespace: removes the unclaimed records, and ignores later writes."""
        self._is_closed = True
        for kind in list(self._restored):
            for key in self.restored(kind):
                self.delete(kind, key)

    def restored(self, kind: str) -> dict[str, bytes]:
        """The records of one kind that the store held at start-up. A second call returns none."""
        return self._restored.pop(kind, {})

    def restore(self, kind: str, key: str, value: bytes) -> None:
        self._restored.setdefault(kind, {})[key] = value
