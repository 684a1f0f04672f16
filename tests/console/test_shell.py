"""What every page shares: empty states, small screens, themes, namespaces, logins and a lost server."""

import pytest
from playwright.sync_api import expect

from tests.support import plant

EMPTY_VIEWS = {
    "overview": "Nothing has been published",
    "broker/topics": "Listening for topics",
    "broker/queues": "No queues yet",
    "broker/streams": "No streams yet",
    "broker/connections": "HTTP",  # the console's own
    "broker/sessions": "No MQTT sessions",
    "routes": "No routes yet",
    "routes/sinks": "No sinks yet",
    "routes/bridges": "No bridges",
    "twins": "No twins yet",
    "twins/map": "No twins to place",
    "twins/subscriptions": "No subscriptions",
    "twins/registrations": "No registrations",
    "trace": "Where did that reading go?",
    "constructor": "There is no such page",
}
USERS = [
    {"name": "zoë", "password": "pass:wörd", "roles": ["admin"]},
    {"name": "eve", "password": "pw", "roles": ["reader"]},
]


@pytest.fixture(scope="module")
def server(start_module_server):
    return start_module_server()


def test_each_view_of_an_empty_server_explains_itself_and_fits_a_phone(open_console, server):
    console = open_console(server, viewport={"width": 360, "height": 740})
    for view, text in EMPTY_VIEWS.items():
        console.open(view).shows(text)
        assert console.page.evaluate("document.documentElement.scrollWidth") == 360, view


def test_the_theme_follows_the_system_until_it_is_chosen(open_console, server):
    console = open_console(server, color_scheme="dark").open("trace")
    root = console.page.locator("html")
    expect(root).to_have_css("color-scheme", "dark")
    console.button("Use the light theme").click()
    console.page.reload()
    console.button("Use the dark theme").wait_for()
    expect(root).to_have_css("color-scheme", "light")


def test_the_chosen_namespace_is_kept_from_page_to_page(open_console, start_server):
    server = start_server()
    plant.create(server, plant.entity("Pump", "here"))
    plant.create(server, plant.entity("Pump", "there"), headers={"NGSILD-Tenant": "north"})
    console = open_console(server).open("trace")
    console.field("Namespace").select_option("north")
    console.link("Twins").click()
    expect(console.page.locator("tbody a")).to_have_text(["urn:ngsi-ld:Pump:there"])
    console.field("Namespace").select_option("default")
    expect(console.page.locator("tbody a")).to_have_text(["urn:ngsi-ld:Pump:here"])


def test_a_lost_server_is_reported_and_found_again(open_console, start_server):
    server = start_server()
    console = open_console(server).open("overview")
    console.shows("Live")
    console.tolerate("net::ERR_")
    server.kill()
    console.shows("No answer from the server since")
    server.start()
    expect(console.page.get_by_role("alert")).to_have_count(0)


def log_in(console, user, password):
    console.field("User").fill(user)
    console.field("Password").fill(password)
    console.page.keyboard.press("Enter")


def test_a_login_is_asked_for_and_its_rights_hold(open_console, start_server):
    console = open_console(start_server(plant.CONFIG | {"access": {"users": USERS}}))
    console.tolerate("status of 40[13]")
    console.open("routes")
    log_in(console, "eve", "wrong")
    expect(console.page.get_by_role("alert")).to_be_visible()

    log_in(console, "eve", "pw")
    console.link("pumps").wait_for()
    console.button("Log out").click()
    console.page.reload()

    log_in(console, "zoë", "pass:wörd")
    console.button("Pause pumps").click()
    console.page.reload()
    expect(console.row("pumps")).to_contain_text("paused")
