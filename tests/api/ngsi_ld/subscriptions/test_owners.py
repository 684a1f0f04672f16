"""A subscription belongs to a user, and shows only what that user may read at the time."""

from contextlib import ExitStack

import pytest

from tests.support.endpoint import register, subscribe
from tests.support.server import wait_until
from tests.support.tenant import PUMP, Tenant, done, prop, rel

USERS = {"root": "admin", "ann": "viewer", "bob": "viewer"}


def config(*types, **access):
    permissions = [{"allow": ["read", "configure"], "entityTypes": list(types)}]
    users = [{"name": name, "password": f"{name}'s secret", "roles": [role]} for name, role in USERS.items()]
    roles = [{"name": "viewer", "permissions": permissions}]
    notifications = {"retryFirst": "20ms", "retryLongest": "100ms"}
    return {
        "access": {"users": users, "roles": roles, "outbound": {"allow": ["loopback"]}, **access},
        "twins": {"notifications": notifications},
    }


@pytest.fixture(scope="module")
def server(start_module_server):
    return start_module_server(config("Pump", "Valve"))


@pytest.fixture
def users(server):
    assert server.reload(config("Pump", "Valve"))
    with ExitStack() as stack:
        clients = [stack.enter_context(Tenant(server.url)) for _ in USERS]
        for client, name in zip(clients, USERS, strict=True):
            client.auth, client.headers["NGSILD-Tenant"] = (name, f"{name}'s secret"), clients[0].name
        clients[0].put(f"{server.url}/api/v1/namespaces/{clients[0].name}").raise_for_status()
        yield clients


def test_only_the_owner_and_administrators_see_a_subscription(users, dead_url):
    root, ann, bob = users
    path = subscribe(ann, dead_url)
    assert [len(client.get("/subscriptions").json()) for client in users] == [1, 1, 0]
    for method in ("GET", "PATCH", "DELETE"):
        assert bob.request(method, path, json={}).status_code == 403
    done(root.patch(path, json={"description": "still Ann's"}))
    done(ann.delete(path))


def test_nothing_unreadable_is_notified_joined_or_probed(users, endpoint):
    root, ann, _ = users
    root.create("urn:v:1", "Vault", code=prop(7))
    subscribe(ann, endpoint.url, {"join": "inline"}, q="flow|vault{code}==7")
    root.create("urn:p:probe", vault=rel("urn:v:1"))
    root.create("urn:p:both", ["Pump", "Vault"], flow=prop(1))
    root.create(flow=prop(1), vault=rel("urn:v:1"))
    assert endpoint.entity() == {"id": PUMP, "type": "Pump", "flow": prop(1), "vault": rel("urn:v:1")}


def test_a_right_that_is_taken_away_also_stops_what_waits(server, users, endpoint):
    root, ann, _ = users
    endpoint.open.clear()
    subscribe(ann, endpoint.url, entities=[{"type": "Pump,Valve"}])
    root.create(flow=prop(1))
    endpoint.next()
    root.create("urn:v:1", "Valve", flow=prop(2))
    root.create("urn:p:2", flow=prop(3))
    assert server.reload(config("Pump"))
    endpoint.open.set()
    assert endpoint.entity()["id"] == "urn:p:2"


def test_a_registration_is_notified_only_to_those_who_may_read_it_whole(users, endpoint, dead_url):
    root, ann, _ = users
    subscribe(ann, endpoint.url, at="/csourceSubscriptions")
    register(root, dead_url, information=[{"entities": [{"type": name}]} for name in ("Pump", "Vault")])
    register(root, dead_url, id="urn:r:open")
    assert endpoint.entity()["id"] == "urn:r:open"


def test_the_outbound_policy_covers_mqtt_endpoints(server, users):
    root = users[0]
    assert server.reload(config("Pump", outbound={"deny": [f"loopback:{server.mqtt_port}"]}))
    path = subscribe(root, f"mqtt://localhost:{server.mqtt_port}/pumps")
    root.create(flow=prop(1))
    wait_until(lambda: "cannot notify" in server.log() and "access.outbound refuses" in server.log())
    assert root.get(path).json()["notification"]["status"] == "failed"
    done(root.delete(path))
