import asyncio
import random
import threading
from collections import Counter
from dataclasses import replace

import pytest

from headrace.core.waiting import on_disk
from headrace.storage import unwritten_rows
from headrace.storage.sqlite import key_upkeep
from headrace.twins import edits
from headrace.twins.entity_query import EntityQuery
from headrace.twins.expansion import expand_fragment
from headrace.twins.jsonld.context import CORE
from headrace.twins.query_documents import read_parameters
from tests.support.entity_twins import stored_entities
from tests.support.tenant import NULL, point

LONG = "x" * 96
NUMBERS = [0, -0.0, 1, 1.0, 2, 2.5, -3, 2**53, 2**53 + 1, 1e300, -1e-300, 10**200]
TEXTS = [
    "",
    "a",
    "ab",
    "B",
    "é",
    "🜁",
    "a\0b",
    "1",
    "urn:x:1",
    LONG,
    LONG + "a",
    LONG + "b",
    "2024-01-01",
    "12:00:00Z",
    "12:00:00.0",
]
TEXTS += [f"2024-01-01T00:00:0{seconds}Z" for seconds in ("0", "0.000", "0.5", "1")]
TYPES = ["A", "B", "C"]
NAMES = ["a", "b", "c"]


def scalar(chance):
    return chance.choice(chance.choice([NUMBERS, NUMBERS, TEXTS, [True, False]]))


def instance(chance):
    several = [scalar(chance) for _ in range(chance.choice([0, 1, 3]))]
    return chance.choice(
        [{"value": scalar(chance)}] * 8
        + [
            {"value": several},
            {"valueList": several},
            {"value": {"k": scalar(chance)}},
            {"value": {"@type": "T", "@value": scalar(chance)}},
            {"value": scalar(chance), "sub": scalar(chance)},
            {"object": "urn:x:1"},
            {"languageMap": {"en": chance.choice(TEXTS), "de": [chance.choice(TEXTS)]}},
            {"json": {"@value": scalar(chance)}},
        ]
    )


def attributes(chance):
    written = {name: instance(chance) for name in NAMES if chance.random() < 0.7}
    if chance.random() < 0.2:
        written["a"] = [instance(chance), instance(chance) | {"datasetId": "urn:x:d"}]
    if chance.random() < 0.05:
        written["c"] = [scalar(chance) for _ in range(40)]
    if chance.random() < 0.7:
        spot = [chance.choice([-179.99, 0, 0.1, 8, 179.99]), chance.choice([0, 0.1, 47, 89.99])]
        written["location"] = chance.choice(
            [point(*spot), {"type": "LineString", "coordinates": [spot, [1, 1]]}]
        )
    return written


def literal(chance, options):
    value = chance.choice(options)
    return '"' + value.replace("\0", "\\u0000") + '"' if isinstance(value, str) else repr(value)


def q(chance, depth=0):
    if depth < 2 and chance.random() < 0.35:
        return f"({q(chance, depth + 1)}{chance.choice(';|')}{q(chance, depth + 1)})"
    name = chance.choice(NAMES) + chance.choice([""] * 12 + ["[k]", ".sub", "[en]"])
    kind = chance.choice([NUMBERS, TEXTS])
    one, other = literal(chance, kind), literal(chance, kind)
    operator = chance.choice(["==", "==", "!=", ">", ">=", "<", "<="])
    others = [
        name,
        f"!{name}",
        f"{name}=={one}..{other}",
        f"{name}=={one},{other},true",
        f"{name}~=^a",
        f"{name}==false",
    ]
    return chance.choice([f"{name}{operator}{one}"] * 8 + others)


def parameters(chance):
    params = {}
    if chance.random() < 0.8:
        params["q"] = q(chance)
    if chance.random() < 0.5:
        params["type"] = chance.choice(["A", "A,B", "A;B", "(A;B)|C", "*", "*;A", "Absent"])
    if chance.random() < 0.1:
        params["id"] = ",".join(f"urn:x:{chance.randrange(400)}" for _ in range(chance.choice([3, 300])))
    if chance.random() < 0.1:
        params["attrs"] = chance.choice(["a", "b,c", "absent"])
    if chance.random() < 0.05:
        relation = chance.choice(["near;maxDistance==20000", "intersects", "disjoint", "equals"])
        params |= {
            "georel": relation,
            "geometry": "Point",
            "coordinates": chance.choice(["[0,0]", "[0.1,0.1]", "[180,47]"]),
        }
    return params


async def churn(stored, chance, present, writes):
    revisions = stored.leave_rows_unwritten()
    for _ in range(writes):
        key = chance.choice(["default", "default", "default", "other"]), f"urn:x:{chance.randrange(400)}"
        document = {
            "id": key[1],
            "type": chance.sample(TYPES, chance.choice([1, 1, 2])),
            **attributes(chance),
        }
        operation = (
            chance.choice(["updateEntity", "replaceEntity", "deleteEntity"])
            if key in present
            else "createEntity"
        )
        if operation == "updateEntity":
            document[chance.choice([*NAMES, "location"])] = NULL
        await stored.write(operation, document, key[0])
        if operation == "deleteEntity":
            del present[key]
        else:
            present[key] = stored.changes[-1].after
            for _ in range(chance.choice([0, 0, 1, 2])):  # mostly nothing but a value changes
                values = {"id": key[1], chance.choice(NAMES): {"value": scalar(chance)}}
                await stored.write("appendAttrs", values, key[0])
                at = max(each.at for each in (*stored.changes[-1:], *revisions[-1:]))
                present[key] = edits.appended(present[key], expand_fragment(values, CORE), at)[0]
        if chance.random() < 0.3:
            await asyncio.sleep(0)


@pytest.mark.parametrize("seed", range(3))
async def test_indexed_queries_agree_with_the_plain_evaluator(store_place, monkeypatch, seed):
    monkeypatch.setattr("headrace.storage.postgres.entity_search.RARE_MAX", [1, 60, 5000][seed])
    monkeypatch.setattr(key_upkeep, "STALE_AFTER_CHANGES", [10_000, 20, 3][seed])
    monkeypatch.setattr(key_upkeep, "WANTED_FOR_MS", -1)
    monkeypatch.setattr(unwritten_rows, "BYTES_MAX", [1 << 30, 1 << 30, 3000][seed])
    chance, present, sizes = random.Random(seed), {}, Counter()
    async with stored_entities(store_place) as stored:
        for _ in range(3):
            await churn(stored, chance, present, 400)
            everything = (await stored.entities.query("default", EntityQuery(limit=1000))).entities
            assert {entity["id"]: entity for entity in everything} == {
                entity_id: entity
                for (namespace, entity_id), entity in present.items()
                if namespace == "default"
            }
            for turn in range(120):
                if turn % 20 == 1:  # also while an index is being mended
                    await churn(stored, chance, present, 30)
                    everything = (await stored.entities.query("default", EntityQuery(limit=1000))).entities
                params = parameters(chance)
                query = read_parameters(params, CORE)
                expected = [entity["id"] for entity in everything if query.matches(entity)]
                assert await stored.entities.matching_ids("default", query) == expected, params
                offset, count = chance.choice([0, 0, 5, 120]), chance.random() < 0.5
                page = await stored.entities.query(
                    "default", replace(query, limit=7, offset=offset, count=count)
                )
                assert [entity["id"] for entity in page.entities] == expected[offset : offset + 7], params
                assert page.more == (len(expected) > offset + 7), params
                assert page.total == (len(expected) if count else None), params
                sizes[min(len(expected), 1) + (len(expected) > 100)] += 1
        counted = Counter()
        for entity in everything:
            counted[tuple(entity["type"]), "", ""] += 1
            for name, instances in entity["attrs"].items():
                counted.update((tuple(entity["type"]), name, item["type"]) for item in instances)
        census = await stored.entities.census("default")
        assert {(tuple(types), name, kind): count for types, name, kind, count in census} == counted
    assert len(sizes) == 3, "the queries must find none, few and many"


@pytest.mark.parametrize(
    "params",
    [
        {"type": "Pump"},
        {"type": "Rare"},
        {"type": "Pump", "q": "n>=0"},
        {"type": "Pump", "q": "n==10..30"},
        {"type": "Pump", "q": 'even==true;name>"a"'},
        {"type": "Rare", "q": "n>=0"},
        {"type": "Pump,Rare"},
        {"q": "n>=0|even==true"},
        {"attrs": "n,even"},
        {"type": "Pump", "id": "urn:x:7"},
    ],
    ids=str,
)
async def test_a_page_takes_about_as_many_steps_in_a_store_ten_times_the_size(stores, params, monkeypatch):
    monkeypatch.setattr("headrace.storage.sqlite.entities.LOOP_QUERY_S_MAX", 60)
    steps = []
    for stored in stores:
        counted = []
        stored.store.db.set_progress_handler(lambda counted=counted: bool(counted.append(1)), 10, id="test")
        assert (await stored.entities.query("default", read_parameters(params, CORE))).entities
        stored.store.db.set_progress_handler(None, id="test")
        steps.append(len(counted))
    assert 0 < steps[1] <= steps[0] * 2 + 100


@pytest.fixture
async def stores(tmp_path):
    async with stored_entities(tmp_path / "small") as small, stored_entities(tmp_path / "large") as large:
        for stored, size in ((small, 400), (large, 4000)):
            for n in range(size):
                entity = {"id": f"urn:x:{n}", "type": "Pump" if n < size - 5 else "Rare"}
                await stored.write("createEntity", entity | {"n": n, "even": n % 2 == 0, "name": f"p{n}"})
        yield small, large


async def test_a_heavy_query_leaves_the_loop_and_spoils_no_open_write(stores):
    stored, threads = stores[1], set()

    def visible(entity):
        threads.add(threading.current_thread().name)
        return True

    await stored.write("updateEntity", {"id": "urn:x:3999", "name": "changed"})
    query = replace(read_parameters({"q": "name~=changed"}, CORE), visible=visible)
    assert [entity["id"] for entity in (await stored.entities.query("default", query)).entities] == [
        "urn:x:3999"
    ]
    assert any(name.startswith("headrace-read") for name in threads)


async def test_the_index_of_a_busy_attribute_rests_until_a_query_compares_it(tmp_path, monkeypatch):
    monkeypatch.setattr(key_upkeep, "STALE_AFTER_CHANGES", 100)
    size = 300

    async def set_flows(stored, operation, base):
        for n in range(size):
            await stored.write(operation, {"id": f"urn:x:{n}", "type": "Pump", "flow": base + n})
        await on_disk(stored.backend.gate)

    def indexed_from(stored, base):
        return stored.store.read("SELECT count(*) FROM twin_keys WHERE key >= ?", (base,))[0][0]

    async def found(stored, flow):
        return await stored.entities.matching_ids("default", read_parameters({"q": f"flow=={flow}"}, CORE))

    async with stored_entities(tmp_path) as stored:
        await set_flows(stored, "createEntity", 0)
        await set_flows(stored, "updateEntity", 1000)
        assert indexed_from(stored, 1000) == 100
    async with stored_entities(tmp_path) as stored:
        assert await found(stored, 1299) == ["urn:x:299"]  # and it stops before the mending is done
    async with stored_entities(tmp_path) as stored:
        assert await found(stored, 299) == []
        while stored.store.read("SELECT 1 FROM twin_names WHERE stale"):
            await asyncio.sleep(0.001)
        assert indexed_from(stored, 1000) == indexed_from(stored, 0) == size
        await set_flows(stored, "updateEntity", 2000)
        assert indexed_from(stored, 2000) == size
        assert await found(stored, 2007) == ["urn:x:7"]


async def test_queries_side_by_side_see_all_of_many_unwritten_rows(store_place):
    size = 1000
    async with stored_entities(store_place) as stored:
        revisions = stored.leave_rows_unwritten()
        for operation, base in (("createEntity", 0), ("updateEntity", size)):
            for n in range(size):
                await stored.write(operation, {"id": f"urn:x:{n}", "type": "Pump", "flow": base + n})
            await on_disk(stored.backend.gate)
        assert len(revisions) == size
        query = read_parameters({"q": f"flow>={size}"}, CORE)
        answers = await asyncio.gather(*(stored.entities.matching_ids("default", query) for _ in range(3)))
        assert [len(ids) for ids in answers] == [size] * 3


async def test_a_query_writes_only_its_own_tenants_rows_and_wide_ones_one_to_a_turn(tmp_path):
    async with stored_entities(tmp_path) as stored:
        stored.leave_rows_unwritten()
        for operation, value in (("createEntity", "old"), ("updateEntity", "new")):
            for n in range(4):
                attributes = {f"a{each}": value * 12 for each in range(1000)}
                await stored.write(operation, {"id": f"urn:x:{n}", "type": "Pump"} | attributes, "wide")
            await on_disk(stored.backend.gate)

        def indexed():
            return stored.store.read("SELECT count(*) FROM twin_keys WHERE key = ?", ("new" * 12,))[0][0]

        await stored.entities.query("default", EntityQuery())
        counts, query = {indexed()}, asyncio.create_task(stored.entities.query("wide", EntityQuery()))
        while not query.done():
            await asyncio.sleep(0)
            counts.add(indexed())
        assert counts == {0, 1000, 2000, 3000, 4000}


async def test_an_index_of_large_entities_is_mended_a_few_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(key_upkeep, "STALE_AFTER_CHANGES", 1)
    size = 12
    async with stored_entities(tmp_path) as stored:
        gate = stored.backend.gate
        for n in range(size):
            document = {"id": f"urn:x:{n}", "type": "Pump", "flow": 0, "manual": "x" * (1 << 20)}
            await stored.write("createEntity", document)
        await on_disk(gate)
        for n in range(size):
            await stored.write("updateEntity", {"id": f"urn:x:{n}", "flow": 1})
        await on_disk(gate)
        first = gate.latest
        assert await stored.entities.matching_ids("default", read_parameters({"q": "flow==0"}, CORE)) == []
        while stored.store.read("SELECT 1 FROM twin_names WHERE stale"):
            await asyncio.sleep(0.001)
        assert gate.latest - first >= size
        assert stored.store.read("SELECT count(*) FROM twin_keys WHERE key = 1") == [(size,)]
