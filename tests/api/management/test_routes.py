import json

import pytest

from tests.support.management import Manager
from tests.support.routes import Client, route, update
from tests.support.server import wait_until

GOOD_ONLY = {"filter": {"quality": "GOOD"}}
CONFIG = {
    "routes": [
        route("sieve", GOOD_ONLY),
        route("window", {"aggregate": {"window": "1000d", "fn": ["max"]}}),
        route("twin", GOOD_ONLY, target="twin"),
        route("archive", target="stream:archive"),
    ],
    "streams": [{"name": "archive", "sink": {"type": "file", "format": "parquet", "dir": "archive"}}],
}


@pytest.fixture(scope="module")
def server(start_module_server):
    return start_module_server(CONFIG)


def test_paused_route_gathers_a_backlog_and_counts_by_stage(api):
    assert api.post("/routes/sieve/pause")["paused"] is True
    for quality in ("GOOD", "BAD", "GOOD"):
        api.publish("in/sieve", json.dumps(update(1, quality=quality)))
    assert {each["id"]: each["queueDepth"] for each in api.items("/routes")}["sieve"] == 3
    assert api.post("/routes/sieve/resume")["paused"] is False
    wait_until(lambda: api.get("/routes/sieve")["queueDepth"] == 0)
    sieve = api.get("/routes/sieve")
    [stage] = sieve["stages"]
    assert (stage["stage"], stage["in"], stage["out"], sum(stage["dropped"].values())) == ("filter", 3, 2, 1)
    assert (sieve["subscribe"], sieve["target"], sieve["out"]) == (["in/sieve/#"], "local", 2)
    assert sieve["config"]["pipeline"][0]["filter"]["quality"] == "GOOD"


def test_flush_closes_the_window(server, api):
    with Client(server.mqtt_port, "out/window") as client:
        client.publish("in/window", update(3), update(8))
        assert api.post("/routes/window/flush") == {"flushed": 1}
        assert client.receive()["body"]["samples"][0]["value"] == 8


def test_playground_changes_nothing(api):
    def attempt(payload):
        return api.post("/routes/twin/try", {"topic": "in/twin", "payload": payload})

    [output] = attempt(json.dumps(update(4.5, device="tried")))["outputs"]
    assert output["entity"]["flow"]["value"] == 4.5
    assert attempt(json.dumps(update(1, quality="BAD")))["steps"][0]["outcome"] == "dropped"
    assert attempt("{")["outputs"][0]["failedAt"] == "decode"
    assert (api.get("/routes/twin")["in"], api.get("/twins/entities")["total"]) == (0, 0)


def test_sink_shows_its_backlog(api):
    api.publish("in/archive", json.dumps(update(1)))
    assert [each["name"] for each in api.items("/queues", kind="stream")] == ["archive"]
    [sink] = api.items("/sinks")
    assert (sink["name"], sink["type"], sink["backlog"], sink["lastError"]) == ("archive", "file", 1, None)


def test_unknown_route_lists_the_known(api):
    status, detail = api.refusal("POST", "/routes/seive/pause")
    assert (status, "sieve, window" in detail) == (404, True)


def test_dead_letters_reach_the_mended_route_once_even_after_a_crash(start_server):
    def config(key):
        twin = {"type": "Tank", "id": f"urn:ngsi-ld:Tank:{{body.{key}}}"}
        return {"routes": [route("tanks", target="twin", twin=twin), route("other", subscribe=["in/#"])]}

    server = start_server(config("misspelt"))
    api = Manager(server)
    for level in range(3):
        api.publish("in/tanks", json.dumps({"name": "a", "level": level}))
    queue = f"/queues/{api.get('/routes/tanks')['deadLetterQueue']}"
    assert api.post(f"{queue}/redrive")["sent"] == 3  # and they die again
    assert "misspelt" in api.items(f"{queue}/messages")[0]["headers"]["x-reason"]

    assert server.reload(config("name"))
    assert api.post(f"{queue}/redrive") == {"sent": 3, "left": 0, "reason": None}
    assert api.get("/routes/other")["in"] == 3
    server.crash_and_restart()
    wait_until(lambda: api.get("/routes/tanks")["queueDepth"] == 0)
    rows = api.get("/twins/history", entity="urn:ngsi-ld:Tank:a", attribute="level")
    assert ([row["value"] for row in rows], api.get(queue)["depth"]) == ([0, 1, 2], 0)
