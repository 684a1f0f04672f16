"""Whatever is sent, the answer is never a 500, and a refusal changes nothing."""

import random

import pytest

from headrace.twins.model.entity import VALUE_MEMBER
from tests.support.tenant import NULL, PUMP, point

KEYS = [
    *("a", "b", "c", "location", "scope", "type", "type", "id", "value", "value", "value", "object", "vocab"),
    *("languageMap", "json", "valueList", "objectList", "observedAt", "datasetId", "unitCode", "objectType"),
    *("valueType", "expiresAt", "createdAt", "dataset", "coordinates", "@type", "@value", "ngsildproof"),
    *("attrs", "previous", "en", "https://uri.etsi.org/ngsi-ld/hasValue"),
]
LEAVES = [
    *VALUE_MEMBER,
    *("Point", "Pump", PUMP, "urn:x:d", NULL, [NULL], "@none", "@id", "/a", "", "2100-01-01T00:00:00Z"),
    *(0, 1.5, True, None, 10**400, [1, 2], [], {}, {"en": "a"}, {"en": NULL}, {"@none": NULL}, point(1, 2)),
]
WRITES = [
    ("PATCH", ""),
    ("PATCH", "?format=simplified&lang=en"),
    ("POST", "/attrs"),
    ("POST", "/attrs?options=noOverwrite"),
    ("PATCH", "/attrs"),
    ("PATCH", "/attrs/a"),
    ("PATCH", "/attrs/location"),
    ("PUT", "/attrs/b"),
]
READS = [
    "format=concise&options=sysAttrs&lang=en",
    "format=simplified&lang=de&join=inline",
    "orderBy=a,b[en];desc,c.observedAt,location;dist-asc&orderFrom=[0,0]&join=flat",
    "q=a>0|b==Pump|c[en]",
]


def document(chance, depth):
    return {
        chance.choice(KEYS[:5] if depth == 0 and chance.random() < 0.7 else KEYS): anything(chance, depth + 1)
        for _ in range(chance.choice([1, 1, 2]))
    }


def anything(chance, depth):
    roll = chance.random() * depth
    if roll < 0.6:
        return document(chance, depth)
    return [anything(chance, depth + 1) for _ in range(2)] if roll < 0.7 else chance.choice(LEAVES)


@pytest.mark.parametrize("seed", range(3))
def test_random_writes(ngsi, seed):
    chance = random.Random(seed)
    ngsi.create(a=1, b=2, location=point(0, 0))
    stored, taken = ngsi.read(options="sysAttrs"), 0
    for _ in range(250):
        method, path = chance.choice(WRITES)
        body = document(chance, path.count("/") // 2)
        response = ngsi.request(method, f"/entities/{PUMP}{path}", json=body)
        assert response.status_code in (204, 207, 400, 404), (method, path, body)
        before, stored = stored, ngsi.read(options="sysAttrs")
        if response.status_code >= 400:
            assert stored == before
            continue
        taken += 1
        assert ngsi.get(f"/entities?local=true&{chance.choice(READS)}").status_code == 200, stored
        # What was answered can be written back, in either lossless form, and is then the same entity.
        normalized = ngsi.read()
        copy = ngsi.read(format=chance.choice(["normalized", "concise"])) | {"id": "urn:x:copy"}
        response = ngsi.post("/entityOperations/upsert", json=[copy])
        assert response.status_code in (201, 204), response.text
        assert ngsi.read("urn:x:copy") | {"id": PUMP} == normalized
    assert taken > 40
