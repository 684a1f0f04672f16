import sys

import pytest

from headrace.core.settings import ConfigError
from tests.support.routes import LARGE_INTEGER, Client, RouteRig, Simulated, route, update

MODULE = """
import sys
import headrace

def total(message):
    message.state["total"] = message.state.get("total", 0) + message.body["samples"][0]["value"]
    message.body["samples"].clear()
    if message.state["total"] < 0:
        raise ValueError("below zero")
    unit, device = message.options["unit"], message.identity["device"]
    return {"total": message.state["total"], "unit": unit, "of": device}

def spread(message):
    for name, value in message.body.items():
        yield headrace.Output(value, f"out/{name}")

async def later(message):
    return 1

def odd(message):
    if message.body == "exit":
        sys.exit()
    return {"none": None, "set": {1}, "nan": float("nan")}[message.body]
"""
TOTAL = {"python": {"function": "stages:total", "options": {"unit": "m3"}}}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "stages.py").write_text(MODULE)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_state_is_kept_by_key_through_a_crash_and_other_routes_see_no_change(folder, start_server):
    routes = [route("r", TOTAL), route("copy", {"project": {"set": {}}}, subscribe=["in/r"])]
    server = start_server({"defaults": {"scriptsDir": str(folder)}, "routes": routes})
    with Client(server.mqtt_port, "out/copy") as client:
        client.publish("in/r", update(LARGE_INTEGER - 1), update(5, device="pump-2"))
        assert client.receive()["body"] == update(LARGE_INTEGER - 1)["body"]
    server.crash_and_restart()
    with Client(server.mqtt_port, "out/r") as client:
        client.publish("in/r", update(1))
        result = client.receive()["body"]
        while result["of"] != "pump-1" or result["total"] == LARGE_INTEGER - 1:  # queued before the crash
            result = client.receive()["body"]
        assert result == {"total": LARGE_INTEGER, "unit": "m3", "of": "pump-1"}


def test_a_failure_leaves_the_state_as_it_was(folder):
    _, letter, last = Simulated(TOTAL).send(update(2), update(-9), update(3)).take()
    assert letter["reason"] == "ValueError: below zero"
    assert last["payload"]["body"]["total"] == 5


def test_a_generator_gives_several_results_on_topics_of_their_own(folder):
    outputs = Simulated({"python": "stages:spread"}, target="local").send({"a": 1, "b": [2]}).take()
    assert [(output["topic"], output["payload"]) for output in outputs] == [("out/a", 1), ("out/b", [2])]


def test_results_that_cannot_go_on(folder):
    outputs = Simulated({"python": "stages:odd"}).send("none", "set", "nan", "exit").take()
    assert [output["reason"].split(",")[0] for output in outputs] == [
        "the result holds a set",
        "the result holds nan",
        "the stage called sys.exit",
    ]


def test_a_stage_imports_the_files_beside_it(folder, monkeypatch):
    monkeypatch.setattr(sys, "path", [each for each in sys.path if each not in ("", ".")])
    (folder / "gauge_table.py").write_text("FACTOR = 4")
    (folder / "gauge.py").write_text("import gauge_table\ndef f(m): return m.body * gauge_table.FACTOR")
    assert Simulated({"python": "gauge:f"}).send(2).bodies() == [8]


def test_a_slow_stage_has_one_share_of_a_turn_however_many_reads_feed_it(monkeypatch):
    rig = RouteRig(route("r", {"python": "builtins:callable"}))
    stage = rig.processor.routes["r"].plan.pipeline.contexts[0]
    now_ms = rig.clock.monotonic_ms
    monkeypatch.setattr(rig.clock, "monotonic_ms", lambda: now_ms() + stage.entered)  # each call takes 1 ms
    for number in range(100):
        rig.send("in/r", number)
        rig.gate.after_read(1 << 20)
    assert stage.entered == 21
    rig.turn(100)
    assert len(rig.results()) == 100


def test_an_installed_module_is_imported():
    assert Simulated({"python": "builtins:callable"}).send(1).bodies() == [False]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("stages", "module:function"),
        ("absent:f", "No module"),
        ("stages:f", "no attribute"),
        ("stages:sys", "not a"),
        ("stages:later", "is async"),
    ],
)
def test_refused_at_start(folder, name, cause):
    with pytest.raises((ConfigError, ValueError), match=cause):
        Simulated({"python": name})
