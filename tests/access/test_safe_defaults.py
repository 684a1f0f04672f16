"""What a server with users refuses, hides or keeps when nothing more is configured."""

import json
import stat
from copy import deepcopy
from functools import partial

import httpx
import pika
import pytest

from headrace.wires.mqtt.codes import BAD_LOGIN, NOT_AUTHORIZED
from tests.support.amqp import depth, new_queue, send
from tests.support.endpoint import Endpoint, subscription
from tests.support.management import Manager, Tracing
from tests.support.plain_mqtt import PlainMqtt
from tests.support.server import ServerProcess, run_headrace, wait_until
from tests.support.stomp import StompRefusal
from tests.support.users import DEVICE_ROLE, amqp_as, command_as, http_as, mqtt_as, stamp, stomp_as, users

TRACER = {
    "name": "tracer",
    "permissions": [
        {"allow": ["read"], "topics": ["#"], "queues": ["*"], "management": ["traces"]},
        {"deny": ["read"], "queues": ["payroll"]},
    ],
}
CONFIG = {
    "access": {
        "allowAnonymous": True,
        "users": users(
            admin="admin", reader="reader", app="client", stale="client", tracer="tracer", pump_7="device"
        ),
        "roles": [DEVICE_ROLE, TRACER],
    },
    "routes": [{"id": "live", "subscribe": ["ecv1/+/+/+/data/#"], "target": "twin"}],
}


@pytest.fixture(scope="module")
def server(start_module_server):
    return start_module_server(CONFIG)


def test_anonymous_clients_beside_users_have_no_rights(server):
    assert PlainMqtt(server.mqtt_port).code == BAD_LOGIN
    assert httpx.delete(f"{server.url}/ngsi-ld/v1/entities/urn:a").status_code == 401


def test_a_new_user_needs_a_named_role(server):
    result = command_as(server, "admin", "user", "add", "nobody")
    assert (result.returncode, "--role" in result.stderr) == (2, True)


def test_a_reader_cannot_purge(server):
    with amqp_as(server, "app") as channel:
        queue = new_queue(channel)
        send(channel, queue, b"kept")
        with pytest.raises(pika.exceptions.ChannelClosedByBroker), amqp_as(server, "reader") as reader:
            reader.queue_purge(queue)
        assert depth(channel, queue) == 1


def test_a_reader_takes_no_message_from_anyone(server):
    with amqp_as(server, "app") as channel, mqtt_as(server, "app", "worker") as worker:
        queue, stream = new_queue(channel), new_queue(channel, queue_type="stream")
        send(channel, queue, b"kept")
        send(channel, stream, b"seen")
        assert worker.subscribe("$share/workers/jobs") == 0
        for take in (lambda it: it.basic_get(queue), lambda it: it.basic_consume(queue, print)):
            refused = pytest.raises(pika.exceptions.ChannelClosedByBroker, match="may not consume")
            with refused, amqp_as(server, "reader") as reader:
                take(reader)
        for destination in (f"/queue/{queue}", f"/amq/queue/{queue}"):
            with pytest.raises(StompRefusal, match="may not consume"), stomp_as(server, "reader") as reader:
                reader.listen(destination)
        with mqtt_as(server, "reader") as reader:
            assert reader.subscribe(f"$queue/{queue}") == NOT_AUTHORIZED
            assert reader.subscribe("$share/workers/jobs") == NOT_AUTHORIZED
            assert reader.subscribe("jobs") == 0
            assert reader.subscribe(f"$stream/{stream}", **{"x-stream-offset": "first"}) == 0
            assert reader.next().payload == b"seen"
        with amqp_as(server, "reader") as reader:
            own = reader.queue_declare("", exclusive=True).method.queue
            reader.queue_bind(own, "amq.topic", "jobs")
            assert worker.publish("jobs", b"copy") == 0
            assert reader.basic_get(own)[2] == b"copy"
        assert len(http_as(server, "reader", "GET", f"/queues/{queue}/messages").json()["items"]) == 1
        assert http_as(server, "reader", "POST", "/delayed/purge").status_code == 403
        assert depth(channel, queue) == 1


def test_loopback_is_called_only_when_allowed_but_for_our_own_mqtt_listener(server):
    def health():
        return http_as(server, "admin", "GET", "/twins/subscriptions").text

    with Endpoint() as endpoint, mqtt_as(server, "app") as listener:
        listener.subscribe("told")
        for uri in (endpoint.url, f"mqtt://app:pw@127.0.0.1:{server.mqtt_port}/told"):
            http_as(
                server, "reader", "POST", "/ngsi-ld/v1/subscriptions", subscription(uri)
            ).raise_for_status()
        http_as(
            server,
            "app",
            "POST",
            "/ngsi-ld/v1/entities",
            {"id": "urn:p", "type": "Pump", "flow": {"type": "Property", "value": 1}},
        )
        assert b"urn:p" in listener.next().payload
        wait_until(lambda: "loopback must be listed" in health() or not endpoint.requests.empty())
        assert endpoint.requests.empty()
        allowing = deepcopy(CONFIG)
        allowing["access"]["outbound"] = {"allow": [f"loopback:{endpoint.server_port}"]}
        assert server.reload(allowing)
        assert endpoint.entity()["id"] == "urn:p"
        assert server.reload(CONFIG)


def test_a_trace_hides_a_denied_queue(server):
    with (
        amqp_as(server, "app") as channel,
        Tracing(Manager(server, auth=("tracer", "pw")), topic="pay") as trace,
    ):
        for queue in ("payroll", "open"):
            channel.queue_bind(new_queue(channel, queue), "amq.topic", "pay")
        channel.basic_publish("amq.topic", "pay", b"1")
        assert channel.basic_get("payroll", auto_ack=True)[2] == b"1"
        [journey] = trace.journeys(until="delivered")
    assert {"queue open: queued", "queue: queued"} <= set(journey)
    assert "payroll" not in json.dumps(trace.steps)
    assert [step["detail"] for step in trace.steps if step["place"] == "queue"] == [
        "hidden by your permissions"
    ]


def test_only_a_loss_of_rights_disconnects(server):
    def reload_with(*permissions):
        config = deepcopy(CONFIG)
        config["access"]["roles"][0]["permissions"] = permissions
        assert server.reload(config)

    def speak_for_valve():
        envelope = {"identity": {"device": "valve"}, "body": {"open": True}}
        return device.publish("ecv1/pump-7/c/i/data/x", json.dumps(envelope).encode())

    write, read = DEVICE_ROLE["permissions"]
    with mqtt_as(server, "pump-7") as device:
        assert speak_for_valve() == 0
        letters = "/queues/headrace.route.live.dead-letter"
        wait_until(lambda: http_as(server, "admin", "GET", letters).json()["depth"])
        reload_with(write, read, {"allow": ["write"], "topics": ["more"], "devices": ["valve"]})
        wait_until(lambda: device.publish("more") == 0)
        assert http_as(server, "admin", "POST", f"{letters}/redrive").json()["sent"] == 1
        wait_until(
            lambda: http_as(server, "app", "GET", "/ngsi-ld/v1/entities/urn:ngsi-ld:Device:valve").is_success
        )
        assert speak_for_valve() == 0
        history = partial(
            http_as, server, "admin", "GET", "/twins/history", entity="urn:ngsi-ld:Device:valve"
        )
        wait_until(lambda: len(history().json()) == 2)
        reload_with(read, {"allow": ["write"], "topics": ["ecv1/{user}/#", "more/#"], "devices": ["v*"]})
        wait_until(lambda: device.publish("more/yet") == 0)
        assert server.reload(CONFIG)
        assert device.next().code == NOT_AUTHORIZED


def test_a_lock_out_says_so_on_every_wire(server):
    def locked_out():
        """The count starts again each minute, which may come in the middle."""
        for guess in [PlainMqtt(server.mqtt_port, "stale", "old", wait=False) for _ in range(31)]:
            with guess:
                guess.next()
        with mqtt_as(server, "stale", wait=False) as client:
            answers = [client.next().properties.get("reason_string", "")]
        answers.append(http_as(server, "stale", "GET", "/whoami").text)
        for connect in (amqp_as, stomp_as):
            try:
                with connect(server, "stale"):
                    return False
            except (pika.exceptions.AMQPError, StompRefusal) as refusal:
                answers.append(str(refusal))
        return all("locked out" in each for each in answers)

    assert locked_out() or locked_out()
    assert any("locked out" in line and "'stale'" in line for line in server.log().splitlines())


def test_a_stuck_producer_is_reported_and_can_be_reset(server):
    def outcome(sequence):
        headers = {"Producer-Id": "line/1", "Producer-Seq": str(sequence)}
        return http_as(server, "app", "POST", "/publish/a", 1, headers).json()["outcome"]

    assert [outcome(10**15), outcome(1), outcome(2)] == ["unrouted", "duplicate", "duplicate"]
    [row] = json.loads(command_as(server, "admin", "producers", "--stuck", "--json").stdout)
    assert row | {"lastAccepted": ""} == {
        "id": "line/1",
        "user": "app",
        "sequence": 10**15,
        "lastAccepted": "",
        "duplicates": 2,
        "stuck": True,
    }
    assert "headrace_producers_stuck 1" in http_as(server, "admin", "GET", "/metrics").text
    assert "producer 'line/1' of user 'app' sends only duplicates" in server.log()
    assert command_as(server, "admin", "producers", "reset", "line/1", "--of", "app").returncode == 0
    assert [outcome(3), outcome(3)] == ["unrouted", "duplicate"]
    assert Manager(server, auth=("admin", "pw")).items("/producers", stuck="true") == []


def test_a_mark_from_before_there_were_users_holds_for_each_and_nobody_moves_it(start_server):
    def outcome(user, sequence):
        headers = {"Producer-Id": "old", "Producer-Seq": str(sequence)}
        return http_as(server, user, "POST", "/publish/a", 1, headers).json()["outcome"]

    server = start_server()
    with PlainMqtt(server.mqtt_port) as client:
        assert client.publish("a", user=stamp("old", 5)) == 0
    server.stop()
    server.write_config({"access": {"users": users(a="client", b="client")}})
    server.start()
    assert outcome("a", 10**15) == "unrouted"
    assert [outcome("b", 5), outcome("b", 6)] == ["duplicate", "unrouted"]
    server.crash_and_restart()
    assert [outcome("a", 7), outcome("b", 6), outcome("b", 7)] == ["duplicate", "duplicate", "unrouted"]


def test_a_data_folder_that_was_made_beforehand_becomes_private(tmp_path):
    server = ServerProcess(tmp_path)
    server.data.mkdir()
    server.data.chmod(0o755)
    assert run_headrace("user", "add", "a", "--role", "admin", "--data", server.data).returncode == 0
    with server:
        paths = [server.data, *server.data.glob("headrace.db*")]
        assert [path for path in paths if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


def test_an_operator_closes_a_connection(server):
    with mqtt_as(server, "app", "unwanted") as client:
        [row] = json.loads(
            command_as(server, "reader", "connections", "--search", "unwanted", "--json").stdout
        )
        assert command_as(server, "admin", "connections", "close", row["id"]).returncode == 0
        assert client.next().code >= 0x80
