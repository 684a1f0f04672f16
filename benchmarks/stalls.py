"""How long one client's QoS 1 ping waits while the broker serves a crowd."""

import contextlib
import itertools
import multiprocessing
import os
import resource
import selectors
import socket
import statistics
import time

import servers

# STALLS_SCALE=0.01 makes a quick trial run.
SCALE = float(os.environ.get("STALLS_SCALE", "1"))
SESSIONS = int(5000 * SCALE)
RETAINED = int(500_000 * SCALE)
CLIENTS = int(10_000 * SCALE)
BODY = os.urandom(100_000)
CONNACK_BYTES, SUBACK_BYTES, PUBACK_BYTES = 4, 5, 4


def text(value):
    return len(value).to_bytes(2, "big") + value.encode()


def packet(first_byte, body):
    head, length = [first_byte], len(body)
    while length > 127:
        length, digit = divmod(length, 128)
        head.append(digit | 128)
    return bytes([*head, length]) + body


def connect(name, is_lasting):
    return packet(0x10, text("MQTT") + bytes([4, 0 if is_lasting else 2, 0, 0]) + text(name))


def subscribe(topic_filter, qos):
    return packet(0x82, b"\x00\x01" + text(topic_filter) + bytes([qos]))


def publish(topic, payload, retain=False):
    return packet(0x32 | retain, text(topic) + b"\x00\x01" + payload)


def read(link, count):
    while count:
        data = link.recv(min(count, 1 << 20))
        assert data, "the server closed the connection"
        count -= len(data)


def client(port, name, is_lasting=False):
    link = socket.create_connection(("127.0.0.1", port), 120)
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    link.sendall(connect(name, is_lasting))
    read(link, CONNACK_BYTES)
    return link


def _ping(port, parent):
    """Its own session takes each ping, so the answer waits for a commit."""
    with client(port, "ping", is_lasting=True) as link:
        link.sendall(subscribe("ping", 1))
        read(link, SUBACK_BYTES)
    waits = []
    with client(port, "pinger") as link:
        parent.send("ready")
        while not parent.poll(0.002) or not waits:
            sent = time.monotonic()
            link.sendall(publish("ping", b"x"))
            read(link, PUBACK_BYTES)
            waits.append((time.monotonic() - sent) * 1000)
    parent.send(waits)


@contextlib.contextmanager
def pinging(server, waits):
    """From another process, so that the crowd's own work does not delay it."""
    ours, theirs = multiprocessing.Pipe()
    pinger = multiprocessing.Process(target=_ping, args=(server.ports["mqtt"], theirs))
    pinger.start()
    ours.recv()
    try:
        yield
    finally:
        ours.send("stop")
        waits += ours.recv()
        pinger.join()


def leave_sessions(port, count):
    for number in range(count):
        with client(port, f"device-{number}", is_lasting=True) as link:
            link.sendall(subscribe("all/#", 1))
            read(link, SUBACK_BYTES)


def wait_until_idle(server):
    while True:
        before = server.cpu_s()
        time.sleep(0.25)
        if server.cpu_s() - before < 0.1:
            return


def broadcast(server, waits):
    port = server.ports["mqtt"]
    leave_sessions(port, SESSIONS)
    with client(port, "sender") as sender, pinging(server, waits):
        sender.sendall(publish("all/firmware", BODY))
        read(sender, PUBACK_BYTES)
        wait_until_idle(server)
    with client(port, f"device-{SESSIONS - 1}", is_lasting=True) as link:
        read(link, len(publish("all/firmware", BODY)))


def retained(server, waits):
    port = server.ports["mqtt"]
    topics = (f"site/{number // 1000:03}/{number % 1000:03}" for number in range(RETAINED))
    with client(port, "sender") as sender:
        while run := list(itertools.islice(topics, 1000)):
            sender.sendall(b"".join(publish(topic, b"21.5", retain=True) for topic in run))
            read(sender, PUBACK_BYTES * len(run))
    with client(port, "reader") as reader, pinging(server, waits):
        reader.sendall(subscribe("site/#", 0))
        read(reader, SUBACK_BYTES + RETAINED * len(packet(0x31, text("site/000/000") + b"21.5")))


def reconnects(server, waits):
    """All are cut off at once, and come back at once."""
    port = server.ports["mqtt"]
    leave_sessions(port, CLIENTS)
    links = [client(port, f"device-{number}", is_lasting=True) for number in range(CLIENTS)]
    with contextlib.ExitStack() as stack, pinging(server, waits), selectors.DefaultSelector() as selector:
        for link in links:
            link.shutdown(socket.SHUT_RDWR)  # the pinger's process has a copy of the descriptor
            link.close()
        for number in range(CLIENTS):
            link = stack.enter_context(socket.create_connection(("127.0.0.1", port), 120))
            link.sendall(connect(f"device-{number}", is_lasting=True))
            selector.register(link, selectors.EVENT_READ)
        while selector.get_map():
            for key, _ in selector.select():
                assert key.fileobj.recv(CONNACK_BYTES) == b"\x20\x02\x01\x00"
                selector.unregister(key.fileobj)


def figure(crowd, during):
    def run(rounds):
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        waits = []
        for _ in range(rounds):
            with servers.headrace() as server:
                crowd(server, waits)
        print(
            f"A QoS 1 ping {during}: at most {max(waits):.0f} ms, "
            f"median {statistics.median(waits):.1f} ms, over {len(waits):,} pings"
        )

    return run


FIGURES = {
    "ping-broadcast": figure(broadcast, f"while 100 KB goes to {SESSIONS:,} absent sessions"),
    "ping-retained": figure(retained, f"during a subscription to {RETAINED:,} retained messages"),
    "ping-reconnects": figure(reconnects, f"while {CLIENTS:,} clients reconnect"),
}
