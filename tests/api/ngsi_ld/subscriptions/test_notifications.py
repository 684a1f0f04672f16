"""What is notified, and in what shape (5.8.6).

A subscription's notifications keep their order, so a change that must be silent is followed by one that
must not, and the second has to be the next to arrive.
"""

from datetime import UTC, datetime, timedelta

import pytest

from tests.support.endpoint import created, pairs, subscribe, subscription
from tests.support.server import wait_until
from tests.support.tenant import NULL, PUMP, Tenant, done, point, prop, rel

ATTRS = f"/entities/{PUMP}/attrs"


def test_a_notification_has_its_envelope_and_headers(ngsi, endpoint):
    info = {"receiverInfo": pairs(Authorization="Bearer x")}
    path = subscribe(ngsi, endpoint.url + "/in?k=v", None, info, id="urn:s:1")
    ngsi.create(flow=prop([1]))
    request = endpoint.next()
    assert (request.method, request.path, request.params) == ("POST", "/in", {"k": "v"})
    assert request.headers["Authorization"] == "Bearer x"
    assert request.headers["NGSILD-Tenant"] == ngsi.name  # trap 19
    assert "core-context" in request.headers["Link"]
    assert request.body.pop("id").startswith("urn:ngsi-ld:Notification:")
    assert request.body.pop("notifiedAt").endswith("Z")
    entity = {"id": PUMP, "type": "Pump", "flow": prop([1])}  # traps 8 and 20
    assert request.body == {"type": "Notification", "subscriptionId": "urn:s:1", "data": [entity]}
    tally = wait_until(lambda: (n := ngsi.get(path).json()["notification"]).get("timesSent") and n)
    assert (tally["status"], tally["timesSent"], tally["lastSuccess"]) == ("ok", 1, tally["lastNotification"])


@pytest.mark.parametrize(
    ("conditions", "silent", "heard"),
    [
        ({}, {"type": "Valve"}, {}),
        ({"entities": [{"type": "Pump", "id": "urn:p:heard"}]}, {}, {}),
        ({"entities": [{"type": "Pump", "idPattern": "^urn:p:h"}]}, {}, {}),
        ({"entities": [{"type": "Pump", "idPattern": "rd$"}]}, {}, {}),
        ({"entities": [{"type": "Pump;Big"}]}, {}, {"type": ["Big", "Pump"]}),
        ({"entities": [{"type": "*"}], "q": "(on)"}, {}, {"type": "Any", "on": prop(1)}),
        ({"watchedAttributes": ["heat"]}, {}, {"heat": prop(1)}),
        ({"q": "flow>5;flow<9"}, {"flow": prop(9)}, {"flow": prop(6)}),
        ({"q": 'name=="a%20b"'}, {"name": prop("a b")}, {"name": prop("a%20b")}),  # trap 14
        ({"q": "heat!=3"}, {}, {"heat": prop("three")}),  # trap 13
        ({"scopeQ": "/north/#"}, {"scope": "/south"}, {"scope": ["/x", "/north/hall"]}),  # trap 15
        ({"datasetId": ["urn:d:1"]}, {}, {"flow": prop(1, datasetId="urn:d:1")}),
        (
            {"geoQ": {"georel": "near;maxDistance==500", "geometry": "Point", "coordinates": [8, 50]}},
            {"location": point(8.1, 50)},
            {"location": point(8.001, 50)},
        ),
    ],
    ids=lambda value: " ".join(value),
)
def test_only_what_meets_the_conditions_is_notified(ngsi, endpoint, conditions, silent, heard):
    subscribe(ngsi, endpoint.url, **conditions)
    ngsi.create("urn:p:silent", **{"flow": prop(0)} | silent)
    ngsi.create("urn:p:heard", **{"flow": prop(0)} | heard)
    assert endpoint.entity()["id"] == "urn:p:heard"


def test_another_tenant_is_not_heard(ngsi, server, endpoint):
    subscribe(ngsi, endpoint.url)
    with Tenant(server.url) as other:
        other.create(flow=prop(1))
    ngsi.create(flow=prop(2))
    assert endpoint.entity()["flow"] == prop(2)


def test_trap_17_the_same_value_is_no_change_and_a_deletion_is_null(ngsi, endpoint):
    ngsi.create(flow=prop(1), owner=rel("urn:o:1"))
    subscribe(ngsi, endpoint.url, notificationTrigger=["attributeUpdated", "attributeDeleted"])
    done(ngsi.patch(ATTRS, json={"flow": prop(1)}))
    done(ngsi.put(f"/entities/{PUMP}", json={"type": "Pump", "flow": prop(1), "owner": rel("urn:o:1")}))
    done(ngsi.post(ATTRS, json={"new": prop(1)}))
    done(ngsi.delete(f"{ATTRS}/flow"))
    assert endpoint.entity()["flow"] == prop(NULL)
    done(ngsi.patch(f"/entities/{PUMP}", json={"owner": rel(NULL)}))
    assert endpoint.entity() == {"id": PUMP, "type": "Pump", "new": prop(1), "owner": rel(NULL)}


def test_entity_triggers_tell_of_creation_and_deletion_alone(ngsi, endpoint):
    subscribe(ngsi, endpoint.url, notificationTrigger=["entityCreated", "entityDeleted"])
    ngsi.create(flow=prop(1))
    done(ngsi.patch(ATTRS, json={"flow": prop(2)}))
    done(ngsi.delete(f"/entities/{PUMP}"))
    born, gone = endpoint.entities(2)
    assert born["flow"] == prop(1)
    assert gone.keys() == {"id", "type", "deletedAt"}


def test_trap_7_show_changes_marks_the_instance_that_changed(ngsi, endpoint):
    ngsi.create(flow=[prop(1), prop(10, datasetId="urn:d:1")])
    subscribe(ngsi, endpoint.url, {"showChanges": True})
    done(ngsi.patch(f"{ATTRS}/flow", json={"value": 11, "datasetId": "urn:d:1"}))
    assert endpoint.entity()["flow"] == [prop(1), prop(11, datasetId="urn:d:1", previousValue=10)]


def test_trap_16_a_batch_is_notified_in_order(ngsi, endpoint):
    subscribe(ngsi, endpoint.url)
    batch = [{"id": PUMP, "type": "Pump", "flow": prop(n)} for n in range(5)]
    assert ngsi.post("/entityOperations/upsert", json=batch).is_success
    assert endpoint.entities(5) == batch


@pytest.mark.parametrize(
    ("notification", "expected"),
    [
        ({"format": "keyValues"}, {"id": PUMP, "type": "Pump", "flow": 1, "owner": "urn:o:1"}),
        ({"format": "concise"}, {"id": PUMP, "type": "Pump", "flow": 1, "owner": {"object": "urn:o:1"}}),
        ({"attributes": ["flow"]}, {"id": PUMP, "type": "Pump", "flow": prop(1)}),
        ({"pick": ["id", "flow"]}, {"id": PUMP, "flow": prop(1)}),
        ({"omit": ["owner"]}, {"id": PUMP, "type": "Pump", "flow": prop(1)}),
        (
            {"join": "inline", "attributes": ["owner"]},
            {"id": PUMP, "type": "Pump", "owner": rel("urn:o:1", entity={"id": "urn:o:1", "type": "Firm"})},
        ),
    ],
    ids=lambda value: " ".join(value),
)
def test_the_subscription_chooses_the_shape(ngsi, endpoint, notification, expected):
    ngsi.create("urn:o:1", "Firm")
    subscribe(ngsi, endpoint.url, notification)
    ngsi.create(flow=prop(1), owner=rel("urn:o:1"))
    assert endpoint.entity() == expected


def test_system_attributes_language_and_geojson(ngsi, endpoint):
    subscribe(ngsi, endpoint.url, {"sysAttrs": True}, {"accept": "application/geo+json"}, lang="de")
    ngsi.create(location=point(8, 50), name={"languageMap": {"en": "pump", "de": "Pumpe"}})
    request = endpoint.next()
    (feature,) = request.body["data"]["features"]
    assert request.headers["Content-Type"] == "application/geo+json"
    assert feature["geometry"] == point(8, 50)
    assert feature["properties"]["name"]["value"] == "Pumpe"
    assert "createdAt" in feature["properties"]


def test_trap_1_names_are_matched_as_iris_and_sent_in_the_subscribers_terms(ngsi, endpoint):
    ours = {"Pumpe": "urn:v:Pump", "fluss": "urn:v:flow"}
    written = subscription(
        endpoint.url, None, {"accept": "application/ld+json"}, entities=[{"type": "Pumpe"}], q="fluss>1"
    )
    headers = {"Content-Type": "application/ld+json"}
    path = created(ngsi.post("/subscriptions", json=written | {"@context": ours}, headers=headers))
    assert ngsi.get(path).json()["entities"] == [{"type": "urn:v:Pump"}]
    ngsi.create("urn:p:other", "Pumpe", fluss=prop(2))
    ngsi.create(PUMP, "urn:v:Pump", **{"urn:v:flow": prop(2), "raw": {"json": {"urn:v:flow": 1}}})
    body = endpoint.next().body
    raw = {"type": "JsonProperty", "json": {"urn:v:flow": 1}}  # trap 9
    assert body["data"] == [
        {"id": PUMP, "type": "Pumpe", "fluss": prop(2), "raw": raw, "@context": body["@context"]}
    ]
    assert "urn:v:flow" in str(body["@context"])


def test_trap_4_an_unreachable_context_is_504_and_is_not_remembered(ngsi, endpoint, dead_url):
    written = subscription(dead_url, jsonldContext=f"{endpoint.url}/context.jsonld")
    endpoint.answer = 503
    done(ngsi.post("/subscriptions", json=written), 504)
    endpoint.answer = 200, {"@context": {"a": "urn:v:a"}}
    done(ngsi.post("/subscriptions", json=written), 201)


def test_a_paused_subscription_misses_what_happens_meanwhile(ngsi, endpoint):
    path = subscribe(ngsi, endpoint.url, isActive=False)
    assert ngsi.get(path).json()["status"] == "paused"
    ngsi.create(flow=prop(1))
    done(ngsi.patch(path, json={"isActive": True}))
    done(ngsi.patch(ATTRS, json={"flow": prop(2)}))
    assert endpoint.entity()["flow"] == prop(2)


def test_an_expired_subscription_is_silent_until_it_is_renewed(ngsi, endpoint):
    path = subscribe(ngsi, endpoint.url)

    def expire_soon():
        soon = datetime.now(UTC) + timedelta(seconds=0.3)
        return ngsi.patch(path, json={"expiresAt": f"{soon:%Y-%m-%dT%H:%M:%S.%f}Z"}).is_success

    wait_until(expire_soon)
    wait_until(lambda: ngsi.get(path).json()["status"] == "expired")
    ngsi.create(flow=prop(1))
    done(ngsi.patch(path, json={"expiresAt": "2999-01-01T00:00:00Z"}))
    done(ngsi.patch(ATTRS, json={"flow": prop(2)}))
    assert endpoint.entity()["flow"] == prop(2)


def test_throttling_keeps_the_last_state_of_each_entity(ngsi, endpoint):
    path = subscribe(ngsi, endpoint.url, throttling=3600)
    ngsi.create(flow=prop(0))
    endpoint.entity()
    batch = [{"id": f"urn:p:{n % 2}", "type": "Pump", "flow": prop(n)} for n in range(70)]  # some merge
    for entity in batch:
        assert ngsi.post("/entityOperations/upsert", json=[entity]).is_success
    assert endpoint.requests.empty()
    done(ngsi.patch(path, json={"throttling": 0.01}))
    assert endpoint.next().body["data"] == batch[-2:]


def test_a_time_interval_sends_all_matches_again_and_again(ngsi, endpoint):
    ngsi.create(flow=prop(5))
    ngsi.create("urn:p:idle", flow=prop(0))
    path = subscribe(ngsi, endpoint.url, timeInterval=0.1, q="flow>1")
    assert [entity["id"] for entity in endpoint.entities(3)] == [PUMP] * 3
    done(ngsi.delete(path))
