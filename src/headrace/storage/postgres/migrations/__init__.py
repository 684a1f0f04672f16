"""Makes the tables, and brings those of an earlier format to today's. Only this package knows the old ones.

The format number rises first, together with a list of the steps to come, so that no earlier release opens a
half-upgraded database. A step runs in a transaction, which also strikes it from the list. A long step may
send COMMIT and BEGIN on the way, and must then go on from there after a kill.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Final

from headrace.storage.errors import StoreError
from headrace.storage.postgres.migrations import format_1, history, shared_parts, twins
from headrace.storage.postgres.migrations.entity_indexes import drop_entity_indexes
from headrace.storage.postgres.migrations.notifications import share_notifications
from headrace.storage.postgres.migrations.shards import add_shard_numbers
from headrace.storage.postgres.schema import LOCK_CLASS, send_script, use_schema
from headrace.storage.postgres.session import PostgresSession
from headrace.storage.progress import Progress

FORMAT_VERSION: Final = 2

Step = Callable[[PostgresSession, Progress], Awaitable[None]]

# By the format that they lead to, and then by name, in the order in which they run.
_STEPS: Final[dict[int, dict[str, Step]]] = {
    2: {
        "indexes of entities": drop_entity_indexes,
        "history": history.move_into_blocks,  # it reads the journal as format 1 left it
        "entities": twins.add_checksums,
        "the journal of the twins": twins.upgrade_journal,
        "notifications": share_notifications,
        "shared message parts": shared_parts.add_tables,
        "shards": add_shard_numbers,
    },
}

_LOCK: Final = (LOCK_CLASS, -1)
_LOCK_RETRY_S: Final = 0.05
_OTHER_SERVERS: Final = """
SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND classid = $1::integer::oid AND pid <> pg_backend_pid()
AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""

_log = logging.getLogger(__name__)


async def migrate(session: PostgresSession) -> None:
    """Of several servers that start at once, one does it, and the others wait."""
    if await _format(session) == FORMAT_VERSION and not await _has_table(session, "pending_migrations"):
        return
    # Asking again and again, unlike waiting in the database, outlasts a migration of any length.
    while not (await session.ask("SELECT pg_try_advisory_lock($1, $2)", _LOCK))[0][0]:
        await asyncio.sleep(_LOCK_RETRY_S)
    if (version := await _format(session)) < FORMAT_VERSION:
        await _plan(session, version)
    if await _has_table(session, "pending_migrations"):
        await _take_steps(session, is_upgrade=version > 0)
    await session.ask("SELECT pg_advisory_unlock($1, $2)", _LOCK)


async def _plan(session: PostgresSession, version: int) -> None:
    if version and await session.ask(_OTHER_SERVERS, (LOCK_CLASS,)):
        raise StoreError("an earlier release is using the database; stop all its servers, and then upgrade")
    session.send("BEGIN")
    if not version:
        await _create(session)
    session.send("UPDATE headrace.format SET version = $1", (FORMAT_VERSION,))
    session.send(
        "CREATE TABLE IF NOT EXISTS headrace.pending_migrations (position serial, format integer, name text)"
    )
    for step in [(target, name) for target in _STEPS if target > version for name in _STEPS[target]]:
        session.send("INSERT INTO headrace.pending_migrations (format, name) VALUES ($1, $2)", step)
    await session.ask("COMMIT")


async def _take_steps(session: PostgresSession, is_upgrade: bool) -> None:
    await use_schema(session)
    if is_upgrade:
        _log.info("upgrading the database to format %d; it is safe to interrupt", FORMAT_VERSION)
        session.send("SET idle_in_transaction_session_timeout = 0")  # a step may compute for long
    for target, name in await session.ask("SELECT format, name FROM pending_migrations ORDER BY position"):
        session.send("BEGIN")
        await _STEPS[target][name](session, Progress(name))
        session.send("DELETE FROM pending_migrations WHERE format = $1 AND name = $2", (target, name))
        await session.ask("COMMIT")
    await session.ask("DROP TABLE pending_migrations")
    if is_upgrade:
        _log.info("the database has format %d", FORMAT_VERSION)


async def _has_table(session: PostgresSession, name: str) -> bool:
    is_there = "SELECT 1 FROM pg_tables WHERE schemaname = 'headrace' AND tablename = $1::text"
    return bool(await session.ask(is_there, (name,)))


async def _format(session: PostgresSession) -> int:
    if not await _has_table(session, "format"):
        return 0
    version: int = (await session.ask("SELECT version FROM headrace.format"))[0][0]
    if version > FORMAT_VERSION:
        raise StoreError(
            f"the database has format {version}, and this Headrace reads formats up to {FORMAT_VERSION}; "
            "upgrade Headrace"
        )
    return version


async def _create(session: PostgresSession) -> None:
    if not await session.ask("SELECT 1 FROM pg_namespace WHERE nspname = 'headrace'"):
        session.send("CREATE SCHEMA headrace")  # a role that was given the schema may not be allowed this
    session.send("CREATE TABLE headrace.format AS SELECT 0 AS version")
    await use_schema(session)
    send_script(session, format_1.TABLES)
