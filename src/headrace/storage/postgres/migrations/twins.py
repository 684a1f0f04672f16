"""Format 2 gives each entity's row a checksum, and makes each batch of the twins' journal stand alone."""

from typing import Final

from headrace.storage.format_1_journal import source_numbers, upgraded
from headrace.storage.postgres.schema import send_script
from headrace.storage.postgres.session import PostgresSession
from headrace.storage.postgres.values import decoded
from headrace.storage.progress import Progress
from headrace.twins.log.batches import ChangeBatch
from headrace.twins.state.store import EntityRow

_COLUMNS: Final = """
ALTER TABLE twin_entities ADD COLUMN IF NOT EXISTS ranks bytea NOT NULL DEFAULT '',
    ADD COLUMN IF NOT EXISTS checksum bigint;
"""
_UNCHECKED: Final = """SELECT entity, namespace, id, body FROM twin_entities
    WHERE entity > $1 AND checksum IS NULL ORDER BY entity LIMIT 256"""
_BATCHES: Final = "SELECT * FROM twin_journal WHERE next > $1 ORDER BY next LIMIT 64"
_SOURCES: Final = """SELECT found.* FROM unnest($1::bigint[]) AS wanted,
    LATERAL (SELECT number, source FROM twin_journal_sources WHERE number = wanted LIMIT 1) AS found"""
_WITHOUT_SOURCES: Final = """
DROP TABLE twin_journal_sources;
ALTER TABLE twin_journal_mark RENAME COLUMN folded_before TO flushed_before;
"""


async def add_checksums(session: PostgresSession, progress: Progress) -> None:
    send_script(session, _COLUMNS)
    [(last,)] = await session.ask("SELECT coalesce(max(entity), 0) FROM twin_entities")
    number = 0
    while found := await session.ask(_UNCHECKED, (number,)):
        for number, namespace, entity_id, body in found:
            checksum = EntityRow(number, decoded(namespace), decoded(entity_id), b"", body).checksum()
            session.send("UPDATE twin_entities SET checksum = $2 WHERE entity = $1", (number, checksum))
        session.send("COMMIT")
        session.send("BEGIN")
        progress.report(number, last)


async def upgrade_journal(session: PostgresSession, progress: Progress) -> None:
    """In one transaction, since retention bounds its size."""
    [(first, last)] = await session.ask("SELECT min(first), max(next) FROM twin_journal")
    position, end = None, 0
    while batches := [ChangeBatch(*row) for row in await session.ask(_BATCHES, (end,))]:
        numbers = list({number for batch in batches for number in source_numbers(batch.data)})
        sources = dict(await session.ask(_SOURCES, (numbers,))) if numbers else {}
        for batch in batches:
            _, end, _, position, data = upgraded(batch, position, sources.__getitem__)
            update = "UPDATE twin_journal SET position = $2, data = $3 WHERE next = $1"
            session.send(update, (end, position, data))
        progress.report(end - first, last - first)
    send_script(session, _WITHOUT_SOURCES)
