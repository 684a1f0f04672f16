"""Format 2 keeps history in blocks of compressed columns."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import apsw

from headrace.storage.format_1_history import Format1History
from headrace.storage.progress import Progress
from headrace.storage.sqlite.history_tables import SCHEMA, SqliteHistoryReader, write_update


def move_into_blocks(db: apsw.Connection, progress: Progress) -> None:
    if not db.table_exists(None, "history_chunks"):
        return
    if not db.table_exists(None, "format_1_entities"):
        db.execute(f"ALTER TABLE history_entities RENAME TO format_1_entities; {SCHEMA}")

    def fetch(sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        return db.execute(sql.replace("$", "?"), parameters).fetchall()

    def write_many(sql: str, rows: list[Sequence[Any]]) -> None:
        db.executemany(sql.replace("$", "?"), rows)

    def records_after(namespace: str, entity_id: str, limit: int) -> list[Any]:
        sql = """SELECT namespace, evolution FROM format_1_entities WHERE (namespace, id) > ($1, $2)
            ORDER BY namespace, id LIMIT $3"""
        return fetch(sql, (namespace, entity_id, limit))

    def last_moved() -> tuple[str, str]:
        rows = fetch("SELECT namespace, id FROM history_entities ORDER BY namespace DESC, id DESC LIMIT 1")
        return (rows[0][0], rows[0][1]) if rows else ("", "")

    reader, apply = SqliteHistoryReader(db, lambda: None), partial(write_update, write_many)
    for _ in Format1History(fetch, write_many, reader, apply, "row", records_after, last_moved).move(
        progress
    ):
        db.execute("COMMIT")
        db.wal_checkpoint()
        db.execute("BEGIN IMMEDIATE")
    db.execute("DROP TABLE format_1_entities; DROP TABLE history_chunks; DROP TABLE history_dropped_series")
