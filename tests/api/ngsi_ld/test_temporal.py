import statistics
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.tenant import NULL, PUMP, Tenant, done, point, prop, refused, rel

ALL = "/temporal/entities"
ONE = f"{ALL}/{PUMP}"
ALWAYS = {"timerel": "after", "timeAt": "1970-01-01T00:00:00Z"}


def at(minute):
    return f"2024-01-01T{minute // 60:02d}:{minute % 60:02d}:00Z"


def samples(*values, **members):
    """One a minute."""
    return [prop(value, observedAt=at(minute), **members) for minute, value in enumerate(values)]


def store(ngsi, entity_id=PUMP, type="Pump", status=201, **attributes):
    done(ngsi.post(ALL, json={"id": entity_id, "type": type, **attributes}), status)


def history(ngsi, **params):
    return done(ngsi.get(ONE, params=params), 200).json()


def values(ngsi, name="flow", **params):
    return [instance["value"] for instance in history(ngsi, **params).get(name, [])]


def found(ngsi, **params):
    return "".join(entity["id"][-1] for entity in done(ngsi.get(ALL, params=ALWAYS | params), 200).json())


def test_an_import_that_overlaps_its_repeats_leaves_each_instance_once(ngsi):
    store(ngsi, flow=samples(1, 2))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: store(ngsi, status=204, flow=samples(1, 2)), range(40)))
    assert values(ngsi) == [1, 2]


def test_every_kind_of_write_adds_an_instance(ngsi):
    ngsi.create(flow=1, name="a")
    entity = f"/entities/{PUMP}"
    done(ngsi.patch(f"{entity}/attrs", json={"flow": prop(2)}))
    done(ngsi.post(f"{entity}/attrs", json={"flow": prop(3)}))
    done(ngsi.patch(f"{entity}/attrs/flow", json={"value": 4}))
    done(ngsi.put(f"{entity}/attrs/flow", json=prop(5)))
    done(ngsi.patch(entity, json={"flow": prop(6)}))
    done(ngsi.post("/entityOperations/update", json=[{"id": PUMP, "type": "Pump", "flow": 7}]))
    refused(ngsi.patch(entity, json={"flow": prop(8), "name": rel("no uri")}))
    assert values(ngsi) == [1, 2, 3, 4, 5, 6, 7]
    assert len({instance["instanceId"] for instance in history(ngsi)["flow"]}) == 7
    assert values(ngsi, "name") == ["a"], "trap 8: one instance is still an array"


def test_4_5_7_a_deletion_is_an_instance_and_history_outlives_the_entity(ngsi):
    ngsi.create(flow=1, label={"languageMap": {"en": "a"}})
    done(ngsi.delete(f"/entities/{PUMP}/attrs/flow"))
    assert values(ngsi) == [1, NULL]
    done(ngsi.delete(f"/entities/{PUMP}"))
    ended = history(ngsi, timeproperty="deletedAt", options="sysAttrs")
    assert [instance["languageMap"] for instance in ended["label"]] == [{"@none": NULL}]
    assert ended["flow"][0]["deletedAt"] < ended["label"][0]["deletedAt"] == ended["deletedAt"]
    ngsi.create(flow=2)
    assert values(ngsi) == [1, NULL, 2]
    assert "deletedAt" not in history(ngsi, options="sysAttrs")


def test_instances_come_back_as_they_were_sent(ngsi):
    sent = {
        "flow": [
            prop(2**70, observedAt="2024-01-01T00:00:00.120Z", unitCode="LTR", quality=prop("GOOD")),
            prop(["one"], observedAt=at(1), datasetId="urn:x:d"),
            prop(True, observedAt=at(2)),
            prop({"a": [1.0, "é"]}, observedAt=at(3)),
        ],
        "feeds": [rel("urn:x:t", observedAt=at(0))],
        "location": [{"type": "GeoProperty", "value": point(8, 47), "observedAt": at(0)}],
        "raw": [{"type": "JsonProperty", "json": {"id": "x"}, "observedAt": at(0)}],
        "kind": [{"type": "VocabProperty", "vocab": "Rotary", "observedAt": at(0)}],
        "steps": [{"type": "ListProperty", "valueList": [1], "observedAt": at(0)}],
    }
    store(ngsi, **sent)
    read = history(ngsi)
    for name in sent:
        for instance in read[name]:
            del instance["instanceId"]
    assert read == {"id": PUMP, "type": "Pump", **sent}
    refused(ngsi.get(f"/entities/{PUMP}"), 404, "ResourceNotFound")


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({"timerel": "after", "timeAt": at(2)}, [2, 3]),
        ({"timerel": "before", "timeAt": at(2)}, [0, 1]),
        ({"timerel": "between", "timeAt": at(1), "endTimeAt": at(3)}, [1, 2]),
        ({"timerel": "after", "timeAt": "2024-01-01T00:02:00.000001Z"}, [3]),
        ({"timerel": "before", "timeAt": at(3), "lastN": 2}, [1, 2]),
        ({"timerel": "before", "timeAt": at(9), "timeproperty": "createdAt"}, []),
    ],
    ids=str,
)
def test_trap_11_the_ends_of_a_window(ngsi, params, expected):
    store(ngsi, flow=samples(0, 1, 2, 3)[::-1])
    assert values(ngsi, **params) == expected


def test_trap_12_a_filter_sees_only_the_window(ngsi):
    here, there = ({"type": "GeoProperty", "value": point(x, 47)} for x in (8, 9))
    moved = [here | {"observedAt": at(0)}, there | {"observedAt": at(1)}]
    store(ngsi, "urn:x:a", flow=samples(100, 1), location=moved)
    store(ngsi, "urn:x:b", flow=samples(1, 100))
    near = {"georel": "near;maxDistance==10", "geometry": "Point", "coordinates": "[8,47]"}
    assert found(ngsi, q="flow>50") == "ab"
    assert found(ngsi, q="flow>50", timeAt=at(1)) == "b"
    assert found(ngsi, q="flow>50", timerel="before", timeAt=at(1)) == "a"
    assert (found(ngsi, **near), found(ngsi, timeAt=at(1), **near)) == ("a", "")


def test_5_7_4_selection_and_paging(ngsi):
    for name, type in zip("cabd", ["Pump", "Pump", "Pump", "PumpHall"], strict=True):
        store(ngsi, f"urn:x:{name}", type, **{"level" if name == "b" else "flow": samples(1)})
    assert found(ngsi, type="Pump") == "abc"
    assert found(ngsi, type="Pump", orderBy="id;desc", limit=2) == "cb"
    assert found(ngsi, attrs="flow", offset=1) == "cd"
    assert found(ngsi, type="*", idPattern="[bd]$") == "bd"
    page = done(ngsi.get(ALL, params=ALWAYS | {"type": "Pump", "limit": 1, "count": "true"}), 200)
    assert page.headers["NGSILD-Results-Count"] == "3"
    assert "offset=1" in page.links["next"]["url"]
    query = {"type": "Query", "entities": [{"type": "Pump"}], "attrs": ["level"], "temporalQ": ALWAYS}
    [entity] = done(ngsi.post("/temporal/entityOperations/query", json=query), 200).json()
    assert entity["id"] == "urn:x:b"


def test_4_5_9_temporal_values_are_grouped_by_dataset(ngsi):
    store(
        ngsi, flow=samples(1, 2) + samples(3, datasetId="urn:x:d"), feeds=[rel("urn:x:t", observedAt=at(0))]
    )
    read = history(ngsi, format="temporalValues")
    assert read["flow"] == [
        {"type": "Property", "values": [[1, at(0)], [2, at(1)]]},
        {"type": "Property", "datasetId": "urn:x:d", "values": [[3, at(0)]]},
    ]
    assert read["feeds"] == {"type": "Relationship", "objects": [["urn:x:t", at(0)]]}
    assert values(ngsi, datasetId="urn:x:d") == [3]


def test_5_6_13_to_16_editing_a_history(ngsi):
    store(ngsi, flow=samples(0, 1, 2) + samples(9, datasetId="urn:x:d"), level=samples(5))
    first, second, third = history(ngsi, datasetId="@none")["flow"]
    done(ngsi.patch(f"{ONE}/attrs/flow/{first['instanceId']}", json=prop(7, observedAt=at(5))))
    done(ngsi.delete(f"{ONE}/attrs/flow/{second['instanceId']}"))
    refused(ngsi.delete(f"{ONE}/attrs/flow/{second['instanceId']}"), 404, "ResourceNotFound", "instance")
    refused(ngsi.delete(f"{ONE}/attrs/level/{third['instanceId']}"), 404, "ResourceNotFound", "instance")
    done(ngsi.post(f"{ONE}/attrs", json={"flow": [prop(8, observedAt=at(6))]}))
    edited = history(ngsi, datasetId="@none")["flow"]
    assert edited[:2] == [third, first | {"value": 7, "observedAt": at(5)}]
    assert values(ngsi) == [9, 2, 7, 8]
    done(ngsi.delete(f"{ONE}/attrs/flow"))
    assert values(ngsi) == [9]
    done(ngsi.delete(f"{ONE}/attrs/flow?deleteAll=true"))
    assert history(ngsi).keys() == {"id", "type", "level"}
    done(ngsi.delete(ONE))
    refused(ngsi.get(ONE), 404, "ResourceNotFound")
    refused(ngsi.post(f"{ONE}/attrs", json={"flow": samples(1)}), 404, "ResourceNotFound")


def test_4_5_5_3_an_upsert_supersedes_the_same_dataset_and_time_but_an_append_adds(ngsi):
    store(ngsi, flow=[*samples(0, 1, 2), *samples(9, datasetId="urn:x:d"), prop(5)], level=samples(0))
    store(
        ngsi,
        status=204,
        flow=[prop(7, observedAt="2024-01-01T00:00:00.0Z"), prop(8, observedAt=at(2)), prop(5)],
    )
    assert values(ngsi, datasetId="@none") == [7, 1, 8, 5, 5]
    assert (values(ngsi, datasetId="urn:x:d"), values(ngsi, "level")) == ([9], [0])
    done(ngsi.post(f"{ONE}/attrs", json={"level": samples(1)}))
    assert values(ngsi, "level") == [0, 1]


def test_4_5_19_every_method_over_periods(ngsi):
    numbers = [4, 4, 1.5, -2, 10, 7, 3]
    store(ngsi, flow=samples(*numbers))
    oracles = {
        "totalCount": len,
        "distinctCount": lambda part: len(set(part)),
        "sum": sum,
        "avg": statistics.mean,
        "min": min,
        "max": max,
        "stddev": statistics.pstdev,
        "sumsq": lambda part: sum(number**2 for number in part),
    }
    window = {"timerel": "after", "timeAt": at(0), "aggrPeriodDuration": "PT3M"}
    flow = history(ngsi, format="aggregatedValues", aggrMethods=",".join(oracles), **window)["flow"]
    for method, oracle in oracles.items():
        assert flow[method] == [
            [pytest.approx(oracle(numbers[start : start + 3])), at(start), at(start + 3)]
            for start in (0, 3, 6)
        ], method


def test_4_5_19_months_follow_the_calendar(ngsi):
    days = ["2024-01-31", "2024-02-01", "2024-02-29", "2024-04-01"]
    store(ngsi, flow=[prop(1, observedAt=f"{day}T00:00:00Z") for day in days])
    window = {"timerel": "after", "timeAt": at(0), "aggrPeriodDuration": "P1M"}
    periods = history(ngsi, format="aggregatedValues", aggrMethods="totalCount", **window)["flow"][
        "totalCount"
    ]
    assert [(count, start[5:10], end[5:10]) for count, start, end in periods] == [
        (1, "01-01", "02-01"),
        (2, "02-01", "03-01"),
        (1, "04-01", "05-01"),
    ]


@pytest.mark.parametrize(
    ("sent", "method", "expected"),
    [
        (["b", "a", "c"], "min", "a"),
        (["2024-01-01T00:00:00.5Z", "2024-01-01T00:00:00Z"], "max", "2024-01-01T00:00:00.5Z"),
        ([True, False, True], "sum", 2),
        ([True, 1], "distinctCount", 2),
        ([[1, 1], [1, 1, 1, 1]], "avg", 3),
        ([2**62, 2**62 + 1], "sum", 2**63 + 1),
        ([1e9 + 1, 1e9 + 3], "stddev", 1),
        (["a"], "sum", None),
        ([10, "ERR", 20], "avg", 15),
        ([10, "9.5", True], "sum", 20.5),
        (["9.5", "10.5"], "max", "9.5"),
        ([[1], "a"], "max", None),
        ([1e308, 1e308], "sum", None),
        ([1e200, 1e200], "sumsq", None),
        ([1e200, 3e200], "sum", 4e200),
        ([10**400, 1], "avg", None),
    ],
    ids=lambda value: str(value)[:30],
)
def test_4_5_19_1_methods_by_the_kind_of_value(ngsi, sent, method, expected):
    store(ngsi, flow=samples(*sent))
    answer = ngsi.get(ONE, params={"format": "aggregatedValues", "aggrMethods": method})
    if expected is None:
        refused(answer, 400, "InvalidRequest", f"{method} does not apply to flow")
    else:
        assert done(answer, 200).json()["flow"][method][0][0] == expected


@pytest.mark.parametrize(
    ("params", "named"),
    [
        ({"type": "Pump"}, "timerel"),
        ({"type": "Pump", "timerel": "after"}, "timeAt"),
        ({"type": "Pump", "timerel": "between", "timeAt": at(1)}, "endTimeAt"),
        ({"type": "Pump", "timerel": "between", "timeAt": at(1), "endTimeAt": at(0)}, "endTimeAt"),
        ({"type": "Pump", "timerel": "after", "timeAt": "2024-01-01T00:00:00"}, "timeAt"),
        ({"type": "Pump", "timeproperty": "seenAt", **ALWAYS}, "timeproperty"),
        ({"type": "Pump", "lastN": 0, **ALWAYS}, "lastN"),
        ({"type": "Pump", "format": "aggregatedValues", **ALWAYS}, "aggrMethods"),
        ({"type": "Pump", "aggrMethods": "median", **ALWAYS}, "aggrMethods"),
        ({"type": "Pump", "aggrPeriodDuration": "1h", **ALWAYS}, "aggrPeriodDuration"),
        ({"type": "Pump", "orderBy": "flow", **ALWAYS}, "orderBy"),
        (ALWAYS, "too wide"),
    ],
    ids=str,
)
def test_a_bad_temporal_query_names_its_parameter(ngsi, params, named):
    refused(ngsi.get(ALL, params=params), naming=named)


def test_a_bad_instance_stores_none_of_its_request(ngsi):
    body = {"id": PUMP, "type": "Pump", "flow": [*samples(1), prop(2, observedAt="yesterday")]}
    refused(ngsi.post(ALL, json=body), naming="observedAt")
    refused(ngsi.get(ONE), 404, "ResourceNotFound")


def test_6_3_10_a_long_history_comes_in_ranges(start_server):
    server = start_server({"twins": {"history": {"instancesPerPage": 3}}})
    with Tenant(server.url) as ngsi:
        store(ngsi, flow=samples(*range(5)), level=samples(*range(8))[1::2])

        def page(status, **params):
            answer = done(ngsi.get(ONE, params=params), status)
            shown = [[instance["value"] for instance in answer.json()[name]] for name in ("flow", "level")]
            return answer.headers.get("Content-Range"), *shown

        assert page(206) == (f"DateTime {at(0)}-{at(2)}/*", [0, 1, 2], [1])
        assert page(200, timerel="after", timeAt=at(3)) == (None, [3, 4], [3, 5, 7])
        assert page(206, lastN=9) == (f"DateTime {at(7)}-{at(3)}/9", [3, 4], [3, 5, 7])


def test_each_acknowledged_instance_is_there_once_after_crashes(start_server):
    server = start_server()
    with Tenant(server.url) as ngsi:
        ngsi.create(flow=0)
        seen = []
        for number in range(1, 31):
            done(ngsi.patch(f"/entities/{PUMP}/attrs", json={"flow": prop(number)}))
            if number in (5, 20):  # a read moves what is journalled into its chunks
                seen = history(ngsi)["flow"]
            if number in (10, 20):
                server.crash_and_restart()
        assert values(ngsi) == list(range(31))
        assert history(ngsi)["flow"][:21] == seen


def test_a_temporal_query_past_its_time_limit_is_refused(start_server):
    server = start_server({"twins": {"queryTimeout": "1ms"}})
    with Tenant(server.url) as ngsi:
        store(ngsi, flow=samples(*range(1440)) * 10)
        answer = ngsi.get(ALL, params=ALWAYS | {"q": "flow<0"})
        refused(answer, 403, "TooComplexQuery", "queryTimeout")
