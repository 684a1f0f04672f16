"""A hung server, a network cut, a restart and a cluster: the console says what it knows, and goes on."""

import re
import signal

import httpx
import pytest
from playwright.sync_api import expect

from tests.support import plant
from tests.support.cluster import Cluster
from tests.support.mqtt import paho_client
from tests.support.server import wait_until
from tests.support.stored_routes import twin_value


@pytest.fixture
def console(console):
    console.tolerate("net::ERR_")
    return console


def journeys(console):
    return console.card("Messages").locator(".journeys > button")


def test_a_hung_server_is_no_longer_called_live(console, server):
    badge = console.open("overview").page.locator(".page-head .badge")
    expect(badge).to_have_text("Live")
    server.process.send_signal(signal.SIGSTOP)
    try:
        expect(badge).to_have_text("No answer")
        console.link("Trace").first.click()
        expect(console.page.get_by_role("alert")).to_contain_text("No answer from the server since")
    finally:
        server.process.send_signal(signal.SIGCONT)
    expect(console.page.get_by_role("alert")).to_have_count(0)
    console.link("Overview").click()
    expect(badge).to_have_text("Live")


def test_a_trace_misses_nothing_in_a_short_network_cut(console, server):
    live = console.open("trace", topic="cut/#").card("Messages").get_by_text("Live", exact=True)
    live.wait_for()
    console.context.set_offline(True)
    expect(live).to_have_count(0)
    plant.publish(server, "cut/during", "1")
    console.context.set_offline(False)
    live.wait_for()
    plant.publish(server, "cut/after", "2")
    expect(journeys(console)).to_contain_text(["cut/after", "cut/during"])
    expect(console.page.get_by_text("interrupted")).to_have_count(0)


def test_live_topics_go_on_after_a_network_cut(console, server):
    plant.publish(server, "tapped", "before", retain=True)
    console.open("broker/topics").page.get_by_role("treeitem").filter(has_text="tapped").click()
    latest = console.card("Latest message")
    expect(latest).to_contain_text("Live")
    console.context.set_offline(True)
    expect(latest).not_to_contain_text("Live")
    console.context.set_offline(False)
    expect(latest).to_contain_text("Live")
    plant.publish(server, "tapped", "afterwards")
    expect(latest).to_contain_text("afterwards")


def test_a_page_that_is_first_opened_during_a_cut_comes_by_itself(open_console, server):
    console = open_console(server, offline=False).open("trace")  # a tab of its own, with nothing cached
    console.tolerate("net::ERR_")
    console.shows("Where did that reading go?")
    console.context.set_offline(True)
    console.link("Access").click()
    console.shows("This page could not be loaded")
    console.shows("No answer from the server")
    console.context.set_offline(False)
    console.shows("No users yet")


def test_a_trace_goes_on_after_a_restart_and_owns_up_to_the_gap(console, server):
    console.open("trace", topic="restart/#").shows("Live")
    console.tolerate("status of (404|503)")
    server.kill()
    console.shows("No answer from the server since")
    server.start()
    console.shows("The trace was interrupted")
    console.shows("Live")
    plant.publish(server, "restart/after", "1")
    expect(journeys(console)).to_contain_text(["restart/after"])
    expect(console.page.get_by_role("alert")).to_have_count(0)


def test_a_reload_gives_its_trace_back(console, server):
    with console.page.expect_response("**/api/v1/traces") as opened:
        console.open("trace", topic="reloaded/#")
    trace = f"{server.url}/api/v1/traces/{opened.value.json()['id']}"
    console.shows("Live")
    console.page.reload()
    wait_until(lambda: httpx.get(trace).status_code == 404)  # each look renews it, so it cannot just lapse


def test_a_cluster_shows_its_node_takes_a_route_and_has_an_alarm_acknowledged(open_console, tmp_path):
    hot = {"alarm": {"name": "too-hot", "value": "body.heat", "above": 80}}
    route = plant.CONFIG["routes"][0] | {"pipeline": [hot]}
    with Cluster(tmp_path, {"routes": [route]}, partitions=1) as cluster:
        [node] = cluster.start("wires,routes,twins")
        wait_until(lambda: node.readiness()[0] == 200, 60)
        console = open_console(node).open("overview")
        console.tolerate("net::ERR_")
        with paho_client(node.mqtt_port) as client:
            client.say("plant/one", '{"heat": 95}')
        expect(console.card("Nodes")).to_contain_text(re.compile(r"node-1.*up"))
        console.button("Acknowledge too-hot").click()
        console.confirm("Acknowledge")
        console.link("too-hot").click()
        expect(console.card("events").locator(".badge")).to_have_text(["acknowledged", "raised"])
        console.open("alarms/journal")
        expect(console.card("events").locator(".badge")).to_have_text(["acknowledged", "raised"])
        console.open("routes/new", topic="site/ovens/o1", payload='{"heat": 1}').shows("urn:ngsi-ld:Oven:o1")
        console.button("Save").click()
        console.shows("running")
        with paho_client(node.mqtt_port) as client:
            client.say("site/ovens/o1", '{"heat": 7}')
        assert twin_value(node, "urn:ngsi-ld:Oven:o1", "heat") == 7
