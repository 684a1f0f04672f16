"""The overview's figures and warnings, and the answers of a trace."""

import re
import socket

import httpx
import pytest
from playwright.sync_api import expect

from tests.support import plant
from tests.support.endpoint import registration, subscription
from tests.support.management import Manager, Tracing
from tests.support.mqtt import paho_client
from tests.support.server import wait_until
from tests.support.stored_routes import Stored, relay

SURGES = {
    "id": "surges",
    "subscribe": ["plant/both"],
    "pipeline": [{"filter": {"field": "body.flow", "op": "gt", "value": 50}}],
    "target": "twin",
    "twin": {"type": "Surge", "id": "urn:ngsi-ld:Surge:{topic[1]}"},
}


@pytest.fixture(scope="module")
def server(start_module_server):
    return start_module_server({"routes": [plant.CONFIG["routes"][0], SURGES]})


def test_a_dead_letter_waits_and_is_not_called_dropped(console, server):
    plant.publish(server, "plant/garbled", "{")
    console.open("overview").shows("The route pumps has 1 dead letter waiting.")
    expect(console.figure("Dropped")).to_contain_text("0 since the start")


def test_a_drop_leads_to_its_cause_and_what_is_kept_is_no_drop(open_console, start_server):
    hot = {"alarm": {"name": "too-hot", "value": "body.flow", "above": 0}}
    pumps, hourly = plant.CONFIG["routes"]
    server = start_server(
        plant.CONFIG | {"routes": [hourly, pumps | {"pipeline": [*pumps["pipeline"], hot]}]}
    )
    plant.publish(server, "plant/hot", {"flow": 1})  # nobody subscribes to its alarm's event
    plant.publish(server, "kept", "for later subscribers", retain=True)
    wait_until(lambda: Manager(server).items("/alarms"))
    console = open_console(server)
    with console.page.expect_response("**/api/v1/overview*") as first:
        console.open("overview")
    broker = first.value.json()["broker"]
    assert (broker["published"]["rate"], broker["unrouted"]["total"]) == (None, 2)
    expect(console.figure("Dropped")).to_contain_text("0/s0 since the start")

    for topic, flow in (("plant/a", 500), ("plant/b", 500), ("plnat/a", 1)):
        plant.publish(server, topic, {"flow": flow})
    causes = console.card("Drops").locator("tbody tr")
    expect(causes).to_have_text([re.compile("^A stage filtered.*2$"), re.compile("^No subscriber.*1$")])
    console.link("Dropped").click()
    expect(console.page.locator("tbody a")).to_have_text(["pumps", "hourly"])
    console.page.go_back()
    causes.last.get_by_role("link").click()
    console.shows("Waiting for a loss")
    plant.publish(server, "plnat/a", {"flow": 1})
    expect(console.card("Messages")).to_contain_text("plnat/a")


def test_writes_through_ngsi_ld_are_counted(console, server):
    api = Manager(server)

    def totals():
        overview = api.get("/overview")
        [http] = [wire for wire in overview["wires"] if wire["name"] == "http"]
        return overview["twins"]["writes"]["total"], http["received"]["total"]

    writes, requests = totals()
    plant.create(server, *(plant.entity("Valve", name, open=0, heat=1) for name in "abc"))
    httpx.get(f"{server.url}/ngsi-ld/v1/entities?type=Valve").raise_for_status()
    assert totals() == (writes + 3, requests + 1)

    flow = console.open("overview").card("Flow")
    shown = [
        console.figure("Twin writes"),
        *(flow.get_by_role("link", name=name) for name in ("HTTP", "Twins")),
    ]
    with httpx.Client(base_url=f"{server.url}/ngsi-ld/v1/entities/urn:ngsi-ld:Valve:a") as valve:

        def is_flowing():  # a rate shows only while writes keep coming
            valve.patch("/attrs/open", json={"value": 1}).raise_for_status()
            return all(each.filter(has_text=re.compile(r"[1-9][\d.]*/s")).count() for each in shown)

        wait_until(is_flowing, 90)


def test_a_warning_leads_to_what_fails_in_any_namespace(console, server, dead_url):
    api = f"{server.url}/ngsi-ld/v1"
    for tenant in ("paused", "north"):
        headers = {"NGSILD-Tenant": tenant}
        failing = subscription(dead_url, id=f"urn:ngsi-ld:Subscription:{tenant}")
        plant.post(server, "/ngsi-ld/v1/subscriptions", failing, headers=headers)
        plant.create(server, plant.entity("Pump", "p", flow=1), headers=headers)
    south = {"NGSILD-Tenant": "south"}
    plant.post(server, "/ngsi-ld/v1/csourceRegistrations", registration(dead_url), headers=south)
    httpx.get(f"{api}/entities?type=Pump", headers=south)
    console.open("overview").shows("1 subscription is failing in paused.")
    paused = f"{api}/subscriptions/urn:ngsi-ld:Subscription:paused"
    httpx.patch(paused, json={"isActive": False}, headers={"NGSILD-Tenant": "paused"}).raise_for_status()

    notices = console.page.locator(".notice", has_text="failing")
    expect(notices).to_contain_text(
        ["1 subscription is failing in north.", "1 registration is failing in south."]
    )
    expect(notices).to_have_count(2)
    for notice in (notices.first, notices.last):
        notice.get_by_role("link").click()
        expect(console.row(dead_url)).to_contain_text(re.compile("failing.*(refused|connect)", re.I | re.S))
        console.page.go_back()


def verdicts(console):
    return console.card("Messages").locator(".verdict")


def test_losses_are_chosen_before_a_trace_is_sampled(console, server):
    console.open("trace", topic="plant/+").field("Only dropped or failed").check()
    console.shows("Waiting for a loss")
    with (
        Tracing(Manager(server), topic="plant/+", losses=True) as trace,
        paho_client(server.mqtt_port) as client,
    ):
        for number in range(1, 301):
            client.publish("plant/busy", f'{{"flow": {1 if number % 100 else number}}}', 1)
        expect(verdicts(console)).to_have_text(["dropped"] * 3)
        assert (len(trace.journeys("dropped")), trace.missed) == (3, 0)


@pytest.mark.parametrize(
    ("subject", "of_both"),
    [
        ({"topic": "+/both"}, "also dropped written"),
        ({"entity": "urn:ngsi-ld:Pump:both"}, "also dropped written"),
        ({"entity": "urn:ngsi-ld:Surge:both"}, "dropped"),
    ],
)
def test_the_badge_answers_the_question_that_was_asked(console, server, subject, of_both):
    console.open("trace", **subject).shows("Live")
    with paho_client(server.mqtt_port) as client:
        client.listen("#")
        for topic in ("plant/both", "plnat/both"):
            client.say(topic, '{"flow": 1}')
        expect(verdicts(console)).to_have_text(["also delivered no route", of_both])


def test_a_dead_source_and_a_stopped_route_are_warned_of_on_a_phone(open_console, start_server):
    server = start_server({"routes": [relay("feeder")]})
    Stored(server).save(relay("fed", acceptFrom=["feeder"]))
    server.stop()
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        meter = {"name": "meter", "type": "modbus", "host": "127.0.0.1", "port": deaf.getsockname()[1]}
        server.write_config({"sources": [meter | {"signals": [{"id": "power", "holding": 0}]}]})
        server.start()
        plant.publish(server, "fed/in", {"n": 1})
        console = open_console(server).on_phone().open("overview")
        console.shows("The route fed does not run")
        console.page.get_by_text("The source meter is disconnected").get_by_role("link").click()
        console.shows("Connection refused")
        counts = console.open("routes/sources").row("meter").locator("td.number")
        expect(counts).to_have_text(["–", "–", re.compile(r"\d")])
    console.open("routes", id="fed").shows("1 message waits until it runs again")
    box = console.open("routes").row("fed").get_by_text("no route of its namespace").bounding_box()
    assert box["x"] + box["width"] <= 360
