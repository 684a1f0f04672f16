from datetime import UTC, datetime

import pytest

from tests.support import plant
from tests.support.management import Manager
from tests.support.server import wait_until

START_MS = 1_709_251_200_000  # 2024-03-01T00:00:00Z
MINUTE_MS = 60_000


def sample(value, second, quality=None):
    time = datetime.fromtimestamp(START_MS / 1000 + second, UTC).isoformat().replace("+00:00", "Z")
    marked = {"quality": {"type": "Property", "value": quality}} if quality else {}
    return {"type": "Property", "value": value, "observedAt": time, **marked}


@pytest.fixture(scope="module")
def server(start_module_server):
    started = start_module_server({})
    history = {
        "flow": [sample(10, at) for at in range(0, 600, 10)]
        + [sample(40, at) for at in range(1800, 2400, 10)],
        "limit": [sample(value, at) for value, at in ((50, 0), (60, 100), (55, 1900), (70, 2000))],
        "level": [sample(1, 0), sample(-32768, 10, "BAD"), sample(2, 20), sample("ERR", 30), sample(3, 40)],
        "mode": [sample(value, 60 * at) for at, value in enumerate(["RUN", "STOP"] * 5)],
        "speed": [sample(1, at) for at in range(30)] + [sample(2, at) for at in range(30, 1800, 60)],
        "dense": [
            sample(999 if at == 700 else 5, at, "BAD" if 900 <= at < 960 else None) for at in range(2000)
        ],
        "twice": [sample(1, 0), sample(2, 0) | {"datasetId": "urn:spare"}],
    }
    plant.post(started, "/ngsi-ld/v1/temporal/entities", {"id": "urn:t", "type": "Tank", **history})
    return started


def series(api, name, start=0, end=2400, **more):
    window = {"from": START_MS + 1000 * start, "to": START_MS + 1000 * end}
    [found] = api.get("/twins/trend", signal=f"urn:t|{name}", **window, **more)["series"]
    return found


def seconds(periods):
    return [tuple((each[edge] - START_MS) / 1000 for edge in ("start", "end")) for each in periods]


@pytest.mark.parametrize("points", [600, 20])
def test_a_silence_of_a_steady_signal_is_a_gap(api, points):
    found = series(api, "flow", points=points)
    assert (found["bucket"] is None) == (points == 600)
    assert seconds(found["gaps"])[0] == (590, 1800)


def test_a_gap_is_known_from_within_it_and_by_a_given_length(api):
    assert seconds(series(api, "flow", 1000, 1100)["gaps"]) == [(590, 1800)]
    assert seconds(series(api, "flow", 0, 2000, maxGap="1m")["gaps"]) == [(650, 1800)]
    assert series(api, "flow", 0, 2000, maxGap="1h")["gaps"] == []


def test_set_points_states_and_a_slower_rate_have_no_gaps(api):
    assert [series(api, name, 0, 1700)["gaps"] for name in ("limit", "mode", "speed")] == [[], [], []]
    assert [each["value"] for each in series(api, "limit", 500, 600)["points"]] == [60]


def test_a_set_point_that_was_turned_steadily_holds_and_a_measurement_does_not(api, server):
    api.post("/twins/entities", {"id": "urn:turned", "type": "Tank", "wanted": 20, "measured": 20})
    for step in range(1, 20):
        values = {"wanted": 50 + step / 10, "measured": 50 + step**2 / 10}
        written = {name: {"type": "Property", "value": value} for name, value in values.items()}
        plant.post(server, "/ngsi-ld/v1/entities/urn:turned/attrs", written)

    def gaps():
        asked = {"signal": ["urn:turned|wanted", "urn:turned|measured"], "from": "now-1h"}
        return [each["gaps"] for each in api.get("/twins/trend", **asked)["series"]]

    wait_until(lambda: gaps()[1], 120)
    assert gaps()[0] == []


def test_a_set_point_that_a_device_ramped_holds_for_as_long_as_the_device_is_heard(api, server):
    heard = [*range(0, 600, 10), *range(900, 1200, 10)]
    history = {
        "wanted": [sample(min(50 + 3 * at, 90), at) for at in range(15)],
        "noisy": [sample(at * at % 17, at) for at in range(15)],
        "flow": [sample(at * at % 17, at) for at in heard],
    }
    plant.post(server, "/ngsi-ld/v1/temporal/entities", {"id": "urn:ramped", "type": "Tank", **history})
    asked = {
        "signal": ["urn:ramped|wanted", "urn:ramped|noisy"],
        "from": START_MS,
        "to": START_MS + 1_000_000,
    }
    wanted, noisy = (seconds(each["gaps"]) for each in api.get("/twins/trend", **asked)["series"])
    assert (wanted, [start for start, _ in noisy]) == ([(590, 900)], [14])


def test_bad_quality_and_text_interrupt_a_number(api):
    found = series(api, "level")
    assert found["kind"] == "number"
    assert [each["value"] for each in found["points"]] == [1, None, 2, None, 3]
    assert seconds(found["bad"]) == [(10, 20), (30, 40)]
    assert [each["reason"] for each in found["bad"]] == ["BAD", "not a number: ERR"]


def test_buckets_keep_a_spike_a_bad_stretch_and_a_state(api):
    found = series(api, "dense", 0, 2000, points=100)
    assert (found["bucket"], max(each.get("max", 0) for each in found["points"])) == ("30s", 999)
    assert seconds(found["bad"]) == [(900, 960)]
    assert {each["held"] for each in series(api, "mode", points=5)["points"]} == {"STOP"}


def test_a_function_has_the_figures_of_history(api):
    window = {"from": START_MS, "to": START_MS + 40 * MINUTE_MS, "bucket": "10m", "fn": "twavg"}
    rows = api.get("/twins/history", entity="urn:t", attribute="limit", **window)
    found = series(api, "limit", bucket="10m", fn="twavg")
    assert [each["value"] for each in found["points"]] == [row["value"] for row in rows] != []
    assert series(api, "mode", fn="timeInState", state="RUN")["kind"] == "number"


def test_all_signals_share_a_range_and_each_dataset_is_a_series(api):
    found = api.get("/twins/trend", signal=["urn:t|twice", "urn:t|flow", "urn:t|none", "urn:none|flow"])
    assert (found["from"], found["to"]) == (START_MS, START_MS + 2_390_001)
    assert {(each["attribute"], each["datasetId"]) for each in found["series"]} == {
        ("twice", None),
        ("twice", "urn:spare"),
        ("flow", None),
    }
    assert (
        api.get(
            "/twins/trend", signal="urn:t|flow", timezone="Europe/Berlin", **{"from": "2024-03-01T01:00"}
        )["from"]
        == START_MS
    )


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"signal": "urn:t"}, "ENTITY|ATTRIBUTE"),
        ({"fn": "mean"}, "not a function"),
        ({"fn": "timeInState"}, "needs one"),
        ({"timezone": "Mars"}, "Mars"),
        ({"bucket": "1ms", "fn": "twavg"}, "choose a longer one"),
    ],
)
def test_a_bad_request_names_its_cause(api, asked, cause):
    status, detail = api.refusal("GET", "/twins/trend", **{"signal": "urn:t|flow"} | asked)
    assert status == 400 and cause in detail


def test_samples_that_are_rolled_up_keep_their_values_and_their_gap(start_server):
    rule = {"type": "Tank", "raw": "1d", "tiers": [{"bucket": "1m", "keep": "36500d"}]}
    server = start_server({"twins": {"history": {"rules": [rule]}}})
    times = (*range(0, 600, 10), *range(1800, 2400, 10))
    history = {"flow": [sample(at // 1800, at) for at in times], "mode": [sample("RUN", at) for at in times]}
    plant.post(server, "/ngsi-ld/v1/temporal/entities", {"id": "urn:t", "type": "Tank", **history})
    plant.post(server, "/api/v1/twins/history/retention", {})
    flow, mode = (series(Manager(server), name) for name in history)
    assert (flow["bucket"], [each["value"] for each in flow["points"]]) == ("1m", [0] * 10 + [1] * 10)
    assert seconds(flow["gaps"])[0] == (590, 1800)
    assert (mode["kind"], {each["value"] for each in mode["points"]}) == ("text", {"RUN"})


def test_a_deleted_twin_keeps_its_signals_and_its_value_ends(api):
    api.post("/twins/entities", {"id": "urn:gone", "type": "Tank", "level": 4})
    api.delete("/twins/entities/urn:gone")
    assert [each["attribute"] for each in api.items("/twins/signals", entity="urn:gone")] == ["level"]
    [found] = api.get("/twins/trend", signal="urn:gone|level", **{"from": "now-1h"})["series"]
    assert [each["value"] for each in found["points"]] == [4, None]
    assert (len(found["gaps"]), found["bad"]) == (1, [])
