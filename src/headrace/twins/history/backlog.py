"""History that is journalled but not yet in its chunks. Folding moves it there, one entity at a time.

An entity's fold stores its chunks together with the journal offset that they reach, so replaying the
journal after a crash adds each instance exactly once.
"""

from collections import OrderedDict
from operator import attrgetter
from typing import Final

from headrace.twins.history.evolution import Evolution, HistoryStore
from headrace.twins.history.pending import NO_TRACKS, Key, Kinds, Pending, Track
from headrace.twins.history.placing import Placer
from headrace.twins.log.changes import DELETED, HISTORY_ONLY, Change
from headrace.twins.log.journal import Journal

# A fold costs the same for one instance as for hundreds, so the backlog may grow with the number of series.
TRACKS_MAX: Final = 65_536
_JOURNAL_BYTES_MIN: Final = 16 << 20
_JOURNAL_BYTES_PER_TRACK: Final = 1024
_AGE_MAX_US: Final = 60_000_000

_TRACKS_FOLDED_TOGETHER: Final = 256  # so that neighbours go in one commit, and most commits have no fold
_STEP_CHUNKS: Final = 64
_JOURNAL_BYTES_PER_STEP_CHUNK: Final = 256
_CREATED_AT: Final = attrgetter("created_at")


class Backlog:
    def __init__(self, store: HistoryStore, journal: Journal) -> None:
        self.folded_before = journal.flushed_before
        self.tracks = 0
        self.placer = Placer(store, journal.now)
        self._store = store
        self._journal = journal
        self._pending: OrderedDict[Key, Pending] = OrderedDict()  # the oldest first
        self._ripe: OrderedDict[Key, None] = OrderedDict()
        self._kinds = Kinds()
        self._round: list[Key] = []  # the next to fold is the last
        self._due_before = journal.next_offset  # what is replayed is folded first
        self._is_crowded = False
        self._new_tracks = 0
        self._stepped_at = journal.position

    def __contains__(self, key: Key) -> bool:
        return key in self._pending

    def keys(self, namespace: str) -> list[Key]:
        return [key for key in self._pending if key[0] == namespace]

    def pending(self, key: Key, offset: int, at: int) -> Pending:
        pending = self._pending.get(key)
        if pending is None:
            pending = self._pending[key] = Pending(key, offset, self._journal.position, at, self._ripe)
            self._count_tracks(1)  # it costs as much as one
        return pending

    def track(self, pending: Pending, name: str, dataset_id: str | None) -> Track:
        self._sort_loose(pending)
        track = pending.tracks.get((name, dataset_id))
        if track is None:
            if not pending.tracks:
                pending.tracks = {}
            track = pending.tracks[name, dataset_id] = Track(pending)
            self._count_tracks(1 if len(pending.tracks) > 1 else 0)
        return track

    def record(self, change: Change) -> None:
        self._journal.append(change)
        self.add(change)

    def add(self, change: Change) -> None:
        at = change.at
        pending = self.pending((change.namespace, change.id), change.offset, at)
        pending.last_at = at
        pending.add_types(change.types)
        if change.effect == HISTORY_ONLY:
            pending.expires_at = change.expires_at or pending.expires_at
        else:
            pending.has_lived = True
            pending.deleted_at = at if change.effect == DELETED else None
        for item in change.instances:
            if item.is_recorded and item.value is not None:
                self.track(pending, item.name, item.dataset_id).add(item.time, at, item.value, item.shape)

    def discard(self, key: Key) -> None:
        pending = self._pending.pop(key, None)
        if pending is not None:
            self._ripe.pop(key, None)
            self.tracks -= max(len(pending.tracks), 1)
            if not self._pending:
                self._kinds, self._round = Kinds(), []

    def has_due(self) -> bool:
        return self._next_due() is not None

    def step(self) -> bool:
        """Fold some of what is due: a little, plus enough to outpace what came since the last step."""
        arrived = self._journal.position - self._stepped_at
        budget = _STEP_CHUNKS + self._new_tracks + arrived // _JOURNAL_BYTES_PER_STEP_CHUNK
        self.rest()
        key = self._next_due()
        while key is not None and budget > 0:
            budget -= self.fold(key)
            key = self._next_due()
        self._mark_journal()
        return key is not None

    def rest(self) -> None:
        """Nothing is due, so what came so far asks for no catching up."""
        self._stepped_at, self._new_tracks = self._journal.position, 0

    def make_all_due(self) -> None:
        self._due_before = self._journal.next_offset

    def fold(self, key: Key) -> int:
        """Returns how much work that was, in chunks."""
        pending = self._pending.get(key)
        if pending is None:
            return 0
        namespace, entity_id = key
        evolution = self._store.evolution(namespace, entity_id)
        if evolution is None:
            evolution = Evolution(entity_id, [], pending.first_at, pending.last_at)
        _update(evolution, pending)
        for kind, time, stamp, value in pending.take_loose():
            name, dataset_id, shape = self._kinds.by_number[kind]
            series = name, dataset_id
            if series not in pending.tracks and self.placer.trail(
                evolution, series, shape, (time, stamp, value)
            ):
                continue
            self.track(pending, name, dataset_id).add(time, stamp, value, shape)
        self.discard(key)
        work = 1
        if pending.tracks:
            work += self.placer.place(
                evolution, {name: track.take() for name, track in pending.tracks.items()}
            )
            pending.tracks = NO_TRACKS
        evolution.folded_before = self._journal.next_offset
        self._store.put_evolution(namespace, evolution)
        return work

    def _sort_loose(self, pending: Pending) -> None:
        for kind, time, stamp, value in pending.take_loose():
            name, dataset_id, shape = self._kinds.by_number[kind]
            self.track(pending, name, dataset_id).add(time, stamp, value, shape)

    def _count_tracks(self, count: int) -> None:
        self.tracks += count
        self._new_tracks += count

    def _next_due(self) -> Key | None:
        self._is_crowded = self.tracks > TRACKS_MAX - (_TRACKS_FOLDED_TOGETHER if self._is_crowded else 0)
        for pending in self._pending.values():
            bytes_max = max(_JOURNAL_BYTES_MIN, _JOURNAL_BYTES_PER_TRACK * self.tracks)
            if self._is_crowded or pending.offset < self._due_before:
                return self._next_in_round()
            if (
                self._journal.position - pending.position > bytes_max
                or self._journal.now() - pending.first_at > _AGE_MAX_US
            ):
                return pending.key
            break
        return next(iter(self._ripe), None)

    def _next_in_round(self) -> Key:
        """Many go in the order of their creation, which is that of their rows, so that they share pages."""
        while self._round and self._round[-1] not in self._pending:
            self._round.pop()
        if not self._round:
            self._round = [each.key for each in sorted(self._pending.values(), key=_CREATED_AT)]
            self._round.reverse()
        return self._round[-1]

    def _mark_journal(self) -> None:
        oldest = next(iter(self._pending.values()), None)
        self.folded_before = self._journal.next_offset if oldest is None else oldest.offset


def _update(evolution: Evolution, pending: Pending) -> None:
    if evolution.types != pending.types:
        evolution.types = list(dict.fromkeys(evolution.types + pending.types))
    evolution.modified_at = max(evolution.modified_at, pending.last_at)
    if pending.has_lived:
        evolution.has_lived = True
        evolution.deleted_at = pending.deleted_at
    # History outlives an entity. Only one that has nothing but history can expire here.
    evolution.expires_at = None if evolution.has_lived else pending.expires_at or evolution.expires_at
