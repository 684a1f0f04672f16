import json

import httpx
import pytest

from tests.support import plant
from tests.support.endpoint import Endpoint, endpoint, registration, subscription  # noqa: F401
from tests.support.management import Manager
from tests.support.server import wait_until

PUMPS_ONLY = {"allow": ["read", "write"], "management": ["twins"], "entityTypes": ["Pump"]}
CONFIG = plant.CONFIG | {
    "broker": {"namespaces": ["elsewhere"]},
    "access": {
        "outbound": {"allow": ["127.0.0.1"]},
        "roles": [{"name": "fitter", "permissions": [PUMPS_ONLY]}],
        "users": [{"name": name, "password": "secret", "roles": [name]} for name in ("admin", "fitter")],
    },
}


@pytest.fixture(scope="module")
def server(start_module_server):
    return start_module_server(CONFIG)


@pytest.fixture(scope="module")
def api(server):
    return Manager(server, auth=("admin", "secret"))


def put(api, entity, attribute, **body):
    return api.http.put(f"/twins/entities/{entity}/attributes/{attribute}", json=body)


def test_a_reading_that_is_set_is_fresh_and_good_and_keeps_its_unit_and_signal(api):
    api.publish("plant/p", '{"flow": 1, "Temp. °C": 5, "quality": "BAD", "ts": "2024-03-01T00:00:00Z"}')
    path = "/twins/entities/urn:ngsi-ld:Pump:p"
    wait_until(lambda: api.http.get(path).is_success)
    assert put(api, "urn:ngsi-ld:Pump:p", "Temp. °C", value=6, unitCode="CEL").status_code == 204
    assert put(api, "urn:ngsi-ld:Pump:p", "Temp. °C", value=7).status_code == 204
    [found] = [each for name, each in api.get(path).items() if name.startswith("Temp")]
    assert (found["value"], found["unitCode"], found["quality"]["value"]) == (7, "CEL", "GOOD")
    assert found["signalId"]["value"] == "Temp. °C" and not found["observedAt"].startswith("2024")
    assert ("administration", "attribute.set") in [
        (each["category"], each["action"]) for each in api.items("/audit")
    ]


def test_an_object_is_replaced_and_a_dataset_is_set_alone(api):
    api.post("/twins/entities", {"id": "urn:o", "type": "Pump", "plan": {"value": {"a": 1}}})
    put(api, "urn:o", "plan", value={"b": 2})
    put(api, "urn:o", "plan", value=3, datasetId="urn:spare")
    assert [each["value"] for each in api.get("/twins/entities/urn:o")["plan"]] == [{"b": 2}, 3]
    api.delete("/twins/entities/urn:o/attributes/plan?datasetId=urn:spare")
    assert api.get("/twins/entities/urn:o")["plan"]["value"] == {"b": 2}


def test_a_refusal_names_its_cause(api):
    api.post("/twins/entities", {"id": "urn:r", "type": "Pump"})
    assert api.refusal("POST", "/twins/entities", {"id": "urn:r", "type": "Pump"})[0] == 409
    assert "URI" in api.refusal("POST", "/twins/entities", {"id": "a b", "type": "Pump"})[1]
    assert put(api, "urn:none", "flow", value=1).status_code == 404
    for name, value in (("flow", None), ("id", "urn:x"), ("location", 5), ("createdAt", 1), ("scope", "/a")):
        assert put(api, "urn:r", name, value=value).status_code == 400, name


def test_a_value_that_is_too_deep_is_refused(api):
    api.post("/twins/entities", {"id": "urn:deep", "type": "Pump"})
    deep = json.loads("[" * 300 + "]" * 300)
    assert put(api, "urn:deep", "plan", value=deep).status_code == 400
    assert api.refusal("POST", "/twins/entities", {"id": "urn:d", "type": "Pump", "plan": deep})[0] == 400


def test_a_retry_does_not_wait_for_the_cooldown(api):
    with Endpoint(503) as hook:
        slow = subscription(
            hook.url, endpoint={"cooldown": 3_600_000}, id="urn:slow", entities=[{"type": "Fan"}]
        )
        api.post("/twins/subscriptions", slow)
        api.post("/twins/entities", {"id": "urn:fan", "type": "Fan", "speed": 1})
        wait_until(lambda: api.items("/twins/subscriptions")[0]["state"] == "failing")
        hook.answer = 200
        assert api.http.post("/twins/subscriptions/urn:slow/retry").status_code == 204
        wait_until(lambda: api.items("/twins/subscriptions")[0]["state"] == "active")
        assert [each["id"] for each in hook.entities(2)] == ["urn:fan"] * 2
    api.delete("/twins/subscriptions/urn:slow")


def test_the_first_twin_of_a_namespace_is_seen_by_ngsi_ld(api, server):
    api.post("/twins/entities", {"id": "urn:e", "type": "Pump"}, namespace="elsewhere")
    answer = httpx.get(
        f"{server.url}/ngsi-ld/v1/entities/urn:e", headers={"NGSILD-Tenant": "elsewhere"}, auth=api.http.auth
    )
    assert answer.status_code == 200


def test_permissions_on_types_and_ownership_hold(api, server, endpoint):  # noqa: F811
    fitter = Manager(server, auth=("fitter", "secret"))
    api.post("/twins/entities", plant.entity("Safe", "s", [1, 1], code=1))
    assert put(fitter, "urn:ngsi-ld:Safe:s", "code", value=2).status_code == 403
    assert fitter.refusal("DELETE", "/twins/entities/urn:ngsi-ld:Safe:s")[0] == 403
    assert (
        fitter.get("/twins/map")["total"]
        == fitter.get("/twins/signals", entity="urn:ngsi-ld:Safe:s")["total"]
        == 0
    )
    assert fitter.get("/twins/trend", signal="urn:ngsi-ld:Safe:s|code")["series"] == []
    assert fitter.get("/twins/advice", q="cod>1")["suggestion"] is None
    api.post("/twins/subscriptions", subscription(endpoint.url, id="urn:theirs"))
    assert [row["mayManage"] for row in fitter.items("/twins/subscriptions")] == [False]
    for action in ("pause", "resume", "retry"):
        assert fitter.refusal("POST", f"/twins/subscriptions/urn:theirs/{action}")[0] == 403
    api.delete("/twins/subscriptions/urn:theirs")


def test_a_set_point_goes_to_the_source_that_holds_it(api, server):
    with Endpoint(204) as source:
        held = registration(
            source.url, ["target"], {"id": "urn:far"}, mode="exclusive", operations=["updateOps"]
        )
        plant.post(server, "/ngsi-ld/v1/csourceRegistrations", held, auth=api.http.auth)
        answer = put(api, "urn:far", "target", value=21)
        assert answer.status_code == 204, answer.text
        assert source.next().body["target"]["value"] == 21
        assert api.items("/twins/registrations", probe=5)[0]["state"] == "answering"
