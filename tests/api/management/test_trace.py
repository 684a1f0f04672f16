import asyncio

import httpx
import pytest

import headrace
from headrace.api.management import leases, topics
from tests.support.amqp import amqp_channel
from tests.support.endpoint import Endpoint
from tests.support.management import Tracing
from tests.support.routes import Client, route, update
from tests.support.server import wait_until

PUMP = {"type": "Pump", "id": "urn:ngsi-ld:Pump:{identity.device}"}
CONFIG = {
    "routes": [
        route("live", {"filter": {"quality": "GOOD"}}, target="twin", twin=PUMP),
        route("window", {"aggregate": {"window": "1000d", "fn": ["max"]}}),
        route("relay"),
        route(
            "tank",
            target="twin",
            subscribe=["out/relay"],
            acceptFrom=["relay"],
            twin={"id": "urn:x:{topic[1]}"},
        ),
    ]
}


@pytest.fixture(scope="module")
def server(start_module_server):
    return start_module_server(CONFIG)


@pytest.fixture
def client(server):
    with Client(server.mqtt_port) as client:
        yield client


def test_entity_trace_says_why_a_reading_never_arrived(api, client):
    with Tracing(api, entity="urn:ngsi-ld:Pump:p1") as trace:
        client.publish("in/live", update(1, device="p1"), update(2, device="other"))
        client.publish("in/live", update(3, device="p1", quality="BAD"))
        client.publish("in/lvie", update(4, device="p1"))
        assert trace.journeys() == [
            ["broker: accepted", "route live: written"],
            ["broker: accepted", "route live: dropped"],
            ["broker: accepted", "routes: skipped", "broker: unrouted"],
        ]
    assert "quality is not GOOD" in trace.detail("dropped")
    assert trace.steps[0]["content"]["payload"]["value"]["body"]["samples"][0]["value"] == 1


def test_entity_that_only_a_later_route_names_is_traced_from_the_start(api, client):
    with Tracing(api, entity="urn:x:relay") as trace:
        client.publish("in/relay", {"level": 1})
        assert trace.journeys() == [["broker: accepted", "route relay: published", "route tank: written"]]


def test_topic_trace_follows_a_backlog_a_window_and_a_dead_letter(api, client):
    api.post("/routes/window/pause")
    with Tracing(api, topic="in/window/#") as trace:
        client.publish("in/window", update(1), b"{")
        client.publish("in/live", update(1))
        api.post("/routes/window/resume")
        assert trace.journeys(until="folded") == [
            ["broker: accepted", "route window: delayed", "route window: queued", "route window: folded"],
            [
                "broker: accepted",
                "route window: delayed",
                "route window: queued",
                "route window: dead-lettered",
            ],
        ]


def test_trace_goes_on_after_a_backlog_was_paged_out(api, client):
    api.post("/routes/live/pause")
    client.publish("in/live", *[update(1, device="ahead")] * 200)
    with Tracing(api, entity="urn:ngsi-ld:Pump:behind") as trace:
        client.publish("in/live", update(1, device="behind"))
        api.post("/routes/live/resume")
        assert trace.journeys(until="written")[0][-2:] == ["route live: queued", "route live: written"]


def test_client_trace_follows_only_that_client(server, api, client):
    with Client(server.mqtt_port, "chat") as listener:
        [name] = [each["client"] for each in api.items("/sessions") if "chat" in each["subscriptions"]]
        with Tracing(api, client=name) as trace:
            client.publish("chat", 1)
            listener.publish("chat", 2)
            [journey] = trace.journeys()
    assert journey[-1] == f"mqtt client {name}: delivered"


def test_client_trace_knows_an_amqp_connection_by_its_name(server, api):
    named = {"client_properties": {"connection_name": "logger"}}
    with Tracing(api, client="logger") as trace:
        for parameters in (named, {}):
            with amqp_channel(server.amqp_port, **parameters) as channel:
                channel.basic_publish("amq.topic", "in.relay", "1")
        assert len(trace.journeys(until="published")) == 1
    assert trace.detail("accepted") == "in/relay from amqp logger"


def test_trace_names_who_was_notified_of_which_reading(server, api, client):
    with Endpoint(503) as endpoint, Tracing(api, entity="urn:ngsi-ld:Pump:hot") as trace:
        subscription = {
            "id": "urn:s",
            "type": "Subscription",
            "entities": [{"type": "Pump", "id": "urn:ngsi-ld:Pump:hot"}],
            "q": "flow>10",
            "notification": {"endpoint": {"uri": endpoint.url}},
        }
        httpx.post(f"{server.url}/ngsi-ld/v1/subscriptions", json=subscription).raise_for_status()
        client.publish("in/live", *(update(flow, device="hot") for flow in (5, 20, 6)))
        trace.journeys(until="failed")
        endpoint.answer = 200
        low, high, low_again = trace.journeys(until="notified")
    assert low == low_again == ["broker: accepted", "route live: written"]
    assert (high[2:4], high[-1]) == (
        ["subscription urn:s: queued", "subscription urn:s: failed"],
        "subscription urn:s: notified",
    )
    assert trace.detail("notified") == endpoint.url


def test_flood_is_sampled_and_the_rest_counted(api, client):
    with Tracing(api, topic="flood") as trace:
        client.publish("flood", *[1] * 1000)
        wait_until(lambda: len(trace.journeys()) + trace.missed == 1000)
    assert trace.missed > 0


def test_trace_needs_a_selection(api):
    assert api.refusal("POST", "/traces", {})[0] == 400


async def test_nothing_stays_hooked_once_nobody_looks(tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "LEASE_MS", 1000)
    monkeypatch.setattr(topics, "_KEPT_MS", 1000)
    off = dict.fromkeys(("mqtt", "amqp", "stomp"), "off")
    async with headrace.Server({}, data=tmp_path, http="127.0.0.1:0", **off) as server:
        parts = server._parts

        def hooks():
            delivery_context = parts.twins.subscriptions.delivery_context
            bindings = len(parts.broker.namespace("default").topics.outgoing)
            return (
                parts.broker.runtime.tracer,
                delivery_context.on_attempt,
                len(parts.twins.entities.listeners),
                bindings,
            )

        idle = hooks()
        assert idle[:2] == (None, None)
        async with httpx.AsyncClient(
            base_url=f"http://127.0.0.1:{server.addresses['http'][1]}/api/v1"
        ) as http:
            await http.get("/topics")
            await http.post("/taps", json={"topic": "#"})
            await http.post("/traces", json={"topic": "#"})
        assert hooks() != idle
        async with asyncio.timeout(20):
            while hooks() != idle:
                await asyncio.sleep(0.05)
