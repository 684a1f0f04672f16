"""Deletes history, a little at a time: what is too old, what has expired, and what a client deleted."""

from typing import Final

from headrace.core.settings import duration_ms
from headrace.twins.history.backlog import Backlog
from headrace.twins.history.evolution import Evolution, HistoryStore
from headrace.twins.log.batches import DELETE_TEMPORAL, TEMPORAL_TOPIC
from headrace.twins.log.journal import Journal

_ENTITIES_PER_STEP: Final = 200
_SPARED_AT_ONCE: Final = 2000  # then the pass pauses, or a million entities would slow all else down
_PASS_EVERY_US: Final = 3_600_000_000


class Retention:
    def __init__(
        self, store: HistoryStore, journal: Journal, backlog: Backlog, retention: str | None
    ) -> None:
        self._store = store
        self._journal = journal
        self._backlog = backlog
        self._age_max_us = None if retention is None else duration_ms(retention) * 1000
        self._passed = "", ""  # the namespace and id that this pass over the entities has reached
        self._next_pass_at = 0
        self._spared = 0

    def oldest(self) -> int:
        """Reads hide what was recorded before this, whether or not it is deleted yet."""
        return 0 if self._age_max_us is None else self._journal.now() - self._age_max_us

    def find(self, namespace: str, entity_id: str) -> Evolution | None:
        """With all of its instances in chunks, for an edit."""
        self._backlog.fold((namespace, entity_id))
        evolution = self._store.evolution(namespace, entity_id)
        if evolution is not None and evolution.has_lapsed(self._journal.now(), self.oldest()):
            self.delete(namespace, evolution)
            return None
        if evolution is not None:
            self._empty_tails(namespace, evolution)
        return evolution

    def delete(self, namespace: str, evolution: Evolution) -> None:
        """Nothing of it may be waiting in the backlog."""
        for head in evolution.series:
            self._store.drop_series(head.key)
        self._store.delete_evolution(namespace, evolution.id)
        self._journal.announce(namespace, TEMPORAL_TOPIC, DELETE_TEMPORAL, evolution.id, None)

    def step(self) -> bool:
        """True if there is more to do now."""
        oldest, now = self.oldest(), self._journal.now()
        if self._store.sweep(oldest):
            return True
        if now < self._next_pass_at:
            return False
        found = self._store.evolutions_after(*self._passed, _ENTITIES_PER_STEP)
        for namespace, evolution in found:
            self._passed = namespace, evolution.id
            if evolution.has_lapsed(now, oldest) and self._passed not in self._backlog:
                self.delete(namespace, evolution)
                continue
            self._spared += 1
            if any(head.tail is not None and head.tail.since < oldest for head in evolution.series):
                self._empty_tails(namespace, evolution)
        if not found:
            self._passed, self._next_pass_at = ("", ""), now + _PASS_EVERY_US
        if self._spared >= _SPARED_AT_ONCE:
            self._spared = 0
            return False
        return bool(found)

    def _empty_tails(self, namespace: str, evolution: Evolution) -> None:
        if self._backlog.placer.empty_tails(evolution):
            self._store.put_evolution(namespace, evolution)
