"""Registrations, their discovery and subscriptions to them (5.9 to 5.11)."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.support.endpoint import created, pairs, register, registration, subscribe
from tests.support.server import wait_until
from tests.support.tenant import NULL, PUMP, Tenant, done, point, prop, refused

REGISTRATIONS = "/csourceRegistrations"
JANUARY = {"startAt": "2024-01-01T00:00:00Z", "endAt": "2024-02-01T00:00:00Z"}


def test_a_registration_is_created_changed_and_deleted(ngsi, dead_url):
    written = registration(dead_url, ["flow"], id="urn:r:a/b", description="old", vendor="Acme")
    path = created(ngsi.post(REGISTRATIONS + "/", json=written))
    assert ngsi.get(path).json() == written
    refused(ngsi.post(REGISTRATIONS, json=written), 409, "AlreadyExists")
    refused(ngsi.patch(path, json={"vendor": "lost", "endpoint": NULL}), naming="endpoint")
    done(ngsi.patch(path, json={"description": NULL, "mode": "auxiliary"}))
    del written["description"]
    assert ngsi.get(path).json() == written | {"mode": "auxiliary"}
    done(ngsi.delete(path))
    refused(ngsi.get(path), 404, "ResourceNotFound")


@pytest.mark.parametrize(
    ("members", "naming"),
    [
        ({"endpoint": "nowhere"}, "endpoint"),
        ({"information": []}, "information"),
        ({"information": [{}]}, "information[0]"),
        ({"information": [{"entities": [{"id": PUMP}]}]}, "information[0].entities[0].type"),
        ({"mode": "shy"}, "mode"),
        ({"mode": "exclusive"}, "entity ids and their attributes"),
        ({"mode": "auxiliary", "operations": ["createEntity"]}, "operations"),
        ({"operations": ["dance"]}, "operations"),
        ({"expiresAt": "2001-01-01T00:00:00Z"}, "expiresAt"),
        ({"location": {"type": "Point"}}, "location"),
        ({"observationInterval": {"endAt": JANUARY["endAt"]}}, "observationInterval.startAt"),
        ({"management": {"timeout": -1}}, "management.timeout"),
        ({"tenant": "a\r\nb: c"}, "tenant"),
        ({"contextSourceInfo": pairs(key="a\nb")}, "contextSourceInfo[0].value"),
    ],
    ids=str,
)
def test_an_invalid_registration_is_refused_by_its_member(ngsi, dead_url, members, naming):
    refused(ngsi.post(REGISTRATIONS, json=registration(dead_url, **members)), naming=naming)


def test_no_value_of_any_member_is_a_server_error(ngsi, dead_url):
    names = (
        "id type information endpoint mode operations tenant scope datasetId location expiresAt management"
    )
    names += " observationInterval refreshRate contextSourceAlias contextSourceInfo vendor"
    for value in (None, 1, "", "(", [], [None], [[]], [{}], {}, {"a": 1}, NULL):
        bodies = [registration(dead_url, **{name: value}) for name in names.split()]
        bodies += [registration(dead_url, None, {name: value}) for name in ("id", "type", "idPattern")]
        for body in bodies:
            assert ngsi.post(REGISTRATIONS, json=body).status_code in (201, 400, 409), body
    done(ngsi.get(REGISTRATIONS, params={"type": "Pump", "csf": "vendor==1"}), 200)


def test_what_is_held_here_or_is_exclusive_cannot_be_claimed(ngsi, dead_url):
    def claim(mode, attribute):
        return ngsi.post(REGISTRATIONS, json=registration(dead_url, [attribute], {"id": PUMP}, mode=mode))

    ngsi.create(flow=prop(1))
    done(claim("exclusive", "heat"), 201)
    for mode in ("exclusive", "redirect"):
        refused(claim(mode, "flow"), 409, "Conflict", PUMP)
        refused(claim(mode, "heat"), 409, "Conflict", "already claims")


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({}, "plain one north"),
        ({"id": "urn:p:2"}, "plain north"),
        ({"attrs": "heat"}, "plain north"),
        ({"q": "flow>1"}, "plain one north"),
        ({"csf": 'vendor=="Acme"'}, "one"),
        ({"scopeQ": "/north/#"}, "north"),
        ({"georel": "near;maxDistance==100", "geometry": "Point", "coordinates": "[8,50]"}, "north"),
        ({"timerel": "after", "timeAt": "2024-01-15T00:00:00Z"}, "past"),
        ({"timerel": "after", "timeAt": "2024-02-15T00:00:00Z"}, ""),
        ({"type": "Valve"}, ""),
        ({"limit": 1, "offset": 1}, "one"),
    ],
    ids=str,
)
def test_discovery_finds_the_registrations_that_match(ngsi, dead_url, params, expected):
    register(ngsi, dead_url, id="urn:r:plain")
    register(ngsi, dead_url, ["flow"], {"id": "urn:p:1"}, id="urn:r:one", vendor="Acme")
    register(ngsi, dead_url, id="urn:r:north", scope="/north/hall", location=point(8, 50))
    register(ngsi, dead_url, id="urn:r:past", observationInterval=JANUARY)
    found = done(ngsi.get(REGISTRATIONS, params={"type": "Pump"} | params), 200).json()
    assert [item["id"].removeprefix("urn:r:") for item in found] == expected.split()


def test_5_10_2_4_ids_alone_are_too_wide_for_discovery(ngsi):
    refused(ngsi.get(REGISTRATIONS, params={"id": PUMP}), naming="too wide")


def test_a_registration_subscription_hears_of_each_change_of_matching(ngsi, endpoint, dead_url):
    def heard():
        body = endpoint.next().body
        assert body["type"] == "ContextSourceNotification"
        return body["triggerReason"], [item["id"] for item in body["data"]], body["data"][0]["information"]

    pumps, valves = ({"entities": [{"type": name}]} for name in ("Pump", "Valve"))
    path = register(ngsi, dead_url, id="urn:r:1", information=[valves, pumps])
    subscribe(ngsi, endpoint.url, at="/csourceSubscriptions")
    assert heard() == ("newlyMatching", ["urn:r:1"], [pumps])
    done(ngsi.patch(path, json={"description": "new"}))
    assert heard() == ("updated", ["urn:r:1"], [pumps])
    done(ngsi.patch(path, json={"information": [valves]}))
    assert heard() == ("noLongerMatching", ["urn:r:1"], [pumps])
    done(ngsi.delete(path))
    path = register(ngsi, dead_url, id="urn:r:2")
    assert heard() == ("newlyMatching", ["urn:r:2"], [pumps])

    def expire_soon():
        soon = datetime.now(UTC) + timedelta(seconds=0.3)
        return ngsi.patch(path, json={"expiresAt": f"{soon:%Y-%m-%dT%H:%M:%S.%f}Z"}).is_success

    wait_until(expire_soon)
    assert [heard()[0], heard()[0]] == ["updated", "noLongerMatching"]
    refused(ngsi.get(path), 404, "ResourceNotFound")


def test_the_registry_and_its_notifications_survive_sigkill(start_server, endpoint, dead_url):
    server = start_server()
    with Tenant(server.url) as client:
        subscribe(client, endpoint.url, at="/csourceSubscriptions")
        alias = client.get("/info/sourceIdentity").json()["contextSourceAlias"]
        endpoint.open.clear()
        path = register(client, dead_url)
        in_flight = endpoint.next().body
        server.crash_and_restart()
        assert endpoint.next().body == in_flight
        assert client.get(path).json() == in_flight["data"][0]
        assert client.get("/info/sourceIdentity").json()["contextSourceAlias"] == alias


def test_5_7_11_discovery_lists_attributes_that_were_registered_in_the_old_spelling(ngsi, dead_url):
    information = [{"entities": [{"type": "Pump"}], "properties": ["flow"], "relationships": ["feeds"]}]
    register(ngsi, dead_url, information=information)
    assert ngsi.get("/attributes").json()["attributeList"] == ["feeds", "flow"]
