import json
import socket

import httpx
import pytest
from openapi_spec_validator import validate
from prometheus_client.parser import text_string_to_metric_families

from headrace.routes.edgecommons.redaction import redacted
from tests.support.routes import Client, route, update


@pytest.fixture(scope="module")
def server(start_module_server):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        host, port = deaf.getsockname()
        bridge = {"name": "up", "host": host, "port": port, "username": "u", "password": "hunter2"}
        routes = [route("live", {"filter": {"quality": "GOOD"}}, target="twin")]
        yield start_module_server({"device": "weir", "routes": routes, "bridges": [bridge]})


def scrape(server):
    families = text_string_to_metric_families(httpx.get(f"{server.url}/metrics").text)
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def test_description_is_valid_openapi(api):
    validate(api.spec)
    operations = [operation for path in api.spec["paths"].values() for operation in path.values()]
    assert all(operation["summary"] for operation in operations)
    assert "/api/v1/queues/{name}/redrive" in api.spec["paths"]


def test_overview_and_metrics_follow_the_flow(server, api):
    api.get("/overview")
    with Client(server.mqtt_port) as client:
        client.publish("in/live", update(1), update(2), update(3, quality="BAD"), b"{")
    api.publish("nowhere", json.dumps(1))
    overview, metrics = api.get("/overview"), scrape(server)

    received = {wire["name"]: wire["received"]["total"] for wire in overview["wires"]}
    assert received == {"mqtt": 4, "amqp": 0, "stomp": 0, "http": 1}
    routes = overview["routes"]
    assert [routes[key]["total"] for key in ("received", "sent", "filtered", "deadLetters")] == [4, 2, 1, 1]
    assert (overview["device"], overview["twins"]["entities"]) == ("weir", 1)
    assert overview["twins"]["readings"]["rate"] > 0
    assert metrics["headrace_route_sent_total", "live", "twin"] == 2
    assert metrics["headrace_bridge_connected", "up"] == 0
    assert (overview["bridges"]["count"], overview["bridges"]["disconnected"]) == (1, 1)


def test_clients_cannot_add_series(server, api):
    before = scrape(server).keys()
    for number in range(5):
        with Client(server.mqtt_port, f"topic/{number}") as client:
            client.publish(f"in/live/{number}", update(1, device=f"d{number}", signal=f"s{number}"))
    assert scrape(server).keys() == before


def test_config_and_bridges_hide_secrets(api):
    config, [bridge] = api.get("/config"), api.items("/bridges")
    assert (config["device"], bridge["name"], bridge["connected"]) == ("weir", "up", False)
    assert "hunter2" not in str([config, bridge])


def test_token_in_a_nats_url_is_hidden():
    assert redacted({"nats": "nats://hunter2@a:4222"}) == {"nats": "nats://***@a:4222"}


def test_embedded_server_is_one_node(server, api):
    [node] = api.items("/nodes")
    assert (node["state"], node["addresses"]["mqtt"]) == ("up", f"127.0.0.1:{server.mqtt_port}")
    assert api.items("/namespaces") == [
        {"name": "default", "default": True, "configured": True, "deletable": False}
    ]
