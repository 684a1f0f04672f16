"""Lookups, roll-ups, receivers and scripts' timers through the front door, on each kind of deployment."""

import json
import os
import signal

import httpx
import pytest

from tests.support.cluster import Cluster
from tests.support.endpoint import Endpoint
from tests.support.management import Manager, Tracing, part
from tests.support.postgres import new_database
from tests.support.routes import LARGE_INTEGER, Client, route
from tests.support.server import ServerProcess, run_headrace, wait_until
from tests.support.tenant import done, prop, rel

pytestmark = pytest.mark.timeout(400)

LOOKUP = {"lookup": {"id": "urn:x:{topic[2]}", "attributes": ["limit"], "into": "body"}}
LATER = 'if timer == () { #{timers: #{t: "1s"}} } else { #{body: #{fired: body}} }'
PUMPS = {"type": "Pump", "id": "urn:x:{topic[2]}", "relationships": {"line": "urn:x:{body.line}"}}
FLOW = {
    "id": "flow",
    "type": "Pump",
    "attribute": "flow",
    "groupBy": "line",
    "staleAfter": "1h",
    "every": "20ms",
    "twin": {"type": "Line"},
    "write": {"total": "sum"},
}
SITE = {"id": "site", "type": "Line", "attribute": "total", "groupBy": "site", "twin": {"type": "Site"}}
BRIEF = FLOW | {"id": "brief", "type": "Valve", "staleAfter": "300ms", "write": {"valves": "count"}}


def config(pager):
    webhook = {
        "url": f"{pager.url}/s3cret",
        "headers": {"X-Token": "s3cret", "X-Key": "{key}"},
        "body": {"what": "{event} {key}", "reading": "{reading}", "alarm": "{id}"},
    }
    retries = {"retryFirst": "20ms", "retryLongest": "100ms"}
    return {
        "routes": [
            route("lookup", LOOKUP),
            route("later", {"script": {"source": LATER, "state": {}}}, target="twin"),
            route("pumps", target="twin", twin=PUMPS),
            route("hot", {"alarm": {"name": "hot", "value": "body.t", "above": 80}}, key="body.of"),
        ],
        "rollups": [FLOW, FLOW | SITE, BRIEF],
        "receivers": [{"id": "pager", "webhook": webhook, "flood": {"noticesMax": 100}, **retries}],
        "limits": {"linkStallAfter": "500ms"},
    }


@pytest.fixture(scope="module")
def pager():
    with Endpoint() as endpoint:
        yield endpoint


@pytest.fixture(scope="module", params=["embedded", "postgres", "cluster"])
def server(request, tmp_path_factory, pager):
    folder = tmp_path_factory.mktemp("derived")
    if request.param == "cluster":
        with Cluster(folder, config(pager), partitions=2, leaseSecs=2) as cluster:
            [node] = cluster.start("wires,routes,twins")
            node.config = cluster.config
            yield node
    else:
        flags = ["--postgres", new_database()] if request.param == "postgres" else []
        with ServerProcess(folder, config(pager), flags=flags) as started:
            started.config = config(pager)
            yield started
        assert "Traceback" not in started.log()


@pytest.fixture
def twins(server):
    with httpx.Client(base_url=f"{server.url}/ngsi-ld/v1") as client:
        yield client


def upsert(twins, *entities):
    answer = twins.post("/entityOperations/upsert", params={"options": "update"}, json=entities)
    assert answer.status_code in (201, 204), answer.text


def settles(twins, name, value, attribute="total", **notes):
    def is_so():
        result = twins.get(f"/entities/urn:x:{name}").json().get(attribute, {})
        return result.get("value") == value and all(result[key]["value"] == notes[key] for key in notes)

    wait_until(is_so, 60, f"{name} = {value}")


def paged(pager, what):
    """Notices come at least once, so there may be repeats before it."""
    while (request := pager.next()).body["what"] != what:
        pass
    return request


def test_a_lookup_follows_its_twin_from_creation_to_deletion_and_is_traced(server, twins):
    with Client(server.mqtt_port, "out/lookup") as client:

        def becomes(expected):
            """In a cluster, the change and the message travel apart."""
            for _ in range(1 if "--nats" not in server.flags else 200):
                client.publish("in/lookup/a", {})
                if (found := client.receive()) == expected:
                    return
            pytest.fail(f"{found} is not {expected}")

        becomes({})
        for limit in (80, LARGE_INTEGER**2):
            upsert(twins, {"id": "urn:x:a", "type": "Limited", "limit": limit})
            becomes({"limit": limit})
        if "--nats" in server.flags:  # a partition must not go on with what the last owner told it
            os.kill(server.worker("twins"), signal.SIGKILL)
            wait_until(lambda: twins.get("/entities/urn:x:a").is_success, 60)
        done(twins.delete("/entities/urn:x:a"))
        with Tracing(Manager(server), topic="in/lookup/a") as trace:
            becomes({})
            trace.journeys("looked up")
            assert trace.detail("looked up").startswith("pipeline[0].lookup: ")


def test_a_message_that_is_tried_looks_up_the_real_twin(server, twins):
    upsert(twins, {"id": "urn:x:tried", "type": "Limited", "limit": LARGE_INTEGER**2})
    for twin, added in (("tried", {"limit": LARGE_INTEGER**2}), ("unknown", {})):
        tried = Manager(server).post("/routes/lookup/try", {"topic": f"in/lookup/{twin}", "payload": "{}"})
        assert [output["payload"] for output in tried["outputs"]] == [added]


def test_a_rollup_follows_readings_moves_faults_deletions_and_silence(server, twins):
    upsert(twins, *({"id": f"urn:x:{line}", "type": "Line", "site": rel("urn:x:weir")} for line in "ns"))
    with Client(server.mqtt_port) as client:
        for pump, flow in (("p1", 1), ("p2", 2), ("p3", 4)):
            client.publish(f"in/pumps/{pump}", {"line": "n", "flow": flow})
        settles(twins, "n", 7, counted=3, quality="GOOD")
        client.publish("in/pumps/p1", {"line": "s", "flow": 8})
        client.publish("in/pumps/p2", {"flow": None})
        settles(twins, "n", 4, counted=1, bad=1, quality="UNCERTAIN")
        settles(twins, "weir", 12, counted=2, quality="UNCERTAIN")
    done(twins.delete("/entities/urn:x:p1"))
    settles(twins, "s", 0, counted=0)
    upsert(twins, {"id": "urn:x:v", "type": "Valve", "line": rel("urn:x:n"), "flow": prop("open")})
    settles(twins, "n", 0, "valves", stale=1)


def test_a_webhook_keeps_a_device_s_text_as_text_and_its_dead_letters_go_again(server, pager):
    key, api, pager.answer = 'a", "b": "é\r\nX-Evil: 1', Manager(server), 422
    with Client(server.mqtt_port) as client:
        client.publish("in/hot", {"of": key, "t": 95})
    first = paged(pager, f"raised {key}")
    assert (first.body["reading"], first.headers["X-Token"], first.headers["X-Evil"]) == (95, "s3cret", None)
    assert first.headers["X-Key"] == 'a", "b": "%C3%A9%0D%0AX-Evil: 1'
    [letter] = wait_until(lambda: api.items("/twins/receivers/pager/dead-letters"))
    assert letter["reason"] == "the endpoint answered 422"
    pager.answer = 200
    assert run_headrace("receivers", "redrive", "pager", "--url", server.url).stdout == "Sent back: 1\n"
    assert pager.next().headers["Idempotency-Key"] == first.headers["Idempotency-Key"]
    shown = [server.log(), api.get("/config"), api.items("/twins/receivers"), letter]
    assert "s3cret" not in json.dumps(shown)


def test_a_notice_that_always_gets_a_server_error_is_set_aside_but_none_is_in_an_outage(server, pager):
    api, pager.answer = Manager(server), 500
    with Client(server.mqtt_port) as client:
        client.publish("in/hot", {"of": "poison", "t": 95})
        paged(pager, "raised poison")
        client.publish("in/hot", {"of": "sound", "t": 95})
    for _ in range(6):
        paged(pager, "raised sound")
    assert api.items("/twins/receivers/pager/dead-letters") == []
    taken = []
    pager.answer = lambda request: 500 if "poison" in request.body["what"] else taken.append(request) or 200
    [letter] = wait_until(lambda: api.items("/twins/receivers/pager/dead-letters"), 60)
    assert letter["reason"] == "the endpoint answered 500"
    assert [request.body["what"] for request in taken] == ["raised sound"]
    assert api.items("/twins/receivers")[0]["backlog"] == 0
    pager.answer = 200


def test_a_reload_adds_a_chat_receiver_and_changes_a_rollup(server, twins, pager):
    with Endpoint() as chat, Client(server.mqtt_port) as client:
        changed = server.config | {"rollups": [FLOW | {"write": {"total": "sum", "most": "max"}}]}
        room = {"id": "room", "apprise": {"url": f"json://127.0.0.1:{chat.server_port}/s3cret"}}
        changed["receivers"] = [*changed["receivers"], room | {"match": {"names": ["hot"]}}]
        client.publish("in/pumps/r1", {"line": "r", "flow": 3})
        settles(twins, "r", 3)
        assert server.reload(changed)
        settles(twins, "r", 3, "most")
        client.publish("in/hot", {"of": "boiler", "t": 99})
        assert chat.requests.get(timeout=120).body["title"].endswith("hot raised: boiler")
        paged(pager, "raised boiler")
        api = Manager(server)
        wait_until(lambda: not any(each["backlog"] for each in api.items("/twins/receivers")), 60)
        assert server.reload(server.config)
        wait_until(lambda: [each["id"] for each in api.items("/twins/receivers")] == ["pager"])


def test_everything_goes_on_after_kill_9(server, twins, pager):
    api, pager.answer = Manager(server), 503
    upsert(twins, *({"id": f"urn:x:{n}", "type": "Limited", "limit": n} for n in range(100)))
    with Client(server.mqtt_port) as client:
        client.publish("in/hot", {"of": "kept", "t": 90}, {"of": "shelved", "t": 90}, {"of": "last", "t": 90})
        first = pager.next()
        wait_until(lambda: api.items("/twins/receivers")[0]["backlog"] == 3, 60)
        [alarm] = [each for each in api.items("/alarms") if each["key"] == "shelved"]
        api.post(f"/alarms/{part(alarm['id'])}/shelve", {"reason": "known", "for": "1h"})
        wait_until(lambda: api.items("/twins/receivers")[0]["stalled"], 60)
        assert (
            'headrace_link_stalled{kind="receiver",name="pager"} 1' in httpx.get(f"{server.url}/metrics").text
        )
        client.publish("in/pumps/q1", {"line": "old", "flow": 5})
        settles(twins, "old", 5)
        client.publish("in/later/x", 7)
        client.publish("in/pumps/q1", {"line": "new", "flow": 6})
        server.kill()
    while not pager.requests.empty():
        pager.next()
    pager.answer = 200
    server.start()

    sent = {
        request.body["what"]: request.headers["Idempotency-Key"] for request in (pager.next(), pager.next())
    }
    assert set(sent) == {"raised kept", "raised last"}
    assert sent.get(first.body["what"], first.headers["Idempotency-Key"]) == first.headers["Idempotency-Key"]
    settles(twins, "old", 0, counted=0)
    settles(twins, "new", 6, counted=1)
    history = "/temporal/entities/urn:ngsi-ld:Device:in:later:x"
    fired = wait_until(
        lambda: twins.get(history, params={"format": "temporalValues"}).json().get("fired"), 60
    )
    assert [value for value, _ in fired["values"]] == [7]
    with Client(server.mqtt_port, "out/lookup") as client:
        for n in range(100):
            client.publish(f"in/lookup/{n}", {"n": n}, {"n": n, "last": True})
        found = sorted((client.receive() for _ in range(200)), key=lambda each: each["n"])
    assert found == [{"n": n, "limit": n} | last for n in range(100) for last in ({}, {"last": True})]
