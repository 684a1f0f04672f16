"""The example config, and what a server made of the readings that it was sent."""

import re
import subprocess
from datetime import datetime
from pathlib import Path

import duckdb
import httpx
import yaml

from tests.support.server import HEADRACE, clean_environment

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "headrace.yaml"
SINKS_PAGE = EXAMPLE.parents[1] / "docs" / "sinks.md"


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


def whole_windows(server, columns):
    """The archive's rows, through the view that the manual gives."""
    [view] = re.findall(r"```sql\n(CREATE VIEW windows .*?)```", SINKS_PAGE.read_text(), re.DOTALL)
    with duckdb.connect() as database:
        database.execute(view.replace("headrace-data", str(server.data)))
        return database.execute(f"SELECT {columns} FROM windows ORDER BY ALL").fetchall()
