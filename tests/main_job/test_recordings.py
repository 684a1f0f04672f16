"""Real recordings through the example config, compared with what is worked out here from the files."""

import csv
import json
import math
import threading
from collections import defaultdict
from datetime import datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import duckdb
import httpx
import pytest

from tests.support.main_job import example_config, finish, history, start_replay
from tests.support.server import shared, wait_until

DEVICES = ("north", "south")


class Subscriber(BaseHTTPRequestHandler):
    def do_POST(self):
        for entity in json.loads(self.rfile.read(int(self.headers["Content-Length"])))["data"]:
            self.server.latest[entity["id"].rpartition(":")[2]] = entity
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def subscriber():
    with HTTPServer(("127.0.0.1", 0), Subscriber) as listener:
        listener.latest = {}
        threading.Thread(target=listener.serve_forever, args=[0.05], daemon=True).start()
        yield listener
        listener.shutdown()


def read_file(path):
    """For each signal, (Unix seconds, value) in the order of the file."""
    with path.open() as file:
        header, *rows = csv.reader(file)
    readings = defaultdict(list)
    for row in rows:
        time, *cells = row[-len(header) :]
        for signal, cell in zip(header[1:], cells, strict=True):
            readings[signal].append((datetime.fromisoformat(time + "Z").timestamp(), float(cell)))
    return readings


def windows_of(readings):
    """A reading whose minute has been passed belongs to a second, late window of that minute."""
    windows = defaultdict(list)
    for signal, samples in readings.items():
        newest_minute = 0
        for time, value in samples:
            minute = int(time // 60)
            windows[signal, minute * 60_000, minute < newest_minute].append(value)
            newest_minute = max(newest_minute, minute)
    return windows


@pytest.mark.parametrize(
    ("name", "reading_count", "repeated_times"),
    [("machine_temperature_system_failure.csv", 22_695, 12), ("datatraining.txt", 6 * 8143, 0)],
)
def test_history_windows_and_subscriber_agree_with_the_file(
    start_server, subscriber, name, reading_count, repeated_times
):
    path = shared(f"data/telemetry/{name}")
    readings = read_file(path)
    assert sum(map(len, readings.values())) == reading_count
    assert sum(len(samples) - len(dict(samples)) for samples in readings.values()) == repeated_times
    server = start_server(example_config())
    endpoint = {"uri": f"http://127.0.0.1:{subscriber.server_port}/"}
    subscription = {
        "type": "Subscription",
        "entities": [{"type": "Pump"}],
        "notification": {"endpoint": endpoint},
    }
    httpx.post(f"{server.url}/ngsi-ld/v1/subscriptions", json=subscription).raise_for_status()

    for replay in [start_replay(server, path, device) for device in DEVICES]:
        assert f"{reading_count:,} readings confirmed" in finish(replay)

    last = {signal: samples[-1][1] for signal, samples in readings.items()}

    def heard(device):
        entity = subscriber.latest.get(device, {})
        return {signal: entity.get(signal, {}).get("value") for signal in last}

    wait_until(
        lambda: all(heard(device) == last for device in DEVICES), 120, "the last values to be notified"
    )
    by_time = {signal: sorted(samples, key=lambda pair: pair[0]) for signal, samples in readings.items()}
    for device in DEVICES:
        assert history(server, device) == by_time

    httpx.post(f"{server.url}/api/v1/routes/per-minute/flush").raise_for_status()
    server.stop()
    query = """SELECT signalId, windowStartMs, windowLate, windowEndMs, aggAvg, aggMax, aggCount
               FROM read_parquet(?) WHERE device = ?"""
    expected = windows_of(readings)
    for device in DEVICES:
        found = duckdb.execute(query, [str(server.data / "archive" / "*.parquet"), device]).fetchall()
        assert sorted(row[:3] for row in found) == sorted(expected)
        for signal, start_ms, late, end_ms, average, most, count in found:
            values = expected[signal, start_ms, late]
            assert (end_ms, most, count) == (start_ms + 60_000, max(values), len(values))
            assert math.isclose(average, math.fsum(values) / len(values), rel_tol=1e-12)
