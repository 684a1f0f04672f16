"""What clients of other brokers send: accepted by default, and refused under `twins.strict`."""

import json

import pytest

from tests.support.endpoint import endpoint  # noqa: F401
from tests.support.tenant import PUMP, VOCABULARY, Tenant, done, prop, refused, rel

EVER = {"timerel": "after", "timeAt": "2000-01-01T00:00:00Z"}
LD = {"Content-Type": "application/ld+json"}
SCOPED = {"Pump": "urn:x:Pump", "seal": {"@id": VOCABULARY + "seal", "@context": {"by": "urn:x:by"}}}
OFFSET = "2101-01-01T00:30:00.250+01:00"
UTC = "2100-12-31T23:30:00.250Z"


def subscription(uri="http://127.0.0.1:9/", **notification):
    notification.setdefault("endpoint", {"uri": uri})
    return {"type": "Subscription", "entities": [{"type": "Pump"}], "notification": notification}


@pytest.fixture(scope="module")
def strict(start_module_server):
    with Tenant(start_module_server({"twins": {"strict": True}}).url) as client:
        client.create(name={"languageMap": {"@none": "pump"}})
        yield client


@pytest.mark.parametrize(
    ("method", "path", "params", "body", "status"),
    [
        ("GET", "/entities", {"id": PUMP}, None, 400),
        ("GET", "/entities", {"idPattern": "Pump"}, None, 400),
        ("GET", "/temporal/entities", {"id": PUMP, **EVER}, None, 400),
        ("POST", "/entityOperations/query", {}, {"type": "Query", "entities": [{"id": PUMP}]}, 400),
        ("GET", "/entities", {"type": "Pump", "options": "count"}, None, 400),
        ("GET", "/csourceRegistrations", {"type": "Pump", "options": "count"}, None, 400),
        ("POST", "/entityOperations/update", {"options": "update"}, [{"id": PUMP, "a": 1}], 400),
        ("POST", "/entityOperations/update", {"options": "replace"}, [{"id": PUMP, "type": "Pump"}], 400),
        ("POST", "/subscriptions", {}, subscription(attributes=[]), 400),
        ("POST", "/subscriptions", {}, subscription(format="x-ngsiv2"), 400),
        ("POST", "/subscriptions", {}, subscription() | {"expiresAt": OFFSET}, 400),
        ("POST", f"/entities/{PUMP}/attrs", {}, {"a": prop(1, observedAt=OFFSET)}, 400),
        ("GET", f"/temporal/entities/{PUMP}", {"timerel": "before", "timeAt": OFFSET}, None, 400),
        ("GET", "/temporal/entities", {"type": "Pump", "pageSize": 1, **EVER}, None, 400),
        ("POST", "/jsonldContexts", {}, {"@context": SCOPED}, 400),
        ("OPTIONS", "/entities", {}, None, 405),
        ("GET", "../ex/v1/version", {}, None, 404),
    ],
)
def test_only_a_strict_server_refuses(ngsi, strict, method, path, params, body, status):
    ngsi.create()
    done(strict.request(method, path, params=params, json=body), status)
    answer = ngsi.request(method, path, params=params, json=body)
    assert answer.status_code in (200, 201, 204), answer.text


def test_ids_alone_select_but_never_purge(ngsi):
    ngsi.create("urn:x:a1"), ngsi.create("urn:x:a2", "Valve"), ngsi.create("urn:x:b1")
    assert ngsi.find(id="urn:x:a2,urn:x:b1") == ["a2", "b1"]
    assert ngsi.find(idPattern=":a") == ["a1", "a2"]
    counted = done(ngsi.get("/entities?idPattern=.*&options=keyValues&options=count&limit=1"), 200)
    assert (counted.headers["NGSILD-Results-Count"], len(counted.json())) == ("3", 1)
    refused(ngsi.get("/entities"), naming="too wide")
    refused(ngsi.delete("/entities", params={"idPattern": ".*"}), naming="too wide")


def test_a_batch_update_keeps_or_replaces_the_other_attributes(ngsi):
    ngsi.create(a=1, b=1)
    done(ngsi.post("/entityOperations/update?options=update", json=[{"id": PUMP, "a": 2}]))
    assert ngsi.attributes(format="simplified") == {"a": 2, "b": 1}
    batch = [{"id": each, "type": "Pump", "a": 3} for each in (PUMP, "urn:x:absent")]
    result = done(ngsi.post("/entityOperations/update?options=replace", json=batch), 207).json()
    assert (result["success"], [each["entityId"] for each in result["errors"]]) == ([PUMP], ["urn:x:absent"])
    assert ngsi.attributes(format="simplified") == {"a": 3}
    refused(ngsi.post("/entityOperations/update?options=replace,noOverwrite", json=batch), naming="options")


def test_times_with_an_offset_are_stored_in_utc_and_values_as_they_came(ngsi):
    ngsi.create(a=prop({"observedAt": OFFSET}, observedAt=OFFSET), expiresAt=OFFSET)
    assert ngsi.read()["a"] == prop({"observedAt": OFFSET}, observedAt=UTC)
    assert ngsi.read(options="sysAttrs")["expiresAt"] == UTC
    for time, is_found in (("2101-01-01T00:30:00+01:00", True), ("2100-12-31T18:31:00-0500", False)):
        history = done(ngsi.get(f"/temporal/entities/{PUMP}?timerel=after&timeAt={time}"), 200).json()
        assert bool(history.get("a")) == is_found
    done(ngsi.post("/subscriptions", json=subscription() | {"id": "urn:x:s", "expiresAt": OFFSET}), 201)
    assert ngsi.get("/subscriptions/urn:x:s").json()["expiresAt"] == UTC
    for time in ("2024-01-01T00:00:00", "0001-01-01T00:00:00+01:00", "2024-01-01T00:00:00+25:00"):
        refused(ngsi.post(f"/entities/{PUMP}/attrs", json={"a": prop(1, observedAt=time)}), naming=time)


def test_mintakas_pages(ngsi):
    for name in "edcba":
        ngsi.create(f"urn:x:{name}", flow=prop(1, observedAt="2024-01-01T00:00:00Z"))

    def page(**params):
        params |= {"type": "Pump", "pageSize": 2, "options": "count", **EVER}
        answer = done(ngsi.get("/temporal/entities", params=params), 200)
        assert answer.headers["NGSILD-Results-Count"] == "5"
        assert answer.headers["Page-Size"] == str(len(answer.json()))
        before, after = (answer.headers.get(name, "-")[-1] for name in ("Previous-Page", "Next-Page"))
        return before, "".join(each["id"][-1] for each in answer.json()), after

    assert page() == ("-", "ab", "c")
    assert page(pageAnchor="urn:x:c") == ("a", "cd", "e")
    assert page(pageAnchor="urn:x:dd") == ("c", "e", "-")
    assert page(pageAnchor="urn:x:c", orderBy="id;desc") == ("e", "cb", "a")


def test_a_scoped_term_is_refused_only_where_it_is_used(ngsi):
    entity = {"@context": SCOPED, "id": PUMP, "type": "Pump"}
    refused(ngsi.post("/entities", content=json.dumps(entity | {"seal": 1}), headers=LD), naming="scoped")
    done(ngsi.post("/entities", content=json.dumps(entity | {"flow": 1}), headers=LD), 201)
    assert ngsi.read()["type"] == "urn:x:Pump"


def test_options_names_the_methods_that_work(ngsi):
    assert ngsi.options("/entities/").headers["Allow"] == "DELETE, GET, HEAD, OPTIONS, POST"
    answer = ngsi.options(f"/entities/{PUMP}/attrs")
    assert answer.headers["Allow"] == "OPTIONS, PATCH, POST"
    assert "application/ld+json" in answer.headers["Accept-Patch"]


def test_version(ngsi, server):
    assert done(ngsi.get(f"{server.url}/version"), 200).json()["name"] == "Headrace"


def test_the_default_language_is_named(ngsi, strict):
    ngsi.create(name={"languageMap": {"@none": "pump"}})
    assert ngsi.read(lang="fr")["name"] == prop("pump", lang="@none")
    assert strict.read(lang="fr")["name"] == prop("pump")


FLOW = prop(1, observedAt=UTC, metadata={"by": {"type": "Relationship", "value": "urn:x:meter"}})
FEEDS = {"type": "Relationship", "value": "urn:x:tank", "metadata": {}}


@pytest.mark.parametrize(
    ("format", "prefix", "attributes"),
    [
        ("x-ngsiv2-normalized-compacted", "", {"flow": FLOW, "feeds": FEEDS}),
        ("x-ngsiv2-keyValues-compacted", "", {"flow": 1, "feeds": "urn:x:tank"}),
        ("x-ngsiv2-keyValues", VOCABULARY, {"flow": 1, "feeds": "urn:x:tank"}),
    ],
)
def test_notifications_in_ngsi_v2(ngsi, endpoint, format, prefix, attributes):  # noqa: F811
    done(ngsi.post("/subscriptions", json=subscription(endpoint.url, format=format) | {"id": "urn:x:s"}), 201)
    flow = [prop(2, datasetId="urn:x:spare"), prop(1, observedAt=UTC, by=rel("urn:x:meter"))]
    ngsi.create(flow=flow, feeds=rel("urn:x:tank"))
    sent = endpoint.next()
    entity = {"id": PUMP, "type": prefix + "Pump"} | {prefix + k: v for k, v in attributes.items()}
    assert sent.body == {"subscriptionId": "urn:x:s", "data": [entity]}
    assert sent.headers["Ngsiv2-AttrsFormat"] == format.split("-")[2]
    assert (sent.headers["Fiware-Service"], sent.headers["Link"]) == (ngsi.name, None)
    refused(ngsi.post("/csourceSubscriptions", json=subscription(format=format)), naming="format")
