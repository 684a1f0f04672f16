"""The pages that follow a message through routes: Overview, Routes and Trace."""

import re

import httpx
from playwright.sync_api import expect

from tests.support import plant
from tests.support.endpoint import Endpoint, subscription
from tests.support.mqtt import paho_client
from tests.support.server import wait_until


def count(console, part, label):
    return console.page.get_by_role("listitem", name=part).locator(f"dt:text-matches('^{label}') + dd")


def test_each_stage_is_counted_and_a_paused_route_keeps_its_messages(console, server):
    console.open("routes").link("pumps").click()
    console.button("Pause").click()
    console.shows("paused")
    for flow in (1, 2, 500):
        plant.publish(server, "plant/counted", {"flow": flow})
    expect(count(console, "Source", "Waiting")).to_have_text("3")
    console.button("Resume").click()
    expect(count(console, "filter", "Dropped")).to_have_text("1")
    expect(count(console, "Target", "Written")).to_have_text("2")


def test_a_flush_closes_the_window_and_the_sink_is_listed(console, server):
    plant.publish(server, "meters/m1", {"volume": 4})
    console.open("routes", id="hourly")
    expect(count(console, "aggregate", "In")).to_have_text("1")
    console.button("Flush").click()
    expect(count(console, "Target", "Written")).to_have_text("1")
    console.open("routes/sinks")
    expect(console.row("archive")).to_contain_text("working")


def test_a_bridge_that_cannot_connect_says_why(open_console, start_server, dead_url):
    bridge = {"name": "cloud", "host": "127.0.0.1", "port": httpx.URL(dead_url).port, "out": [{"topic": "#"}]}
    console = open_console(start_server({"bridges": [bridge]})).open("overview")
    console.shows("1 bridge is disconnected.")
    console.link("See why").click()
    expect(console.row("cloud")).to_contain_text(re.compile("disconnected.*(refused|connect)", re.IGNORECASE))


def test_the_playground_shows_the_outcome_and_writes_nothing(console, server):
    console.open("routes", id="pumps").field("Topic").fill("plant/tried")
    console.field("Payload").fill('{"flow": 1}')
    console.button("Run").click()
    expect(console.field("Target result")).to_contain_text("urn:ngsi-ld:Pump:tried")
    console.field("Payload").fill('{"flow": 500}')
    console.button("Run").click()
    expect(console.field("Steps")).to_contain_text(re.compile("dropped.*filter"))
    assert httpx.get(f"{server.url}/ngsi-ld/v1/entities/urn:ngsi-ld:Pump:tried").status_code == 404


def test_the_overview_draws_the_flow_from_wire_to_twin(console, server):
    console.open("overview")
    flow = console.card("Flow")
    expect(flow.get_by_role("group", name="Routes").locator("strong")).to_have_text(["pumps", "hourly"])
    expect(flow.get_by_role("group", name="Twins and sinks").locator("strong")).to_have_text(
        ["Twins", "archive"]
    )
    with paho_client(server.mqtt_port) as client:

        def is_flowing():  # a rate shows only while messages keep coming
            client.say("plant/drawn", '{"flow": 1}')
            twins = flow.get_by_role("link", name="Twins").filter(has_text=re.compile(r"[1-9][\d.]*/s"))
            return twins.count() and flow.locator("path.current").count()

        wait_until(is_flowing, 90)
        expect(flow.get_by_role("link", name="MQTT")).to_contain_text("1 connection")
    console.shows(f"127.0.0.1:{server.mqtt_port}")
    flow.get_by_role("link", name="pumps").click()
    expect(console.page.get_by_role("heading", level=1)).to_have_text("pumps")


def test_the_overview_lists_the_nodes_when_the_api_names_several(console, server):
    [node] = httpx.get(f"{server.url}/api/v1/nodes").json()["items"]
    nodes = [node | {"name": "east"}, node | {"name": "west", "state": "unready", "trouble": "no NATS"}]
    console.page.route("**/api/v1/nodes", lambda route: route.fulfill(json={"items": nodes, "total": 2}))
    rows = console.open("overview").card("Nodes").locator("tbody tr")
    expect(rows).to_have_text([re.compile("^east.*up"), re.compile("^west.*unreadyno NATS")])


def test_a_trace_shows_why_a_reading_never_reached_its_twin(console, server):
    with Endpoint() as subscriber:
        plant.post(server, "/ngsi-ld/v1/subscriptions", subscription(subscriber.url))
        console.open("trace").field("Twin").fill("urn:ngsi-ld:Pump:traced")
        console.page.keyboard.press("Enter")
        console.shows("Live")
        for topic, flow in (("plant/traced", 500), ("plant/other", 1), ("plant/traced", 2)):
            plant.publish(server, topic, {"flow": flow})
        outcomes = console.field("Steps").locator(".row > .badge")
        expect(outcomes).to_contain_text(["accepted", "written", "notified"])
    expect(console.card("Messages").locator(".journeys .badge")).to_have_text(["written", "dropped"])
    console.field("Only dropped or failed").check()
    expect(console.field("Steps")).to_contain_text(re.compile(r"route pumps.*dropped.*filter"))
    with console.page.expect_response(lambda response: response.request.method == "DELETE") as ended:
        console.button("Stop").click()
    assert ended.value.status == 204


def test_a_trace_that_is_refused_says_why(console):
    console.tolerate("status of 400")
    console.open("trace", topic="a/#/b")
    expect(console.page.get_by_role("alert")).to_contain_text("#")
