import asyncio
import random
from collections import Counter
from dataclasses import replace

import pytest

from headrace.core.waiting import on_disk
from headrace.twins.entity_query import EntityQuery
from headrace.twins.expansion import expand_fragment
from headrace.twins.jsonld.context import CORE
from headrace.twins.query_documents import read_parameters
from headrace.twins.write import edits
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
            present[key] = stored.entities.get(*key)
            for _ in range(chance.choice([0, 0, 1, 2])):  # mostly nothing but a value changes
                values = {"id": key[1], chance.choice(NAMES): {"value": scalar(chance)}}
                await stored.write("appendAttrs", values, key[0])
                at = stored.entities.get(*key)["modifiedAt"]
                present[key] = edits.appended(present[key], expand_fragment(values, CORE), at)[0]
        if chance.random() < 0.3:
            await asyncio.sleep(0)


@pytest.mark.parametrize("seed", range(3))
async def test_indexed_queries_agree_with_the_plain_evaluator(store_place, seed):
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


async def test_queries_side_by_side_see_all_of_many_unflushed_rows(store_place):
    size = 1000
    async with stored_entities(store_place) as stored:
        for operation, base in (("createEntity", 0), ("updateEntity", size)):
            for n in range(size):
                await stored.write(operation, {"id": f"urn:x:{n}", "type": "Pump", "flow": base + n})
            await on_disk(stored.backend.gate)
        query = read_parameters({"q": f"flow>={size}"}, CORE)
        answers = await asyncio.gather(*(stored.entities.matching_ids("default", query) for _ in range(3)))
        assert [len(ids) for ids in answers] == [size] * 3
