"""Copies the tables of a database out, as of one moment, and into a new database. Every call blocks."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any, Final

import msgspec
import psycopg
from psycopg import sql

from headrace.storage.errors import StoreError
from headrace.storage.postgres.migrations import FORMAT_VERSION
from headrace.storage.postgres.pipeline import PostgresError, connect
from headrace.storage.postgres.schema import COMMIT_LOCK

Connection = psycopg.Connection[Any]

# A server that finds this in place of its cluster's id does not start.
_UNFINISHED: Final = "a restore that has not finished"

_TABLES: Final = """
SELECT relname, array_agg(attname::text ORDER BY attnum) FROM pg_class JOIN pg_attribute ON attrelid = oid
WHERE relnamespace = 'headrace'::regnamespace AND relkind = 'r' AND attnum > 0 AND NOT attisdropped
    AND relname <> 'format' AND relname NOT LIKE '%\\_copy'
GROUP BY relname ORDER BY relname"""
_SEQUENCES: Final = """
SELECT sequencename, last_value FROM pg_sequences WHERE schemaname = 'headrace' AND last_value IS NOT NULL"""
# A backup that hangs loses the lock, and the commits go on.
_PAUSE_LIMITS: Final = "SET LOCAL lock_timeout = '3s'; SET LOCAL idle_in_transaction_session_timeout = '3s'"


class DumpLayout(msgspec.Struct):
    tables: dict[str, list[str]]  # with their columns
    sequences: dict[str, int] = {}
    cluster: str | None = None


@contextmanager
def connected(url: str) -> Iterator[Connection]:
    try:
        with connect(url) as connection:
            connection.execute(
                "SET search_path = headrace; SET statement_timeout = 0; SET lock_timeout = 0; "
                "SET idle_in_transaction_session_timeout = 0"
            )
            yield connection
    except psycopg.Error as error:
        raise PostgresError(str(error)) from None


def layout_of(connection: Connection) -> DumpLayout:
    """Refuses a database that a backup could not be made of."""
    if _value(connection, "SELECT to_regclass('headrace.format')") is None:
        raise StoreError("no server has used this database, so there is nothing to back up")
    tables: dict[str, list[str]] = dict(connection.execute(_TABLES).fetchall())
    version = _value(connection, "SELECT version FROM format")
    if version != FORMAT_VERSION or "pending_migrations" in tables:
        raise StoreError(
            f"the database does not have this release's format {FORMAT_VERSION}; back it up with pg_dump"
        )
    return DumpLayout(tables, cluster=_value(connection, "SELECT max(cluster) FROM units"))


@contextmanager
def commits_paused(url: str) -> Iterator[None]:
    """No unit commits meanwhile. If the block takes too long for that to hold, leaving it raises."""
    with connected(url) as connection, connection.transaction():
        connection.execute(_PAUSE_LIMITS)
        connection.execute("SELECT pg_advisory_xact_lock(%s, %s)", COMMIT_LOCK)
        yield


def begin_reading(connection: Connection, layout: DumpLayout) -> None:
    """The tables stay as they are, though an erasure would swap them. The snapshot is not taken yet."""
    connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
    connection.execute(sql.SQL("LOCK {} IN ACCESS SHARE MODE").format(_names(list(layout.tables))))


def take_snapshot(connection: Connection, layout: DumpLayout) -> None:
    layout.sequences = dict(connection.execute(_SEQUENCES).fetchall())


def copy_out(connection: Connection, layout: DumpLayout, open_table: Callable[[str], IO[bytes]]) -> None:
    for table, columns in layout.tables.items():
        with open_table(table) as file, connection.cursor().copy(_copy(table, columns, "TO STDOUT")) as copy:
            for data in copy:
                file.write(data)


def check_unused(connection: Connection) -> None:
    if _value(connection, "SELECT to_regclass('headrace.units')") and _value(
        connection, "SELECT 1 FROM units"
    ):
        raise StoreError("the database has been used; restore into a new one")


def copy_in(connection: Connection, layout: DumpLayout, open_table: Callable[[str], IO[bytes]]) -> None:
    """All or nothing. A cluster's nodes refuse the database until `hand_to`."""
    with connection.transaction():
        connection.execute("LOCK units")
        check_unused(connection)
        for table, columns in layout.tables.items():
            connection.execute(sql.SQL("TRUNCATE {}").format(sql.Identifier(table)))
            statement = _copy(table, columns, "FROM STDIN")
            with open_table(table) as file, connection.cursor().copy(statement) as copy:
                shutil.copyfileobj(file, copy)
        for name, value in layout.sequences.items():
            connection.execute("SELECT setval(quote_ident(%s), %s)", (name, value))
        if layout.cluster is not None:
            hand_to(connection, _UNFINISHED)


def hand_to(connection: Connection, cluster: str) -> None:
    connection.execute("UPDATE units SET cluster = %s", (cluster,))


def _copy(table: str, columns: list[str], direction: str) -> sql.Composed:
    statement = sql.SQL("COPY {} ({}) {} (FORMAT binary)")
    return statement.format(sql.Identifier(table), _names(columns), sql.SQL(direction))


def _names(names: list[str]) -> sql.Composed:
    return sql.SQL(", ").join(map(sql.Identifier, names))


def _value(connection: Connection, query: str) -> Any:
    row = connection.execute(query).fetchone()
    return None if row is None else row[0]
