"""Namespaces on different brokers: `plant` is on broker/1, and `depot` on the home broker."""

import asyncio
import base64
import hashlib
import json
import re
import signal
from contextlib import closing

import httpx
import pika
import pytest

from headrace.cluster.placement import spread
from tests.cluster.test_ingest import Device, bound_queue, numbers, reading
from tests.support.amqp import amqp_channel, drain, new_queue, send
from tests.support.cluster import Cluster, connected
from tests.support.devices import Meter
from tests.support.management import Manager, Tracing
from tests.support.mqtt import paho_client
from tests.support.ports import reserve_port
from tests.support.routes import as_bytes, route, update
from tests.support.server import run_headrace, wait_until
from tests.support.stomp import stomp_client

PLANT = {"namespace": "plant"}
IN_PLANT = {"user": "plant:guest", "password": b"guest"}
CONFIG = {
    "broker": {"namespaces": ["plant", "depot"], "queues": [{"name": "declared", **PLANT}]},
    "routes": [
        route("home"),
        route("copy", **PLANT),
        {"id": "live", "subscribe": ["pumps/#"], "target": "twin", "twin": {"type": "Pump"}, **PLANT},
        {"id": "up", "subscribe": ["up/#"], "target": "northbound", "publish": {"topic": "sent/up"}},
    ],
    "streams": [
        {
            "name": "created",
            "source": "Entity_Create",
            "batch": {"maxLatencyMs": 10},
            "sink": {"type": "file", "dir": "created", "maxFileBytes": 1},
            **PLANT,
        }
    ],
    "bridges": [{"name": "northbound", "host": "127.0.0.1", "port": reserve_port(Cluster), **PLANT}],  # down
    "access": {
        "allowAnonymous": True,
        "anonymousRoles": ["admin"],
        "users": [{"name": "guest", "password": "guest", "roles": ["admin"]}],
        "outbound": {"allow": ["loopback"]},
    },
}

pytestmark = pytest.mark.timeout(400)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("brokers"), CONFIG, leaseSecs=3) as cluster:
        [first] = cluster.start("wires,routes,twins")
        with plant_channel(first) as channel:
            send(channel, "declared", b"before the move")
        [second] = cluster.start("wires")
        wait_until(lambda: cluster.owner_of("broker/1", first) is second, 60)
        yield cluster


@pytest.fixture
def api(cluster):
    return manager_in("plant", cluster.nodes[0])


def manager_in(namespace, node):
    def name_it(request):
        request.url = request.url.copy_set_param("namespace", namespace)

    manager = Manager(node)
    manager.http.event_hooks = {"request": [name_it]}
    return manager


def plant_channel(node, **options):
    return amqp_channel(node.amqp_port, virtual_host="plant", **options)


def log_in(user):
    return lambda client: client.username_pw_set(user, "guest")


def test_shares_are_even_and_a_node_that_comes_or_goes_moves_only_its_own():
    before = spread(dict.fromkeys(range(12)), "abc")
    joined = spread(before, "abcd")
    assert sorted(joined.values()) == sorted("abcd" * 3)
    assert [node for unit, node in joined.items() if node != before[unit]] == ["d"] * 3
    left = spread(joined, "acd")
    assert sorted(left.values()) == sorted("acd" * 4)
    assert all(left[unit] == node for unit, node in joined.items() if node != "b")
    assert spread({0: "b", 1: "b"}, "abc") == {0: "b", 1: "a"}


def test_a_node_that_joins_is_handed_the_second_broker_with_its_queues(cluster):
    first = cluster.nodes[0]
    assert cluster.owner_of("broker", first) is first
    with plant_channel(first) as channel:
        assert drain(channel, "declared") == [b"before the move"]
    assert "worker ended" not in first.log()


def test_every_wire_finds_the_namespace_through_any_node(cluster, api):
    one, two = cluster.nodes
    with (
        paho_client(one.mqtt_port, "plain", log_in("plant:guest")) as plain,
        paho_client(two.http_port, "socket", log_in("plant:guest"), transport="websockets") as socket,
        paho_client(two.mqtt_port, "outsider") as outsider,
        stomp_client(one.stomp_port, vhost="plant") as stomp,
        plant_channel(two) as channel,
    ):
        for client in (plain, socket, outsider):
            client.listen("news")
        stomp.listen("/topic/news")
        send(channel, "news", b"amqp", exchange="amq.topic")
        api.http.post("/publish/news", content=b"http").raise_for_status()
        stomp.send("/topic/news", "stomp")
        socket.say("news", b"mqtt")
        sent = [b"amqp", b"http", b"stomp", b"mqtt"]
        assert [[client.next().payload for _ in sent] for client in (plain, socket)] == [sent, sent]
        assert stomp.bodies(4) == sent
        outsider.say("news", b"its own")
        assert outsider.next().payload == b"its own"
        assert {row["client"] for row in api.items("/sessions")} == {"plain", "socket"}
        assert "headrace_sessions 3" in httpx.get(f"{two.url}/metrics").text

        def count():
            outsider.listen("$SYS/broker/clients/connected")
            return outsider.next().payload

        wait_until(lambda: count() == b"3")
    with (
        pytest.raises(pika.exceptions.AMQPConnectionError, match="not found"),
        amqp_channel(one.amqp_port, virtual_host="nowhere"),
    ):
        pass


def test_routes_dead_letters_traces_twins_and_sinks_work_there(cluster, api):
    one, two = cluster.nodes
    with plant_channel(one) as channel, closing(Device(two, **IN_PLANT)) as device:
        output, influx = bound_queue(channel, "out.copy"), bound_queue(channel, "influx.#")
        with Tracing(api, topic="in/copy/traced") as trace:
            device.say(reading("in/copy/traced", 1), reading("in/home", 2))
            assert numbers(channel, output, 1) == [1]
            assert "route copy: published" in trace.journeys("published")[0]
        httpx.post(f"{one.url}/write?db=d&namespace=plant", content=b"m v=1").raise_for_status()
        assert drain(channel, influx) == [b"m v=1"]
        tap = api.post("/taps", {"topic": "#"})["id"]
        assert httpx.delete(f"{two.url}/api/v1/taps/{tap}").status_code == 204

        send(channel, "in.copy", b"\xff not JSON", exchange="amq.topic")
        wait_until(lambda: api.get("/routes/copy")["deadLettersWaiting"])
        assert api.post("/queues/headrace.route.copy.dead-letter/redrive")["sent"] == 1
        wait_until(lambda: api.get("/routes/copy")["deadLetters"] == 2)

        send(channel, "pumps.a", as_bytes(update(7, device="a")), exchange="amq.topic")
        wait_until(lambda: [row["delivered"] for row in api.items("/sinks")] == [1], 20)
    home = Manager(two)
    assert home.get("/routes/home")["in"] == 0
    assert "queue.redrive" in [row["action"] for row in home.items("/audit")]
    home.publish("up/a", "1")
    wait_until(lambda: [row["queued"] for row in api.items("/bridges")] == [1])


def test_a_new_namespace_user_and_route_work_at_once_and_deleting_leaves_nothing(cluster):
    home, fresh = Manager(cluster.nodes[0]), manager_in("fresh", cluster.nodes[1])
    home.http.put("/namespaces/fresh").raise_for_status()
    fresh.http.put("/routes/stored/definition", json={"config": route("stored")}).raise_for_status()
    home.post("/users", {"name": "ada", "roles": ["admin"], "password": "a long password"})
    ada = {"virtual_host": "fresh", "credentials": pika.PlainCredentials("ada", "a long password")}
    with amqp_channel(cluster.nodes[0].amqp_port, **ada) as channel:
        output = bound_queue(channel, "out.stored")
        send(channel, "in.stored", b"5", exchange="amq.topic")
        assert numbers(channel, output, 1) == [5]
    fresh.publish("kept", "1", retain=True)
    fresh.delete("/routes/stored/definition")
    home.delete("/namespaces/fresh")
    assert fresh.http.get("/queues").status_code == 404
    home.http.put("/namespaces/fresh").raise_for_status()
    assert fresh.items("/queues") == fresh.items("/retained") == []


def test_a_source_and_an_alarm_publish_into_another_brokers_namespace(cluster, api):
    alarm = {"alarm": {"name": "high", "above": 5}}
    watch = {"subscribe": ["ecv1/meter/+/+/data/#"], "pipeline": [alarm], "target": "twin"}
    with (
        Meter({0: [7]}) as meter,
        paho_client(cluster.nodes[0].mqtt_port, "", log_in("plant:guest")) as client,
    ):
        client.listen("ecv1/+/+/evt/#")
        client.listen("ecv1/+/+/+/evt/#")
        api.http.put("/routes/watch/definition", json={"config": watch}).raise_for_status()
        signals = [{"id": "level", "holding": 0}]
        source = {"type": "modbus", "host": "127.0.0.1", "port": meter.port, "signals": signals}
        api.http.put("/sources/meter/definition", json={"config": source}).raise_for_status()
        assert b"high" in client.next().payload
        api.delete("/sources/meter/definition")
        api.delete("/routes/watch/definition")


def test_a_login_at_another_broker_replaces_an_imported_hash_and_stays(cluster):
    def journal_has_argon2():
        async def read():
            async with connected(cluster.name) as nats:
                last = (await nats.state(nats.journal)).last_seq
                return [await nats.message(nats.journal, each) or b"" for each in range(before, last + 1)]

        return any(b"$argon2" in entry for entry in asyncio.run(read()))

    rabbitmq = "$rabbitmq$" + base64.b64encode(b"salt" + hashlib.sha256(b"saltguest").digest()).decode()
    Manager(cluster.nodes[0]).post("/users", {"name": "old", "roles": ["admin"], "importedHash": rabbitmq})
    before = cluster.nats.stream(f"{cluster.name}_journal").state.last_seq
    with paho_client(
        cluster.nodes[0].mqtt_port, "", log_in("plant:old"), reconnect_on_failure=False
    ) as client:
        wait_until(journal_has_argon2)
        Manager(cluster.nodes[0]).post("/users", {"name": "later", "roles": ["admin"], "certificate": True})
        client.listen("still/here")


def test_a_reload_at_the_home_brokers_node_is_checked_by_the_other_and_reaches_it(cluster, api):
    def with_queue(**queue):
        return cluster.config | {"broker": CONFIG["broker"] | {"queues": [queue | PLANT]}}

    def refuses(config, cause):
        assert not first.reload(config)
        wait_until(lambda: re.search(f"stays in force: .*{cause}", first.log()))

    first = cluster.nodes[0]
    refuses(with_queue(name="declared", arguments={"x-max-length": 1}), "'declared' exists, and differs")
    refuses(cluster.config | {"routes": [route("copy")]}, "another broker's")
    assert first.reload(with_queue(name="added"))
    wait_until(lambda: api.items("/queues", search="added"))


def test_a_broker_goes_on_while_the_home_broker_is_away(cluster):
    first, second = cluster.nodes
    pid = first.worker("wires")
    with plant_channel(second) as channel:
        output = bound_queue(channel, "out.copy")
        first.signal_worker("wires", signal.SIGSTOP)
        try:
            send(channel, "in.copy", b"9", exchange="amq.topic")
            assert numbers(channel, output, 1) == [9]
            assert "now runs the broker" not in second.log()
        finally:
            first.signal_worker("wires", signal.SIGCONT)
        channel.queue_delete(output)
    assert first.worker("wires") == pid


def test_its_nodes_death_loses_and_doubles_nothing_and_a_backup_has_it_all(cluster, tmp_path):
    first, second = cluster.nodes
    assert cluster.owner_of("broker/1", first) is second
    with plant_channel(first) as channel:
        output, seen = bound_queue(channel, "out.copy"), bound_queue(channel, "in.copy.seen")
        send(channel, work := new_queue(channel), b"1", b"2")
    sent = [reading("in/copy/seen" if number % 2 else "in/copy/unseen", number) for number in range(200)]
    with paho_client(first.mqtt_port, reconnect_on_failure=False) as bystander:
        bystander.listen("still/here")
        with closing(Device(first, **IN_PLANT)) as device:
            device.send(*sent[:100])
            second.kill()
            device.send(*sent[100:])
            assert [device.next().packet_id for _ in sent] == [each.packet_id for each in sent]
        bystander.say("still/here", b"yes")
        assert bystander.next().payload == b"yes"
    file = tmp_path / "all.backup"
    assert (done := run_headrace("backup", file, *cluster.store_flags())).returncode == 0, done.stderr

    def check(node):
        with plant_channel(node) as channel:
            assert drain(channel, work) == [b"1", b"2"]
            assert list(map(json.loads, drain(channel, seen))) == list(range(1, 200, 2))
            assert sorted(numbers(channel, output, 200)) == list(range(200))
        assert [row["queued"] for row in Manager(node).items("/bridges", **PLANT)] == [1]
        assert "gone back in time" not in node.log()

    check(first)
    first.kill()
    with Cluster(tmp_path / "restored", CONFIG, brokers=1) as restored:
        assert (done := run_headrace("restore", file, *restored.store_flags())).returncode == 0, done.stderr
        check(restored.start("wires,routes,twins")[0])
