"""Numbers the new instances of a series, and puts them into its tail, its last chunk or chunks of their own.

The caller then stores the evolution.
"""

from collections.abc import Callable
from typing import Final

from headrace.twins.history import tails
from headrace.twins.history.chunks import AGE_MAX_US, Chunk
from headrace.twins.history.evolution import Evolution, HistoryStore, SeriesHead, SeriesName
from headrace.twins.history.tails import Sample

_OWN_CHUNK_FROM: Final = 16  # instances
_TAIL_BYTES_MAX: Final = 640


class Placer:
    def __init__(self, store: HistoryStore, now: Callable[[], int]) -> None:
        self.instances = 0
        self._store = store
        self._now = now
        self._last_key = store.highest_key()
        self._tails_bytes_max = store.tail_bytes_max()

    def trail(self, evolution: Evolution, series: SeriesName, shape: bytes, sample: Sample) -> bool:
        """Adds one instance, if there is room in the tail. A series' first goes to a chunk."""
        heads: list[SeriesHead] = evolution.series
        room = self._tail_room(heads)
        if room > len(shape):
            for head in heads:
                if head.name == series[0] and head.dataset_id == series[1]:
                    return self._extend(evolution, head, shape, [sample], room)
        return False

    def place(self, evolution: Evolution, series: dict[SeriesName, list[Chunk]]) -> int:
        """Returns how much work that was, in chunks."""
        heads = {(head.name, head.dataset_id): head for head in evolution.series}
        room = self._tail_room(evolution.series)
        placed: list[tuple[SeriesHead, Chunk]] = []
        for name, given in series.items():
            chunks = [chunk for chunk in given if chunk.count]
            if not chunks:
                continue
            head, first = heads.get(name), chunks[0]
            if head is None:
                head = SeriesHead(name[0], name[1], self._new_key())
                evolution.series.append(head)
            elif room and len(chunks) == len(first.shapes) == 1 and first.count < _OWN_CHUNK_FROM:
                samples: list[Sample] = [(time, stamp, value) for time, stamp, value, _ in first.rows()]
                if self._extend(evolution, head, first.shapes[0], samples, room):
                    continue
            for chunk in chunks:
                self.instances += chunk.count
                evolution.modified_at = max(evolution.modified_at, chunk.stamp_max)
            placed += [(head, chunk) for chunk in self._numbered(head, chunks)]
        self._put(placed)
        return max(len(placed), len(series))

    def empty_tails(self, evolution: Evolution) -> bool:
        """Only instances in chunks can be edited or deleted. Returns whether any moved there."""
        placed = [(head, chunk) for head in evolution.series for chunk in self._numbered(head, [])]
        self._put(placed)
        return bool(placed)

    def _tail_room(self, heads: list[SeriesHead]) -> int:
        return min(_TAIL_BYTES_MAX, self._tails_bytes_max // (len(heads) or 1))

    def _extend(
        self, evolution: Evolution, head: SeriesHead, shape: bytes, samples: list[Sample], room: int
    ) -> bool:
        if not tails.extend(head, shape, samples, room):
            return False
        self.instances += len(samples)
        evolution.modified_at = max(evolution.modified_at, samples[-1][1])
        return True

    def _numbered(self, head: SeriesHead, chunks: list[Chunk]) -> list[Chunk]:
        """The chunks to store, for the tail and then these. What is small joins the one before it."""
        tail = tails.detach(head)
        new = chunks if tail is None else [tail, *chunks]
        few = (0 if tail is None else 1) + (1 if chunks and chunks[0].count < _OWN_CHUNK_FROM else 0)
        last = self._store.chunk_at(head.key, head.last_row) if few else None
        stored: list[Chunk] = []
        for index, chunk in enumerate(new):
            chunk.first_number = head.next_number
            head.next_number += chunk.count
            if index >= few or last is None or not _join(last, chunk):
                last = chunk
            if not stored or stored[-1] is not last:
                stored.append(last)
        return stored

    def _put(self, placed: list[tuple[SeriesHead, Chunk]]) -> None:
        if placed:
            self._store.put_chunks([(head.key, chunk) for head, chunk in placed])
        for head, chunk in placed:
            head.last_row = chunk.row

    def _new_key(self) -> int:
        """Keys follow the clock, so that the instanceIds of two brokers differ."""
        self._last_key = max(self._last_key + 1, self._now())
        return self._last_key


def _join(last: Chunk, chunk: Chunk) -> bool:
    if (
        last.first_number + last.count != chunk.first_number
        or chunk.stamp_max - last.stamp_min > AGE_MAX_US
        or not last.has_room_for(chunk)
    ):
        return False
    for time, stamp, value, shape in chunk.rows():
        last.add(time, stamp, value, shape)
    return True
