"""Twins in several shards answer as a single server's do, also while their shards move."""

import json
import random
import threading

import httpx
import pytest

from headrace.twins.sharding import shard_of
from tests.support import random_queries
from tests.support.cluster import Cluster
from tests.support.endpoint import registration
from tests.support.management import Manager
from tests.support.plain_mqtt import PlainMqtt
from tests.support.server import wait_until
from tests.support.tenant import Tenant, done, point, prop, refused

ROUTES = [
    {"id": "here", "subscribe": ["pump/+"], "target": "twin", "twin": {"type": "Pump"}},
    {
        "id": "across",  # all in one partition, so that most of its writes are for another shard
        "subscribe": ["meter/+"],
        "partitionBy": "topic[0]",
        "pipeline": [
            {"lookup": {"id": "urn:ngsi-ld:Tariff:{topic[1]}", "attributes": ["price"], "into": "body"}}
        ],
        "target": "twin",
        "twin": {"type": "Meter", "id": "urn:ngsi-ld:Meter:{topic[1]}"},
    },
    {
        "id": "tenants",
        "subscribe": ["site/+/+"],
        "target": "twin",
        "twin": {"type": "Pump", "id": "urn:ngsi-ld:Pump:{topic[2]}", "namespace": "{topic[1]}"},
    },
]
NAMES = [f"m{number}" for number in range(12)]

pytestmark = pytest.mark.timeout(400)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), {"routes": ROUTES}, leaseSecs=3) as cluster:
        cluster.start("wires,routes,twins")
        yield cluster


@pytest.fixture(scope="module")
def both(cluster, server):
    """The same 300 awkward entities, in a cluster and on a single server."""
    chance = random.Random(7)
    entities = [{"id": each} | random_queries.members(chance) for each in random_queries.IDS]
    with Tenant(cluster.nodes[0].url) as sharded, Tenant(server.url) as single:
        single.name = single.headers["NGSILD-Tenant"] = sharded.name
        same((sharded, single), "POST", "/entityOperations/create", json=entities)
        yield sharded, single


@pytest.fixture
def ngsi(cluster):
    with httpx.Client(base_url=f"{cluster.nodes[0].url}/ngsi-ld/v1", timeout=60) as client:
        yield client


def same(both, method, path, **options):
    def seen(answer):
        body = answer.json() if answer.content else None
        has_next = 'rel="next"' in answer.headers.get("Link", "")
        return answer.status_code, body, answer.headers.get("NGSILD-Results-Count"), has_next

    sharded, single = (seen(client.request(method, path, **options)) for client in both)
    assert sharded == single, options
    return sharded[1]


def values(ngsi, entity_type, name, **options):
    params = {"type": entity_type, "format": "simplified", "limit": 100}
    answer = ngsi.get("/entities", params=params, **options)
    return {each["id"].rpartition(":")[2]: each.get(name) for each in answer.json() if answer.is_success}


def test_the_names_here_lie_in_every_shard():
    assert {shard_of("default", f"urn:ngsi-ld:Meter:{name}", 3) for name in NAMES} == {1, 2, 3}


def test_random_queries_give_the_same_pages_and_counts(both):
    chance, found = random.Random(1), 0
    for _ in range(150):
        params = random_queries.parameters(chance) | {"local": "true", "count": "true"}
        if "modifiedAt" not in params.get("orderBy", ""):  # each shard has its own stamps
            params |= {"limit": chance.choice([0, 5, 20, 100]), "offset": chance.choice([0, 0, 7, 70, 200])}
            found += len(same(both, "GET", "/entities", params=params))
    assert found > 1000


@pytest.mark.parametrize("order", [{}, {"orderBy": "a;desc,b"}, {"orderBy": "type"}])
def test_far_pages_follow_each_other(both, order):
    for offset in (65, 128, 129, 255, 280, 290, 300, 5000):
        same(both, "GET", "/entities", params={"type": "*", "offset": offset, "limit": 10} | order)


def test_types_entity_maps_and_joins_span_the_shards(both):
    for path in ("/types?details=true", "/types/A", "/attributes?details=true", "/attributes/a"):
        same(both, "GET", path)
    same(both, "GET", "/entities", params={"type": "A", "join": "flat", "joinLevel": 2})
    sharded, single = (done(each.get("/entityMaps?type=B&q=a"), 201) for each in both)
    assert list(sharded.json()["entityMap"]) == list(single.json()["entityMap"])
    mapped = {"NGSILD-EntityMap": sharded.headers["NGSILD-EntityMap"]}
    page = both[0].get("/entities?type=B&q=a&offset=66&limit=5", headers=mapped).json()
    assert [each["id"] for each in page] == list(single.json()["entityMap"])[66:71] != []


@pytest.mark.parametrize("mode", ["exclusive", "redirect"])
def test_what_any_shard_holds_cannot_be_claimed(cluster, mode):
    def claim(attribute, entity):
        body = registration("http://127.0.0.1:1", [attribute], entity, mode=mode)
        return tenant.post("/csourceRegistrations", json=body)

    with Tenant(cluster.nodes[0].url) as tenant:
        for name in NAMES:
            tenant.create(pump := f"urn:ngsi-ld:Pump:{name}", **{name: prop(1)})
            refused(claim(name, {"id": pump}), 409, "Conflict", pump)
            if mode == "redirect":  # an exclusive one has to name its entities
                refused(claim(name, {}), 409, "Conflict", pump)
        done(claim("heat", {"id": pump}), 201)


@pytest.mark.parametrize("view", [{}, {"bbox": "-1,-1,9,48", "across": 64}])
def test_the_map_has_the_same_marks(cluster, server, both, view):
    def rounded(node):
        answer = httpx.get(f"{node.url}/api/v1/twins/map", params={"namespace": both[0].name} | view)
        return json.loads(done(answer, 200).text, parse_float=lambda text: round(float(text), 6))

    assert rounded(cluster.nodes[0]) == rounded(server)
    assert len(rounded(server)["marks"]) > 3


def test_every_shard_is_asked_how_far_it_has_loaded(cluster):
    assert done(httpx.get(f"{cluster.nodes[0].url}/api/v1/twins/loading"), 200).json()["stage"] is None


def test_batches_merges_and_purges_have_the_same_outcomes(both):
    context = [{"speed": "https://example.org/speed"}]
    linked = {"Content-Type": "application/ld+json"}
    ids = [f"urn:y:{number}" for number in range(20)]
    speed = {"type": "Property", "value": 10**30, "limit": {"value": 5}}
    made = [{"id": each, "type": "Y", "speed": speed, "location": point(1, 2)} for each in ids]
    body = [each | {"@context": context} for each in [*made, made[3], made[0]]]
    assert len(same(both, "POST", "/entityOperations/create", json=body, headers=linked)["errors"]) == 2
    merges = [{"id": each, "speed": {"limit": 6}, "@context": context} for each in ["urn:y:no", *ids[::2]]]
    same(both, "POST", "/entityOperations/merge", json=merges, headers=linked)
    absent = same(
        both, "PATCH", "/entities/urn:y:1/attrs/rpm", json={"value": 1, "@context": context}, headers=linked
    )
    assert absent["detail"] == "urn:y:1 has no attribute rpm"
    same(both, "DELETE", "/entities", params={"type": "Y", "idPattern": "1"})
    same(both, "DELETE", "/entities", params={"type": "Y", "drop": "location"})
    assert len(same(both, "GET", "/entities", params={"type": "Y"})) == 9
    same(both, "DELETE", "/entities", params={"type": "Y"})


def test_a_route_reads_and_writes_the_twins_of_other_shards(cluster, ngsi):
    tariffs = [{"id": f"urn:ngsi-ld:Tariff:{name}", "type": "Tariff", "price": name} for name in NAMES]
    done(ngsi.post("/entityOperations/create", json=tariffs), 201)
    with PlainMqtt(cluster.nodes[0].mqtt_port) as device:
        for name in NAMES:
            device.publish(f"meter/{name}", b'{"kwh": 1}')
    wait_until(lambda: values(ngsi, "Meter", "price") == {name: name for name in NAMES})


def test_a_tenant_that_a_route_makes_is_known_and_can_be_deleted(cluster, ngsi):
    api, north = Manager(cluster.nodes[0]), {"headers": {"NGSILD-Tenant": "north"}}
    for reading in (1, 2):
        with PlainMqtt(cluster.nodes[0].mqtt_port) as device:
            for name in NAMES[reading:]:
                device.publish(f"site/north/{name}", b'{"rpm": %d}' % reading)
        expected = dict.fromkeys(NAMES[reading:], reading)
        wait_until(lambda expected=expected: values(ngsi, "Pump", "rpm", **north) == expected)
        wait_until(lambda: "north" in [each["name"] for each in api.items("/namespaces")])
        done(httpx.delete(f"{cluster.nodes[0].url}/api/v1/namespaces/north"))
        assert ngsi.get("/entities?type=Pump", **north).status_code == 404


def test_no_write_is_lost_and_no_answer_partial_while_shards_move_and_their_node_dies(cluster, ngsi):
    first, acknowledged, counts, is_over = cluster.nodes[0], {}, set(), threading.Event()
    valves = [{"id": f"urn:ngsi-ld:Valve:{name}", "type": "Valve", "turn": 0} for name in NAMES]
    done(ngsi.post("/entityOperations/create", json=valves), 201)

    def keep_turning():
        turn = 0
        while not is_over.wait(0.05):
            name, turn = NAMES[turn % len(NAMES)], turn + 1
            if ngsi.patch(f"/entities/urn:ngsi-ld:Valve:{name}/attrs", json={"turn": turn}).is_success:
                acknowledged[name] = turn
            counts.add(len(values(ngsi, "Valve", "turn")))

    def turn_all():
        before = max(acknowledged.values(), default=0)
        wait_until(lambda: all(acknowledged.get(name, 0) > before for name in NAMES), 120)

    (turning := threading.Thread(target=keep_turning)).start()
    try:
        [second] = cluster.start("routes")
        wait_until(lambda: cluster.owner_of("routes/1", first) is second, 60)
        turn_all()
        with PlainMqtt(first.mqtt_port) as device:
            for name in NAMES:
                device.publish(f"pump/{name}", b'{"rpm": 7}')
                device.publish(f"meter/{name}", b'{"kwh": 2}')
        second.kill()
        turn_all()
    finally:
        is_over.set()
        turning.join()
    assert counts - {0} == {len(NAMES)}  # 0 stands for a 503
    assert values(ngsi, "Valve", "turn") == acknowledged
    wait_until(lambda: values(ngsi, "Pump", "rpm") == dict.fromkeys(NAMES, 7))
    wait_until(lambda: values(ngsi, "Meter", "kwh") == dict.fromkeys(NAMES, 2))
