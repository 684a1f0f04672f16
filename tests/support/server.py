"""A real server process on free loopback ports.

With TEST_STORE=postgres each has a database, and with TEST_STORE=cluster each is a cluster of one node.
"""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

from tests.support.ports import reserve_port

WIRES = ("mqtt", "amqp", "stomp", "http")
SHARED = Path(__file__).resolve().parents[3] / "shared"
HEADRACE = [sys.executable, "-m", "headrace"]


def shared(relative):
    """A path under ../shared. Skips the test where that is absent."""
    path = SHARED / relative
    if not path.exists():
        pytest.skip(f"../shared/{relative} is absent")
    return path


def wait_until(condition, timeout=20, what="the condition"):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return value


def clean_environment():
    return {name: value for name, value in os.environ.items() if not name.startswith("HEADRACE_")}


def run_headrace(*arguments, cwd=None, env=None, timeout=120):
    """Run a command to its end."""
    return subprocess.run(
        [*HEADRACE, *map(str, arguments)],
        cwd=cwd,
        env=clean_environment() | (env or {}),
        capture_output=True,
        text=True,
        timeout=timeout,
    )


class ServerProcess:
    """It keeps its ports and its data when it is started again."""

    def __init__(self, folder, config=None, *, flags=(), env=None):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.data = self.folder / "data"
        self.config_path = self.folder / "headrace.yaml"
        self.ports = {wire: reserve_port(self) for wire in WIRES}
        self.flags = list(flags)
        self.launcher = []  # a command that runs the server's, in the same process
        self.env = clean_environment() | (env or {})
        if os.environ.get("TEST_STORE") in ("postgres", "cluster") and "--postgres" not in self.flags:
            from tests.support.postgres import new_database

            self.env.setdefault("HEADRACE_POSTGRES", new_database())
        self._more_config = {}
        if os.environ.get("TEST_STORE") == "cluster" and "--nats" not in self.flags:
            from tests.support.cluster import new_name, shared_nats

            self.env["HEADRACE_NATS"] = ",".join(shared_nats().urls)
            self.env["HEADRACE_NATS_MONITOR"] = ",".join(each.monitor_url for each in shared_nats().servers)
            settings = {"name": new_name(), "partitions": 2, "leaseSecs": 2, "sharedFolder": str(self.data)}
            self._more_config = {"cluster": settings}
        self.process = None
        self._log = self.folder / "server.log"
        self.write_config(config or {})

    mqtt_port = property(lambda self: self.ports["mqtt"])
    amqp_port = property(lambda self: self.ports["amqp"])
    stomp_port = property(lambda self: self.ports["stomp"])
    http_port = property(lambda self: self.ports["http"])
    url = property(lambda self: f"http://127.0.0.1:{self.http_port}")

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        if self.process.poll() is None:
            self.stop()

    def write_config(self, config):
        """`config` is a dict, or the text of a YAML file."""
        if self._more_config:
            config = (yaml.safe_load(config) if isinstance(config, str) else config) | self._more_config
        self.config_path.write_text(config if isinstance(config, str) else json.dumps(config))

    def log(self):
        return self._log.read_text(errors="replace")

    def launch(self):
        """Returns how long its log was before."""
        command = [*HEADRACE, "serve", "-c", str(self.config_path), "--data", str(self.data), *self.flags]
        for wire, port in self.ports.items():
            if f"--{wire}" not in self.flags:
                command += [f"--{wire}", f"127.0.0.1:{port}"]
        with self._log.open("ab") as log:
            earlier = log.tell()
            self.process = subprocess.Popen(
                [*self.launcher, *command], cwd=self.folder, env=self.env, stdout=log, stderr=log
            )
        return earlier

    def start(self):
        earlier = self.launch()

        def banner():
            text = self._log.read_bytes()[earlier:].decode(errors="replace")
            assert self.process.poll() is None, f"the server did not start:\n{text}"
            return text if "\nReady." in text else None

        try:
            text = wait_until(banner, 90, "the server to start")
        except BaseException:
            self.kill()
            raise
        for wire, port in re.findall(r"(?m)^  (MQTT|AMQP|STOMP|HTTP) +\S+:(\d+)", text):
            self.ports[wire.lower()] = int(port)
        return self

    def stop(self):
        """A clean stop."""
        self.process.terminate()
        try:
            code = self.process.wait(60)
        finally:
            self.kill()
        assert code == 0, f"the server exited with {code}:\n{self.log()[-4000:]}"

    def kill(self):
        self.process.kill()
        self.process.wait()

    def crash_and_restart(self):
        self.kill()
        return self.start()

    def reload(self, config):
        """Write a new config, send SIGHUP, and return whether the server took it."""
        earlier = len(self.log())
        self.write_config(config)
        self.process.send_signal(signal.SIGHUP)
        answer = wait_until(lambda: re.search("config (was reloaded|stays in force)", self.log()[earlier:]))
        return answer[1] == "was reloaded"
