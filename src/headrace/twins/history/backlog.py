"""History that is journalled but not yet in its chunks. Folding moves it there, one entity at a time.

An entity's fold stores its chunks together with the journal offset that they reach, so replaying the
journal after a crash adds each instance exactly once.
"""

from collections import OrderedDict
from collections.abc import Callable
from operator import attrgetter
from typing import Final

from headrace.twins.history.chunks import Chunk
from headrace.twins.history.evolution import Evolution, HistoryStore, SeriesHead, SeriesName
from headrace.twins.history.pending import NO_TRACKS, Key, Kinds, Pending, Track
from headrace.twins.history.shapes import split
from headrace.twins.journal import Journal
from headrace.twins.records import DELETED, HISTORY_ONLY, Revision

# A fold costs the same for one instance as for hundreds, so the backlog may grow with the number of series.
TRACKS_MAX: Final = 65_536
_JOURNAL_BYTES_MIN: Final = 16 << 20
_JOURNAL_BYTES_PER_TRACK: Final = 1024
_AGE_MAX_US: Final = 60_000_000

_STEP_CHUNKS: Final = 64
_JOURNAL_BYTES_PER_STEP_CHUNK: Final = 256
_OWN_CHUNK_FROM: Final = 16  # fewer instances than this join the series' last chunk
_CHUNK_AGE_MAX_US: Final = 86_400_000_000  # retention deletes whole chunks
_CREATED_AT: Final = attrgetter("created_at")


class Backlog:
    def __init__(self, store: HistoryStore, journal: Journal) -> None:
        self.before_fold: Callable[[str, str], None] = lambda namespace, entity_id: None
        self.tracks = 0
        self.instances_folded = 0
        self._store = store
        self._journal = journal
        self._pending: OrderedDict[Key, Pending] = OrderedDict()  # the oldest first
        self._ripe: OrderedDict[Key, None] = OrderedDict()
        self._kinds = Kinds()
        self._round: list[Key] = []  # the next to fold is the last
        self._due_before = journal.next_offset  # what is replayed is folded first
        self._last_key = store.highest_key()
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

    def record(self, revision: Revision) -> Pending:
        offset = self._journal.next_offset
        self._journal.append(revision)
        return self.apply(revision, offset)

    def apply(self, revision: Revision, offset: int) -> Pending:
        at = revision.at
        pending = self.pending((revision.namespace, revision.id), offset, at)
        pending.last_at = at
        pending.add_types(revision.types)
        if revision.effect == HISTORY_ONLY:
            pending.expires_at = revision.expires_at or pending.expires_at
        else:
            pending.has_lived = True
            pending.deleted_at = at if revision.effect == DELETED else None
        if revision.operation == "expire":  # an expired instance vanishes, and leaves no mark (4.22)
            return pending
        for name, instances in revision.attrs.items():
            for instance in instances:
                time, value, shape = split(instance, at)
                dataset_id: str | None = instance.get("datasetId")
                kind = None if pending.tracks else self._kinds.number((name, dataset_id, shape))
                if kind is None or not pending.add_loose((kind, time, at, value)):
                    self.track(pending, name, dataset_id).add(time, at, value, shape)
                else:
                    self._new_tracks += 1  # it may become one
        return pending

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
        if key not in self._pending:
            return 0
        namespace, entity_id = key
        self.before_fold(namespace, entity_id)
        pending = self._pending[key]
        self._sort_loose(pending)
        self.discard(key)
        evolution = self._store.evolution(namespace, entity_id)
        if evolution is None:
            evolution = Evolution(entity_id, [], pending.first_at, pending.last_at)
        _update(evolution, pending)
        work = self.place(evolution, {name: track.take() for name, track in pending.tracks.items()})
        pending.tracks = NO_TRACKS
        evolution.folded_before = self._journal.next_offset
        self._store.put_evolution(namespace, evolution)
        return work

    def place(self, evolution: Evolution, series: dict[SeriesName, list[Chunk]]) -> int:
        """Store new chunks. The caller then stores `evolution`. Returns the work, as `fold` does."""
        heads = {(head.name, head.dataset_id): head for head in evolution.series}
        placed: list[tuple[SeriesHead, Chunk]] = []
        for name, chunks in series.items():
            head = heads.get(name)
            for index, chunk in enumerate(chunks):
                if not chunk.count:
                    continue
                if head is None:
                    head = SeriesHead(name[0], name[1], self._new_key())
                    evolution.series.append(head)
                evolution.modified_at = max(evolution.modified_at, chunk.stamp_max)
                placed.append((head, self._placed(head, chunk, index == 0)))
        self._store.put_chunks([(head.key, chunk) for head, chunk in placed])
        for head, chunk in placed:
            head.last_row = chunk.row
        return len(placed) + 1

    def _sort_loose(self, pending: Pending) -> None:
        if pending.loose_count:
            for kind, time, stamp, value in pending.take_loose():
                name, dataset_id, shape = self._kinds.by_number[kind]
                self.track(pending, name, dataset_id).add(time, stamp, value, shape)

    def _new_key(self) -> int:
        """Keys follow the clock, so that the instanceIds of two brokers differ."""
        self._last_key = max(self._last_key + 1, self._journal.now())
        return self._last_key

    def _placed(self, head: SeriesHead, chunk: Chunk, is_first: bool) -> Chunk:
        """Numbers the chunk's instances, and returns the chunk that holds them."""
        chunk.first_number = head.next_number
        head.next_number += chunk.count
        self.instances_folded += chunk.count
        is_small = is_first and chunk.count < _OWN_CHUNK_FROM
        last = self._store.chunk_at(head.key, head.last_row) if is_small else None
        if (
            last is None
            or last.first_number + last.count != chunk.first_number
            or chunk.stamp_max - last.stamp_min > _CHUNK_AGE_MAX_US
            or not last.has_room_for(chunk)
        ):
            return chunk
        for time, stamp, value, shape in chunk.rows():
            last.add(time, stamp, value, shape)
        return last

    def _count_tracks(self, count: int) -> None:
        self.tracks += count
        self._new_tracks += count

    def _next_due(self) -> Key | None:
        for pending in self._pending.values():
            bytes_max = max(_JOURNAL_BYTES_MIN, _JOURNAL_BYTES_PER_TRACK * self.tracks)
            if self.tracks > TRACKS_MAX or pending.offset < self._due_before:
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
        self._journal.mark_folded(self._journal.next_offset if oldest is None else oldest.offset)


def _update(evolution: Evolution, pending: Pending) -> None:
    evolution.types = list(dict.fromkeys(evolution.types + pending.types))
    evolution.modified_at = max(evolution.modified_at, pending.last_at)
    if pending.has_lived:
        evolution.has_lived = True
        evolution.deleted_at = pending.deleted_at
    # History outlives an entity. Only one that has nothing but history can expire here.
    evolution.expires_at = None if evolution.has_lived else pending.expires_at or evolution.expires_at
