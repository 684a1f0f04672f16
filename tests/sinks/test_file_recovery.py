"""A kill at each step of making a file leaves each record in exactly one readable file."""

import signal

import pytest

from tests.support.server import wait_until
from tests.support.sinks import config, files, longs, publish, update

# Python's audit events let the server's own process die at an exact call, with no hook in the product.
KILLER = """
import os, signal, sys

def audit(event, arguments):
    global renamed
    name = str(arguments[0]) if event in ("open", "os.rename") else ""
    steps = {
        "create": event == "open" and name.endswith(".inprogress"),
        "sealed": event == "open" and name.endswith("archive"),
        "rename": event == "os.rename" and name.endswith(".inprogress"),
        "renamed": event == "open" and name.endswith("archive") and renamed,
    }
    renamed |= steps["rename"]
    if steps.get(os.environ["KILL_AT"]):
        os.kill(os.getpid(), signal.SIGKILL)

renamed = False
sys.addaudithook(audit)
"""


@pytest.mark.parametrize("step", ["create", "sealed", "rename", "renamed"])
def test_a_kill_neither_repeats_nor_skips(start_server, tmp_path, step):
    (tmp_path / "sitecustomize.py").write_text(KILLER)
    sink = {"type": "file", "dir": "archive", "maxFileBytes": 1}
    settings = config(sink, batch={"maxRecords": 2, "maxLatencyMs": 60_000})
    server = start_server(settings, env={"PYTHONPATH": str(tmp_path), "KILL_AT": step})
    archive = server.data / "archive"
    publish(server, update(1), update(2))
    assert server.process.wait(30) == -signal.SIGKILL
    assert longs(archive) == ([1, 2] if step == "renamed" else [])
    collected = longs(archive)
    for path in files(archive):  # a collector takes away what it can see
        path.unlink()
    server.env["KILL_AT"] = ""
    publish(server.start(), update(3))
    server.stop()
    assert collected + longs(archive) == [1, 2, 3]
    assert not list(archive.glob("*.inprogress"))


def test_the_open_file_of_a_sink_that_is_gone_is_cleared_and_its_records_are_kept(start_server):
    settings = config({"type": "file", "dir": "archive"})
    server = start_server(settings)
    archive = server.data / "archive"
    publish(server, update(1))
    wait_until(lambda: list(archive.glob("*.inprogress")))
    server.write_config({})
    server.crash_and_restart().stop()
    assert not list(archive.iterdir())
    assert "stream out has no sink" in server.log()
    server.write_config(settings)
    server.start().stop()
    assert longs(archive) == [1]
