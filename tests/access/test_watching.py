"""Traces and the topic tree tell a user nothing that a direct request would not."""

import httpx
import pytest

from tests.support.endpoint import Endpoint, subscription
from tests.support.routes import route, update
from tests.support.server import wait_until

LOOKING = {"allow": ["read"], "management": ["traces", "topics"]}
CONFIG = {
    "routes": [route("relay"), route("live", target="twin", twin={"type": "Pump", "id": "urn:x:private"})],
    "access": {
        "outbound": {"allow": ["loopback"]},
        "users": [
            {"name": "admin", "password": "pw", "roles": ["admin"]},
            {"name": "looker", "password": "pw", "roles": ["inputs"]},
        ],
        "roles": [
            {"name": "inputs", "permissions": [LOOKING, {"allow": ["read"], "topics": ["in/#"]}]},
            {"name": "blind", "permissions": [LOOKING]},
        ],
    },
}


@pytest.fixture(scope="module")
def server(start_module_server):
    return start_module_server(CONFIG)


def ask(server, user, method, path, body=None):
    answer = httpx.request(method, f"{server.url}{path}", json=body, auth=(user, "pw"), timeout=30)
    return answer.raise_for_status().json() if answer.content or answer.is_error else None


def test_a_trace_hides_outputs_twins_and_endpoints_that_its_user_may_not_read(server):
    def steps_of(user):
        steps = ask(server, user, "GET", f"/api/v1/traces/{traces[user]}")["items"]
        return {"published", "written", "notified"} <= {step["outcome"] for step in steps} and str(steps)

    with Endpoint() as endpoint:
        wanted = subscription(endpoint.url) | {"id": "urn:x:listening", "entities": [{"type": "Pump"}]}
        ask(server, "admin", "POST", "/ngsi-ld/v1/subscriptions", wanted)
        traces = {
            user: ask(server, user, "POST", "/api/v1/traces", {"topic": "in/#"})["id"]
            for user in ("admin", "looker")
        }
        for topic in ("in/relay", "in/live"):
            ask(server, "admin", "POST", f"/api/v1/publish/{topic}", update(1))
        whole, limited = wait_until(lambda: steps_of("admin")), wait_until(lambda: steps_of("looker"))
    for private in ("out/relay", "urn:x:private", "urn:x:listening", endpoint.url):
        assert private in whole and private not in limited


def test_the_topic_tree_forgets_what_its_user_may_no_longer_read(server):
    def names():
        return [row["name"] for row in ask(server, "shift", "GET", "/api/v1/topics")["items"]]

    ask(server, "admin", "POST", "/api/v1/users", {"name": "shift", "password": "pw", "roles": ["inputs"]})
    for topic in ("in/kept", "else"):
        ask(server, "admin", "POST", f"/api/v1/publish/{topic}?retain=true", 1)
    assert names() == ["in"]
    ask(server, "admin", "PATCH", "/api/v1/users/shift", {"roles": ["blind"]})
    assert names() == []
