"""Memory, disk and start-up: at rest, over a deep backlog, and with many idle connections."""

import contextlib
import resource
import socket
import statistics
import tempfile
import time

import main_job_rows
import pika
import servers
from pika import frame, spec

BACKLOG = 1_000_000
IDLE_CONNECTIONS = 10_000


def store_mib(server):
    return (server.folder / "data" / "headrace.db").stat().st_size / 2**20


def at_rest(rounds):
    starts, memories = [], []
    for _ in range(rounds):
        with servers.headrace(main_job_rows.CONFIG) as server:
            time.sleep(1)
            starts.append(server.start_s)
            memories.append(server.memory_mib())
    print(f"Start-up {statistics.median(starts):.2f} s; idle memory {statistics.median(memories):.0f} MiB")


@contextlib.contextmanager
def _channel(server):
    parameters = pika.ConnectionParameters("127.0.0.1", server.ports["amqp"], heartbeat=0)
    with pika.BlockingConnection(parameters) as connection:
        yield connection.channel()


@contextlib.contextmanager
def _bare(channel):
    """The channel's socket, since pika alone would take minutes over the backlog."""
    link = channel.connection._impl._transport._sock
    link.setblocking(True)
    yield link
    link.setblocking(False)


def _frames(method):
    header = frame.Header(1, 1024, spec.BasicProperties(delivery_mode=2))
    return frame.Method(1, method).marshal() + header.marshal() + frame.Body(1, bytes(1024)).marshal()


def _depth(channel):
    return channel.queue_declare("backlog", durable=True).method.message_count


def _fill(server):
    thousand = _frames(spec.Basic.Publish(routing_key="backlog")) * 1000
    with _channel(server) as channel:
        assert _depth(channel) == 0
        with _bare(channel) as link:
            for _ in range(BACKLOG // 1000):
                link.sendall(thousand)
        assert _depth(channel) == BACKLOG


def _consume(server):
    thousand_bytes = 1000 * len(_frames(spec.Basic.Deliver("c", 1, False, "", "backlog")))
    with _channel(server) as channel:
        assert _depth(channel) == BACKLOG
        channel.basic_qos(prefetch_count=2000)
        with _bare(channel) as link, link.makefile("rb") as deliveries:
            link.sendall(frame.Method(1, spec.Basic.Consume(0, "backlog", "c", nowait=True)).marshal())
            for tag in range(1000, BACKLOG + 1, 1000):
                assert len(deliveries.read(thousand_bytes)) == thousand_bytes
                link.sendall(frame.Method(1, spec.Basic.Ack(tag, multiple=True)).marshal())


def backlog(_rounds):
    with tempfile.TemporaryDirectory(prefix="headrace-backlog-") as folder:
        with servers.headrace(folder=folder) as server:
            before = server.memory_mib()
            _fill(server)
            added, first_mib = server.memory_mib("VmHWM") - before, store_mib(server)
            server.process.kill()
        with servers.headrace(folder=folder) as server:
            _consume(server)
            _fill(server)
            added = max(added, server.memory_mib("VmHWM") - before)
            print(
                f"A backlog of {BACKLOG:,} messages of 1 KiB adds {added:.0f} MiB of memory at its peak; "
                f"start-up over it after SIGKILL {server.start_s:.2f} s; the store is {first_mib:,.0f} MiB, "
                f"and {store_mib(server):,.0f} MiB once it is consumed and filled again"
            )


def idle_connections(_rounds):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with servers.headrace() as server, contextlib.ExitStack() as stack:
        before = server.memory_mib()
        for number in range(IDLE_CONNECTIONS):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", server.ports["mqtt"])))
            client.sendall(b"\x10\x12\x00\x04MQTT\x04\x02\x01\x00\x00\x06%06d" % number)
            assert client.recv(4) == b"\x20\x02\x00\x00"
        print(f"{IDLE_CONNECTIONS:,} idle MQTT connections add {server.memory_mib() - before:.0f} MiB")


FIGURES = {"at-rest": at_rest, "backlog": backlog, "idle-connections": idle_connections}
