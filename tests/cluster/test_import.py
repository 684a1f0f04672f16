"""`headrace import --nats`: a single server's work goes on in a cluster."""

import shutil

import duckdb
import httpx
import pika

from tests.support.amqp import amqp_channel, drain, new_queue, send
from tests.support.cluster import Cluster
from tests.support.main_job import example_config, finish, history, start_replay
from tests.support.server import run_headrace, wait_until

START_S = 1_710_403_200
DEVICES = ("north", "south", "east")
ADMIN = ("root", "a long password")


def replay(server, path, rows):
    path.write_text("time,flow\n" + "".join(f"{START_S + row * 10},{row}\n" for row in rows))
    for running in [start_replay(server, path, device) for device in DEVICES]:
        finish(running)


def windows(cluster):
    query = "SELECT device, aggSum FROM read_parquet(?) ORDER BY device, windowStartMs"
    return duckdb.execute(query, [str(cluster.files / "archive" / "*.parquet")]).fetchall()


def test_open_windows_a_paused_routes_backlog_a_queue_and_a_user_move(start_server, tmp_path):
    config, file, readings = example_config(), tmp_path / "all.export", tmp_path / "readings.csv"
    config["routes"][1]["pipeline"][0]["aggregate"]["fn"].append("sum")
    config["streams"][0]["sink"]["maxFileBytes"] = 1
    config |= {"flushOnStop": False, "access": {"allowAnonymous": True, "anonymousRoles": ["admin"]}}
    server = start_server(config, env={"HEADRACE_POSTGRES": ""})
    with amqp_channel(server.amqp_port) as channel:
        queue = new_queue(channel)
        send(channel, queue, b"1", b"2")
    replay(server, readings, range(9))
    httpx.post(f"{server.url}/api/v1/routes/live/pause").raise_for_status()
    replay(server, readings, range(9, 15))
    user = {"name": ADMIN[0], "password": ADMIN[1], "roles": ["admin"]}
    httpx.post(f"{server.url}/api/v1/users", json=user, timeout=60).raise_for_status()
    server.stop()
    assert run_headrace("export", file, "--data", server.data).returncode == 0

    with Cluster(tmp_path, config) as cluster:
        command = ["import", file, *cluster.store_flags()]
        imported = run_headrace(*command)
        assert "Route per-minute brings state" in imported.stdout, imported.stderr
        assert f"folders into {cluster.files}" in imported.stdout
        assert "has been used" in run_headrace(*command).stderr
        shutil.copytree(server.data / "archive", cluster.files / "archive")
        [node] = cluster.start("wires,routes,twins")

        with amqp_channel(node.amqp_port, credentials=pika.PlainCredentials(*ADMIN)) as channel:
            assert drain(channel, queue) == [b"1", b"2"]
        replay(node, readings, range(15, 25))
        assert len(history(node, "north")["flow"]) == 9
        httpx.post(f"{node.url}/api/v1/routes/live/resume", auth=ADMIN, timeout=60).raise_for_status()
        expected = {"flow": [(START_S + row * 10, row) for row in range(25)]}
        wait_until(lambda: all(history(node, device) == expected for device in DEVICES), 60)
        httpx.post(f"{node.url}/api/v1/routes/per-minute/flush", auth=ADMIN, timeout=60).raise_for_status()
        sums = [sum(range(row, min(row + 6, 25))) for row in range(0, 25, 6)]
        wait_until(lambda: len(windows(cluster)) >= len(sums) * len(DEVICES), 60)
        node.stop()
    assert windows(cluster) == [(device, total) for device in sorted(DEVICES) for total in sums]
