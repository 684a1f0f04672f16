"""Format 2 gives each row of the twins the number of its shard. What was there is shard 0's."""

from typing import Final

from headrace.storage.postgres.schema import send_script
from headrace.storage.postgres.session import PostgresSession
from headrace.storage.progress import Progress

# The entities' primary key starts with their number, so that no plan takes it for a read of a namespace.
_CHANGES: Final = """
ALTER TABLE twin_entities ADD shard integer NOT NULL DEFAULT 0,
    DROP CONSTRAINT twin_entities_pkey, ADD PRIMARY KEY (entity, shard);
DROP INDEX twin_entities_by_namespace, twin_entities_by_due;
CREATE INDEX twin_entities_by_namespace ON twin_entities (shard, namespace_key, entity)
    WHERE namespace_key IS NOT NULL;
CREATE INDEX twin_entities_by_due ON twin_entities (shard, due) WHERE due IS NOT NULL;
ALTER TABLE twin_journal ADD shard integer NOT NULL DEFAULT 0,
    DROP CONSTRAINT twin_journal_pkey, ADD PRIMARY KEY (shard, next);
ALTER TABLE twin_journal_mark DROP CONSTRAINT twin_journal_mark_id_check;
ALTER TABLE twin_journal_mark RENAME id TO shard;
ALTER TABLE twin_documents ADD shard integer NOT NULL DEFAULT 0,
    DROP CONSTRAINT twin_documents_pkey, ADD PRIMARY KEY (shard, kind, key);
ALTER TABLE twin_notifications ADD shard integer NOT NULL DEFAULT 0,
    DROP CONSTRAINT twin_notifications_pkey, ADD PRIMARY KEY (shard, position);
CREATE TABLE twin_shards (
    id integer PRIMARY KEY CHECK (id = 0), partitions integer NOT NULL, is_distributed boolean NOT NULL
);
"""


async def add_shard_numbers(session: PostgresSession, progress: Progress) -> None:
    send_script(session, _CHANGES)
