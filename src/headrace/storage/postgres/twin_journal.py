"""The twins' journal. Both of its ends are kept in memory, since nearly every read asks for one of them."""

from collections import deque
from collections.abc import Callable
from typing import Final

from headrace.storage.postgres.store import PostgresStore
from headrace.storage.postgres.values import clamped
from headrace.twins.log.batches import ChangeBatch
from headrace.twins.log.journal import READ_BYTES

_TRIM_ROWS_MAX: Final = 512
_TAIL_BYTES_MAX: Final = 1 << 20
_TAIL_BATCHES_MAX: Final = 64

_FROM: Final = f"""SELECT first, next, at, position, data FROM (
    SELECT *, sum(octet_length(data)) OVER (ORDER BY next) - octet_length(data) AS earlier FROM (
        SELECT * FROM twin_journal WHERE shard = $3 AND next > $1 ORDER BY next LIMIT $2
    ) AS following
) AS sized WHERE earlier < {READ_BYTES} ORDER BY next"""
_TRIM: Final = f"""DELETE FROM twin_journal WHERE shard = $5 AND next BETWEEN $1 AND (
    SELECT max(next) FROM (
        SELECT next, bool_and(at < $3 OR position <= $4) OVER (ORDER BY next) AS is_due FROM (
            SELECT next, at, position FROM twin_journal WHERE shard = $5 AND next BETWEEN $1 AND $2
            ORDER BY next LIMIT {_TRIM_ROWS_MAX}
        ) AS oldest
    ) AS judged WHERE is_due
)"""
_LAST: Final = """SELECT first, next, at, position, data FROM twin_journal
    WHERE shard = $1 ORDER BY next DESC LIMIT 1"""
_MARK: Final = """INSERT INTO twin_journal_mark VALUES ($1, $2)
    ON CONFLICT (shard) DO UPDATE SET flushed_before = $2"""


class PostgresTwinJournal:
    def __init__(self, store: PostgresStore, shard: int = 0) -> None:
        self._store = store
        self._shard = shard
        self._head = next((ChangeBatch(*row) for row in store.read(_FROM, (0, 1, shard))), None)
        self._is_trimming = False
        self._tail = deque([ChangeBatch(*row) for row in store.read(_LAST, (shard,))], _TAIL_BATCHES_MAX)

    def append(self, batch: ChangeBatch) -> None:
        self._store.write("INSERT INTO twin_journal VALUES ($1, $2, $3, $4, $5, $6)", (*batch, self._shard))
        self._head = self._head or batch
        self._tail.append(batch)
        while batch.total_bytes - self._tail[0].total_bytes > _TAIL_BYTES_MAX:
            self._tail.popleft()

    def replace(self, batch: ChangeBatch) -> None:
        sql = "UPDATE twin_journal SET data = $1 WHERE shard = $2 AND next = $3"
        self._store.write(sql, (batch.data, self._shard, batch.end))
        if self._head is not None and self._head.end == batch.end:
            self._head = batch
        self._tail = deque(
            (batch if each.end == batch.end else each for each in self._tail), _TAIL_BATCHES_MAX
        )

    def read(self, offset: int, count_max: int, done: Callable[[list[ChangeBatch]], None]) -> None:
        if self._tail and offset < self._tail[0].first:
            self._ask(offset, count_max, done)
            return
        found = [batch for batch in self._tail if batch.end > offset][:count_max]
        start = found[0].total_bytes - len(found[0].data) if found else 0
        done([batch for batch in found if batch.total_bytes - len(batch.data) - start < READ_BYTES])

    def first_batch(self) -> ChangeBatch | None:
        return self._head

    def last_batch(self) -> ChangeBatch | None:
        return self._tail[-1] if self._tail else None

    def trim(self, before: int, older_than: int, total_bytes_max: int) -> bool:
        """Always returns False, since it starts the next step itself when the database answers."""
        head = self._head
        if self._is_trimming or head is None or head.end > before:
            return False
        if head.at < older_than or head.total_bytes <= total_bytes_max:
            self._is_trimming = True
            limits = clamped(older_than), clamped(total_bytes_max)
            self._store.write(_TRIM, (head.end, before, *limits, self._shard))
            self._find_head(head.end, lambda: self.trim(before, older_than, total_bytes_max))
        return False

    def flushed_before(self) -> int:
        rows = self._store.read(
            "SELECT flushed_before FROM twin_journal_mark WHERE shard = $1", (self._shard,)
        )
        return int(rows[0][0]) if rows else 0

    def set_flushed_before(self, offset: int) -> None:
        self._store.write(_MARK, (self._shard, offset))

    def _ask(self, offset: int, count_max: int, done: Callable[[list[ChangeBatch]], None]) -> None:
        parameters = clamped(offset), count_max, self._shard
        self._store.read_later(_FROM, parameters, lambda rows: done([*map(ChangeBatch._make, rows)]))

    def _find_head(self, offset: int, then: Callable[[], object]) -> None:
        last = self._tail[-1]

        def found(batches: list[ChangeBatch]) -> None:
            if not batches and self._tail[-1] is not last:  # it was emptied, and has grown since
                self._find_head(offset, then)
                return
            self._head, self._is_trimming = batches[0] if batches else None, False
            while self._tail and (self._head is None or self._tail[0].end < self._head.end):
                self._tail.popleft()
            then()

        self._ask(offset, 1, found)
