"""Creating, reading, changing and deleting subscriptions (5.8.1 to 5.8.5)."""

import pytest

from tests.support.endpoint import created, pairs, subscribe, subscription
from tests.support.tenant import NULL, PUMP, Tenant, done, prop, refused


def test_a_subscription_comes_back_as_written_with_its_defaults(ngsi, dead_url):
    written = subscription(dead_url, {"attributes": ["flow"]}, id="urn:s:a/b%c#d", q="flow>3", throttling=5)
    path = created(ngsi.post("/subscriptions", json=written))
    read = done(ngsi.get(path), 200).json()
    assert read.pop("jsonldContext").endswith("core-context-v1.9.jsonld")
    assert read == written | {
        "status": "active",
        "notificationTrigger": ["attributeCreated", "attributeUpdated"],
    }
    assert {"createdAt", "modifiedAt"} <= ngsi.get(path, params={"options": "sysAttrs"}).json().keys()
    refused(ngsi.post("/subscriptions", json=written), 409, "AlreadyExists")
    done(ngsi.delete(path))
    for method in ("GET", "DELETE"):
        refused(ngsi.request(method, path), 404, "ResourceNotFound")


def test_subscriptions_are_listed_in_pages_and_by_tenant(ngsi, server, dead_url):
    for number in range(3):
        subscribe(ngsi, dead_url, id=f"urn:s:{number}")
    with Tenant(server.url) as other:
        subscribe(other, dead_url, id="urn:s:1")
    page = ngsi.get("/subscriptions", params={"limit": 1, "offset": 1, "count": "true"})
    assert [item["id"] for item in page.json()] == ["urn:s:1"]
    assert page.headers["NGSILD-Results-Count"] == "3"
    assert {"next", "prev"} <= page.links.keys()


@pytest.mark.parametrize(
    ("members", "naming"),
    [
        ({"id": "no uri"}, "id"),
        ({"type": "Pump"}, "type"),
        ({"entities": []}, "entities"),
        ({"entities": [{"id": PUMP}]}, "entities[0].type"),
        ({"entities": [{"type": "Pump", "idPattern": "("}]}, "idPattern"),
        ({"watchedAttributes": "flow"}, "watchedAttributes"),
        ({"q": "flow>>3"}, "q"),  # trap 14, as are the next three
        ({"q": 5}, "q"),
        ({"scopeQ": "Madrid;;"}, "scopeQ"),
        ({"geoQ": {"georel": "near", "geometry": "Point", "coordinates": [1, 2]}}, "georel"),
        ({"expiresAt": "2001-01-01T00:00:00Z"}, "expiresAt"),
        ({"expiresAt": "2101-01-01T00:00:00"}, "expiresAt"),
        ({"throttling": 0}, "throttling"),
        ({"timeInterval": 5, "throttling": 1}, "timeInterval"),
        ({"timeInterval": 5, "watchedAttributes": ["flow"]}, "timeInterval"),
        ({"notificationTrigger": ["sunrise"]}, "notificationTrigger"),
        ({"isActive": "yes"}, "isActive"),
        ({"notification": {"format": "xml"}}, "notification.format"),
        ({"notification": {"attributes": [""]}}, "notification.attributes"),
        ({"notification": {"format": "keyValues", "showChanges": True}}, "showChanges"),
        ({"endpoint": {"accept": "text/plain"}}, "notification.endpoint.accept"),
        ({"endpoint": {"receiverInfo": pairs(a="b\r\nc: d")}}, "receiverInfo[0].value"),
        ({"endpoint": {"notifierInfo": pairs(MQTT_QoS="3")}}, "MQTT-QoS"),
    ],
    ids=str,
)
def test_an_invalid_subscription_is_refused_by_its_member(ngsi, dead_url, members, naming):
    refused(ngsi.post("/subscriptions", json=subscription(dead_url, **members)), naming=naming)
    assert ngsi.get("/subscriptions").json() == []


@pytest.mark.parametrize("uri", ["ftp://{}/x", "{}", "mqtt://{}", "mqtt://{}/a/+", "http://"])
def test_an_endpoint_that_cannot_be_notified_is_refused(ngsi, dead_url, uri):
    written = subscription(uri.format(dead_url.removeprefix("http://")))
    refused(ngsi.post("/subscriptions", json=written), naming="notification.endpoint.uri")


@pytest.mark.parametrize("at", ["/subscriptions", "/csourceSubscriptions"])
def test_no_value_of_any_member_is_a_server_error(ngsi, dead_url, at):
    top = "id entities watchedAttributes q geoQ scopeQ csf datasetId lang expandValues jsonKeys expiresAt"
    top += " throttling timeInterval ngsildConformance splitEntities temporalQ localOnly notificationTrigger"
    for value in (None, 1, "", "(", [], [None], [[]], {}, {"a": 1}, NULL):
        bodies = [subscription(dead_url, **{name: value}) for name in top.split()]
        bodies += [
            subscription(dead_url, {n: value}) for n in ("pick", "omit", "join", "joinLevel", "format")
        ]
        bodies += [
            subscription(dead_url, None, {n: value}) for n in ("receiverInfo", "notifierInfo", "accept")
        ]
        for body in bodies:
            assert ngsi.post(at, json=body).status_code in (201, 400, 409), body


def test_an_update_replaces_members_and_null_deletes_one(ngsi, endpoint):
    path = subscribe(ngsi, endpoint.url, q="flow>100", description="big")
    refused(ngsi.patch(path, json={"description": "lost", "q": "(("}), naming="q")
    refused(ngsi.patch(path, json={"notification": NULL}), naming="notification")
    done(ngsi.patch(path, json={"q": NULL}))  # trap 6
    assert ngsi.get(path).json()["description"] == "big"
    ngsi.create(flow=prop(1))
    assert endpoint.entity()["flow"] == prop(1)


def test_the_number_of_subscriptions_is_limited(start_server, dead_url):
    with Tenant(start_server({"twins": {"notifications": {"subscriptionsMax": 1}}}).url) as client:
        path = subscribe(client, dead_url)
        refused(client.post("/subscriptions", json=subscription(dead_url)), naming="the most allowed")
        done(client.delete(path))
        subscribe(client, dead_url)


def test_members_that_a_client_cannot_set_are_not_kept(ngsi, dead_url):
    path = subscribe(ngsi, dead_url, {"timesSent": 42}, status="expired", colour="red")
    response = ngsi.get(path, headers={"Prefer": "ngsi-ld=1.3"})
    assert response.headers["Preference-Applied"] == "ngsi-ld=1.3"
    assert (response.json()["status"], list(response.json()["notification"])) == ("active", ["endpoint"])
    assert "colour" not in response.json()
