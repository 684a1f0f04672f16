"""Gives the twins their history."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from headrace.storage.backend import Backend
from headrace.twins.config import TwinsConfig
from headrace.twins.history.budget import HeadBudget
from headrace.twins.history.maintenance import Maintenance
from headrace.twins.history.service import History
from headrace.twins.log.journal import TwinJournal


@asynccontextmanager
async def running(
    config: TwinsConfig, backend: Backend, journal: TwinJournal, budget: HeadBudget | None
) -> AsyncIterator[tuple[History, Maintenance]]:
    """The caller replays the journal, and then starts the maintenance."""
    store = backend.history()
    state = await store.read(lambda reader: reader.state(), math.inf)
    maintenance = Maintenance(store, journal, backend.gate, config.history.retention, state, budget)
    try:
        yield History(config.history, config.query_timeout_s, store, journal, maintenance), maintenance
    finally:
        await maintenance.stop()
