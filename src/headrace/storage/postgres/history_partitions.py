"""The partitions of `history_chunks`, each a span of the time at which its chunks were written."""

from bisect import bisect_right, insort
from typing import Final

from headrace.storage.postgres.store import Store

_HOUR_US: Final = 3_600_000_000
_WIDTH_MAX_US: Final = 32 * 24 * _HOUR_US
# Every read of a series looks into each partition, and the oldest outlives the retention by its width.
_PARTITIONS_KEPT: Final = 16
_DROP_EVERY_MS: Final = 4000


class Partitions:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._spans = self._read()
        self._width = 24 * _HOUR_US  # until the retention is known
        self._next_drop_ms = 0

    def cover(self, written: int) -> None:
        index = bisect_right(self._spans, written, key=lambda span: span[0])
        earlier_end = self._spans[index - 1][1] if index else 0
        if written >= earlier_end:
            low = written - written % self._width
            high = min([low + self._width, *(span[0] for span in self._spans[index:])])
            insort(self._spans, span := (max(low, earlier_end), high))
            self._store.write("CALL add_history_partition($1, $2)", span)

    def drop_before(self, oldest: int) -> bool:
        """Drop one that ends by `oldest`, which is 0 if history is kept for ever. True if one went."""
        clock = self._store.gate.clock
        hours = (clock.now_ms() * 1000 - oldest) // _PARTITIONS_KEPT // _HOUR_US
        self._width = min(max(hours, 1) * _HOUR_US, _WIDTH_MAX_US)
        if not self._spans or self._spans[0][1] > oldest or clock.monotonic_ms() < self._next_drop_ms:
            return False
        first = self._spans[0]
        self._store.write("CALL drop_history_partition($1)", (first[0],))
        self._spans = self._read()
        if first in self._spans:  # a reader is in the way
            self._next_drop_ms = clock.monotonic_ms() + _DROP_EVERY_MS
        return first not in self._spans

    def _read(self) -> list[tuple[int, int]]:
        return self._store.read("SELECT low, high FROM history_partitions ORDER BY low")
