"""Real NATS servers, a real PostgreSQL, and nodes on them."""

import asyncio
import atexit
import contextlib
import functools
import json
import os
import secrets
import shutil
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from headrace.cli.local_cluster.forming import wait_until_formed
from headrace.cli.local_cluster.nats import (
    LocalNats,
    can_sync,
    find_program,
    three_servers,
)
from headrace.storage.jetstream.connection import Nats
from tests.support.ports import reserve_port
from tests.support.postgres import new_database
from tests.support.server import ServerProcess, wait_until

# `httpx.get` loads the certificate authorities at each call, which costs more than the request.
POLLER = httpx.Client(limits=httpx.Limits(max_keepalive_connections=0))


def new_name():
    return f"test-{secrets.token_hex(4)}"


def require_nats():
    if (program := find_program()) is None or not can_sync(program):
        pytest.skip("nats-server 2.10 or later is not installed")


def nats_flags(servers):
    urls, monitors = (",".join(getattr(each, name) for each in servers) for name in ("url", "monitor_url"))
    return ["--nats", urls, "--nats-monitor", monitors]


class NatsServers:
    """A test that kills one takes three of its own: `with NatsServers() as nats`."""

    def __init__(self):
        require_nats()
        self._folder = Path(tempfile.mkdtemp(prefix="headrace-nats-"))
        self.servers = three_servers(self._folder, [reserve_port(self) for _ in range(9)])
        self.urls = [server.url for server in self.servers]

    def __enter__(self):
        with contextlib.ExitStack() as unless_formed:
            for server in self.servers:
                unless_formed.callback(server.kill)
                server.start()
            with ThreadPoolExecutor(1) as pool:  # since the caller may be in an event loop
                pool.submit(asyncio.run, wait_until_formed(self.servers)).result()
            unless_formed.pop_all()
        return self

    def __exit__(self, *_):
        for server in self.servers:
            server.kill()
        shutil.rmtree(self._folder)

    def stream(self, name):
        async def look():
            nats = Nats("observer")
            await nats.connect(self.urls, "observer")
            try:
                return await nats.persist("look", lambda: nats.streams.stream_info(name))
            finally:
                await nats.close()

        return asyncio.run(look())

    def leader_of(self, stream):
        name = wait_until(lambda: self.stream(stream).cluster.leader, 60, "a leader")
        return next(server for server in self.servers if server.folder.name == name)


class OneNats(LocalNats):
    """A server alone, whose folder can be copied."""

    def __init__(self, folder, **options):
        require_nats()
        super().__init__(folder, reserve_port(self), reserve_port(self), **options)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()


@functools.cache
def shared_nats():
    servers = NatsServers().__enter__()
    atexit.register(servers.__exit__)
    return servers


@contextlib.asynccontextmanager
async def connected(name=None):
    """A client on a cluster's streams: a new cluster, unless it is named."""
    nats = Nats(name or new_name())
    await nats.connect(shared_nats().urls, "test")
    await nats.set_up(3, 1)
    try:
        yield nats
    finally:
        await nats.close()


class Node(ServerProcess):
    def processes(self):
        """The front, the forker, and the workers."""
        found = [self.process.pid]
        for pid in found:
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                found += map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())
        return found

    def worker(self, role):
        [pid] = [p for p in self.processes() if Path(f"/proc/{p}/comm").read_text() == f"headrace-{role}\n"]
        return pid

    def signal_worker(self, role, number):
        os.kill(self.worker(role), number)

    def signal_all(self, number):
        for pid in self.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def kill(self):
        """As when its machine fails: no process of it says goodbye."""
        if self.process.poll() is None:
            self.signal_all(signal.SIGSTOP)
            self.signal_all(signal.SIGKILL)
        super().kill()

    def readiness(self):
        answer = POLLER.get(f"{self.url}/readyz", timeout=30)
        return answer.status_code, answer.text


class Cluster:
    def __init__(self, folder, config=None, *, nats=None, database=None, **settings):
        """`settings` are keys of the `cluster` block."""
        folder.mkdir(exist_ok=True)
        self.folder = folder
        self.name = new_name()
        self.nats = nats or shared_nats()
        self.files = folder / "files"
        self.nodes = []
        self.database = database or new_database()
        self._settings = {"name": self.name, "sharedFolder": str(self.files), "partitions": 3, "brokers": 2}
        self._settings |= settings
        self.config = (config or {}) | {"cluster": self._settings}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for node in self.nodes:
            if node.process is not None:
                node.kill()
                assert "Traceback" not in node.log(), node.log()[-6000:]

    def flags(self):
        return [*nats_flags(self.nats.servers), "--postgres", self.database]

    def store_flags(self):
        """For the commands that work on its stores."""
        (config := self.folder / "cluster.json").write_text(json.dumps(self.config))
        return ["-c", config, "--nats", ",".join(self.nats.urls), "--postgres", self.database]

    def new_node(self, roles="wires,routes,twins"):
        name = f"node-{len(self.nodes) + 1}"
        flags = [*self.flags(), "--node", name, "--roles", roles]
        node = Node(self.folder / name, self.config, flags=flags)
        node.name = name
        self.nodes.append(node)
        return node

    def start(self, *roles):
        """One node for each argument, all at once."""
        nodes = [self.new_node(each) for each in roles]
        with ThreadPoolExecutor(len(nodes)) as pool:
            return list(pool.map(Node.start, nodes))

    def listed(self, through, **options):
        answer = POLLER.get(f"{through.url}/api/v1/nodes", timeout=30, **options)
        return {node["name"]: node for node in answer.json()["items"]} if answer.is_success else {}

    def owner_of(self, unit, through, **options):
        def owner():
            listed = self.listed(through, **options)
            return next(
                (node for node in self.nodes if unit in listed.get(node.name, {}).get("runs", ())), None
            )

        return wait_until(owner, 60, f"an owner of {unit}")
