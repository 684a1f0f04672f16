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
        assert "urn:ngsi-ld:Pump:1 is not notified" in server.log()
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
