"""Format 2 stores no indexes of types, values or places: queries read columns that are kept in memory."""

from headrace.storage.postgres.session import PostgresSession
from headrace.storage.progress import Progress


async def drop_entity_indexes(session: PostgresSession, _progress: Progress) -> None:
    await session.ask("DROP TABLE IF EXISTS twin_keys, twin_types, twin_places, twin_census")
