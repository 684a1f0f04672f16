"""Starting nodes, and a whole cluster on one machine."""

import contextlib
import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import pytest

from headrace.cluster.node.forker import Forker
from tests.support.amqp import amqp_channel, new_queue, receive
from tests.support.cluster import Cluster, NatsServers
from tests.support.main_job import EXAMPLE, history
from tests.support.mqtt import paho_client
from tests.support.postgres import Postgres
from tests.support.routes import as_bytes, route, update
from tests.support.server import HEADRACE, ServerProcess, clean_environment, run_headrace, wait_until

FREE_PORTS = [f"--{wire}=127.0.0.1:0" for wire in ("mqtt", "amqp", "stomp", "http")]


@contextlib.contextmanager
def ending(pid):
    """The block must cause that process to end. If it does not, it is not left behind."""

    def has_ended():
        try:
            return "State:\tZ" in Path(f"/proc/{pid}/status").read_text()
        except (FileNotFoundError, ProcessLookupError):
            return True

    try:
        yield
        wait_until(has_ended, 60, "the worker to end")
    finally:
        if not has_ended():
            os.kill(pid, signal.SIGKILL)


@pytest.fixture
def silent_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "add --postgres URL"),
        (["--roles", "wires,sinks"], "'sinks' is no role; choose among wires, routes, twins"),
        (["--roles", "wires", "-c", EXAMPLE], "streams[0].sink.dir: whichever node"),
        (["--roles", "wires"], "--nats-monitor: a node checks that NATS syncs"),
        (["--roles", "wires", "--nats-monitor", "127.0.0.1:8222"], "expected URLs such as http://"),
        (["--roles", "wires", "--mqtt", "0.0.0.0:0"], "Put an admin in `access.users`"),
    ],
)
def test_a_node_that_could_not_work_is_refused_at_once(tmp_path, silent_port, flags, cause):
    done = run_headrace("serve", "--nats", f"nats://127.0.0.1:{silent_port}", *flags, cwd=tmp_path)
    assert done.returncode == 2 and cause in done.stderr


def test_a_piped_config_is_refused_since_workers_could_not_read_it(tmp_path, silent_port):
    flags = ["--nats", f"nats://127.0.0.1:{silent_port}", "--roles", "wires", "-c", "/dev/stdin"]
    done = subprocess.run(
        [*HEADRACE, "serve", *flags, *FREE_PORTS],
        cwd=tmp_path,
        env=clean_environment(),
        input="routes: []",
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.returncode == 2 and "save it as a file" in done.stderr


def test_without_nats_a_node_is_alive_says_why_it_is_not_ready_and_stops_cleanly(tmp_path, silent_port):
    command = [
        *HEADRACE,
        "serve",
        "--nats",
        f"nats://127.0.0.1:{silent_port}",
        "--roles",
        "wires",
        f"--nats-monitor=http://127.0.0.1:{silent_port}",
        *FREE_PORTS,
    ]
    with subprocess.Popen(
        command, cwd=tmp_path, env=clean_environment(), stdout=subprocess.PIPE, text=True
    ) as node:
        try:
            url = next(found[0] for line in node.stdout if (found := re.search(r"http://\S+", line)))
            assert httpx.get(f"{url}healthz", timeout=60).status_code == 200
            answer = httpx.get(f"{url}readyz", timeout=60)
            assert (answer.status_code, answer.text) == (503, "not ready: cannot reach NATS\n")
        finally:
            node.terminate()
    assert node.returncode == 0


@pytest.mark.timeout(400)
def test_one_command_runs_a_cluster_whose_data_outlasts_it():
    NatsServers().__exit__(), Postgres().__exit__()  # which skip the test where a program is absent
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)  # for PostgreSQL's own user
        command = [*HEADRACE, "local-cluster", "-c", EXAMPLE, "--nodes", "1", "--free-ports"]
        for run in range(2):
            with subprocess.Popen(
                command, cwd=folder, env=clean_environment(), stdout=subprocess.PIPE, text=True
            ) as cluster:
                try:
                    node = ServerProcess(Path(folder) / "addresses")
                    while "cluster is ready" not in (line := cluster.stdout.readline()):
                        assert line, "it did not start"
                        node.ports |= {
                            w.lower(): int(p) for w, p in re.findall(r"(MQTT|HTTP) +\S+?:(\d+)", line)
                        }
                    with paho_client(node.mqtt_port) as client:
                        client.say(
                            "ecv1/p/a/main/data/flow",
                            as_bytes(update(run, device="p", at_ms=1000 * (run + 1))),
                        )
                    expected = {"flow": [(each + 1, each) for each in range(run + 1)]}
                    wait_until(lambda: history(node, "p") == expected, 60)  # noqa: B023
                    if run:
                        backup = (
                            f". headrace-cluster/cluster.env && {shlex.join(HEADRACE)} backup plant.backup"
                        )
                        subprocess.run(["sh", "-c", backup], cwd=folder, env=clean_environment(), check=True)
                        assert Path(folder, "headrace-cluster/cluster.env").stat().st_mode & 0o077 == 0
                finally:
                    cluster.terminate()
            assert cluster.returncode == 0


def test_a_node_with_users_passes_no_client_to_one_that_was_started_without_them(tmp_path):
    with Cluster(tmp_path) as cluster:
        [forgetful] = cluster.start("wires")
        cluster.config |= {"access": {"users": [{"name": "root", "password": "secret", "roles": ["admin"]}]}}
        guarded = cluster.new_node("twins")
        guarded.launch()

        def status(**options):
            return httpx.get(f"{guarded.url}/api/v1/queues", timeout=60, **options).status_code

        wait_until(lambda: "HTTP" in guarded.log(), 60)
        wait_until(lambda: "node-1 has no users" in guarded.readiness()[1], 60)
        assert status() == 503
        assert forgetful.reload(cluster.config)
        wait_until(lambda: status() != 503, 60, "the other node to hear of its users")
        assert (status(), status(auth=("root", "secret"))) == (401, 200)


def test_a_topology_that_conflicts_does_not_keep_a_node_from_taking_the_broker_over(tmp_path):
    with Cluster(tmp_path, {"broker": {"queues": [{"name": "taken"}]}}) as cluster:
        [node] = cluster.start("wires")
        node.stop()
        queues = [{"name": "taken", "arguments": {"x-max-length": 1}}, {"name": "further"}]
        node.write_config(cluster.config | {"broker": {"queues": queues}})
        with amqp_channel(node.start().amqp_port) as channel:
            channel.queue_declare("taken", durable=True)
            channel.queue_declare("further", passive=True)
        assert "the config's topology is not all declared" in node.log()


def test_a_node_that_is_stopped_while_routes_work_leaves_each_output_once(tmp_path):
    with Cluster(tmp_path, {"routes": [route("copy")]}) as cluster:
        [node] = cluster.start("wires,routes")
        with amqp_channel(node.amqp_port) as channel:
            queue = new_queue(channel)
            channel.queue_bind(queue, "amq.topic", "out.copy")
        with paho_client(node.mqtt_port) as client:
            for sent in [client.publish("in/copy", as_bytes(update(n)), 1) for n in range(500)]:
                sent.wait_for_publish(60)
        node.stop()
        with amqp_channel(node.start().amqp_port) as channel:
            bodies = [json.loads(body)["body"] for _, _, body in receive(channel, queue, 500)]
    assert [body["samples"][0]["value"] for body in bodies] == list(range(500))


def test_a_worker_that_starts_again_does_not_wait_out_the_lease_of_the_one_before(tmp_path):
    with Cluster(tmp_path, leaseSecs=600) as cluster:
        [node] = cluster.start("wires,routes,twins")
        for role, unit in {"twins": "the twins", "routes": "routes/0", "wires": "the broker"}.items():
            os.kill(node.worker(role), signal.SIGKILL)
            wait_until(lambda unit=unit: node.log().count(f"now runs {unit}") == 2, 90)
            assert f"the {role} worker ended with code -9" in node.log()
        wait_until(lambda: node.readiness()[0] == 200, 90)


def test_a_hung_worker_ends_with_its_forker_and_the_front_starts_both_again(tmp_path):
    with Cluster(tmp_path) as cluster:
        [node] = cluster.start("wires")
        _, forker, worker = node.processes()
        with ending(worker):
            os.kill(worker, signal.SIGSTOP)
            os.kill(forker, signal.SIGKILL)
        wait_until(lambda: node.log().count("now runs the broker") == 2, 90)
        left = node.processes()
        node.stop()
        assert len(left) == 3 and not any(Path(f"/proc/{pid}").exists() for pid in left)


async def test_a_hung_worker_ends_with_its_forker_on_systems_other_than_linux():
    script = """
import os, sys, time
from headrace.cluster.node.forker import fork_on_request
sys.platform = "darwin"
fork_on_request()
os.write(0, b"%d %d\\n" % (os.getppid(), os.getpid()))
time.sleep(600)
"""
    forker = Forker([sys.executable, "-c", script])
    report, orders = await forker.new_worker()
    parent, worker = map(int, (await report.readline()).split())
    with contextlib.closing(orders), ending(worker):
        os.kill(parent, signal.SIGKILL)
    await forker.close()


def test_a_database_of_another_cluster_is_refused(tmp_path):
    with Cluster(tmp_path / "a") as first:
        first.start("wires,twins")[0].stop()
        with Cluster(tmp_path / "b", database=first.database) as second:
            node = second.new_node("wires,twins")
            node.launch()
            wait_until(lambda: "belongs to another cluster" in node.log(), 90)


def test_a_single_servers_database_is_left_alone_until_the_cluster_is_told_to_convert_it(tmp_path):
    pump = {"id": "urn:ngsi-ld:Pump:p", "type": "Pump"}
    with Cluster(tmp_path) as cluster:
        server = ServerProcess(tmp_path / "one", flags=["--postgres", cluster.database])
        with server:
            assert httpx.post(f"{server.url}/ngsi-ld/v1/entities", json=pump).status_code == 201
        node = cluster.new_node()
        node.launch()
        wait_until(
            lambda: node.log().count("start with --convert-database") == 2, 90, "both workers' refusals"
        )
        wait_until(lambda: "the database is a single server's" in node.readiness()[1], 60)
        wait_until(lambda: "now runs the broker" in node.log(), 60)
        with server:
            assert httpx.get(f"{server.url}/ngsi-ld/v1/entities/{pump['id']}").json() == pump
        node.stop()
        node.flags.append("--convert-database")
        node.start().stop()
        node.flags.pop()
        assert httpx.get(f"{node.start().url}/ngsi-ld/v1/entities/{pump['id']}", timeout=60).json() == pump
