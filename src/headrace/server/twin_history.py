"""Gives the twins their journal, their history, the path for readings and the change streams."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from headrace.api.ngsi_ld import temporal
from headrace.api.ngsi_ld.common import Api
from headrace.server.change_streams import ChangeStreams
from headrace.server.parts import Parts
from headrace.twins.facade import Twins
from headrace.twins.history.recorder import Recorder
from headrace.twins.history.service import History
from headrace.twins.journal import Journal


@asynccontextmanager
async def running(parts: Parts, twins: Twins, api: Api) -> AsyncIterator[None]:
    config, store = twins.config, parts.store.history()
    journal = twins.journal = Journal(parts.store.twin_journal(), parts.gate, twins.entities.now)
    recorder = Recorder(
        store, journal, twins.entities, twins.tenants, parts.gate, config.history.retention, config.feed
    )
    await recorder.start()
    twins.readings = recorder.readings
    twins.temporal = twins.history = History(config, store, journal, recorder, parts.gate)
    twins.local.end_in_history = twins.history.writer.end_attribute
    ChangeStreams(journal, parts.broker, twins.tenants)
    temporal.add_routes(api)
    try:
        yield
    finally:
        await recorder.stop()
