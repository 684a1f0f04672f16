"""History on the real store, against a list of what was written."""

import asyncio
import random
from contextlib import asynccontextmanager

import msgspec
import pytest

from headrace.access.principal import Principal
from headrace.core.waiting import on_disk
from headrace.twins.calls import Call
from headrace.twins.config import TwinsConfig
from headrace.twins.entity_query import EntityQuery
from headrace.twins.errors import ResourceNotFound
from headrace.twins.history import writes
from headrace.twins.history.answers import Shape
from headrace.twins.history.chunks import Chunk
from headrace.twins.history.documents import expand_temporal
from headrace.twins.history.recorder import Recorder
from headrace.twins.history.service import History
from headrace.twins.history.window import parse_temporal_query
from headrace.twins.jsonld.context import CORE
from headrace.twins.log import feed
from headrace.twins.log.batches import DELETE_TEMPORAL
from headrace.twins.projection import Projection
from headrace.twins.rendering import View
from headrace.twins.times import format_instant
from tests.support.entity_twins import stored_entities
from tests.support.tenant import PUMP, prop

CALL = Call("default", CORE, Principal(""))
FLOW = CORE.expand("flow")
DAY_MS = 86_400_000


def at(second):
    return format_instant((1_700_000_000 + second) * 1_000_000)


class Recorded:
    def __init__(self, stored, settings):
        config, store, gate = msgspec.convert(settings, TwinsConfig), stored.backend, stored.backend.gate
        self.stored, chunks = stored, store.history()
        self.journal, self.config = stored.journal, config
        self.recorder = Recorder(chunks, self.journal, stored.documents, gate, config.history.retention)
        stored.applier.history = self.recorder
        self.history = History(config, chunks, self.journal, self.recorder, gate)

    async def add(self, samples, entity_id=PUMP):
        flow = [prop(value, observedAt=at(second)) for second, value in samples]
        fragment = expand_temporal({"id": entity_id, "type": "Pump", "flow": flow}, CORE)
        await self.history.write(CALL, writes.TemporalWrite(writes.UPSERT, entity_id, fragment))

    async def read(self, entity_id=PUMP, **params):
        shape = Shape(View(CORE), Projection())
        answer = await self.history.retrieve(CALL, entity_id, parse_temporal_query(params), shape)
        return answer.documents[0].get("flow", [])

    async def values(self, entity_id=PUMP, **params):
        return [instance["value"] for instance in await self.read(entity_id, **params)]

    async def tidy(self):
        """What the recorder's timer does, until nothing is left to do."""
        await on_disk(self.stored.store.gate)
        self.recorder._tick()
        self.stored.upkeep._tick()
        while self.recorder._working or self.stored.upkeep._is_working:
            await asyncio.sleep(0)

    def rows(self, table):
        return self.stored.store.read(f"SELECT count(*) FROM {table}")[0][0]


@asynccontextmanager
async def recorded(place, **settings):
    """It ends as a crash does: with all committed, and nothing folded for the occasion."""
    async with stored_entities(place, start=False) as stored:
        twins = Recorded(stored, settings)
        await twins.recorder.start()
        await stored.start(twins.config.feed)
        try:
            yield twins
        finally:
            twins.recorder._stopped = True


@pytest.mark.parametrize("seed", range(4))
async def test_history_agrees_with_a_list_through_edits_and_crashes(store_place, seed):
    chance, expected, numbers = random.Random(seed), [], iter(range(10**9))

    async def change(twins):
        roll = chance.random()
        if roll < 0.7 or len(expected) < 2:
            samples = [(chance.randrange(500), next(numbers)) for _ in range(chance.choice([1, 1, 5, 700]))]
            seconds = {second for second, _ in samples}
            expected[:] = [sample for sample in expected if sample[0] not in seconds] + samples
            await twins.add(samples)
        elif roll < 0.95:
            gone = chance.choice(await twins.read())
            expected[:] = [sample for sample in expected if sample[1] != gone["value"]]
            write = writes.TemporalWrite(
                writes.DELETE_INSTANCE, PUMP, attribute=FLOW, instance_id=gone["instanceId"]
            )
            await twins.history.write(CALL, write)
        else:
            await twins.history.write(CALL, writes.TemporalWrite(DELETE_TEMPORAL, PUMP))
            expected[:] = [(0, next(numbers))]
            await twins.add(expected)

    for _ in range(8):
        async with recorded(store_place) as twins:
            if expected:
                ordered, start, count = sorted(expected), chance.randrange(500), chance.choice([1, 30])
                assert await twins.values() == [value for _, value in ordered]
                inside = [value for second, value in ordered if start <= second < start + 99]
                window = {"timerel": "between", "timeAt": at(start), "endTimeAt": at(start + 99)}
                assert await twins.values(**window) == inside
                assert await twins.values(lastN=count, **window) == inside[-count:]
            for _ in range(chance.randrange(1, 9)):
                await change(twins)
                if chance.random() < 0.3:
                    await twins.tidy()


@pytest.mark.parametrize("seed", range(3))
async def test_instances_that_are_folded_one_by_one_keep_their_ids_and_take_few_chunks(store_place, seed):
    chance, known = random.Random(seed), []
    seconds = chance.sample(range(1000), 300)
    async with recorded(store_place) as twins:
        for number, second in enumerate(seconds):
            unit = {"unitCode": "A"} if chance.random() < 0.02 else {}
            document = {"id": PUMP, "type": "Pump", "flow": prop(number, observedAt=at(second), **unit)}
            await twins.stored.write("appendAttrs" if number else "createEntity", document)
            if chance.random() < 0.7:
                twins.recorder.backlog.fold(("default", PUMP))
            if chance.random() < 0.1:
                instances = await twins.read()
                assert [each for each in known if each not in instances] == []
                assert [each["value"] for each in instances] == sorted(
                    range(number + 1), key=seconds.__getitem__
                )
                window = {"timerel": "between", "timeAt": at(second), "endTimeAt": at(second + 1)}
                query, shape = EntityQuery(), Shape(View(CORE), Projection())
                [found] = (
                    await twins.history.query(CALL, query, parse_temporal_query(window), shape)
                ).documents
                assert found["flow"][0]["value"] == number
                known = instances
        newest = max(await twins.read(), key=lambda instance: instance["value"])
        deletion = writes.TemporalWrite(
            writes.DELETE_INSTANCE, PUMP, attribute=FLOW, instance_id=newest["instanceId"]
        )
        await twins.history.write(CALL, deletion)
        assert sorted(await twins.values()) == list(range(299))
        assert twins.rows("history_chunks") <= 3


async def test_retention_reaches_the_last_instances_of_an_idle_series(store_place):
    async with recorded(store_place, history={"retention": "10d"}) as twins:
        await twins.stored.write("createEntity", {"id": PUMP, "type": "Pump", "flow": "first"})
        for days, name, value in ((0, "flow", "secret"), (6, "level", 1), (12, "level", 2)):
            twins.stored.clock.shift_ms = days * DAY_MS
            twins.recorder.backlog.fold(("default", PUMP))
            await twins.stored.write("appendAttrs", {"id": PUMP, name: value})
            twins.recorder.backlog.fold(("default", PUMP))
        for _ in range(2):
            await twins.tidy()
        read = twins.stored.store.read
        stored = read("SELECT evolution FROM history_entities") + read("SELECT data FROM history_chunks")
        assert stored
        assert not any(b"secret" in data for (data,) in stored)


async def test_retention_hides_at_once_and_then_frees_the_rows(store_place):
    async with recorded(store_place, history={"retention": "10d"}) as twins:
        await twins.add([(0, "old")], "urn:x:idle")
        await twins.stored.write("createEntity", {"id": PUMP, "type": "Pump", "flow": "old"})
        for days, value in ((6, "recent"), (12, "new")):
            await twins.tidy()
            twins.stored.clock.shift_ms = days * DAY_MS
            await twins.tidy()
            await twins.stored.write("updateEntity", {"id": PUMP, "flow": value})
        assert await twins.values() == ["recent", "new"]
        with pytest.raises(ResourceNotFound):
            await twins.read("urn:x:idle")
        assert (twins.rows("history_entities"), twins.rows("history_chunks")) == (1, 2)
        twins.stored.clock.shift_ms = 17 * DAY_MS
        assert await twins.values() == ["new"]
        assert twins.rows("history_chunks") == 2
        twins.stored.clock.shift_ms = 30 * DAY_MS
        await twins.tidy()
        assert (twins.rows("history_entities"), twins.rows("history_chunks")) == (0, 0)
        assert twins.stored.entities.get("default", PUMP)["attrs"][FLOW][0]["value"] == "new"


async def test_retention_counts_from_the_recording_not_the_observation(store_place):
    async with recorded(store_place, history={"retention": "1d"}) as twins:
        await twins.add([(-(10**9), "from 1992")])
        await twins.tidy()
        assert await twins.values() == ["from 1992"]


@pytest.mark.parametrize(("limit", "days"), [({"retention": "1d"}, 2), ({"bytesMax": 1000}, 0.01)], ids=str)
async def test_the_change_streams_are_trimmed_but_history_is_not(store_place, limit, days):
    async with recorded(store_place, feed=limit) as twins:
        for number in range(40):
            await twins.add([(number, number)])
            await twins.tidy()
        twins.stored.clock.shift_ms = int(days * DAY_MS)
        await twins.add([(40, 40)])
        await twins.tidy()
        events, _ = feed.read(twins.journal, "default", "TEMPORALENTITY", 0)
        assert len(events) < 10
        assert [event.offset for event in events] == list(range(41 - len(events), 41))
    async with recorded(store_place, feed=limit) as twins:
        assert await twins.values() == list(range(41))
        assert twins.journal.next_offset == 41


async def test_a_query_loads_nothing_of_the_entities_that_miss_its_window(store_place, monkeypatch):
    async with recorded(store_place) as twins:
        for number in range(100):
            await twins.stored.write("createEntity", {"id": f"urn:x:{number}", "type": "Pump", "flow": 1})
        await twins.stored.write("deleteEntity", {"id": "urn:x:7"})
        await twins.add([(5, "observed")], "urn:x:99")

        async def found(**params):
            window, shape = parse_temporal_query(params), Shape(View(CORE), Projection())
            answer = await twins.history.query(CALL, EntityQuery(limit=200), window, shape)
            return [document["id"] for document in answer.documents]

        since = {"timerel": "after", "timeAt": at(5)}
        assert len(await found(**since, timeproperty="createdAt")) == 100
        loaded, load = [], Chunk.load
        monkeypatch.setattr(Chunk, "load", lambda chunk, data: loaded.append(load(chunk, data)))
        assert await found(**since) == ["urn:x:99"]
        assert await found(**since, timeproperty="deletedAt") == ["urn:x:7"]
        assert await found(timerel="before", timeAt=at(5)) == []
        assert len(loaded) < 10
