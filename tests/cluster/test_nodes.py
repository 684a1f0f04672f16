"""One cluster of unlike nodes, used as a single server would be."""

import json
import re
import signal
import socket

import httpx
import pytest

from tests.support.amqp import amqp_channel, drain, new_queue, receive, send
from tests.support.cluster import Cluster
from tests.support.endpoint import Endpoint, subscribe
from tests.support.management import Manager, Tracing
from tests.support.mqtt import paho_client
from tests.support.routes import Client, as_bytes, route, update
from tests.support.server import run_headrace, wait_until
from tests.support.stomp import stomp_client

BIG = 2882429806056571124
ROUTES = [
    {"id": "live", "subscribe": ["plant/#"], "target": "twin", "twin": {"type": "Pump"}},
    route("sums", {"aggregate": {"window": "1000d", "fn": ["sum"]}}),
    route("copy"),
]
ACCESS = {
    "allowAnonymous": True,
    "anonymousRoles": ["admin"],
    "users": [{"name": "guest", "password": "guest", "roles": ["client"]}],
    "outbound": {"allow": ["loopback"]},
}

pytestmark = pytest.mark.timeout(400)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), {"routes": ROUTES, "access": ACCESS}) as cluster:
        cluster.start("wires", "wires,routes", "routes,twins")
        yield cluster


@pytest.fixture
def api(cluster):
    return Manager(cluster.nodes[2])


def twins(node):
    return httpx.Client(base_url=f"{node.url}/ngsi-ld/v1", timeout=60)


def test_nodes_are_listed_with_their_roles_and_share_the_partitions(cluster, api):
    def partitions():
        return [sum("/" in unit for unit in node["runs"]) for node in api.items("/nodes")]

    wait_until(lambda: partitions() in ([0, 2, 1], [0, 1, 2]), 60)
    listed = run_headrace("nodes", "--url", cluster.nodes[0].url, "--json")
    assert [(node["name"], node["state"], node["roles"]) for node in json.loads(listed.stdout)] == [
        ("node-1", "up", ["wires"]),
        ("node-2", "up", ["wires", "routes"]),
        ("node-3", "up", ["routes", "twins"]),
    ]
    assert "MQTT" not in cluster.nodes[2].log()


def test_a_message_crosses_nodes_and_wires_and_a_session_follows_its_client(cluster):
    one, two, _ = cluster.nodes
    with paho_client(one.mqtt_port, "rover", clean_session=False) as rover:
        rover.listen("news/#")
    with amqp_channel(two.amqp_port) as channel, stomp_client(one.stomp_port) as stomp:
        stomp.listen("/topic/news.a")
        send(channel, "news.a", large := bytes(range(256)) * 20_000, exchange="amq.topic", delivery_mode=2)
        assert stomp.bodies(1) == [large]
    with paho_client(two.http_port, "rover", clean_session=False, transport="websockets") as rover:
        assert rover.session_present and rover.next().payload == large


def test_a_client_that_has_finished_sending_still_gets_its_receipt(cluster):
    with socket.create_connection(("127.0.0.1", cluster.nodes[0].stomp_port), 30) as client:
        client.sendall(
            b"CONNECT\naccept-version:1.2\nhost:/\n\n\0SEND\ndestination:/queue/last\nreceipt:r\n\nx\0"
        )
        client.shutdown(socket.SHUT_WR)
        assert b"receipt-id:r" in client.makefile("rb").read()


def test_a_refused_client_that_is_still_writing_reads_why_and_harms_nobody(cluster):
    node = cluster.nodes[0]
    with paho_client(node.mqtt_port, reconnect_on_failure=False) as bystander:
        with socket.create_connection(("127.0.0.1", node.stomp_port), 30) as client:
            client.sendall(b"CONNECT\naccept-version:1.2\nhost:/\n\n\0NONSENSE\n\n\0" + bytes(8 << 20))
            assert b"ERROR" in client.makefile("rb").read()
        bystander.say("still/here", b"")


def test_a_stalled_client_holds_up_nobody_on_its_node(cluster, api):
    node = cluster.nodes[0]
    with paho_client(node.mqtt_port, "stalled") as stalled, paho_client(node.mqtt_port) as brisk:
        stalled.listen("flood", 0)
        brisk.listen("flood", 0)
        stalled.loop_stop()
        for _ in range(150):
            brisk.publish("flood", bytes(200_000))
            assert len(brisk.next().payload) == 200_000
        [row] = [row for row in api.items("/connections") if row["client"] == "stalled"]
        assert row["congested"] and row["bytesSent"] < 20_000_000


def test_a_reading_reaches_its_twin_its_subscriber_and_the_change_stream_and_is_traced(cluster, api):
    one, two, _ = cluster.nodes
    with Endpoint() as endpoint, twins(one) as client, Tracing(api, topic="plant/traced") as trace:
        path = subscribe(client, endpoint.url)
        with amqp_channel(one.amqp_port) as channel, paho_client(two.mqtt_port) as device:
            device.say("plant/traced", as_bytes(update(BIG, device="traced")))
            assert endpoint.entity()["flow"]["value"] == BIG
            [(_, _, created)] = receive(open_stream(channel), "Entity_Create", stream_offset="first")
        assert json.loads(created)["id"] == "urn:ngsi-ld:Pump:traced"
        [steps] = trace.journeys("notified")
        assert steps[:3] == ["broker: accepted", "route live: queued", "route live: written"]
        client.delete(path)
    history = api.http.get("/twins/history", params={"entity": "urn:ngsi-ld:Pump:traced", "format": "csv"})
    assert str(BIG) in history.text
    assert api.get("/twins/entities/urn:ngsi-ld:Pump:traced")["type"] == "Pump"


def test_odd_readings_stop_no_partition_and_no_twins(cluster, api):
    values = [
        "1e999",
        "9" * 400,
        '"\\ud800"',
        '"\\u0000"',
        "[" * 400 + "]" * 400,
        "[" * 5000 + "]" * 5000,
        "null",
    ]
    with paho_client(cluster.nodes[0].mqtt_port) as device:
        for value in values:
            for shape in ("%s", '{"odd": %s}', '{"identity": {"device": %s}, "body": 1}'):
                device.say("plant/odd", (shape % value).encode())
            device.say("plant/odd", as_bytes(update(12345, device="odd")).replace(b"12345", value.encode()))
        device.say("plant/odd", as_bytes(update(7, device="odd", signal="last")))
    with twins(cluster.nodes[0]) as client:
        wait_until(lambda: "last" in client.get("/entities/urn:ngsi-ld:Pump:odd").json(), 60)
    assert not any("worker ended" in node.log() for node in cluster.nodes)


def open_stream(channel):
    channel.basic_qos(prefetch_count=10)
    return channel


def test_commands_steer_and_count_all_partitions(cluster):
    with Client(cluster.nodes[1].mqtt_port, "out/sums") as client:
        assert client.command("pause", route="sums") == {"paused": ["sums"]}
        client.publish("in/sums", *(update(value, device=f"d{n}") for value in (1, 2) for n in range(12)))
        assert client.command("flush", route="sums") == {"flushed": 0}
        wait_until(lambda: client.stats("sums")["queueDepth"] == 24)
        client.command("resume", route="sums")
        wait_until(lambda: client.stats("sums")["stages"][0]["in"] == 24)
        assert client.command("flush", route="sums") == {"flushed": 12}
        assert [client.receive()["body"]["agg"]["sum"] for _ in range(12)] == [3] * 12


def test_dead_letters_come_back_to_the_broker_and_can_be_sent_again(cluster, api):
    name = "headrace.route.copy.dead-letter"
    with (
        paho_client(cluster.nodes[0].mqtt_port) as client,
        amqp_channel(cluster.nodes[1].amqp_port) as channel,
    ):
        client.say("in/copy", b"\xff not JSON")
        wait_until(lambda: api.get(f"/queues/{name}")["depth"])
        assert api.post(f"/queues/{name}/redrive")["sent"] == 1
        wait_until(
            lambda: api.get("/routes/copy")["deadLetters"] == 2 and api.get(f"/queues/{name}")["depth"]
        )
        assert drain(channel, name) == [b"\xff not JSON"]


def test_a_user_who_is_added_or_removed_is_known_to_the_twins_too(cluster, api):
    def status():
        url = f"{cluster.nodes[1].url}/ngsi-ld/v1/types"
        return httpx.get(url, auth=("ada", "a long password"), timeout=60).status_code

    assert status() == 401
    user = {"name": "ada", "roles": ["reader"], "password": "a long password"}
    assert api.http.post("/users", json=user).is_success
    wait_until(lambda: status() == 200)
    api.delete("/users/ada")
    wait_until(lambda: status() == 401)


def test_a_reload_reaches_every_partition(cluster):
    config = cluster.config | {"routes": [*ROUTES, route("added", {"project": {"set": {"new": True}}})]}
    assert all(node.reload(config) for node in cluster.nodes)
    with Client(cluster.nodes[0].mqtt_port, "out/added") as client:
        wait_until(lambda: client.command("get-stats", route=None)["routes"][-1]["id"] == "added")
        client.publish("in/added", *(update(1, device=f"d{n}") for n in range(12)))
        assert all(client.receive()["body"]["new"] for _ in range(12))


def test_a_reload_whose_topology_conflicts_is_refused_by_the_brokers_node(cluster):
    owner = cluster.owner_of("broker", cluster.nodes[2])
    with amqp_channel(owner.amqp_port) as channel:
        channel.queue_declare("taken", durable=True)
    queues = [{"name": "taken", "arguments": {"x-max-length": 1}}]
    before, earlier = owner.config_path.read_text(), len(owner.log())
    assert not owner.reload(cluster.config | {"broker": {"queues": queues}})
    wait_until(lambda: re.search("stays in force: .*'taken' exists, and differs", owner.log()[earlier:]))
    assert "was reloaded" not in owner.log()[earlier:]
    assert owner.reload(before)


def test_a_paused_broker_that_wakes_up_acknowledges_nothing_and_queues_keep_their_ways(cluster):
    owner = cluster.owner_of("broker", cluster.nodes[2])
    [other] = [node for node in cluster.nodes[:2] if node is not owner]
    with amqp_channel(other.amqp_port) as channel:
        graveyard = new_queue(channel)
        queue = new_queue(channel, max_priority=9, dead_letter_exchange="", dead_letter_routing_key=graveyard)
        send(channel, queue, b"low", priority=1)
        send(channel, queue, b"high", priority=8)
        send(channel, queue, b"expires", expiration="3000")
        send(channel, queue, b"delayed", headers={"x-delay": 3000})
    with paho_client(owner.mqtt_port, reconnect_on_failure=False) as client:
        owner.signal_all(signal.SIGSTOP)
        stale = client.publish("stale", b"x", 1, retain=True)
        wait_until(lambda: "now runs the broker" in other.log(), 60)
        owner.signal_all(signal.SIGCONT)
        wait_until(lambda: stale.is_published() or not client.is_connected(), 60)
        if stale.is_published():  # its node woke in time to pass it to the new broker
            assert [each["topic"] for each in Manager(other).items("/retained")] == ["stale"]
    wait_until(lambda: owner.readiness()[0] == 200 and "the wires worker ended" in owner.log(), 60)
    with amqp_channel(owner.amqp_port) as channel:
        assert receive(channel, graveyard)[0][2] == b"expires"
        assert [body for _, _, body in receive(channel, queue, 3)] == [b"high", b"low", b"delayed"]
