"""A namespace's deletion is whole, even through a crash."""

import socket
import threading
from contextlib import suppress

import httpx
import pytest

from tests.support.amqp import amqp_channel
from tests.support.management import Manager
from tests.support.server import wait_until
from tests.support.stomp import stomp_client


@pytest.mark.parametrize("is_configured_meanwhile", [False, True])
def test_a_deletion_that_a_crash_cut_short_is_finished(start_server, is_configured_meanwhile):
    server, tenant = start_server({}), {"NGSILD-Tenant": "gone"}
    root, url = f"{server.url}/ngsi-ld/v1", f"{server.url}/api/v1/namespaces/gone"
    httpx.put(url).raise_for_status()
    for batch in range(5):
        pumps = [{"id": f"urn:x:{batch}:{number}", "type": "Pump"} for number in range(1000)]
        httpx.post(
            f"{root}/entityOperations/create", json=pumps, headers=tenant, timeout=60
        ).raise_for_status()
    with amqp_channel(server.amqp_port, virtual_host="gone") as channel:
        channel.queue_declare("q", durable=True)

    def delete():
        with suppress(httpx.TransportError):
            httpx.delete(url, timeout=60)

    def names():
        return [row["name"] for row in Manager(server).items("/namespaces")]

    threading.Thread(target=delete).start()
    with httpx.Client(params={"namespace": "gone"}) as client:  # each answer waits for its commit
        while client.get(f"{server.url}/api/v1/queues/q").is_success:
            pass
    server.kill()
    if is_configured_meanwhile:
        server.write_config({"broker": {"namespaces": ["gone"]}})
        assert "gone" in (server.start() and names())
        httpx.post(
            f"{root}/entities", json={"id": "urn:new", "type": "Pump"}, headers=tenant
        ).raise_for_status()
        server.stop()
        server.write_config({})
        server.start()
        assert httpx.get(f"{root}/entities/urn:new", headers=tenant).is_success
    else:
        assert "gone" not in (server.start() and names())
        httpx.put(url).raise_for_status()
        server.crash_and_restart()
        assert httpx.get(f"{root}/entities", params={"type": "Pump"}, headers=tenant).json() == []
        assert wait_until(lambda: "gone" in names())


def test_a_stomp_client_of_a_deleted_namespace_does_not_get_the_listeners(start_server):
    server = start_server({})
    url = f"{server.url}/api/v1/namespaces/gone"
    httpx.put(url).raise_for_status()
    httpx.delete(url).raise_for_status()
    server.crash_and_restart()
    with socket.create_connection(("127.0.0.1", server.stomp_port), timeout=20) as client:
        client.sendall(b"CONNECT\naccept-version:1.2\nhost:gone\n\n\0")
        assert b"namespace 'gone' was deleted" in client.recv(4096)
    httpx.put(url).raise_for_status()
    for host in ("gone", "broker.example"):
        with stomp_client(server.stomp_port, vhost=host) as client:
            client.send("/queue/q", "x")
