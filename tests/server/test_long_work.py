"""Long work leaves room for other requests. The tests see that in the order of answers."""

import json
import os
import signal
import socket
from contextlib import closing
from http.client import HTTPConnection

import pytest

from headrace.wires.mqtt import codes
from headrace.wires.mqtt.encoding import encode
from headrace.wires.mqtt.packets import Publish, SimplePacket, Subscribe, TopicFilter
from tests.support.crowd import publish_all
from tests.support.management import Manager
from tests.support.plain_mqtt import PlainMqtt
from tests.support.server import wait_until
from tests.support.sessions import STOMP_GREETING

TOPICS = [f"site/{number // 100}/{number % 100}" for number in range(10_000)]


@pytest.fixture(scope="module", autouse=True)
def _retained(server):
    with PlainMqtt(server.mqtt_port) as publisher:
        publish_all(publisher, [(topic, b"21.5") for topic in TOPICS], retain=True)


def test_a_ping_is_answered_before_the_last_retained_message(server):
    with PlainMqtt(server.mqtt_port) as client:
        requests = [Subscribe(1, [TopicFilter("site/#", 0)], {}), SimplePacket(codes.PINGREQ)]
        client.socket.sendall(b"".join(encode(request, codes.V5) for request in requests))
        packets = [client.next() for _ in range(len(TOPICS) + 2)]
    assert [packet.topic for packet in packets if isinstance(packet, Publish)] == TOPICS
    assert packets.index(SimplePacket(codes.PINGRESP)) < 1000


def test_a_stomp_receipt_comes_before_the_last_retained_message(server):
    subscribe = b"SUBSCRIBE\nid:1\ndestination:/topic/site.#\nx-retain:true\n\n\0"
    received = b""
    with socket.create_connection(("127.0.0.1", server.stomp_port), 60) as link:
        link.sendall(STOMP_GREETING + subscribe + b"SEND\ndestination:/topic/other\nreceipt:r\n\n\0")
        while received.count(b"\0") < len(TOPICS) + 2:
            received += link.recv(1 << 20)
    assert received.count(b"\n\n21.5\0") == len(TOPICS)
    assert received.partition(b"RECEIPT")[0].count(b"\0") < 1000


def test_a_tap_gets_them_all(server):
    api = Manager(server)
    path = f"/taps/{api.post('/taps', {'topic': 'site/+/7'})['id']}"
    wait_until(lambda: [each["topic"] for each in api.get(path)["items"]] == TOPICS[7::100])


@pytest.mark.skipif(os.environ.get("TEST_STORE") == "cluster", reason="it stops one process")
def test_a_publish_is_taken_while_the_topic_tree_is_built(server):
    link = HTTPConnection("127.0.0.1", server.http_port, 60)
    with PlainMqtt(server.mqtt_port) as client, closing(link):
        assert client.publish("before") == 0
        link.request("GET", "/healthz")  # the socket that was read last is the first that epoll reports
        link.getresponse().read()
        server.process.send_signal(signal.SIGSTOP)  # so that it finds both requests at once
        link.request("GET", "/api/v1/topics")
        client.send(Publish("meanwhile", b"x"))
        server.process.send_signal(signal.SIGCONT)
        tree = json.load(link.getresponse())
    assert {row["name"]: row["topics"] for row in tree["items"]} == {"meanwhile": 1, "site": len(TOPICS)}
