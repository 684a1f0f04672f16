"""`headrace backup` and `restore`, of a cluster under load and of a server on PostgreSQL."""

import json
import threading
import zipfile

import httpx
import pytest

from tests.support.amqp import amqp_channel, drain, new_queue
from tests.support.cluster import Cluster
from tests.support.main_job import history
from tests.support.mqtt import paho_client
from tests.support.postgres import new_database
from tests.support.routes import as_bytes, route, update
from tests.support.server import run_headrace, wait_until

START_S = 1_710_403_200
DEVICES = ("north", "south", "east", "west")
FILTER = "ecv1/+/+/+/data/#"
CONFIG = {
    "routes": [
        {"id": "live", "subscribe": [FILTER], "target": "twin", "twin": {"type": "Pump"}},
        {"id": "echo", "subscribe": [FILTER], "target": "local", "publish": {"topic": "echoed"}},
    ]
}


def publish(client, row):
    device = DEVICES[row % len(DEVICES)]
    payload = update(row, device=device, at_ms=1000 * (START_S + row))
    client.say(f"ecv1/{device}/adapter/main/data/flow", as_bytes(payload))


def rows_in_history(server):
    return sorted(value for device in DEVICES for _, value in history(server, device).get("flow", ()))


def rows_of(bodies):
    return [json.loads(body)["body"]["samples"][0]["value"] for body in bodies]


@pytest.mark.timeout(400)
def test_a_backup_under_load_restores_queues_routes_and_twins_as_of_one_moment(tmp_path):
    file, acknowledged, is_over = tmp_path / "plant.backup", [], threading.Event()

    def keep_publishing(node):
        with paho_client(node.mqtt_port) as client:
            while not is_over.is_set():
                publish(client, len(acknowledged))
                acknowledged.append(len(acknowledged))

    with Cluster(tmp_path / "old", CONFIG, snapshotAfterMib=0.5) as old:
        [node] = old.start("wires,routes,twins")
        with amqp_channel(node.amqp_port) as channel:
            channel.queue_bind(new_queue(channel, "input"), "amq.topic", "ecv1.*.*.*.data.#")
            channel.queue_bind(new_queue(channel, "output"), "amq.topic", "echoed")
        load = threading.Thread(target=keep_publishing, args=(node,))
        load.start()
        try:
            before = len(wait_until(lambda: len(acknowledged) > 100 and list(acknowledged), 60))
            done = run_headrace("backup", file, *old.store_flags())
        finally:
            is_over.set()
            load.join()
        assert "Wrote and verified" in done.stdout, done.stderr
        assert "add --nats" in run_headrace("backup", tmp_path / "half", "--postgres", old.database).stderr
        assert "database has been used" in run_headrace("restore", file, *old.store_flags()).stderr
        into_old_nats = [*old.store_flags()[:-1], new_database()]
        assert "another cluster.name" in run_headrace("restore", file, *into_old_nats).stderr

    with Cluster(tmp_path / "new", CONFIG, partitions=2) as new:
        done = run_headrace("restore", file, *new.store_flags())
        assert done.returncode == 0, done.stderr
        [node] = new.start("wires,routes,twins")
        with amqp_channel(node.amqp_port) as channel:
            rows, echoed = rows_of(drain(channel, "input")), []
            assert rows == list(range(len(rows))) and before <= len(rows) < len(acknowledged)
            # A publish that was under way at that moment may have reached the routes alone.
            later = range(len(acknowledged), len(acknowledged) + len(DEVICES))
            with paho_client(node.mqtt_port) as client:
                for row in later:
                    publish(client, row)
            wait_until(
                lambda: echoed.extend(rows_of(drain(channel, "output"))) or set(later) <= set(echoed), 60
            )
        routed = len(echoed) - len(later)
        assert sorted(echoed) == [*range(routed), *later] and routed >= len(rows)
        wait_until(lambda: rows_in_history(node) == sorted(echoed), 60, "each reading once")
        assert "gone back in time" not in node.log()


def test_a_server_on_postgresql_is_restored_and_a_damaged_backup_is_refused(start_server, tmp_path):
    file, first, second = tmp_path / "plant.backup", new_database(), new_database()
    assert "nothing to back up" in run_headrace("backup", file, "--postgres", first).stderr
    server = start_server(CONFIG, flags=["--postgres", first])
    with paho_client(server.mqtt_port) as client:
        for row in range(8):
            publish(client, row)
    assert run_headrace("backup", file, "--postgres", first).returncode == 0
    assert "is sound" in run_headrace("verify", file).stdout
    assert "name a new database" in run_headrace("restore", file, "--data", tmp_path / "data").stderr

    whole = file.read_bytes()
    with zipfile.ZipFile(file) as archive:
        largest = max(archive.infolist(), key=lambda entry: entry.compress_size)
    middle = largest.header_offset + 100 + largest.compress_size // 2
    for damaged in (whole[: len(whole) // 2], whole[:middle] + bytes(8) + whole[middle + 8 :]):
        (tmp_path / "damaged").write_bytes(damaged)
        assert "is damaged" in run_headrace("restore", tmp_path / "damaged", "--postgres", second).stderr

    assert run_headrace("restore", file, "--postgres", second).returncode == 0
    restored = start_server(
        CONFIG | {"routes": [*CONFIG["routes"], route("more")]}, flags=["--postgres", second]
    )
    with paho_client(restored.mqtt_port) as client:
        publish(client, 8)
    assert rows_in_history(restored) == list(range(9))
    assert len(httpx.get(f"{restored.url}/ngsi-ld/v1/entities?type=Pump").json()) == len(DEVICES)
