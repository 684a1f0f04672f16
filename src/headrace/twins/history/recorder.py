"""Puts every change into the journal, has it folded, and keeps the journal and history short."""

import asyncio
from typing import Final

from headrace.core.clock import Timer
from headrace.core.gate import Gate
from headrace.core.settings import duration_ms
from headrace.twins.changes import Change
from headrace.twins.entities import Entities
from headrace.twins.history.backlog import Backlog
from headrace.twins.history.config import FeedConfig
from headrace.twins.history.evolution import HistoryStore
from headrace.twins.history.replay import Replay
from headrace.twins.history.retention import Retention
from headrace.twins.journal import Journal
from headrace.twins.readings.live import OPERATION, Live
from headrace.twins.readings.service import Readings
from headrace.twins.records import Revision
from headrace.twins.revisions import revision_of
from headrace.twins.tenants import Tenants, is_snapshot

_TIDY_EVERY_MS: Final = 5000


class Recorder:
    def __init__(
        self,
        store: HistoryStore,
        journal: Journal,
        entities: Entities,
        tenants: Tenants,
        gate: Gate,
        retention: str | None,
        feed: FeedConfig,
    ) -> None:
        self.backlog = Backlog(store, journal)
        self.retention = Retention(store, journal, self.backlog, retention)
        self._live = Live(entities, tenants, journal, self.backlog, gate)
        self.readings = Readings(self._live)
        self._store = store
        self._journal = journal
        self._gate = gate
        self._feed_age_max_us = duration_ms(feed.retention) * 1000
        self._feed_bytes_max = feed.bytes_max
        self._working = False
        self._tidying = False
        self._stopped = False
        self._timer: Timer | None = None
        self.backlog.before_fold = self._before_fold

    async def start(self) -> None:
        """Nothing may use the entities before this is done."""
        entities, journal = self._live.entities, self._journal
        await Replay(journal, self._store, self.backlog, self._live).run()
        entities.record_values = self._revalued
        entities.settle = self.readings.settle
        entities.catch_up = self.readings.catch_up
        entities.listeners.append(self._changed)
        journal.on_batch.append(self._batch_stored)
        self._timer = self._gate.clock.call_later(0, self._tick)

    async def stop(self) -> None:
        """Fold all, so that the next start has nothing to replay."""
        self._stopped = True
        if self._timer is not None:
            self._timer.cancel()
        self.backlog.make_all_due()
        while not self._gate.failed and self.backlog.step():
            await asyncio.sleep(0)

    def _changed(self, change: Change) -> None:
        if change.operation == OPERATION:
            return
        self._live.forget((change.namespace, change.entity["id"]))
        if not is_snapshot(change.namespace):
            self.backlog.record(revision_of(change)).created_at = float(change.entity["createdAt"])

    def _revalued(self, revision: Revision, created_at: int) -> None:
        self._live.forget((revision.namespace, revision.id))
        if is_snapshot(revision.namespace):
            self._live.entities.store.write_out(revision.namespace, revision.id)
        else:
            self.backlog.record(revision).created_at = float(created_at)

    def _before_fold(self, namespace: str, entity_id: str) -> None:
        """Afterwards the journal no longer speaks for the entity, so its row must."""
        self._live.release(namespace, entity_id)
        self._live.entities.store.write_out(namespace, entity_id)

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
        """One step a turn, run by the gate so that a failure half way is never committed."""
        if not self._working:
            self._working = True
            self._gate.clock.call_soon(lambda: self._gate.soon(self._work))

    def _work(self) -> None:
        self._working = False
        if self._stopped:
            return
        more = self.backlog.step()
        if self._tidying:
            self._tidying = self._journal.trim(self._feed_age_max_us, self._feed_bytes_max)
            self._tidying |= self.retention.step()
        if more or self._tidying:
            self._work_soon()
