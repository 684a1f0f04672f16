"""Does what the README and the tutorial tell a new user to do, from top to bottom, in an empty folder.

| In the page | Here |
|---|---|
| a block after `<!-- not run -->` | is skipped |
| an `sh` block | each command must succeed; serve, demo, trace and sub go on in the background |
| a block after `<!-- file: NAME -->`, or YAML that starts with `# NAME.yaml` | is saved |
| a `yaml` block | must pass `headrace check`, unless it is named `….test.yaml` |
| a `text` block | each line must have been printed; `…` stands for anything |
| a block after `<!-- stop the server -->` | first stops what runs in the background |
"""

import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.mosquitto import program
from tests.support.ports import reserve_port
from tests.support.server import HEADRACE, clean_environment, wait_until

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"(?ms)^(?:<!-- ([^\n]*?) -->\n+)?```(\w*)\n(.*?)^```$")
DEFAULT_PORTS = {"MQTT": "1883", "AMQP": "5672", "STOMP": "61613", "HTTP": "9090"}
STARTED = {"serve": "Ready.", "demo": "Ctrl-C", "trace": "Ctrl-C", "sub": "Ctrl-C"}


class Terminals:
    def __init__(self, scratch):
        self.folder, self._log, programs = scratch / "work", scratch / "output", scratch / "bin"
        self.folder.mkdir()
        programs.mkdir()
        for name, command in (("headrace", HEADRACE), ("python", [sys.executable])):
            (programs / name).write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
            (programs / name).chmod(0o755)
        self._log.touch()
        self._ports = {default: str(reserve_port(self)) for default in DEFAULT_PORTS.values()}
        self._env = clean_environment() | {"no_proxy": "*"}
        self._env["PATH"] = f"{programs}:{self._env['PATH']}"
        for wire, port in DEFAULT_PORTS.items():
            self._env[f"HEADRACE_{wire}"] = f"127.0.0.1:{self._ports[port]}"
        self._background = []

    def output(self):
        return self._log.read_text()

    def run(self, command):
        words, earlier = command.split(), len(self.output())
        banner = STARTED.get(words[1]) if words[0] == "headrace" and len(words) > 1 else None
        if banner and words[1] in ("serve", "demo"):
            self.stop()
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

    def stop(self):
        while self._background:
            process = self._background.pop()
            process.send_signal(signal.SIGTERM)
            process.wait(60)

    def moved(self, text):
        return re.sub(r"(?<=[: ])\d{4,5}\b", lambda port: self._ports.get(port[0], port[0]), text)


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


@pytest.mark.parametrize(
    "page", ["README.md", "docs/tutorial.md", "docs/recipes.md", "docs/alarms.md", "docs/retention.md"]
)
def test_page_works_as_written(page, tmp_path):
    for name in ("curl", "mosquitto_pub"):
        if name in (ROOT / page).read_text():
            program(name)
    terminals = Terminals(tmp_path)
    try:
        for marker, language, text in BLOCK.findall((ROOT / page).read_text()):
            if marker == "not run":
                continue
            if marker == "stop the server":
                terminals.stop()
            named = re.match(r"file: (\S+)", marker) or (
                language == "yaml" and re.match(r"# (\S+\.yaml)\b", text)
            )
            if named or language == "yaml":
                name = named[1] if named else "../sample.yaml"
                (terminals.folder / name).write_text(terminals.moved(text) if language == "python" else text)
                if language == "yaml" and not name.endswith(".test.yaml"):
                    terminals.run(f"headrace check {name}")
            elif language == "sh":
                for command in commands(text):
                    terminals.run(command)
            elif language == "text":
                for line in filter(str.strip, text.splitlines()):
                    terminals.expect(line)
    finally:
        terminals.stop()
    assert "Traceback" not in terminals.output()
