from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.mqtt import paho_client
from tests.support.tenant import Tenant, done, prop, refused


@pytest.fixture(scope="module")
def server(start_module_server):
    return start_module_server({"twins": {"queryTimeout": "3s"}})


def test_the_wires_are_served_while_a_query_runs_into_its_limit(server, ngsi):
    """Unchecked, this one entity would take many minutes."""
    ngsi.create(samples=[0] * 1_500_000)
    ngsi.create("urn:x:small", flow=0)
    endless = {"type": "Pump", "q": "|".join(f"samples=={number}" for number in range(1, 500))}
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


def test_a_page_has_a_limit_in_bytes(start_server):
    with Tenant(start_server({"twins": {"queryTimeout": "2m"}}).url) as ngsi:
        for number in range(17):
            ngsi.create(f"urn:x:{number}", picture={"json": {"data": "x" * 4_000_000}})
        for way in ({}, {"idPattern": "x"}, {"orderBy": "id"}):
            refused(
                ngsi.get("/entities", params={"type": "Pump", **way}), 403, "TooManyResults", "lower limit"
            )
            assert len(ngsi.find(type="Pump", offset=15, pick="id", count="true", **way)) == 2
