"""The main job and a confirmed work queue on three nodes, while one thing after another fails.

A seed chooses the order of the faults, their moments and their victims. FAULT_SEEDS=20 runs twenty seeds.
"""

import itertools
import json
import os
import random
import signal
import socket
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

import duckdb
import httpx
import pika
import pytest

from tests.support.amqp import amqp_channel, amqp_connection, depth, new_queue
from tests.support.cluster import POLLER, Cluster, NatsServers
from tests.support.main_job import example_config, history
from tests.support.management import Manager
from tests.support.mqtt import mqtt_properties, paho_client
from tests.support.postgres import Postgres
from tests.support.routes import as_bytes, update
from tests.support.server import wait_until

ALL_ROLES = "wires,routes,twins"
BACKLOG = 20_000
# Set it on a quiet machine: how soon service returns depends on the load, and on NATS's elections.
BACK_WITHIN_S = os.environ.get("BACK_WITHIN_S")
SEEDS = range(int(os.environ.get("FAULT_SEEDS", 1)))
START_S = 1_710_403_200
PER_WINDOW = 6
DEVICES = [f"pump-{number}" for number in range(8)]
# The first row of each window clears this alarm, and the second raises it.
SWINGS = {"name": "swings", "signal": "flow", "script": f"value % {10**PER_WINDOW} > 1", "ageMax": "36500d"}
DELAYED = {"name": "delayed", "signal": "heat", "above": 0, "for": "2s"}  # its timer runs through a fault
RULES = [SWINGS, DELAYED, {"name": "silent", "silentFor": "20m", "ageMax": "36500d"}]


def value_of(row):
    """A window's sum shows just which readings it holds, and how often."""
    return 10 ** (row % PER_WINDOW) + 10**PER_WINDOW * row


class Load(threading.Thread):
    """Repeats `work` through one node after another, as a client with a list of addresses does."""

    def __init__(self, cluster, work):
        super().__init__(daemon=True)
        self.cluster, self.work = cluster, work
        self.stopping = False
        self.start()

    def run(self):
        for node in itertools.cycle(list(self.cluster.nodes)):
            if self.stopping:
                return
            with suppress(pika.exceptions.AMQPError, OSError, AssertionError, RuntimeError):
                if node not in self.cluster.frozen:
                    self.work(self, node)
            time.sleep(0.1)

    def stop(self):
        self.stopping = True
        self.join(60)


@contextmanager
def amqp_until_frozen(node, cluster):
    """pika's heartbeats take up to 14 s to find a peer silent, which is not the cluster's outage."""
    with amqp_channel(node.amqp_port, heartbeat=2) as channel:
        wire, left = channel.connection._impl._transport._sock, threading.Event()

        def cut():
            while not left.wait(0.2):
                if node in cluster.frozen:
                    with suppress(OSError):
                        wire.shutdown(socket.SHUT_RDWR)

        threading.Thread(target=cut, daemon=True).start()
        try:
            yield channel
        finally:
            left.set()


class Plant:
    def __init__(self):
        self.rows = 0  # that every device has had acknowledged
        self.jobs = 0
        self.done = set()

    def publish_readings(self, load, node):
        with paho_client(node.mqtt_port, protocol=5) as client:
            while not load.stopping or self.rows % PER_WINDOW:
                sent = [self._publish(client, device) for device in DEVICES]
                while not all(each.is_published() for each in sent):
                    assert client.is_connected() and node not in load.cluster.frozen
                    time.sleep(0.005)
                self.rows += 1
                time.sleep(0.03)

    def _publish(self, client, device):
        payload = update(value_of(self.rows), device=device, at_ms=1000 * START_S + 10_000 * self.rows)
        stamp = mqtt_properties(UserProperty=[("producer-id", device), ("producer-seq", str(self.rows))])
        return client.publish(f"ecv1/{device}/adapter/main/data/flow", as_bytes(payload), 1, properties=stamp)

    def publish_jobs(self, load, node):
        with amqp_until_frozen(node, load.cluster) as channel:
            while not load.stopping:
                stamp = pika.BasicProperties(headers={"x-producer-id": "jobs", "x-producer-seq": self.jobs})
                channel.basic_publish("jobs", "", b"%d" % self.jobs, stamp)
                self.jobs += 1
                time.sleep(0.01)

    def do_jobs(self, load, node):
        with amqp_until_frozen(node, load.cluster) as channel:
            channel.basic_qos(prefetch_count=50)
            for method, _, body in channel.consume("work", inactivity_timeout=0.2):
                if load.stopping:
                    return
                if method is not None:
                    self.done.add(int(body))
                    channel.basic_ack(method.delivery_tag)

    def rows_in_history(self, node):
        with suppress(httpx.HTTPError):
            answer = POLLER.get(f"{node.url}/ngsi-ld/v1/entities?type=Pump&options=keyValues", timeout=20)
            if answer.is_success and len(answer.json()) == len(DEVICES):
                return min(entity["flow"] // 10**PER_WINDOW for entity in answer.json()) + 1
        return 0


def fill_backlog(node):
    with amqp_connection(node.amqp_port) as connection:
        channel = connection.channel()
        channel.tx_select()
        for number in range(BACKLOG):
            channel._impl.basic_publish("", "backlog", b"%0100d" % number)  # buffered until the commit
            if number % 5000 == 4999:
                channel.tx_commit()


def flow_of(body):
    return json.loads(body)["body"]["samples"][0]["value"]


def take_all(node, queue, read=int):
    with amqp_channel(node.amqp_port) as channel:
        count = depth(channel, queue)
        taken = list(itertools.islice(channel.consume(queue, inactivity_timeout=60), count))
        if taken:  # any that came later go back to the queue
            channel.basic_ack(taken[-1][0].delivery_tag, multiple=True)
        return [read(body) for _, _, body in taken]


class SteadyDevices:
    """One on each node. They number nothing and never send twice, so each publish must count exactly once."""

    def __init__(self, nodes, stack):
        self.acknowledged = []
        self._stack = stack
        self._clients = {node: self._connect(node) for node in nodes}

    def publish_through_all(self, victim):
        """Only the victim's device may have lost its connection."""
        for node, client in self._clients.items():
            if node is victim:
                client = self._clients[node] = self._connect(node)
            assert client.is_connected(), f"the device on {node.name} was dropped"
            client.say(f"steady/{node.name}", b"%d" % len(self.acknowledged))
            self.acknowledged.append(len(self.acknowledged))

    def _connect(self, node):
        return self._stack.enter_context(paho_client(node.mqtt_port, reconnect_on_failure=False))


def fault_config():
    config = example_config() | {"twins": {"history": {"instancesPerPage": 100_000}}}
    config["routes"][1]["pipeline"][0]["aggregate"] |= {"fn": ["count", "sum"], "idle": "1h"}
    watching = {"id": "watch", "subscribe": ["ecv1/+/adapter/main/data/flow", "once/+"], "target": "local"}
    config["routes"] += [
        watching | {"pipeline": [{"alarm": rule} for rule in RULES], "publish": {"topic": "watched"}},
        {"id": "steady", "subscribe": ["steady/+"], "target": "local", "publish": {"topic": "routed"}},
    ]
    config["streams"][0]["sink"]["rollEverySecs"] = 2
    return config


def declare_queues(node):
    with amqp_channel(node.amqp_port) as channel:
        channel.exchange_declare("jobs", "fanout", durable=True)
        for queue in ("work", "audit"):
            channel.queue_bind(new_queue(channel, queue), "jobs")
        new_queue(channel, "backlog")
        keys = {"alarms": "ecv1.*.*.evt.#", "tapped": f"ecv1.{DEVICES[0]}.adapter.#", "routed": "routed"}
        for queue, key in keys.items():
            channel.queue_bind(new_queue(channel, queue), "amq.topic", key)


@pytest.mark.timeout(900)
@pytest.mark.parametrize("seed", SEEDS)
def test_nothing_acknowledged_is_lost_or_counted_twice_and_service_returns(tmp_path, record_property, seed):
    chance, outages = random.Random(seed), {}
    with ExitStack() as stack:
        nats, postgres = stack.enter_context(NatsServers()), stack.enter_context(Postgres())
        settings = {"nats": nats, "database": postgres.new_database(), "snapshotAfterMib": 2, "partitions": 4}
        cluster = stack.enter_context(Cluster(tmp_path, fault_config(), **settings))
        nodes = cluster.start(ALL_ROLES, ALL_ROLES, ALL_ROLES)
        cluster.frozen, cluster.postgres = set(), postgres
        declare_queues(nodes[0])
        fill_backlog(nodes[1])
        plant, steady = Plant(), SteadyDevices(nodes, stack)
        loads = [Load(cluster, work) for work in (plant.publish_readings, plant.publish_jobs, plant.do_jobs)]
        for load in loads:
            stack.callback(load.stop)

        def seconds_until_service(through):
            """Until work that begins now has gone all the way."""
            started_s, rows, jobs = time.monotonic(), plant.rows + 2, plant.jobs + 2
            wait_until(lambda: jobs in plant.done and plant.rows >= rows, 120, "acknowledgements")
            wait_until(lambda: plant.rows_in_history(through) >= rows, 120, "the twins")
            return time.monotonic() - started_s

        seconds_until_service(nodes[0])
        for fault in chance.sample(FAULTS, len(FAULTS)):
            Manager(nodes[0]).publish(f"once/{fault.__name__}", '{"heat": 1}')
            time.sleep(chance.random() / 2)
            with fault(cluster, chance) as victim:
                survivor = next(each for each in nodes if each is not victim)
                outages[fault.__name__] = round(seconds_until_service(survivor), 1)
            for node in nodes:
                wait_until(lambda node=node: node.readiness()[0] == 200, 120, "a whole cluster")
            steady.publish_through_all(victim)
            seconds_until_service(nodes[0])
        record_property("outages", outages)
        print(outages)

        for load in loads[:2]:
            load.stop()
        wait_until(lambda: len(plant.done) >= plant.jobs, 60, "the last jobs")
        loads[2].stop()
        assert plant.done == set(range(plant.jobs))
        assert take_all(nodes[0], "audit") == list(range(plant.jobs))
        assert take_all(nodes[2], "backlog") == list(range(BACKLOG))
        assert take_all(nodes[1], "tapped", flow_of) == list(map(value_of, range(plant.rows)))
        check_history_and_archive(cluster, plant)
        check_alarms(nodes[1], plant, outages)
        assert sorted(take_all(nodes[0], "routed")) == steady.acknowledged
        assert nats.stream(f"{cluster.name}_snapshots").state.messages, "no snapshot was made"
    if BACK_WITHIN_S is not None:
        assert max(outages.values()) < float(BACK_WITHIN_S), outages


def check_history_and_archive(cluster, plant):
    node, rows = cluster.nodes[0], plant.rows
    wait_until(lambda: plant.rows_in_history(node) == rows, 60, "the last readings")
    for device in DEVICES:
        assert history(node, device) == {"flow": [(START_S + 10 * row, value_of(row)) for row in range(rows)]}
    assert httpx.post(f"{node.url}/api/v1/routes/per-minute/flush", timeout=60).is_success
    expected = [
        (device, 1000 * (START_S + 10 * row), PER_WINDOW, sum(map(value_of, range(row, row + PER_WINDOW))))
        for device in DEVICES
        for row in range(0, rows, PER_WINDOW)
    ]
    query = "SELECT device, windowStartMs, aggCount, aggSum FROM read_parquet(?) ORDER BY ALL"

    def archived():
        return duckdb.execute(query, [str(cluster.files / "archive" / "*.parquet")]).fetchall()

    wait_until(lambda: len(archived()) >= len(expected), 60, "the last windows")
    assert archived() == expected


def check_alarms(node, plant, faults):
    """Each transition made one event, in order, and no outage passed for silence."""
    windows, told = plant.rows // PER_WINDOW, {}
    expected = {("swings", f"{device}/flow"): (["raised", "cleared"] * windows)[:-1] for device in DEVICES}
    expected |= {("delayed", f"once/{fault}"): ["raised"] for fault in faults}

    def all_have_come():
        for event in take_all(node, "alarms", json.loads):
            context = event["body"].get("context", {})
            if context.get("route") == "watch" and "event" in context:
                told.setdefault((context["name"], context["key"]), []).append(context["event"])
        return sum(map(len, told.values())) >= sum(map(len, expected.values()))

    wait_until(all_have_come, 60, "the last events")
    assert told == expected
    activations = {
        (each["name"], each["key"]): each["activations"] for each in Manager(node).items("/alarms")
    }
    assert activations == {alarm: its.count("raised") for alarm, its in expected.items()}


# Each fault yields the node that it takes out, if any, and mends it afterwards.


@contextmanager
def kill_the_brokers_node(cluster, chance):
    victim = cluster.owner_of("broker", cluster.nodes[0])
    victim.kill()
    yield victim
    survivor = next(each for each in cluster.nodes if each is not victim)
    assert cluster.listed(survivor)[victim.name]["state"] == "down"
    assert (
        f'headrace_node_up{{node="{victim.name}"}} 0.0'
        in POLLER.get(f"{survivor.url}/metrics", timeout=60).text
    )
    victim.start()


@contextmanager
def freeze_the_twins_node(cluster, chance):
    """With its shards, and often the broker. It wakes up believing that they are still its own."""
    victim = cluster.owner_of("twins", cluster.nodes[0])
    earlier = len(victim.log())
    cluster.frozen.add(victim)
    victim.signal_all(signal.SIGSTOP)
    yield victim
    victim.signal_all(signal.SIGCONT)
    wait_until(lambda: "the twins worker ended" in victim.log()[earlier:], 60, "the old owner to give way")
    cluster.frozen.clear()


@contextmanager
def kill_a_shards_process(cluster, chance):
    cluster.owner_of(f"routes/{chance.randrange(4)}", cluster.nodes[0]).signal_worker(
        "routes", signal.SIGKILL
    )
    yield None


@contextmanager
def move_a_shard_to_a_new_node_and_back(cluster, chance):
    [node] = cluster.start("routes")
    wait_until(lambda: cluster.listed(cluster.nodes[0])[node.name]["runs"], 60, "a shard on the new node")
    node.stop()
    cluster.nodes.remove(node)
    wait_until(
        lambda: node.name not in cluster.listed(cluster.nodes[0]), 60, "the stopped node to be unlisted"
    )
    assert "Traceback" not in node.log(), node.log()
    yield None


@contextmanager
def kill_a_streams_leader(cluster, chance):
    leader = cluster.nats.leader_of(f"{cluster.name}_{chance.choice(['journal', 'partition_0'])}")
    leader.kill()
    yield None
    leader.start()


@contextmanager
def kill_all_nats_servers(cluster, chance):
    for server in cluster.nats.servers:
        server.process.send_signal(signal.SIGSTOP)
    for server in cluster.nats.servers:
        server.kill()
    for server in cluster.nats.servers:
        server.start()
    yield None


@contextmanager
def restart_postgres(cluster, chance):
    cluster.postgres.kill()
    wait_until(lambda: "cannot reach PostgreSQL" in cluster.nodes[0].readiness()[1], 60, "an unready node")
    cluster.postgres.start()
    yield None


FAULTS = [
    kill_the_brokers_node,
    freeze_the_twins_node,
    kill_a_shards_process,
    move_a_shard_to_a_new_node_and_back,
    kill_a_streams_leader,
    kill_all_nats_servers,
    restart_postgres,
]


@pytest.mark.timeout(400)
def test_without_a_quorum_a_publish_is_held_until_there_is_one_again(tmp_path):
    with NatsServers() as nats, Cluster(tmp_path, nats=nats) as cluster:
        [node] = cluster.start("wires")
        leader = nats.leader_of(f"{cluster.name}_journal")
        others = [server for server in nats.servers if server is not leader]
        with paho_client(node.mqtt_port, "keeper", clean_session=False) as client:
            client.listen("held")
            for server in others:
                server.kill()
            wait_until(lambda: "most NATS servers must be up" in node.readiness()[1], 60, "an unready node")
            wait_until(lambda: "cannot write the journal" in node.log(), 60, "a warning")
            # Another owner may have a subscriber for it by now, so even this one must wait.
            unheard, sent = client.publish("nobody", b"", 1), client.publish("held", b"once", 1)
            listing = httpx.get(f"{node.url}/api/v1/queues", timeout=120)
            assert listing.status_code == 503 and "cannot commit" in listing.text
            assert not unheard.is_published() and not sent.is_published() and client.messages.empty()
            others[0].start()
            sent.wait_for_publish(120)
            assert sent.is_published() and client.next().payload == b"once"
            client.say("held", b"after")
            assert client.next().payload == b"after"
