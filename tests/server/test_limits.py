"""Input past each limit is refused at little cost, under a 1 GiB cap, while another client is served.

Sizes and depths are tried at their defaults, and counts at lowered values. The cost is the server's
processor time, which a busy machine does not stretch.
"""

import os
import re
import resource
import socket
import struct
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import quote

import httpx
import msgspec
import pika
import pytest

from headrace.config.schema import Config
from headrace.wires.mqtt.packets import Publish
from tests.support.amqp import amqp_channel, amqp_connection, drain
from tests.support.endpoint import subscription
from tests.support.plain_mqtt import PlainMqtt
from tests.support.server import wait_until
from tests.support.sessions import amqp_greeting, methods

FEW = 5
MIB = 1 << 20
COUNTS = ("queuesMax", "exchangesMax", "bindingsMax", "retainedMax", "producersMax")
CONFIG = {
    "mqtt": {"subscriptionsMax": FEW, "sessionsMax": 20, "connectTimeoutSeconds": 5},
    "amqp": {"consumersMax": FEW, "channelsMax": 8, "transactionBytesMax": MIB, "connectTimeoutSeconds": 5},
    "stomp": {"subscriptionsMax": FEW, "transactionBytesMax": MIB, "connectTimeoutSeconds": 5},
    "http": {"headerTimeoutSecs": 5},
    "broker": {"namespaces": [*COUNTS, "sessions", "bytes"], "retainedBytesMax": MIB}
    | dict.fromkeys(COUNTS, 40),
    "twins": {"snapshotsMax": 1, "notifications": {"subscriptionsMax": FEW}},
    "routes": [
        {
            "id": "r",
            "subscribe": ["in"],
            "target": "twin",
            "twin": {"type": "K", "id": "urn:k"},
            "pipeline": [{"sample": {"everyN": 9, "by": "k"}}],
            "maxKeys": FEW,
        }
    ],
}
STOMP_HELLO = b"CONNECT\naccept-version:1.2\n\n\0"
PUBLISH = methods(pika.spec.Basic.Publish(routing_key="q"))


def raw(wire, data):
    """All that the server says until it closes the connection, or says that it will."""

    def attempt(server):
        answer = b""
        with socket.create_connection(("127.0.0.1", server.ports[wire]), 30) as client:
            with suppress(ConnectionError):
                client.sendall(data)
            with suppress(ConnectionError):
                while not re.search(rb"\0[\x0a\x14]\0[\x32\x28]|\r\n\r\n", answer):
                    if not (received := client.recv(1 << 16)):
                        return answer.decode("latin-1") + " closed"
                    answer += received
        return answer.decode("latin-1") or "closed"

    return attempt


def mqtt(act, user=None):
    def attempt(server):
        with PlainMqtt(server.mqtt_port, user) as client:
            act(client)
            while (answer := client.next()) and max(
                getattr(answer, "codes", [getattr(answer, "code", 0)])
            ) < 0x80:
                pass
            return answer.properties["reason_string"]

    return attempt


def amqp(act, namespace="/"):
    def attempt(server):
        with (
            pytest.raises(pika.exceptions.AMQPError) as refusal,
            amqp_connection(server.amqp_port, virtual_host=namespace) as connection,
        ):
            channel = connection.channel()
            for number in range(100):
                act(channel, f"n{number}")
            channel.queue_declare("", exclusive=True)
        return repr(refusal.value)

    return attempt


def twins(method, path, times=1, **request):
    def attempt(server):
        for _ in range(times):
            headers = {"Content-Type": "application/json"}
            answer = server.http.request(method, "/ngsi-ld/v1" + path, headers=headers, **request)
        return f"{answer.status_code} {answer.text}"

    return attempt


def query(**params):
    return twins("GET", "/entities", params={"type": "T", **params})


def entity(**attributes):
    return twins("POST", "/entities", json={"id": "urn:a", "type": "T", **attributes})


def nested(depth, wrap, inner=1):
    return inner if depth == 0 else wrap(nested(depth - 1, wrap, inner))


def publishes(make, count=50):
    return lambda client: [client.send(make(number)) for number in range(count)]


def too_many_sessions(server):
    with ExitStack() as stack:
        codes = [stack.enter_context(PlainMqtt(server.mqtt_port, "sessions:u")).code for _ in range(21)]
    return f"{codes.count(0)} then {codes[-1]:#x}"


def subscribe_often(client):
    for number in range(FEW):
        assert client.subscribe(f"t/{number}") == 0
    client.socket.sendall(b"\x82\x07\0\1\0\0\1x\0")


def deep_message(server):
    server.http.post("/api/v1/publish/in", content=b"[" * 300 + b"]" * 300)
    queue = quote(server.http.get("/api/v1/routes/r").json()["deadLetterQueue"], "")
    return wait_until(lambda: re.search("nested", server.http.get(f"/api/v1/queues/{queue}/messages").text))[
        0
    ]


def many_keys(server):
    for number in range(20):
        server.http.post("/api/v1/publish/in", json={"k": number})
    return wait_until(lambda: re.search(r'"\w*[eE]vict\w*":15', server.http.get("/api/v1/routes/r").text))[0]


def amqp_header(body_bytes, headers=b""):
    table = struct.pack(">HI", 0x2000, len(headers)) + headers
    payload = struct.pack(">HHQ", 60, 0, body_bytes) + table
    return amqp_greeting() + PUBLISH + struct.pack(">BHI", 2, 1, len(payload)) + payload + b"\xce"


def in_transaction(channel, name):
    if name == "n0":
        channel.tx_select()
    channel.basic_publish("", "q", bytes(100_000))


def with_producer(number):
    return Publish("p", b"", 1, False, {"user": [("producer-id", f"p{number}"), ("producer-seq", "1")]}, 1)


PAST = {
    "mqtt.packetBytesMax": (mqtt(lambda c: c.socket.sendall(b"\x30\xff\xff\xff\x7f")), "16777216"),
    "an MQTT CONNECT": (raw("mqtt", b"\x10\xff\xff\x7f"), "closed"),
    "topic levels": (mqtt(lambda c: c.send(Publish("a/" * 30_000, b""))), "200 levels"),
    "mqtt.topicAliasesMax": (
        mqtt(lambda c: c.send(Publish("a", b"", properties={"topic_alias": 65}))),
        "to 64",
    ),
    "mqtt.receiveMaximum": (mqtt(publishes(lambda n: Publish("a", b"", 2, packet_id=n + 1), 1025)), "1024"),
    "mqtt.subscriptionsMax": (mqtt(subscribe_often), "subscriptionsMax"),
    "mqtt.sessionsMax": (too_many_sessions, "20 then 0x97"),
    "mqtt.connectTimeoutSeconds": (raw("mqtt", b"\x10"), "closed"),
    "amqp.frameBytesMax": (raw("amqp", amqp_greeting() + b"\1\0\1\x7f\xff\xff\xff"), "FRAME_ERROR"),
    "AMQP table depth": (
        raw("amqp", amqp_header(0, nested(500, lambda t: b"\1aF" + struct.pack(">I", len(t)) + t, b""))),
        "32",
    ),
    "amqp.channelsMax": (
        raw("amqp", amqp_greeting() + methods(pika.spec.Channel.Open(), channel=9)),
        "channel",
    ),
    "amqp.consumersMax": (
        amqp(lambda c, _: c.basic_consume(c.queue_declare("", exclusive=True).method.queue, print)),
        "consumersMax",
    ),
    "amqp.transactionBytesMax": (amqp(in_transaction), "transactionBytesMax"),
    "amqp.connectTimeoutSeconds": (raw("amqp", b"AM"), "closed"),
    "broker.messageBytesMax": (raw("amqp", amqp_header(1 << 40)), "134217728"),
    "a STOMP body": (
        raw("stomp", STOMP_HELLO + b"SEND\ndestination:q\ncontent-length:999999999\n\n"),
        "134217728",
    ),
    "stomp.headerBytesMax": (raw("stomp", STOMP_HELLO + b"SEND\na:" + b"x" * 66_000), "65536"),
    "stomp.subscriptionsMax": (
        raw(
            "stomp",
            STOMP_HELLO + b"".join(b"SUBSCRIBE\nid:%d\ndestination:/topic/t\n\n\0" % n for n in range(6)),
        ),
        "subscriptionsMax",
    ),
    "stomp.transactionBytesMax": (
        raw(
            "stomp",
            STOMP_HELLO
            + b"BEGIN\ntransaction:t\n\n\0SEND\ndestination:/topic/t\ntransaction:t\n\n"
            + b"x" * MIB
            + b"x\0",
        ),
        "transactionBytesMax",
    ),
    "stomp.connectTimeoutSeconds": (raw("stomp", b"CONN"), "connectTimeoutSeconds"),
    "broker.queuesMax": (amqp(lambda c, name: c.queue_declare(name), "queuesMax"), "queuesMax"),
    "broker.exchangesMax": (amqp(lambda c, name: c.exchange_declare(name), "exchangesMax"), "exchangesMax"),
    "broker.bindingsMax": (
        amqp(lambda c, key: c.queue_bind(c.queue_declare("q").method.queue, "amq.topic", key), "bindingsMax"),
        "bindingsMax",
    ),
    "broker.retainedMax": (
        mqtt(publishes(lambda n: Publish(f"r/{n}", b"x", 1, True, {}, 1)), "retainedMax:u"),
        "retainedMax",
    ),
    "broker.retainedBytesMax": (
        mqtt(publishes(lambda n: Publish(f"r/{n}", bytes(MIB // 2), 1, True, {}, 1), 3), "bytes:u"),
        "retainedBytesMax",
    ),
    "broker.producersMax": (mqtt(publishes(with_producer), "producersMax:u"), "producersMax"),
    "http.urlBytesMax": (raw("http", b"GET /" + b"a" * 33_000), " 414 "),
    "http.headerBytesMax": (raw("http", b"GET / HTTP/1.1\r\nA: " + b"a" * 200_000), " 431 "),
    "HTTP headers": (
        raw(
            "http",
            b"GET / HTTP/1.1\r\nHost: h\r\n" + b"".join(b"A%d: a\r\n" % n for n in range(201)) + b"\r\n",
        ),
        " 431 ",
    ),
    "http.bodyBytesMax": (
        raw("http", b"PUT / HTTP/1.1\r\nHost: h\r\nContent-Length: 9999999999\r\n\r\n"),
        " 413 ",
    ),
    "a chunked body": (twins("POST", "/entities", content=iter([bytes(MIB)] * 17)), "413 "),
    "http.headerTimeoutSecs": (raw("http", b"GET / HT"), " 408 "),
    "JSON depth": (twins("POST", "/entities", content=b"[" * (8 * MIB)), "^400 "),
    "value depth": (entity(a={"value": nested(40, lambda each: [each])}), "^400 .*32"),
    "sub-attribute depth": (entity(a=nested(10, lambda each: {"value": 1, "a": each})), "^400 .*8"),
    "entity size": (entity(a="x" * (5 * MIB)), "^4.*4194304|4 MiB"),
    "attributes": (entity(**{f"a{n}": 1 for n in range(10_001)}), "^4.*10,?000"),
    "twins.batchSizeMax": (twins("POST", "/entityOperations/delete", json=["urn:a"] * 1001), "^4.*1000"),
    "twins.pageSizeMax": (query(limit=1001), "^403 .*1000"),
    "q length": (query(q="a" * 17_000), "^40.*16384"),
    "q depth": (query(q="(" * 2000 + "a" + ")" * 2000), "^40.*32"),
    "q terms": (query(q="|".join("a" * 600)), "^40.*512"),
    "a pattern": (query(idPattern="(((a{1000}){1000}){1000})"), "^40"),
    "pattern length": (query(idPattern="a" * 2049), "^40.*2048"),
    "joinLevel": (query(join="flat", joinLevel=9), "^40.*8"),
    "twins.snapshotsMax": (
        twins(
            "POST",
            "/snapshots",
            2,
            json={"type": "Snapshot", "snapshotQueries": [{"type": "Query", "attrs": ["a"]}]},
        ),
        "^4.* 1 snap",
    ),
    "twins.notifications.subscriptionsMax": (
        twins("POST", "/subscriptions", 6, json=subscription("http://127.0.0.1:9", isActive=False)),
        "^400 .*5 subscriptions",
    ),
    "payload depth in a route": (deep_message, "nested"),
    "maxKeys": (many_keys, "15"),
}


def processor_seconds(server):
    user, system = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


@pytest.fixture(scope="module")
def server(start_module_server):
    server = start_module_server(CONFIG)
    resource.prlimit(server.process.pid, resource.RLIMIT_AS, (1 << 30, 1 << 30))
    with (
        PlainMqtt(server.mqtt_port) as server.bystander,
        httpx.Client(base_url=server.url, timeout=30) as server.http,
    ):
        server.bystander.subscribe("echo")
        yield server


@pytest.mark.parametrize("limit", PAST)
def test_input_past_a_limit(server, limit):
    attempt, refusal = PAST[limit]
    before = processor_seconds(server)
    answer = attempt(server)
    assert re.search(refusal, answer, re.DOTALL), answer[-400:]
    assert processor_seconds(server) - before < 1
    assert server.bystander.publish("echo", limit.encode()) == 0
    assert server.bystander.next().payload == limit.encode()


def is_served(port):
    with socket.create_connection(("127.0.0.1", port), 30) as client, suppress(ConnectionError):
        client.sendall(STOMP_HELLO)
        return client.recv(9) == b"CONNECTED"
    return False


def test_connections_and_rates(start_server):
    server = start_server(
        {
            "mqtt": {"connectionsMax": 2},
            "stomp": {"connectionsPerSecondMax": 1},
            "amqp": {"bytesPerSecondMax": 200_000},
            "access": {"requestsPerSecondMax": 1},
        }
    )
    with PlainMqtt(server.mqtt_port) as first, PlainMqtt(server.mqtt_port):
        with suppress(ConnectionError):
            assert PlainMqtt(server.mqtt_port, wait=False).next() is None
        assert first.publish("a") == 0
    wait_until(lambda: not is_served(server.stomp_port))
    wait_until(lambda: is_served(server.stomp_port))
    with httpx.Client(base_url=server.url) as client:
        wait_until(lambda: client.get("/ngsi-ld/v1/types").status_code == 429)
        assert client.get("/healthz").status_code == 200
    with amqp_channel(server.amqp_port) as channel:
        channel.queue_declare("q")
        began = time.monotonic()
        for _ in range(21):
            channel.basic_publish("", "q", bytes(20_000))
        assert time.monotonic() - began >= 0.99  # the first second's worth is free
        assert len(drain(channel, "q")) == 21


def test_short_of_memory_a_large_unfinished_message_is_not_taken_in(start_server):
    server = start_server({"limits": {"memoryMibMax": 1}})
    wait_until(lambda: "low on memory" in server.log())
    head = b"POST / HTTP/1.1\r\nHost: h\r\nContent-Length: 16000000\r\n\r\n"
    assert raw("http", head + bytes(4 * MIB))(server).strip() == "closed"
    assert httpx.get(f"{server.url}/healthz").status_code == 200


def test_the_documented_defaults_are_the_real_ones():
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text()
    rows = re.findall(r"(?m)^\|[^|]+\| ([\d,]+)(?: (\w+))? \| `([\w.]+)` \|", page)
    assert len(rows) > 30
    for number, unit, key in rows:
        value = msgspec.to_builtins(Config())
        for name in key.split("."):
            value = value[name]
        factor = 1 if "Mib" in key else {"KiB": 1 << 10, "MiB": MIB, "GiB": 1 << 30}.get(unit, 1)
        assert value in (int(number.replace(",", "")) * factor, f"{number}{unit}"), key
