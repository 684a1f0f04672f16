"""`headrace replay` against a real server."""

import json
import socket

import paho.mqtt.client
import pytest

from tests.support.main_job import example_config, finish, history, start_replay
from tests.support.server import run_headrace, wait_until

START = 1_710_403_200


@pytest.fixture(scope="module")
def server(start_module_server):
    return start_module_server(example_config())


def recording(path, values, step_s=1):
    path.write_text(
        "time,flow\n" + "".join(f"{START + n * step_s},{value}\n" for n, value in enumerate(values))
    )
    return path


def flows(server, device):
    return [value for _, value in history(server, device).get("flow", [])]


def test_it_publishes_signal_updates(server, tmp_path):
    (tmp_path / "data.csv").write_text("Zeit;Flow (l/s) #1\n14.03.2024 08:00;1,5\n")
    heard, subscribed = [], []
    client = paho.mqtt.client.Client(paho.mqtt.client.CallbackAPIVersion.VERSION2)
    client.on_message = lambda _client, _data, message: heard.append(message)
    client.on_subscribe = lambda *_: subscribed.append(True)
    client.connect("127.0.0.1", server.mqtt_port)
    client.subscribe("ecv1/shape/#")
    wait_until(lambda: client.loop(0.05) == 0 and subscribed)
    assert "1 readings confirmed" in finish(start_replay(server, tmp_path / "data.csv", "shape"))
    wait_until(lambda: client.loop(0.05) == 0 and heard)
    client.disconnect()
    assert heard[0].topic == "ecv1/shape/replay/main/data/Flow (l_s) _1"
    body = json.loads(heard[0].payload)["body"]
    assert body["signal"]["id"] == "Flow (l/s) #1"
    assert body["samples"] == [{"value": 1.5, "quality": "GOOD", "sourceTs": "2024-03-14T08:00:00Z"}]


def test_it_keeps_the_recorded_pace_and_a_rerun_after_a_kill_goes_on(server, tmp_path):
    path = recording(tmp_path / "slow.csv", [1, 2, 3], step_s=3600)
    paced = start_replay(server, path, "paced", "--speed", "2")
    try:
        assert wait_until(lambda: flows(server, "paced")) == [1]
        assert paced.poll() is None
    finally:
        paced.kill()
        paced.communicate()
    finish(start_replay(server, path, "paced", "--speed", "72000"))
    wait_until(lambda: 3 in flows(server, "paced"))
    assert flows(server, "paced") == [1, 2, 3]


def test_a_fault_at_the_end_of_a_file_stops_it_before_it_sends(server, tmp_path):
    path = recording(tmp_path / "bad.csv", range(1000))
    path.write_text(path.read_text() + "2024-13-45,1\n")
    result = run_headrace("replay", path, "--device", "bad", "--mqtt", f"127.0.0.1:{server.mqtt_port}")
    assert result.returncode == 1 and "bad.csv: line 1002" in result.stderr
    assert history(server, "bad") == {}


@pytest.mark.parametrize(
    ("device", "cause"), [("pump", "start `headrace serve`"), ("a/b", "level of a topic")]
)
def test_a_failure_names_its_cause(tmp_path, device, cause):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        result = run_headrace(
            "replay", recording(tmp_path / "a.csv", [1]), "--device", device, "--mqtt", address
        )
    assert result.returncode == 1 and cause in result.stderr and "Traceback" not in result.stderr


def test_a_dry_run_shows_the_first_rows(tmp_path):
    result = run_headrace("replay", recording(tmp_path / "a.csv", [1.5]), "--device", "pump", "--dry-run")
    assert (result.returncode, result.stdout) == (0, "2024-03-14T08:00:00Z flow=1.5\n")
