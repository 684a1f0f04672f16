"""Fencing for a *unit*: a part of the database with one writer, such as a server or a partition.

The owner holds an advisory lock on the one connection through which it commits.

A new owner gets that lock only once the earlier owner's backend has ended, and a store never reconnects.
So nothing of the earlier owner can commit afterwards, however long it was frozen.
"""

from typing import Final

from headrace.storage.errors import StoreError, Superseded
from headrace.storage.postgres.pipeline import PostgresError
from headrace.storage.postgres.schema import LOCK_CLASS
from headrace.storage.postgres.session import PostgresSession

_DATABASE_LOCK: Final = 0  # a server alone holds it by itself, and a cluster's units share it
_LOCK_NOT_AVAILABLE: Final = "55P03"

_END_OWNER: Final = """
SELECT pg_terminate_backend(pid) FROM pg_locks
WHERE locktype = 'advisory' AND classid = $1 AND objid = $2 AND objsubid = 2 AND granted
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""


async def take_over(session: PostgresSession, name: str, epoch: int | None, cluster: str | None) -> int:
    """Returns the unit's number. Without an epoch, it takes the whole database, and only if that is idle."""
    session.send("BEGIN")
    await _lock_database(session, alone=epoch is None)
    session.send(
        "INSERT INTO units (name, epoch) SELECT $1, 0 WHERE NOT EXISTS (SELECT FROM units WHERE name = $1)"
        " ON CONFLICT DO NOTHING",
        (name,),
    )
    # The row's lock serialises takeovers, so that a lower epoch never ends a higher one's connection.
    [(unit, stored)] = await session.ask("SELECT unit, epoch FROM units WHERE name = $1 FOR UPDATE", (name,))
    if cluster is not None and await session.ask("SELECT 1 FROM units WHERE cluster <> $1", (cluster,)):
        raise StoreError(  # whose epochs and offsets would mean nothing here
            "the database belongs to another cluster than these NATS servers do; "
            "correct --nats, --postgres or cluster.name"
        )
    if epoch is None and await session.ask("SELECT 1 FROM twin_shards"):
        raise StoreError(
            "the database is a cluster's, with its twins in shards; add --nats, or choose another"
        )
    if epoch is not None:
        if epoch < stored:
            raise Superseded(
                f"{name} has been taken over at epoch {stored}, and this lease has epoch {epoch}"
            )
        session.send("UPDATE units SET epoch = $2, cluster = $3 WHERE unit = $1", (unit, epoch, cluster))
        session.send(_END_OWNER, (LOCK_CLASS, unit))
    session.send("SELECT pg_advisory_lock($1, $2)", (LOCK_CLASS, unit))
    await session.ask("COMMIT")
    return int(unit)


async def _lock_database(session: PostgresSession, alone: bool) -> None:
    session.send("SET LOCAL lock_timeout = '2s'")  # a server that was just killed takes a moment to go
    try:
        function = "pg_advisory_lock" if alone else "pg_advisory_lock_shared"
        await session.ask(f"SELECT {function}($1, $2)", (LOCK_CLASS, _DATABASE_LOCK))
    except PostgresError as error:
        if error.sqlstate != _LOCK_NOT_AVAILABLE:
            raise
        raise StoreError(
            "the database is in use by another server; stop that one, choose another database, "
            "or run both as a cluster with --nats"
        ) from None
    session.send("SET LOCAL lock_timeout = '20s'")
