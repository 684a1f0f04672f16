"""Starts one shard of the twins: a single server's only one, or any of a cluster's."""

import asyncio
import math
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager

from headrace.storage.backend import Backend
from headrace.twins.config import TwinsConfig
from headrace.twins.documents import Documents
from headrace.twins.history.budget import HeadBudget
from headrace.twins.history.maintenance import Maintenance
from headrace.twins.history.rolled_up import RolledUpCheck
from headrace.twins.history.window import FAR_PAST
from headrace.twins.log.journal import TwinJournal
from headrace.twins.query.search import QueryRunner
from headrace.twins.shard import Shard
from headrace.twins.state.cache import EntityCache
from headrace.twins.tenants import Tenants
from headrace.twins.write.apply import Applier
from headrace.twins.write.journal_maintenance import JournalMaintenance


@asynccontextmanager
async def opened(
    config: TwinsConfig,
    store: Backend,
    documents: Documents,
    tenants: Tenants,
    runner: QueryRunner | None = None,
    head_budget: HeadBudget | None = None,
) -> AsyncIterator[Shard]:
    """Opens a shard. Its journal is replayed on entry, and its cache and history are flushed on exit."""
    gate = store.gate
    journal = TwinJournal(store.twin_journal(), gate)
    journal.readers.floor = 0  # until the change streams' readers have said what they need
    history_store = store.history()
    state = await history_store.read(lambda reader: reader.state(), math.inf)
    head = Maintenance(history_store, journal, gate, config.history.retention, state, head_budget)
    async with AsyncExitStack() as stack:
        stack.push_async_callback(head.stop)
        has_tiers = any(rule.tiers for rule in config.history.rules) or head.rolled_up_before > FAR_PAST
        check = RolledUpCheck(head).check if has_tiers else None
        applier = Applier(EntityCache(store.entities(), gate), journal, head, tenants, gate, check)
        journal_maintenance = JournalMaintenance(applier, gate, config.feed)
        await journal_maintenance.start()
        stack.push_async_callback(journal_maintenance.stop)
        head.start()
        yield Shard(config, gate, applier, history_store, head, documents, runner)


@contextmanager
def ageing(shard: Shard) -> Iterator[None]:
    """Runs expiry and retention. They change entities, so the shard's listeners must be in place."""
    tasks = [*map(asyncio.create_task, (shard.entities.keep_expiring(), shard.retention.keep_applying()))]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
