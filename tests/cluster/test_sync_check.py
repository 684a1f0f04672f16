"""A node starts only on a NATS that syncs before it answers."""

import asyncio
import ssl
import threading

import httpx
import msgspec
import pytest

from headrace.storage.errors import StoreError
from headrace.storage.jetstream.connection import Nats
from headrace.storage.jetstream.sync_check import Survey, Varz, ask_monitors
from tests.support.cluster import Node, OneNats, nats_flags, shared_nats
from tests.support.ports import reserve_port
from tests.support.server import run_headrace, wait_until

ALONE = {"cluster": {"replicas": 1}}
WIRES_ONLY = ["--roles", "wires"]
FREE_PORTS = [f"--{wire}=127.0.0.1:0" for wire in ("mqtt", "amqp", "stomp", "http")]


def with_system_account(nats):
    nats.config |= {
        "accounts": {
            "SYS": {"users": [{"user": "sys", "password": "hunter2"}]},
            "PLANT": {"jetstream": "enabled", "users": [{"user": "node", "password": "x"}]},
        },
        "system_account": "SYS",
        "no_auth_user": "node",
    }
    return ["--nats", nats.url, "--nats-system", nats.url.replace("//", "//sys:hunter2@")]


def by_monitor(nats):
    return nats_flags([nats])


@pytest.mark.parametrize("flags_of", [by_monitor, with_system_account])
def test_a_nats_that_does_not_sync_is_refused_before_anything_is_stored(tmp_path, flags_of):
    nats = OneNats(tmp_path / "lazy", syncs=False)
    flags = flags_of(nats)
    with nats:
        done = run_headrace("serve", *flags, *WIRES_ONLY, *FREE_PORTS, cwd=tmp_path)
        assert done.returncode == 3 and "hunter2" not in done.stderr
        assert "server lazy (2." in done.stderr and "sync_interval: always" in done.stderr
        assert httpx.get(f"{nats.monitor_url}/jsz").json()["streams"] == 0


@pytest.mark.parametrize(
    ("syncs", "flags_of"),
    [(True, with_system_account), (False, lambda nats: ["--nats", nats.url, "--allow-unsynced"])],
)
def test_the_system_account_or_the_operators_word_lets_a_node_start(tmp_path, syncs, flags_of):
    nats = OneNats(tmp_path / "nats", syncs=syncs)
    node = Node(tmp_path / "node", ALONE, flags=[*flags_of(nats), *WIRES_ONLY])
    with nats:
        try:
            assert node.start().readiness() == (200, "ready\n")
        finally:
            node.kill()


def test_a_node_waits_for_a_monitor_that_does_not_answer_and_says_so(tmp_path):
    with OneNats(tmp_path / "nats") as nats:
        silent = reserve_port(nats)
        flags = ["--nats", nats.url, "--nats-monitor", f"http://u:hunter2@127.0.0.1:{silent}", *WIRES_ONLY]
        node = Node(tmp_path / "node", ALONE, flags=flags)
        node.launch()

        def reason():
            try:
                return node.readiness()[1]
            except httpx.TransportError:
                return ""

        try:
            wait_until(lambda: f"whether NATS syncs: no answer from 127.0.0.1:{silent}" in reason(), 60)
            assert httpx.get(f"{nats.monitor_url}/jsz").json()["streams"] == 0
        finally:
            node.kill()


async def test_most_servers_must_answer_and_all_must_be_named():
    servers = shared_nats().servers
    nats = Nats("any")
    await nats.connect([servers[0].url], "test")
    connected = nats.client.server_id
    await nats.close()
    async with asyncio.timeout(60):
        while (survey := await ask_monitors([each.monitor_url for each in servers])).doubt(connected):
            await asyncio.sleep(0.1)
        while not all(each.jetstream.meta.leader for each in survey.answers):
            survey = await ask_monitors([each.monitor_url for each in servers])
    ours, *others = sorted(survey.answers, key=lambda each: each.server_id != connected)

    assert Survey([ours, others[0]], ["down"]).doubt(connected) == ""
    assert Survey([ours], ["down", "too"]).doubt(connected) == "down; too"
    assert Survey([ours], reaches_all=True).doubt(connected) == "most NATS servers do not answer"
    with pytest.raises(StoreError, match="has 3 servers, and --nats-monitor names 2"):
        Survey([ours, ours, others[0]]).doubt(connected)
    with pytest.raises(StoreError, match="not among those that were asked"):
        survey.doubt("a server of another system")


def test_a_leader_that_counts_too_few_servers_is_named():
    def survey(leaders_count):
        groups = {"a": {"leader": "b", "cluster_size": 2}, "c": {"leader": "b", "cluster_size": 3}}
        groups["b"] = {"leader": "b", "cluster_size": leaders_count}
        answers = [
            {"server_id": name, "server_name": name, "version": "2.10.27", "jetstream": {"meta": group}}
            for name, group in groups.items()
        ]
        return Survey(msgspec.convert(answers, list[Varz]))

    assert (survey(2).leader_that_miscounts(), survey(3).leader_that_miscounts()) == ("b", "")


@pytest.mark.parametrize(("scheme", "expected"), [("http", []), ("https", [False])])
async def test_asking_loads_no_authorities_on_the_event_loop(monkeypatch, scheme, expected):
    loop_thread, on_the_loop = threading.current_thread(), []

    def load(*_):
        on_the_loop.append(threading.current_thread() is loop_thread)

    monkeypatch.setattr(ssl.SSLContext, "load_default_certs", load)
    survey = await ask_monitors([f"{scheme}://127.0.0.1:{reserve_port()}" for _ in range(3)])
    assert len(survey.failures) == 3 and on_the_loop == expected
