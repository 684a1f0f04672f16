"""Users, keys, roles, namespaces and the audit log."""

import httpx
import pika
import pytest
from playwright.sync_api import expect

from tests.support.browser import MARKUP

ROOT = ("root", "root's")
SENSOR = {"name": "sensor", "permissions": [{"allow": ["write"], "topics": ["plant/{user}/#"]}]}
USERS = [
    {"name": "root", "password": ROOT[1], "roles": ["admin"]},
    {"name": "eve", "password": "pw", "roles": ["reader"]},
]


@pytest.fixture(scope="module")
def server(start_module_server):
    broker = {
        "queues": [{"name": "jobs"}],
        "exchanges": [{"name": "orders"}],
        "bindings": [{"exchange": "orders", "queue": "jobs"}],
    }
    return start_module_server({"access": {"users": USERS, "roles": [SENSOR]}, "broker": broker})


def log_in(console, view, user=ROOT[0], password=ROOT[1]):
    console.tolerate("status of 401")
    console.open(view).field("User").fill(user)
    console.field("Password").fill(password)
    console.button("Log in").click()


def status(server, user, secret, path="whoami", method="GET", **more):
    return httpx.request(method, f"{server.url}/api/v1/{path}", auth=(user, secret), **more).status_code


def shown_key(console):
    key = console.field("API key").input_value()
    console.button("Done").click()
    return key


def test_a_user_is_added_given_keys_and_roles_and_removed(console, server):
    log_in(console, "access")
    expect(console.row("eve")).to_contain_text("config file")
    expect(console.row("eve").get_by_role("button")).to_have_count(0)
    console.button("New user").click()
    console.field("Name").fill(MARKUP)
    console.field("Make an API key").check()
    console.confirm("Add")
    console.shows("Choose a role.")
    console.field("sensor").check()
    console.confirm("Add")
    old = shown_key(console)
    assert [status(server, MARKUP, old, path) for path in ("whoami", "queues")] == [200, 403]

    console.button(f"API keys of {MARKUP}").click()
    console.button("Add a key").click()
    new = shown_key(console)
    revoke = console.page.get_by_role("button", name="Revoke the key")
    expect(revoke).to_have_count(2)
    revoke.first.click()
    console.button("Revoke").click()
    expect(revoke).to_have_count(1)
    assert [status(server, MARKUP, key) for key in (old, new)] == [401, 200]
    console.button("Close").click()

    console.button(f"Change {MARKUP}").click()
    console.field("reader").check()
    console.field("New password").fill("pässword")
    console.confirm("Save")
    expect(console.row(MARKUP)).to_contain_text("sensor, reader")
    assert status(server, MARKUP, "pässword", "queues") == 200
    console.button(f"Remove {MARKUP}").click()
    console.confirm("Remove")
    expect(console.row(MARKUP)).to_have_count(0)
    assert status(server, MARKUP, new) == 401

    console.link("Roles").click()
    expect(console.row("sensor")).to_contain_text("allow write topics plant/{user}/#")
    console.link("Audit log").click()
    console.field("An action, such as queue").fill("user")
    expect(console.page.locator("tbody .badge")).to_have_text(
        ["user.delete", *["user.change"] * 3, "user.add"]
    )
    expect(console.row("user.add")).to_contain_text(f"rootuser.add {MARKUP}")
    expect(console.page.locator("main img, main b")).to_have_count(0)
    assert len(console.export()) == 5
    console.field("Category").select_option("deletion")
    console.shows("No events match")


def test_a_namespace_is_added_and_deleted(console, server):
    def connect():
        login = pika.PlainCredentials(*ROOT)
        pika.BlockingConnection(
            pika.ConnectionParameters("127.0.0.1", server.amqp_port, "north", login)
        ).close()

    log_in(console, "access/namespaces")
    console.button("New namespace").click()
    console.field("Name").fill("north")
    console.confirm("Add")
    console.shows("Added north.")
    connect()
    expect(console.button("Delete default")).to_have_count(0)
    console.field("Namespace").select_option("north")
    console.button("Delete north").click()
    expect(console.button("Delete")).to_be_disabled()
    console.field("Type its name to confirm").fill("north")
    console.confirm("Delete")
    expect(console.field("Namespace")).to_have_value("default")
    with pytest.raises(pika.exceptions.AMQPConnectionError):
        connect()


def test_a_reader_is_offered_nothing_that_changes(console, server):
    assert status(server, *ROOT, "policies/all", "PUT", json={"pattern": "jobs"}) == 204
    assert status(server, *ROOT, "publish/kept?retain=true", "POST", content="on") == 200
    assert status(server, *ROOT, "users", "POST", json={"name": "stored"}) == 201
    log_in(console, "broker", "eve", "pw")
    views = {
        "broker/topics?topic=kept": "Retained message",
        "broker/queues": "jobs",
        "broker/queues?id=jobs": "orders",
        "broker/exchanges": "orders",
        "broker/exchanges?id=orders": "jobs",
        "broker/policies": "jobs",
        "broker/connections?console=true": "HTTP",
        "access/users": "stored",
        "access/namespaces": "config file",
    }
    console.shows("Topic tree")
    for view, text in views.items():
        console.open(view).shows(text)
        offered = console.page.locator("main .button").evaluate_all(
            "all => all.map((e) => e.ariaLabel ?? e.innerText)"
        )
        assert set(offered) <= {"Export as CSV", "Peek again", "Pause", "Trace"}, view


def test_the_first_user_ends_open_access_and_is_logged_in(start_server, open_console):
    server = start_server()
    console = open_console(server).open("access")
    console.tolerate("status of 401")  # a poll may come between
    console.shows("Anyone who can reach this server may do anything")
    console.button("New user").click()
    for label, text in (("Name", "zoë"), ("Password", "secret"), ("Password, again", "secret")):
        console.field(label).fill(text)
    console.confirm("Add")
    expect(console.row("zoë")).to_contain_text("you")
    assert httpx.get(f"{server.url}/api/v1/queues").status_code == 401
    assert status(server, "zoë", "secret", "queues") == 200
