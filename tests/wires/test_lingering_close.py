"""A client that is still writing when its connection ends is not reset."""

import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from pika import spec

from headrace.wires.mqtt import codes
from headrace.wires.mqtt.encoding import encode
from headrace.wires.mqtt.packets import Connect, SimplePacket
from tests.support.sessions import STOMP_GREETING, amqp_greeting, methods

AMQP_CLOSE = methods(spec.Connection.Close(200, "", 0, 0), channel=0)
FAREWELLS = {
    "mqtt": (
        encode(Connect(codes.V5, "c"), codes.V5) + encode(SimplePacket(codes.DISCONNECT), codes.V5),
        b"\x20",
    ),
    "amqp": (amqp_greeting() + AMQP_CLOSE, methods(spec.Connection.CloseOk(), channel=0)),
    "stomp": (STOMP_GREETING + b"DISCONNECT\nreceipt:bye\n\n\0", b"receipt-id:bye"),
    "http": (b"GET /api/v1/overview HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\n\r\n", b"200 OK"),
}


@pytest.mark.parametrize("wire", FAREWELLS)
def test_a_client_that_writes_past_its_goodbye_reads_the_answer(server, wire):
    goodbye, answer = FAREWELLS[wire]
    with socket.create_connection(("127.0.0.1", server.ports[wire]), timeout=20) as link:
        link.sendall(goodbye + b"\n" * (16 << 20))
        assert answer in link.makefile("rb").read()


def test_amqplib_closes_right_after_sending(server):
    if not shutil.which("node") or subprocess.run(["node", "-e", "require('amqplib')"]).returncode:
        pytest.skip("it needs node, with amqplib on NODE_PATH")
    script = Path(__file__).parent / "amqp" / "close_after_sending.js"
    ran = subprocess.run(["node", script, str(server.amqp_port), "30"], capture_output=True, timeout=120)
    assert (ran.returncode, ran.stderr) == (0, b"")
