"""What every page shares: empty states, small screens, themes, namespaces, tables and the way back."""

import pytest
from playwright.sync_api import expect

from tests.support import plant

EMPTY_VIEWS = {
    "overview": "Nothing has been published",
    "alarms": "No alarm needs attention",
    "alarms/history": "No alarm has been raised",
    "alarms/journal": "No events yet",
    "broker/topics": "Listening for topics",
    "broker/queues": "No queues yet",
    "broker/streams": "No streams yet",
    "broker/connections": "No client is connected",
    "broker/exchanges": "amq.topic",
    "broker/bindings": "No bindings yet",
    "broker/policies": "No policies yet",
    "broker/consumers": "No consumers",
    "access": "No users yet",
    "access/roles": "built in",
    "broker/sessions": "No MQTT sessions",
    "routes": "No routes yet",
    "routes/sources": "No sources yet",
    "trends": "No signals chosen",
    "routes/sinks": "No sinks yet",
    "routes/bridges": "No bridges",
    "twins": "No twins yet",
    "twins/map": "No twins to place",
    "twins/subscriptions": "No subscriptions",
    "twins/registrations": "No registrations",
    "trace": "Where did that reading go?",
    "constructor": "There is no such page",
}


@pytest.fixture(scope="module")
def server(start_module_server):
    return start_module_server()


def test_each_view_of_an_empty_server_explains_itself_and_fits_a_phone(open_console, server):
    console = open_console(server).on_phone()
    for view, text in EMPTY_VIEWS.items():
        console.open(view).shows(text)
        assert console.fits_its_width(), view


def test_the_theme_follows_the_system_until_it_is_chosen(open_console, server):
    console = open_console(server, color_scheme="dark").open("trace")
    root = console.page.locator("html")
    expect(root).to_have_css("color-scheme", "dark")
    console.button("Use the light theme").click()
    console.page.reload()
    console.button("Use the dark theme").wait_for()
    expect(root).to_have_css("color-scheme", "light")


def test_the_chosen_namespace_is_kept_from_page_to_page(open_console, server):
    plant.create(server, plant.entity("Pump", "here"), headers={"NGSILD-Tenant": "south"})
    plant.create(server, plant.entity("Pump", "there"), headers={"NGSILD-Tenant": "north"})
    console = open_console(server).open("trace")
    console.field("Namespace").select_option("north")
    console.link("Twins").click()
    expect(console.page.locator("tbody a")).to_have_text(["urn:ngsi-ld:Pump:there"])
    console.field("Namespace").select_option("south")
    expect(console.page.locator("tbody a")).to_have_text(["urn:ngsi-ld:Pump:here"])


def test_the_way_back_leads_to_the_list_as_it_was_left(open_console, server):
    plant.create(
        server, *(plant.entity("Pump", name) for name in ("a", "b")), headers={"NGSILD-Tenant": "back"}
    )
    console = open_console(server).open("twins", namespace="back", search="Pump:b")
    console.link("urn:ngsi-ld:Pump:b").click()
    console.page.locator("a.back").click()
    expect(console.page.locator("tbody a")).to_have_text(["urn:ngsi-ld:Pump:b"])


def test_a_phone_keeps_the_figures_of_the_columns_that_it_hides(open_console, server):
    console = open_console(server).on_phone().open("trace")
    console.shows("Where did that reading go?")
    console.page.evaluate("""async () => {
        const { load } = await import(document.querySelector("script[async]").src);
        const { html, render } = await load("lib/preact.js");
        const { countColumn, Table } = await load("components/table.js");
        const name = { label: "Name", sort: "name", cell: (row) => row.name };
        const columns = [name, countColumn("Waiting", "n", { kind: "wide-only" })];
        const rows = [{ name: "q10", n: 1200 }, { name: "q9", n: 0 }];
        render(html`<${Table} columns=${columns} rows=${rows} />`, document.querySelector("main .card"));
    }""")
    console.button("Name").click()
    cells = console.page.locator("td:visible")
    expect(cells).to_have_text(["q9", "q10"])
    shown = cells.evaluate_all("cells => cells.map(cell => getComputedStyle(cell, '::after').content)")
    assert shown == ["none", '"Waiting\xa01,200"']
