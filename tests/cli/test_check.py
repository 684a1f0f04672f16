"""`headrace check` and `headrace test`."""

import asyncio
import json

import pytest

from headrace.cli import route_tests
from headrace.cli.check import check
from headrace.routes.dry_runs.trial import TrialMessage, try_messages
from tests.support.routes import START_MS, RouteRig, route, update
from tests.support.server import run_headrace

CONFIG = """\
routes:
  - id: per-minute
    subscribe: [plant/+/temperature]
    pipeline:
      - filter: {field: body, op: lt, value: 200}
      - aggregate: {window: 60s, fn: [avg, count]}
    target: stream:archive
streams:
  - {name: archive, sink: {type: file, dir: archive}}
"""
TESTS = """\
tests:
  - name: spikes are left out
    input:
      - {topic: plant/oven/temperature, payload: 0.1}
      - {topic: plant/oven/temperature, payload: 999}
      - {topic: plant/oven/temperature, text: "0.2", wait: 59s}
      - {topic: plant/oven/temperature, text: oops}
      - wait: 1s
    expect:
      - {target: deadLetter, failedAt: decode}
      - {partitionKey: plant/oven/temperature, payload: {agg: {avg: 0.15, count: 2}}}
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "headrace.yaml").write_text(CONFIG)
    (tmp_path / "tests.yaml").write_text(TESTS)
    return tmp_path


def exit_code(command, file):
    with pytest.raises(SystemExit) as stopped:
        command(file)
    return stopped.value.code


def test_both_commands_pass_and_start_nothing(folder):
    checked, tested = (
        run_headrace("check", "headrace.yaml", cwd=folder),
        run_headrace("test", "tests.yaml", cwd=folder),
    )
    assert (checked.returncode, tested.returncode) == (0, 0), checked.stderr + tested.stdout + tested.stderr
    assert "per-minute: plant/+/temperature -> filter -> aggregate -> stream:archive" in checked.stdout
    assert tested.stdout == "ok    spikes are left out\n1 passed, 0 failed\n"
    assert sorted(path.name for path in folder.iterdir()) == ["headrace.yaml", "tests.yaml"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("stream:archive", "stream:archve", "headrace.yaml:7: routes[0].target: no stream is named 'archve'"),
        ("stream:archive", "northbound", "routes[0].target: northbound needs an entry in `bridges`"),
        ("    target: stream:archive\n", "", "routes[0].target: is missing"),
        (
            "plant/+/",
            "plant/#/",
            "headrace.yaml:3: routes[0].subscribe: 'plant/#/temperature' is not a topic filter",
        ),
        ("id: per-minute", "id: data", "cannot be a topic level"),
        (
            "avg, count",
            "avg, mode",
            "headrace.yaml:6: routes[0].pipeline[1].aggregate: fn: 'mode' is not a function",
        ),
        ("field: body, op: lt, value: 200", "script: 'let = 1'", "routes[0].pipeline[0].filter"),
        (
            "stream:archive",
            "local\n    publish: {topic: a/#}",
            "routes[0].publish.topic: the topic 'a/#' has a wild",
        ),
        ("stream:archive", "local\n    twin: {}", "routes[0].twin: needs `target: twin`"),
        ("stream:archive", "twin\n    twin: {id: 'urn:{a'}", "routes[0].twin: 'urn:{a' has a brace"),
        ("routes:", "hierarchy: [site, device]\nroutes:", "`identity` must give a value"),
    ],
)
def test_check_names_file_key_and_cause(folder, capsys, old, new, message):
    (folder / "headrace.yaml").write_text(CONFIG.replace(old, new))
    assert exit_code(check, folder / "headrace.yaml") == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("old", "new", "warning"),
    [
        ("value: 200", "value: 200 C", "its filter on body keeps nothing"),
        (
            "[plant/+/temperature]",
            "['{site}/#']",
            "its filter {site}/# has a placeholder that is no variable",
        ),
    ],
)
def test_check_warns_of_a_route_that_would_stay_silent(folder, capsys, old, new, warning):
    (folder / "headrace.yaml").write_text(CONFIG.replace(old, new))
    check(folder / "headrace.yaml")
    assert warning in capsys.readouterr().err


def test_a_name_that_the_terminal_cannot_show_is_escaped(folder):
    (folder / "tests.yaml").write_text(TESTS.replace("spikes", "één"), encoding="utf-8")
    result = run_headrace("test", "tests.yaml", cwd=folder, env={"PYTHONIOENCODING": "ascii"})
    assert (result.returncode, result.stdout.split()[1]) == (0, r"\xe9\xe9n")


def test_check_reads_the_original_format(tmp_path, capsys):
    instance = {"id": "up", "subscribe": ["a/#"], "target": "local", "publish": {"topic": "ecv1/d/c/log/x"}}
    (tmp_path / "config.json").write_text(
        "// a comment\n" + json.dumps({"component": {"instances": [instance]}})
    )
    check(tmp_path / "config.json")
    printed = capsys.readouterr()
    assert "up: a/# -> local" in printed.out
    assert "reserved class log" in printed.err


@pytest.mark.parametrize(
    ("old", "new", "code", "message"),
    [
        ("count: 2", "count: 3", 1, "output[1].payload.agg.count: expected 3, got 2"),
        ("count: 2", "max: 2", 1, "output[1].payload.agg.max: expected 2, but there is none"),
        ("- wait: 1s", "- wait: 999ms", 1, "output: expected 2 of them, got 1"),
        ("avg: 0.15", "avg: 0.1501", 1, "dropped (pipeline[0].filter: body fails lt 200; it is 999)"),
        ("avg: 0.15", "avg: 0.1501", 1, "(open: 2026-01-01T00:00:00Z to 2026-01-01T00:01:00Z)"),
        ("text: oops", "txt: oops", 2, "tests[0].input[3].txt: unknown key"),
        (", text: oops", "", 2, "a message has a `topic` and one of"),
        ("    input:", "    route: other\n    input:", 2, "tests[0].route: the config has no route other"),
    ],
)
def test_failure_says_what_differs(folder, capsys, old, new, code, message):
    (folder / "tests.yaml").write_text(TESTS.replace(old, new))
    assert exit_code(route_tests.test, folder / "tests.yaml") == code
    assert message in "".join(capsys.readouterr())


def test_trying_a_message_leaves_the_running_route_alone():
    rig = RouteRig(route("r", {"aggregate": {"window": "1h", "fn": ["sum"]}}))
    rig.send("in/r", update(1))
    plan, payload = rig.processor.routes["r"].plan, json.dumps(update(5)).encode()
    tried = asyncio.run(try_messages(plan, [TrialMessage("in/r", payload, START_MS)], None))
    assert [step["outcome"] for step in tried["steps"]] == ["folded"]
    assert tried["outputs"][0]["payload"]["body"]["agg"] == {"sum": 5}
    rig.processor.flush()
    assert rig.results()[0]["body"]["agg"] == {"sum": 1}
