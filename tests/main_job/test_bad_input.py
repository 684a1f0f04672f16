"""Bad input at the front door costs its sender alone."""

import socket

import httpx
import pytest

from tests.support.main_job import example_config
from tests.support.routes import Client, update

CONNECT = b"\x10\x0c\x00\x04MQTT\x04\x02\x00\x00\x00\x00"
TOPIC = "ecv1/pump-1/adapter/main/data/flow"


@pytest.fixture(scope="module")
def server(start_module_server):
    return start_module_server(example_config())


def flow(server):
    return httpx.get(f"{server.url}/ngsi-ld/v1/entities/urn:ngsi-ld:Pump:pump-1").json()["flow"]["value"]


@pytest.mark.parametrize(
    "packet",
    [b"\x30\xff\xff\xff\xff\x01", b"\x30\x03\x00\x09a", b"\x30\x04\x00\x02\xc3\x28", b"\x00\x00", CONNECT],
    ids=["length", "short topic", "not UTF-8", "reserved type", "second CONNECT"],
)
def test_a_malformed_packet_closes_only_its_own_connection(server, packet):
    with (
        Client(server.mqtt_port) as good,
        socket.create_connection(("127.0.0.1", server.mqtt_port), 20) as bad,
    ):
        bad.sendall(CONNECT)
        assert bad.recv(4) == b"\x20\x02\x00\x00"
        bad.sendall(packet)
        assert bad.recv(1) == b""
        good.publish(TOPIC, update(packet.hex()))
    assert flow(server) == packet.hex()


def test_what_a_route_cannot_handle_is_counted_and_blocks_nothing(server):
    bad_time = update(1)
    bad_time["body"]["samples"][0]["sourceTs"] = "yesterday"
    with Client(server.mqtt_port, device="gateway-1") as client:
        client.publish(TOPIC, b"\xff", b"", b"[" * 5000, bad_time, update(42))
        assert [each["deadLetters"] for each in client.command("get-stats")["routes"]] == [4, 4]
    assert flow(server) == 42
