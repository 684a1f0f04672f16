"""What follows from the changes of several shards: notifications, change streams and roll-ups."""

import json
from collections import defaultdict
from datetime import UTC, datetime

import httpx
import pytest

from headrace.twins.sharding import shard_of
from tests.support.change_streams import stream_reader
from tests.support.cluster import Cluster
from tests.support.endpoint import Endpoint, subscribe
from tests.support.management import Manager, Tracing, part
from tests.support.plain_mqtt import PlainMqtt
from tests.support.server import wait_until
from tests.support.tenant import Tenant, done, link, prop, rel

POWER = {
    "id": "power",
    "type": "Meter",
    "attribute": "kw",
    "staleAfter": "never",
    "every": "50ms",
    "twin": {"type": "Site", "id": "urn:ngsi-ld:Site:all"},
    "write": {name: name for name in ("sum", "avg", "min", "max", "count")},
}
CONFIG = {
    "routes": [
        {
            "id": "meters",
            "subscribe": ["meter/+"],
            "target": "twin",
            "twin": {"type": "Meter", "id": "urn:ngsi-ld:Meter:{topic[1]}"},
        }
    ],
    "rollups": [POWER, POWER | {"id": "north", "namespace": "north"}],
    "twins": {"notifications": {"retryFirst": "20ms", "retryLongest": "100ms"}},
}
NAMES = [f"m{number}" for number in range(12)]
PUMPS = [f"urn:ngsi-ld:Pump:{name}" for name in NAMES]

pytestmark = pytest.mark.timeout(400)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    assert {shard_of("default", each, 3) for each in PUMPS} == {1, 2, 3}
    with Cluster(tmp_path_factory.mktemp("cluster"), CONFIG, leaseSecs=3) as cluster:
        cluster.start("wires,routes,twins")
        yield cluster


@pytest.fixture
def node(cluster):
    return cluster.nodes[0]


@pytest.fixture
def ngsi(node):
    with Tenant(node.url) as client:
        yield client


@pytest.fixture
def default(node):
    with httpx.Client(base_url=f"{node.url}/ngsi-ld/v1", timeout=60) as client:
        yield client


@pytest.fixture
def endpoint():
    with Endpoint() as server:
        yield server


def pumps(flow):
    return [{"id": each, "type": "Pump", "flow": prop(flow)} for each in PUMPS]


def upsert(client, entities):
    assert client.post("/entityOperations/upsert?options=update", json=entities).is_success


def set_flow(client, entity_id, flow):
    done(client.post(f"/entities/{entity_id}/attrs", json={"flow": prop(flow)}))


def by_entity(entities, attribute="flow"):
    found = defaultdict(list)
    for entity in entities:
        found[entity["id"]].append(entity[attribute]["value"])
    return found


def test_a_batch_is_one_notification_in_the_order_of_the_request(ngsi, endpoint):
    path = subscribe(ngsi, endpoint.url)
    upsert(ngsi, pumps(0))
    assert endpoint.next().body["data"] == pumps(0)
    set_flow(ngsi, PUMPS[0], 1)
    assert endpoint.entity()["flow"] == prop(1)
    wait_until(lambda: ngsi.get(path).json()["notification"].get("timesSent") == 2)


def test_each_entitys_changes_keep_their_order_through_batches_and_single_writes(ngsi, endpoint):
    subscribe(ngsi, endpoint.url)
    endpoint.open.clear()
    for flow in range(0, 6, 2):
        upsert(ngsi, pumps(flow))
        for each in PUMPS:
            set_flow(ngsi, each, flow + 1)
    endpoint.open.set()
    assert by_entity(endpoint.entities(72)) == {each: list(range(6)) for each in PUMPS}


def test_throttling_holds_for_all_shards_together(ngsi, endpoint):
    upsert(ngsi, pumps(0))
    path = subscribe(ngsi, endpoint.url, throttling=3600)
    set_flow(ngsi, PUMPS[0], 1)
    endpoint.entity()
    for flow in (2, 3):
        for each in PUMPS:
            set_flow(ngsi, each, flow)
    assert endpoint.requests.empty()
    done(ngsi.patch(path, json={"throttling": 0.01}))
    assert by_entity(endpoint.next().body["data"]) == {each: [3] for each in PUMPS}


def test_a_pause_and_a_deletion_hold_in_every_shard_once_they_are_answered(ngsi, endpoint):
    upsert(ngsi, pumps(0))
    path = subscribe(ngsi, endpoint.url, id="urn:s:1")
    done(ngsi.patch(path, json={"isActive": False}))
    for each in PUMPS:
        set_flow(ngsi, each, 1)
    done(ngsi.delete(path))
    subscribe(ngsi, endpoint.url, id="urn:s:1")
    for each in PUMPS:
        set_flow(ngsi, each, 2)
    assert by_entity(endpoint.entities(12)) == {each: [2] for each in PUMPS}


def test_a_notification_has_the_subscriptions_own_context(ngsi, endpoint):
    context = {"flow": "https://example.org/rate", "Pump": "https://example.org/Pump"}
    url = done(ngsi.post("/jsonldContexts", json={"@context": context}), 201).headers["Location"]
    ngsi.headers.update(link(str(ngsi.base_url.join(url))))
    subscribe(ngsi, endpoint.url)
    ngsi.create(flow=prop(1))
    received = endpoint.next()
    assert received.body["data"][0]["flow"] == prop(1)
    assert httpx.get(received.headers["Link"][1:].partition(">")[0]).json()["@context"] == context


def test_dead_notifications_of_all_shards_are_listed_oldest_first_and_sent_again(node, default, endpoint):
    api, valves = Manager(node), [each.replace("Pump", "Valve") for each in PUMPS]
    endpoint.answer = 400
    subscribe(default, endpoint.url, id="urn:s:dead", entities=[{"type": "Valve"}])
    path = f"/twins/subscriptions/{part('urn:s:dead')}"
    for each in valves:
        done(default.post("/entities", json={"id": each, "type": "Valve", "open": prop(True)}), 201)
        endpoint.entity()
    wait_until(lambda: api.get(f"{path}/dead-letters")["total"] == 12)
    letters = [
        letter for at in (0, 5, 10) for letter in api.items(f"{path}/dead-letters", offset=at, limit=5)
    ]
    assert [letter["data"][0]["id"] for letter in letters] == valves
    [row] = api.items("/twins/subscriptions", search="urn:s:dead")
    assert (row["state"], row["sent"], row["failed"], row["deadLetters"]) == ("failing", 12, 12, 12)
    assert "headrace_subscriptions_failing 1" in httpx.get(f"{node.url}/metrics").text

    endpoint.answer = 200
    assert api.post(f"{path}/redrive")["count"] == 12
    assert sorted(each["id"] for each in endpoint.entities(12)) == sorted(valves)
    wait_until(lambda: api.items("/twins/subscriptions", search="urn:s:dead")[0]["state"] == "active")


@pytest.mark.parametrize("members", [{}, {"throttling": 0.01}])
def test_a_trace_follows_a_reading_to_its_notification(node, default, endpoint, members):
    path = subscribe(default, endpoint.url, entities=[{"type": "Meter"}], **members)
    with Tracing(Manager(node), topic="meter/m0") as tracing, PlainMqtt(node.mqtt_port) as device:
        device.publish("meter/m0", json.dumps({"volts": len(members)}).encode())
        [journey] = tracing.journeys(until="notified")
    assert [step.rpartition(": ")[2] for step in journey[-2:]] == ["queued", "notified"]
    done(default.delete(path))


def test_a_change_stream_has_every_shards_requests_in_order_and_can_start_anywhere(node, ngsi):
    for each in PUMPS:
        ngsi.create(each, flow=prop(0))
    between = datetime.now(UTC).replace(microsecond=0)
    wait_until(lambda: (datetime.now(UTC) - between).total_seconds() > 1)  # AMQP's times are whole seconds
    later = datetime.now(UTC).replace(microsecond=0)
    for each in PUMPS:
        set_flow(ngsi, each, 1)
    wait_until(lambda: ngsi.name in [each["name"] for each in Manager(node).items("/namespaces")])
    with stream_reader(node, "Entities", "first", ngsi.name) as take:
        events = take(24)
    assert [data for _, data in events] == pumps(0) + pumps(1)
    assert [offset for offset, _ in events] == sorted({offset for offset, _ in events})
    for start, expected in ((events[7][0], events[7:]), (later, events[12:])):
        with stream_reader(node, "Entities", start, ngsi.name) as take:
            assert take(len(expected)) == expected


def test_a_deleted_tenants_totals_and_changes_do_not_reach_a_new_one_of_its_name(node, ngsi):
    def count():
        found = ngsi.get("/entities/urn:ngsi-ld:Site:all", params={"format": "simplified"})
        return found.json().get("count")

    meters = [{"id": f"urn:ngsi-ld:Meter:{name}", "type": "Meter", "kw": prop(1)} for name in NAMES]
    ngsi.headers["NGSILD-Tenant"], api = "north", Manager(node)
    upsert(ngsi, meters)
    wait_until(lambda: count() == 12)
    wait_until(lambda: "north" in [each["name"] for each in api.items("/namespaces")])
    api.delete("/namespaces/north")
    assert ngsi.get("/types").status_code == 404
    upsert(ngsi, meters[:1])
    assert wait_until(count) == 1
    wait_until(lambda: "north" in [each["name"] for each in api.items("/namespaces")])
    with stream_reader(node, "Entities", "first", "north") as take:
        assert [data["id"] for _, data in take(2)] == [meters[0]["id"], "urn:ngsi-ld:Site:all"]


def test_nothing_is_lost_or_doubled_when_a_shard_moves_and_every_node_is_killed(cluster, node, default):
    def send(*values):
        with PlainMqtt(node.mqtt_port) as device:
            for value in values:
                for number, name in enumerate(NAMES):
                    device.publish(f"meter/{name}", json.dumps({"kw": value * 100 + number}).encode())

    def site():
        found = default.get("/entities/urn:ngsi-ld:Site:all", params={"format": "simplified"}).json()
        return [found.get(name) for name in ("sum", "avg", "min", "max", "count")]

    def follow_links(endpoint):
        """Each pump's `q` reads its neighbour, which is in another process for some of them."""
        with Tenant(node.url) as ngsi:
            upsert(
                ngsi,
                [
                    {"id": each, "type": "Pump", "next": rel(PUMPS[at - 1]), "rank": prop(at)}
                    for at, each in enumerate(PUMPS)
                ],
            )
            subscribe(ngsi, endpoint.url, {"join": "inline"}, q="next{rank}<6")
            upsert(ngsi, pumps(1))
            found = {each["id"]: each["next"]["entity"]["id"] for each in endpoint.entities(6)}
            assert found == {PUMPS[at + 1]: PUMPS[at] for at in range(6)}

    expected = {
        f"urn:ngsi-ld:Meter:{name}": [100 * v + at for v in range(1, 7)] for at, name in enumerate(NAMES)
    }
    with Endpoint() as direct, Endpoint() as relayed, Endpoint() as linked:
        members = {"entities": [{"type": "Meter"}], "watchedAttributes": ["kw"]}
        subscribe(default, direct.url, **members)
        subscribe(default, relayed.url, endpoint={"cooldown": 1}, **members)
        direct.open.clear()
        relayed.open.clear()
        send(1, 2)
        [second] = cluster.start("routes")
        wait_until(lambda: cluster.owner_of("routes/1", node) is second, 60)
        send(3, 4)
        follow_links(linked)
        wait_until(lambda: site() == [4866, 405.5, 400, 411, 12], 60)
        send(5)
        second.kill()
        node.kill()
        direct.open.set()
        relayed.open.set()
        node.start()
        send(6)
        for subscriber in (direct, relayed):
            bodies = {}
            while sum(len(body["data"]) for body in bodies.values()) < 72:
                body = subscriber.next().body
                assert bodies.setdefault(body["id"], body) == body
            assert by_entity((each for body in bodies.values() for each in body["data"]), "kw") == expected
    wait_until(lambda: site() == [7266, 605.5, 600, 611, 12], 60)
    with stream_reader(node, "Entity_Update", "first") as take:
        readings = []
        while len(readings) < 72:
            readings += [data for _, data in take(1) if "kw" in data]
    assert by_entity(readings, "kw") == expected
