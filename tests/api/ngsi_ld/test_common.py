import json

import httpx
import pytest

from tests.support.tenant import PUMP, Tenant, done, link, prop, refused

PATH = f"/entities/{PUMP}"
ENTITY = {"id": PUMP, "type": "Pump"}
JSON, JSON_LD = "application/json", "application/ld+json"
TERMS = {"Pump": "https://example.org/Pump", "flow": "https://example.org/flow"}


def hosted(ngsi, server, terms):
    location = done(ngsi.post("/jsonldContexts", json={"@context": terms}), 201).headers["Location"]
    return str(httpx.URL(server.url).join(location))


def test_trap_1_every_request_has_its_own_context(ngsi, server):
    body = {**ENTITY, "flow": prop(1), "@context": TERMS}
    done(ngsi.post("/entities", json=body, headers={"Content-Type": JSON_LD}), 201)
    assert ngsi.read() == {"id": PUMP, "type": TERMS["Pump"], TERMS["flow"]: prop(1)}
    assert ngsi.find(type="Pump") == ngsi.find(q="flow==1") == []
    url = hosted(ngsi, server, {"Pumpe": TERMS["Pump"], "Fluss": TERMS["flow"]})
    done(ngsi.patch(f"{PATH}/attrs/Fluss", json={"value": 2}, headers=link(url)))
    params = {"type": "Pumpe", "q": "Fluss==2", "pick": "type,Fluss"}
    response = ngsi.get("/entities", params=params, headers=link(url))
    assert response.json() == [{"type": "Pumpe", "Fluss": prop(2)}]
    assert response.headers["Link"] == link(url)["Link"]
    response = ngsi.get("/entities", params=params, headers=link(url) | {"Accept": JSON_LD})
    assert response.json() == [{"type": "Pumpe", "Fluss": prop(2), "@context": url}]
    assert "Link" not in response.headers


def test_trap_2_the_core_context_wins(ngsi):
    context = {"value": "https://example.org/value", "Property": "https://example.org/Property"}
    body = {"@id": PUMP, "@type": "Pump", "flow": prop(1), "@context": context}
    done(ngsi.post("/entities", json=body, headers={"Content-Type": JSON_LD}), 201)
    assert ngsi.read() == ENTITY | {"flow": prop(1)}


@pytest.mark.parametrize(
    ("headers", "members", "named"),
    [
        ({"Content-Type": JSON}, {"@context": TERMS}, "@context"),
        ({"Content-Type": JSON_LD}, {}, "@context"),
        (
            {"Content-Type": JSON_LD} | link("https://uri.etsi.org/ngsi-ld/v1/ngsi-ld-core-context.jsonld"),
            {"@context": TERMS},
            "Link",
        ),
    ],
)
def test_6_3_5_a_context_comes_one_way_only(ngsi, headers, members, named):
    refused(ngsi.post("/entities", json=ENTITY | members, headers=headers), naming=named)


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b'{"id": "\xff"}', b'{"a": NaN}', b'{"a": 1e999}'])
def test_5_5_4_a_body_that_is_no_json_object(ngsi, body):
    refused(ngsi.post("/entities", content=body, headers={"Content-Type": JSON}), 400, "InvalidRequest")


@pytest.mark.parametrize("depth", [100, 100_000])
def test_a_deep_body_is_refused(ngsi, depth):
    body = '{"a":' + "[" * depth + "]" * depth + "}"
    refused(ngsi.post("/entities", content=body, headers={"Content-Type": JSON}), naming="deeper")


@pytest.mark.parametrize(
    ("accept", "chosen"),
    [
        ("*/*", JSON),
        (f"{JSON_LD}, {JSON}", JSON),
        (f"{JSON};q=0.5, {JSON_LD}", JSON_LD),
        (f"{JSON};q=0, */*", JSON_LD),
        ("text/html, application/*;q=0.1", JSON),
    ],
)
def test_6_3_4_accept(ngsi, accept, chosen):
    assert ngsi.get("/types", headers={"Accept": accept}).headers["Content-Type"] == chosen


def test_6_3_4_preconditions(ngsi):
    assert JSON_LD in done(ngsi.get("/types", headers={"Accept": "application/geo+json"}), 406).text
    assert not done(ngsi.post("/entities", json=ENTITY, headers={"Content-Type": "text/plain"}), 415).content
    refused(ngsi.post("/entities", content=b"{}"), 400, "InvalidRequest", "Content-Type is missing")
    assert "GET" in done(ngsi.post("/types"), 405).headers["Allow"]
    refused(ngsi.get("/nothing"), 404, "ResourceNotFound")
    ngsi.create()
    done(
        ngsi.patch(
            PATH, json={"a": 1}, headers={"Content-Type": "application/merge-patch+json; charset=utf-8"}
        )
    )


def test_6_3_20_unknown_parameters_and_options(ngsi):
    refused(ngsi.get("/entities?type=Pump&limt=5"), 400, "InvalidRequest", "limt")
    refused(ngsi.get("/entities?type=Pump&options=sysAttr"), 400, "InvalidRequest", "sysAttr")
    refused(ngsi.get("/entities?type=Pump&type=Tank"), 400, "InvalidRequest", "type")
    done(ngsi.get("/entities?type=Pump&options=sysAttrs&options=concise"), 200)


def test_chunked_bodies_are_taken_unless_a_setting_refuses_them(ngsi, start_server):
    def post(client):
        return client.post(
            "/entities", content=iter([json.dumps(ENTITY).encode()]), headers={"Content-Type": JSON}
        )

    done(post(ngsi), 201)
    with Tenant(start_server({"twins": {"requireContentLength": True}}).url) as strict:
        assert not done(post(strict), 411).content


def test_trap_19_tenants(ngsi, server):
    ngsi.create(flow=1)
    with Tenant(server.url) as other:
        refused(other.post("/entities", json={"id": PUMP}), naming="type")
        response = other.get(PATH)
        refused(response, 404, "NonexistentTenant")
        assert response.headers["NGSILD-Tenant"] == other.name
        other.create(flow=2)
        assert (ngsi.find(q="flow==2"), other.find(q="flow==2")) == ([], ["1"])
        del other.headers["NGSILD-Tenant"]
        refused(other.get(PATH), 404, "ResourceNotFound")
