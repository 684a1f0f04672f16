"""Gives the twins their history."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from headrace.server.parts import Parts
from headrace.twins.history.maintenance import Maintenance
from headrace.twins.history.service import History
from headrace.twins.log.journal import TwinJournal


@asynccontextmanager
async def running(parts: Parts, journal: TwinJournal) -> AsyncIterator[tuple[History, Maintenance]]:
    """The caller replays the journal, and then starts the maintenance."""
    config, store = parts.config.twins, parts.store.history()
    state = await store.read(lambda reader: reader.state(), math.inf)
    maintenance = Maintenance(store, journal, parts.gate, config.history.retention, state)
    try:
        yield History(config.history, config.query_timeout_s, store, journal, maintenance), maintenance
    finally:
        await maintenance.stop()
