"""Which folder a row lands in, and a whole archive as pandas, pyarrow and DuckDB see it."""

import os
import signal
from datetime import date, timedelta
from pathlib import Path

import duckdb
import pandas
import pyarrow.dataset
import pytest

from tests.support.server import wait_until
from tests.support.sinks import append, config, files, longs, publish, read, update

BY_DAY = {"type": "file", "dir": "archive", "partitionBy": "day={yyyy-MM-dd}"}
DECLARED = {
    "explode": "body.samples",
    "columns": [{"name": "n", "path": "body.samples[].value", "type": "long"}],
}
LAYOUTS = {"rows": {}, "avro": {"format": "avro"}, "raw": {"mode": "raw"}, "declared": {"rows": DECLARED}}
KILLER = """
import os, signal, sys

def audit(event, arguments):
    global seen
    if event == os.environ["KILL_AT"] and str(arguments[0]).endswith(".inprogress"):
        seen += 1
        if seen == 25:
            os.kill(os.getpid(), signal.SIGKILL)

seen = 0
sys.addaudithook(audit)
"""


def day(number):
    return date(2015, 1, 1) + timedelta(number)


def on_days(*numbers):
    """One message, whose samples each hold the number of their day."""
    message = update()
    message["body"]["samples"] = [{"value": n, "sourceTs": f"{day(n)}T23:59:59Z"} for n in numbers]
    return message


def by_folder(archive, column):
    found = {}
    for path in files(archive, "*[0-9].*"):
        found.setdefault(path.parent.name, []).extend(row[column] for row in read(path))
    return found


@pytest.fixture(scope="module")
def archives(start_module_server):
    streams = [
        {"name": name, "source": "log", "sink": BY_DAY | sink | {"dir": name}}
        for name, sink in LAYOUTS.items()
    ]
    streams.append(
        {"name": "flat", "source": "log", "sink": {"type": "file", "dir": "flat", "maxFileBytes": 1}}
    )
    streams[-1]["batch"] = {"maxRecords": 1}
    server = start_module_server({"streams": streams})
    window = update(7, sourceTs="2015-01-04T00:00:00Z")
    window["body"] |= {"agg": {"avg": 7}, "revision": "r1"}
    window["body"]["window"] = {"startMs": 1420243200000, "endMs": 1420329600000, "count": 2, "excluded": 1}
    east = update(8, sourceTs="2015-01-02T00:30:00+01:00", quality=0)
    append(server, "log", {"temperature": 21.5}, on_days(0, 1), window, east)
    server.stop()
    return server.data


@pytest.mark.parametrize(("layout", "column"), [("rows", "valueLong"), ("avro", "value"), ("declared", "n")])
def test_each_sample_goes_to_its_own_day_and_a_window_to_that_of_its_start(archives, layout, column):
    found = {name: cells for name, cells in by_folder(archives / layout, column).items() if cells != [None]}
    assert found == {"day=2015-01-01": [0, 8], "day=2015-01-02": [1], "day=2015-01-03": [7]}


def test_a_raw_message_goes_to_the_day_of_its_first_sample_or_else_of_its_arrival(archives):
    found = by_folder(archives / "raw", "offset")
    assert (found.pop("day=2015-01-01"), found.pop("day=2015-01-03")) == ([1, 3], [2])
    [(today, offsets)] = found.items()
    assert offsets == [0] and today > "day=2024"


@pytest.mark.parametrize("folder", ["flat", "rows"])
@pytest.mark.parametrize(
    "reader",
    [
        pandas.read_parquet,
        lambda folder: pyarrow.dataset.dataset(folder, partitioning="hive").to_table().to_pandas(),
        lambda folder: duckdb.connect().execute("FROM read_parquet(?)", [f"{folder}/**/*.parquet"]).df(),
    ],
    ids=["pandas", "pyarrow", "duckdb"],
)
def test_a_folder_reads_as_one_table(archives, folder, reader):
    assert min((archives / "flat").iterdir()).stem.endswith("_unmapped")
    table = reader(archives / folder).sort_values(["offset", "valueLong"])
    assert list(table.valueType) == ["unmapped", "long", "long", "long", "long"]
    assert list(table.valueLong.dropna()) == [0, 1, 7, 8]
    assert list(table.payload.dropna()) == ['{"temperature": 21.5}']


def test_rows_say_their_quality_their_controller_and_what_a_window_left_out(archives):
    table = pandas.read_parquet(archives / "flat").sort_values("offset")[1:]
    assert list(table.quality) == ["GOOD", "GOOD", "GOOD", "BAD"] and list(table.qualityRaw.dropna()) == ["0"]
    assert set(table.instance) == {"kep1"}
    assert (list(table.windowExcluded.dropna()), list(table.revision.dropna())) == ([1], ["r1"])


def test_few_files_are_open_however_many_days_there_are(start_server):
    server = start_server(config(BY_DAY))
    archive = server.data / "archive"
    publish(server, on_days(*range(60)))
    wait_until(lambda: len(list(archive.rglob("*.inprogress"))) == 60)
    held = [os.path.realpath(link) for link in Path(f"/proc/{server.process.pid}/fd").iterdir()]
    assert 0 < sum(name.endswith(".inprogress") for name in held) <= 16
    publish(server, on_days(*range(60)))
    server.stop()
    assert by_folder(archive, "valueLong") == {f"day={day(n)}": [n, n] for n in range(60)}


@pytest.mark.parametrize("step", ["open", "os.rename"])
def test_a_kill_among_many_folders_neither_repeats_nor_skips(start_server, tmp_path, step):
    (tmp_path / "sitecustomize.py").write_text(KILLER)
    settings = config(BY_DAY | {"maxFileBytes": 1}, batch={"maxRecords": 2, "maxLatencyMs": 60_000})
    server = start_server(settings, env={"PYTHONPATH": str(tmp_path), "KILL_AT": step})
    archive = server.data / "archive"
    publish(server, on_days(*range(20)), on_days(*range(20, 40)))
    assert server.process.wait(30) == -signal.SIGKILL
    collected = longs(archive)
    for path in files(archive):
        path.unlink()
    server.env["KILL_AT"] = ""
    server.start().stop()
    assert sorted(collected + longs(archive)) == list(range(40))
    assert not list(archive.rglob("*.inprogress"))
