"""Logins, and controls that are offered only to those who may use them."""

import hashlib
import re

import httpx
import pika
import pytest
from playwright.sync_api import expect

from tests.support import plant
from tests.support.amqp import amqp_connection
from tests.support.endpoint import subscription

ADMIN = ("zoë", "pass:wörd")
NORTH = {"allow": ["read"], "management": ["*"], "entityTypes": ["*"], "namespaces": ["north"]}
RUNNING = {"alarm": {"name": "running", "value": "body.flow", "above": 0}}
CONFIG = plant.CONFIG | {
    "routes": [plant.CONFIG["routes"][0] | {"pipeline": [RUNNING]}, plant.CONFIG["routes"][1]],
    "access": {
        "roles": [{"name": "north", "permissions": [NORTH]}],
        "users": [
            {"name": ADMIN[0], "password": ADMIN[1], "roles": ["admin"]},
            {"name": "eve", "password": "pw", "roles": ["reader"]},
            {"name": "nora", "apiKeyHashes": [hashlib.sha256(b"her-key").hexdigest()], "roles": ["north"]},
        ],
    },
}
CHANGES = re.compile(
    "^(Acknowledge|Add|Clear|Close the|Create|Delete|Disconnect|Edit|End|Flush|New|Pause|Publish|Purge|Remove"
    "|Resume|Retry|Save|Send|Shelve|Start a route)\\b"
)
# Each view, with something that it shows once it has loaded.
VIEWS = [
    ("overview", {}, "running"),
    ("alarms", {}, "running"),
    ("broker/topics", {}, "plant"),
    ("broker/queues", {}, "orders"),
    ("broker/queues", {"id": "orders"}, "order-1"),
    ("routes", {}, "hourly"),
    ("broker/exchanges", {}, "amq.topic"),
    ("routes/sinks", {}, "archive"),
    ("routes", {"id": "pumps"}, "plant/+"),
    ("twins", {}, "Pump:one"),
    ("twins", {"id": "urn:ngsi-ld:Pump:one"}, "Values at"),
    ("twins/subscriptions", {}, "127.0.0.1"),
    ("alarms/journal", {}, "raised"),
    ("trace", {}, "Where did that reading go?"),
    ("access", {}, "nora"),
]


@pytest.fixture(scope="module")
def server(start_module_server):
    server = start_module_server(CONFIG)
    plant.post(
        server,
        "/api/v1/messages",
        {"topic": "plant/one", "payload": '{"flow": 1}', "retain": True},
        auth=ADMIN,
    )
    plant.create(server, plant.entity("Pump", "northern"), headers={"NGSILD-Tenant": "north"}, auth=ADMIN)
    with amqp_connection(server.amqp_port, credentials=pika.PlainCredentials(*ADMIN)) as connection:
        channel = connection.channel()
        channel.queue_declare("orders")
        channel.basic_publish("", "orders", b"order-1")
    return server


@pytest.fixture
def console(console):
    console.tolerate("status of 401")
    return console


def test_a_login_is_asked_for_and_a_double_click_acts_once(console, server):
    console.open("routes").log_in(ADMIN[0], "wrong")
    expect(console.page.get_by_role("alert")).to_be_visible()
    console.log_in(*ADMIN)
    console.button("Pause hourly").click()
    console.button("Resume hourly").wait_for()
    console.page.mouse.down(click_count=2)  # the second click finds the other button under the pointer
    with console.page.expect_request("**/api/v1/routes?*"):
        console.page.mouse.up(click_count=2)
    console.page.reload()
    expect(console.row("hourly")).to_contain_text("paused")
    console.button("Log out").click()
    console.page.reload()
    console.field("Password").wait_for()


def test_a_reader_is_offered_nothing_that_would_be_refused_and_each_page_fits_a_phone(
    console, server, dead_url
):
    plant.post(server, "/ngsi-ld/v1/subscriptions", subscription(dead_url, isActive=False), auth=ADMIN)
    console.on_phone().open("overview").log_in("eve", "pw")
    controls = console.page.locator("main .button")
    offered = {}
    for view, query, text in VIEWS:
        console.open(view, **query).shows(text)
        names = controls.evaluate_all("all => all.map(each => (each.ariaLabel ?? each.textContent).trim())")
        assert console.fits_its_width(), view
        offered |= {(view, name): query for name in names if CHANGES.match(name)}
    assert not offered, list(offered)


def test_a_token_logs_in_and_its_user_lands_in_their_own_namespace(console):
    console.open("").button("With a token").click()
    console.field("Token").fill("her-key")
    console.page.keyboard.press("Enter")
    console.shows("No alarm needs attention")  # the overview is of every namespace, so it is not hers
    expect(console.field("Namespace")).to_have_value("north")
    expect(console.link("Overview")).to_have_count(0)
    console.link("Twins").click()
    expect(console.page.locator("tbody a")).to_have_text(["urn:ngsi-ld:Pump:northern"])


def test_the_rights_that_are_told_are_those_that_hold(server):
    def rights(auth, **query):
        return httpx.get(f"{server.url}/api/v1/rights", auth=auth, params=query)

    checks = ["read:queue:a:b", "consume:queue:a:b"]
    reader = rights(("eve", "pw"), check=checks).json()
    assert {verb for verbs in reader["management"].values() for verb in verbs} == {"read"}
    assert (reader["admin"], [reader["checks"][each] for each in checks]) == (False, [True, False])
    north = rights(("nora", "her-key"), namespace="north").json()["management"]
    assert (north["twins"], north["overview"]) == (["read"], [])
    assert not any(rights(("nora", "her-key")).json()["management"].values())
    assert rights(ADMIN).json()["management"]["alarms"] == ["read", "write", "configure"]
    assert "verb:kind:name" in rights(ADMIN, check="read:queue").json()["detail"]
