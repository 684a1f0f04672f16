"""Brings an embedded store of an earlier format to today's. Only this package knows earlier formats.

The format number rises first, together with a list of the steps to come, so that no earlier release opens a
half-upgraded store. A step runs in a transaction, which also strikes it from the list. A long step may
`COMMIT; BEGIN` on the way, and must then go on from there after a kill. Any table may be missing.
"""

import logging
from collections.abc import Callable
from typing import Any, Final

import apsw

from headrace.storage.progress import Progress
from headrace.storage.sqlite.migrations import history, twins
from headrace.storage.sqlite.migrations.entity_indexes import drop_entity_indexes
from headrace.storage.sqlite.migrations.notifications import share_notifications

FORMAT_VERSION: Final = 2

Step = Callable[[apsw.Connection, Progress], None]

# By the format that they lead to, and then by name, in the order in which they run.
_STEPS: Final[dict[int, dict[str, Step]]] = {
    2: {
        "indexes of entities": drop_entity_indexes,
        "history": history.move_into_blocks,  # it reads the journal as format 1 left it
        "entities": twins.add_checksums,
        "the journal of the twins": twins.upgrade_journal,
        "notifications": share_notifications,
    },
}

_log = logging.getLogger(__name__)


def migrate(db: apsw.Connection) -> None:
    if (version := db.pragma("user_version")) < FORMAT_VERSION:
        _plan(db, version)
    if not db.table_exists(None, "pending_migrations"):
        return
    pending: list[Any] = db.execute("SELECT format, name FROM pending_migrations ORDER BY rowid").fetchall()
    _log.info("upgrading the store to format %d; it is safe to interrupt", FORMAT_VERSION)
    for target, name in pending:
        db.execute("BEGIN IMMEDIATE")
        _STEPS[target][name](db, Progress(name))
        db.execute("DELETE FROM pending_migrations WHERE (format, name) = (?, ?); COMMIT", (target, name))
        db.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)
    db.execute("DROP TABLE pending_migrations")
    _log.info("the store has format %d", FORMAT_VERSION)


def is_current(db: apsw.Connection) -> bool:
    return db.pragma("user_version") == FORMAT_VERSION and not db.table_exists(None, "pending_migrations")


def _plan(db: apsw.Connection, version: int) -> None:
    with db:
        db.pragma("user_version", FORMAT_VERSION)
        if version:  # a new store has nothing to upgrade
            steps = [(target, name) for target in _STEPS if target > version for name in _STEPS[target]]
            db.execute("CREATE TABLE IF NOT EXISTS pending_migrations (format INTEGER, name TEXT)")
            db.executemany("INSERT INTO pending_migrations VALUES (?, ?)", steps)
