import re

import httpx
import pytest
from playwright.sync_api import expect

from tests.support import plant
from tests.support.browser import MARKUP
from tests.support.devices import Meter
from tests.support.endpoint import Endpoint, registration
from tests.support.server import wait_until
from tests.support.sources import wait_to_show, with_sources


@pytest.fixture(scope="module", autouse=True)
def twins(server):
    for start in range(0, 2100, 700):
        meters = [plant.entity("Meter", n, [13.4 + n / 1e5, 52.5], flow=n) for n in range(start, start + 700)]
        plant.create(server, *meters)
    ring = [[-5, 39], [0, 39], [0, 42], [-5, 42], [-5, 39]]
    area = {"type": "GeoProperty", "value": {"type": "Polygon", "coordinates": [ring]}}
    pump = plant.entity("Pump", "madrid", [-3.7, 40.4], running=True, flow=3)
    plant.create(server, pump, plant.entity("Site", "spain", location=area))


def entity(server, entity_id):
    return httpx.get(f"{server.url}/ngsi-ld/v1/entities/{entity_id}").json()


def dialog(console):
    return console.page.get_by_role("dialog").first


def test_a_twin_is_created_edited_and_deleted_and_keeps_its_history(console, server):
    console.tolerate("status of 404")
    console.open("twins").button("New twin").click()
    form = dialog(console)
    fields = {"Type": "Oven", "Name or id": "o 1", "Location (optional)": "52.5, 13.4", "Name": "target"}
    for label, text in (fields | {"Value": "21,5", "Unit": "CEL"}).items():
        form.get_by_label(label, exact=True).fill(text)
    console.confirm("Create")
    expect(form.get_by_role("alert")).to_contain_text("“21,5” is not a number")
    form.get_by_label("Value").fill("21.5")
    console.confirm("Create")
    console.button("Edit target").click()
    assert entity(server, "urn:ngsi-ld:Oven:o-1")["location"]["value"]["coordinates"] == [13.4, 52.5]
    console.field("Value").fill("9007199254740993")
    console.confirm("Save")
    console.button("Add an attribute").click()
    console.field("Name").fill("note")
    console.field("Kind").select_option("Text")
    console.field("Value").fill(MARKUP)
    console.confirm("Save")
    expect(console.card("Attributes")).to_contain_text(MARKUP)
    found = entity(server, "urn:ngsi-ld:Oven:o-1")
    assert found["target"] == {"type": "Property", "value": 2**53 + 1, "unitCode": "CEL"}
    assert found["note"]["value"] == MARKUP

    console.button("Edit note").click()
    console.button("Delete attribute").click()
    console.confirm("Delete")
    expect(console.card("Attributes")).not_to_contain_text("note")
    assert "note" not in entity(server, "urn:ngsi-ld:Oven:o-1")
    console.button("Delete").click()
    console.confirm("Delete")
    console.button("New twin").wait_for()
    assert entity(server, "urn:ngsi-ld:Oven:o-1")["type"].endswith("ResourceNotFound")
    console.open("twins", id="urn:ngsi-ld:Oven:o-1").shows("There is no such twin now")
    expect(console.field("Latest samples")).to_contain_text("21.5")
    expect(console.field("History of target")).to_be_visible()


def test_a_set_point_is_written_to_its_device(start_server, open_console):
    with Meter({0: [5]}) as meter:
        signals = [{"id": "limit", "holding": 0, "writable": True}]
        source = {"name": "drive", "type": "modbus", "host": "127.0.0.1", "port": meter.port}
        server = start_server(with_sources(source | {"signals": signals}))
        wait_to_show(server, "drive", limit=(5, "GOOD"))
        console = open_console(server).open("twins")
        console.page.locator("tbody a").click()
        console.button("Edit limit").click()
        console.field("Value").fill("7")
        console.page.get_by_label("Write it to the device").check()
        console.confirm("Write to the device")
        console.shows("The device has taken it")
        wait_to_show(server, "drive", limit=(7, "GOOD"))


def test_a_search_offers_names_and_mends_a_mistake(console):
    console.tolerate("status of 400")
    console.open("twins").field("Query (q)").fill("flow>1;RUN")
    expect(console.page.locator("#attribute-names option")).to_have_attribute("value", "flow>1;running")
    console.field("Query (q)").fill("Flow>.5 and running=True")
    console.page.keyboard.press("Enter")
    console.shows("No twin has an attribute Flow.")
    console.button("flow>0.5;running==true").click()
    expect(console.page.locator("tbody tr")).to_have_text([re.compile("madrid")])

    console.open("twins", search="madrid", q="flow>999")
    console.shows("No twin has “madrid” in its id and matches flow>999.")


def test_an_attribute_is_read_ahead_while_its_query_is_typed_and_a_wait_shows_its_progress(console, server):
    console.open("twins").shows("of 2,102")
    with console.page.expect_response(re.compile("entities.*q=running")) as ahead:
        console.field("Query (q)").fill("running")
    assert ahead.value.ok
    assert httpx.get(f"{server.url}/api/v1/twins/loading").json().keys() == {"stage", "percent"}
    # So few twins are read too soon for the wait to be seen.
    held = []
    console.page.route(re.compile("twins/entities.*q=running&"), lambda route: held.append(route), times=1)
    progress = {"stage": "attributes", "percent": 43}
    console.page.route("**/twins/loading", lambda route: route.fulfill(json=progress))
    console.page.keyboard.press("Enter")
    console.shows("Reading their attributes: 43%")
    held[0].continue_()
    expect(console.page.locator("tbody tr")).to_have_text([re.compile("madrid")])
    expect(console.page.locator("progress")).to_have_count(0)


def test_the_list_shows_and_sorts_by_the_queried_attribute_even_on_a_phone(open_console, server):
    console = open_console(server).on_phone().open("twins", q="flow>2000")
    console.button("flow").click()
    expect(console.page.locator("tbody tr").first).to_have_text(
        re.compile(r"Meter:2099\s+2099\s*$"), use_inner_text=True
    )
    console.page.locator("tbody a").first.click()
    console.card("Attributes").wait_for()
    console.page.go_back()
    expect(console.page.get_by_role("columnheader", name="flow")).to_have_attribute("aria-sort", "descending")


def test_every_city_has_a_mark_a_label_opens_its_twin_and_back_finds_the_view(console):
    console.open("twins/map").shows("2,102 twins in view")
    expect(console.page.locator(".map-crowd")).to_have_text(["2,100"])
    label = console.page.locator(".leaflet-tooltip", has_text="madrid")
    console.page.locator(".map-and-list[aria-busy=false]").wait_for()
    box = label.bounding_box()
    console.page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    expect(console.page.get_by_role("heading", level=1)).to_have_text("urn:ngsi-ld:Pump:madrid")

    console.page.go_back()
    console.page.locator(".map-crowd").click()
    console.shows("2,100 twins in view, of 2,102")
    console.link("urn:ngsi-ld:Meter:0").click()
    console.card("Attributes").wait_for()
    console.page.go_back()
    console.shows("2,100 twins in view, of 2,102")


def test_a_subscription_is_created_retried_paused_resumed_and_deleted(console, server):
    def turn(opening):
        plant.create(server, plant.entity("Valve", "v", opening=opening))

    with Endpoint(503) as hook:
        console.open("twins/subscriptions").button("New subscription").click()
        fields = {"Name (optional)": MARKUP, "Send to": hook.url, "Type": "Valve", "Only if (q)": "opening>0"}
        for label, text in (fields | {"Authorization header (optional)": "Bearer s3"}).items():
            console.field(label).fill(text)
        console.confirm("Create")
        row = console.row(MARKUP)
        expect(row).to_contain_text("active")
        turn(1)
        assert hook.next().headers["Authorization"] == "Bearer s3"
        expect(row).to_contain_text(re.compile("failing.*503"))
        console.button(f"Retry {MARKUP}").click()
        console.shows("It is being tried again")

        console.button(f"Pause {MARKUP}").click()
        console.confirm("Pause")
        expect(row).to_contain_text("paused")
        turn(2)
        taken = []
        hook.answer = lambda request: (
            taken.extend(each["opening"]["value"] for each in request.body["data"]) or 200
        )
        console.button(f"Resume {MARKUP}").click()
        expect(row).to_contain_text("active")
        turn(3)
        wait_until(lambda: taken == [1, 3])

        console.button(f"Delete {MARKUP}").click()
        console.confirm("Delete")
        console.shows("No subscriptions")
        assert httpx.get(f"{server.url}/ngsi-ld/v1/subscriptions").json() == []


def test_a_registration_whose_source_is_dead_is_failing_with_the_cause(console, server, dead_url):
    with Endpoint(404) as alive:
        for name, url in (("urn:dead", dead_url), ("urn:alive", alive.url)):
            plant.post(
                server, "/ngsi-ld/v1/csourceRegistrations", registration(url, None, {"type": "Far"}, id=name)
            )
        console.open("twins/registrations")
        expect(console.row("urn:dead")).to_contain_text(re.compile("failing.*cannot connect"))
        expect(console.row("urn:alive")).to_contain_text("answering")
