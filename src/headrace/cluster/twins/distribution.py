"""Distributes the twins of an unsharded store to the shards, once, before any shard starts.

Such a store is a single server's, an imported one, or a cluster's of format 1. Its journal, its documents and
its waiting notifications stay in the home shard.
"""

import asyncio
import logging
from functools import partial
from typing import Final

from headrace.core.errors import Unavailable
from headrace.server import twin_shard
from headrace.storage.errors import StoreError
from headrace.storage.postgres.backend import PostgresBackend
from headrace.storage.postgres.distribution import distribute_entities, is_distributed, mark_distributed
from headrace.storage.postgres.history import PostgresHistory
from headrace.storage.progress import Progress
from headrace.twins import sharding
from headrace.twins.config import TwinsConfig
from headrace.twins.history.distribution import HistoryDistribution
from headrace.twins.model.checksums import DamagedData
from headrace.twins.tenants import Tenants

_log = logging.getLogger(__name__)

_LOOK_EVERY_S: Final = 0.25


async def distribute(config: TwinsConfig, home: PostgresBackend, partitions: int) -> None:
    """The coordinator's part. Raises `StoreError`."""
    if await is_distributed(home.store, partitions):
        return
    _log.info("distributing the twins to %d partitions; it is safe to interrupt", partitions)
    shard_of = partial(sharding.shard_of, partitions=partitions)
    stores = [PostgresHistory(home.store, shard) for shard in range(partitions + 1)]
    try:
        await _flush_journal(config, home)
        await distribute_entities(home.store, shard_of, Progress("entities to their shards").report)
        await HistoryDistribution(stores, shard_of).run(Progress("history to its shards").report)
    except (Unavailable, DamagedData) as error:
        raise StoreError(f"the twins could not be distributed: {error}") from None
    await mark_distributed(home.store)
    _log.info("the twins are distributed")


async def until_distributed(store: PostgresBackend, partitions: int) -> None:
    """A partition's part. Raises `StoreError`."""
    if not await is_distributed(store.store, partitions):
        _log.info("routes/%d waits for a node with the role twins to distribute the twins", store.shard - 1)
        while not await is_distributed(store.store, partitions):
            await asyncio.sleep(_LOOK_EVERY_S)


async def _flush_journal(config: TwinsConfig, home: PostgresBackend) -> None:
    """Afterwards the rows and the blocks hold every change, and the journal is never replayed again."""
    documents = home.documents()
    async with twin_shard.opened(config, home, documents, Tenants(documents)) as shard:
        await shard.maintenance.edit(lambda rewriter: None)
