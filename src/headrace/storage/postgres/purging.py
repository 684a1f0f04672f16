"""Rids the files of the twins' tables of all that was deleted.

A plain VACUUM only marks a dead row's space as free, so each table is written anew.
"""

import time
from collections.abc import Callable
from typing import Any, Final

import psycopg

from headrace.core.errors import Unavailable

_TABLES: Final = (
    *("twin_entities", "twin_journal", "twin_notifications", "twin_documents"),
    *("history_entities", "history_blocks"),
)
_WAIT_S_MAX: Final = 60
_RETRY_S: Final = 0.1
# A table's writer waits behind our request for its lock, so we soon give that up and ask again.
_SETTINGS: Final = """SELECT set_config('search_path', %s, false), set_config('lock_timeout', '500ms', false),
    set_config('statement_timeout', '0', false)"""
# Even VACUUM FULL keeps a dead row that some snapshot, slot or standby may still see.
_IS_UNSEEN: Final = """SELECT pg_snapshot_xmin(pg_current_snapshot()) > %(id)s::xid8 AND NOT EXISTS (
    SELECT FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND age(backend_xmin) >= age(%(id)s::xid8::xid)
        AND (datname = current_database() OR datname IS NULL)
    UNION ALL SELECT FROM pg_replication_slots WHERE age(xmin) >= age(%(id)s::xid8::xid))"""


def purge(url: str, search_path: str) -> None:
    """It blocks. Raises `Unavailable`."""
    try:
        with psycopg.connect(url, autocommit=True, connect_timeout=10) as connection:
            connection.execute(_SETTINGS, (search_path,))
            now = {"id": _value(connection, "SELECT pg_current_xact_id()::text")}
            _wait_for(lambda: _value(connection, _IS_UNSEEN, now), "an older transaction can still read it")
            for table in _TABLES:
                _rewrite(connection, table)
    except psycopg.Error as error:
        raise Unavailable(f"PostgreSQL could not rewrite them ({error.diag.message_primary})") from None


def _rewrite(connection: psycopg.Connection[Any], table: str) -> None:
    def vacuum() -> bool:
        try:
            connection.execute(f"VACUUM (FULL, ANALYZE) {table}")
        except psycopg.errors.LockNotAvailable:
            return False
        return True

    file = "SELECT pg_relation_filenode(%s::regclass)"
    before = _value(connection, file, (table,))
    _wait_for(vacuum, f"a long read or a backup is using {table}")
    if _value(connection, file, (table,)) == before:  # VACUUM then only warns
        raise Unavailable(f"the database's user does not own {table}")


def _value(connection: psycopg.Connection[Any], sql: str, parameters: Any = None) -> Any:
    return connection.execute(sql, parameters).fetchall()[0][0]


def _wait_for(condition: Callable[[], bool], obstacle: str) -> None:
    deadline = time.monotonic() + _WAIT_S_MAX
    while not condition():
        if time.monotonic() > deadline:
            raise Unavailable(obstacle)
        time.sleep(_RETRY_S)
