"""The file sink's layouts, formats and rolling, read back with DuckDB and fastavro."""

import json
import re
from datetime import UTC, datetime

import duckdb
import fastavro
import pytest

from headrace.routes.edgecommons.protobuf import codec
from tests.support.server import run_headrace, wait_until
from tests.support.sinks import (
    EXACT,
    TOPIC,
    append,
    as_bytes,
    config,
    dead_letters,
    files,
    longs,
    publish,
    read,
    rows,
    update,
)  # fmt: skip

FILE = {"type": "file", "dir": "archive"}
ONE_PER_FILE = {"batch": {"maxRecords": 1}}
VALUES = [20.0, EXACT, True, "open", None, [1, {"a": 2}], 2**64 - 1]
VALUE_TYPES = ["double", "long", "boolean", "string", "null", "string", "string"]
CELLS = [20.0, EXACT, True, "open", None, '[1,{"a":2}]', str(2**64 - 1)]
COLUMNS = [
    {"name": "device", "path": "identity.device"},
    {"name": "id", "path": "body.signal.id", "type": "json"},
    {"name": "whole", "path": "body.samples[].value", "type": "long"},
    {"name": "real", "path": "body.samples[].value", "type": "double"},
    {"name": "flag", "path": "body.samples[].value", "type": "bool"},
    {"name": "text", "path": "body.samples[].value"},
    {"name": "camel", "path": "body.samples[].sourceTs"},
    {"name": "snake", "path": "body.samples[].source_ts"},
    {"name": "absent", "path": "body.nothing"},
]
LAYOUTS = {
    "full": {},
    "original": {"extraColumns": False},
    "raw": {"mode": "raw"},
    "declared": {"rows": {"columns": COLUMNS, "explode": "body.samples"}},
}
COMPRESSIONS = {"none": "null", "snappy": "snappy", "zstd": "zstandard", "gzip": "deflate"}
PAYLOADS = [
    as_bytes(update(*VALUES)),
    codec.encode(update(EXACT, qualityRaw=192)),
    as_bytes(update()),
    b'{"temperature": 21.5}',
    b"\xff\x00 no JSON",
]
FORMATS = pytest.mark.parametrize("format", ["parquet", "avro"])


@pytest.fixture(scope="module")
def archives(start_module_server):
    """The same records through a sink of every layout and compression, closed by a clean stop."""
    sinks = LAYOUTS | {name: {"compression": name} for name in COMPRESSIONS}
    streams = [
        {
            "name": f"{name}-{format}",
            "source": "log",
            "sink": FILE | sink | {"dir": f"{name}-{format}", "format": format},
        }
        for name, sink in sinks.items()
        for format in ("parquet", "avro")
    ]
    server = start_module_server({"streams": streams})
    append(server, "log", *PAYLOADS)
    server.stop()
    assert not list(server.data.rglob("*.inprogress"))
    return server.data


def samples(folder):
    return rows(folder, "*[0-9].*")


def test_parquet_rows_keep_each_value_in_the_column_of_its_type(archives):
    found = samples(archives / "original-parquet")
    typed = [(row["valueDouble"], row["valueLong"], row["valueBool"], row["valueString"]) for row in found]
    assert [[cell for cell in cells if cell is not None] for cells in typed] == [
        [] if cell is None else [cell] for cell in [*CELLS, EXACT]
    ]
    assert [row["valueType"] for row in found] == [*VALUE_TYPES, "long"]
    assert list(found[-1].items()) == [
        ("tags", '{"site":"north"}'), ("signalId", "flow"), ("signalName", "Flow"), ("adapter", "opcua"),
        ("instance", "kep1"), ("valueDouble", None), ("valueLong", EXACT), ("valueBool", None),
        ("valueString", None), ("valueType", "long"), ("quality", "GOOD"), ("qualityRaw", None),
        ("sourceTs", "2024-03-14T08:00:00Z"), ("serverTs", None), ("tsMs", found[-1]["tsMs"]), ("offset", 1),
    ]  # fmt: skip


def test_avro_rows_have_one_union_for_the_value(archives):
    found = samples(archives / "original-avro")
    assert [(type(row["value"]), row["value"]) for row in found] == [(type(c), c) for c in [*CELLS, EXACT]]
    assert (found[-1]["qualityRaw"], found[-1]["serverTs"]) == ("", "")
    with files(archives / "original-avro", "*[0-9].*")[0].open("rb") as file:
        assert fastavro.reader(file).writer_schema["name"] == "edgestreamlog.SignalSample"


@FORMATS
def test_what_has_no_samples_goes_whole_into_an_unmapped_file(archives, format):
    found = rows(archives / f"full-{format}", "*_unmapped.*")
    assert [(row["offset"], row["payload"], row["payloadBytes"]) for row in found] == [
        (3, PAYLOADS[3].decode(), None),
        (4, "", PAYLOADS[4]),
    ]


@FORMATS
def test_raw_rows_give_back_every_byte(archives, format):
    found = rows(archives / f"raw-{format}")
    assert [row["payloadBytes"] or row["payload"].encode() for row in found] == PAYLOADS
    assert json.loads(found[1]["payload"])["body"]["samples"][0]["value"] == EXACT


@FORMATS
def test_declared_columns_are_null_where_the_type_differs(archives, format):
    found = rows(archives / f"declared-{format}")
    assert [row["whole"] for row in found] == [20, EXACT, None, None, None, None, None, EXACT, None]
    assert [row["flag"] for row in found[:4]] == [None, None, True, None]
    assert [row["text"] for row in found[:5]] == ["20.0", str(EXACT), "true", "open", None]
    time = "2024-03-14T08:00:00Z"
    assert list(found[0].values()) == ["pump-1", '"flow"', 20, 20.0, None, "20.0", time, time, None]
    assert set(found[-1].values()) == {None}


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_each_compression_is_used_and_readable(archives, compression):
    parquet, avro = (files(archives / f"{compression}-{each}", "*[0-9].*")[0] for each in ("parquet", "avro"))
    used = duckdb.execute("SELECT DISTINCT compression FROM parquet_metadata(?)", [str(parquet)]).fetchall()
    assert used == [("UNCOMPRESSED" if compression == "none" else compression.upper(),)]
    with avro.open("rb") as file:
        assert fastavro.reader(file).codec == COMPRESSIONS[compression]
    assert len(read(parquet)) == len(read(avro)) == len(VALUES) + 1


def test_a_window_that_the_stop_closes_has_its_device_bounds_and_reducers(start_server):
    reducers = ["avg", "max", "count", "first", "p75"]
    pipeline = [{"aggregate": {"window": "1h", "fn": reducers}}]
    server = start_server(config(FILE, pipeline) | {"flushOnStop": True})
    publish(server, update(1), update(EXACT))
    server.stop()
    [row] = rows(server.data / "archive")
    assert (row["device"], row["windowStartMs"], row["windowEndMs"]) == (
        "pump-1",
        1710403200000,
        1710406800000,
    )
    assert (row["aggAvg"], row["aggCount"], row["aggFirst"], row["aggMin"]) == (EXACT / 2, 2, 1, None)
    assert (row["windowCount"], row["windowLate"]) == (2, False)
    other = json.loads(row["aggOther"])
    assert other.keys() == {"max", "p75"} and other["max"] == EXACT


def test_an_idle_file_closes_on_time_in_the_partition_of_its_opening(start_server):
    sink = FILE | {"rollEverySecs": 1, "partitionBy": "day={yyyy-MM-dd}/{HH}", "partitionTime": "opening"}
    server = start_server(config(sink))
    publish(server, update(1), update(2))
    wait_until(lambda: longs(server.data / "archive") == [1, 2])
    path = files(server.data / "archive")[0]
    opened = datetime.fromtimestamp(int(re.fullmatch(r"part-(\d+)-0", path.stem)[1]) / 1000, UTC)
    assert path.parent == server.data / "archive" / f"day={opened:%Y-%m-%d}" / f"{opened:%H}"


def test_max_files_counts_across_restarts_and_spares_other_files(start_server):
    server = start_server(config(FILE | {"maxFileBytes": 1, "maxFiles": 3}, **ONE_PER_FILE))
    publish(server, update(1), update(2))
    server.stop()
    stranger = server.data / "archive" / "notes.parquet"
    stranger.touch()
    publish(server.start(), update(3), update(4), update(5))
    server.stop()
    assert longs(server.data / "archive") == [3, 4, 5]
    assert stranger.exists()


def test_a_full_folder_makes_records_wait_until_a_file_is_taken_away(start_server):
    sink = FILE | {"maxFileBytes": 1, "maxFiles": 2, "onFull": "stop"}
    server = start_server(config(sink, delivery={"backoffMaxMs": 50}, **ONE_PER_FILE))
    publish(server, update(1), update(2), update(3))
    wait_until(lambda: "holds its maxFiles of 2" in server.log())
    assert longs(server.data / "archive") == [1, 2]
    files(server.data / "archive")[0].unlink()
    wait_until(lambda: longs(server.data / "archive") == [2, 3])


def test_records_wait_while_the_folder_cannot_be_written(start_server):
    server = start_server(config(FILE, delivery={"backoffMaxMs": 50}))
    obstacle = server.data / "archive"
    obstacle.touch()
    publish(server, update(1), update(2))
    wait_until(lambda: "sink out is failing" in server.log())
    obstacle.unlink()
    server.stop()
    assert longs(obstacle) == [1, 2]


def test_an_unwritable_record_is_kept_once_and_holds_up_no_other(start_server):
    sink = FILE | {"rows": {"columns": [{"name": "valueLong", "path": "body.n", "type": "long"}]}}
    server = start_server({"streams": [{"name": "out", "source": "log", "sink": sink, **ONE_PER_FILE}]})
    append(server, "log", {"n": 1}, b"first", {"n": 2})
    [(reason, payload)] = dead_letters(server, 1)
    assert payload == b"first" and "neither JSON" in reason
    append(server.crash_and_restart(), "log", b"second")
    assert [payload for _, payload in dead_letters(server, 1)] == [b"second"]
    server.stop()
    assert longs(server.data / "archive") == [1, 2]


def test_a_route_passes_on_its_topic_and_partition_key(start_server):
    settings = config(FILE | {"mode": "raw"})
    settings["routes"][0]["publish"] = {"partitionKey": "tags.site"}
    server = start_server(settings)
    publish(server, update(1))
    server.stop()
    assert [(row["topic"], row["partitionKey"]) for row in rows(server.data / "archive")] == [
        (TOPIC, "north")
    ]


@pytest.mark.parametrize(
    ("sink", "cause"),
    [
        (FILE | {"partitionBy": "../up"}, "leaves dir"),
        (FILE | {"dir": "headrace.db/x"}, "no folder that the server may write to"),
        (FILE | {"format": "avro", "rows": {"columns": [{"name": "a b", "path": "x"}]}}, "Avro cannot name"),
        (FILE | {"rows": {"columns": [{"name": "a", "path": "x["}]}}, "is not a key path"),
        (
            {"type": "kafka", "bootstrapServers": "127.0.0.1:1", "topic": "t", "properties": {"no": "1"}},
            '"no"',
        ),
    ],
)
def test_a_bad_sink_stops_the_start_with_its_cause(tmp_path, sink, cause):
    (tmp_path / "bad.json").write_text(json.dumps(config(sink)))
    listeners = [word for wire in ("mqtt", "amqp", "stomp", "http") for word in (f"--{wire}", "127.0.0.1:0")]
    result = run_headrace("serve", "-c", "bad.json", *listeners, cwd=tmp_path, timeout=30)
    assert result.returncode != 0
    assert "bad.json" in result.stderr and "streams[0]" in result.stderr and cause in result.stderr
