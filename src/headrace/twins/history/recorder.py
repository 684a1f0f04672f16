"""Takes each change into history's backlog, has it folded, and keeps history short."""

import asyncio
from typing import Final

from headrace.core.clock import Timer
from headrace.core.gate import Gate
from headrace.twins.documents import Documents
from headrace.twins.history.backlog import Backlog
from headrace.twins.history.evolution import HistoryStore
from headrace.twins.history.retention import Retention
from headrace.twins.log.batches import DELETE_TEMPORAL, Notice
from headrace.twins.log.changes import Change
from headrace.twins.log.journal import Journal

_TIDY_EVERY_MS: Final = 5000


class Recorder:
    def __init__(
        self, store: HistoryStore, journal: Journal, documents: Documents, gate: Gate, retention: str | None
    ) -> None:
        self.backlog = Backlog(store, journal)
        self.retention = Retention(store, journal, self.backlog, retention)
        self._store = store
        self._journal = journal
        self._documents = documents
        self._gate = gate
        self._working = self._tidying = self._stopped = False
        self._timer: Timer | None = None
        marks = [mark["offset"] for _, _, mark in documents.all("history mark")]
        self.flushed_before: int = marks[0] if marks else journal.flushed_before
        self._replayed_before = journal.next_offset

    def add(self, change: Change) -> None:
        if change.offset >= self._replayed_before:
            self.backlog.add(change)

    async def start(self) -> None:
        self._documents.put("history mark", "", "", {"offset": self.flushed_before})
        for offset, entry in self._journal.entries_from(self.flushed_before):
            if isinstance(entry, Notice):
                if entry.operation == DELETE_TEMPORAL:
                    self.backlog.discard((entry.namespace, entry.id))
            elif (stored := self._store.evolution(entry.namespace, entry.id)) is None or (
                offset >= stored.folded_before
            ):
                self.backlog.add(entry)
        self._journal.on_batch.append(self._batch_stored)
        self._timer = self._gate.clock.call_later(0, self._tick)

    async def stop(self) -> None:
        self._stopped = True
        if self._timer is not None:
            self._timer.cancel()
        self.backlog.make_all_due()
        while not self._gate.failed and self._step():
            await asyncio.sleep(0)

    def _step(self) -> bool:
        more = self.backlog.step()
        if self.backlog.folded_before > self.flushed_before:
            self.flushed_before = self.backlog.folded_before
            self._documents.put("history mark", "", "", {"offset": self.flushed_before})
        return more

    def _batch_stored(self) -> None:
        if self.backlog.has_due():
            self._work_soon()
        else:
            self.backlog.rest()

    def _tick(self) -> None:
        self._timer = self._gate.clock.call_later(_TIDY_EVERY_MS, self._tick)
        self._tidying = True
        self._work_soon()

    def _work_soon(self) -> None:
        if not self._working:
            self._working = True
            self._gate.clock.call_soon(lambda: self._gate.soon(self._work))

    def _work(self) -> None:
        self._working = False
        if self._stopped:
            return
        more = self._step()
        self._tidying = self._tidying and self.retention.step()
        if more or self._tidying:
            self._work_soon()
