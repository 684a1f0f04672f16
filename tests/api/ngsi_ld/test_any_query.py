"""Whatever is asked of odd entities and odd histories, the answer is never a 500."""

import json
import random
from collections import Counter

import pytest

from tests.support.tenant import NULL, PUMP, done, point, prop, rel

TIMES = [
    "0001-01-01T00:00:00Z",
    "1969-12-31T23:59:59.5Z",
    "2024-01-31T00:00:00,25Z",
    "9999-12-31T23:59:59.999999Z",
]
SHAPES = [
    point(180, 90),
    {"type": "Point", "coordinates": [-180, -90, 5]},
    {"type": "LineString", "coordinates": [[0, 0], [0, 0]]},
    {"type": "LineString", "coordinates": [[-180, 0], [180, 0]]},
    {"type": "Polygon", "coordinates": [[[0, 0], [1, 1], [1, 0], [0, 1], [0, 0]]]},
    {"type": "Polygon", "coordinates": [[[0, 0], [0, 0], [0, 0], [0, 0]]]},
    {
        "type": "MultiPolygon",
        "coordinates": [[[[-180, -90], [180, -90], [180, 90], [-180, 90], [-180, -90]]]],
    },
]
INSTANCES = [
    *map(prop, [1, 1.5, -1e308, 10**400, True, "", "12:00:00Z", TIMES[2], [], [[1]], {"k": [None]}]),
    prop({"@type": "T", "@value": {}}),
    prop(1, b=prop(2), expiresAt=TIMES[3]),
    rel(PUMP),
    rel([PUMP, "urn:x:1"]),
    {"type": "ListRelationship", "objectList": [{"object": PUMP}]},
    {"type": "ListProperty", "valueList": []},
    {"type": "LanguageProperty", "languageMap": {"en": [], "@none": "a"}},
    {"type": "VocabProperty", "vocab": ["a"]},
    {"type": "JsonProperty", "json": []},
    *({"type": "GeoProperty", "value": shape} for shape in SHAPES[:3]),
]
DURATIONS = ["PT0S", "PT0.000001S", "PT1H", "P1M", "P1Y2M3DT4H", "P1W", "P9999Y", "P99999999999999999999D"]
COMMON = {
    "q": [
        "a>0",
        "a!=1,2",
        "!a|b[k]",
        "a.b<3",
        "a[*]~=.",
        "a.observedAt>" + TIMES[1],
        "a{a}",
        "createdAt>0",
        "scope",
    ],
    "attrs": ["a", "scope", "id", "location,b"],
    "pick": ["id", "a,scope", "a{id}", "createdAt"],
    "omit": ["id,type", "a"],
    "datasetId": ["@none", "urn:x:d"],
    "lang": ["*", "de;q=0.5,en"],
    "scopeQ": ["/#", "/A/+"],
    "options": ["sysAttrs", "concise"],
    "limit": [0, 1],
    "offset": [1, 10**11],
    "count": ["true"],
    "entityMap": ["true"],
    "entityMapLifetime": DURATIONS,
}
CURRENT = COMMON | {
    "format": ["simplified", "concise"],
    "join": ["flat", "inline"],
    "orderBy": [
        "a",
        "a;desc,b[k]",
        "a.b,scope",
        "a;dist-asc",
        "location;dist-desc",
        "a.objectType,expiresAt",
    ],
    "orderFrom": ["[0,0]", "[180,-90]"],
    "collation": ["und"],
}
PAST = COMMON | {
    "format": ["concise", "temporalValues", "aggregatedValues", "aggregatedValues"],
    "timeproperty": ["createdAt", "modifiedAt", "deletedAt"],
    "lastN": [1, 10**17],
    "aggrPeriodDuration": DURATIONS,
}
METHODS = ["totalCount", "distinctCount", "sum", "avg", "min,max", "stddev"]
RELATIONS = [
    "near;maxDistance==1e300",
    "near;minDistance==1",
    "within",
    "contains",
    "overlaps",
    "equals",
    "disjoint",
]
HEADERS = [
    {},
    {},
    {},
    {"Accept": "application/geo+json"},
    {"Prefer": "ngsi-ld=1.0"},
    {"Accept": "application/ld+json"},
]
ODD = [None, True, -1, 1.5, "", "x", [], {}, [None], [[]], {"type": []}, NULL]


def instance(chance):
    timed = {"observedAt": chance.choice(TIMES)} if chance.random() < 0.8 else {}
    return chance.choice(INSTANCES) | timed | chance.choice([{}, {}, {"datasetId": "urn:x:d"}])


def populate(ngsi, chance):
    for entity_id in [PUMP, *(f"urn:x:{number}" for number in range(12))]:
        ngsi.create(
            entity_id, a=instance(chance), b=instance(chance), location=chance.choice(SHAPES), scope="/A/B"
        )
        path = f"/entities/{entity_id}/attrs"
        done(ngsi.patch(path, json={chance.choice(["a", "scope", "location"]): NULL, "b": instance(chance)}))
        done(
            ngsi.post(f"/temporal{path}", json={"a": [instance(chance) for _ in range(chance.randrange(3))]})
        )


def some(chance, options):
    return {
        name: chance.choice(options[name]) for name in chance.sample(sorted(options), chance.randrange(5))
    }


def window(chance):
    start, end = sorted(chance.choices(TIMES, k=2))
    relation = chance.choice(["before", "after", "between"])
    return {"timerel": relation, "timeAt": start, "endTimeAt": end, "aggrMethods": chance.choice(METHODS)}


def geo(chance):
    shape = chance.choice(SHAPES)
    where = {"geometry": shape["type"], "coordinates": json.dumps(shape["coordinates"])}
    return {"georel": chance.choice(RELATIONS), "geoproperty": chance.choice(["location", "a"]), **where}


def spoiled(chance, document):
    """With one member, at any depth, replaced by something odd."""
    if not isinstance(document, dict | list) or not document or chance.random() < 0.1:
        return chance.choice(ODD)
    copy, key = (
        document.copy(),
        chance.choice(list(document if isinstance(document, dict) else range(len(document)))),
    )
    copy[key] = spoiled(chance, document[key])
    return copy


def by_url(ngsi, chance):
    path, params = chance.choice(
        [("/entities", some(chance, CURRENT)), ("/temporal/entities", some(chance, PAST))]
    )
    params |= window(chance) if "temporal" in path else {}
    if chance.random() < 0.2:
        path += f"/{PUMP}"
    else:
        params |= {"type": "Pump"} | (geo(chance) if chance.random() < 0.3 else {})
    return ngsi.get(path, params=params, headers=chance.choice(HEADERS))


def by_body(ngsi, chance):
    query = {
        "type": "Query",
        "entities": [{"type": "Pump", "id": [PUMP], "idPattern": "."}],
        "geoQ": geo(chance),
    }
    query |= {"pick": ["a"], "q": "a", "datasetId": ["@none"], "lang": "en", "entityMap": True}
    past = query | {"temporalQ": window(chance) | {"lastN": 1}, "aggrParams": {"aggrPeriodDuration": "P1M"}}
    query |= {"join": "flat", "joinLevel": 1, "containedBy": [PUMP]}
    query |= {"ordering": {"orderBy": ["a"], "coordinates": [0, 0], "geometry": "Point", "collation": "und"}}
    values = {"type": "Property", "values": [[1, TIMES[0]]]}
    history = {"id": PUMP, "type": "Pump", "a": [instance(chance)], "b": values, "scope": [prop(["/A"])]}
    snapshot = {"type": "Snapshot", "snapshotQueries": [query], "snapshotTemporalQueries": [past]}
    context = {"@context": [{"@vocab": "urn:x:", "a": {"@id": "urn:x:a", "@prefix": True}, "b": "a:b"}]}
    path, body = chance.choice(
        [
            ("/entityOperations/query", query),
            ("/entityMaps", query),
            ("/temporal/entityOperations/query", past),
            ("/temporal/entityMaps", past),
            ("/temporal/entities", history),
            ("/snapshots", snapshot | {"snapshotLifetime": chance.choice(DURATIONS), "snapshotPriority": 1}),
            ("/jsonldContexts", {"@context": spoiled(chance, context["@context"][0])}),
        ]
    )
    return ngsi.post(path, json=spoiled(chance, body) if chance.random() < 0.8 else body)


@pytest.mark.parametrize("seed", range(2))
def test_random_requests(ngsi, seed):
    chance, statuses = random.Random(seed), Counter()
    populate(ngsi, chance)
    for _ in range(400):
        answer = chance.choice([by_url, by_url, by_body])(ngsi, chance)
        assert answer.status_code < 500, (answer.request, answer.request.content)
        statuses[answer.status_code] += 1
    assert statuses[200] > 100
