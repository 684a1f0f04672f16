"""Writes that belong, wholly or in part, to context sources."""

import pytest

from tests.support.endpoint import register
from tests.support.tenant import NULL, PUMP, done, prop, refused

ENTITY = f"/entities/{PUMP}"
ALL = ["redirectionOps"]
BATCHES = ["createBatch", "upsertBatch", "updateBatch", "mergeBatch", "deleteBatch"]


def held(client):
    response = client.get(ENTITY, params={"local": "true", "format": "simplified", "omit": "id"})
    return {k: v for k, v in response.json().items() if k != "type"} if response.is_success else None


@pytest.mark.parametrize(
    ("mode", "here", "there"),
    [
        ("inclusive", {"flow": 1, "heat": 2}, {"flow": 1}),
        ("exclusive", {"heat": 2}, {"flow": 1}),
        ("redirect", {"heat": 2}, {"flow": 1}),
        ("auxiliary", {"flow": 1, "heat": 2}, None),
    ],
)
def test_the_mode_decides_where_an_attribute_is_kept(ngsi, peer, mode, here, there):
    operations = ["retrieveOps"] if mode == "auxiliary" else ALL
    peer.register_at(ngsi, ["flow"], {"id": PUMP}, mode=mode, operations=operations)
    ngsi.create(flow=prop(1), heat=prop(2))
    assert (held(ngsi), held(peer)) == (here, there)
    done(ngsi.patch(f"{ENTITY}/attrs", json={"flow": prop(3), "heat": prop(4)}))
    assert ngsi.attributes(format="simplified") == {"flow": 3, "heat": 4}
    done(ngsi.delete(ENTITY))
    assert (held(ngsi), held(peer)) == (None, None)


def test_every_write_reaches_a_redirect_source_with_its_meaning(ngsi, peer):
    peer.register_at(ngsi, mode="redirect", operations=ALL)
    ngsi.create(flow=prop({"a": 1}, unitCode="LTR"))
    steps = [  # traps 5, 6 and 7
        ("PATCH", "", {"flow": prop({"b": 2})}, {"flow": prop({"a": 1, "b": 2}, unitCode="LTR")}),
        ("PATCH", "/attrs/flow", {"value": 3}, {"flow": prop(3, unitCode="LTR")}),
        ("PATCH", "?format=simplified", {"flow": 4}, {"flow": prop(4, unitCode="LTR")}),
        ("PATCH", "/attrs", {"flow": prop([5])}, {"flow": prop([5])}),
        ("PUT", "/attrs/flow", prop(6), {"flow": prop(6)}),
        ("PUT", "/attrs/flow", {"flow": prop(7)}, {"flow": prop(7)}),
        (
            "POST",
            "/attrs",
            {"flow": prop(8, datasetId="urn:d:1")},
            {"flow": [prop(7), prop(8, datasetId="urn:d:1")]},
        ),
        ("DELETE", "/attrs/flow?datasetId=urn:d:1", None, {"flow": prop(7)}),
        ("PUT", "", {"type": "Pump", "heat": prop(9), "on": prop(1)}, {"heat": prop(9), "on": prop(1)}),
        ("PATCH", "", {"on": prop(NULL)}, {"heat": prop(9)}),
    ]
    for method, path, body, expected in steps:
        done(ngsi.request(method, ENTITY + path, json=body))
        assert (peer.attributes(), held(ngsi)) == (expected, None), (method, path)
    refused(ngsi.post("/entities", json={"id": PUMP, "type": "Pump"}), 409, "AlreadyExists")
    kept = done(
        ngsi.post(f"{ENTITY}/attrs?options=noOverwrite", json={"heat": prop(0), "new": prop(1)}), 207
    ).json()
    assert (kept["updated"], len(kept["notUpdated"])) == (
        ["https://uri.etsi.org/ngsi-ld/default-context/new"],
        1,
    )


@pytest.mark.parametrize("operations", [BATCHES, ALL], ids=["as batches", "one by one"])
def test_batches_are_shared_out(ngsi, peer, operations):
    def batch(operation, **attributes):
        body = [{"id": name, "type": "Pump", **attributes} for name in (PUMP, "urn:p:own")]
        return ngsi.post(f"/entityOperations/{operation}", json=body)

    peer.register_at(ngsi, None, {"id": PUMP}, mode="redirect", operations=operations)
    assert sorted(done(batch("create", a=prop(1)), 201).json()) == [PUMP, "urn:p:own"]
    done(batch("upsert", b=prop(2)))
    done(batch("update", c=prop(3)))
    done(batch("merge", b=prop(4)))
    assert (held(peer), held(ngsi)) == ({"b": 4, "c": 3}, None)
    assert ngsi.attributes("urn:p:own", format="simplified") == {"b": 4, "c": 3}
    assert len(done(batch("create"), 207).json()["errors"]) == 2
    done(ngsi.post("/entityOperations/delete", json=[PUMP, "urn:p:own"]))
    assert held(peer) is None


def test_a_purge_stays_within_the_registration(ngsi, peer):
    peer.create()
    peer.create("urn:p:private")
    peer.register_at(ngsi, None, {"id": PUMP}, operations=ALL)
    done(ngsi.delete("/entities", params={"type": "Pump"}))
    assert peer.find(type="Pump") == ["private"]


def test_a_purge_stays_within_its_entity_map_at_the_sources_too(ngsi, new_peer):
    mapped, unmapped = new_peer(), new_peer()
    for peer in (mapped, unmapped):
        peer.register_at(ngsi, operations=ALL)
    mapped.create()
    entity_map = done(ngsi.get("/entityMaps", params={"type": "Pump"}), 201).headers["NGSILD-EntityMap"]
    for peer in (mapped, unmapped):
        peer.create("urn:p:later")
    done(ngsi.delete("/entities", params={"type": "Pump"}, headers={"NGSILD-EntityMap": entity_map}))
    assert mapped.find(type="Pump") == unmapped.find(type="Pump") == ["later"]


def test_the_default_operations_and_local_forward_no_write(ngsi, new_peer):
    reader, writer = new_peer(), new_peer()
    reader.register_at(ngsi)
    ngsi.create(flow=prop(1))
    writer.register_at(ngsi, operations=ALL)
    done(ngsi.post("/entities?local=true", json={"id": "urn:p:2", "type": "Pump"}), 201)
    assert reader.find(type="Pump") == writer.find(type="Pump") == []


def test_a_proxied_source_that_takes_no_writes_is_a_conflict(ngsi, peer):
    peer.register_at(ngsi, mode="redirect")
    refused(ngsi.post("/entities", json={"id": PUMP, "type": "Pump"}), 409, "Conflict", "createEntity")
    assert held(ngsi) is None


def test_a_failed_part_is_named_with_its_registration(ngsi, dead_url):
    ngsi.create(heat=prop(1))
    register(ngsi, dead_url, ["flow"], {"id": PUMP}, id="urn:r:1", mode="exclusive", operations=ALL)
    result = done(ngsi.patch(f"{ENTITY}/attrs", json={"flow": prop(2), "heat": prop(3)}), 207).json()
    assert [item["registrationId"] for item in result["notUpdated"]] == ["urn:r:1"]
    assert held(ngsi) == {"heat": 3}
    refused(ngsi.patch(f"{ENTITY}/attrs/flow", json={"value": 2}), 502, "BadGateway", "urn:r:1")


def test_invalid_input_reaches_no_source(ngsi, peer):
    peer.register_at(ngsi, ["flow"], operations=ALL)
    refused(
        ngsi.post("/entities", json={"id": PUMP, "type": "Pump", "flow": prop(1), "heat": prop(NULL)}),
        naming="heat",
    )
    assert held(peer) is None


def test_a_loop_of_redirects_is_508(new_peer):
    first, second = new_peer(), new_peer()
    first.register_at(second, mode="redirect", operations=ALL)
    second.register_at(first, mode="redirect", operations=ALL)
    refused(first.post("/entities", json={"id": PUMP, "type": "Pump"}), 508, "LoopDetected")


def test_brokers_that_include_each_other_are_each_written_once(new_peer):
    first, second = new_peer(), new_peer()
    first.register_at(second, operations=ALL)
    second.register_at(first, operations=ALL)
    first.create(flow=prop(1))
    done(second.patch(f"{ENTITY}/attrs", json={"flow": prop(2)}))
    for member in (first, second):
        history = member.get(f"/temporal/entities/{PUMP}", params={"local": "true"}).json()
        assert [instance["value"] for instance in history["flow"]] == [1, 2]
