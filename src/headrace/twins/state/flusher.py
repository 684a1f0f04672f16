"""Writes the cache's dirty rows in rounds, and advances the journal's flushed offset after each round.

A round writes in the order of row numbers, so that neighbours share a page of the store. It takes one step in
each loop turn.
"""

from operator import attrgetter
from typing import Final

from headrace.twins.log.journal import TwinJournal
from headrace.twins.state.cache import EntityCache
from headrace.twins.state.entity import CachedEntity

# These bound what a start after a crash has to replay.
_AGE_MAX_US: Final = 60_000_000
_JOURNAL_BYTES_MAX: Final = 48 << 20

_STEP_BYTES: Final = 96 << 10
_NUMBER: Final = attrgetter("number")


class Flusher:
    def __init__(self, cache: EntityCache, journal: TwinJournal) -> None:
        self._cache = cache
        self._journal = journal
        self._round: list[CachedEntity] = []  # in reverse order, so the next one is at the end
        self._round_before = 0  # the journal offset to mark as flushed when this round ends
        self._began_at = journal.now()
        self._began_total_bytes = journal.total_bytes
        self._seen_dirty_bytes = 0

    def is_due(self) -> bool:
        cache, journal = self._cache, self._journal
        if self._round or cache.dirty_bytes > cache.rows_bytes_max // 2:
            return True
        return journal.next_offset > journal.flushed_before and (
            journal.total_bytes - self._began_total_bytes > _JOURNAL_BYTES_MAX // cache.shard_count
            or journal.now() - self._began_at > _AGE_MAX_US
        )

    def step(self) -> bool:
        """Writes some rows, faster than they become dirty. Returns whether the round has rows left."""
        cache, journal = self._cache, self._journal
        if not self._round:
            self._round = sorted(cache.take_dirty(), key=_NUMBER, reverse=True)
            self._seen_dirty_bytes = 0
            self._round_before = journal.next_offset
            self._began_at, self._began_total_bytes = journal.now(), journal.total_bytes
        budget = _STEP_BYTES + 2 * (cache.dirty_bytes - self._seen_dirty_bytes)
        self._seen_dirty_bytes = cache.dirty_bytes
        entities: list[CachedEntity] = []
        while self._round and budget > 0:
            entities.append(self._round.pop())
            budget -= entities[-1].counted_bytes
        cache.write(entities)
        if not self._round:
            journal.mark_flushed(self._round_before)
        return len(self._round) > 0
