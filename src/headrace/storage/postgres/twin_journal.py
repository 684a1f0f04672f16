"""The twins' journal. Both of its ends are kept in memory, since nearly every read asks for one of them."""

from collections import deque
from typing import Final

from headrace.storage.postgres.store import Store
from headrace.storage.postgres.values import clamped
from headrace.twins.log.batches import Batch

_TRIM_ROWS_MAX: Final = 512
_TAIL_BYTES_MAX: Final = 1 << 20
_TAIL_BATCHES_MAX: Final = 64


class PostgresTwinJournal:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._head = self._read_from(0)
        self._tail = deque(
            [Batch(*row) for row in store.read("SELECT * FROM twin_journal ORDER BY next DESC LIMIT 1")],
            _TAIL_BATCHES_MAX,
        )

    def append(self, batch: Batch) -> None:
        self._store.write("INSERT INTO twin_journal VALUES ($1, $2, $3, $4, $5)", batch)
        self._head = self._head or batch
        self._tail.append(batch)
        while batch.position - self._tail[0].position > _TAIL_BYTES_MAX:
            self._tail.popleft()

    def batch_from(self, offset: int) -> Batch | None:
        if self._head is None or offset < self._head.end:
            return self._head
        if offset >= self._tail[0].first:
            return next((batch for batch in self._tail if batch.end > offset), None)
        return self._read_from(offset)

    def batches_from(self, offset: int, count_max: int) -> list[Batch]:
        sql = "SELECT * FROM twin_journal WHERE next > $1 ORDER BY next LIMIT $2"
        return [Batch(*row) for row in self._store.read(sql, (clamped(offset), count_max))]

    def last_batch(self) -> Batch | None:
        return self._tail[-1] if self._tail else None

    def trim(self, before: int, older_than: int, position_max: int) -> bool:
        head = self._head
        if head is None or head.end > before or (head.at >= older_than and head.position > position_max):
            return False
        sql = (
            "SELECT next, at, position FROM twin_journal WHERE next BETWEEN $1 AND $2 ORDER BY next LIMIT $3"
        )
        through = head.end
        for end, at, position in self._store.read(sql, (head.end, before, _TRIM_ROWS_MAX)):
            if at >= older_than and position > position_max:
                break
            through = end
        self._store.write("DELETE FROM twin_journal WHERE next BETWEEN $1 AND $2", (head.end, through))
        while self._tail and self._tail[0].end <= through:
            self._tail.popleft()
        self._head = self._read_from(through)
        return True

    def flushed_before(self) -> int:
        return int(self._store.read("SELECT flushed_before FROM twin_journal_mark WHERE id = 0")[0][0])

    def set_flushed_before(self, offset: int) -> None:
        self._store.write("UPDATE twin_journal_mark SET flushed_before = $1 WHERE id = 0", (offset,))

    def _read_from(self, offset: int) -> Batch | None:
        return next(iter(self.batches_from(offset, 1)), None)
