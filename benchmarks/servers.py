"""Starts Headrace and each peer, fresh, on free loopback ports."""

import contextlib
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import peers

HERE = Path(__file__).resolve().parent
WIRES = ("mqtt", "amqp", "stomp", "http")


@dataclass
class Running:
    process: subprocess.Popen
    ports: dict
    folder: Path | None = None
    start_s: float = 0.0
    banner: str = ""

    def memory_mib(self, field="VmRSS"):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{field}:\s+(\d+)", status)[1]) / 1024

    def cpu_s(self):
        return cpu_s(self.process.pid)


def cpu_s(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


def wait_for(condition, what, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout_s} s for {what}")
        time.sleep(0.05)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def process(command, **options):
    with subprocess.Popen(command, **options) as child:
        try:
            yield child
        finally:
            child.terminate()


@contextlib.contextmanager
def headrace(config=None, folder=None, flags=(), python=sys.executable):
    """On its shipped defaults, with syncing on."""
    with tempfile.TemporaryDirectory(prefix="headrace-benchmark-") as scratch:
        folder = Path(folder or scratch)
        command = [python, "-m", "headrace", "serve", "--data", str(folder / "data"), *flags]
        command += ["--config", str(config)] if config else []
        command += [word for wire in WIRES for word in (f"--{wire}", "127.0.0.1:0")]
        began = time.monotonic()
        with process(command, cwd=folder, stdout=subprocess.PIPE, text=True) as child:
            banner = ""
            while not banner.endswith("Ready.\n"):
                banner += child.stdout.readline() or sys.exit("Headrace did not start")
            ports = {wire.lower(): int(port) for wire, port in re.findall(r"(\w+) +127.0.0.1:(\d+)", banner)}
            yield Running(child, ports, folder, time.monotonic() - began, banner)


@contextlib.contextmanager
def mosquitto(nodelay=True):
    """With its window and queue limits lifted, since the defaults stall or drop under load."""
    [port] = free_ports(1)
    settings = "max_inflight_messages 0\nmax_queued_messages 0\nconnection_messages false"
    settings += "\nset_tcp_nodelay true" if nodelay else ""
    with peers.mosquitto(port, config=settings) as child:
        yield Running(child, {"mqtt": port})


@contextlib.contextmanager
def nats():
    own, port = free_ports(2)
    with peers.nats(own, port) as child:
        yield Running(child, {"mqtt": port})


@contextlib.contextmanager
def rabbitmq(queue_version=1):
    amqp, mqtt, stomp, epmd, distribution = free_ports(5)
    config = f"classic_queue.default_version = {queue_version}"
    with peers.rabbitmq(amqp, mqtt, stomp, config=config, epmd_port=epmd, dist_port=distribution) as child:
        yield Running(child, {"amqp": amqp, "mqtt": mqtt, "stomp": stomp})


@contextlib.contextmanager
def uvicorn():
    """One worker on uvloop and httptools, with no access log, answering a constant."""
    [port] = free_ports(1)
    command = [sys.executable, "-m", "uvicorn", "constant:app", "--port", str(port), "--host", "127.0.0.1"]
    command += ["--loop", "uvloop", "--http", "httptools", "--lifespan", "off", "--log-level", "error"]
    with process(command, cwd=HERE) as child:
        wait_for(lambda: is_listening(port), "uvicorn")
        yield Running(child, {"http": port})
