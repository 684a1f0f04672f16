"""Queries answered from columns, against the plain evaluation of each entity."""

import asyncio
import random
from collections import Counter
from dataclasses import replace

import pytest

from headrace.core.reading import Reading
from headrace.core.waiting import on_disk
from headrace.twins.model.errors import BadRequestData
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.query import execution, loop_turns, row_reader, text_tests
from headrace.twins.query.documents import read_parameters
from headrace.twins.query.entity_query import EntityQuery
from headrace.twins.state import columns, tables, texts
from tests.support import random_queries
from tests.support.entity_twins import stored_entities
from tests.support.postgres import new_database
from tests.support.random_queries import IDS, NAMES
from tests.support.tenant import NULL, point, prop


def query_of(limit=20, offset=0, count=False, **params):
    return replace(read_parameters(params, CORE), limit=limit, offset=offset, count=count)


async def find(stored, **params):
    page = await stored.entities.query("default", query_of(**params))
    return [int(entity["id"].rpartition(":")[2]) for entity in page.entities]


async def count(stored, **params):
    return (await stored.entities.query("default", query_of(limit=0, count=True, **params))).total


async def churn(stored, chance, writes):
    """Through every kind of write, with another tenant's entities in between."""
    for _ in range(writes):
        namespace, entity_id = chance.choice(["default"] * 3 + ["other"]), chance.choice(IDS)
        document = {"id": entity_id, **random_queries.members(chance)}
        entity = await stored.entities.fetch(namespace, entity_id)
        operation = chance.choice(["updateEntity", "replaceEntity", "deleteEntity", "appendAttrs", "reading"])
        if entity is None:
            await stored.write("createEntity", document, namespace)
        elif operation == "reading":
            signal, quality = chance.choice(NAMES), chance.choice(["GOOD", "GOOD", "BAD"])
            for _ in range(3):
                reading = Reading(signal, random_queries.scalar(chance), stored.entities.now(), quality)
                stored.readings.write(namespace, entity_id, CORE.compact(entity["type"][0]), [reading])
        elif operation == "appendAttrs":
            values = {"id": entity_id, chance.choice(NAMES): random_queries.instance(chance)}
            await stored.write(operation, values, namespace)
        else:
            if operation == "updateEntity":
                document = {
                    "id": entity_id,
                    "b": document.get("b", 1),
                    chance.choice(["a", "location"]): NULL,
                }
            await stored.write(operation, document, namespace)
        if chance.random() < 0.2:
            await asyncio.sleep(0)


async def all_entities(stored):
    await on_disk(stored.backend.gate)
    ids = [entity_id async for page in stored.cache.scan("default") for _, entity_id, _ in page]
    return {entity_id: await stored.entities.fetch("default", entity_id) for entity_id in ids}


async def check_type_catalog(stored, entities):
    counted = Counter()
    for entity in entities.values():
        counted[tuple(entity["type"]), "", ""] += 1
        for name, instances in entity["attrs"].items():
            counted.update((tuple(entity["type"]), name, item["type"]) for item in instances)
    type_catalog = await stored.entities.type_catalog("default")
    assert {(tuple(types), name, kind): number for types, name, kind, number in type_catalog} == counted


def bound_columns(monkeypatch, size):
    monkeypatch.setattr(tables, "BASE_BYTES", size)
    monkeypatch.setattr(tables, "BYTES_PER_ROW", 0)


def as_if_large(monkeypatch):
    """A few hundred entities then take the ways that a million do."""
    monkeypatch.setattr(execution, "FIRST_SPAN", 40)
    monkeypatch.setattr(execution, "SORTED_ON_THE_LOOP_MAX", 30)
    monkeypatch.setattr(texts, "FEW_TEXTS", 3)
    monkeypatch.setattr(text_tests, "FEW_TEXTS", 3)
    monkeypatch.setattr(columns.TableColumn, "shared_texts_max", 5)
    monkeypatch.setattr(columns, "UNUSED_TEXT_BYTES_MAX", 0)


@pytest.mark.parametrize(
    ("seed", "setting"), [(1, "small"), (2, "large"), (3, "short of memory"), (4, "postgres")]
)
async def test_queries_agree_with_the_plain_evaluator(tmp_path, monkeypatch, seed, setting):
    if setting != "small":
        as_if_large(monkeypatch)
    place = new_database() if setting == "postgres" else tmp_path
    limits = {"rows_bytes_max": 20_000} if setting in ("short of memory", "postgres") else {}
    if setting == "short of memory":
        bound_columns(monkeypatch, 30_000)
    chance, sizes = random.Random(seed), Counter()
    async with stored_entities(place, **limits) as stored:
        await churn(stored, chance, 500)
        for turn in range(250):
            if turn % 25 == 0:
                await churn(stored, chance, 100)
                entities = await all_entities(stored)
                await check_type_catalog(stored, entities)
            params = random_queries.parameters(chance)
            try:
                query = read_parameters(params, CORE)
            except BadRequestData:  # a time beside something else
                continue
            if chance.random() < 0.1:
                query.visible = lambda entity: CORE.expand("C") not in entity["type"]
            matches = list(filter(query.predicate(entities.get), entities.values()))
            assert await stored.entities.matching_ids("default", query) == [each["id"] for each in matches], (
                params
            )
            if query.order is not None:
                matches.sort(key=query.order.key)
            offset, limit = chance.choice([0, 0, 5, 120]), chance.choice([0, 1, 7, 7, 300])
            query = replace(query, limit=limit, offset=offset, count=chance.random() < 0.5)
            page = await stored.entities.query("default", query)
            assert page.entities == matches[offset : offset + limit], params
            assert page.more == (len(matches) > offset + limit), params
            assert page.total == (len(matches) if query.count else None), params
            sizes[min(len(matches), 1) + (len(matches) > 100)] += 1
    assert min(sizes[size] for size in range(3)) > 10, "the queries must find none, few and many"


async def create_pumps(stored, size):
    for n in range(size):
        flow = prop(
            n, quality=prop("BAD" if n % 10 == 0 else "GOOD"), observedAt=f"2024-01-01T00:00:{n % 60:02}Z"
        )
        pump = {"flow": flow, "name": f"Pump {n}", "tags": ["a", f"t{n % 3}"], "big": 2**60 + 1024 * n}
        pump |= {"location": point(8 + n / 1000, 47), "scope": f"/Plant/H{n % 4}/P{n}"}
        await stored.write(
            "createEntity", {"id": f"urn:x:{n}", "type": "Spare" if n % 100 else "Pump", **pump}
        )


async def test_loaded_columns_answer_without_decoding_or_writing(tmp_path, monkeypatch):
    square = {"geometry": "Polygon", "coordinates": "[[[7,46],[8.0105,46],[8.0105,48],[7,48],[7,46]]]"}
    counts = [
        ({"q": "flow==10..29"}, 20),
        ({"q": "flow!=1,2"}, 598),
        ({"q": "!flow|name"}, 600),
        ({"q": 'flow.quality=="BAD"'}, 60),
        ({"q": "flow.observedAt>2024-01-01T00:00:58Z"}, 10),
        ({"q": "name~=p 5.$"}, 10),
        ({"q": 'name>"Pump 98"'}, 1),
        ({"q": 'tags=="t1"'}, 200),
        ({"q": f"big<{2**60 + 1024 * 7 - 500}"}, 7),
        ({"idPattern": ":1.$"}, 10),
        ({"type": "Pump", "attrs": "flow"}, 6),
        ({"scopeQ": "/Plant/H1/#"}, 150),
        ({"georel": "near;maxDistance==1000", "geometry": "Point", "coordinates": "[8,47]"}, 14),
        ({"georel": "within", **square}, 11),
    ]
    orders = [
        ({"orderBy": "flow;desc"}, [599, 598]),
        ({"orderBy": "flow.quality,name;desc"}, [90, 80]),
        ({"orderBy": "location;dist-asc", "orderFrom": "[8.1001,47]"}, [100, 101]),
    ]

    async def ask_all():
        assert [(params, await count(stored, **params)) for params, _ in counts] == counts
        assert [(params, await find(stored, limit=2, **params)) for params, _ in orders] == orders
        restricted = EntityQuery(count=True, visible=lambda entity: entity["type"] == [CORE.expand("Pump")])
        assert (await stored.entities.query("default", restricted)).total == 6

    async with stored_entities(tmp_path) as stored:
        await create_pumps(stored, 600)
        await on_disk(stored.backend.gate)
        commits = stored.backend.gate.latest
        await ask_all()
        monkeypatch.setattr("headrace.twins.query.filters.STEP_S_MAX", 60)
        monkeypatch.delattr(row_reader, "unpack")
        monkeypatch.delattr(row_reader, "load_batch")
        await ask_all()
        assert stored.backend.gate.latest == commits
        await stored.write("appendAttrs", {"id": "urn:x:3", "flow": 1000, "name": "Zero"})
        await stored.write("createEntity", {"id": "urn:x:600", "type": "Pump", "flow": 999})
        await stored.write("deleteEntity", {"id": "urn:x:599"})
        assert await find(stored, orderBy="flow;desc", limit=3) == [3, 600, 598]
        assert await find(stored, q='name=="Zero"') == [3]


async def test_entities_of_one_layout_are_loaded_together_whatever_their_values(tmp_path):
    kinds = {
        "Plain": [1, 2.5, 3],
        "Huge": [1, 2**60, 2**60 + 1],
        "Mixed": [True, "2", 3],
    }
    async with stored_entities(tmp_path) as stored:
        for kind, values in kinds.items():
            for at, value in enumerate(values):
                place = {"type": "Point", "coordinates": [8 + at, 47]}
                attributes = {"note": prop("a\nb"), "flow": prop(value), "site": prop(place)}
                if kind != "Mixed":
                    attributes["location"] = {"type": "GeoProperty", "value": place}
                await stored.write("createEntity", {"id": f"urn:{kind}:{at}", "type": kind, **attributes})
        near = {"georel": "near;maxDistance==10", "geometry": "Point", "coordinates": "[9,47]"}
        counts = [await count(stored, q=q) for q in ("flow==1", "flow>2", f"flow>{2**60}", "!location")]
        assert counts == [2, 5, 1, 3]
        assert [await count(stored, **near), await count(stored, **near, geoproperty="site")] == [2, 0]
        assert await find(stored, type="Plain", orderBy="flow;desc") == [2, 1, 0]
        await check_type_catalog(stored, await all_entities(stored))


async def test_a_page_matches_and_is_in_order_while_its_entities_change(tmp_path, monkeypatch):
    as_if_large(monkeypatch)
    monkeypatch.setattr(loop_turns, "TURN_S", 0)
    chance, size = random.Random(5), 200

    async def change():
        while True:
            entity_id = f"urn:x:{chance.randrange(size)}"
            await stored.write("appendAttrs", {"id": entity_id, "flow": chance.randrange(size)})
            await asyncio.sleep(0)

    async with stored_entities(tmp_path) as stored:
        await create_pumps(stored, size)
        changers = [asyncio.create_task(change()) for _ in range(4)]
        for _ in range(40):
            page = await stored.entities.query("default", query_of(q="flow>=100", orderBy="flow;desc"))
            flows = [entity["attrs"][CORE.expand("flow")][0]["value"] for entity in page.entities]
            assert (len(flows), flows, min(flows) >= 100) == (20, sorted(flows, reverse=True), True)
        for changer in changers:
            changer.cancel()


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
async def test_what_changes_while_a_table_is_being_loaded_is_not_lost(tmp_path, monkeypatch, store):
    monkeypatch.setattr("headrace.core.turns.TURN_S", 0)
    monkeypatch.setattr(loop_turns, "TURN_S", 0)
    chance = random.Random(6)
    async with stored_entities(tmp_path if store == "sqlite" else new_database()) as stored:
        for n in range(1200):
            await stored.write("createEntity", {"id": f"urn:y:{n}", "type": "A", "a": 2})
            await churn(stored, chance, n % 5 == 0)
        loading = asyncio.create_task(count(stored, q="a>1"))
        while not loading.done():
            await churn(stored, chance, 10)
            await asyncio.sleep(0)
        entities, query = await all_entities(stored), query_of(q="a>1", type="A,B")
        expected = [entity_id for entity_id, entity in entities.items() if query.matches(entity)]
        assert await stored.entities.matching_ids("default", query) == expected
        await check_type_catalog(stored, entities)


async def test_columns_stay_within_their_memory(tmp_path, monkeypatch):
    bound_columns(monkeypatch, 100_000)
    async with stored_entities(tmp_path) as stored:
        await create_pumps(stored, 600)
        for n in range(40):
            assert await count(stored, q=f"!absent{n}") == 600
        assert stored.entities.search.size_bytes < 150_000


async def test_texts_that_no_cell_has_any_more_are_dropped(tmp_path):
    async with stored_entities(tmp_path) as stored:
        await create_pumps(stored, 10)
        assert await find(stored, q='name=="Pump 7"') == [7]
        for n in range(20_000):
            reading = Reading("name", f"{n:0250}", stored.entities.now(), None)
            stored.readings.write("default", "urn:x:7", "Spare", [reading])
        assert stored.entities.search.size_bytes < 3_000_000
        assert await find(stored, q=f'name=="{19_999:0250}"|name=="Pump 8"') == [7, 8]


async def test_a_table_of_mostly_deleted_rows_is_made_anew(tmp_path, monkeypatch):
    monkeypatch.setattr("headrace.twins.state.table._DELETED_ROWS_MAX", 10)
    async with stored_entities(tmp_path) as stored:
        await create_pumps(stored, 300)
        assert await count(stored, q="flow>=0") == 300
        full = stored.entities.search.size_bytes
        for n in range(2, 300):
            await stored.write("deleteEntity", {"id": f"urn:x:{n}"})
        assert await find(stored, q="flow>=0") == await find(stored, q="flow>=0") == [0, 1]
        assert stored.entities.search.size_bytes < full / 3
