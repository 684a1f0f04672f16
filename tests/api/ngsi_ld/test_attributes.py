import pytest

from tests.support.tenant import NULL, PUMP, VOCABULARY, done, point, prop, refused, rel

ATTRS = f"/entities/{PUMP}/attrs"
GPS = "urn:x:gps"


def test_trap_5_update_replaces_a_whole_attribute(ngsi):
    ngsi.create(flow=prop(1, unitCode="MQH"), other=1)
    created = ngsi.read(options="sysAttrs")["flow"]["createdAt"]
    done(ngsi.patch(ATTRS, json={"flow": prop(2), "new": 3}))
    assert ngsi.attributes() == {"flow": prop(2), "other": prop(1), "new": prop(3)}
    flow = ngsi.read(options="sysAttrs")["flow"]
    assert flow["createdAt"] == created != flow["modifiedAt"]


def test_trap_5_partial_update_changes_only_what_is_sent(ngsi):
    ngsi.create(
        flow=prop({"a": 1}, unitCode="MQH", valueType="Flow", one=prop(1), two=prop(2), three=prop(3))
    )
    done(ngsi.patch(f"{ATTRS}/flow", json={"value": {"b": 2}, "valueType": NULL, "two": 22, "three": NULL}))
    assert ngsi.attributes() == {"flow": prop({"b": 2}, unitCode="MQH", one=prop(1), two=prop(22))}


@pytest.mark.parametrize(
    ("name", "patch", "status", "named"),
    [
        ("flow", rel("urn:x:1"), 400, "Relationship"),
        ("feeds", {"value": 1}, 400, "value"),
        ("location", {"value": 1}, 400, "location.value"),
        ("flow", {"datasetId": NULL}, 400, "datasetId"),
        ("flow", {"value": {"a": NULL}}, 400, "flow.value"),
        ("scope", {"value": "/a"}, 400, "scope"),
        ("flow", {"value": 2, "datasetId": GPS}, 404, GPS),
        ("absent", {"value": 2}, 404, "absent"),
    ],
)
def test_5_6_4_a_refused_partial_update_changes_nothing(ngsi, name, patch, status, named):
    ngsi.create(flow=1, feeds=rel("urn:x:1"), location=point(1, 2))
    before = ngsi.read(options="sysAttrs")
    assert named in done(ngsi.patch(f"{ATTRS}/{name}", json=patch), status).json()["detail"]
    assert ngsi.read(options="sysAttrs") == before


def test_5_6_3_no_overwrite_reports_what_it_left(ngsi):
    ngsi.create(flow=1, scope="/a")
    response = ngsi.post(
        ATTRS, params={"options": "noOverwrite"}, json={"flow": 2, "level": 3, "scope": "/b"}
    )
    result = done(response, 207).json()
    assert result["updated"] == [VOCABULARY + "level"]
    assert [item["attributeName"] for item in result["notUpdated"]] == [VOCABULARY + "flow"]
    assert ngsi.attributes() == {"scope": ["/a", "/b"], "flow": prop(1), "level": prop(3)}


def test_5_6_2_update_gives_no_first_scope_but_append_does(ngsi):
    ngsi.create()
    done(ngsi.patch(ATTRS, json={"scope": "/a"}), 207)
    assert ngsi.attributes() == {}
    done(ngsi.post(ATTRS, json={"scope": "/a"}))
    done(ngsi.patch(ATTRS, json={"scope": "/b"}))
    assert ngsi.attributes() == {"scope": "/b"}
    done(ngsi.delete(f"{ATTRS}/scope"))
    assert ngsi.attributes() == {}


@pytest.mark.parametrize(
    ("attribute", "deletion"),
    [
        (prop(1), NULL),
        (prop(1), prop(NULL)),
        (rel("urn:x:1"), rel(NULL)),
        (point(1, 2), {"type": "GeoProperty", "value": NULL}),
        ({"languageMap": {"en": "a"}}, {"languageMap": {"@none": NULL}}),
        ({"vocab": "a"}, {"vocab": NULL}),
        ({"json": {"a": 1}}, {"json": NULL}),
        ({"valueList": [1]}, {"valueList": [NULL]}),
        ({"objectList": ["urn:x:1"]}, {"objectList": [NULL]}),
    ],
)
def test_trap_6_null_deletes_in_updates_and_merges(ngsi, attribute, deletion):
    ngsi.create(a=attribute, b=attribute, c=attribute, d=attribute)
    refused(ngsi.post(ATTRS, json={"a": deletion}), naming=NULL)
    done(ngsi.patch(ATTRS, json={"a": deletion}))
    done(ngsi.patch(f"/entities/{PUMP}", json={"b": deletion}))
    done(ngsi.post("/entityOperations/update", json=[{"id": PUMP, "c": deletion}]))
    done(ngsi.post("/entityOperations/merge", json=[{"id": PUMP, "d": deletion}]))
    assert ngsi.attributes() == {}


def test_trap_7_an_instance_is_its_name_and_dataset_id(ngsi):
    ngsi.create(speed=prop(1, datasetId="@none"))
    done(ngsi.patch(ATTRS, json={"speed": prop(2, datasetId=GPS)}))
    done(ngsi.post(ATTRS, json={"speed": prop(3, datasetId="urn:x:radar")}))
    done(ngsi.put(f"{ATTRS}/speed", json=prop(4, datasetId=GPS)))
    assert ngsi.read()["speed"] == [prop(1), prop(4, datasetId=GPS), prop(3, datasetId="urn:x:radar")]
    assert ngsi.read(datasetId=f"@none,{GPS}")["speed"] == [prop(1), prop(4, datasetId=GPS)]
    done(ngsi.delete(f"{ATTRS}/speed"))
    refused(ngsi.delete(f"{ATTRS}/speed"), 404, "ResourceNotFound", "default instance")
    done(ngsi.delete(f"{ATTRS}/speed", params={"datasetId": GPS}))
    assert ngsi.read()["speed"] == prop(3, datasetId="urn:x:radar")
    done(ngsi.delete(f"{ATTRS}/speed", params={"deleteAll": "true"}))
    assert ngsi.attributes() == {}


def test_5_6_19_replace_may_change_the_type_but_adds_nothing(ngsi):
    ngsi.create(flow=prop(1, unitCode="MQH"))
    done(ngsi.put(f"{ATTRS}/flow", json={"object": "urn:x:1"}))
    assert ngsi.attributes() == {"flow": rel("urn:x:1")}
    refused(ngsi.put(f"{ATTRS}/level", json=prop(1)), 404, "ResourceNotFound", "level")
