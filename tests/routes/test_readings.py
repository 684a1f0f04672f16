"""Messy readings through a real server, to twins and topics: quality, time, series and windows."""

import json
import time
from importlib.resources import files

import httpx
import pyarrow.parquet
import pytest
import yaml

from headrace.routes.edgecommons.protobuf.times import rfc3339
from tests.support.routes import START_MS, Client, Simulated, envelope, route, update
from tests.support.server import run_headrace, wait_until

STARTER = yaml.safe_load(files("headrace.cli").joinpath("starter.yaml").read_text())
AVERAGE = {"aggregate": {"window": "1000d", "fn": ["avg", "count"]}}
BY_MINUTE = {"aggregate": {"window": "60s", "time": "event", "fn": ["avg", "count"]}}
POWER = {
    "inputs": {"v": {"signalId": "volts", "required": True}, "i": {"signalId": "amps", "required": True}},
    "source": "#{watts: inputs.v.value * inputs.i.value}",
}
FAHRENHEIT = {"script": "#{f: value * 1.8 + 32}"}
ELEMENTS = {"split": {"path": "body"}}
ROUTES = [
    route("average", AVERAGE),
    route("by-path", {"aggregate": {**AVERAGE["aggregate"], "value": "samples[].value"}}),
    route("own-time", {"aggregate": {"window": "60s", "fn": ["avg"]}}),
    route("flat-band", {"deadband": {"absolute": 1}}),
    route("split-band", ELEMENTS, {"deadband": {"absolute": 1, "value": "body.v"}}),
    route("split-average", ELEMENTS, AVERAGE),
    route("convert", FAHRENHEIT),
    route("convert-twin", FAHRENHEIT, target="twin"),
    route("power", {"script": POWER}),
    route("timed", target="twin", twin={"observedAt": "body.tiem"}),
    route("by-instance", target="twin", primary=["plc1"]),
    route("by-name", target="twin", primary=["adapter:plc1"]),
    route("flat-twin", target="twin"),
    route("band-twin", {"deadband": {"absolute": 1}}, target="twin"),
    route("minutes", BY_MINUTE, target="twin"),
]


@pytest.fixture(scope="module")
def server(start_module_server):
    return start_module_server({**STARTER, "routes": STARTER["routes"] + ROUTES})


@pytest.fixture
def client(server):
    with Client(server.mqtt_port, "out/#") as connected:
        yield connected


def samples(device, *given, signal="flow", component="adapter", instance="main"):
    """Each of `given` is a value, a quality and seconds after START_MS."""
    listed = [
        {"value": value, "sourceTs": rfc3339(START_MS + 1000 * second)}
        | ({} if quality is None else {"quality": quality})
        for value, quality, second in given
    ]
    message = envelope("Update", {"signal": {"id": signal}, "samples": listed}, device, component)
    message["identity"]["instance"] = instance
    return message


def send(client, message):
    who = message["identity"]
    client.publish(f"ecv1/{who['path']}/{who['component']}/{who['instance']}/data/x", message)


def attribute(server, device, name="flow"):
    return httpx.get(f"{server.url}/ngsi-ld/v1/entities/urn:ngsi-ld:Device:{device}").json().get(name, {})


def shown(server, device, name="flow"):
    found = attribute(server, device, name)
    return found.get("value"), found.get("quality", {}).get("value")


def history(server, device, name="flow"):
    params = {"entity": f"urn:ngsi-ld:Device:{device}", "attribute": name}
    answer = httpx.get(f"{server.url}/api/v1/twins/history", params=params)
    return answer.json() if answer.is_success else []


def values(server, device, name="flow"):
    return [row["value"] for row in history(server, device, name)]


def letters(server, route_id):
    url = f"{server.url}/api/v1/queues/headrace.route.{route_id}.dead-letter/messages"
    return httpx.get(url).json()["items"]


def windows(client, route_id):
    results = [client.receive() for _ in range(client.command("flush", route=route_id)["flushed"])]
    return [each.get("body", each) for each in results]


def test_the_starter_keeps_good_samples_and_shows_a_failed_sensor(start_server):
    server = start_server(STARTER)
    with Client(server.mqtt_port) as client:
        send(client, samples("a", (1, "GOOD", 0), (2, "GOOD", 1), (0, "BAD", 2), (4, "GOOD", 3)))
        send(client, samples("b", (5, None, 0), (7, "Good", 1)))
        send(client, samples("c", (21, "GOOD", 0)))
        send(client, samples("c", (-32768, "Bad_CommFailure", 60)))
        wait_until(lambda: shown(server, "c")[1] == "BAD")
        wait_until(lambda: [shown(server, "a"), shown(server, "b")] == [(4, "GOOD"), (7, "GOOD")])
        assert len(history(server, "c")) == 2
        client.command("flush")
        wait_until(lambda: client.stats("per-minute")["queueDepth"] == 0)
    server.stop()
    rows = pyarrow.parquet.read_table(server.data / "archive").to_pylist()
    rows.sort(key=lambda row: (row["device"], row["windowStartMs"]))
    assert [(row["device"], row["aggAvg"], row["aggCount"], row["quality"]) for row in rows] == [
        ("a", pytest.approx(7 / 3), 3, "GOOD"),
        ("b", 6, 2, "GOOD"),
        ("c", 21, 1, "GOOD"),
        ("c", None, 0, "BAD"),
    ]


def test_a_time_in_the_future_does_not_freeze_a_twin(server, client):
    now_ms = int(time.time() * 1000)
    for value, at_ms in ((21, now_ms + 10 * 365 * 86_400_000), (80, now_ms), (99, None)):
        message = update(value, at_ms=at_ms or int(time.time() * 1000), device="clock")
        send(client, message)
    wait_until(lambda: shown(server, "clock") == (99, "GOOD"))


def test_a_null_in_flat_json_is_a_failed_sensor(server, client):
    client.publish("sensors/boiler", {"t": 20, "h": 40}, {"t": None, "h": 41})
    url = f"{server.url}/ngsi-ld/v1/entities/urn:ngsi-ld:Sensor:boiler"
    entity = wait_until(lambda: (found := httpx.get(url).json()).get("h", {}).get("value") == 41 and found)
    assert (entity["t"]["quality"]["value"], "quality" in entity["h"]) == ("BAD", False)


@pytest.mark.parametrize("route_id", ["average", "by-path"])
def test_a_window_leaves_out_what_is_bad_stale_or_missing(client, route_id):
    given = (100, "GOOD", 0), (-32768, "BAD", 1), (5, "stale", 2), (None, "GOOD", 3), (7, 0x80000000, 4)
    client.publish(f"in/{route_id}", samples("mixed", *given))
    [window] = windows(client, route_id)
    assert (window["agg"], window["window"]["excluded"]) == ({"avg": 100, "count": 1}, 4)


def test_bad_samples_count_when_asked_and_in_the_original():
    message = samples("d", (100, "GOOD", 0), (0, "BAD", 1))
    asked = Simulated({"aggregate": {**AVERAGE["aggregate"], "quality": "all"}})
    for run, quality in ((asked, "BAD"), (Simulated(AVERAGE, dialect="edgecommons"), "GOOD")):
        run.send(message).flush()
        assert run.bodies()[0]["samples"] == [{"value": 50, "quality": quality}]


def test_booleans_and_numeric_text_are_numbers_in_a_window(client):
    client.publish("in/average", update(True, False, True, True, signal="on"), update("9.5", "10.5", "ERR"))
    assert {each["signal"]["id"]: each["agg"]["avg"] for each in windows(client, "average")} == {
        "on": 0.75,
        "flow": 10,
    }


def test_a_backlog_falls_into_the_windows_of_its_own_time(client):
    client.publish("in/own-time", samples("buffered", (10, None, 0), (20, None, 60)))
    first = client.receive()["body"]
    found = [
        (each["window"]["startMs"], each["agg"]["avg"]) for each in (first, *windows(client, "own-time"))
    ]
    assert found == [(START_MS, 10), (START_MS + 60_000, 20)]


def test_a_script_runs_for_each_sample_and_keeps_its_quality_and_time(server, client):
    message = samples("oven", (100, "GOOD", 0), (0, "BAD", 5))
    client.publish("in/convert", message)
    assert [client.receive()["body"] for _ in range(2)] == [{"f": 212}, {"f": 32, "quality": "BAD"}]
    client.publish("in/convert-twin", message)
    wait_until(lambda: shown(server, "oven", "f") == (32, "BAD"))
    assert attribute(server, "oven", "f")["observedAt"] == rfc3339(START_MS + 5000)


def test_a_signals_unit_is_its_propertys_but_not_a_counts():
    message = update(1)
    message["body"]["signal"]["unit"] = "CEL"
    units = []
    for stages in ([], [AVERAGE], [{"aggregate": {"window": "1s", "fn": ["count"]}}]):
        run = Simulated(*stages, target="twin").send(message)
        run.flush()
        units.append(run.take()[0]["entity"]["flow"].get("unitCode"))
    assert units == ["CEL", "CEL", None]


def test_a_sample_without_a_time_does_not_borrow_its_neighbours(server, client):
    message = samples("undated", (1, None, -3600))
    message["body"]["samples"].append({"value": 2})
    send(client, message)
    wait_until(lambda: shown(server, "undated")[0] == 2)
    assert attribute(server, "undated")["observedAt"] == message["header"]["timestamp"]


def test_flat_json_that_says_its_time_is_placed_by_it(server, client):
    dated = [{"ts": START_MS}, {"time": "2023-11-14T23:14:30+01:00"}, {"timestamp": START_MS / 1000 + 60}]
    bodies = [{"t": 2 * n, **time} for n, time in enumerate(dated)]
    client.publish("in/own-time/flat", *bodies)
    found = [client.receive(), *windows(client, "own-time")]
    assert [(each["window"]["startMs"] - START_MS, each["agg"]["avg"]) for each in found] == [
        (0, 1),
        (60_000, 4),
    ]
    client.publish("in/flat-twin", *reversed(bodies))
    wait_until(lambda: values(server, "in:flat-twin", "t") == [0, 2, 4])
    assert shown(server, "in:flat-twin", "t")[0] == 4
    for n, doubtful in enumerate([86_400, "2023-11-14T23:14:30", "2000-01-01T00:00:05Z", "12:30", None]):
        client.publish("in/flat-twin", {"t": 10 + n, "time": doubtful})
        wait_until(lambda n=n: shown(server, "in:flat-twin", "t")[0] == 10 + n)


def test_a_missing_time_is_a_dead_letter(server, client):
    client.publish("in/timed", {"time": "2025-01-01T00:00:00Z", "t": 1})
    [letter] = wait_until(lambda: letters(server, "timed"))
    assert "no body.tiem" in letter["headers"]["x-reason"]


@pytest.mark.parametrize("batch", [1, 40])
def test_inputs_with_one_source_time_are_one_evaluation(batch):
    run = Simulated({"script": POWER})
    for first in range(0, 120, batch):
        for signal, base in (("volts", 200), ("amps", 1)):
            run.send(samples("m", *((base + n, None, n) for n in range(first, first + batch)), signal=signal))
    assert [body["watts"] for body in run.bodies()] == [(200 + n) * (1 + n) for n in range(120)]
    run.send(samples("m", (0, "BAD", 500), signal="amps")).wait(1100)
    assert run.bodies() == [{"watts": 0, "quality": "BAD"}]


def test_volts_times_amps_gives_one_value_for_each_row(client):
    rows = [
        samples("meter", (base + n, "GOOD", n), signal=signal)
        for n in range(120)
        for signal, base in (("volts", 200), ("amps", 1))
    ]
    client.publish("in/power", *rows)
    assert [client.receive()["body"]["watts"] for _ in range(120)] == [
        (200 + n) * (1 + n) for n in range(120)
    ]


def test_two_controllers_are_two_series_and_a_replay_fills_the_plain_one(server, client):
    live = [
        samples("line", (value, "GOOD", 30), instance=name) for value, name in ((20, "plc1"), (200, "plc2"))
    ]
    replayed = [
        samples("line", (10, "GOOD", 0), component="replay"),
        samples("line", (100, "GOOD", 0), component="replay", instance="plc2"),
    ]
    for message in live + replayed:
        send(client, message)
        client.publish("in/average", message)
    assert {each["device"]["instance"]: each["agg"]["avg"] for each in windows(client, "average")} == {
        "plc1": 15,
        "plc2": 150,
    }
    rows = wait_until(lambda: len(found := history(server, "line")) == 4 and found)
    second = "urn:ngsi-ld:Dataset:adapter:plc2"
    assert {row["value"]: row["datasetId"] for row in rows} == {10: None, 20: None, 100: second, 200: second}
    assert sorted(each["value"] for each in attribute(server, "line")) == [20, 200]


@pytest.mark.parametrize("order", [("plc1", "plc2"), ("plc2", "plc1")])
@pytest.mark.parametrize("route_id", ["by-instance", "by-name"])
def test_the_primary_has_the_plain_series_whoever_is_heard_first(server, client, route_id, order):
    device = f"{route_id}-{order[0]}"
    given = [samples(device, (int(name[-1]), None, 0), instance=name) for name in order]
    client.publish(f"in/{route_id}", *given, samples(device, (10, None, -5), component="replay"))
    rows = wait_until(lambda: len(found := history(server, device)) == 3 and found)
    second = "urn:ngsi-ld:Dataset:adapter:plc2"
    assert {row["value"]: row["datasetId"] for row in rows} == {10: None, 1: None, 2: second}


def test_a_renamed_route_leaves_the_plain_series_with_its_controller(start_server):
    server = start_server({"routes": [route("old", target="twin", subscribe=["ecv1/#"])]})
    with Client(server.mqtt_port) as client:
        send(client, samples("line", (20, None, 0), instance="plc1"))
        assert server.reload({"routes": [route("new", target="twin", subscribe=["ecv1/#"])]})
        send(client, samples("line", (200, None, 1), instance="plc2"))
        send(client, samples("line", (21, None, 2), instance="plc1"))
    rows = wait_until(lambda: len(found := history(server, "line")) == 3 and found)
    assert [row["value"] for row in rows if not row["datasetId"]] == [20, 21]


def test_an_edited_aggregate_keeps_a_twins_open_and_closed_windows(start_server):
    server = start_server({"routes": [route("m", BY_MINUTE, target="twin")]})
    with Client(server.mqtt_port) as client:
        client.publish("in/m", samples("edited", (10, None, 0), (1, None, 60)))
        wait_until(lambda: values(server, "edited") == [10])
        edited = {"aggregate": {**BY_MINUTE["aggregate"], "fn": ["avg", "stddev"]}}
        assert server.reload({"routes": [route("m", edited, target="twin")]})
        client.publish("in/m", samples("edited", (20, None, 30), (3, None, 90)))
        client.command("flush")
    wait_until(lambda: values(server, "edited") == [15, 2])


def test_windows_go_on_closing_after_a_sample_from_the_near_future():
    run = Simulated(BY_MINUTE).send(samples("d", (99, None, 3000)))
    for second in range(0, 240, 30):
        run.send(samples("d", (second // 60, None, second))).wait(30_000)
    assert [body["agg"] for body in run.bodies()] == [{"avg": minute, "count": 2} for minute in range(3)]


def test_an_older_sample_does_not_make_a_deadband_hide_the_current_value(server, client):
    given = (30, None, 10), (70, None, 5), (70.5, None, 6), (70, None, 20), (70.5, None, 21), (9, None, 22)
    client.publish("in/band-twin", *(samples("band", each) for each in given))
    wait_until(lambda: values(server, "band") == [70, 30, 70, 9])


def test_a_script_passes_on_that_a_value_is_missing(server, client):
    client.publish("in/convert-twin", samples("kiln", (100, "GOOD", 0)), samples("kiln", (None, "STALE", 5)))
    wait_until(lambda: shown(server, "kiln", "f") == (212, "STALE"))
    run = Simulated({"script": POWER})
    for second, amps in enumerate((2, None)):
        run.send(samples("m", (5, None, second), signal="volts"))
        run.send(samples("m", (amps, "GOOD" if amps else "BAD", second), signal="amps"))
    assert run.bodies() == [{"watts": 10}, {"watts": None, "quality": "BAD"}]


def test_a_denial_is_a_bad_quality_unless_it_denies_a_fault(client):
    words = ["NOT_OK", "No Data", "unavailable", "OutOfService", "0x18", "0x80050000", "NoError", "Default"]
    client.publish("in/average", samples("words", *((n, word, n) for n, word in enumerate(words))))
    [window] = windows(client, "average")
    assert (window["agg"]["avg"], window["window"]["excluded"]) == (6.5, 6)


def test_each_member_of_flat_json_is_a_signal(client):
    bodies = [
        {"temperature": t, "humidity": h, "room": "hall", "ts": t}
        for t, h in ((20, 40), (20.5, 40.5), (22.5, 41))
    ]
    client.publish("in/average/flat", *bodies)
    assert {each["signal"]["id"]: each["agg"]["avg"] for each in windows(client, "average")} == {
        "temperature": 21,
        "humidity": 40.5,
    }
    client.publish("in/flat-band", *bodies)
    assert [client.receive()["temperature"] for _ in range(2)] == [20, 22.5]


@pytest.mark.parametrize("name", ["id", "TagName", "sensor_id", "serialNumber", "devEUI"])
def test_elements_share_no_state_whatever_their_order(client, name):
    def batch(**given):
        return [{name: label, "v": value} for label, value in given.items()]

    client.publish(f"in/split-band/{name}", batch(A=10, B=10.5), batch(B=10.6, A=10.1), batch(B=20))
    assert [client.receive()["v"] for _ in range(3)] == [10, 10.5, 20]
    client.publish(f"in/split-average/{name}", batch(A=10, B=100), batch(B=200, A=20))
    assert {each["signal"]["id"]: each["agg"]["avg"] for each in windows(client, "split-average")} == {
        "A.v": 15,
        "B.v": 150,
    }


def test_a_late_sample_corrects_a_twins_window(server, client):
    client.publish("in/minutes", samples("late", *[(100, "GOOD", n) for n in range(4)], (1, "GOOD", 60)))
    wait_until(lambda: values(server, "late") == [100])
    client.publish("in/minutes", samples("late", (0, "GOOD", 30)))
    client.command("flush", route="minutes")
    wait_until(lambda: values(server, "late") == [80, 1])


def test_a_revision_replaces_a_twins_window(server, client):
    client.publish("in/minutes", samples("revised", (10, "GOOD", 0), (20, "GOOD", 30), (1, "GOOD", 60)))
    wait_until(lambda: values(server, "revised") == [15])
    corrected = samples("revised", (30, "GOOD", 0), (50, "GOOD", 30))
    corrected["body"]["revision"] = "second"
    for sample in corrected["body"]["samples"]:
        sample["replaces"] = True
    client.publish("in/minutes", corrected)
    client.command("flush", route="minutes")
    wait_until(lambda: values(server, "revised") == [40, 1])
    client.publish("in/minutes", samples("revised", (100, "GOOD", 45)))
    wait_until(lambda: values(server, "revised") == [60, 1])


def test_a_sample_too_late_to_correct_its_window_is_a_dead_letter_alone(server, client):
    client.publish("in/minutes", samples("later", *[(1, "GOOD", 60 * n) for n in range(40)]))
    client.publish("in/minutes", samples("later", (0, "GOOD", 30), (7, "GOOD", 2400), (9, "GOOD", -600)))
    [letter] = wait_until(lambda: letters(server, "minutes"))
    assert [each["value"] for each in letter["payload"]["value"]["body"]["samples"]] == [0]
    patient = route("minutes", {"aggregate": {**BY_MINUTE["aggregate"], "keepClosed": 100}}, target="twin")
    assert server.reload({**STARTER, "routes": [*STARTER["routes"], *ROUTES[:-1], patient]})
    httpx.post(f"{server.url}/api/v1/queues/headrace.route.minutes.dead-letter/redrive").raise_for_status()
    wait_until(lambda: letters(server, "minutes"))  # its window has gone for good
    client.command("flush", route="minutes")
    wait_until(lambda: values(server, "later") == [9, *[1] * 40, 7])


def test_a_window_and_a_waiting_input_are_whole_across_a_restart(start_server):
    server = start_server(
        {"routes": [route("sum", AVERAGE), route("power", {"script": {**POWER, "settle": "1h"}})]}
    )
    with Client(server.mqtt_port) as client:
        client.publish("in/sum", 10, 10, 10)
        client.publish(
            "in/power",
            *(samples("m", (2, None, at), signal=s) for s, at in (("volts", 0), ("amps", 0), ("volts", 1))),
        )
        wait_until(lambda: client.stats("power")["out"] == 1)
    server.stop()
    with Client(server.start().mqtt_port, "out/#") as client:
        client.publish("in/sum", 40)
        assert [each["agg"] for each in windows(client, "sum")] == [{"avg": 17.5, "count": 4}]
        client.publish("in/power", samples("m", (3, None, 1), signal="amps"))
        assert client.receive()["body"] == {"watts": 6}


def test_state_outlasts_any_silence(tmp_path):
    (tmp_path / "meters.py").write_text(
        "def rate(message):\n"
        "    last, message.state['last'] = message.state.get('last'), message.body\n"
        "    return None if last is None else message.body - last\n"
    )
    routes = [route("rate", {"python": "meters:rate"}), route("power", {"script": POWER})]
    steps = [
        {"topic": "in/rate", "payload": 100},
        {"topic": "in/rate", "payload": 150},
        {"topic": "in/power", "payload": update(230, signal="volts")},
        {"wait": "60h", "topic": "in/rate", "payload": 400},
        {"topic": "in/power", "payload": update(2, signal="amps")},
    ]
    expected = [{"payload": 50}, {"payload": 250}, {"payload": {"body": {"watts": 460}}}]
    (tmp_path / "headrace.yaml").write_text(json.dumps({"routes": routes}))
    (tmp_path / "tests.yaml").write_text(
        json.dumps({"tests": [{"name": "silence", "input": steps, "expect": expected}]})
    )
    result = run_headrace("test", tmp_path / "tests.yaml")
    assert result.returncode == 0, result.stdout
