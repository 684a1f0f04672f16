"""Format 2 stores a large message once for all its queues. The pages of format 1 stay as they are."""

from typing import Final

from headrace.storage.postgres.schema import send_script
from headrace.storage.postgres.session import PostgresSession
from headrace.storage.progress import Progress

_TABLES: Final = """
ALTER TABLE broker_pages ADD COLUMN parts_size bigint NOT NULL DEFAULT 0;
CREATE TABLE broker_parts (unit integer, digest bytea, data bytea NOT NULL, PRIMARY KEY (unit, digest));
ALTER TABLE broker_parts ALTER data SET STORAGE EXTERNAL;
CREATE TABLE broker_part_uses (
    unit integer, log bigint, first bigint, digest bytea, PRIMARY KEY (unit, log, first, digest)
);
CREATE INDEX broker_part_uses_by_digest ON broker_part_uses (digest, unit) WHERE digest IS NOT NULL;
"""


async def add_tables(session: PostgresSession, _progress: Progress) -> None:
    send_script(session, _TABLES)
