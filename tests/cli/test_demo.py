"""The demo starts with no set-up, and the commands that it prints work."""

import json
import re
import shutil
import signal
import subprocess
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import pytest

from tests.support.server import HEADRACE, WIRES, clean_environment, wait_until


@pytest.mark.skipif(shutil.which("curl") is None, reason="curl is absent")
def test_its_commands_show_the_simulated_plant_and_it_leaves_nothing_behind(tmp_path):
    listeners = [word for wire in WIRES for word in (f"--{wire}", "127.0.0.1:0")]
    elsewhere = {
        "HEADRACE_POSTGRES": "postgresql://127.0.0.1:1/plant",
        "HEADRACE_MQTT_NAMESPACE": "plant",
    }
    environment = clean_environment() | elsewhere | {"no_proxy": "127.0.0.1"}
    output = tmp_path / "output"
    with output.open("w") as log:
        demo = subprocess.Popen(
            [*HEADRACE, "demo", *listeners], cwd=tmp_path, env=environment, stdout=log, stderr=log
        )

    def run(command):
        return subprocess.run(command, shell=True, env=environment, capture_output=True, text=True).stdout

    try:
        wait_until(lambda: "Ctrl-C" in output.read_text() or demo.poll() is not None, 60)
        guide = output.read_text()
        assert "SIMULATED" in guide, guide
        twins, history, archive, alarms = re.findall(r"(?m)^  # .*\n  (.*)$", guide)
        assert [set(pump) >= {"flow", "running", "location"} for pump in json.loads(run(twins))] == [True] * 3
        assert len(json.loads(run(history))["level"]["values"]) == 10
        set_points = json.loads(run(history.replace("attrs=level&lastN=10", "attrs=setPoint")))["setPoint"][
            "values"
        ]
        times = [datetime.fromisoformat(time).timestamp() for _, time in set_points]
        assert {later - earlier for earlier, later in pairwise(times)} == {1, 121}  # an outage
        assert {value for value, _ in set_points} <= {3.0, 3.2, 2.9}
        assert len({value for value, _ in set_points}) > 1
        wait_until(lambda: "pump-1" in run(archive), what="the first file")
        [alarm] = json.loads(run(f"{alarms} --json"))
        assert (alarm["name"], alarm["twin"]) == ("too-hot", "urn:ngsi-ld:SimulatedPump:pump-2")
        demo.send_signal(signal.SIGINT)
        assert demo.wait(60) == 0
    finally:
        demo.kill()
    assert "Traceback" not in output.read_text()
    assert not Path(re.search(r"Data +(.*)", guide)[1]).exists()
    assert list(tmp_path.iterdir()) == [output]
