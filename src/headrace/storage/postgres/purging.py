"""Rewrites the twins' tables, so that their files hold no deleted data, while the server goes on writing.

A plain VACUUM only marks a dead row's space as free, and VACUUM FULL shuts out the writer until it ends.
So each table is copied in short steps, a trigger repeats every write in the copy, and they swap places.
"""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Final

import psycopg

from headrace.core.errors import Unavailable

_PRIMARY_KEYS: Final = {
    "twin_entities": ("entity", "shard"),
    "twin_journal": ("shard", "next"),
    "twin_notifications": ("shard", "position"),
    "twin_documents": ("shard", "kind", "key"),
    "history_entities": ("namespace_key", "key"),
    "history_blocks": ("id",),
}
_WAIT_S_MAX: Final = 60
_RETRY_S: Final = 0.25
_STEP_S: Final = 0.05
_STEP_ROWS_MAX: Final = 1024
# The idle timeout keeps a frozen node from holding a table's lock for good.
_SETTINGS: Final = """SELECT set_config('search_path', 'headrace', false),
    set_config('statement_timeout', '0', false),
    set_config('default_transaction_isolation', 'read committed', false),
    set_config('idle_in_transaction_session_timeout', '10s', false)"""
# The first lock does not block writers, and waiting for it cancels autovacuum. The second blocks them.
_LOCK: Final = """SET LOCAL lock_timeout = '5s'; LOCK {tables} IN SHARE UPDATE EXCLUSIVE MODE;
    SET LOCAL lock_timeout = '250ms'; LOCK {tables} IN {mode} MODE"""
_IS_SEEN_BY_ALL: Final = """SELECT NOT EXISTS (SELECT FROM pg_stat_activity WHERE pid <> pg_backend_pid()
    AND datname = current_database() AND backend_type <> 'autovacuum worker'
    AND age(backend_xmin) >= age(%s::xid8::xid))"""
_BEGIN: Final = """
CREATE TABLE {copy} (LIKE {table} INCLUDING ALL);
CREATE FUNCTION {copy}() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$ BEGIN
    IF TG_OP <> 'INSERT' THEN DELETE FROM {copy} WHERE ({key}) = ({old_key}); END IF;
    IF TG_OP <> 'DELETE' THEN INSERT INTO {copy} VALUES (NEW.*); END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER {copy} AFTER INSERT OR UPDATE OR DELETE ON {table} FOR EACH ROW EXECUTE FUNCTION {copy}()"""
_ABANDON: Final = "DROP FUNCTION IF EXISTS {copy} CASCADE; DROP TABLE IF EXISTS {copy}"
# Statements that give the copy what LIKE leaves out: the owner, options, grants and sequences.
_COPY_PROPERTIES: Final = """
SELECT format('ALTER TABLE {copy} OWNER TO %s', relowner::regrole)
    FROM pg_class WHERE oid = '{table}'::regclass
UNION ALL SELECT format('ALTER TABLE {copy} SET (%s)', unnest(reloptions))
    FROM pg_class WHERE oid = '{table}'::regclass
UNION ALL SELECT format('ALTER TABLE {copy} SET (toast.%s)', unnest(reloptions))
    FROM pg_class WHERE oid = (SELECT reltoastrelid FROM pg_class WHERE oid = '{table}'::regclass)
UNION ALL SELECT format('GRANT %s ON {copy} TO %s %s', privilege_type,
        CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
        CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END)
    FROM pg_class, aclexplode(relacl) WHERE oid = '{table}'::regclass
UNION ALL SELECT format('ALTER SEQUENCE %s OWNED BY {copy}.%I', serial, attname)
    FROM pg_attribute, pg_get_serial_sequence('{table}', attname) AS serial
    WHERE attrelid = '{table}'::regclass AND attnum > 0 AND NOT attisdropped AND serial IS NOT NULL"""
_INDEX_NAMES: Final = """
SELECT format('ALTER INDEX %I RENAME TO %I', twin.indexname, own.indexname)
FROM pg_indexes own, pg_indexes twin
WHERE (own.schemaname, own.tablename, twin.schemaname, twin.tablename)
        = (current_schema, '{table}', current_schema, '{copy}')
    AND substring(own.indexdef FROM ' USING .*') = substring(twin.indexdef FROM ' USING .*')"""
_REPLACE: Final = "DROP TABLE {table}; DROP FUNCTION {copy}; ALTER TABLE {copy} RENAME TO {table}"


def purge(url: str, is_stopped: threading.Event) -> None:
    """It blocks. Raises `Unavailable`."""
    try:
        with psycopg.connect(url, autocommit=True, connect_timeout=10, prepare_threshold=None) as connection:
            connection.execute(_SETTINGS)
            for table in _PRIMARY_KEYS:
                _Rewrite(connection, table, is_stopped).run()
    except psycopg.Error as error:
        raise Unavailable(f"PostgreSQL could not rewrite them ({error.diag.message_primary})") from None


class _Rewrite:
    def __init__(self, connection: psycopg.Connection[Any], table: str, is_stopped: threading.Event) -> None:
        self._connection = connection
        self._table, self._copy = table, f"{table}_copy"
        self._key = _PRIMARY_KEYS[table]
        self._is_stopped = is_stopped

    def run(self) -> None:
        if self._rows("SELECT to_regclass('{copy}')")[0][0]:  # a crash left it
            self._locked("ACCESS EXCLUSIVE", partial(self._execute, _ABANDON))
        self._locked("SHARE ROW EXCLUSIVE", partial(self._execute, _BEGIN), with_copy=False)
        try:
            self._copy_rows()
            self._execute("ANALYZE {copy}")
            # An older snapshot would find the copy incomplete.
            [now] = self._rows("SELECT pg_current_xact_id()::text")
            self._wait_for(lambda: self._rows(_IS_SEEN_BY_ALL, now)[0][0])
            self._locked("ACCESS EXCLUSIVE", self._replace)
        except (psycopg.Error, Unavailable):
            with suppress(psycopg.Error):  # or else the next purge does
                self._try_locked("ACCESS EXCLUSIVE", partial(self._execute, _ABANDON), with_copy=True)
            raise

    def _copy_rows(self) -> None:
        """Up to the last row that there is now, since the trigger brings all later ones."""
        marks, backwards = ", ".join(["%s"] * len(self._key)), ", ".join(f"{c} DESC" for c in self._key)
        last = self._rows(f"SELECT {{key}} FROM {{table}} ORDER BY {backwards} LIMIT 1")
        start, count = self._rows("SELECT {key} FROM {table} ORDER BY {key} LIMIT 1"), 1
        rows = f"FROM {{table}} WHERE ({{key}}) >= ({marks}) AND ({{key}}) <= ({marks}) ORDER BY {{key}}"

        def step() -> None:
            nonlocal start, count
            began, bounds = time.monotonic(), (*start[0], *last[0], count)
            self._execute(f"INSERT INTO {{copy}} SELECT * {rows} LIMIT %s ON CONFLICT DO NOTHING", bounds)
            start = self._rows(f"SELECT {{key}} {rows} OFFSET %s LIMIT 1", bounds)
            is_quick = time.monotonic() - began < _STEP_S
            count = min(count * 2, _STEP_ROWS_MAX) if is_quick else max(count // 2, 1)

        while start and last:
            began = time.monotonic()
            self._locked("SHARE", step)
            self._is_stopped.wait(min(time.monotonic() - began, _STEP_S))  # the writer's turn

    def _replace(self) -> None:
        properties, index_names = self._rows(_COPY_PROPERTIES), self._rows(_INDEX_NAMES)
        for (statement,) in properties:
            self._connection.execute(statement)
        self._execute(_REPLACE)
        for (statement,) in index_names:
            self._connection.execute(statement)

    def _locked(self, mode: str, work: Callable[[], object], with_copy: bool = True) -> None:
        self._wait_for(partial(self._try_locked, mode, work, with_copy))

    def _try_locked(self, mode: str, work: Callable[[], object], with_copy: bool) -> bool:
        tables = f"{self._table}, {self._copy}" if with_copy else self._table
        with suppress(psycopg.errors.LockNotAvailable), self._connection.transaction():
            self._execute(_LOCK.format(tables=tables, mode=mode))
            work()
            return True
        return False

    def _wait_for(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _WAIT_S_MAX
        while not self._is_stopped.is_set():
            if condition():
                return
            if time.monotonic() > deadline:
                raise Unavailable(f"a long transaction or a backup may be using {self._table}")
            self._is_stopped.wait(_RETRY_S)
        raise Unavailable("the server is stopping")

    def _rows(self, sql: str, parameters: Any = None) -> list[Any]:
        return self._execute(sql, parameters).fetchall()

    def _execute(self, sql: str, parameters: Any = None) -> psycopg.Cursor[Any]:
        key, old_key = ", ".join(self._key), ", ".join(f"OLD.{column}" for column in self._key)
        text = sql.format(table=self._table, copy=self._copy, key=key, old_key=old_key)
        return self._connection.execute(text, parameters)
