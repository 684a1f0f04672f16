"""Each store's geoqueries against the plain evaluator, on a grid where shapes often touch."""

import json
import random
from collections import Counter
from dataclasses import replace

import pytest

from headrace.twins.jsonld.context import CORE
from headrace.twins.query_documents import read_parameters
from tests.support.entity_twins import stored_entities
from tests.support.postgres import new_database
from tests.support.tenant import point

RELATIONS = ["within", "contains", "intersects", "equals", "disjoint", "overlaps"]
RELATIONS += [f"near;{limit}Distance=={metres}" for limit in ("max", "min") for metres in (1, 12_000, 3e7)]


def geometry(chance, is_tidy):
    """An untidy polygon may cross itself, or have no area."""

    def position():
        far = not is_tidy and chance.random() < 0.1
        return (
            chance.choice([[180, 0], [-180, 0.1], [0, 90, 5]])
            if far
            else [chance.randrange(4) / 10 for _ in "xy"]
        )

    def ring():
        (west, south, *_), side = position(), chance.choice([0.1, 0.2])
        box = [[west, south], [west + side, south], [west + side, south + side], [west, south + side]]
        corners = box if is_tidy else [position() for _ in range(4)]
        return [*corners, corners[0]]

    def line():
        start = position()
        return [start, [0.35, 0.35] if is_tidy else position()]

    kind, coordinates = chance.choice(
        [("Point", position)] * 3
        + [("Polygon", lambda: [ring()])] * 3
        + [("LineString", line), ("MultiPoint", line), ("MultiLineString", lambda: [line(), line()])]
        + [("MultiPolygon", lambda: [[ring()] for _ in range(1 if is_tidy else 2)])]
    )
    return {"type": kind, "coordinates": coordinates()}


@pytest.mark.parametrize("is_tidy", [True, False])
async def test_geoqueries_agree_with_the_plain_evaluator(store_place, monkeypatch, is_tidy):
    monkeypatch.setattr("headrace.storage.postgres.entity_search.RARE_MAX", 10)
    chance, entities, partial = random.Random(1), {}, Counter()
    async with stored_entities(store_place) as stored:
        for number in [*range(50), *range(20)]:
            document = {"id": f"urn:x:{number}", "type": "T"}
            for name in chance.sample(["location", "area"], chance.choice([1, 2])):
                document[name] = [
                    {
                        "type": "GeoProperty",
                        "value": geometry(chance, is_tidy),
                        "datasetId": f"urn:x:{dataset}",
                    }
                    for dataset in range(chance.choice([1, 1, 2]))
                ]
            await stored.write("replaceEntity" if number in entities else "createEntity", document)
            entities[number] = stored.changes[-1].after
        for relation in RELATIONS * 10:
            other = geometry(chance, is_tidy)
            params = {"georel": relation, "geoproperty": chance.choice(["location", "area"])}
            params |= {"geometry": other["type"], "coordinates": json.dumps(other["coordinates"])}
            query = read_parameters(params, CORE)
            expected = [entity["id"] for entity in entities.values() if query.matches(entity)]
            page = await stored.entities.query("default", replace(query, limit=99, count=True))
            assert ([entity["id"] for entity in page.entities], page.total) == (expected, len(expected)), (
                params
            )
            partial[relation.partition("==")[0]] += 0 < len(expected) < 30
    assert all(partial.values()), partial


@pytest.mark.parametrize(
    ("params", "total"),
    [
        ({"georel": "near;maxDistance==5000", "geometry": "Point", "coordinates": "[8,47]"}, 7),
        ({"georel": "near;minDistance==5000", "geometry": "Point", "coordinates": "[8,47]"}, 23),
        (
            {
                "georel": "within",
                "geometry": "Polygon",
                "coordinates": "[[[7,46],[8.105,46],[8.105,48],[7,46]]]",
            },
            11,
        ),
        ({"type": "T", "q": "n>=10;n<20|n==25"}, 11),
    ],
)
async def test_postgres_filters_and_counts_by_itself(monkeypatch, params, total):
    async with stored_entities(new_database()) as stored:
        for n in range(30):
            document = {"id": f"urn:x:{n}", "type": "T", "n": n, "location": point(8 + n / 100, 47)}
            await stored.write("createEntity", document)
        monkeypatch.delattr("headrace.twins.entity_query.EntityQuery.predicate")
        page = await stored.entities.query("default", replace(read_parameters(params, CORE), count=True))
    assert page.total == total
