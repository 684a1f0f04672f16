from urllib.parse import quote

import pytest

from tests.support.tenant import NULL, PUMP, Tenant, done, link, point, prop, refused, rel

PATH = f"/entities/{PUMP}"
TIME = "2024-05-01T12:00:00.120Z"

EVERY_TYPE = {
    "flow": prop(1.5, unitCode="MQH", observedAt=TIME, valueType="xsd:double", quality=prop("GOOD")),
    "location": {"type": "GeoProperty", "value": point(8.5, 47.4)},
    "feeds": rel("urn:ngsi-ld:Tank:1", objectType="Tank", since=prop(2020, source=rel("urn:x:ledger"))),
    "label": {"type": "LanguageProperty", "languageMap": {"en": "pump", "de": ["Pumpe", "Förderer"]}},
    "state": {"type": "VocabProperty", "vocab": "running"},
    "raw": {"type": "JsonProperty", "json": {"type": "x", "@id": "y", "value": None}},
    "curve": {"type": "ListProperty", "valueList": [3, 1, 3]},
    "route": {"type": "ListRelationship", "objectList": [{"object": "urn:x:b"}, {"object": "urn:x:a"}]},
    "speed": [prop(1), prop(2, datasetId="urn:x:gps")],
}


def nested(depth, wrap):
    value = 1
    for _ in range(depth):
        value = wrap(value)
    return value


def test_every_attribute_type_comes_back_as_sent(ngsi):
    entity = {"id": PUMP, "type": ["Pump", "Asset"], "scope": "/Plant/Hall", **EVERY_TYPE}
    response = done(ngsi.post("/entities/", json=entity), 201)
    assert response.headers["Location"] == f"/ngsi-ld/v1/entities/{PUMP}"
    assert ngsi.read() == entity
    refused(ngsi.post("/entities", json=entity), 409, "AlreadyExists", PUMP)
    done(ngsi.delete(PATH))
    refused(ngsi.get(PATH), 404, "ResourceNotFound", PUMP)
    refused(ngsi.delete(PATH), 404, "ResourceNotFound", PUMP)


@pytest.mark.parametrize(
    "value",
    [
        ["a"],
        [],
        [[1]],
        {},
        "",
        0,
        False,
        2**70,
        1e-7,
        "<b>'x' = \"y\"; (z)\u0000 žltý 🜁",
        {"a": [None], "@type": "T"},
    ],
    ids=repr,
)
def test_traps_8_and_9_values_are_kept_exactly(ngsi, value):
    ngsi.create(x=prop(value), targets=rel(["urn:x:1"]))
    assert repr(ngsi.attributes()) == repr({"x": prop(value), "targets": rel(["urn:x:1"])})


def test_4_5_2_3_concise_input_is_normalized(ngsi):
    ngsi.create(
        a=5, b=[1, 2], c={"street": "x"}, d=point(1, 2), e={"object": "urn:x:1"}, f={"value": 1, "g": "h"}
    )
    assert ngsi.attributes() == {
        "a": prop(5),
        "b": prop([1, 2]),
        "c": prop({"street": "x"}),
        "d": {"type": "GeoProperty", "value": point(1, 2)},
        "e": rel("urn:x:1"),
        "f": prop(1, g=prop("h")),
    }


@pytest.mark.parametrize(
    ("members", "named"),
    [
        ({"id": "no uri"}, "id"),
        ({"id": "urn:x:a\u200bb"}, "id"),
        ({"id": NULL}, "id"),
        ({"type": "9Pump"}, "type"),
        ({"type": []}, "type"),
        ({"my flow": 1}, "my flow"),
        ({"observedAt": TIME}, "observedAt"),
        ({"flow": None}, "flow.value"),
        ({"flow": {"type": "Property"}}, "flow.value"),
        ({"flow": {"type": "Number", "value": 1}}, "flow.type"),
        ({"flow": prop(1, object="urn:x:1")}, "object"),
        ({"flow": prop(1, previousValue=0)}, "flow.previousValue"),
        ({"flow": prop(1, **{"@context": {}})}, "@context"),  # trap 3
        ({"flow": prop(NULL)}, "flow.value"),  # trap 6
        ({"flow": prop({"a": {"b": NULL}})}, "flow.value"),
        ({"flow": prop(1, quality=prop(NULL))}, "flow.quality.value"),
        ({"flow": [prop(1), prop(2, datasetId="@none")]}, "datasetId"),  # trap 7
        ({"flow": prop(1, observedAt="2024-05-01T12:00:00")}, "flow.observedAt"),
        ({"flow": prop(1, observedAt="2024-02-30T12:00:00Z")}, "flow.observedAt"),
        ({"flow": prop(nested(40, lambda inner: [inner]))}, "flow.value"),
        ({"flow": nested(12, lambda inner: {"value": 1, "sub": inner})}, "flow.sub"),
        ({"feeds": rel("no uri")}, "feeds.object"),
        ({"feeds": rel("urn:x:1", unitCode="CEL")}, "unitCode"),
        ({"label": {"languageMap": {"en": 5}}}, "label.languageMap.en"),
        ({"raw": {"json": 5}}, "raw.json"),
        ({"curve": {"valueList": 5}}, "curve.valueList"),
        ({"route": {"objectList": ["no uri"]}}, "route.objectList"),
        ({"location": prop(1)}, "location"),
        ({"location": point(0, 91)}, "location.value"),
        ({"location": {"type": "GeometryCollection", "geometries": []}}, "location.value"),
        ({"scope": prop("/a")}, "scope"),  # trap 15
        ({"scope": ["/a", "/b//c"]}, "scope"),
        ({"expiresAt": "tomorrow"}, "expiresAt"),
    ],
    ids=lambda case: str(case)[:50],
)
def test_an_invalid_entity_names_its_fault_and_stores_nothing(ngsi, members, named):
    refused(ngsi.post("/entities", json={"id": PUMP, "type": "Pump", "ok": 1, **members}), naming=named)
    assert ngsi.find(local="true") == []


@pytest.mark.parametrize(
    "entity_id", ["https://example.org/a/b#c?d", "urn:x:100%25", "urn:x:París", "urn:x:a+b"]
)
def test_trap_21_an_id_is_decoded_once(ngsi, server, entity_id):
    location = done(ngsi.post("/entities", json={"id": entity_id, "type": "Pump"}), 201).headers["Location"]
    assert ngsi.get(server.url + location).json()["id"] == entity_id
    done(ngsi.post(f"/entities/{quote(entity_id, safe='')}/attrs", json={"flow": 1}))
    assert ngsi.attributes(entity_id) == {"flow": prop(1)}


def test_5_6_18_replace_keeps_only_the_creation_time(ngsi):
    ngsi.create(flow=1, scope="/a")
    before = ngsi.read(options="sysAttrs")
    done(ngsi.put(PATH, json={"type": "Valve", "open": True}))
    after = ngsi.read(options="sysAttrs")
    assert ngsi.read() == {"id": PUMP, "type": "Valve", "open": prop(True)}
    assert after["createdAt"] == before["createdAt"]
    assert after["modifiedAt"] != before["modifiedAt"]
    refused(ngsi.put(PATH, json={"id": "urn:x:other", "type": "Valve"}), naming="id")
    refused(ngsi.put("/entities/urn:x:absent", json={"type": "Valve"}), 404, "ResourceNotFound")


def test_trap_5_merge_goes_inside_values(ngsi):
    address = prop({"street": "A", "city": "B", "zip": {"code": 1}}, unitCode="X", source=prop("map"))
    ngsi.create(address=address, gone=1, label={"languageMap": {"en": "pump", "fr": "pompe"}})
    patch = {
        "type": "Asset",
        "address": {"value": {"street": "C", "city": NULL, "zip": {"area": 2}}, "source": NULL},
        "gone": NULL,
        "label": {"languageMap": {"de": "Pumpe", "fr": NULL}},
    }
    done(ngsi.patch(PATH, json=patch))
    assert ngsi.read() == {
        "id": PUMP,
        "type": ["Pump", "Asset"],
        "address": prop({"street": "C", "zip": {"code": 1, "area": 2}}, unitCode="X"),
        "label": {"type": "LanguageProperty", "languageMap": {"en": "pump", "de": "Pumpe"}},
    }


def test_5_6_17_a_simplified_merge_keeps_each_attributes_type(ngsi):
    ngsi.create(
        feeds=rel("urn:x:1"), label={"languageMap": {"en": "pump"}}, flow=prop(1, observedAt=TIME), n=1
    )
    params = {"format": "simplified", "lang": "de", "observedAt": "2025-01-01T00:00:00Z"}
    done(
        ngsi.patch(
            PATH, params=params, json={"feeds": "urn:x:2", "label": "Pumpe", "flow": 2, "n": {"value": 2}}
        )
    )
    assert ngsi.attributes() == {
        "feeds": rel("urn:x:2"),
        "label": {"type": "LanguageProperty", "languageMap": {"en": "pump", "de": "Pumpe"}},
        "flow": prop(2, observedAt="2025-01-01T00:00:00Z"),
        "n": prop({"value": 2}),
    }


def test_a_merge_that_fails_half_way_changes_nothing(ngsi):
    ngsi.create(flow=1, location=point(1, 2))
    before = ngsi.read(options="sysAttrs")
    refused(ngsi.patch(PATH, json={"flow": 2, "location": {"value": {"type": "Polygon"}}}), naming="location")
    assert ngsi.read(options="sysAttrs") == before


def test_a_type_that_does_not_match_is_not_found(ngsi):
    ngsi.create()
    for method in ("GET", "DELETE"):
        refused(ngsi.request(method, PATH, params={"type": "Valve"}), 404, "ResourceNotFound")
    done(ngsi.delete(PATH, params={"type": "Valve|Pump"}))


def test_5_6_21_purge(ngsi):
    pumps = [{"id": f"urn:x:{n}", "type": "Pump", "flow": n, "a": 1, "b": 2} for n in range(450)]
    done(ngsi.post("/entityOperations/create", json=[*pumps, {"id": "urn:x:v", "type": "Valve"}]), 201)
    refused(ngsi.delete("/entities", params={"idPattern": ".*"}), naming="too wide")
    done(ngsi.delete("/entities", params={"q": "flow>1"}))
    assert ngsi.find(local="true") == ["0", "1", "v"]
    done(ngsi.delete("/entities", params={"q": "flow==0", "drop": "a"}))
    done(ngsi.delete("/entities", params={"q": "flow==1", "keep": "a"}))
    assert list(ngsi.attributes("urn:x:0")) == ["flow", "b"]
    assert list(ngsi.attributes("urn:x:1")) == ["a"]


def test_trap_20_system_times_need_sys_attrs_and_an_expired_id_is_free(ngsi):
    later = "2100-01-01T00:00:00Z"
    ngsi.create(expiresAt=later, createdAt=TIME, flow=prop(1, expiresAt=later), old=prop(1, expiresAt=TIME))
    assert ngsi.attributes() == {"flow": prop(1)}
    full = ngsi.read(options="sysAttrs")
    assert full["expiresAt"] == full["flow"]["expiresAt"] == later
    assert TIME != full["createdAt"] == full["flow"]["modifiedAt"]
    done(ngsi.patch(PATH, json={"expiresAt": TIME}))
    assert ngsi.find(type="Pump") == []
    ngsi.create()


def test_what_was_answered_survives_a_crash(start_server):
    server = start_server()
    with Tenant(server.url) as ngsi:
        ngsi.create(**EVERY_TYPE)
        ngsi.create("urn:x:2")
        done(ngsi.delete("/entities/urn:x:2"))
        done(ngsi.patch(f"{PATH}/attrs/flow", json={"value": 7}))
        before = ngsi.read(options="sysAttrs")
        server.crash_and_restart()
        assert ngsi.read(options="sysAttrs") == before
        assert ngsi.find(q="flow==7") == ngsi.find(type="Pump") == ["1"]


def test_new_values_survive_crashes_though_their_rows_were_not_yet_written(start_server):
    server = start_server()
    with Tenant(server.url) as ngsi:
        ngsi.create(flow=prop(0), level=prop(0))
        for value in (1, 2):
            done(ngsi.patch(f"{PATH}/attrs", json={"flow": prop(-value), "level": prop(value)}))
            done(ngsi.post(f"{PATH}/attrs", json={"flow": prop(value)}))
            before = ngsi.read(options="sysAttrs")
            server.crash_and_restart()
            assert ngsi.read(options="sysAttrs") == before
            assert (ngsi.find(q=f"flow=={value};level=={value}"), ngsi.find(q="flow<1")) == (["1"], [])
        assert [each["value"] for each in ngsi.get(f"/temporal{PATH}").json()["flow"]] == [0, -1, 1, -2, 2]


def test_what_older_clients_send(ngsi):
    older = link("https://uri.etsi.org/ngsi-ld/v1/ngsi-ld-core-context-v1.7.jsonld")
    pump = {"id": PUMP, "type": "Pump", "kind": {"type": "VocabularyProperty", "vocab": "Rotary"}}
    done(ngsi.post("/entityOperations/upsert/?options=update", json=[pump], headers=older), 201)
    done(ngsi.post(f"/entities/{PUMP}/attrs/", json={"flow": prop(1)}, headers=older))
    assert ngsi.attributes() == {"kind": {"type": "VocabProperty", "vocab": "Rotary"}, "flow": prop(1)}
