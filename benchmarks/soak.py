"""A mixed load at a fixed rate, with connection churn. Memory, descriptors and disk use must level off.

    python benchmarks/soak.py [MINUTES]

History, the change streams and the archive keep two minutes, or else the disk would rightly grow.
"""

import base64
import collections
import http.client
import http.server
import itertools
import json
import os
import socket
import statistics
import struct
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pika
import servers

from headrace.access.hashing import hash_password
from headrace.wires.mqtt.codes import V5
from headrace.wires.mqtt.decoding import PacketDecoder
from headrace.wires.mqtt.encoding import encode
from headrace.wires.mqtt.packets import Connect, Publish, SimplePacket, Subscribe, TopicFilter

DEVICES = 200
GROWTH_MAX = 0.05
HEADERS = {
    "Authorization": f"Basic {base64.b64encode(b'soak:pw').decode()}",
    "Content-Type": "application/json",
}
CONFIG = {
    "routes": [
        {
            "id": "live",
            "subscribe": ["plant/+"],
            "target": "twin",
            "twin": {"type": "Pump", "id": "urn:ngsi-ld:Pump:{topic[1]}"},
        },
        {
            "id": "windows",
            "subscribe": ["plant/+"],
            "pipeline": [{"aggregate": {"window": "10s", "value": "flow", "fn": ["avg", "count"]}}],
            "target": "stream:archive",
        },
    ],
    "streams": [
        {"name": "archive", "sink": {"type": "file", "dir": "archive", "rollEverySecs": 30, "maxFiles": 4}}
    ],
    "twins": {"history": {"retention": "2m"}, "feed": {"retention": "2m"}},
    "access": {
        "users": [{"name": "soak", "passwordHash": hash_password(b"pw"), "roles": ["client", "reader"]}],
        "outbound": {"allow": ["loopback"]},
    },
    "logging": {"level": "warning"},
}

done = collections.Counter()
finished = threading.Event()


def paced(per_second):
    began = time.monotonic()
    for number in itertools.count():
        if finished.wait(max(began + number / per_second - time.monotonic(), 0)):
            return
        yield number


class Mqtt:
    def __init__(self, port, client_id, will=None, **properties):
        self.socket = socket.create_connection(("127.0.0.1", port), 120)
        self._decoder = PacketDecoder(V5)
        self.ask(Connect(V5, client_id, True, 0, "soak", b"pw", will=will, properties=properties))

    def ask(self, *packets):
        self.socket.sendall(b"".join(encode(packet, V5) for packet in packets))
        answers = []
        while len(answers) < len(packets):
            received = self.socket.recv(1 << 16)
            assert received, "the server closed the connection"
            answers += [each for each in self._decoder.feed(received) if not isinstance(each, Publish)]
        assert all(getattr(each, "code", 0) < 0x80 for each in answers), answers


def readings(ports):
    client = Mqtt(ports["mqtt"], "fleet")
    for tick in paced(10):
        numbers = range(tick * 50, tick * 50 + 50)
        client.ask(
            *(Publish(f"plant/{n % DEVICES}", b'{"flow":%d}' % n, 1, packet_id=n % 50 + 1) for n in numbers)
        )
        done["readings"] += 50


def amqp_connection(ports):
    login = pika.PlainCredentials("soak", "pw")
    return pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", ports["amqp"], credentials=login))


def work_queue(ports):
    with amqp_connection(ports) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.queue_declare("work", durable=True)
        for _ in paced(20):
            channel.basic_publish("", "work", bytes(2048))
            channel.basic_ack(channel.basic_get("work")[0].delivery_tag)
            done["jobs"] += 1


def request(connection, method, path, body=None):
    connection.request(method, path, None if body is None else json.dumps(body), HEADERS)
    answer = connection.getresponse()
    text = answer.read()
    assert answer.status < 300, text


def twin_requests(ports):
    connection = http.client.HTTPConnection("127.0.0.1", ports["http"], timeout=120)
    for number in paced(3):
        valve = f"urn:ngsi-ld:Valve:{number}"
        request(connection, "POST", "/ngsi-ld/v1/entities", {"id": valve, "type": "Valve", "open": True})
        request(connection, "GET", f"/ngsi-ld/v1/entities?type=Pump&q=flow>{number}&limit=10")
        request(connection, "DELETE", f"/ngsi-ld/v1/entities/{valve}")
        request(connection, "GET", "/metrics")
        done["requests"] += 4


def churn(ports):
    """Each client has a new name and a new topic. Half of them leave by a reset."""
    for number in paced(5):
        name = f"visitor-{number}"
        visitor = Mqtt(ports["mqtt"], name, Publish(f"gone/{name}", b"", 1), session_expiry_s=5)
        visitor.ask(Subscribe(1, [TopicFilter(f"inbox/{name}", 1), TopicFilter("plant/7", 1)]))
        visitor.ask(Publish(f"inbox/{name}", b"hello", 1, packet_id=1))
        if number % 2:
            visitor.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        else:
            visitor.socket.sendall(encode(SimplePacket(0xE0), V5))
        visitor.socket.close()
        with socket.create_connection(("127.0.0.1", ports["stomp"]), 120) as stomp:
            stomp.sendall(
                b"CONNECT\nlogin:soak\npasscode:pw\n\n\0SUBSCRIBE\nid:1\ndestination:/topic/plant.*\n\n\0"
            )
            assert stomp.recv(9) == b"CONNECTED"
        with amqp_connection(ports) as connection:
            channel = connection.channel()
            channel.queue_bind(channel.queue_declare("", exclusive=True).method.queue, "amq.topic", name)
        web = http.client.HTTPConnection("127.0.0.1", ports["http"], timeout=120)
        request(web, "GET", "/api/v1/overview")
        web.close()
        done["connections"] += 4


class Subscriber(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(204)
        self.end_headers()
        done["notifications"] += 1

    def log_message(self, *_):
        pass


def subscribe(ports):
    subscriber = http.server.HTTPServer(("127.0.0.1", 0), Subscriber)
    threading.Thread(target=subscriber.serve_forever, daemon=True).start()
    subscription = {
        "type": "Subscription",
        "entities": [{"type": "Pump", "idPattern": ":[0-3]$"}],
        "notification": {"endpoint": {"uri": f"http://127.0.0.1:{subscriber.server_port}"}},
    }
    connection = http.client.HTTPConnection("127.0.0.1", ports["http"])
    request(connection, "POST", "/ngsi-ld/v1/subscriptions", subscription)
    connection.close()


def sample(server):
    disk = 0
    for path in server.folder.rglob("*"):
        try:
            disk += path.stat().st_size
        except FileNotFoundError:  # an archive file was rolled
            continue
    descriptors = len(os.listdir(f"/proc/{server.process.pid}/fd"))
    return {"memory MiB": server.memory_mib(), "descriptors": descriptors, "disk MiB": disk / 2**20}


def is_flat(samples):
    """The first third is for warming up. The last is held against the second."""
    third, verdicts = len(samples) // 3, []
    for name in samples[0]:
        middle, last = (
            statistics.median(each[name] for each in part)
            for part in (samples[third:-third], samples[-third:])
        )
        verdicts.append(last <= middle * (1 + GROWTH_MAX) + 1)
        verdict = "flat" if verdicts[-1] else "GROWING"
        print(f"{name}: {middle:.1f} in the second third, {last:.1f} in the last: {verdict}")
    return all(verdicts)


def main(minutes="15"):
    with tempfile.TemporaryDirectory(prefix="headrace-soak-") as folder:
        config = Path(folder, "soak.json")
        config.write_text(json.dumps(CONFIG))
        with servers.headrace(config, folder) as server, ThreadPoolExecutor(4) as threads:
            subscribe(server.ports)
            loads = [
                threads.submit(load, server.ports) for load in (readings, work_queue, twin_requests, churn)
            ]
            samples = []
            try:
                for second in paced(1):
                    samples.append(sample(server))
                    if second % 60 == 0:
                        print(
                            f"{second // 60:3} min",
                            *(f"{k} {v:.0f}" for k, v in samples[-1].items()),
                            sep="  ",
                            flush=True,
                        )
                    if second >= float(minutes) * 60 or any(load.done() for load in loads):
                        break
            finally:
                finished.set()
            for load in loads:
                load.result()
    print(", ".join(f"{count:,} {name}" for name, count in done.items()))
    sys.exit(0 if is_flat(samples) else 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
