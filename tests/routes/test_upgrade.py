"""Windows, state and dead letters that format 1 stored go on as if nothing had changed.

That release wrote the sample, with `python -m tests.routes.test_upgrade`.
"""

import gzip
import tempfile
from pathlib import Path

import httpx
import pytest

from tests.support.routes import START_MS, Client, route, update
from tests.support.server import ServerProcess, run_headrace

SAMPLE = Path(__file__).with_name("format-1.backup.gz")
AGES = "36500d"
WINDOW = {"window": AGES, "fn": ["avg", "count"]}
INPUTS = {"v": {"signalId": "volts", "required": True}, "i": {"signalId": "amps", "required": True}}


def config(mended):
    broken = {} if mended else {"publish": {"topic": "out/{body.absent}"}}
    return {
        "flushOnStop": False,
        "routes": [
            route("default", {"aggregate": WINDOW}),
            route("arrival", {"aggregate": {**WINDOW, "time": "arrival"}}),
            route("power", {"script": {"inputs": INPUTS, "source": "inputs.v.value * inputs.i.value"}}),
            route("band", {"deadband": {"absolute": 1}}),
            route(
                "repeats",
                {"dedupe": {"by": "body.n", "window": AGES}},
                {"script": "body" if mended else "throw 1"},
            ),
            route(
                "closed", {"aggregate": {"window": "60s", "time": "event", "fn": ["max", "count"]}}, **broken
            ),
        ],
    }


def fill(client):
    for route_id in ("default", "arrival"):
        client.publish(f"in/{route_id}", update(10, 10, 10))
    client.publish("in/power", update(230, signal="volts"))
    client.publish("in/band", {"t": 20})
    client.publish("in/repeats", {"n": 1})
    client.publish("in/closed", update(10, 20, 60, at_ms=START_MS))
    client.command("flush", route="closed")


@pytest.mark.embedded_store
def test_format_1_state_and_letters_go_on(tmp_path):
    (tmp_path / "backup").write_bytes(gzip.decompress(SAMPLE.read_bytes()))
    server = ServerProcess(tmp_path / "server", config(True))
    run_headrace("restore", tmp_path / "backup", "--data", server.data).check_returncode()
    with server, Client(server.mqtt_port, "out/#") as client:
        for route_id in ("default", "arrival"):
            client.publish(f"in/{route_id}", update(40))
            client.command("flush", route=route_id)
            assert client.receive()["body"]["agg"] == {"avg": 17.5, "count": 4}
        client.publish("in/band", {"t": 20.5})
        client.publish("in/power", update(2, signal="amps"))
        assert client.receive()["body"] == 460
        for route_id in ("repeats", "closed"):
            httpx.post(f"{server.url}/api/v1/queues/headrace.route.{route_id}.dead-letter/redrive")
        assert client.receive() == {"n": 1}
        assert client.receive()["body"]["agg"] == {"max": 60, "count": 3}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, ServerProcess(scratch, config(False)) as running:
        with Client(running.mqtt_port) as connected:
            fill(connected)
        running.kill()
        run_headrace("backup", Path(scratch, "backup"), "--data", running.data).check_returncode()
        SAMPLE.write_bytes(gzip.compress(Path(scratch, "backup").read_bytes(), mtime=0))
