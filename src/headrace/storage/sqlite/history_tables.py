"""History's tables in SQLite: a row for each entity, a row for each block, and a row of state."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import accumulate, islice, pairwise
from operator import attrgetter
from typing import Any, Final

import apsw
import msgspec

from headrace.storage.history_sql import INDEXES, INFO, SqlReader, WriteMany, write_blocks
from headrace.twins.history.blocks import BlockInfo
from headrace.twins.history.store import EntityHistory, Update, decode_entity, decode_state, encode_record
from headrace.twins.model.checksums import DamagedData, checked_body

SCHEMA: Final = f"""
CREATE TABLE IF NOT EXISTS history_entities (
    namespace TEXT NOT NULL, id TEXT NOT NULL, types TEXT NOT NULL, record BLOB NOT NULL,
    UNIQUE (namespace, id)
);
CREATE TABLE IF NOT EXISTS history_blocks (
    id INTEGER PRIMARY KEY, segment INTEGER, key_min INTEGER, key_max INTEGER,
    time_min INTEGER, time_max INTEGER, stamp_min INTEGER, stamp_max INTEGER,
    instances INTEGER, weight INTEGER, series INTEGER, traits INTEGER, summary BLOB, checksum INTEGER,
    data BLOB
);
CREATE TABLE IF NOT EXISTS history_state (shard INTEGER PRIMARY KEY, state BLOB NOT NULL);
{INDEXES}"""

_SHARD: Final = 0
_PUT_ENTITY: Final = """INSERT INTO history_entities VALUES (?, ?, ?, ?)
    ON CONFLICT DO UPDATE SET types = excluded.types, record = excluded.record"""
# Most queries name one type, which is found without a subquery.
_OF_TYPES: Final = """($3 = '[]' OR instr(types, $3 ->> 0)
    OR EXISTS (SELECT 1 FROM json_each($3) WHERE instr(types, value)))"""
_JOINED_RECORDS: Final = f"""SELECT json_group_array(length(record)), CAST(group_concat(record, '') AS BLOB)
    FROM (SELECT record FROM history_entities WHERE namespace = $1 AND {_OF_TYPES} AND {{condition}})"""
_RECORDS_PER_ROW_MIN: Final = 16
_RECORDS_PER_ROW_MAX: Final = 128
_JOINED_BYTES: Final = 1 << 20


def write_update(write_many: WriteMany, update: Update) -> None:
    changed = update.entities.items()
    write_many(
        _PUT_ENTITY,
        [(*key, " ".join(record.types), encode_record(record)) for key, record in changed if record],
    )
    sql = "DELETE FROM history_entities WHERE namespace = ? AND id = ?"
    write_many(sql, [key for key, record in changed if record is None])
    write_blocks(lambda sql, rows: write_many(sql.replace("$", "?"), rows), _SHARD, update)


class SqliteHistoryReader(SqlReader):
    _FOR_EACH = "json_each($1) AS wanted CROSS JOIN history_blocks WHERE {condition}"

    def __init__(self, db: apsw.Connection, check: Callable[[], None]) -> None:
        super().__init__(_SHARD, check)
        self._db = db

    def entities(
        self,
        namespace: str,
        ids: Collection[str] | None,
        types: Collection[str],
        after: str,
        descending: bool,
    ) -> Iterator[EntityHistory]:
        if ids is not None:
            return self._named(
                namespace, sorted(set(ids), reverse=descending), list(types), after, descending
            )
        return self._every(namespace, list(types), after, descending)

    def _named(
        self, namespace: str, ids: list[str], types: list[str], after: str, descending: bool
    ) -> Iterator[EntityHistory]:
        left, count = iter(ids), _RECORDS_PER_ROW_MIN
        while some := list(islice(left, count)):
            condition = "+id > $2 AND id IN (SELECT value FROM json_each($4))"
            records, count = self._records(condition, (namespace, after, types, some), count, descending)
            yield from records

    def _every(
        self, namespace: str, types: list[str], after: str, descending: bool
    ) -> Iterator[EntityHistory]:
        before: str | bytes = b""  # SQLite sorts every blob after all text
        condition = f"id > $2 AND id < $4 ORDER BY id {'DESC' if descending else 'ASC'} LIMIT $5"
        count = _RECORDS_PER_ROW_MIN
        while True:
            records, count = self._records(
                condition, (namespace, after, types, before, count), count, descending
            )
            if not records:
                return
            after, before = (after, records[-1].id) if descending else (records[-1].id, before)
            yield from records

    def _records(
        self, condition: str, parameters: Sequence[Any], count: int, descending: bool
    ) -> tuple[list[EntityHistory], int]:
        """Up to `count` records, and how many to ask for next.

        They come as one row, since after each row a thread waits for the GIL again.
        """
        [(sizes, joined)] = self._fetch(_JOINED_RECORDS.format(condition=condition), parameters)
        edges = accumulate(msgspec.json.decode(sizes), initial=0)
        records = [decode_entity(joined[start:end]) for start, end in pairwise(edges)]
        records.sort(key=attrgetter("id"), reverse=descending)
        fitting = count * _JOINED_BYTES // (len(joined or b"") + 1)
        return records, max(min(4 * count, fitting, _RECORDS_PER_ROW_MAX), _RECORDS_PER_ROW_MIN)

    def entities_after(self, namespace: str, entity_id: str, limit: int) -> list[tuple[str, EntityHistory]]:
        sql = """SELECT namespace, record FROM history_entities WHERE (namespace, id) > ($1, $2)
            ORDER BY namespace, id LIMIT $3"""
        return [
            (name, decode_entity(data)) for name, data in self._stream(sql, (namespace, entity_id, limit))
        ]

    def _fetch(self, sql: str, parameters: Sequence[Any]) -> list[Any]:
        return list(self._stream(sql, parameters))

    def _stream(self, sql: str, parameters: Sequence[Any]) -> Iterable[Any]:
        bound = [
            msgspec.json.encode(each).decode() if isinstance(each, list) else each for each in parameters
        ]
        return self._db.execute(sql.replace("$", "?"), bound)


def checked_entity(namespace: str, types: str, data: bytes) -> tuple[str, bytes]:
    """Checks an entity's row. Like `checked_block`, it raises `DamagedData`."""
    if " ".join((record := decode_entity(data)).types) != types:
        raise DamagedData(f"the history of {record.id}")
    return namespace, data


def checked_block(*row: Any) -> tuple[BlockInfo, bytes]:
    info = BlockInfo._make(row[:-1]).checked()
    checked_body(row[-1], f"block {info.id} of history")
    return info, row[-1]


def damaged_history(db: apsw.Connection) -> int:
    """How many rows do not match their checksums."""
    checks: dict[str, Callable[..., object]] = {
        "SELECT state FROM history_state": decode_state,
        "SELECT namespace, types, record FROM history_entities": checked_entity,
        f"SELECT {INFO}, data FROM history_blocks": checked_block,
    }
    count = 0
    for sql, check in checks.items() if db.table_exists(None, "history_blocks") else ():
        for row in db.execute(sql):
            try:
                check(*row)
            except (DamagedData, TypeError):  # damage may change a column's type
                count += 1
    return count
