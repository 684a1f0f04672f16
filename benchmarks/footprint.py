"""Memory, disk and start-up: at rest, over a deep backlog, and with many idle connections."""

import contextlib
import resource
import socket
import statistics
import tempfile
import time

import apsw
import main_job_rows
import pika
import servers
from measuring import wireload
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
def channel_to(server):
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


def fill(server, count=BACKLOG):
    thousand = _frames(spec.Basic.Publish(routing_key="backlog")) * 1000
    with channel_to(server) as channel:
        assert _depth(channel) == 0
        with _bare(channel) as link:
            for _ in range(count // 1000):
                link.sendall(thousand)
        assert _depth(channel) == count


def consume(server, count=BACKLOG):
    thousand_bytes = 1000 * len(_frames(spec.Basic.Deliver("c", 1, False, "", "backlog")))
    with channel_to(server) as channel:
        assert _depth(channel) == count
        channel.basic_qos(prefetch_count=2000)
        with _bare(channel) as link, link.makefile("rb") as deliveries:
            link.sendall(frame.Method(1, spec.Basic.Consume(0, "backlog", "c", nowait=True)).marshal())
            for tag in range(1000, count + 1, 1000):
                assert len(deliveries.read(thousand_bytes)) == thousand_bytes
                link.sendall(frame.Method(1, spec.Basic.Ack(tag, multiple=True)).marshal())


def backlog(_rounds):
    with tempfile.TemporaryDirectory(prefix="headrace-backlog-") as folder:
        with servers.headrace(folder=folder) as server:
            before = server.memory_mib()
            fill(server)
            added, first_mib = server.memory_mib("VmHWM") - before, store_mib(server)
            server.process.kill()
        with servers.headrace(folder=folder) as server:
            consume(server)
            fill(server)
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


def history_on_disk(_rounds):
    with servers.headrace(main_job_rows.CONFIG) as server:
        readings = wireload(server, "mqtt", main_job_rows.GATEWAYS + " devices=1000 subs=0", 30)["sent"]
        server.process.terminate()
        server.process.wait()
        store = apsw.Connection(str(server.folder / "data" / "headrace.db"))
        sizes = "SELECT sum(pgsize) FROM dbstat JOIN sqlite_schema USING (name) WHERE tbl_name LIKE ?"
        [(history,)], [(journal,)] = (
            store.execute(sizes, (name,)) for name in ("%history%", "twin_journal%")
        )
    print(
        f"Over {readings:,} readings, history takes {history / readings:.1f} bytes a reading, "
        f"and the change streams {journal / readings:.1f} more until their retention ends"
    )


FIGURES = {
    "history-on-disk": history_on_disk,
    "at-rest": at_rest,
    "backlog": backlog,
    "idle-connections": idle_connections,
}
