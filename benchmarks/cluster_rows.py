"""A cluster on this one machine: three NATS servers, PostgreSQL and up to four nodes share its cores."""

import asyncio
import contextlib
import signal
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import main_job_rows
import servers
from measuring import Lost, Row, wireload
from nats import errors

from headrace.cli.local_cluster.nats import find_program, three_servers
from headrace.cli.local_cluster.ports import free_ports
from headrace.cli.local_cluster.postgres import LocalPostgres
from headrace.config.cluster import ClusterConfig
from headrace.storage.jetstream.connection import Nats
from headrace.storage.jetstream.log import JournalAppender

WINDOW = 1000
FORM_S_MAX = 20
LAG_BYTES = 12 << 20  # more than the sockets hold
ELECTIONS_AT_ONCE = 5  # they mostly wait


@contextlib.contextmanager
def jetstream(ports=None):
    with tempfile.TemporaryDirectory(prefix="headrace-nats-") as folder, contextlib.ExitStack() as stack:
        started = three_servers(Path(folder), ports)
        for server in started:
            stack.callback(server.kill)
            server.start()
        yield started


def nats_flags(nats):
    urls, monitors = (",".join(getattr(each, name) for each in nats) for name in ("url", "monitor_url"))
    return ["--nats", urls, "--nats-monitor", monitors]


def confirmed_through_a_node(seconds):
    """Persistent AMQP publishes, through the node that does not run the broker."""
    with jetstream() as nats:
        flags = [*nats_flags(nats), "--roles", "wires"]
        with servers.headrace(flags=flags), servers.headrace(flags=flags) as node:
            return wireload(node, "amqp", f"qos=1 subs=0 window={WINDOW}", seconds)["per_second"]


def published_by_nats_py(seconds):
    async def publish(urls):
        nats = Nats("peer")
        await nats.connect(urls, "peer")
        await nats.set_up(3, 1)
        streams, count = nats.client.jetstream(publish_async_max_pending=WINDOW), 0
        await nats.persist("publish", lambda: streams.publish("peer.journal", b""))
        began = time.monotonic()
        while time.monotonic() - began < seconds:
            await streams.publish_async("peer.journal", bytes(64))
            count += 1
        await streams.publish_async_completed()
        rate, stored = count / (time.monotonic() - began), (await nats.state(nats.journal)).messages - 1
        await nats.close()
        if stored < count:
            raise Lost(f"{count - stored} of {count} messages were not stored")
        return rate

    with jetstream() as nats:
        return asyncio.run(publish([server.url for server in nats]))


@contextlib.contextmanager
def cluster(count):
    with tempfile.TemporaryDirectory() as folder, jetstream() as nats, contextlib.ExitStack() as stack:
        Path(folder).chmod(0o755)  # for PostgreSQL's own user
        postgres = LocalPostgres(Path(folder, "postgres"))
        stack.callback(postgres.kill)
        postgres.start()
        config = Path(folder, "headrace.yaml")
        config.write_text(
            main_job_rows.CONFIG.read_text() + "cluster: {sharedFolder: files}\nlogging: {level: warning}\n"
        )
        flags = [*nats_flags(nats), "--postgres", postgres.url()]
        with ThreadPoolExecutor() as pool:
            starts = [servers.headrace(config, flags=[*flags, "--node", str(each)]) for each in range(count)]
            nodes = list(pool.map(stack.enter_context, starts))

        def have_partitions():
            listed = main_job_rows.get(nodes[0], "/api/v1/nodes")["items"]
            shares = [sum(unit.startswith("routes/") for unit in node["runs"]) for node in listed]
            return shares == [ClusterConfig().partitions // count] * count

        servers.wait_for(have_partitions, "the partitions to spread")
        yield nodes, [server.process.pid for server in nats], postgres.process.pid


async def can_place_a_stream(nats):
    deadline = time.monotonic() + FORM_S_MAX
    while time.monotonic() < deadline:
        with contextlib.suppress(errors.Error):
            return await nats.streams.add_stream(name="probe", num_replicas=3)
        await asyncio.sleep(0.1)
    return False


async def seconds_without_a_leader(started):
    """From the death of the journal's leader to the next commit, with one follower behind the other."""
    nats = Nats("election")
    await nats.connect([server.url for server in started], "election")
    if not await can_place_a_stream(nats):
        await nats.close()
        return None
    await nats.set_up(3, 1)
    name = (await nats.persist("look", lambda: nats.streams.stream_info(nats.journal))).cluster.leader
    await nats.close()
    leader, ahead, behind = sorted(started, key=lambda server: server.folder.name != name)
    nats = Nats("election")
    await nats.connect([ahead.url], "election")
    writer = JournalAppender(nats)
    await writer.take_over()
    behind.process.send_signal(signal.SIGSTOP)
    await writer.append(bytes(LAG_BYTES))
    leader.kill()
    behind.process.send_signal(signal.SIGCONT)
    began = time.monotonic()
    await writer.append(b"next")
    seconds = time.monotonic() - began
    await nats.close()
    return seconds


def cluster_elections(rounds):
    ports = free_ports(9 * rounds)  # none twice, or survivors would dial another round's server

    def once(number):
        with jetstream(ports[number::rounds]) as started:
            return asyncio.run(seconds_without_a_leader(started))

    version = subprocess.check_output([find_program(), "--version"], text=True).strip()
    with ThreadPoolExecutor(ELECTIONS_AT_ONCE) as pool:
        results = list(pool.map(once, range(rounds)))
    if unformed := results.count(None):
        print(f"{unformed} of {rounds} new sets of servers could place no stream within {FORM_S_MAX} s.")
    waits = ", ".join(f"{each:.1f}" for each in sorted(filter(None, results)))
    print(f"Seconds that a commit waits when the leader is killed ({version}): {waits}", flush=True)


ROWS = {
    "cluster": Row(
        "Cluster: confirmed publishes through a node",
        {"Headrace": confirmed_through_a_node, "nats-py": published_by_nats_py},
        1,
    )
}
FIGURES = {"cluster-elections": cluster_elections}
