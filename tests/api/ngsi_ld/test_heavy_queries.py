import math
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.endpoint import Endpoint, register, subscribe
from tests.support.mqtt import paho_client
from tests.support.tenant import Tenant, done, prop, refused

ENDLESS = "|".join(f"samples=={number}" for number in range(1, 500))


@pytest.fixture(scope="module")
def server(start_module_server):
    return start_module_server({"twins": {"queryTimeout": "3s"}})


def test_the_wires_are_served_while_a_query_runs_into_its_limit(server, ngsi):
    """Unchecked, this one entity would take many minutes."""
    ngsi.create(samples=[0] * 1_500_000)
    ngsi.create("urn:x:small", flow=0)
    endless = {"type": "Pump", "q": ENDLESS}
    with ThreadPoolExecutor() as pool, paho_client(server.mqtt_port) as device:
        device.listen("echo")
        query, rounds = pool.submit(ngsi.get, "/entities", params=endless), 0
        while not query.done():
            device.say("echo", str(rounds))
            assert device.next().payload == str(rounds).encode()
            done(ngsi.patch("/entities/urn:x:small/attrs", json={"flow": prop(rounds)}))
            rounds += 1
    refused(query.result(), 403, "TooComplexQuery", "queryTimeout")
    assert rounds > 5


def test_a_subscriptions_endless_q_holds_up_neither_the_write_nor_other_subscribers(server, ngsi):
    with Endpoint() as heavy, Endpoint() as light:
        subscribe(ngsi, heavy.url, q=ENDLESS)
        subscribe(ngsi, light.url, {"attributes": ["flow"]})
        ngsi.create(samples=[0] * 1_500_000, flow=1)
        assert light.entity()["flow"] == prop(1)
        assert "urn:ngsi-ld:Pump:1: " in server.log()
        ngsi.create("urn:x:small", samples=[499])
        assert heavy.entity()["id"] == "urn:x:small"


def test_a_query_over_split_entities_has_a_limit_and_serves_the_wires(server, ngsi):
    with Endpoint(404) as source, ThreadPoolExecutor() as pool:
        for number in range(20):
            batch = [{"id": f"urn:x:{number}:{n}", "type": "Pump", "samples": [0] * 200} for n in range(100)]
            done(ngsi.post("/entityOperations/create", json=batch), 201)
        register(ngsi, source.url)
        params = {"type": "Pump", "q": ENDLESS, "splitEntities": "true"}
        query, rounds = pool.submit(ngsi.get, "/entities", params=params), 0
        source.next()
        while not query.done():
            done(ngsi.get("/entities/urn:x:0:0", params={"local": "true"}), 200)
            rounds += 1
    refused(query.result(), 403, "TooComplexQuery", "queryTimeout")
    assert rounds > 5


def test_a_page_has_a_limit_in_bytes(start_server):
    with Tenant(start_server({"twins": {"queryTimeout": "2m"}}).url) as ngsi:
        for number in range(17):
            ngsi.create(f"urn:x:{number}", picture={"json": {"data": "x" * 4_000_000}})
        for way in ({}, {"idPattern": "x"}, {"orderBy": "id"}):
            refused(
                ngsi.get("/entities", params={"type": "Pump", **way}), 403, "TooManyResults", "lower limit"
            )
            assert len(ngsi.find(type="Pump", offset=15, pick="id", count="true", **way)) == 2


def zigzag(count, upright=False):
    """Each of its edges crosses each edge of an upright one."""
    points = [[number % 2, number / count] for number in range(count)]
    return [point[::-1] for point in points] if upright else points


def located(kind, coordinates):
    return {"type": "GeoProperty", "value": {"type": kind, "coordinates": coordinates}}


@pytest.mark.parametrize(
    ("location", "cause"),
    [
        (located("LineString", zigzag(2_000, upright=True)), "pairs of edges may cross"),
        (located("Polygon", [[*zigzag(1_000), *zigzag(1_000, upright=True), [0, 0]]]), "edges may cross"),
        (located("Polygon", [[*zigzag(60), *zigzag(60, upright=True), [0, 0]]]), "over 500 pairs"),
        (located("LineString", zigzag(50_000, upright=True)), "comparing 2000 positions with 50000"),
    ],
    ids=["crossing", "crossing itself", "slow to repair", "long"],
)
def test_a_subscriptions_endless_geoq_is_not_tried(server, ngsi, location, cause):
    geo = {"georel": "intersects", "geometry": "LineString", "coordinates": zigzag(2_000)}
    with Endpoint() as subscriber:
        path = subscribe(ngsi, subscriber.url, geoQ=geo)
        ngsi.create(location=location)
        (line,) = [line for line in server.log().splitlines() if path.rpartition("/")[2] in line]
        assert "urn:ngsi-ld:Pump:1: " in line
        assert cause in line
        ngsi.create("urn:x:plain", location=located("LineString", [[0.5, 0], [0.5, 1]]))
        assert subscriber.entity()["id"] == "urn:x:plain"


def circle(count, radius):
    angles = [2 * math.pi * number / count for number in (*range(count), 0)]
    return [[[round(radius * math.cos(angle), 9), round(radius * math.sin(angle), 9)] for angle in angles]]


def test_a_huge_polygon_is_measured_only_from_points(server, ngsi):
    geo = {"georel": "near;maxDistance==20000", "geometry": "Polygon", "coordinates": circle(30_000, 1)}
    with Endpoint() as subscriber:
        subscribe(ngsi, subscriber.url, geoQ=geo)
        ngsi.create("urn:x:line", location=located("LineString", [[1.1, 0], [1.1, 1]]))
        assert "comparing 30001 positions with 2 takes too long" in server.log()
        ngsi.create("urn:x:far", location=located("Point", [0.9, 0.9]))
        ngsi.create("urn:x:near", location=located("Point", [1.1, 0]))
        assert subscriber.entity()["id"] == "urn:x:near"


def test_large_geometries_that_are_not_tangled_are_tried(ngsi):
    with Endpoint() as subscriber:
        geo = {"georel": "within", "geometry": "Polygon", "coordinates": circle(20_000, 2)}
        subscribe(ngsi, subscriber.url, geoQ=geo)
        ngsi.create("urn:x:around", location=located("Polygon", circle(400, 3)))
        ngsi.create("urn:x:inside", location=located("Polygon", circle(400, 1)))
        assert subscriber.entity()["id"] == "urn:x:inside"


def test_an_endless_csf_refuses_its_request_and_fails_no_registration(server, ngsi):
    with Endpoint(404) as source, Endpoint() as watcher:
        subscribe(ngsi, watcher.url, at="/csourceSubscriptions", csf=ENDLESS)
        subscribe(ngsi, watcher.url, csf=ENDLESS)
        register(ngsi, source.url, samples=[0] * 300_000)
        assert "registrations are left out" in server.log()
        for path in ("/csourceRegistrations", "/entities"):
            refused(ngsi.get(path, params={"type": "Pump", "csf": ENDLESS}), 403, "TooComplexQuery", "csf")
        register(ngsi, source.url, samples=[499])
        assert watcher.entity()["samples"] == [499]
