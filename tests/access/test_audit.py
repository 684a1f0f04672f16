"""The audit log says who did what, from where, by every way in."""

import json

import pytest

from headrace.access.audit import AuditLog
from headrace.access.sender import Sender
from headrace.core.clock import ManualClock
from tests.support.amqp import new_queue
from tests.support.management import Manager
from tests.support.plain_mqtt import PlainMqtt
from tests.support.server import ServerProcess, run_headrace, wait_until
from tests.support.users import amqp_as, command_as, http_as, mqtt_as, stomp_as, users

AUDITOR = {"name": "auditor", "permissions": [{"allow": ["read"], "management": ["audit"]}]}
CONFIG = {
    "access": {"users": users(admin="admin", ann="admin", app="client", eve="auditor"), "roles": [AUDITOR]},
    "routes": [{"id": "live", "subscribe": ["data/#"], "target": "twin"}],
}


@pytest.fixture(scope="module")
def server(start_module_server):
    return start_module_server(CONFIG)


def events(server, **params):
    """Oldest first."""
    rows = Manager(server, auth=("admin", "pw")).items("/audit", **params)[::-1]
    return [(row["action"], row["target"], row["user"], row["wire"]) for row in rows]


def test_each_way_in_is_logged_and_outlives_a_kill(server):
    def ask(method, path, body=None):
        return http_as(server, "ann", method, path, body).raise_for_status()

    ask("POST", "/users", {"name": "root", "roles": ["admin"], "password": "a secret"})
    ask("PATCH", "/users/root", {"roles": ["reader"]})
    ask("DELETE", "/users/root")
    with amqp_as(server, "ann") as channel:
        channel.queue_purge(new_queue(channel, "a\nb"))
        channel.queue_delete("a\nb")
        channel.exchange_declare("x")
        channel.exchange_delete("x")
        new_queue(channel, "q")
    ask("POST", "/queues/q/purge")
    ask("DELETE", "/queues/q")
    ask("POST", "/routes/live/pause")
    with mqtt_as(server, "ann") as client:
        client.subscribe("answer")
        for verb in ("ping", "resume", "reload-config"):
            device = ask("GET", "/overview").json()["device"]
            client.publish(f"ecv1/{device}/telemetry-processor/cmd/{verb}", b"", response_topic="answer")
            assert json.loads(client.next().payload)["ok"]
    flow = {"type": "Property", "value": 1}
    ask(
        "POST",
        "/ngsi-ld/v1/entityOperations/create",
        [{"id": f"urn:{n}", "type": "T", "flow": flow} for n in "abc"],
    )
    ask("DELETE", "/ngsi-ld/v1/entities/urn:a/attrs/flow")
    ask("DELETE", "/ngsi-ld/v1/entities/urn:a")
    ask("DELETE", "/ngsi-ld/v1/temporal/entities/urn:a")
    ask("POST", "/ngsi-ld/v1/entityOperations/delete", ["urn:b", "urn:none"])
    ask("DELETE", "/ngsi-ld/v1/entities?type=T")
    assert http_as(server, "app", "POST", "/routes/live/pause").status_code == 403
    assert server.reload(CONFIG)
    wait_until(lambda: ("config.reload", "", "", "signal") in events(server))
    server.crash_and_restart()

    assert [each for each in events(server, user="ann") if each[0] != "login.accept"] == [
        (action, target, "ann", wire)
        for action, target, wire in [
            *((f"user.{verb}", "root", "http") for verb in ("add", "change", "delete")),
            ("queue.purge", "a\nb", "amqp"),
            ("queue.delete", "a\nb", "amqp"),
            ("exchange.delete", "x", "amqp"),
            ("queue.purge", "q", "http"),
            ("queue.delete", "q", "http"),
            ("route.pause", "live", "http"),
            ("route.resume", "live", "mqtt"),
            ("config.reload", "", "mqtt"),
            ("attribute.delete", "urn:a flow", "http"),
            ("entity.delete", "urn:a", "http"),
            ("history.delete", "urn:a", "http"),
            ("entity.delete", "urn:b", "http"),
            ("entity.purge", "", "http"),
        ]
    ]
    assert events(server, action="route.pause") == [("route.pause", "live", "ann", "http")]
    [added] = json.loads(command_as(server, "admin", "audit", "--action", "user.add", "--json").stdout)
    assert (added["detail"], added["peer"][:10]) == ("roles: admin, password: set", "127.0.0.1:")
    assert "queue.delete target='a\\nb' namespace='default' user='ann' wire='amqp' peer='127." in server.log()
    assert "a secret" not in server.log()
    shown = http_as(server, "eve", "GET", "/audit", category="deletion").json()["items"]
    assert {row["target"] for row in shown} == {"hidden by your permissions"}


def test_logins_are_logged_on_each_wire(server):
    with mqtt_as(server, "app"), amqp_as(server, "app"), stomp_as(server, "app"):
        http_as(server, "app", "GET", "/whoami")
    for name in ("app", "my password"):
        with PlainMqtt(server.mqtt_port, name, "wrong"):
            pass
    assert {each[3] for each in events(server, action="login.accept", user="app")} == {
        "mqtt",
        "amqp",
        "stomp",
        "http",
    }
    assert [each[2] for each in events(server, action="login.refuse")] == ["app", ""]
    assert "my password" not in server.log()


@pytest.mark.embedded_store
def test_a_change_of_users_while_the_server_is_stopped_is_logged(tmp_path):
    server = ServerProcess(tmp_path, CONFIG)
    assert run_headrace("user", "add", "bob", "--role", "admin", "--data", server.data).returncode == 0
    with server:
        [(_, target, user, wire)] = events(server, action="user.add")
    assert (target, user[:7], wire) == ("bob", "system:", "command line")


class Stored(dict):
    writes = 0

    def restored(self, kind):
        return dict(self)

    def put(self, kind, key, value):
        self[key] = value
        self.writes += 1

    def delete(self, kind, key):
        del self[key]


def test_floods_are_counted_and_push_out_nothing_else():
    store, clock = Stored(), ManualClock()
    audit = AuditLog(store, clock, 500)
    audit.record(Sender("ann"), "user.add", target="root")
    for number in range(10_000):
        peer = f"10.0.{number // 250}.{number % 250}:1"
        audit.record_login("login", f"pump-{number}", "mqtt", peer)
        audit.record_login("refused-login", "", "mqtt", peer, "wrong credentials")
        audit.record(Sender("app"), "entity.delete", target=f"urn:{number}")
    audit.record_login("operator-login", "ann", "http", "10.1.1.1:1")
    audit.record_login("refused-login", "ann", "http", "10.2.2.2:1", "wrong credentials")
    audit.record(Sender("bob"), "entity.delete", target="urn:precious")
    clock.advance(60_000)
    assert store.writes < 500

    kept = list(AuditLog(store, clock, 500).events())
    for category in ("login", "refused-login", "deletion"):
        assert (
            sum(each.count for each in kept if each.category == category and each.user not in ("ann", "bob"))
            == 10_000
        )
    assert [each.action for each in kept if each.user in ("ann", "bob")] == [
        *("user.add", "login.accept", "login.refuse", "entity.delete")
    ]
    for number in range(2000):
        audit.record_login("login", f"pump-{number}", "mqtt", "10.0.0.1:1")
        audit.record(Sender("app"), "entity.delete", target=f"urn:{number}")
        clock.advance(1000)
    kept = list(AuditLog(store, clock, 500).events())
    assert (kept[0].target, sum(each.category == "login" for each in kept)) == ("root", 500)
    assert "urn:precious" in [each.target for each in kept]
