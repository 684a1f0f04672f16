"""The tables, all in the schema `headrace`, and the steps from each format to the next."""

from typing import Final

from headrace.broker.journal import NEVER
from headrace.storage.errors import StoreError
from headrace.storage.postgres.pipeline import PostgresError
from headrace.storage.postgres.session import Session

LOCK_CLASS: Final = 0x48524345  # "HRCE": the first half of each of our advisory locks
_MIGRATION_LOCK: Final = -1

# A `key` is made by `values.key_of` or `values.digest_of`, and stands for text of any length.
_FORMAT_1: Final = f"""
CREATE TABLE units (unit serial PRIMARY KEY, name text NOT NULL UNIQUE, epoch bigint NOT NULL);

CREATE TABLE broker_records (
    unit integer, key bytea, namespace bytea NOT NULL, kind bytea NOT NULL, name bytea NOT NULL,
    value bytea NOT NULL, PRIMARY KEY (unit, key)
);
CREATE TABLE broker_pages (
    unit integer, log bigint, first bigint, count bigint NOT NULL, size bigint NOT NULL,
    due_ms bigint NOT NULL, states bytea NOT NULL, messages bytea NOT NULL, PRIMARY KEY (unit, log, first)
);
CREATE INDEX broker_pages_due ON broker_pages (unit, log, due_ms, first) WHERE due_ms < {NEVER};
ALTER TABLE broker_pages ALTER messages SET STORAGE EXTERNAL;

CREATE TABLE route_definitions (
    unit integer, key bytea, position bigserial, route bytea NOT NULL, definition bytea NOT NULL,
    PRIMARY KEY (unit, key)
);
CREATE TABLE route_state (
    unit integer, route bytea, name bytea, position bigint, batch bytea NOT NULL,
    PRIMARY KEY (unit, route, name, position)
);
ALTER TABLE route_state ALTER batch SET STORAGE EXTERNAL;

CREATE TABLE sink_parts (
    unit integer, number bigint, sink bytea NOT NULL, state integer NOT NULL, paths bytea NOT NULL,
    first_offset bigint NOT NULL, end_offset bigint, PRIMARY KEY (unit, number)
);
CREATE INDEX sink_parts_by_state ON sink_parts (unit, state);
"""
_MIGRATIONS: Final = (_FORMAT_1,)
FORMAT_VERSION: Final = len(_MIGRATIONS)

_SEARCH_PATH: Final = """
SELECT set_config('search_path', 'headrace, ' || extnamespace::regnamespace::text, false)
FROM pg_extension WHERE extname = 'postgis'
"""


async def migrate(session: Session) -> None:
    """Bring the tables to our format, in one transaction. Of several that start at once, one does it."""
    if await _format(session) < FORMAT_VERSION:
        session.send("BEGIN")
        await session.ask("SELECT pg_advisory_xact_lock($1, $2)", (LOCK_CLASS, _MIGRATION_LOCK))
        if not (version := await _format(session)):
            await _create(session)
        await use_schema(session)
        for script in _MIGRATIONS[version:]:
            session.send(f"DO $script$ BEGIN {script} END $script$", prepare=False)
        session.send("UPDATE format SET version = $1", (FORMAT_VERSION,))
        await session.ask("COMMIT")


async def use_schema(session: Session) -> str:
    """Returns the search path that it set."""
    return str((await session.ask(_SEARCH_PATH))[0][0])


async def _format(session: Session) -> int:
    is_there = "SELECT 1 FROM pg_tables WHERE schemaname = 'headrace' AND tablename = 'format'"
    if not await session.ask(is_there):
        return 0
    version: int = (await session.ask("SELECT version FROM headrace.format"))[0][0]
    if version > FORMAT_VERSION:
        raise StoreError(
            f"the database has format {version}, and this Headrace reads formats up to {FORMAT_VERSION}; "
            "upgrade Headrace"
        )
    return version


async def _create(session: Session) -> None:
    try:
        await session.ask("CREATE EXTENSION IF NOT EXISTS postgis")
    except PostgresError as error:
        raise StoreError(
            f"{error}; install PostGIS, and as a superuser run CREATE EXTENSION postgis in this database"
        ) from None
    if not await session.ask("SELECT 1 FROM pg_namespace WHERE nspname = 'headrace'"):
        session.send("CREATE SCHEMA headrace")  # a role that was given the schema may not be allowed this
    session.send("CREATE TABLE headrace.format AS SELECT 0 AS version")
