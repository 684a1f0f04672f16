"""SIGKILL at random moments under load, while the publishers resend what was unconfirmed."""

import os
import random
import time

import duckdb
import httpx
import pytest

from tests.support.main_job import example_config, finish, history, start_replay
from tests.support.postgres import new_database
from tests.support.server import wait_until

START_S = 1_710_403_200
PER_WINDOW = 6
SIGNALS = ("flow", "level")
DEVICES = ("north", "south")
KILLS = int(os.environ.get("CRASH_KILLS", 10))
SEED = int(os.environ.get("CRASH_SEED", 1))
UPTIME_MAX_S = 1.2
ROWS_PER_SECOND = 600
ROWS = PER_WINDOW * 200 * KILLS


def value_of(row):
    """A window's sum shows just which readings it holds, and how often."""
    return 10 ** (row % PER_WINDOW) + 10**PER_WINDOW * row


@pytest.mark.parametrize("store", ["embedded", "postgres"])
def test_every_reading_is_once_in_history_in_one_window_and_in_one_readable_file(
    start_server, tmp_path, store
):
    chance = random.Random(SEED)
    step_s = 60 // PER_WINDOW
    lines = [f"{START_S + row * step_s},{value_of(row)},{value_of(row)}\n" for row in range(ROWS)]
    config = example_config()
    config["routes"][1]["pipeline"][0]["aggregate"]["fn"].append("sum")
    config["streams"][0]["sink"]["maxFileBytes"] = 8000  # so that kills also meet files being closed
    config["streams"][0]["batch"] = {"maxLatencyMs": 20}
    config["twins"] = {"history": {"instancesPerPage": ROWS}}
    if store == "postgres":
        config["postgres"] = new_database()
    server = start_server(config)
    archive = server.data / "archive"
    path = tmp_path / "readings.csv"
    path.write_text(f"time,{','.join(SIGNALS)}\n{''.join(lines)}")

    # One publisher keeps a pace, and so outlasts most kills. The other floods.
    replays = [start_replay(server, path, DEVICES[0], "--speed", str(step_s * ROWS_PER_SECOND))]
    replays.append(start_replay(server, path, DEVICES[1]))
    try:
        # A replay gives up if its very first connection fails, so no kill may come before that.
        wait_until(lambda: all(history(server, device) for device in DEVICES), 60, "both publishers")
        wait_until(lambda: list(archive.glob("*.parquet")), 60, "the first file")
        seen = {}
        for _ in range(KILLS):
            time.sleep(chance.uniform(0, UPTIME_MAX_S))
            server.kill()
            for file in archive.glob("*.parquet"):
                content = file.read_bytes()
                assert seen.setdefault(file, content) == content and content.endswith(b"PAR1")
            server.start()
        outputs = [finish(replay) for replay in replays]
    finally:
        for replay in replays:
            replay.kill()
    assert sum(output.count("Reconnecting") for output in outputs) >= 2, "the kills met no load"

    expected = [(START_S + row * step_s, value_of(row)) for row in range(ROWS)]
    for device in DEVICES:
        wait_until(lambda: history(server, device)[SIGNALS[-1]][-1] == expected[-1], 60)  # noqa: B023
        assert history(server, device) == dict.fromkeys(SIGNALS, expected)

    httpx.post(f"{server.url}/api/v1/routes/per-minute/flush").raise_for_status()
    server.stop()
    assert all(file.read_bytes() == content for file, content in seen.items())
    assert {file.suffix for file in archive.iterdir()} == {".parquet"}
    query = "SELECT device, signalId, windowStartMs, aggCount, aggSum FROM read_parquet(?) ORDER BY ALL"
    assert duckdb.execute(query, [str(archive / "*.parquet")]).fetchall() == [
        (
            device,
            signal,
            1000 * (START_S + row * step_s),
            PER_WINDOW,
            sum(map(value_of, range(row, row + PER_WINDOW))),
        )
        for device in DEVICES
        for signal in SIGNALS
        for row in range(0, ROWS, PER_WINDOW)
    ]
