import json

import httpx
import pytest

from tests.support import plant
from tests.support.endpoint import dead_url, endpoint, registration  # noqa: F401
from tests.support.server import run_headrace

PUMP = "urn:ngsi-ld:Pump:a/b"


@pytest.fixture(scope="module")
def server(start_module_server):
    return start_module_server({})


@pytest.fixture
def twins(server):
    def run(*arguments, code=0):
        done = run_headrace("twins", *arguments, env={"HEADRACE_URL": server.url})
        assert (done.returncode, "Traceback" in done.stderr) == (code, False), done.stderr
        return done.stdout + done.stderr

    return run


def test_a_twin_is_created_set_searched_and_deleted(twins, server):
    place = 'location={"type": "Point", "coordinates": [13.4, 52.5]}'
    twins("create", PUMP, "--type", "Pump", "flow=1", "mode=auto", place)
    twins("set", PUMP, "flow", "-2.5", "--unit", "G51")
    [found] = httpx.get(f"{server.url}/ngsi-ld/v1/entities?type=Pump").json()
    assert found["flow"] == {"type": "Property", "value": -2.5, "unitCode": "G51"}
    assert found["mode"]["value"] == "auto"
    assert "-2.5" in twins("-q", "flow<0", "--sort", "-flow")
    assert "Did you mean flow<0" in twins("-q", "Flow<0")
    assert "52.50000" in twins("map")
    twins("delete", PUMP, "--yes")
    assert "gap" in twins("trend", f"{PUMP}|flow")
    assert httpx.get(f"{server.url}/ngsi-ld/v1/entities?type=Pump").json() == []


def test_a_subscription_is_created_paused_resumed_and_deleted(twins, server, endpoint):  # noqa: F811
    created = twins("subscriptions", "create", endpoint.url, "--type", "Valve", "--watch", "opening").strip()
    twins("subscriptions", "pause", created)
    plant.create(server, plant.entity("Valve", "v", opening=1))
    assert "is paused" in twins("subscriptions", "retry", created, code=1)
    twins("subscriptions", "resume", created)
    plant.create(server, plant.entity("Valve", "v", opening=2))
    assert endpoint.entity()["opening"]["value"] == 2
    twins("subscriptions", "delete", created, "--yes")
    assert httpx.get(f"{server.url}/ngsi-ld/v1/subscriptions").json() == []


def test_a_source_that_was_never_asked_is_found_dead(twins, server, dead_url):  # noqa: F811
    plant.post(server, "/ngsi-ld/v1/csourceRegistrations", registration(dead_url, entity={"type": "Far"}))
    [row] = json.loads(twins("registrations", "--json"))
    assert (row["state"], row["sent"]) == ("failing", 0) and "connect" in row["failure"].lower()
