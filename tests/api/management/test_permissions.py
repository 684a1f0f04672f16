"""The management permission opens the API, but shows no more data than the user could get on a wire."""

import json
import re

import httpx
import pytest

from tests.support.management import Manager, Tracing
from tests.support.routes import route
from tests.support.server import run_headrace

OPERATE = {"allow": ["read", "write"], "management": ["*"], "namespaces": ["default"]}
NORTH = {"allow": ["read", "write"], "topics": ["in/+/north"], "entityTypes": ["north"], "queues": ["*.r.*"]}
CONFIG = {
    "routes": [
        route("r", target="twin", twin={"type": "{topic[2]}", "id": "urn:x:{topic[2]}"}),
        route("other"),
    ],
    "broker": {"namespaces": ["elsewhere"]},
    "access": {
        "roles": [{"name": "north", "permissions": [OPERATE, NORTH | {"namespaces": ["default"]}]}],
        "users": [
            {"name": name, "password": "secret", "roles": [name]}
            for name in ("admin", "reader", "client", "north")
        ],
    },
}


@pytest.fixture(scope="module")
def server(start_module_server):
    return start_module_server(CONFIG)


@pytest.fixture(scope="module")
def admin(server):
    return Manager(server, auth=("admin", "secret"))


@pytest.fixture(scope="module")
def north(server, admin):
    for side in ("north", "south"):
        admin.publish(f"in/r/{side}", json.dumps({"level": 1}), retain=True)
        admin.publish(f"in/r/{side}", "{")
    return Manager(server, auth=("north", "secret"))


def statuses(server, admin, user):
    found = {}
    with httpx.Client(base_url=server.url, auth=user and (user, "secret"), timeout=60) as http:
        for path, operations in admin.spec["paths"].items():
            for method in operations:
                found[method, path] = http.request(method, re.sub(r"\{\w+\}", "none", path)).status_code
    return found


def test_every_resource_needs_a_login_and_a_permission(server, admin):
    assert set(statuses(server, admin, None).values()) == {401}
    allowed = {path for (_, path), status in statuses(server, admin, "client").items() if status != 403}
    assert allowed == {
        f"/api/v1/{name}" for name in ("openapi.json", "namespaces", "whoami", "rights", "publish/{path}")
    }


def test_reader_changes_nothing(server, admin):
    refused = {key for key, status in statuses(server, admin, "reader").items() if status == 403}
    changing = {(method, path) for method, path in statuses(server, admin, None) if method != "get"}
    assert {path.split("/")[3] for _, path in changing - refused} == {"taps", "traces"}


def test_other_namespaces_and_the_whole_server_are_closed(north):
    assert north.items("/namespaces") == [
        {"name": "default", "default": True, "configured": True, "deletable": False}
    ]
    assert north.refusal("GET", "/queues", namespace="elsewhere")[0] == 403
    assert [north.refusal("GET", path)[0] for path in ("/overview", "/config")] == [403, 403]


def test_topics_are_shown_as_far_as_they_may_be_read(admin, north):
    assert [each["name"] for each in admin.items("/topics", parent="in/r")] == ["north", "south"]
    assert [each["name"] for each in north.items("/topics", parent="in/r")] == ["north"]
    assert north.refusal("POST", "/taps", {"topic": "in/#"})[0] == 403
    assert north.refusal("POST", "/messages", {"topic": "in/r/south"})[0] == 403
    with Tracing(north, topic="#") as trace:
        for side in ("south", "north"):
            admin.publish(f"in/other/{side}", "1")
        assert [step["content"]["topic"] for step in trace.read() if step["content"]] == ["in/other/north"]


def test_trace_shows_a_refusal_and_only_to_its_owner(admin, north):
    with Tracing(admin, topic="in/r/south") as trace:
        north.refusal("POST", "/messages", {"topic": "in/r/south"})
        assert trace.journeys() == [["broker: accepted", "broker: refused"]]
        assert north.refusal("GET", trace._path)[0] == 404


def test_queues_and_dead_letters_follow_their_permissions(north):
    [queue] = north.items("/queues")
    assert north.refusal("POST", "/queues/headrace.route.other.dead-letter/purge")[0] == 403
    assert [each["topic"] for each in north.items(f"/queues/{queue['name']}/messages")] == ["in/r/north"]
    redriven = north.post(f"/queues/{queue['name']}/redrive")
    assert (redriven["sent"], redriven["left"], "may not" in redriven["reason"]) == (1, 1, True)


def test_twins_follow_their_types(north):
    assert [each["type"] for each in north.items("/twins/types")] == ["north"]
    assert north.get("/twins/entities")["total"] == 1
    assert north.refusal("GET", "/twins/entities/urn:x:south")[0] == 403
    rows = north.get("/twins/history", entity=["urn:x:north", "urn:x:south"])
    assert [row["entity"] for row in rows] == ["urn:x:north"]


def test_command_line_logs_in(server):
    env = {"HEADRACE_URL": server.url, "HEADRACE_PASSWORD": "secret"}
    assert run_headrace("routes", "--user", "reader", env=env).returncode == 0
    refused = run_headrace("routes", env=env)
    assert (refused.returncode, "--user" in refused.stderr) == (5, True)
