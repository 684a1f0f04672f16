"""A consumer that stops reading costs bounded memory, and the others still get everything."""

import re
import socket
from contextlib import ExitStack
from pathlib import Path
from urllib.request import urlopen

from pika import spec

from headrace.wires.mqtt import codes
from headrace.wires.mqtt.encoding import encode
from headrace.wires.mqtt.packets import Connect, Subscribe, TopicFilter
from tests.support.amqp import amqp_channel, depth, new_queue, receive, send
from tests.support.sessions import STOMP_GREETING, amqp_greeting, methods

BODY = bytes(256 << 10)
COUNT = 400  # 100 MiB


def memory_mib(server):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]) / 1024


def stall(port, request, last_answer):
    """Subscribes, and then reads nothing more."""
    link = socket.create_connection(("127.0.0.1", port), timeout=20)
    link.sendall(request)
    answers = b""
    while last_answer not in answers:
        data = link.recv(65536)
        assert data, "the server closed the connection"
        answers += data
    return link


def mqtt_request(qos):
    packets = Connect(codes.V311, f"stalled-{qos}"), Subscribe(1, [TopicFilter("t", qos)])
    return b"".join(encode(each, codes.V311) for each in packets)


def test_stalled_consumers_of_every_wire(start_server):
    server = start_server()
    consume = methods(spec.Basic.Consume(queue="stalled", consumer_tag="stalled-tag", no_ack=True))
    subscribe = b"SUBSCRIBE\nid:s\ndestination:/topic/t\nreceipt:r\n\n\0"
    with amqp_channel(server.amqp_port) as channel, ExitStack() as stack:
        for queue in ("stalled", "reading"):
            channel.queue_bind(new_queue(channel, queue), "amq.topic", "t")
        stack.enter_context(stall(server.amqp_port, amqp_greeting() + consume, b"stalled-tag"))
        stack.enter_context(stall(server.stomp_port, STOMP_GREETING + subscribe, b"RECEIPT"))
        for qos in (0, 1):
            stack.enter_context(stall(server.mqtt_port, mqtt_request(qos), b"\x90\x03"))
        before = memory_mib(server)
        for _ in range(COUNT // 8):
            send(channel, "t", *[BODY] * 8, exchange="amq.topic", delivery_mode=2)
            assert [each[2] for each in receive(channel, "reading", 8)] == [BODY] * 8
        assert memory_mib(server) - before < 80
        assert depth(channel, "stalled") > COUNT * 0.6
        with urlopen(f"{server.url}/metrics") as answer:
            drops = dict(re.findall(r'dropped_total{.*reason="(\w+)"} (\d+)', answer.read().decode()))
        assert COUNT * 0.6 < int(drops.pop("mqtt_slow_client")) < COUNT and set(drops.values()) <= {"0"}
