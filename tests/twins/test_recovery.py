"""The cache, the journal and its replay on the real stores, with so little room that all of it is used."""

import asyncio
import random
from contextlib import suppress

import msgspec
import pytest

from headrace.core.reading import Reading
from headrace.core.waiting import on_disk
from headrace.twins.model.errors import NgsiError
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.state.packing import unpack
from headrace.twins.write.signals import rank_of
from tests.support.entity_twins import stored_entities
from tests.support.postgres import new_database
from tests.support.tenant import NULL, rel

IDS = [f"urn:x:{number}" for number in range(8)]
NAMES = ["a", "b", "c"]
VALUES = [1, 1.0, True, 2.5, "text", 10**30, {"k": [1]}]
OPERATIONS = ["createEntity"] * 3 + ["appendAttrs"] * 6 + ["mergeEntity", "replaceEntity", "deleteEntity"]
TIGHT = {"rows_bytes_max": 2500, "decoded_bytes_max": 3000}


def random_document(chance, entity_id):
    def instance():
        extras = [{}, {}, {"unitCode": "A"}, {"observedAt": "2024-05-01T12:00:00.50Z"}, {"sub": 1}]
        written = {"value": chance.choice(VALUES)} | chance.choice([*extras, {"datasetId": "urn:x:d"}])
        return chance.choice([written] * 8 + [rel("urn:x:0"), NULL])

    members = chance.choice([{}] * 8 + [{"scope": "/a"}, {"type": "Other"}])
    attributes = {name: instance() for name in chance.sample(NAMES, chance.randrange(4))}
    return {"id": entity_id, "type": "Pump"} | members | attributes


def random_reading(chance, now_us):
    observed = now_us + chance.choice([-(10**9), -1000, 0, 2000, 10**12])
    value = chance.choice([*VALUES, None])
    reading = Reading(chance.choice(NAMES), value, observed, chance.choice([None, "GOOD", "BAD"]))
    reading.dataset_id = chance.choice(["", "", "urn:x:d"])
    reading.arrived_us = now_us - chance.choice([0, 10**8])
    reading.history_only, reading.current_only = chance.random() < 0.1, chance.random() < 0.1
    return reading


def exactly(entity):
    """As text, in which 1, 1.0 and true differ. The order of an attribute's instances means nothing."""
    if entity is not None:
        attributes = entity["attrs"].items()
        entity = entity | {"attrs": {n: {i.get("datasetId", ""): i for i in each} for n, each in attributes}}
    return msgspec.json.encode(entity, order="sorted")


def state_of(cached):
    """The entity, and what keeps a late reading from each of its instances."""
    entity, decoded = cached.entity(None), cached.decode()
    items = [item for name in (entity or {}).get("attrs", ()) for item in decoded.instances(name)]
    return exactly(entity), {(item.name, item.dataset_id): rank_of(item) for item in items}


@pytest.mark.parametrize("seed", range(4))
async def test_every_entity_is_as_its_last_change_left_it_through_evictions_and_crashes(store_place, seed):
    chance, expected, replayed = random.Random(seed), {}, 0
    for _ in range(12):
        async with stored_entities(store_place, **chance.choice([TIGHT, {}])) as stored:
            cache, journal = stored.cache, stored.journal
            replayed += journal.next_offset - journal.flushed_before
            stored.entities.listeners.append(
                lambda change: expected.update({change.id: state_of(change.source)})
            )
            for step in range(chance.choice([1, 20, 120])):
                entity_id, roll = chance.choice(IDS), chance.random()
                if step == 0 or roll < 0.05:
                    scanned = {row[1]: row[2] async for page in cache.scan("default") for row in page}
                    for each, state in expected.items():
                        assert exactly(unpack(scanned[each]) if each in scanned else None) == state[0]
                        assert state_of(cache.entry("default", each)) == state
                elif roll < 0.5:
                    with suppress(NgsiError):
                        await stored.write(chance.choice(OPERATIONS), random_document(chance, entity_id))
                elif roll < 0.9:
                    now_us = stored.clock.now_ms() * 1000
                    readings = [random_reading(chance, now_us) for _ in range(chance.choice([1, 1, 4]))]
                    stored.readings.write("default", entity_id, "Pump", readings)
                elif roll < 0.92:
                    stored.journal_maintenance.flusher.step()
                else:
                    await on_disk(stored.backend.gate)
    assert replayed > 50


async def test_a_change_shows_the_entity_as_it_was_and_as_it_is(tmp_path):
    chance, known, faults = random.Random(0), {}, []

    def compare(change):
        some = [CORE.expand("a")]
        before, after = change.before(None), change.after(None)
        parts = [whole and whole["attrs"].get(some[0]) for whole in (before, after)]
        if exactly(before) != known.get(change.id, b"null") or parts != [
            part and part["attrs"].get(some[0]) for part in (change.before(some), change.after(some))
        ]:
            faults.append((change.operation, before, known.get(change.id)))
        known[change.id] = exactly(after)

    async with stored_entities(tmp_path) as stored:
        stored.entities.listeners.append(compare)
        for _ in range(1500):
            entity_id = chance.choice(IDS)
            with suppress(NgsiError):
                await stored.write(chance.choice(OPERATIONS), random_document(chance, entity_id))
            readings = [
                random_reading(chance, stored.clock.now_ms() * 1000) for _ in range(chance.randrange(3))
            ]
            stored.readings.write("default", entity_id, "Pump", readings)
    assert faults == []


async def test_an_entity_written_and_evicted_during_a_load_is_not_replaced_by_its_old_row(store_place):
    async with stored_entities(store_place) as stored:
        await stored.write("createEntity", {"id": "urn:x:1", "type": "Pump", "flow": "old"})
        await stored.journal_maintenance.stop()
    async with stored_entities(store_place, rows_bytes_max=0) as stored:
        loading = asyncio.create_task(stored.cache.load("default", ["urn:x:1", "urn:x:absent"]))
        await asyncio.sleep(0)
        stored.readings.write("default", "urn:x:1", "Pump", [Reading("flow", "new", 1, None)])
        stored.journal_maintenance.flusher.step()
        await loading
        assert stored.entities.get("default", "urn:x:1")["attrs"][CORE.expand("flow")][0]["value"] == "new"
        assert stored.entities.get("default", "urn:x:absent") is None


async def test_neither_a_replay_nor_a_routes_writes_wait_for_each_entity(monkeypatch):
    store_place = new_database()
    ids = [f"urn:x:{number}" for number in range(1200)]

    def write_all(stored, value):
        loader = stored.readings.loader
        for entity_id in ids:
            arguments = "default", entity_id, "Pump", [Reading("flow", value, value, None)]
            assert loader.must_wait("default", entity_id)
            loader.defer("default", entity_id, lambda arguments=arguments: stored.readings.write(*arguments))

    for value in (1, 2):
        async with stored_entities(store_place, start=False) as stored:
            blocking, read = [], stored.store.read
            monkeypatch.setattr(stored.store, "read", lambda *a, b=blocking, r=read: b.append(a) or r(*a))
            await stored.start()
            ids = [f"{entity_id}:more" for entity_id in ids[:1]] + ids
            write_all(stored, value)
            commit = stored.backend.gate.latest
            await on_disk(stored.backend.gate)
            assert stored.backend.gate.synced == commit
            flows = [stored.entities.get("default", each)["attrs"][CORE.expand("flow")] for each in ids]
            assert {flow[0]["value"] for flow in flows} == {value}
            assert len(blocking) < 10
