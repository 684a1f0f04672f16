"""A notification of format 1 becomes a row of the shared log, with its subscription as the whole audience."""

import apsw

from headrace.storage.progress import Progress


def share_notifications(db: apsw.Connection, progress: Progress) -> None:
    if db.table_exists(None, "twin_notifications"):
        db.execute(
            """DROP INDEX IF EXISTS twin_notifications_order;
            ALTER TABLE twin_notifications RENAME subscription TO audience;
            ALTER TABLE twin_notifications ADD refusal TEXT NOT NULL DEFAULT ''"""
        )
