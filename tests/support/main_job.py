"""The example config, and what a server made of the readings that it was sent."""

import subprocess
from datetime import datetime
from pathlib import Path

import httpx
import yaml

from tests.support.server import HEADRACE, clean_environment

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "headrace.yaml"


def example_config():
    return yaml.safe_load(EXAMPLE.read_text())


def start_replay(server, path, device, *flags):
    command = [*HEADRACE, "replay", str(path), "--device", device, "--mqtt", f"127.0.0.1:{server.mqtt_port}"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen([*command, *flags], env=clean_environment(), text=True, **pipes)


def finish(replay):
    """Returns what it printed."""
    try:
        output, _ = replay.communicate(timeout=150)
    finally:
        replay.kill()
    assert replay.returncode == 0, output
    return output


def history(server, device):
    """For each signal, (Unix seconds, value) in the order of time."""
    url = f"{server.url}/ngsi-ld/v1/temporal/entities/urn:ngsi-ld:Pump:{device}"
    answer = httpx.get(url, params={"format": "temporalValues"}, timeout=60)
    if answer.status_code == 404:
        return {}
    assert answer.status_code == 200, answer.text[:500]
    return {
        signal: [(datetime.fromisoformat(at).timestamp(), value) for value, at in attribute["values"]]
        for signal, attribute in answer.json().items()
        if isinstance(attribute, dict)
    }
