"""Geoqueries on columns against the plain evaluator, on a grid where shapes often touch."""

import json
import random
from collections import Counter
from dataclasses import replace

import pytest

from headrace.twins.model.jsonld.context import CORE
from headrace.twins.query.documents import read_parameters
from tests.support.entity_twins import stored_entities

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
async def test_geoqueries_agree_with_the_plain_evaluator(tmp_path, is_tidy):
    chance, entities, partial = random.Random(1), {}, Counter()
    async with stored_entities(tmp_path) as stored:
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
            entities[number] = stored.entities.get("default", document["id"])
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
