"""Retrieving and querying entities that context sources hold."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.endpoint import pairs, register
from tests.support.tenant import PUMP, done, prop, refused

EARLY, LATE = "2024-01-01T00:00:00Z", "2024-01-01T00:00:00.5Z"


def test_inclusive_parts_merge_and_the_later_observation_wins(ngsi, peer):
    ngsi.create(own=prop(1), flow=prop("old", observedAt=EARLY), heat=prop("new", observedAt=LATE))
    peer.create(
        type=["Pump", "Asset"],
        flow=[prop("new", observedAt=LATE), prop(2, datasetId="urn:d:1")],
        heat=prop("old", observedAt=EARLY),
    )
    peer.register_at(ngsi)
    whole = {
        "id": PUMP,
        "type": ["Pump", "Asset"],
        "own": prop(1),
        "flow": [prop("new", observedAt=LATE), prop(2, datasetId="urn:d:1")],
        "heat": prop("new", observedAt=LATE),  # trap 10: as text, it is the earlier
    }
    assert ngsi.read() == whole
    assert ngsi.get("/entities", params={"type": "Pump"}).json() == [whole]
    assert ngsi.read(local="true")["flow"]["value"] == "old"


def test_an_auxiliary_source_only_fills_gaps(ngsi, peer):
    ngsi.create(flow=prop("own", observedAt=EARLY))
    peer.create(flow=prop("spare", observedAt=LATE), heat=prop("spare"))
    peer.register_at(ngsi, mode="auxiliary")
    assert ngsi.attributes(format="simplified") == {"flow": "own", "heat": "spare"}


@pytest.mark.parametrize("mode", ["inclusive", "exclusive", "redirect", "auxiliary"])
def test_a_source_is_asked_and_believed_only_for_what_it_registered(ngsi, endpoint, mode):
    entity = {"id": PUMP, "type": "Pump", "flow": prop(1)}
    overreaching = entity | {"secret": prop(2)}
    register(ngsi, endpoint.url, ["flow"], {"id": PUMP}, mode=mode)
    endpoint.answer = 200, overreaching
    assert ngsi.read() == entity
    assert endpoint.next().params["attrs"] == "flow"
    refused(ngsi.get("/entities/urn:p:other"), 404, "ResourceNotFound")
    endpoint.answer = 200, [overreaching, overreaching | {"id": "urn:p:other"}]
    assert ngsi.get("/entities", params={"type": "Pump,Valve"}).json() == [entity]
    assert endpoint.next().params.items() >= {"type": "Pump", "id": PUMP, "attrs": "flow"}.items()


@pytest.mark.parametrize("operation", ["queryEntity", "queryBatch"])
def test_a_source_is_called_only_with_the_operations_that_it_offers(ngsi, peer, operation):
    peer.create(flow=prop(1))
    peer.register_at(ngsi, operations=[operation])
    assert ngsi.attributes() == {"flow": prop(1)}
    assert ngsi.find(type="Pump", q="flow==1") == ["1"]
    assert ngsi.find(type="Pump", q="flow==2") == []


def test_pages_partition_the_union_of_all_sources(ngsi, new_peer):
    first, second = new_peer(), new_peer()
    for holder, numbers in ((ngsi, range(4)), (first, range(2, 9)), (second, (11, 10, 9, 8, 0))):
        for number in numbers:
            holder.create(f"urn:p:{number}", **{f"at{id(holder)}": prop(1)})
    first.register_at(ngsi)
    second.register_at(ngsi)
    everything = ngsi.get("/entities", params={"type": "Pump", "count": "true"})
    assert everything.headers["NGSILD-Results-Count"] == "12"
    assert sum(len(entity) - 2 for entity in everything.json()) == 16
    for limit in (1, 5):
        pages = [
            ngsi.get("/entities", params={"type": "Pump", "limit": limit, "offset": at})
            for at in range(0, 12, limit)
        ]
        assert [entity for page in pages for entity in page.json()] == everything.json()
        assert ["next" in page.links for page in pages] == [True] * (len(pages) - 1) + [False]


def test_counting_takes_a_limited_number_from_a_source(ngsi, peer):
    done(
        peer.post("/entityOperations/create", json=[{"id": f"urn:p:{n}", "type": "Pump"} for n in range(25)]),
        201,
    )
    peer.register_at(ngsi)
    assert len(ngsi.find(type="Pump", limit=5)) == 5
    refused(
        ngsi.get("/entities", params={"type": "Pump", "count": "true"}), 403, "TooManyResults", "entitiesMax"
    )


def test_split_entities_are_joined_before_they_are_filtered(ngsi, peer):
    ngsi.create(flow=prop(1))
    peer.create(heat=prop(2))
    peer.register_at(ngsi)
    assert ngsi.find(type="Pump", q="flow==1;heat==2") == []
    assert ngsi.find(type="Pump", q="flow==1;heat==2", splitEntities="true") == ["1"]


def test_an_entity_map_names_the_source_and_fixes_the_result(ngsi, peer):
    peer.create()
    peer.register_at(ngsi, id="urn:r:1")
    made = ngsi.get("/entities", params={"type": "Pump", "entityMap": "true"}).headers["NGSILD-EntityMap"]
    assert ngsi.get(made.removeprefix("/ngsi-ld/v1")).json()["entityMap"] == {PUMP: ["urn:r:1"]}
    peer.create("urn:p:later")
    again = ngsi.get("/entities", params={"type": "Pump"}, headers={"NGSILD-EntityMap": made})
    assert [entity["id"] for entity in again.json()] == [PUMP]


def test_registered_types_and_attributes_are_discovered(ngsi, dead_url):
    register(ngsi, dead_url, ["flow"])
    assert ngsi.get("/types").json()["typeList"] == ["Pump"]
    assert ngsi.get("/attributes").json()["attributeList"] == ["flow"]


def test_a_source_gets_its_own_headers_and_none_of_the_clients(ngsi, endpoint):
    endpoint.answer = 404
    info = pairs(X_Key="k", X_Trace="urn:ngsi-ld:request")
    register(ngsi, endpoint.url + "/base/", contextSourceInfo=info, management={"localOnly": True})
    ngsi.get("/entities/urn:p:a%2Fb%25c%23d", headers={"X-Trace": "7", "Cookie": "a=b", "Via": "1.1 far"})
    request = endpoint.next()
    assert request.path == "/base/ngsi-ld/v1/entities/urn:p:a%2Fb%25c%23d"  # trap 21
    assert request.params["local"] == "true"
    alias = ngsi.get("/info/sourceIdentity").json()["contextSourceAlias"]
    sent = [request.headers[name] for name in ("X-Key", "X-Trace", "Via", "Cookie", "NGSILD-Tenant")]
    assert sent == ["k", "7", f"1.1 far, 1.1 {alias}", None, None]


def test_trap_1_a_source_is_spoken_to_in_its_own_context(ngsi, endpoint):
    theirs = {"@context": {"Pumpe": "urn:v:Pump", "fluss": "urn:v:flow"}}
    found = [{"id": PUMP, "type": "Pumpe", "fluss": prop(2)}]
    endpoint.answer = lambda request: (200, theirs if request.path == "/context" else found)
    info = pairs(jsonldContext=f"{endpoint.url}/context")
    register(ngsi, endpoint.url, None, {"type": "urn:v:Pump"}, contextSourceInfo=info)
    answer = ngsi.get("/entities", params={"type": "urn:v:Pump", "attrs": "urn:v:flow"})
    assert answer.json() == [{"id": PUMP, "type": "urn:v:Pump", "urn:v:flow": prop(2)}]
    assert [endpoint.next().path, endpoint.next().params["type"]] == ["/context", "Pumpe"]


@pytest.mark.parametrize("path", [f"/entities/{PUMP}", "/entities?type=Pump", f"/temporal/entities/{PUMP}"])
@pytest.mark.parametrize(
    ("answer", "warning"),
    [
        (404, ""),
        (500, "299"),
        (403, "299"),
        ((200, b"<html>"), "111"),
        ((200, [{"id": "no uri", "type": 3}]), "111"),
        ((200, {"id": PUMP, "type": "Pump", "heat": {"type": "Relationship"}}), "111"),
        ((200, b" " * 200_000), "111"),
        (None, "199"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_trap_22_a_failing_source_is_a_warning(ngsi, endpoint, dead_url, path, answer, warning):
    ngsi.create(flow=prop(1))
    alone = ngsi.get(path).json()
    endpoint.answer = answer
    register(ngsi, endpoint.url if answer else dead_url, operations=["retrieveOps", "retrieveTemporal"])
    response = done(ngsi.get(path), 200)
    assert response.json() == alone
    assert response.headers.get("NGSILD-Warning", "")[:3] == warning


def test_a_source_that_timed_out_cools_down(ngsi, endpoint):
    ngsi.create()
    endpoint.open.clear()
    path = register(ngsi, endpoint.url, management={"timeout": 100, "cooldown": 3_600_000})
    assert "no answer within 100 ms" in ngsi.get(f"/entities/{PUMP}").headers["NGSILD-Warning"]
    assert "cooling down" in ngsi.get(f"/entities/{PUMP}").headers["NGSILD-Warning"]
    assert ngsi.get(path).json().items() >= {"status": "failed", "timesSent": 1, "timesFailed": 1}.items()


def test_a_slow_source_delays_only_the_requests_that_need_it(ngsi, peer, endpoint):
    register(ngsi, endpoint.url, None, {"type": "Slow", "idPattern": "^urn:slow"})
    peer.register_at(ngsi)
    peer.create(flow=prop(1))
    endpoint.answer = 200, [{"id": "urn:slow:1", "type": "Slow"}]
    endpoint.open.clear()
    with ThreadPoolExecutor(20) as pool:
        waiting = [pool.submit(ngsi.find, type="Slow") for _ in range(20)]
        for _ in waiting:
            endpoint.next()
        ngsi.create(heat=prop(2))
        assert ngsi.attributes() == {"heat": prop(2), "flow": prop(1)}
        assert not any(request.done() for request in waiting)
        endpoint.open.set()
    assert [request.result() for request in waiting] == [["1"]] * 20


def test_a_ring_of_brokers_answers_each_entity_once(new_peer):
    ring = [new_peer() for _ in range(3)]
    for place, member in enumerate(ring):
        member.create(f"urn:p:{place}")
        member.register_at(ring[place - 1])
    assert ring[0].find(type="Pump") == ["0", "1", "2"]
    refused(ring[0].get("/entities/urn:p:nowhere"), 404, "ResourceNotFound")
