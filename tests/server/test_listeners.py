"""Several listeners for each wire, on one server and on a cluster's front."""

import ssl

import httpx
import pika
import pytest
import trustme

from tests.support.amqp import amqp_channel
from tests.support.cluster import nats_flags, new_name, shared_nats
from tests.support.mqtt import paho_client
from tests.support.ports import reserve_port
from tests.support.postgres import new_database
from tests.support.server import WIRES, run_headrace


@pytest.mark.parametrize("is_cluster", [False, True])
def test_each_listener_has_its_own_tls_and_namespace(start_server, tmp_path, is_cluster):
    authority, trusting, pem = trustme.CA(), ssl.create_default_context(), tmp_path / "server.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    authority.configure_trust(trusting)
    ports = {wire: reserve_port() for wire in WIRES}
    north = {"namespace": "north", "tls": {"cert": str(pem), "key": str(pem)}}
    config = {wire: {"listeners": {"north": {"listen": str(ports[wire]), **north}}} for wire in WIRES}
    flags = []
    if is_cluster:
        config["cluster"] = {"name": new_name(), "partitions": 1}
        flags = [*nats_flags(shared_nats().servers), "--postgres", new_database()]
    server = start_server(config, flags=flags)
    assert f"MQTT   north: 127.0.0.1:{ports['mqtt']} (TLS)" in server.log()

    with (
        paho_client(ports["mqtt"], "there", lambda client: client.tls_set_context(trusting)),
        paho_client(server.mqtt_port, "here"),
    ):
        with amqp_channel(ports["amqp"], ssl_options=pika.SSLOptions(trusting, "127.0.0.1")) as channel:
            channel.queue_declare("northern", durable=True)

        def listed(url, what, member):
            return [
                each[member] for each in httpx.get(f"{url}/api/v1/{what}", verify=trusting).json()["items"]
            ]

        secure = f"https://127.0.0.1:{ports['http']}"
        assert listed(secure, "sessions", "client") == ["there"]
        assert listed(server.url, "sessions", "client") == ["here"]
        assert "northern" in listed(secure, "queues", "name")
        assert "northern" not in listed(server.url, "queues", "name")
        assert 'headrace_connections{wire="mqtt"} 2.0' in httpx.get(f"{server.url}/metrics").text

    del config["stomp"]
    assert server.reload(config)
    assert "stomp.listeners.north has changed, which takes effect only after a restart" in server.log()


def test_a_named_listener_beyond_loopback_needs_users(tmp_path):
    (tmp_path / "headrace.yaml").write_text("mqtt: {listeners: {wide: {listen: '0.0.0.0:0'}}}")
    done = run_headrace("serve", *(f"--{wire}=127.0.0.1:0" for wire in WIRES), cwd=tmp_path)
    assert done.returncode and "mqtt.listeners.wide.listen: it is reachable from other" in done.stderr
