"""A unit's broker journal. Its paged reads answer in a later turn."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Final

from headrace.broker.persistence.journal import NEVER, JournalBatch, LogSummary, MessagePage
from headrace.storage.postgres.pipeline import Rows
from headrace.storage.postgres.store import PostgresStore
from headrace.storage.postgres.values import clamped, decoded, digest_of

_OF_LOG: Final = "broker_pages WHERE unit = $1 AND log = $2"
_HEAD: Final = "log, first, count, size, due_ms"
_DUE: Final = f"{_OF_LOG} AND due_ms < {NEVER}"

_PART: Final = "FROM broker_parts WHERE unit = $1 AND digest"
_USES: Final = "broker_part_uses WHERE unit = $1 AND log = $2"
# A page's parts, as pairs of digest and data.
_PARTS: Final = f"""(
    SELECT array_agg(ARRAY[digest, (SELECT data {_PART} = broker_part_uses.digest)])
    FROM {_USES} AND first = walk.first
)"""

# Both walks go page by page, adding up the bytes before each, and stop once those pass $4.
_WALK: Final = f"""
WITH RECURSIVE walk AS (
    (SELECT *, 0::bigint AS before FROM {_OF_LOG} AND first >= {{start}} ORDER BY first LIMIT 1)
    UNION ALL
    SELECT page.*, before + length(walk.messages) + walk.parts_size FROM walk,
        LATERAL (SELECT * FROM {_OF_LOG} AND first > walk.first ORDER BY first LIMIT 1) AS page
    WHERE before + length(walk.messages) + walk.parts_size < $4
)
SELECT {_HEAD}, states, messages, CASE WHEN parts_size > 0 THEN {_PARTS} END
FROM walk ORDER BY first
"""
_READ: Final = _WALK.format(start="$3")
_READ_AROUND: Final = _WALK.format(start=f"(SELECT coalesce(max(first), 0) FROM {_OF_LOG} AND first <= $3)")
# This one ends with the first page that it does not take, without its messages.
_READ_DUE: Final = f"""
WITH RECURSIVE walk AS (
    (SELECT *, 0::bigint AS before FROM {_DUE} AND first >= $3 ORDER BY due_ms, first LIMIT 1)
    UNION ALL
    SELECT page.*, before + length(walk.messages) + walk.parts_size FROM walk, LATERAL (
        SELECT * FROM {_DUE} AND first >= $3 AND (due_ms, first) > (walk.due_ms, walk.first)
        ORDER BY due_ms, first LIMIT 1
    ) AS page
    WHERE before < $4 AND walk.due_ms <= $5
)
SELECT {_HEAD}, states, CASE WHEN before < $4 AND due_ms <= $5 THEN messages END,
    CASE WHEN before < $4 AND due_ms <= $5 AND parts_size > 0 THEN {_PARTS} END
FROM walk ORDER BY due_ms, first
"""
_PAGE_HEADERS: Final = f"""
SELECT {_HEAD}, ''::bytea, ''::bytea, NULL FROM {_OF_LOG} AND first >= $3 ORDER BY first LIMIT $4
"""
_ADD_PAGE: Final = "INSERT INTO broker_pages VALUES ($1, $2, $3, $4, $5, $6, $7, $8)"
_ADD_SHARING_PAGE: Final = f"""
WITH uses AS (INSERT INTO broker_part_uses SELECT $1::integer, $2::bigint, $3::bigint, unnest($9::bytea[]))
INSERT INTO broker_pages
VALUES ($1, $2, $3, $4, $5, $6, $7, $8, (SELECT sum(length(data)) {_PART} = ANY($9::bytea[])))
"""
# The subquery still sees the uses that this statement deletes, so it leaves their range out.
_REMOVE_USES: Final = f"""
WITH freed AS (DELETE FROM {_USES} AND first >= $3 AND first < $4 RETURNING digest)
DELETE {_PART} = ANY(ARRAY(SELECT digest FROM freed)) AND (
    SELECT 1 FROM broker_part_uses AS other WHERE other.digest = broker_parts.digest AND other.unit = $1
    AND NOT (log = $2 AND first >= $3 AND first < $4) LIMIT 1
) IS NULL
"""
_PUT_RECORD: Final = """
INSERT INTO broker_records VALUES ($1, $2, $3, $4, $5, $6)
ON CONFLICT (unit, key) DO UPDATE SET value = excluded.value
"""


class PostgresJournal:
    def __init__(self, store: PostgresStore) -> None:
        self._store = store
        self._unit = store.unit
        self._has_parts = bool(
            store.read("SELECT 1 FROM broker_parts WHERE unit = $1 LIMIT 1", (self._unit,))
        )

    def append(self, batch: JournalBatch) -> None:
        store, unit = self._store, self._unit
        for key, value in batch.records.items():
            if value is None:
                store.write(
                    "DELETE FROM broker_records WHERE unit = $1 AND key = $2", (unit, digest_of(*key))
                )
            else:
                store.write(_PUT_RECORD, (unit, digest_of(*key), *key, value))
        removed = [(unit, *pages) for pages in batch.removed]
        store.write_many(f"DELETE FROM {_OF_LOG} AND first >= $3 AND first < $4", removed)
        if self._has_parts:
            store.write_many(_REMOVE_USES, removed)
        store.write_many(
            "UPDATE broker_pages SET count = $4, size = $5, due_ms = $6, states = $7"
            " WHERE unit = $1 AND log = $2 AND first = $3",
            [(unit, p.log, p.first, p.count, p.size, p.due_ms, p.states) for p in batch.revised],
        )
        for part in batch.parts.items():
            store.write("INSERT INTO broker_parts VALUES ($1, $2, $3) ON CONFLICT DO NOTHING", (unit, *part))
            self._has_parts = True
        for p in batch.added:
            row = unit, p.log, p.first, p.count, p.size, p.due_ms, p.states, p.messages
            if p.digests:
                store.write(_ADD_SHARING_PAGE, (*row, p.digests))
            else:
                store.write(_ADD_PAGE, row)

    def records(self) -> Iterable[tuple[str, str, str, bytes]]:
        rows = self._store.read(
            "SELECT namespace, kind, name, value FROM broker_records WHERE unit = $1"
            " ORDER BY namespace, kind, name",
            (self._unit,),
        )
        return [
            (decoded(namespace), decoded(kind), decoded(key), value) for namespace, kind, key, value in rows
        ]

    def logs(self) -> dict[int, LogSummary]:
        rows = self._store.read(
            "SELECT log, min(first), max(first), sum(count)::bigint, sum(size)::bigint, min(due_ms)"
            " FROM broker_pages WHERE unit = $1 GROUP BY log",
            (self._unit,),
        )
        return {log: LogSummary(*summary) for log, *summary in rows}

    def read(self, log: int, offset: int, bytes_max: int, done: Callable[[list[MessagePage]], None]) -> None:
        self._pages(_READ, log, offset, bytes_max, done)

    def read_around(
        self, log: int, offset: int, bytes_max: int, done: Callable[[list[MessagePage]], None]
    ) -> None:
        self._pages(_READ_AROUND, log, offset, bytes_max, done)

    def read_due(
        self,
        log: int,
        offset: int,
        now_ms: int,
        bytes_max: int,
        done: Callable[[list[MessagePage], int], None],
    ) -> None:
        def answer(rows: Rows) -> None:
            following = _page(rows.pop()).due_ms if rows and rows[-1][-2] is None else NEVER
            done([_page(row) for row in rows], following)

        self._store.read_later(_READ_DUE, (self._unit, log, offset, max(bytes_max, 1), now_ms), answer)

    def first_due_from(self, log: int, time_ms: int, done: Callable[[int | None], None]) -> None:
        self._store.read_later(
            f"SELECT first FROM {_DUE} AND due_ms >= $3 ORDER BY due_ms, first LIMIT 1",
            (self._unit, log, clamped(time_ms)),
            lambda rows: done(rows[0][0] if rows else None),
        )

    def page_headers(
        self, log: int, offset: int, pages_max: int, done: Callable[[list[MessagePage]], None]
    ) -> None:
        self._pages(_PAGE_HEADERS, log, offset, pages_max, done)

    def _pages(
        self, sql: str, log: int, offset: int, limit: int, done: Callable[[list[MessagePage]], None]
    ) -> None:
        parameters = self._unit, log, clamped(offset), clamped(limit)
        self._store.read_later(sql, parameters, lambda rows: done([_page(row) for row in rows]))


def _page(row: Sequence[Any]) -> MessagePage:
    page = MessagePage(*row[:-1])
    page.parts = dict(row[-1] or ())
    return page
