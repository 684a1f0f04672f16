"""Script stages as a client meets them."""

import json

import pytest

from headrace.core.settings import ConfigError
from headrace.routes.edgecommons.protobuf import codec
from tests.support.routes import LARGE_INTEGER, START_MS, Client, RouteRig, Simulated, envelope, route, update

POWER = {
    "inputs": {
        "volts": {"signalId": "v", "required": True},
        "amps": {"signalId": "i", "required": True},
        "note": {"topic": "in/+/note"},
    },
    "source": "#{watts: inputs.volts.value * inputs.amps.value, cause: trigger.name}",
}
ALL = (
    "topic recvMs header body tags identity samples value quality "
    "thingName componentName componentFullName routeId"
)
SCRIPTS = {
    "rhai": {
        "variables": "#{" + ", ".join(f"{name}: {name}" for name in ALL.split()) + "}",
        "filter": 'samples.all(|s| s.quality == "GOOD" && s.value > 1)',
        "next": "if value != 0 { #{next: value + 1} }",
        "endless": "while value == 0 {} body",
        "greedy": 'let s = "x"; while value == 0 { s += s } body',
    },
    "lua": {
        "variables": "return {" + ", ".join(f"{name} = {name}" for name in ALL.split()) + "}",
        "filter": "return quality == 'GOOD' and value > 1",
        "next": "if value ~= 0 then return {next = value + 1} end",
        "endless": "while value == 0 do pcall(function() while true do end end) end return body",
        "greedy": "local s = 'x' while value == 0 do s = s .. s end return body",
    },
}
each_engine = pytest.mark.parametrize("engine", SCRIPTS)


@pytest.fixture(scope="module")
def server(start_module_server):
    routes = [
        route(
            f"{engine}-{name}",
            {"filter": {"script": text}} if name == "filter" else {"script": text},
            scriptEngine=engine,
        )
        for engine, scripts in SCRIPTS.items()
        for name, text in scripts.items()
    ]
    derived = {"script": {**POWER, "output": {"topic": "out/{ThingName}/power"}}}
    return start_module_server({"routes": [*routes, route("plain"), route("power", derived, target="local")]})


@pytest.fixture
def client(server):
    with Client(server.mqtt_port, "out/#") as client:
        yield client


@each_engine
def test_variables(client, engine):
    sent = update(1.5, 2)
    client.publish(f"in/{engine}-variables/x", sent)
    seen = client.receive()["body"]
    assert seen.pop("recvMs") > START_MS
    assert seen == {
        **sent,
        "identity": {**sent["identity"], "device": "pump-1"},
        "topic": f"in/{engine}-variables/x",
        "samples": sent["body"]["samples"],
        "value": 1.5,
        "quality": "GOOD",
        "thingName": "headrace",
        "componentName": "telemetry-processor",
        "componentFullName": "com.mbreissi.edgecommons.TelemetryProcessor",
        "routeId": f"{engine}-variables",
    }


@each_engine
def test_filter(client, engine):
    client.publish(f"in/{engine}-filter", update(1), update(2, quality="BAD"), {"other": "shape"}, update(3))
    first = client.receive()
    if engine == "rhai":  # every one of no samples passes
        assert first == {"other": "shape"}
        first = client.receive()
    assert first["body"] == update(3)["body"]


@each_engine
@pytest.mark.parametrize("encode", [codec.encode, dict], ids=["protobuf", "json"])
def test_the_result_replaces_the_body_and_integers_stay_exact(client, engine, encode):
    sent = update(LARGE_INTEGER - 1)
    client.publish(f"in/{engine}-next", encode(update(0)), encode(sent))
    payload = client.message().payload
    result = json.loads(payload) if encode is dict else codec.decode(payload)[0]
    assert result["body"] == {"next": LARGE_INTEGER}
    assert result["header"]["uuid"] == sent["header"]["uuid"]


@each_engine
@pytest.mark.parametrize("fault", ["endless", "greedy"])
def test_a_runaway_script_is_stopped_while_the_rest_goes_on(client, engine, fault):
    count = 6 if engine == "rhai" else 40
    others = ["through another route", "through the broker"]
    client.publish(f"in/{engine}-{fault}", *[update(0)] * count, update(1))
    client.publish("in/plain", others[0])
    client.publish("out/direct", others[1])
    received = [client.receive() for _ in range(3)]
    assert sorted(each for each in received if each in others) == others
    assert [each["body"] for each in received if each not in others] == [update(1)["body"]]
    if (engine, fault) != ("lua", "greedy"):  # that is stopped so soon that its route may keep up
        assert received[-1] not in others
    assert client.stats(f"{engine}-{fault}")["deadLetters"] == count


def test_a_script_result_is_a_new_envelope(client):
    trigger = update(2, signal="i")
    client.publish("in/power", codec.encode(update(230, signal="v")), codec.encode(trigger))
    message = client.message()
    result, kind = codec.decode(message.payload)
    assert (message.topic, kind, result["body"]) == (
        "out/headrace/power",
        "structured",
        {"watts": 460, "cause": "amps"},
    )
    header = result["header"]
    assert (header["name"], header["version"]) == ("ScriptResult", "1.0")
    assert header["correlation_id"] == trigger["header"]["uuid"] != header["uuid"]
    assert (result["identity"]["component"], result["identity"]["instance"]) == (
        "telemetry-processor",
        "power",
    )
    assert "tags" not in result


def test_a_script_result_has_our_identity_on_every_target():
    simulated = Simulated(
        {"script": {"source": "body", "output": {"topic": "x", "name": "N"}}}, target="stream:a"
    )
    (output,) = simulated.send(21.5).take()
    assert output["payload"]["identity"]["instance"] == "r"
    assert (output["payload"]["header"]["name"], output["payload"]["body"]) == ("N", 21.5)


def test_inputs_fire_on_a_change_once_the_required_ones_are_there():
    simulated = Simulated({"script": POWER})
    assert simulated.send(update(230, signal="v"), update(1, signal="other")).bodies() == []
    assert simulated.send(update(2, signal="i"), update(2, signal="i")).bodies() == [
        {"watts": 460, "cause": "amps"}
    ]
    changes = [update(2.0, signal="i"), update(2.0, signal="i", quality="BAD"), update(100, signal="v")]
    assert [body["watts"] for body in simulated.send(*changes).bodies()] == [460, 460, 200]


def test_inputs_of_two_devices_never_meet():
    simulated = Simulated({"script": POWER})
    assert simulated.send(update(230, signal="v"), update(2, signal="i", device="pump-2")).bodies() == []


def test_an_observation_and_its_selector():
    inputs = {"b": {"topic": "in/#"}, "a": {"signalName": "Level", "component": "plc"}}
    simulated = Simulated(
        {"script": {"inputs": inputs, "source": "[trigger, inputs.keys()]"}}, dialect="edgecommons"
    )
    body = {
        "signal": {"name": "Level"},
        "samples": [{"value": 1, "sourceTs": "2026-01-01T00:00:00Z"}, {"value": 2}],
    }
    common = {"quality": "", "recvMs": START_MS, "topic": "in/r"}
    assert simulated.send(7, envelope("Update", body, component="plc")).bodies() == [
        [{"name": "b", "value": 7, "timestamp": None, **common}, ["b"]],
        [{"name": "a", "value": 1, "timestamp": "2026-01-01T00:00:00Z", **common}, ["a", "b"]],
    ]


def test_inputs_are_forgotten_once_idle():
    simulated = Simulated({"script": POWER}, keyIdle="1m").send(update(230, signal="v"))
    simulated.wait(120_000)
    assert simulated.send(update(2, signal="i")).bodies() == []


def test_inputs_survive_a_crash(start_server):
    server = start_server({"routes": [route("r", {"script": POWER})]})
    with Client(server.mqtt_port) as client:
        client.publish("in/r", update(LARGE_INTEGER, signal="v"))
        assert client.stats("r")["in"] == 1
    server.crash_and_restart()
    with Client(server.mqtt_port, "out/#") as client:
        client.publish("in/r", update(1, signal="i"))
        assert client.receive()["body"]["watts"] == LARGE_INTEGER


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_script_file_is_read_again_on_reload(tmp_path, encoding):
    scripted = route("r", {"script": {"file": "a.rhai"}})
    (tmp_path / "a.rhai").write_bytes('// één\r\n"é"'.encode(encoding))
    rig = RouteRig(scripted, folder=tmp_path)
    rig.send("in/r", 0)
    assert rig.results() == ["é"]
    (tmp_path / "a.rhai").write_text("2")
    rig.reload(scripted)
    rig.send("in/r", 0)
    assert rig.results() == [2]


def test_a_failed_run_is_a_dead_letter_that_names_the_line():
    (letter,) = Simulated({"script": "let a = 1;\nbody.x.y"}).send({}).take()
    assert letter["reason"] == "the script: line 2, column 8: () has no property `y`"


@pytest.mark.parametrize(
    ("script", "settings", "cause"),
    [
        ("1 +", {}, "cannot be loaded as Rhai: line 1, column 4"),
        ("inputs", {}, "no variable `inputs`"),
        ({"file": "absent.rhai"}, {}, "cannot read the script"),
        ({"file": "a", "source": "1"}, {}, "exactly one of"),
        ({"source": "1", "inputs": {"a": {"device": "d"}}}, {}, "an input needs"),
        ({"source": "1", "inputs": {"a": {"topic": "a/#/b"}}}, {}, "not a topic filter"),
        (
            {"source": "1", "inputs": {"a": {"topic": "t"}, "b": {"topic": "t", "required": True}}},
            {},
            "the same",
        ),
        ({"source": "1", "output": {"topic": "x"}}, {}, "publish.topic would override"),
        ({"source": "1", "output": {"topic": "in/r/x"}}, {"target": "local"}, "own filter"),
        ({"source": "1", "output": {"topic": "ecv1/d/c/state"}}, {"target": "local"}, "reserved class"),
        ({"source": "1", "output": {"topic": "x/+"}}, {"target": "local"}, "wildcard"),
    ],
)
def test_refused_at_start(script, settings, cause):
    with pytest.raises((ConfigError, ValueError), match=cause):
        Simulated({"script": script}, **settings)
