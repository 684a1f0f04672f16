"""The Alarms page, and the alarms that lead the overview."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.support import plant
from tests.support.browser import MARKUP
from tests.support.management import Manager
from tests.support.mqtt import paho_client
from tests.support.server import run_headrace, wait_until

RULES = [
    {"name": "too-hot", "value": "body.heat", "above": 80, "severity": "major", "message": "{body.note}"},
    {"name": "dusty", "value": "body.dust", "above": 1, "severity": "info"},
]
CONFIG = {"routes": [plant.CONFIG["routes"][0] | {"pipeline": [{"alarm": rule} for rule in RULES]}]}
HOT = "urn:ngsi-ld:Alarm:pumps:too-hot:plant:boiler"


@pytest.fixture(scope="module")
def server(start_module_server):
    """One major alarm, and sixty later ones that matter less."""
    server = start_module_server(CONFIG)
    server.api = Manager(server)
    with paho_client(server.mqtt_port) as client:
        client.say("plant/boiler", json.dumps({"heat": 95, "dust": 0, "note": MARKUP}))
        wait_until(lambda: server.api.items("/alarms"))
        for number in range(60):
            client.say(f"plant/fan-{number:02}", '{"heat": 0, "dust": 2, "note": ""}')
    wait_until(lambda: server.api.get("/alarms")["total"] == 61)
    return server


def test_the_overview_leads_with_the_worst_alarm_and_links_to_its_trend(console):
    first = console.open("overview").page.get_by_role("region").first
    expect(first).to_have_accessible_name("Alarms")
    expect(first.locator("tbody tr").first).to_contain_text(MARKUP)
    expect(first).to_contain_text("61 active · 61 unacknowledged · 0 shelved")
    expect(console.link("Alarms 61 unacknowledged")).to_be_visible()
    console.link("Trend of too-hot").click()
    expect(console.page.get_by_role("heading", level=1)).to_have_text("Trends")
    assert "Pump%3Aboiler" in console.page.url


@pytest.mark.parametrize("view", ["alarms", "alarms/history"])
def test_the_server_sorts_pages_and_searches(console, view):
    rows = console.open(view, sort="-severity").page.locator("tbody tr")
    console.button("Next page").click()
    console.shows("51–61 of 61")
    expect(rows).to_contain_text(["dusty"] * 10 + ["too-hot"])
    console.button("Twin").click()
    expect(rows).to_contain_text(["boiler", "fan-00", "fan-01"])
    console.field("Search alarms").fill("FAN-07")
    expect(rows).to_have_count(1)
    console.link("dusty").click()
    console.page.locator("a.back").click()
    expect(rows).to_contain_text(["fan-07"])
    console.field("Severity").select_option("major")
    console.shows("No alarms match")


def test_an_alarm_is_acknowledged_shelved_and_found_in_history(console, server):
    with paho_client(server.mqtt_port) as client:
        client.listen("ecv1/+/+/evt/major/#")

        def told(*members):
            context = json.loads(client.next().payload)["body"]["context"]
            return [context[member] for member in ("event", *members)]

        console.open("alarms").button("Acknowledge too-hot").click()
        console.field("Comment").fill(MARKUP)
        console.confirm("Acknowledge")
        assert told("comment") == ["acknowledged", MARKUP]
        console.button("Shelve too-hot").click()
        console.field("Reason").fill("new sensor")
        console.field("For").select_option("8 hours")
        console.confirm("Shelve")
        assert told("shelvedReason") == ["shelved", "new sensor"]
        expect(console.row("too-hot")).to_contain_text("shelved, back in 7 h")
        client.say("plant/boiler", '{"heat": 20, "dust": 0, "note": ""}')
        assert told() == ["cleared"]
        console.button("Unshelve too-hot").click()
        assert told() == ["unshelved"]
    expect(console.row("too-hot")).to_have_count(0)

    console.open("alarms/history", severity="major").link("too-hot").click()
    events = ["unshelved", "cleared", "shelved", "acknowledged", "raised"]
    expect(console.card("events").locator(".badge")).to_have_text(events)
    expect(console.card("events").locator("tbody tr")).to_contain_text(
        ["at 20", "new sensor", MARKUP, MARKUP]
    )
    listed = run_headrace("alarms", "events", HOT, "--json", "--url", server.url)
    assert [each["event"] for each in json.loads(listed.stdout)] == events


def test_one_journal_has_the_events_of_all_alarms(console, server):
    with paho_client(server.mqtt_port) as client:
        client.listen("ecv1/+/+/evt/#")
        for fan, dust in (*(("fan-01", turn % 2 * 2) for turn in range(10)), ("fan-02", 0)):
            client.say(f"plant/{fan}", json.dumps({"heat": 0, "dust": dust, "note": ""}))
            client.next()
    console.open("alarms").link("Journal").click()
    rows = console.card("events").locator("tbody tr")
    latest = ["cleared.*fan-02", *["raised.*fan-01", "cleared.*fan-01"] * 5]
    expect(rows).to_contain_text([re.compile(each) for each in latest])
    assert "of" not in console.page.locator(".pager").inner_text()
    console.button("Next page").click()
    expect(rows.last).to_contain_text(re.compile("raised.*too-hot"))
    expect(console.button("Next page")).to_be_disabled()
    counts = [server.api.get(f"/alarms/{each['id']}/events")["total"] for each in server.api.items("/alarms")]
    assert len(console.export()) == sum(counts)
    console.field("Search alarms").fill("fan-02")
    expect(rows.locator(".badge")).to_have_text(["cleared", "raised"])
    listed = run_headrace("alarms", "events", "--search", "fan-02", "--json", "--url", server.url)
    assert [each["event"] for each in json.loads(listed.stdout)] == ["cleared", "raised"]


def test_every_order_is_the_same_in_memory_and_in_the_store(server):
    for sort in ("severity", "-twin", "twin", "name", "-activations"):
        query = {"sort": sort, "state": "active", "offset": 1, "limit": 70}
        standing, stored = (server.api.items("/alarms", standing=each, **query) for each in (True, False))
        assert [each[sort.strip("-")] for each in standing] == [each[sort.strip("-")] for each in stored]
    assert server.api.refusal("GET", "/alarms", sort="colour")[0] == 400
