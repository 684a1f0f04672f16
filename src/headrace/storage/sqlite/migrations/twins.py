"""Format 2 gives each entity's row a checksum, and makes each batch of the twins' journal stand alone."""

from typing import Any, Final

import apsw

from headrace.storage.format_1_journal import upgraded
from headrace.storage.progress import Progress
from headrace.twins.log.batches import ChangeBatch
from headrace.twins.state.store import EntityRow

_BYTES_PER_COMMIT: Final = 32 << 20


def add_checksums(db: apsw.Connection, progress: Progress) -> None:
    if not db.table_exists(None, "twin_entities"):
        return
    if not db.execute("SELECT 1 FROM pragma_table_info('twin_entities') WHERE name = 'checksum'").get:
        db.execute("ALTER TABLE twin_entities ADD COLUMN ranks BLOB NOT NULL DEFAULT x''")
        db.execute("ALTER TABLE twin_entities ADD COLUMN checksum INTEGER")
    last, number, size = db.execute("SELECT coalesce(max(entity), 0) FROM twin_entities").get, 0, 0
    unchecked = """SELECT entity, namespace, id, ranks, body FROM twin_entities
        WHERE entity > ? AND checksum IS NULL ORDER BY entity LIMIT 64"""
    while found := db.execute(unchecked, (number,)).fetchall():
        rows = [EntityRow(*members) for members in found]  # type: ignore[arg-type]
        sums = [(row.checksum(), row.number) for row in rows]
        db.executemany("UPDATE twin_entities SET checksum = ? WHERE entity = ?", sums)
        number, size = rows[-1].number, size + sum(len(row.body) for row in rows)
        if size > _BYTES_PER_COMMIT:
            db.execute("COMMIT; BEGIN IMMEDIATE")
            size = 0
        progress.report(number, last)


def upgrade_journal(db: apsw.Connection, progress: Progress) -> None:
    """In one transaction, since retention bounds its size."""
    if not db.table_exists(None, "twin_journal"):
        return

    def source_of(number: int) -> bytes:
        return bytes(db.execute("SELECT source FROM twin_journal_sources WHERE number = ?", (number,)).get)

    ends: list[Any] = db.execute("SELECT next FROM twin_journal ORDER BY next").fetchall()
    position = None
    for done, end in enumerate(ends):
        stored = db.execute(
            "SELECT first, next, at, position, data FROM twin_journal WHERE next = ?", end
        ).get
        batch = upgraded(ChangeBatch(*stored), position, source_of)
        position = batch.total_bytes
        db.execute(
            "UPDATE twin_journal SET position = ?, data = ? WHERE next = ?", (position, batch.data, *end)
        )
        progress.report(done, len(ends))
    db.execute("DROP TABLE twin_journal_sources")
    db.execute("ALTER TABLE twin_journal_mark RENAME COLUMN folded_before TO flushed_before")
