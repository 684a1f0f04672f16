"""A client that is refused in the middle of a long write still reads why."""

import socket

import pytest

from headrace.wires.mqtt import codes
from headrace.wires.mqtt.encoding import encode
from headrace.wires.mqtt.packets import Connect, Publish
from tests.support.sessions import STOMP_GREETING, amqp_greeting, publish_frames

BODY = bytes(8 << 20)
REQUESTS = {
    "mqtt": lambda: encode(Connect(codes.V5, "c"), codes.V5) + encode(Publish("t", BODY), codes.V5),
    "stomp": lambda: STOMP_GREETING + b"SEND\ndestination:q\ncontent-length:%d\n\n%b\0" % (len(BODY), BODY),
    "amqp": lambda: amqp_greeting() + publish_frames("q", BODY),
}


@pytest.fixture(scope="module")
def server(start_module_server):
    return start_module_server({"mqtt": {"packetBytesMax": 1000}, "broker": {"messageBytesMax": 1000}})


@pytest.mark.parametrize("wire", REQUESTS)
def test_oversized_message_is_explained(server, wire):
    with socket.create_connection(("127.0.0.1", server.ports[wire]), timeout=20) as link:
        link.sendall(REQUESTS[wire]())
        assert b"limit of 1000" in link.makefile("rb").read()
