"""What history's aggregates count, on every way to ask for one."""

import csv
import io

import httpx
import pyarrow
import pytest

from tests.support.routes import START_MS, Client, envelope, route
from tests.support.server import run_headrace, wait_until

METER = "urn:ngsi-ld:Device:m"
FUNCTIONS = "count,avg,min,max,sum"
SAMPLES = {
    "failed": [(100, "GOOD"), (-32768, "BAD"), (7, "STALE")],
    "spelt": [(100, "Good"), (1, "BadSensorFailure"), (50, "UNCERTAIN")],
    "error": [(10, None), ("ERR", None), (20, None)],
    "text": [("9.5", None), ("10.5", None)],
    "switch": [(True, None), (False, None), (True, None), (True, None)],
    "silent": [(21.5, "GOOD"), (None, "BAD")],
}


def update(signal, *samples):
    return envelope("SouthboundSignalUpdate", {"signal": {"id": signal}, "samples": samples}, device="m")


def sample(value, second, quality=None, **members):
    return (
        {"value": value, "sourceTsMs": START_MS + 1000 * second}
        | members
        | ({"quality": quality} if quality else {})
    )


@pytest.fixture(scope="module")
def server(start_module_server):
    server = start_module_server({"routes": [route("r", target="twin")]})
    with Client(server.mqtt_port) as client:
        for signal, samples in SAMPLES.items():
            client.publish(
                "in/r", update(signal, *(sample(each[0], n, each[1]) for n, each in enumerate(samples)))
            )
        client.publish("in/r", update("fixed", sample(100, 0), sample(100, 0), sample(5, 1)))
        client.publish("in/r", update("fixed", sample(80, 0, replaces=True)))
        client.publish("in/r", update("last", sample(1, 0)))
    wait_until(lambda: rows(server, "last"))
    return server


def rows(server, attribute, path="", **params):
    params |= {"entity": METER, "attribute": attribute}
    answer = httpx.get(f"{server.url}/api/v1/twins/history{path}", params=params).raise_for_status()
    return (
        pyarrow.ipc.open_stream(answer.content).read_all().to_pylist()
        if "format" in params
        else answer.json()
    )


def aggregated(server, attribute, methods="totalCount,avg,min,max,sum", **params):
    params |= {"attrs": attribute, "format": "aggregatedValues", "aggrMethods": methods}
    answer = httpx.get(f"{server.url}/ngsi-ld/v1/temporal/entities/{METER}", params=params)
    return [
        [row[0] for row in answer.raise_for_status().json()[attribute][name]] for name in methods.split(",")
    ]


@pytest.mark.parametrize(
    ("attribute", "options", "expected"),
    [
        ("failed", {}, [1, 100, 100, 100, 100]),
        ("failed", {"quality": "all"}, [3, -10887, -32768, 100, -32661]),
        ("spelt", {}, [2, 75, 50, 100, 150]),
        ("error", {}, [3, 15, 10, 20, 30]),
        ("text", {}, [2, 10, 9.5, 10.5, 20]),
        ("switch", {}, [4, 0.75, 0, 1, 3]),
        ("silent", {}, [1, 21.5, 21.5, 21.5, 21.5]),
        ("silent", {"quality": "all"}, [1, 21.5, 21.5, 21.5, 21.5]),
        ("fixed", {}, [2, 42.5, 5, 80, 85]),
    ],
    ids=str,
)
def test_every_aggregate_counts_the_same_samples(server, attribute, options, expected):
    for way in ({}, {"path": "/export"}, {"path": "/export", "format": "arrow"}):
        [row] = rows(server, attribute, bucket="1d", fn=FUNCTIONS, **options, **way)
        assert [row[name] for name in FUNCTIONS.split(",")] == expected
    if attribute != "text":  # in NGSI-LD, a series that is wholly text has the methods of text
        assert aggregated(server, attribute, **options) == [[each] for each in expected]


@pytest.mark.parametrize(("options", "average"), [((), 100), (("--quality", "all"), -10887)], ids=str)
def test_the_command_line_leaves_out_bad_samples_unless_asked(server, options, average):
    done = run_headrace(
        "twins", "history", METER, "-a", "failed", "--bucket", "1d", *options, "--url", server.url
    )
    assert [float(row["avg"]) for row in csv.DictReader(io.StringIO(done.stdout))] == [average]


def test_a_period_of_nothing_but_text_among_numbers_has_only_a_count(server):
    assert aggregated(server, "error", "totalCount,avg", aggrPeriodDuration="PT1S") == [[1, 1, 1], [10, 20]]
    assert [row["avg"] for row in rows(server, "error", bucket="1s")] == [10, None, 20]


def test_history_shows_when_a_sensor_failed_and_invents_no_value(server):
    assert [(row["value"], row["quality"]) for row in rows(server, "silent")] == [
        (21.5, "GOOD"),
        (None, "BAD"),
    ]
    url = f"{server.url}/ngsi-ld/v1/temporal/entities/{METER}?attrs=silent"
    assert [each["quality"]["value"] for each in httpx.get(url).json()["silent"]] == ["GOOD", "BAD"]
    assert [pair[0] for pair in httpx.get(f"{url}&format=temporalValues").json()["silent"]["values"]] == [
        21.5
    ]
