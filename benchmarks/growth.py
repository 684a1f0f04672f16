"""The server's processor time for each message, at one size and at ten times that size."""

import socket
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import footprint
import main_job_rows
import servers
from measuring import wireload
from route_rows import packet, text

SECONDS = 3
NEW_TOPICS = "topics=2000000000"


def microseconds(server, wire, options):
    before = server.cpu_s()
    sent = wireload(server, wire, options, SECONDS)["sent"]
    return (server.cpu_s() - before) / sent * 1e6


def received(server):
    return sum(wire["received"]["total"] for wire in main_job_rows.get(server, "/api/v1/overview")["wires"])


def connections(count):
    """Timed from when all are connected, since connecting is no cost of a message."""
    with servers.headrace() as server, ThreadPoolExecutor() as pool:
        load = pool.submit(wireload, server, "mqtt", f"pubs={count} burst=1", SECONDS + 1)
        servers.wait_for(lambda: load.done() or received(server), "the first message")
        cpu_s, messages = server.cpu_s(), received(server)
        time.sleep(SECONDS)
        cpu_s, messages = server.cpu_s() - cpu_s, received(server) - messages
        load.result()
        return cpu_s / messages * 1e6


def topics(count):
    with servers.headrace() as server:
        return microseconds(server, "mqtt", f"topics={count}")


def wildcards(count):
    """Every topic is new, so that no cache hides the matching."""
    with servers.headrace() as server, ExitStack() as clients:
        for first in range(0, count, 500):
            client = clients.enter_context(socket.create_connection(("127.0.0.1", server.ports["mqtt"])))
            client.sendall(packet(0x10, text("MQTT") + b"\x04\x02\x00\x00" + text(f"idle-{first}")))
            for number in range(first, first + 500):
                client.sendall(packet(0x82, b"\x00\x01" + text(f"+/+/alarm-{number}/#") + b"\x00"))
            assert client.recv(4 + 5 * 500, socket.MSG_WAITALL).endswith(b"\x90\x03\x00\x01\x00")
        return microseconds(server, "mqtt", NEW_TOPICS)


def queues(count):
    with servers.headrace() as server:
        with footprint.channel_to(server) as channel:
            for number in range(count):
                channel.queue_declare(f"idle-{number}", durable=True)
        return microseconds(server, "amqp", "qos=1")


def backlog(count):
    with servers.headrace() as server:
        before = server.cpu_s()
        footprint.fill(server, count)
        footprint.consume(server, count)
        return (server.cpu_s() - before) / count * 1e6


def devices(count):
    """Each is an entity, and five window keys. The first run creates them."""
    with servers.headrace(main_job_rows.CONFIG) as server:
        options = f"{main_job_rows.GATEWAYS} devices={count} subs=0"
        wireload(server, "mqtt", options, SECONDS)
        return microseconds(server, "mqtt", options)


def history(readings):
    with servers.headrace(main_job_rows.CONFIG) as server:
        options = f"{main_job_rows.GATEWAYS} devices=1000 subs=0"
        while readings > 0:
            readings -= wireload(server, "mqtt", options, SECONDS)["sent"]
        return microseconds(server, "mqtt", options)


SIZES = {
    "Connections": (connections, 1000),
    "Distinct topics": (topics, 10_000),
    "Wildcard subscriptions": (wildcards, 1000),
    "Queues": (queues, 1000),
    "Backlog, filled and drained": (backlog, 100_000),
    "Devices (entities, and five window keys each)": (devices, 1000),
    "Readings in history": (history, 150_000),
}


def growth(rounds):
    print("\n| Of | Size | µs a message | At ten times the size |\n|---|--:|--:|--:|")
    for title, (measure, size) in SIZES.items():
        costs = [(measure(size), measure(10 * size)) for _ in range(rounds)]
        small, large = (
            f"{statistics.median(each):.1f} ({min(each):.1f}–{max(each):.1f})"
            for each in zip(*costs, strict=True)
        )
        print(f"| {title} | {size:,} | {small} | {large} |", flush=True)


FIGURES = {"growth": growth}
