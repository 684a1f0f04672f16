"""Two contractors each own their own streetlights: by a pattern of ids, or by a scope."""

import httpx
import msgspec
import pytest

from headrace.access.config import Permission, Role
from headrace.access.policy import AccessPolicy, ProtectedNames
from tests.support.endpoint import endpoint  # noqa: F401
from tests.support.server import wait_until
from tests.support.tenant import Tenant, done, prop, rel
from tests.support.users import users

AT = "2024-01-01T00:00:00Z"
EVER = {"timerel": "after", "timeAt": "2000-01-01T00:00:00Z"}
OWN, OTHER = "urn:light:north:1", "urn:light:south:1"
MANAGEMENT = {"allow": ["read", "write", "configure"], "management": ["twins"]}


def role(name, **narrowed):
    permission = {"allow": ["read", "write"], "entityTypes": ["Light"], **narrowed}
    return {"name": name, "permissions": [permission, MANAGEMENT]}


def light(entity_id, scope, **more):
    return {"id": entity_id, "type": "Light", "scope": scope, "power": prop(40, observedAt=AT), **more}


def ids(response):
    return [each["id"] for each in done(response, 200).json()]


@pytest.fixture(scope="module")
def server(start_module_server):
    roles = [role("ids", entityIds=["urn:light:north:*"]), role("scopes", scopes=["/City/North/#"])]
    access = {"roles": roles, "users": users(admin="admin", ids="ids", scopes="scopes")}
    return start_module_server({"access": access | {"outbound": {"allow": ["loopback"]}}})


@pytest.fixture
def city(server):
    with Tenant(server.url) as admin:
        admin.name = admin.headers["NGSILD-Tenant"] = admin.name.replace(" ", "-")
        admin.auth = ("admin", "pw")
        entities = [
            light(OTHER, "/City/South", secret=1),
            light(OWN, "/City/North/Park", next=rel(OTHER)),
            light("urn:light:north:meter", "/City/North") | {"type": "Meter"},
            light("urn:light:northern:1", "/City/Northern"),
        ]
        done(admin.post("/entityOperations/create", json=entities), 201)
        yield admin


def client_of(city, user):
    headers = {"NGSILD-Tenant": city.name}
    return httpx.Client(base_url=city.base_url, headers=headers, auth=(user, "pw"), timeout=60)


@pytest.fixture(params=["ids", "scopes"])
def north(city, request):
    with client_of(city, request.param) as client:
        yield client


@pytest.fixture
def manage(server, city, north):
    def manage(method, path, body=None, **params):
        params["namespace"] = city.name
        url = f"{server.url}/api/v1{path}"
        return httpx.request(method, url, params=params, json=body, auth=north.auth, timeout=60)

    return manage


def test_reads_show_only_ones_own(north, manage):
    done(north.get(f"/entities/{OWN}"), 200)
    for path in (f"/entities/{OTHER}", f"/entities/{OTHER}?pick=id", "/entities/urn:light:north:meter"):
        done(north.get(path), 403)
    for query in ("type=Light,Meter", "idPattern=.*", "q=power>1", "type=Light&orderBy=power&local=true"):
        page = north.get(f"/entities?{query}&count=true&limit=1")
        assert (ids(page), page.headers["NGSILD-Results-Count"]) == ([OWN], "1")
    assert ids(north.get(f"/entities/{OWN}?join=flat")) == [OWN]
    assert ids(north.get("/entities", params={"q": "next{secret}==1", "join": "flat"})) == []
    assert list(done(north.get("/entityMaps?type=Light"), 201).json()["entityMap"]) == [OWN]
    assert north.get("/types").json()["typeList"] == ["Light"]
    assert north.get("/types/Light").json()["entityCount"] == 1
    assert north.get("/attributes").json()["attributeList"] == ["next", "power"]
    assert [each["id"] for each in manage("GET", "/twins/entities").json()["items"]] == [OWN]
    done(manage("GET", f"/twins/entities/{OWN}"), 200)
    done(manage("GET", f"/twins/entities/{OTHER}"), 403)


def test_writes_reach_only_ones_own(city, north):
    done(north.patch(f"/entities/{OWN}", json={"power": 41}))
    done(north.post("/entities", json=light("urn:light:north:2", "/City/North")), 201)
    done(north.post("/entities", json=light("urn:light:south:2", "/City/South")), 403)
    done(north.patch(f"/entities/{OWN}", json={"type": "Meter"}), 403)
    done(north.patch(f"/entities/{OTHER}", json={"scope": "/City/North"}), 403)
    done(north.put(f"/entities/{OTHER}", json=light(OTHER, "/City/North")), 403)
    done(north.delete(f"/entities/{OTHER}/attrs/power"), 403)
    done(north.delete(f"/entities/{OTHER}"), 403)
    batch = [light(OWN, "/City/North"), light(OTHER, "/City/North")]
    for operation in ("upsert", "update", "merge", "update?options=replace"):
        assert done(north.post(f"/entityOperations/{operation}", json=batch), 207).json()["success"] == [OWN]
    done(north.delete("/entities?type=Light,Meter"))
    assert ids(city.get("/entities?type=Light")) == [OTHER, "urn:light:northern:1"]
    assert city.read(OTHER) == light(OTHER, "/City/South", secret=prop(1))


def test_history_is_read_changed_and_erased_only_by_its_owner(city, north, manage):
    done(north.get(f"/temporal/entities/{OWN}"), 200)
    done(north.get(f"/temporal/entities/{OTHER}"), 403)
    page = north.get("/temporal/entities", params={"type": "Light,Meter", "count": "true", **EVER})
    assert (ids(page), page.headers["NGSILD-Results-Count"]) == ([OWN], "1")
    span = {"from": "2023-01-01T00:00:00Z", "to": "2025-01-01T00:00:00Z"}
    for path in ("/twins/history", "/twins/history/export"):
        text = done(manage("GET", path, type="Light", attribute="power", format="csv", **span), 200).text
        assert OWN in text
        assert "south" not in text
        assert "northern" not in text
    for entity_id, is_own in ((OTHER, False), (OWN, True)):
        answers = [
            north.post(f"/temporal/entities/{entity_id}/attrs", json={"power": [prop(1, observedAt=AT)]}),
            manage("DELETE", "/twins/history", entity=entity_id, **span),
        ]
        assert [each.status_code for each in answers] == ([204, 200] if is_own else [403, 403])
        done(manage("POST", "/twins/erase", {"entities": [entity_id]}), 200 if is_own else 403)
    assert done(city.get(f"/temporal/entities/{OTHER}"), 200).json()["power"]


def test_a_subscription_tells_only_of_ones_own(city, north, endpoint):  # noqa: F811
    subscription = {
        "type": "Subscription",
        "entities": [{"type": "Light"}],
        "notificationTrigger": ["attributeUpdated", "entityDeleted"],
        "notification": {"endpoint": {"uri": endpoint.url}, "join": "flat"},
    }
    done(north.post("/subscriptions", json=subscription | {"entities": [{"type": "Meter"}]}), 403)
    done(north.post("/subscriptions", json=subscription), 201)
    for entity_id in (OTHER, OWN):
        done(city.patch(f"/entities/{entity_id}", json={"power": 0}))
    assert endpoint.entity()["id"] == OWN
    for entity_id in (OTHER, OWN):
        done(city.delete(f"/entities/{entity_id}"))
    deleted = endpoint.entity()
    assert (deleted["id"], set(deleted)) == (OWN, {"id", "type", "deletedAt"})


def test_a_snapshot_copies_only_ones_own(city, north):
    query = {"type": "Query", "entities": [{"type": "Light"}]}
    snapshot = {"id": "urn:x:copy", "type": "Snapshot", "snapshotQueries": [query]}
    done(
        north.post("/snapshots", json=snapshot | {"snapshotTemporalQueries": [query | {"temporalQ": EVER}]}),
        201,
    )
    wait_until(lambda: north.get("/snapshots/urn:x:copy").json()["snapshotStatus"] == "success")
    for path in ("/entities?type=Light", "/temporal/entities?type=Light&timerel=after&timeAt=" + AT):
        assert ids(city.get(path, headers={"NGSILD-Snapshot": "urn:x:copy"})) == [OWN]


def test_a_scope_is_not_left_or_entered_and_follows_a_handover(city):
    with client_of(city, "scopes") as north:
        done(north.post(f"/entities/{OWN}/attrs", json={"scope": ["/City/North", "/City/South"]}), 403)
        done(north.delete(f"/entities/{OWN}/attrs/scope"), 403)
        done(north.post("/entities", json={"id": "urn:light:nowhere", "type": "Light"}), 403)
        done(city.put(f"/entities/{OWN}", json=light(OWN, "/City/South")))
        done(north.get(f"/temporal/entities/{OWN}"), 403)
        done(city.delete(f"/entities/{OTHER}"))
        assert "history" in done(north.post("/entities", json=light(OTHER, "/City/North")), 403).text


def policy(*permissions, user="north"):
    return AccessPolicy(
        [msgspec.convert({"name": "r", "permissions": permissions}, Role)], ProtectedNames(), user
    )


def test_a_narrowed_permission_never_stands_for_a_whole_type():
    """Alarms, change streams, traces, recomputing and context sources all ask about whole types."""
    some, whole = (
        {"allow": ["read"], "entityIds": ["urn:{user}:*"]},
        {"allow": ["read"], "entityTypes": ["*"]},
    )
    assert not policy(some).may("read", "default", "entityType", "Alarm")
    (grant,) = policy(some, {"deny": ["read"], "entityTypes": ["Meter"]}).entity_grants("read", "default")
    assert (grant.ids, grant.covers_type("Light"), grant.covers_type("Meter")) == (
        ("urn:north:*",),
        True,
        False,
    )
    assert policy(some).entity_grants("write", "default") == ()
    assert policy(some, user="*").entity_grants("read", "default") == ()
    assert (
        policy({"allow": ["read"], "scopes": ["/{user}"]}, user="a|b").entity_grants("read", "default") == ()
    )
    assert policy(whole).includes(policy(some))
    assert not policy(some).includes(policy(whole))
    assert not policy(some).includes(policy(some, user="south"))


@pytest.mark.parametrize(
    "written",
    [{"deny": ["read"], "scopes": ["/a"]}, {"allow": ["read"], "scopes": ["a/*"]}],
)
def test_what_could_be_misread_is_refused(written):
    with pytest.raises(msgspec.ValidationError, match="scope"):
        msgspec.convert(written, Permission)
