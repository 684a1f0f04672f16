import re

import pytest
from playwright.sync_api import expect

from tests.support import plant
from tests.support.browser import MARKUP
from tests.support.endpoint import registration, subscription
from tests.support.server import run_headrace

FORMULAS = ["=1+1", "+1", "-1+2", "@SUM(A1)", "\t=1", " =1", '=A1&","&"\n"']
TANK = "urn:ngsi-ld:Tank:t1"


def observed(value, second):
    return {
        "type": "Property",
        "value": value,
        "observedAt": f"2024-03-01T00:{second // 60:02}:{second % 60:02}Z",
    }


@pytest.fixture(scope="module", autouse=True)
def twins(server):
    feeds = {"type": "Relationship", "object": TANK}
    plant.create(
        server,
        plant.entity("Valve", "v1", [13.0, 52.0], opening=10, feeds=feeds),
        plant.entity("Valve", "v2", [13.5, 52.5], opening=80),
        plant.entity("Valve", "v3", [13.5001, 52.5001], opening=90),
        plant.entity("Tank", "t1", level=observed(1999, 1999)),
    )
    history = {"id": TANK, "type": "Tank", "level": [observed(second, second) for second in range(1999)]}
    plant.post(server, "/ngsi-ld/v1/temporal/entities", history)


def test_a_search_leads_to_a_twin_and_along_its_relationship(console):
    console.open("twins").field("Type").select_option("Valve")
    console.field("Query (q)").fill("opening<50")
    console.page.keyboard.press("Enter")
    expect(console.page.locator("tbody td")).to_have_text(
        ["urn:ngsi-ld:Valve:v1", "10", TANK, "52.0000° N, 13.0000° E", re.compile("now|ago")]
    )
    console.tab_to(console.link("urn:ngsi-ld:Valve:v1"))
    console.page.keyboard.press("Enter")
    expect(console.page.get_by_role("main")).to_be_focused()
    console.card("Relationships").get_by_role("link", name=TANK).click()
    expect(console.card("Attributes")).to_contain_text("1999")


def test_the_command_line_has_the_types_the_signals_and_the_topic_tree_too(server):
    def printed(*words):
        return run_headrace(*words, "--url", server.url).stdout

    plant.publish(server, "yard/gate", "OPEN", retain=True)
    assert re.search(r"Valve +3 +feeds, location, opening", printed("twins", "types"))
    assert re.search(r"level +level +number", printed("twins", "signals", TANK))
    assert re.search(r"yard/gate +1 .*OPEN", printed("topics", "yard"))


def test_a_bad_query_and_a_missing_twin_show_their_cause(console):
    console.tolerate("status of 40[04]")
    console.open("twins", q="opening>>")
    expect(console.page.get_by_role("alert")).to_contain_text("q")
    console.open("twins", id="urn:ngsi-ld:Valve:none").shows("there is no entity")


def test_a_long_history_is_charted_in_buckets_and_zooms_to_its_samples(open_console, server):
    console = open_console(server)
    with console.page.expect_response(re.compile("api/v1/twins/trend")) as answer:
        console.open("twins", id=TANK)
    assert 100 < len(answer.value.json()["series"][0]["points"]) <= 600
    chart = console.field("History of level")
    expect(chart).to_contain_text("mean")

    plot = chart.locator(".plot")
    plot.hover(position={"x": 150, "y": 50})
    console.page.mouse.down()
    plot.hover(position={"x": 250, "y": 50})
    console.page.mouse.up()
    expect(chart).not_to_contain_text("mean")
    rows = console.export()
    values = [int(row["value"]) for row in rows]
    assert 100 < len(values) < 600 and values == list(range(values[0], values[-1] + 1))
    assert f"{values[0] // 60:02}:{values[0] % 60:02}" in rows[0]["time"]

    with console.page.expect_response(re.compile("api/v1/twins/trend")):
        console.button("Zoom in").press("Enter")
    assert len(console.export()) == pytest.approx(len(values) / 2, abs=2)
    console.button("15 min").click()
    console.shows("level has no samples in this range.")


def test_a_signal_goes_by_its_id_where_that_is_no_legal_name(console, server):
    plant.publish(server, "plant/boiler", {"flow": 1, "Temp. <b>°C": 60.5})
    console.open("twins", type="Pump")
    expect(console.page.get_by_role("columnheader", name="Temp. <b>°C")).to_be_visible()
    assert console.export()[0]["Temp. <b>°C"] == "60.5"
    console.link("urn:ngsi-ld:Pump:boiler").click()
    expect(console.card("Attributes")).to_contain_text("Temp. <b>°C")
    console.field("Attribute").select_option(label="Temp. <b>°C")
    expect(console.field("History of Temp. <b>°C")).to_contain_text("60.5")


def test_the_map_counts_a_crowd_and_lists_what_is_in_view(console):
    console.open("twins/map", type="Valve").shows("3 twins in view")
    console.shows(re.compile(r"52\.\d° N"))
    console.page.locator(".map-crowd", has_text="2").click()
    expect(console.field("Twins in view").get_by_role("link")).to_have_text(
        [re.compile("v2"), re.compile("v3")]
    )
    console.button("Fit the twins").press("Enter")
    console.link("urn:ngsi-ld:Valve:v1").click()
    expect(console.card("Location").locator(".leaflet-tooltip")).to_have_text("v1")


def test_a_subscription_shows_its_last_failure_and_a_registration_its_definition(console, server, dead_url):
    plant.post(server, "/ngsi-ld/v1/subscriptions", subscription(dead_url, subscriptionName="Billing"))
    plant.create(server, plant.entity("Pump", "p1", flow=1))
    plant.post(
        server,
        "/ngsi-ld/v1/csourceRegistrations",
        registration(dead_url, entity={"type": "Far"}, id="urn:far"),
    )
    console.open("overview").link("See why").click()
    expect(console.row("Billing")).to_contain_text(re.compile("failing.*Failed.*connect", re.IGNORECASE))
    console.link("Registrations").click()
    console.button("Show urn:far").click()
    expect(console.page.get_by_role("dialog")).to_contain_text(f'"endpoint": "{dead_url}"')


def test_markup_in_an_attribute_is_text_and_so_is_an_entity_reference_on_the_map(console, server):
    plant.create(server, plant.entity("Sign", "&lt;b&gt;", [1, 1], text=MARKUP))
    console.open("twins", type="Sign").shows(MARKUP)
    console.link("urn:ngsi-ld:Sign:&lt;b&gt;").click()
    expect(console.card("Attributes")).to_contain_text(MARKUP)
    expect(console.card("History")).to_contain_text(MARKUP)
    expect(console.page.locator(".leaflet-tooltip")).to_have_text("&lt;b&gt;")
    expect(console.page.locator("main img, main b")).to_have_count(0)


def test_a_formula_stays_text_in_an_export_and_a_number_stays_a_number(console, server):
    plant.create(
        server, *(plant.entity("Cell", at, note=text, offset=-3) for at, text in enumerate(FORMULAS))
    )
    console.open("twins", type="Cell").shows("1–7 of 7")
    assert [(row["note"], row["offset"]) for row in console.export()] == [
        (f"'{text}", "-3") for text in FORMULAS
    ]
    console.open("twins", id="urn:ngsi-ld:Cell:0").card("History").wait_for()
    assert [row["value"] for row in console.export()] == ["-3"]
    console.field("Attribute").select_option("note")
    console.field("History of note").wait_for()
    assert [row["value"] for row in console.export()] == ["'=1+1"]


def test_history_is_reported_by_the_days_of_the_browser(open_console, server):
    console = open_console(server, timezone_id="Asia/Kathmandu")
    console.open("twins", id=TANK)
    console.button("Functions and options").click()
    console.field("Function").select_option("count")
    console.field("Bucket").select_option("1d")
    console.shows("count of 1d")
    rows = console.export()
    assert sum(int(row["value"]) for row in rows if row["signal"] == "level") == 2000
    assert all(row["time"].endswith("T00:00:00.000+05:45") for row in rows)
