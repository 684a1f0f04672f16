"""Records whether a database's twins are distributed to a cluster's shards, and moves entities there."""

from collections.abc import Callable
from typing import Final

from headrace.core.waiting import on_disk
from headrace.storage.errors import StoreError
from headrace.storage.postgres.store import PostgresStore
from headrace.storage.postgres.values import decoded

# Where there are no twins yet, there is nothing to wait for.
_BEGIN: Final = """INSERT INTO twin_shards SELECT 0, $1, NOT (
    EXISTS (SELECT FROM twin_entities) OR EXISTS (SELECT FROM history_entities)
    OR EXISTS (SELECT FROM twin_journal)
) ON CONFLICT DO NOTHING"""
_UNMOVED: Final = """SELECT entity, namespace, id FROM twin_entities
    WHERE entity > $1 AND shard = 0 ORDER BY entity LIMIT 2000"""
_MOVE: Final = "UPDATE twin_entities SET shard = $1 WHERE entity = ANY ($2) AND shard = 0"


async def is_distributed(store: PostgresStore, partitions: int) -> bool:
    """The first call fixes the database's number of partitions. Raises `StoreError` if it differs."""
    sql = "SELECT partitions, is_distributed FROM twin_shards WHERE id = 0"
    while not (rows := await store.ask(sql)):
        await store.ask(_BEGIN, (partitions,))
    [(stored, is_done)] = rows
    if stored != partitions:
        raise StoreError(
            f"the database has its twins in {stored} partitions, and this cluster has {partitions}"
        )
    return bool(is_done)


async def mark_distributed(store: PostgresStore) -> None:
    store.write("UPDATE twin_shards SET is_distributed = true WHERE id = 0")
    await on_disk(store.gate)


async def distribute_entities(
    store: PostgresStore, shard_of: Callable[[str, str], int], report: Callable[[int, int], None]
) -> None:
    """Moves the entities, which keep their numbers and so their order. After a kill it moves the rest."""
    [(last,)] = await store.ask("SELECT coalesce(max(entity), 0) FROM twin_entities")
    number = 0
    while rows := await store.ask(_UNMOVED, (number,)):
        by_shard: dict[int, list[int]] = {}
        for number, namespace, entity_id in rows:
            by_shard.setdefault(shard_of(decoded(namespace), decoded(entity_id)), []).append(number)
        by_shard.pop(0, None)
        store.write_many(_MOVE, by_shard.items())
        await on_disk(store.gate)
        report(number, last)
