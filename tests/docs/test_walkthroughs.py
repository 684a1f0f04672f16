"""Does what the README and the manual tell a user to do, in an empty folder.

A walkthrough is followed from top to bottom, and any other page as far as its first section.

| In the page | Here |
|---|---|
| a block after `<!-- not run -->` | is skipped |
| an `sh` block | each command must succeed; servers, trace and sub go on in the background |
| a block after `<!-- file: NAME -->`, or YAML that starts with `# NAME.yaml` | is saved |
| a `text` block | each line must have been printed; `…` stands for anything |
| a block after `<!-- stop the server -->` | first stops what runs in the background |
"""

import re
import shlex
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.devices import Meter
from tests.support.mosquitto import program
from tests.support.ports import reserve_port
from tests.support.server import HEADRACE, clean_environment, wait_until

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"(?ms)^(?:<!-- ([^\n]*?) -->\n+)?```(\w*)\n(.*?)^```$")
DEFAULT_PORTS = {"MQTT": "1883", "AMQP": "5672", "STOMP": "61613", "HTTP": "9090"}
OTHER_PORTS = {"Mosquitto": "1884", "Modbus device": "5020", "Orion-LD": "1026"}
STARTED = {
    "headrace serve": "Ready.",
    "headrace demo": "Ready.",
    "headrace processor": "bridge local is connected",
    "headrace trace": "Ctrl-C",
    "headrace sub": "Ctrl-C",
    "mosquitto -p": "running",
}
WALKTHROUGHS = ["README.md", "docs/tutorial.md", "docs/recipes.md", "docs/alarms.md", "docs/retention.md"]
NOT_RUN = [
    "README",  # the fixture `starter` does the same
    "config",
    "cluster",
    "cluster-design",
    "performance",
    "postgres",
]
OPENINGS = [
    page
    for path in sorted((ROOT / "docs").glob("*.md"))
    if (page := f"docs/{path.name}") not in WALKTHROUGHS and path.stem not in NOT_RUN
]


class Terminals:
    def __init__(self, scratch):
        self.folder, self._log, programs = scratch / "work", scratch / "output", scratch / "bin"
        self.folder.mkdir()
        programs.mkdir()
        for name, command in (("headrace", HEADRACE), ("python", [sys.executable])):
            (programs / name).write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
            (programs / name).chmod(0o755)
        self._log.touch()
        self._page_start = 0
        self.ports = {port: str(reserve_port(self)) for port in (DEFAULT_PORTS | OTHER_PORTS).values()}
        self._env = clean_environment() | {"no_proxy": "*"}
        self._env["PATH"] = f"{programs}:{self._env['PATH']}:/usr/sbin"
        for wire, port in DEFAULT_PORTS.items():
            self._env[f"HEADRACE_{wire}"] = f"127.0.0.1:{self.ports[port]}"
        self._background = []

    def output(self):
        return self._log.read_text()[self._page_start :]

    def follow(self, page):
        for name in ("curl", "mosquitto", "mosquitto_pub", "mosquitto_sub", "mosquitto_rr"):
            if re.search(rf"(?m)^{name} ", page):
                program(name)
        self._page_start += len(self.output())
        for marker, language, text in BLOCK.findall(page):
            if marker == "not run":
                continue
            if marker == "stop the server":
                self.stop()
            if named := re.match(r"file: (\S+)", marker) or re.match(r"# (\S+\.yaml)\b", text):
                (self.folder / named[1]).write_text(text if language == "csv" else self.moved(text))
            elif language == "sh":
                for command in commands(text):
                    self.run(command)
            elif language == "text":
                for line in filter(str.strip, text.splitlines()):
                    self.expect(line)

    def run(self, command):
        name, earlier = " ".join(command.split()[:2]), len(self.output())
        banner = STARTED.get(name)
        if name == "headrace serve":
            self.stop(keep=sum(each.args[-1].startswith("exec mosquitto") for each in self._background))
        assert not name.startswith("mosquitto") or " -p " in command, "the default port is not the test's own"
        with self._log.open("a") as log:
            arguments = ["bash", "-o", "pipefail", "-c", ("exec " if banner else "") + self.moved(command)]
            process = subprocess.Popen(
                arguments, cwd=self.folder, env=self._env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        if banner:
            self._background.append(process)
            wait_until(lambda: banner in self.output()[earlier:] or process.poll() is not None, 90, command)
        assert (process.poll() if banner else process.wait()) in (None, 0), (
            f"{command}\n{self.output()[earlier:]}"
        )

    def expect(self, line):
        pieces = (
            r"\s+".join(map(re.escape, piece.split(" "))) for piece in " ".join(line.split()).split("…")
        )
        pattern = re.compile(self.moved(".*".join(pieces)))
        try:
            wait_until(lambda: pattern.search(self.output()))
        except AssertionError:
            pytest.fail(f"{line!r} is not in:\n{self.output()}")

    def stop(self, keep=0):
        """Stops what runs in the background, except for the first `keep` that were started."""
        while len(self._background) > keep:
            process = self._background.pop()
            process.send_signal(signal.SIGTERM)
            process.wait(60)

    def moved(self, text):
        return re.sub(r"(?<=[: ])\d{4,5}\b", lambda port: self.ports.get(port[0], port[0]), text)


def commands(script):
    """A command goes on after a backslash, and inside quotes."""
    pending = ""
    for line in script.splitlines():
        pending += line + "\n"
        try:
            is_whole = bool(shlex.split(pending, comments=True)) and not line.endswith("\\")
        except ValueError:
            continue
        if is_whole:
            yield pending.strip()
        pending = pending if line.endswith("\\") else ""


@pytest.fixture
def terminals(tmp_path):
    terminals = Terminals(tmp_path)
    yield terminals
    terminals.stop()
    assert "Traceback" not in terminals.output()


@pytest.fixture(scope="module")
def starter(tmp_path_factory):
    """The server that a page expects if it starts none of its own."""
    terminals = Terminals(tmp_path_factory.mktemp("starter"))
    try:
        terminals.follow((ROOT / "docs/README.md").read_text())
        yield terminals
    finally:
        terminals.stop()


@pytest.mark.parametrize("page", WALKTHROUGHS)
def test_page_works_as_written(page, terminals):
    terminals.follow((ROOT / page).read_text())


@pytest.mark.parametrize("page", OPENINGS)
def test_page_opens_with_an_example_that_works(page, request):
    opening = (ROOT / page).read_text().split("\n## ")[0]
    assert "```sh" in opening
    stands_alone = re.search(r"(?m)^headrace (serve|demo|test|check|convert)\b", opening)
    terminals = request.getfixturevalue("terminals" if stands_alone else "starter")
    with ExitStack() as stack:
        stack.callback(terminals.stop, keep=0 if stands_alone else 1)
        if "type: modbus" in opening:
            terminals.ports[OTHER_PORTS["Modbus device"]] = str(stack.enter_context(Meter({0: [42]})).port)
        terminals.follow(opening)
    assert "Traceback" not in terminals.output()
