"""Gives the twins their history."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from headrace.server.parts import Parts
from headrace.twins.documents import Documents
from headrace.twins.history.recorder import Recorder
from headrace.twins.history.service import History
from headrace.twins.log.journal import Journal
from headrace.twins.write.apply import HistoryHead


@asynccontextmanager
async def running(
    parts: Parts, journal: Journal, documents: Documents
) -> AsyncIterator[tuple[History, HistoryHead]]:
    config, store = parts.config.twins, parts.store.history()
    recorder = Recorder(store, journal, documents, parts.gate, config.history.retention)
    await recorder.start()
    try:
        yield History(config, store, journal, recorder, parts.gate), recorder
    finally:
        await recorder.stop()
