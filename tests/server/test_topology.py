"""Topology and policies from the config, the API and the command line, and what a reload changes."""

import json

import pytest

from headrace.config.loading import load
from headrace.core.settings import ConfigError
from tests.support.amqp import amqp_channel, depth, drain, send
from tests.support.management import Manager
from tests.support.mosquitto import Mosquitto
from tests.support.mqtt import paho_client
from tests.support.server import run_headrace, wait_until
from tests.support.users import http_as, users

TO_SPILL = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "spill"}
BROKER = {
    "exchanges": [{"name": "orders", "type": "topic"}],
    "queues": [{"name": "eu"}, {"name": "spill"}, {"name": "lost"}],
    "bindings": [
        {"exchange": "orders", "queue": "eu", "key": "eu.#"},
        {"exchange": "amq.fanout", "queue": "lost"},
    ],
    "policies": [
        {"name": "loose", "pattern": "^jobs", "arguments": {"x-max-length": 100}},
        {"name": "short", "pattern": r"^jobs\.", "priority": 1, "arguments": {"x-max-length": 2, **TO_SPILL}},
        {"name": "rest", "pattern": "^orders$", "arguments": {"alternate-exchange": "amq.fanout"}},
    ],
}


@pytest.fixture(scope="module")
def server(start_module_server):
    return start_module_server({"broker": BROKER})


def test_policies_apply_and_leave_declarations_alone_through_a_reload_and_a_crash(server):
    def fill():
        with amqp_channel(server.amqp_port) as channel:
            channel.confirm_delivery()
            channel.queue_declare("jobs.a", durable=True)
            channel.queue_declare("jobs.b", durable=True, arguments={"x-max-length": 1})
            channel.exchange_declare("orders", "topic", durable=True)
            for name in ("jobs.a", "jobs.b"):
                send(channel, name, b"1", b"2", b"3")
            for key in ("eu.1", "us.1"):
                send(channel, key, b"", exchange="orders")
            return [len(drain(channel, name)) for name in ("jobs.a", "jobs.b", "spill", "eu", "lost")]

    assert fill() == [2, 1, 3, 1, 1]
    assert Manager(server).get("/queues/jobs.a")["policy"] == "short"
    assert server.reload({"broker": BROKER | {"policies": []}})
    assert fill() == [3, 1, 0, 1, 0]
    server.write_config({"broker": BROKER})
    server.crash_and_restart()
    assert fill() == [2, 1, 3, 1, 1]


def test_a_reload_makes_namespaces_and_refuses_to_change_what_exists(server):
    assert server.reload({"broker": BROKER | {"namespaces": ["lab"]}})
    with amqp_channel(server.amqp_port, virtual_host="lab") as channel:
        channel.queue_declare("q")
    assert not server.reload({"broker": {"queues": [{"name": "eu", "arguments": {"x-max-length": 1}}]}})
    assert "broker.queues[0]: 'eu' exists, and differs in 'x-max-length'" in server.log()
    assert "only after a restart" not in server.log()


def test_a_reload_adds_changes_and_removes_a_bridge(server, tmp_path):
    with (
        Mosquitto(tmp_path) as remote,
        paho_client(remote.port) as far,
        paho_client(server.mqtt_port) as near,
    ):
        far.listen("#")
        for prefix in ("one/", "two/"):
            rules = [{"topic": "a", "remotePrefix": prefix}]
            bridge = {"name": "up", "host": "127.0.0.1", "port": remote.port, "out": rules}
            assert server.reload({"broker": BROKER, "bridges": [bridge]})
            near.say("a", b"1")
            assert far.next().topic == prefix + "a"
            wait_until(lambda: Manager(server).items("/bridges")[0]["queued"] == 0)
        assert server.reload({"broker": BROKER})
        assert Manager(server).items("/bridges") == []
    assert "internal error" not in server.log()


def test_the_commands_declare_list_and_delete(server):
    def command(*words):
        done = run_headrace(*words, "--url", server.url)
        assert done.returncode == 0, done.stderr
        return done.stdout

    api = Manager(server)
    command("exchanges", "add", "made", "--type", "topic")
    command("queues", "add", "q", "--argument", "x-max-length=1")
    command("bindings", "add", "made", "q", "a.*")
    assert [row["key"] for row in api.items("/bindings", search="made")] == ["a.*"]
    with amqp_channel(server.amqp_port) as channel:
        channel.confirm_delivery()
        send(channel, "a.b", b"1", b"2", exchange="made")
        assert depth(channel, "q") == 1
        channel.basic_consume("q", lambda *_: None)
        [row] = json.loads(command("consumers", "--json"))
        assert (row["queue"], row["wire"], row["unacked"]) == ("q", "amqp", 1)
    command("bindings", "delete", "made", "q", "a.*")
    assert api.refusal("POST", "/bindings/delete", {"exchange": "made", "queue": "q", "key": "a.*"})[0] == 404
    assert api.refusal("PUT", "/exchanges/odd", {"type": "odd"})[0] == 400
    assert "made" in command("exchanges")
    api.delete("/exchanges/made")
    assert api.items("/exchanges", search="made") == []


def test_the_api_asks_for_the_permissions_of_amqp(start_server):
    names = {"queues": ["eu"], "exchanges": ["mine"], "management": ["*"]}
    role = {"name": "own", "permissions": [{"allow": ["read", "write", "configure"], **names}]}
    server = start_server({"broker": BROKER, "access": {"users": users(ann="own"), "roles": [role]}})
    for status, method, path, body in [
        (204, "PUT", "/exchanges/mine", {}),
        (403, "PUT", "/exchanges/other", {}),
        (403, "DELETE", "/exchanges/orders", None),
        (403, "PUT", "/queues/eu", {"arguments": TO_SPILL}),
        (403, "POST", "/bindings", {"exchange": "orders", "queue": "eu"}),
        (403, "POST", "/bindings", {"exchange": "mine", "toExchange": "orders"}),
        (204, "POST", "/bindings", {"exchange": "mine", "queue": "eu"}),
    ]:
        assert http_as(server, "ann", method, path, body).status_code == status, (path, body)
    assert [row["exchange"] for row in http_as(server, "ann", "GET", "/bindings").json()["items"]] == ["mine"]


@pytest.mark.parametrize(
    ("broker", "cause"),
    [
        ({"bindings": [{"exchange": "amq.topic", "queue": "q"}]}, "list it under `queues`"),
        ({"queues": [{"name": "q", "arguments": {"x-expires": 0}}]}, "x-expires"),
        ({"queues": [{"name": "q", "arguments": {"x-expires": 1 << 70}}]}, "cannot be stored"),
        ({"policies": [{"name": "p", "pattern": "("}]}, "no regular expression"),
        ({"policies": [{"name": "p", "pattern": "", "arguments": {"x-max-priority": 1}}]}, "cannot set"),
    ],
)
def test_a_wrong_topology_is_refused(broker, cause):
    with pytest.raises(ConfigError, match=cause):
        load({"broker": broker})
