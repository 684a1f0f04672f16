"""Calendars, carried values and the shapes of an answer, over HTTP and from the command line."""

import io
from datetime import datetime

import httpx
import pandas as pd
import pyarrow
import pytest

from tests.support.pandas_figures import CLOCK_CHANGES, ZONE, edges, expected, recordings
from tests.support.routes import Client, envelope, route
from tests.support.server import run_headrace, wait_until

BERLIN = {"bucket": "1d", "timezone": "Europe/Berlin"}
START_MS = 1_700_000_040_000  # on a whole minute
MINUTES = {"from": START_MS, "to": START_MS + 300_000, "bucket": "1m"}
OCTOBER_MS = int(datetime.fromisoformat("2026-10-23T12:00Z").timestamp() * 1000)
SIGNALS = {
    ("a", "Volume Flow"): [(-60, 0), (0, 10), (180, 40), (360, 100)],
    ("a", "mode"): [(-3600, "IDLE"), (90, "RUN"), (150, "RUN"), (200, "FAULT")],
    ("a", "level"): [(0, 1), (30, 3), (70, None), (250, 5)],
    ("a", "site"): [(-86_400, "north")],
    ("b", "level"): [(0, 10), (130, 20)],
    ("b", "site"): [(-86_400, "south")],
    ("c", "step"): [(0, 0), (59 * 60, 60)],
}


def twin(name):
    return f"urn:ngsi-ld:Device:{name}"


def update(device, signal, samples, origin_ms=START_MS):
    samples = [{"value": value, "sourceTsMs": origin_ms + 1000 * second} for second, value in samples]
    return envelope("SouthboundSignalUpdate", {"signal": {"id": signal}, "samples": samples}, device=device)


@pytest.fixture(scope="module")
def server(start_module_server):
    server = start_module_server({"routes": [route("r", target="twin")]})
    with Client(server.mqtt_port) as client:
        client.publish("in/r", *(update(*names, samples) for names, samples in SIGNALS.items()))
        client.publish("in/r", update("meter", "power", [(0, 1), (5 * 86_400, 1)], OCTOBER_MS))
    wait_until(lambda: get(server, entity=twin("meter")).json())
    return server


def get(server, path="", **params):
    return httpx.get(f"{server.url}/api/v1/twins/history{path}", params=params)


def column(server, device, attribute, name="value", **params):
    answer = get(server, entity=twin(device), attribute=attribute, **params).raise_for_status()
    return [row[name] for row in answer.json()]


def frame(server, **params):
    content = get(server, format="arrow", **params).raise_for_status().content
    return pyarrow.ipc.open_stream(content).read_pandas()


def test_a_steady_kilowatt_gives_24_25_and_24_kwh(server):
    days = {"from": "2026-10-24", "to": "2026-10-27", "fn": "integral", **BERLIN}
    answer = get(server, entity=twin("meter"), **days)
    assert [(row["time"], row["value"], row["coverage"]) for row in answer.json()] == [
        ("2026-10-24T00:00:00.000+02:00", 24, 1),
        ("2026-10-25T00:00:00.000+02:00", 25, 1),
        ("2026-10-26T00:00:00.000+01:00", 24, 1),
    ]
    assert (answer.headers["headrace-bucket"], answer.headers["headrace-resolution"]) == ("1d", "raw")
    table = frame(server, entity=twin("meter"), unit="1d", **days)
    assert (table.time.dt.day.tolist(), table.integral.tolist()) == ([24, 25, 26], [1, 25 / 24, 1])


def test_59_minutes_at_0_and_one_at_60_average_1(server):
    hour = {"bucket": "1h", "offset": "14m", "fn": "twavg,avg"}
    assert (column(server, "c", "step", **hour), column(server, "c", "step", "avg", **hour)) == ([1], [30])


def test_a_missing_value_or_a_silence_ends_a_hold(server):
    assert column(server, "a", "level", fn="twavg", **MINUTES) == [2, 3, 5]
    assert column(server, "a", "level", "coverage", fn="twavg", **MINUTES) == [1, 1 / 6, 5 / 6]
    assert column(server, "b", "level", "coverage", fn="twavg", maxGap="90s", **MINUTES) == [
        1,
        0.5,
        5 / 6,
        2 / 3,
    ]


def test_time_in_each_state_or_in_one(server):
    minutes = {"fn": "timeInState,changes", "unit": "1s", **MINUTES}
    assert column(server, "a", "mode", **minutes)[:4] == [
        *({"IDLE": 60}, {"IDLE": 30, "RUN": 30}),
        *({"RUN": 60}, {"FAULT": 40, "RUN": 20}),
    ]
    assert column(server, "a", "mode", state="RUN", **minutes) == [0, 30, 60, 20, 0]
    assert column(server, "a", "mode", "changes", **minutes) == [0, 1, 0, 1, 0]
    assert frame(server, entity=twin("a"), attribute="mode", **minutes).timeInState[0] == '{"IDLE":60.0}'


@pytest.mark.parametrize(
    ("fill", "flow", "level"),
    [
        ("none", [10, 40], [2, 5]),
        ("null", [10, None, None, 40, None], [2, None, None, None, 5]),
        ("previous", [10, 10, 10, 40, 40], [2, 2, None, None, 5]),
        ("linear", [10, 20, 30, 40, 60], [2, 2.75, None, None, 5]),
    ],
)
def test_fill(server, fill, flow, level):
    assert column(server, "a", "Volume Flow", fill=fill, **MINUTES) == flow
    assert column(server, "a", "level", fill=fill, **MINUTES) == level
    assert sum(column(server, "a", "level", fill=fill, fn="count", **MINUTES)) == 3


def test_wide_has_a_column_for_each_signal_under_its_own_id(server):
    asked = {
        "entity": [twin("a"), twin("b")],
        "attribute": ["Volume Flow", "level", "mode"],
        "layout": "wide",
    }
    asked |= {"fn": "last", "fill": "previous", **MINUTES}
    names = ["time", "Volume Flow", "mode", f"{twin('a')}/level", f"{twin('b')}/level"]
    tables = [
        frame(server, **asked),
        pd.DataFrame(get(server, **asked).json()),
        pd.read_csv(io.StringIO(get(server, "/export", format="csv", **asked).text)),
    ]
    for table in tables:
        assert list(table) == names
        assert table[names[1:3] + names[4:]].to_numpy().T.tolist() == [
            [10, 10, 10, 40, 40],
            ["IDLE", "RUN", "RUN", "FAULT", "FAULT"],
            [10, 10, 20, 20, 20],
        ]
    both = get(server, entity=twin("b"), attribute="level", layout="wide", fn="min,p99.9", **MINUTES).json()
    assert list(both[0]) == ["time", "level.min", "level.p99.9"]


def test_samples_side_by_side(server):
    asked = {"entity": twin("a"), "attribute": ["Volume Flow", "mode"], "layout": "wide", "from": START_MS}
    rows = get(server, fill="linear", to=START_MS + 190_000, **asked).json()
    assert [(row["Volume Flow"], row["mode"]) for row in rows] == [
        (10, "IDLE"),
        (25, "RUN"),
        (35, "RUN"),
        (40, "RUN"),
    ]
    assert [row["mode"] for row in get(server, **asked).json()] == [None, "RUN", "RUN", None, "FAULT", None]


def test_series_are_chosen_by_what_their_twins_are_now_and_combined(server):
    def levels(**params):
        return [
            (row["entity"], row["value"])
            for row in get(server, attribute="level", **MINUTES, **params).json()
        ]

    assert levels(q='site=="south"') == [(twin("b"), 10), (twin("b"), 20)]
    assert levels(q='site=="west"') == []
    assert levels(q="site", combine="sum", fn="twavg") == [("*", each) for each in (12, 13, 55 / 3, 20, 25)]
    assert levels(type="Device", combine="max") == [("*", 10), ("*", 20), ("*", 5)]
    table = frame(server, q="site", attribute="level", combine="count", layout="wide", fill="null", **MINUTES)
    assert table.level.tolist() == [2, 0, 1, 0, 1]


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({"timezone": "Europe/Berlim"}, "timezone: 'Europe/Berlim'"),
        ({"fn": "twavg,mean"}, "fn: 'mean'"),
        ({"from": "2026-10-25", "to": "2026-10-24"}, "2026-10-24"),
        ({"from": "yesterday"}, "yesterday"),
        ({"bucket": "1month"}, "1mo"),
        ({"bucket": "0w"}, "bucket"),
        ({"offset": "six"}, "offset: 'six'"),
        ({"fn": "twavg", "maxGap": "0s"}, "maxGap"),
        ({"fn": "increase", "rollover": "-1"}, "rollover"),
        ({"state": "RUN"}, "timeInState"),
        ({"bucket": "", "fn": "twavg"}, "needs a bucket"),
        ({"bucket": "", "fill": "previous"}, "fill"),
        ({"fill": "zero"}, "fill"),
        ({"q": "site=="}, "q"),
    ],
)
@pytest.mark.parametrize("path", ["", "/export"])
def test_a_bad_request_names_its_cause(server, path, params, words):
    answer = get(server, path, **{"entity": twin("a"), "bucket": "1d", **params})
    assert answer.status_code == 400
    assert words in answer.json()["detail"]


@pytest.mark.parametrize("bucket", ["1ms", "7s", "1h", "10y"])
@pytest.mark.parametrize("fill", ["none", "linear"])
def test_the_widest_range_is_answered_or_refused(server, bucket, fill):
    widest = {"from": "0001-01-01", "to": "9999-12-31", "timezone": "Pacific/Kiritimati"}
    answer = get(server, entity=twin("b"), bucket=bucket, fn="twavg,max", maxGap="1m", fill=fill, **widest)
    assert answer.status_code in (200, 400), answer.text


def test_the_command_has_the_same_names(server, tmp_path):
    options = ["--bucket", "1d", "--timezone", "Europe/Berlin", "--fn", "integral", "--max-gap", "30d"]
    options += ["--from", "2026-10-24", "--to", "2026-10-27", "--layout", "wide", "--url", server.url]
    run_headrace("twins", "history", twin("meter"), *options, "-o", str(tmp_path / "days.parquet"))
    table = pd.read_parquet(tmp_path / "days.parquet")
    assert (table.time.dt.day.tolist(), table.power.tolist()) == ([24, 25, 26], [24, 25, 24])


def test_a_route_and_history_agree_with_pandas_through_a_kill(start_server, store_place):
    days = {"window": "1d", "timezone": ZONE, "fn": ["integral"], "maxGap": "1h"}
    routes = [
        route("r", target="twin"),
        route("days", {"aggregate": days}, target="twin", twin={"type": "Daily"}),
    ]
    routes[1]["subscribe"] = routes[0]["subscribe"]
    server = start_server(
        {"routes": routes}, flags=["--postgres", store_place] if isinstance(store_place, str) else []
    )
    frames = {change: recordings(change)["CO2"] for change in CLOCK_CHANGES}
    for part in (slice(2000), slice(2000, None)):
        with Client(server.mqtt_port) as client:
            for change, samples in frames.items():
                seconds = [int(time.timestamp()) for time in samples.time[part]]
                values = samples.value.astype(object).where(samples.good, None)[part]
                client.publish("in/r", update(change, "CO2", zip(seconds, values, strict=True), 0))
        if part.stop:
            server.kill()
            server.start()
    for change, samples in frames.items():
        wanted = pytest.approx(expected(samples, edges(samples.time, "D"), "1h").integral.tolist()[:-1])
        daily = {"entity": f"urn:ngsi-ld:Daily:{change}"}
        wait_until(
            lambda daily=daily, wanted=wanted: [row["value"] for row in get(server, **daily).json()] == wanted
        )
        assert column(server, change, "CO2", fn="integral", maxGap="1h", **BERLIN)[:-1] == wanted
