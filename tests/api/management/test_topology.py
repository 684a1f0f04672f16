"""Policies, retained messages, the outcome of a publish, and what else the broker's pages ask of the API."""

import base64
import json

import httpx
import pika
import pytest

from tests.support import plant
from tests.support.management import Manager
from tests.support.mqtt import paho_client
from tests.support.server import run_headrace, wait_until

FROM_FILE = {"name": "from-file", "pattern": "^filed", "arguments": {"x-max-length": 7}}
OPERATOR = [
    {"allow": ["read", "write", "configure"], "management": ["*"], "queues": ["*"], "topics": ["own/#"]}
]


@pytest.fixture
def channel(server):
    with plant.channel(server) as opened:
        yield opened


def bodies(channel, queue):
    return [body for _, _, body in iter(lambda: channel.basic_get(queue, auto_ack=True), (None, None, None))]


def test_a_stored_policy_applies_at_once_and_outlives_a_reload_and_a_crash(start_server):
    server = start_server({"broker": {"policies": [FROM_FILE]}})
    api, short = Manager(server), {"pattern": "^jobs", "arguments": {"x-max-length": 2}}
    assert api.http.put("/queues/jobs", json={}).is_success
    for number in "123":
        api.post("/messages", {"queue": "jobs", "payload": number})
    reach = api.post("/policies/short/try", short)
    assert reach == {"queues": 1, "exchanges": 0, "names": ["jobs"], "overLimit": 1}
    assert api.get("/queues/jobs")["depth"] == 3
    assert api.http.put("/policies/short", json=short).status_code == 204
    assert api.get("/queues/jobs")["depth"] == 2

    assert api.refusal("PUT", "/policies/from-file", short)[0] == 409
    assert api.refusal("DELETE", "/policies/from-file")[0] == 409
    assert "no look-around" in api.refusal("PUT", "/policies/bad", {"pattern": "^(?!a)"})[1]
    assert "cannot set 'ttl'" in api.refusal("PUT", "/policies/bad", short | {"arguments": {"ttl": 1}})[1]
    server.reload({"broker": {"policies": [FROM_FILE | {"priority": 1}]}})
    listed = [(each["name"], each["source"], each["queues"]) for each in api.items("/policies")]
    assert listed == [("from-file", "config", 0), ("short", "store", 1)]
    assert [each["target"] for each in api.items("/audit", action="policy")] == ["short"]

    server.crash_and_restart()
    api = Manager(server)
    api.post("/messages", {"queue": "jobs", "payload": "4"})
    api.delete("/policies/short")
    api.post("/messages", {"queue": "jobs", "payload": "5"})
    with plant.channel(server) as channel:
        assert bodies(channel, "jobs") == [b"3", b"4", b"5"]

    for method, path in (
        ("PUT", "/namespaces/n"),
        ("PUT", "/policies/p?namespace=n"),
        ("DELETE", "/namespaces/n"),
    ):
        assert api.http.request(method, path, json=short).is_success
    assert api.http.put("/namespaces/n").is_success
    assert api.items("/policies", namespace="n") == []
    server.crash_and_restart()
    api = Manager(server)
    assert api.items("/policies", namespace="n") == []
    assert [each["name"] for each in api.items("/policies")] == ["from-file"]


def test_policies_retained_messages_and_keys_follow_permissions(start_server):
    users = [{"name": name, "password": name, "roles": [name]} for name in ("admin", "operator")]
    server = start_server(
        {"access": {"users": users, "roles": [{"name": "operator", "permissions": OPERATOR}]}}
    )
    admin, operator = (Manager(server, auth=(name, name)) for name in ("admin", "operator"))
    for topic in ("own/a", "other/a"):
        admin.publish(topic, "1", retain=True)
    assert [each["topic"] for each in operator.items("/retained")] == ["own/a"]
    assert operator.refusal("DELETE", "/retained", topic="other/a")[0] == 403
    assert operator.refusal("PUT", "/policies/all", {"pattern": ""})[0] == 403
    assert operator.refusal("POST", "/messages", {"exchange": "amq.fanout"})[0] == 403
    assert operator.refusal("POST", "/messages", {"exchange": "amq.topic", "key": "other.a"})[0] == 403
    [role] = operator.items("/roles", search="oper")
    assert (role["users"], role["builtIn"], role["permissions"][0]["topics"]) == (1, False, ["own/#"])

    old = admin.post("/users", {"name": "app", "roles": ["reader"], "apiKey": "add"})
    new = admin.http.patch("/users/app", json={"apiKey": "add"}).json()
    assert admin.refusal("PATCH", "/users/app", {"revokeKey": "nothing"})[0] == 400
    assert admin.http.patch("/users/app", json={"revokeKey": old["keyIds"][0]}).json()["apiKeys"] == 1
    logins = ({"Authorization": f"Bearer {each['apiKey']}"} for each in (old, new))
    assert [httpx.get(f"{server.url}/api/v1/whoami", headers=each).status_code for each in logins] == [
        401,
        200,
    ]


def test_a_retained_message_is_cleared_without_a_word_to_subscribers(server, api):
    api.publish("valve/state", "OPEN", retain=True)
    with paho_client(server.mqtt_port) as client:
        client.listen("valve/#")
        assert client.next().payload == b"OPEN"
        api.delete("/retained?topic=valve/state")
        client.listen("valve/+")
        api.publish("valve/end", "end")
        assert client.next().payload == b"end"
    assert api.refusal("DELETE", "/retained", topic="valve/state")[0] == 404
    assert api.refusal("DELETE", "/retained", topic="valve/#")[0] == 400
    assert api.items("/audit", action="retained.clear")[0]["target"] == "valve/state"


def test_a_publish_tells_what_became_of_it(api, channel):
    def send(queue, **headers):
        return api.post("/messages", {"queue": queue, "payload": str(headers), "headers": headers})

    channel.queue_declare("shut", arguments={"x-max-length": 1, "x-overflow": "drop-new"})
    channel.queue_declare("ring", arguments={"x-max-length": 1})
    channel.queue_declare("ranked", arguments={"x-max-priority": 5})
    assert (
        send("shut")
        == send("ring")
        == send("ranked")
        == send("ranked", priority="5")
        == {"outcome": "routed"}
    )
    assert send("shut") == {"outcome": "dropped", "notes": ["The queue 'shut' is full, and dropped it."]}
    assert "gave up a message" in send("ring")["notes"][0]
    assert bodies(channel, "ranked") == [b"{'priority': '5'}", b"{}"]
    assert "takes priorities up to 5" in send("ranked", priority="9", expiration="1")["notes"][0]
    wait_until(lambda: api.get("/queues/ranked")["dropped"] == 1)
    assert "held back until" in send("ranked", **{"x-delay": "600000"})["notes"][0]
    for name in ("priority", "expiration"):
        status, detail = api.refusal("POST", "/messages", {"queue": "ring", "headers": {name: "high"}})
        assert (status, f"invalid {name}" in detail) == (400, True)

    for queue in ("shut", "ranked"):
        channel.queue_bind(queue, "amq.direct", "a.b/c")
    sent = api.post("/messages", {"exchange": "amq.direct", "key": "a.b/c"})
    assert sent == {"outcome": "routed", "notes": ["The queue 'shut' is full, and dropped it."]}
    assert channel.basic_get("ranked", auto_ack=True)[0].routing_key == "a.b/c"


def test_only_a_dead_letter_that_goes_nowhere_counts_as_dropped(api, channel):
    channel.queue_declare("tomb")
    for name, key in (("kept", "tomb"), ("lost", "nowhere")):
        arguments = {"x-max-length": 0, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": key}
        channel.queue_declare(name, arguments=arguments)
        channel.basic_publish("", name, b"")
    counts = [
        (each["dropped"], each["deadLettered"]) for each in map(api.get, ("/queues/kept", "/queues/lost"))
    ]
    assert counts == [(0, 1), (1, 0)]


def test_a_queue_has_a_new_revision_after_each_change(api, channel):
    channel.queue_declare("revised")
    steps = (
        lambda: channel.basic_publish("", "revised", b""),
        lambda: channel.basic_get("revised"),
        lambda: channel.basic_nack(multiple=True),
        lambda: channel.queue_purge("revised"),
    )
    revisions = [api.get("/queues/revised/messages")["revision"]]
    for step in steps:
        step()
        channel.queue_declare("revised", passive=True)
        revisions.append(api.get("/queues/revised")["revision"])
    assert revisions == sorted(set(revisions))


def test_the_commands(server, api, channel):
    def run(*arguments, code=0):
        done = run_headrace(*arguments, env={"HEADRACE_URL": server.url})
        assert done.returncode == code, done.stderr
        return done.stdout + done.stderr

    channel.queue_declare("..")
    channel.queue_bind("..", "amq.direct", "dots")
    run("pub", "dots", '{"t": 1.10}', "--exchange", "amq.direct")
    assert '  exchange: amq.direct\n  {"t": 1.10}' in run("queues", "peek", "..")
    assert "7b 22 74 22" in run("queues", "peek", "..", "--hex")
    run(
        "policies",
        "set",
        "one",
        r"^\.\.$",
        "--argument",
        "x-max-length=1",
        "--argument",
        "x-overflow=drop-new",
    )
    assert json.loads(run("policies", "--json"))[0]["queues"] == 1
    assert "is full, and dropped it" in run("pub", "..", "more", "--queue", code=1)
    run("policies", "delete", "one")
    api.publish("cli/kept", "on", retain=True)
    assert "cli/kept" in run("retained", "cli/#")
    run("retained", "clear", "cli/kept")
    assert api.items("/retained", topic="cli/#") == []
    assert "allow: peek" in run("roles")


def test_a_peek_has_the_bytes_the_exchange_and_the_properties(api, channel):
    channel.queue_declare("seen")
    properties = pika.BasicProperties(app_id="erp", type="order", timestamp=5, user_id="guest")
    channel.basic_publish("", "seen", b'{"t": 21.0}', properties)
    api.post("/messages", {"queue": "seen", "payload": "AAEC\r\n/w==\n", "encoding": "base64"})
    first, second = api.items("/queues/seen/messages")
    assert base64.b64decode(first["payload"]["raw"]) == b'{"t": 21.0}'
    assert (first["exchange"], first["routingKey"]) == ("amq.default", "seen")
    assert first["headers"] == {"app-id": "erp", "type": "order", "timestamp": 5, "user-id": "guest"}
    assert second["payload"]["value"] == "AAEC/w=="
