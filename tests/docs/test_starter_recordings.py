"""The README's and the tutorial's commands, on the starter config and real recordings."""

import csv
import io
import math

import duckdb
import pytest

from tests.support.server import run_headrace, shared, wait_until

RECORDINGS = {
    "machine": ("machine_temperature_system_failure.csv", "value"),
    "office": ("datatraining.txt", "Occupancy"),
}


def test_twin_history_and_archive_agree_with_the_files(start_server, tmp_path):
    paths = {device: shared(f"data/telemetry/{name}") for device, (name, _) in RECORDINGS.items()}
    run_headrace("init", cwd=tmp_path).check_returncode()
    server = start_server((tmp_path / "headrace.yaml").read_text())
    env = {f"HEADRACE_{wire.upper()}": f"127.0.0.1:{port}" for wire, port in server.ports.items()}

    def headrace(*arguments):
        result = run_headrace(*arguments, env=env, timeout=600)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def by_day(entity, signal):
        text = headrace("twins", "history", entity, "-a", signal, "--bucket", "1d", "--fn", "sum,count")
        rows = list(csv.DictReader(io.StringIO(text)))
        return sum(int(row["count"]) for row in rows), math.fsum(float(row["sum"]) for row in rows)

    expected = {}
    for device, (_, signal) in RECORDINGS.items():
        cells = [row[-1] for row in csv.reader(paths[device].read_text().splitlines()[1:])]
        expected[device] = len(cells), pytest.approx(math.fsum(map(float, cells)))
        headrace("replay", paths[device], "--device", device)
        entity = f"urn:ngsi-ld:Device:{device}"
        wait_until(lambda: by_day(entity, signal) == expected[device], 120)  # noqa: B023
        [line] = [
            each for each in headrace("twins", "show", entity).splitlines() if each.startswith(f"{signal} ")
        ]
        assert (float(line.split()[1]), "GOOD" in line) == (float(cells[-1]), True)

    headrace("routes", "flush", "per-minute")
    server.stop()
    query = (
        "SELECT sum(aggCount), sum(aggAvg * aggCount) FROM read_parquet(?) WHERE device = ? AND signalId = ?"
    )
    for device, (_, signal) in RECORDINGS.items():
        files = str(server.data / "archive" / "*.parquet")
        assert duckdb.execute(query, [files, device, signal]).fetchall() == [expected[device]]
