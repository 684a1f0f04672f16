"""Format 2 keeps history in blocks of compressed columns."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Final

from headrace.storage.format_1_history import Format1History
from headrace.storage.history_sql import INDEXES
from headrace.storage.postgres.history_tables import PostgresHistoryReader, write_update
from headrace.storage.postgres.schema import send_script
from headrace.storage.postgres.session import PostgresSession
from headrace.storage.postgres.values import decoded, key_of
from headrace.storage.progress import Progress
from headrace.twins.history.store import decode_entity

_NEW_TABLES: Final = f"""
IF to_regclass('format_1_entities') IS NULL THEN
    ALTER TABLE history_entities RENAME TO format_1_entities;
    ALTER INDEX history_entities_pkey RENAME TO format_1_entities_pkey;
    CREATE TABLE history_entities (
        namespace_key bytea, key bytea, namespace bytea NOT NULL, types bytea[] NOT NULL,
        record bytea NOT NULL, shard integer NOT NULL, PRIMARY KEY (namespace_key, key)
    ) WITH (fillfactor = 80);
    CREATE INDEX history_entities_by_shard ON history_entities (shard, namespace_key, key)
        WHERE shard IS NOT NULL;
    CREATE TABLE history_blocks (
        id bigint PRIMARY KEY, segment bigint, key_min bigint, key_max bigint,
        time_min bigint, time_max bigint, stamp_min bigint, stamp_max bigint,
        instances bigint, weight bigint, series bigint, traits bigint,
        summary bytea, checksum bigint, data bytea
    ) WITH (autovacuum_vacuum_scale_factor = 0.02, toast.autovacuum_vacuum_scale_factor = 0.02);
    ALTER TABLE history_blocks ALTER data SET STORAGE EXTERNAL;
    CREATE TABLE history_state (shard integer PRIMARY KEY, state bytea NOT NULL);
    {INDEXES}
END IF;
"""
_OLD_TABLES: Final = """
DROP TABLE format_1_entities, history_chunks, history_dropped_series, history_partitions;
DROP PROCEDURE add_history_partition, drop_history_partition;
"""


async def move_into_blocks(session: PostgresSession, progress: Progress) -> None:
    fetch = session.fetch

    def write_many(sql: str, rows: list[Sequence[Any]]) -> None:
        for row in rows:
            session.send(sql, row)

    def records_after(namespace: str, entity_id: str, limit: int) -> list[tuple[str, bytes]]:
        sql = """SELECT namespace, evolution FROM format_1_entities WHERE (namespace_key, key) > ($1, $2)
            ORDER BY namespace_key, key LIMIT $3"""
        return [
            (decoded(name), data) for name, data in fetch(sql, (key_of(namespace), key_of(entity_id), limit))
        ]

    def last_moved() -> tuple[str, str]:
        rows = fetch(
            "SELECT namespace, record FROM history_entities ORDER BY namespace_key DESC, key DESC LIMIT 1", ()
        )
        return (decoded(rows[0][0]), decode_entity(rows[0][1]).id) if rows else ("", "")

    send_script(session, _NEW_TABLES)
    reader, apply = PostgresHistoryReader(fetch, fetch, 0, lambda: None), partial(write_update, write_many, 0)
    for _ in Format1History(fetch, write_many, reader, apply, "written", records_after, last_moved).move(
        progress
    ):
        await session.ask("COMMIT")
        session.send("BEGIN")
    send_script(session, _OLD_TABLES)
