import csv
import io
import json
import socket
import subprocess

import pandas
import pyarrow.parquet
import pytest

from headrace.cli.manage.client import ApiClient, ServerOptions
from headrace.routes.edgecommons.protobuf import codec
from tests.support.routes import START_MS, Client, route, update
from tests.support.server import HEADRACE, clean_environment, run_headrace

PUMP = "urn:ngsi-ld:Pump:pump-1"
NOTES = ["=cmd()", True, 2**53 + 1, 1.5]


@pytest.fixture(scope="module")
def server(start_module_server):
    twin = {"type": "Pump", "id": "urn:ngsi-ld:Pump:{identity.device}"}
    server = start_module_server(
        {"routes": [route("live", {"filter": {"quality": "GOOD"}}, target="twin", twin=twin), route("other")]}
    )
    with Client(server.mqtt_port) as client:
        client.publish("in/live", *(update(n, at_ms=START_MS + n * n) for n in range(300)))
        client.publish(
            "in/live", *(update(v, signal="note", at_ms=START_MS + n) for n, v in enumerate(NOTES))
        )
    return server


@pytest.fixture
def run(server):
    def run(*arguments, code=0):
        done = run_headrace(*arguments, env={"HEADRACE_URL": server.url})
        assert (done.returncode, "Traceback" in done.stderr) == (code, False), done.stderr
        return done.stdout if code == 0 else done.stderr

    return run


def listen(server, *arguments):
    command = [*HEADRACE, *arguments, "--url", server.url]
    process = subprocess.Popen(
        command, env=clean_environment(), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )
    assert "Ctrl-C" in process.stderr.readline()
    return process


def test_status_top_and_nodes(run):
    assert "entities 1" in run("status")
    assert json.loads(run("top", "--count", 1, "--json"))["routes"][0]["id"] == "live"
    assert "ROUTE" in run("top", "--count", 1)
    assert "wires, routes, twins" in run("nodes")


def test_sub_decodes_envelopes_and_defuses_escapes(server, run):
    with listen(server, "sub", "seen/#", "--count", "3") as process, Client(server.mqtt_port) as client:
        client.publish("seen/a", codec.encode(update(7.5), None))
        client.publish("seen/b", b"\x1b[2J[bold]x\n")
        run("pub", "seen/c", "-5")
        first, second, third = process.communicate(timeout=60)[0].splitlines()
    assert json.loads(first.removeprefix("seen/a"))["body"]["samples"][0]["value"] == 7.5
    assert (second, third, process.returncode) == ("seen/b  \\x1b[2J[bold]x\\n", "seen/c  -5", 0)


def test_trace_says_where_a_reading_was_dropped(server):
    with (
        listen(server, "trace", "--entity", PUMP, "--count", "1") as process,
        Client(server.mqtt_port) as client,
    ):
        client.publish("in/live", update(1, quality="BAD"))
        heading, _, verdict = process.communicate(timeout=60)[0].splitlines()
    assert heading.startswith("#1 ")
    assert verdict.split()[:3] == ["dropped", "route", "live:"]


def test_dead_letters_are_peeked_sent_back_and_purged(run):
    queue = "headrace.route.other.dead-letter"
    run("pub", "in/other", "{")
    assert json.loads(run("queues", "--sort", "-depth", "--limit", 1, "--json"))[0]["name"] == queue
    assert "x-failed-at: decode" in run("queues", "peek", queue)
    assert run("queues", "redrive", queue) == "Sent back: 1. Left: 0.\n"
    assert "--yes" in run("queues", "purge", queue, code=2)
    assert run("queues", "purge", queue, "--yes") == "Purged: 1.\n"


def test_routes_are_steered_and_tried(run):
    run("routes", "pause", "other")
    assert "paused" in run("routes")
    assert run("routes", "resume", "other") == "Resumed. Waiting: 0.\n"
    assert "quality" in run("routes", "show", "live")
    assert "urn:ngsi-ld:Pump:new" in run(
        "routes", "try", "live", "in/live", json.dumps(update(1, device="new"))
    )


def test_twins_are_searched_and_shown(run):
    assert PUMP in run("twins", "-q", "flow==299")
    assert ["flow", "299", "-", "GOOD"] in [
        line.split()[:4] for line in run("twins", "show", PUMP).splitlines()
    ]


def test_history_keeps_text_and_long_integers(run, tmp_path):
    rows = csv.DictReader(io.StringIO(run("twins", "history", PUMP, "-a", "note")))
    assert [row["value"] for row in rows] == ["'=cmd()", "true", str(2**53 + 1), "1.5"]
    run("twins", "history", PUMP, "-a", "note", "-o", tmp_path / "notes.parquet")
    table = pyarrow.parquet.read_table(tmp_path / "notes.parquet").to_pydict()
    assert table["value"] == [None, None, None, 1.5]
    assert table["text"] == ["=cmd()", "true", str(2**53 + 1), None]
    assert table["time"][1].timestamp() == (START_MS + 1) / 1000


@pytest.mark.parametrize("options", [(), ("--bucket", "7ms", "--fn", "sum,count")], ids=str)
def test_each_format_of_an_export_has_the_same_rows(server, tmp_path, options):
    selection = PUMP, "-a", "flow", "--from", START_MS + 170**2, "--to", START_MS + 290**2, *options
    readers = {"csv": pandas.read_csv, "json": pandas.read_json, "parquet": pandas.read_parquet}
    for suffix, read in readers.items():
        done = run_headrace(
            "twins", "history", *selection, "-o", tmp_path / f"a.{suffix}", "--url", server.url
        )
        assert "Wrote 120 rows" in done.stderr
        frame = read(tmp_path / f"a.{suffix}")
        assert list(frame["value"]) == list(range(170, 290))
        assert set(frame["entity"]) == {PUMP}
        assert pandas.to_datetime(frame["time"]).is_monotonic_increasing


def test_history_of_no_twin_fails_and_an_empty_range_does_not(run):
    assert "no entity" in run("twins", "history", "urn:ngsi-ld:Pump:pump-l", code=4)
    assert run("twins", "history", PUMP, "--to", "1990-01-01T00:00:00Z").count("\n") == 1


def test_failed_export_leaves_the_old_file(run, tmp_path):
    (tmp_path / "kept.csv").write_text("old")
    assert "mode" in run(
        "twins", "history", PUMP, "--bucket", "1m", "--fn", "mode", "-o", tmp_path / "kept.csv", code=2
    )
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("kept.csv", "old")]


def test_exit_code_tells_the_kind_of_failure(run):
    assert "no route 'none'" in run("routes", "pause", "none", code=4)
    assert "0 of 1" in run("sub", "quiet", "--count", 1, "--timeout", 0.1, code=1)
    assert "colour" in run("status", "--colour", code=2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert "headrace serve" in run("status", "--url", f"127.0.0.1:{deaf.getsockname()[1]}", code=3)


def test_bash_completes_commands(run, tmp_path):
    (tmp_path / "completion").write_text(run("completion", "bash"))
    script = """source completion; COMP_WORDS=(headrace queues red); COMP_CWORD=2
        COMP_LINE="headrace queues red"
        $(complete -p headrace | sed 's/.*-F \\([^ ]*\\).*/\\1/') headrace red queues
        echo "${COMPREPLY[@]}" """
    assert (
        subprocess.run(["bash", "-c", script], cwd=tmp_path, capture_output=True, text=True).stdout
        == "redrive\n"
    )


@pytest.mark.parametrize(
    ("listen", "url"),
    [
        ("9091", "http://127.0.0.1:9091"),
        ("0.0.0.0:9091", "http://127.0.0.1:9091"),
        ("[::]:9091", "http://[::1]:9091"),
        ("off", "http://127.0.0.1:9090"),
    ],
)
def test_the_default_url_reaches_the_listener_of_the_same_environment(monkeypatch, listen, url):
    monkeypatch.setenv("HEADRACE_HTTP", listen)
    assert ApiClient(ServerOptions()).url == url
