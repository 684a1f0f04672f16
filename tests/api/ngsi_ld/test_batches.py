import socket

import pytest

from tests.support.tenant import done, prop, refused


def pump(number, **members):
    return {"id": f"urn:x:{number}", "type": "Pump", **members}


def batch(ngsi, operation, items, **params):
    return ngsi.post(f"/entityOperations/{operation}", json=items, params=params)


def failures(response):
    errors = done(response, 207).json()["errors"]
    return [(error["entityId"], error["error"]["type"].rpartition("/")[2]) for error in errors]


def test_5_6_7_each_entity_succeeds_or_fails_alone(ngsi):
    assert done(batch(ngsi, "create", [pump(1)]), 201).json() == ["urn:x:1"]
    response = batch(ngsi, "create", [pump(1), pump(2), pump(3, flow=None), pump(2), 7])
    assert failures(response) == [
        ("urn:x:3", "BadRequestData"),
        ("", "BadRequestData"),
        ("urn:x:1", "AlreadyExists"),
        ("urn:x:2", "AlreadyExists"),
    ]
    assert response.json()["success"] == ["urn:x:2"]
    assert ngsi.find(type="Pump") == ["1", "2"]


def test_trap_16_duplicates_apply_in_order(ngsi):
    assert done(batch(ngsi, "upsert", [pump(1, a=1, b=1), pump(1, a=2)]), 201).json() == ["urn:x:1"]
    assert ngsi.attributes("urn:x:1") == {"a": prop(2)}
    done(batch(ngsi, "upsert", [pump(1, b=3), pump(1, b=4, c=5)], options="update"))
    assert ngsi.attributes("urn:x:1") == {"a": prop(2), "b": prop(4), "c": prop(5)}
    assert failures(batch(ngsi, "delete", ["urn:x:1", "urn:x:1"])) == [("urn:x:1", "ResourceNotFound")]


@pytest.mark.parametrize("operation", ["create", "upsert", "update", "merge", "delete"])
def test_trap_16_an_empty_array_or_a_null_refuses_the_whole_call(ngsi, operation):
    refused(batch(ngsi, operation, []))
    refused(batch(ngsi, operation, [pump(1), None]))
    refused(batch(ngsi, operation, [pump(1)] * 1001), naming="1000")
    assert ngsi.find(type="Pump") == []


def test_5_6_9_update_and_merge_need_the_entity(ngsi):
    ngsi.create("urn:x:1", a={"x": 1}, b=1)
    assert failures(batch(ngsi, "update", [pump(1, b=2), pump(2)])) == [("urn:x:2", "ResourceNotFound")]
    assert failures(batch(ngsi, "update", [pump(1, b=3, c=3)], options="noOverwrite"))
    done(batch(ngsi, "merge", [pump(1, a={"y": 2})]))
    assert ngsi.attributes("urn:x:1") == {"a": prop({"x": 1, "y": 2}), "b": prop(2), "c": prop(3)}


@pytest.fixture
def closed_url():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}/context.jsonld"


def test_trap_4_each_entity_has_its_own_context(ngsi, closed_url):
    items = [
        pump(1, **{"@context": {"Pump": "https://example.org/Pump"}}),
        pump(2, **{"@context": closed_url}),
        pump(3),
    ]
    response = ngsi.post(
        "/entityOperations/create", json=items, headers={"Content-Type": "application/ld+json"}
    )
    assert failures(response) == [("urn:x:2", "LdContextNotAvailable"), ("urn:x:3", "BadRequestData")]
    assert ngsi.read("urn:x:1")["type"] == "https://example.org/Pump"
