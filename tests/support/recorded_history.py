"""Twins with their history in the test's own process, where the test says when history is tidied."""

import asyncio
import math
from contextlib import asynccontextmanager

import msgspec

from headrace.access.principal import Principal
from headrace.core.reading import Reading
from headrace.core.waiting import on_disk
from headrace.twins.calls import Call
from headrace.twins.config import TwinsConfig
from headrace.twins.history import writes
from headrace.twins.history.answers import AnswerOptions
from headrace.twins.history.documents import expand_temporal
from headrace.twins.history.maintenance import Maintenance
from headrace.twins.history.service import History
from headrace.twins.history.window import parse_temporal_query
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.model.projection import Projection
from headrace.twins.model.rendering import Rendering
from headrace.twins.model.times import format_instant
from tests.support.entity_twins import stored_entities
from tests.support.tenant import PUMP, prop

CALL = Call("default", CORE, Principal(""))
START_S = 1_700_000_000


def at(second):
    return format_instant((START_S + second) * 1_000_000)


class Recorded:
    def __init__(self, stored, config, store, state):
        self.stored, self.journal, self.store = stored, stored.journal, store
        self.maintenance = Maintenance(
            store, self.journal, stored.backend.gate, config.history.retention, state
        )
        stored.applier.history = self.maintenance
        stored.applier._add_to_history = self.maintenance.add
        self.history = History(config.history, config.query_timeout_s, store, self.journal, self.maintenance)

    async def add(self, samples, entity_id=PUMP):
        flow = [prop(value, observedAt=at(second)) for second, value in samples]
        fragment = expand_temporal({"id": entity_id, "type": "Pump", "flow": flow}, CORE)
        await self.history.write(CALL, writes.TemporalWrite(writes.UPSERT, entity_id, fragment))

    async def take(self, entity_id, signal, samples, replaces=False):
        """Readings, as a route gives them. Each sample is a second, a value and a quality."""
        await self.stored.entities.load("default", [entity_id])
        for second, value, quality in samples:
            reading = Reading(signal, value, (START_S + second) * 1_000_000, quality)
            reading.replaces = replaces
            self.stored.readings.write("default", entity_id, "Pump", [reading])

    async def document(self, entity_id=PUMP, **params):
        shape = AnswerOptions(Rendering(CORE, sys_attrs=True), Projection())
        return (await self.history.retrieve(CALL, entity_id, parse_temporal_query(params), shape)).documents[
            0
        ]

    async def values(self, entity_id=PUMP, **params):
        return [instance["value"] for instance in (await self.document(entity_id, **params)).get("flow", [])]

    async def flush(self):
        await self.maintenance.edit(lambda rewriter: None)

    async def run_due_steps(self, is_quiet=True):
        """What the timers do, until nothing is left to do."""
        await on_disk(self.stored.store.gate)
        await self.maintenance.run_due_steps(is_quiet)
        await self.maintenance.run_due_steps(is_quiet)
        self.stored.journal_maintenance._tick()
        while self.stored.journal_maintenance._is_working:
            await asyncio.sleep(0)

    def select(self, sql):
        return self.stored.store.read(sql)

    def rows(self, table):
        return self.select(f"SELECT count(*) FROM {table}")[0][0]


@asynccontextmanager
async def recorded(place, **settings):
    """It ends as a crash does: with all committed, and nothing flushed for the occasion."""
    async with stored_entities(place, start=False) as stored:
        config, store = msgspec.convert(settings, TwinsConfig), stored.backend.history()
        twins = Recorded(stored, config, store, await store.read(lambda reader: reader.state(), math.inf))
        await stored.start(config.feed)
        yield twins
