"""The temporal API across context sources. The server cuts an answer after ten instances."""

import pytest

from tests.support.endpoint import register
from tests.support.tenant import NULL, PUMP, done, prop, refused

HISTORY = f"/temporal/entities/{PUMP}"
READS = ["retrieveTemporal", "queryTemporal"]
WRITES = ["upsertTemporal", "appendAttrsTemporal", "deleteAttrsTemporal", "deleteTemporal"]
WRITES += ["updateAttrInstanceTemporal", "deleteAttrInstanceTemporal"]


def at(minute):
    return f"2024-01-01T00:{minute:02}:00Z"


SINCE = {"timerel": "after", "timeAt": at(0)}


def series(minutes, value=None):
    return [prop(minute if value is None else value, observedAt=at(minute)) for minute in minutes]


def record(client, entity_id=PUMP, **attributes):
    response = client.post("/temporal/entities", json={"id": entity_id, "type": "Pump", **attributes})
    assert response.status_code in (201, 204), response.text


def values(client, name="flow", **params):
    response = client.get(HISTORY, params=params)
    return [instance["value"] for instance in response.json().get(name, [])] if response.is_success else None


def query(client, **params):
    return client.get("/temporal/entities", params={"type": "Pump"} | SINCE | params)


def test_windows_and_last_n_apply_to_the_merged_series(ngsi, peer):
    record(ngsi, flow=series([1, 3, 5]))
    record(peer, flow=series([2, 3, 4]))
    peer.register_at(ngsi, operations=READS)
    assert values(ngsi) == [1, 2, 3, 4, 5]
    assert values(ngsi, lastN=2) == [4, 5]
    assert values(ngsi, timerel="between", timeAt=at(2), endTimeAt=at(4)) == [2, 3]  # trap 11
    assert values(ngsi, timerel="before", timeAt=at(2)) == [1]
    assert values(ngsi, local="true") == [1, 3, 5]
    assert query(ngsi, format="temporalValues").json()[0]["flow"]["values"] == [
        [n, at(n)] for n in range(1, 6)
    ]


def test_an_auxiliary_source_fills_only_the_gaps_in_time(ngsi, peer):
    record(ngsi, flow=series([1, 3], "own"))
    record(peer, flow=series([1, 2, 3], "spare"))
    peer.register_at(ngsi, mode="auxiliary", operations=READS)
    assert values(ngsi) == ["own", "spare", "own"]


def test_only_what_is_registered_is_taken(ngsi, peer):
    record(peer, flow=series([1]), secret=series([1]))
    record(peer, "urn:p:private", flow=series([1]))
    peer.register_at(ngsi)  # its default operations leave history out
    refused(ngsi.get(HISTORY), 404, "ResourceNotFound")
    peer.register_at(ngsi, ["flow"], {"id": PUMP}, operations=READS)
    assert [list(entity) for entity in query(ngsi).json()] == [["id", "type", "flow"]]


def test_an_observation_interval_keeps_other_times_away(ngsi, endpoint):
    endpoint.answer = 200, []
    interval = {"startAt": at(10), "endAt": at(20)}
    register(ngsi, endpoint.url, operations=READS, observationInterval=interval)
    query(ngsi, timeAt=at(21))
    query(ngsi, timeAt=at(19))
    assert endpoint.next().params["timeAt"] == at(19)


def test_a_sources_cut_is_passed_on(ngsi, peer):
    record(ngsi, flow=series([5, 50], "own"))
    record(peer, heat=series(range(25)))
    peer.register_at(ngsi, operations=READS)
    response = done(ngsi.get(HISTORY, params=SINCE), 206)
    assert response.headers["Content-Range"] == f"DateTime {at(0)}-{at(9)}/*"
    assert (len(response.json()["flow"]), len(response.json()["heat"])) == (1, 10)


@pytest.mark.parametrize(("params", "count"), [({}, 36), ({"lastN": 24}, 24)])
def test_an_aggregate_covers_all_that_a_source_gives_in_parts(ngsi, peer, params, count):
    record(ngsi, flow=series([59], 1000))
    record(peer, flow=[prop(minute if minute < 26 else 0, observedAt=at(minute)) for minute in range(35)])
    peer.register_at(ngsi, operations=READS)
    expected = sum([minute if minute < 26 else 0 for minute in range(35)][-(count - 1) :]) + 1000
    params = SINCE | params | {"format": "aggregatedValues", "aggrMethods": "sum,totalCount"}
    for flow in (ngsi.get(HISTORY, params=params).json()["flow"], query(ngsi, **params).json()[0]["flow"]):
        assert (flow["totalCount"][0][0], flow["sum"][0][0]) == (count, expected)


def test_pages_of_entities_are_whole_and_in_the_order_of_their_ids(ngsi, peer):
    for number in range(8):
        record(ngsi if number % 4 == 1 else peer, f"urn:p:{number}", flow=series([1, 2]))
    peer.register_at(ngsi, operations=READS)
    for order, step in (("id", 1), ("id;desc", -1)):
        pages = [query(ngsi, limit=3, offset=offset, count="true", orderBy=order) for offset in (0, 3, 6)]
        found = [(entity["id"], len(entity["flow"])) for page in pages for entity in page.json()]
        assert found == [(f"urn:p:{number}", 2) for number in range(8)][::step]
        assert {page.headers["NGSILD-Results-Count"] for page in pages} == {"8"}


def test_trap_12_a_filter_sees_the_window_at_the_source_or_after_joining(ngsi, peer):
    record(ngsi, heat=series([7]))
    record(peer, flow=series([1, 7, 8]))
    peer.register_at(ngsi, operations=READS)
    assert len(query(ngsi, q="flow==1").json()) == 1
    assert query(ngsi, q="flow==1", timeAt=at(2)).json() == []
    assert query(ngsi, q="flow==7;heat==7").json() == []
    assert len(query(ngsi, q="flow==7;heat==7", splitEntities="true", lastN=1).json()) == 1


def test_a_temporal_entity_map_covers_the_sources(ngsi, peer):
    record(peer, flow=series([1, 2]))
    peer.register_at(ngsi, id="urn:r:1", operations=READS)
    for response in (query(ngsi, entityMap="true"), ngsi.get(HISTORY, params={"entityMap": "true"})):
        assert response.text.count('"observedAt"') == 2
        path = response.headers["NGSILD-EntityMap"].removeprefix("/ngsi-ld/v1")
        assert ngsi.get(path).json()["entityMap"] == {PUMP: ["urn:r:1"]}


@pytest.mark.parametrize("mode", ["inclusive", "exclusive", "redirect"])
def test_every_temporal_write_reaches_its_source(ngsi, peer, mode):
    peer.register_at(ngsi, ["flow"], {"id": PUMP}, mode=mode, operations=READS + WRITES)
    body = {"id": PUMP, "type": "Pump", "flow": series([1, 2]), "heat": series([1])}
    done(ngsi.post("/temporal/entities", json=body), 201)
    done(ngsi.post(f"{HISTORY}/attrs", json={"flow": series([3], NULL)}))
    assert (values(peer), values(peer, "heat")) == ([1, 2, NULL], [])
    assert values(ngsi, local="true") == ([1, 2, NULL] if mode == "inclusive" else [])
    assert values(ngsi, "heat") == [1]
    first, second, _ = (instance["instanceId"] for instance in peer.get(HISTORY).json()["flow"])
    done(ngsi.patch(f"{HISTORY}/attrs/flow/{first}", json=prop(10, observedAt=at(1))))
    done(ngsi.delete(f"{HISTORY}/attrs/flow/{second}"))
    assert values(peer) == [10, NULL]
    refused(ngsi.delete(f"{HISTORY}/attrs/flow/{second}"), 404, "ResourceNotFound")
    done(ngsi.delete(f"{HISTORY}/attrs/flow"))
    assert values(ngsi) == []
    done(ngsi.delete(HISTORY))
    assert values(ngsi) is values(peer) is None


def test_a_temporal_write_that_a_source_cannot_take_is_partial(ngsi, peer):
    peer.register_at(ngsi, ["flow"], id="urn:r:1", mode="redirect", operations=READS)
    body = {"id": PUMP, "type": "Pump", "flow": series([1])}
    refused(ngsi.post("/temporal/entities", json=body), 409, "Conflict", "upsertTemporal")
    result = done(ngsi.post("/temporal/entities", json=body | {"heat": series([1])}), 207).json()
    assert [error["registrationId"] for error in result["errors"]] == ["urn:r:1"]


def test_loops_end(new_peer):
    first, second = new_peer(), new_peer()
    first.register_at(second, operations=READS + WRITES)
    second.register_at(first, operations=READS + WRITES)
    record(first, flow=series([1]))
    assert values(first) == values(second, local="true") == [1]


def test_6_35_a_map_that_is_made_on_its_own_covers_the_sources_too(ngsi, peer):
    record(ngsi, "urn:p:here", flow=series([1]))
    record(peer, "urn:p:there", flow=series([2]))
    peer.register_at(ngsi, operations=READS)
    response = done(ngsi.get("/temporal/entityMaps", params={"type": "Pump"} | SINCE), 201)
    assert list(response.json()["entityMap"]) == ["urn:p:here", "urn:p:there"]
