"""The longest loop turn, and what held it."""

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.routes import Client, route
from tests.support.server import wait_until

STAGES = """
import gc, time

def block(message):
    time.sleep(message.body)
    return message.body

def load(message):
    import slow_library
    return 1

def collect(message):
    def slowly(phase, info):
        if phase == "start":
            time.sleep(0.3)

    gc.callbacks.append(slowly)
    gc.collect(0)
    gc.callbacks.remove(slowly)
    return 1
"""


@pytest.fixture(scope="module")
def server(start_module_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scripts")
    (folder / "stages.py").write_text(STAGES)
    (folder / "slow_library.py").write_text("import time\ntime.sleep(0.3)")
    routes = [route(name, {"python": f"stages:{name}"}) for name in ("block", "load", "collect")]
    return start_module_server({"defaults": {"scriptsDir": str(folder)}, "routes": routes})


def run_stage(server, name, *bodies):
    with Client(server.mqtt_port, f"out/{name}") as client:
        for body in bodies:
            client.publish(f"in/{name}", body)
            client.receive()


def by_cause(server, name):
    families = text_string_to_metric_families(httpx.get(f"{server.url}/metrics").text)
    samples = [each for family in families for each in family.samples if each.name == f"headrace_{name}"]
    return {each.labels["cause"]: each.value for each in samples}


def longest_s(server, cause):
    return by_cause(server, "loop_turn_longest_seconds").get(cause, 0)


def test_a_stage_that_blocks_is_measured_named_and_logged_once(server):
    run_stage(server, "block", 1.1, 1.1, 0.1)
    wait_until(lambda: by_cause(server, "loop_long_turns_total").get("script", 0) >= 2)
    assert longest_s(server, "script") >= 1
    [node] = httpx.get(f"{server.url}/api/v1/nodes").json()["items"]
    turn = node["longestTurn"]
    assert turn["milliseconds"] >= 1000
    assert (turn["cause"], turn["place"]) == ("script", "headrace_stage_stages.block, line 5")
    [warning] = [line for line in server.log().splitlines() if "the event loop was held" in line]
    assert "WARNING" in warning
    assert "by: script (headrace_stage_stages.block, line 5)" in warning or "by: busy machine" in warning


@pytest.mark.parametrize(("stage", "cause"), [("load", "import"), ("collect", "garbage collection")])
def test_housekeeping_is_named_rather_than_the_work_that_set_it_off(server, stage, cause):
    run_stage(server, stage, 1)
    wait_until(lambda: longest_s(server, cause) >= 0.2)
