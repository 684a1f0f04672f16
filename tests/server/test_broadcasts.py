"""A message is stored once, however many queues take it, and each of them gets it."""

import os
import random
from pathlib import Path

import pika
import pytest

from headrace.wires.mqtt import codes
from headrace.wires.mqtt.packets import Ack, Publish
from tests.support.amqp import amqp_channel, drain, new_queue, receive, send
from tests.support.crowd import collect, lasting, leave_sessions, publish_all
from tests.support.plain_mqtt import PlainMqtt
from tests.support.postgres import new_database, sql
from tests.support.server import run_headrace, wait_until

BODY = random.Random(1).randbytes(100_000)
MIB = 1 << 20
EMBEDDED = {"HEADRACE_POSTGRES": ""}
embedded_only = pytest.mark.skipif(
    os.environ.get("TEST_STORE") == "cluster", reason="it measures one process"
)


def disk_bytes(server):
    return sum(path.stat().st_size for path in server.data.iterdir() if path.is_file())


def memory_bytes(server, figure="VmRSS"):
    return int(Path(f"/proc/{server.process.pid}/status").read_text().split(f"{figure}:")[1].split()[0]) << 10


def restart_with_an_empty_log(server):
    server.stop()
    server.start()


@embedded_only
def test_100_kb_to_5000_absent_sessions(start_server):
    server = start_server(env=EMBEDDED)
    names = leave_sessions(server, 5000)
    restart_with_an_empty_log(server)
    disk, memory = disk_bytes(server), memory_bytes(server)
    with PlainMqtt(server.mqtt_port) as publisher:
        assert publisher.publish("all/firmware", BODY) == 0
        with amqp_channel(server.amqp_port) as channel:  # a delayed message waits for earlier fan-outs
            queue = new_queue(channel)
            send(channel, queue, b"after", headers={"x-delay": 1})
            receive(channel, queue)
    assert disk_bytes(server) - disk < 10 * MIB
    assert memory_bytes(server, "VmHWM") - memory < 30 * MIB
    server.crash_and_restart()
    assert sum(message.payload == BODY for [message] in collect(server, names)) == 5000


@embedded_only
def test_large_messages_for_absent_sessions_do_not_stay_in_memory(start_server):
    server = start_server(env=EMBEDDED)
    names = [leave_sessions(server, 1, f"own/{number}", prefix=number)[0] for number in range(100)]
    memory = memory_bytes(server)
    with PlainMqtt(server.mqtt_port) as publisher:
        assert {publisher.publish(f"own/{number}", BODY * 10) for number in range(100)} == {0}
    assert memory_bytes(server) - memory < 50 * MIB
    assert [message.payload for [message] in collect(server, names[:2])] == [BODY * 10] * 2


def test_a_kill_in_the_middle_of_broadcasts_loses_and_repeats_nothing(start_server):
    server = start_server()
    names = leave_sessions(server, 1100)
    sent = [(f"all/{number % 3}", b"%d" % number) for number in range(6)]
    with PlainMqtt(server.mqtt_port) as publisher:
        publish_all(publisher, sent)
        server.kill()
    server.start()
    with PlainMqtt(server.mqtt_port) as publisher:
        publish_all(publisher, [("all/end", b"end")])
    for messages in collect(server, names[::-10], 7):
        assert [(each.topic, each.payload) for each in messages] == [*sent, ("all/end", b"end")]


def by_header(server, names):
    with PlainMqtt(server.mqtt_port) as publisher:
        assert publisher.publish("all/a", b"x", user=[("manifest", BODY.hex()[:60_000])] * 2) == 0
    return lambda message: message.properties["user"] == [("manifest", BODY.hex()[:60_000])] * 2


def by_topic(server, names):
    with PlainMqtt(server.mqtt_port) as publisher:
        assert publisher.publish("all/" + BODY.hex()[:60_000]) == 0
    return lambda message: message.topic == "all/" + BODY.hex()[:60_000]


def delayed(server, names):
    with PlainMqtt(server.mqtt_port) as publisher:
        assert publisher.publish("$delayed/1/all/a", BODY) == 0
    with lasting(server, names[-1]) as client:
        assert client.next().payload == BODY
    return lambda message: message.payload == BODY


def at_a_lower_qos(server, names):
    with PlainMqtt(server.mqtt_port) as publisher:
        publisher.send(Publish("all/a", BODY, 2, True, {}, 1))
        assert publisher.next() == Ack(codes.PUBREC, 1)
    return lambda message: (message.payload, message.qos) == (BODY, 1)


def retained(server, names):
    with PlainMqtt(server.mqtt_port) as publisher:
        assert publisher.publish("late/a", BODY, retain=True) == 0
    names[:] = leave_sessions(server, len(names), "late/#", prefix="late")
    return lambda message: (message.payload, message.retain) == (BODY, True)


def unfinished_at_qos_2(server, names):
    names[:] = leave_sessions(server, len(names), "twice/#", qos=2, prefix="careful")
    with PlainMqtt(server.mqtt_port) as publisher:
        publisher.send(Publish("twice/a", BODY, 2, False, {}, 1))
        assert publisher.next() == Ack(codes.PUBREC, 1)
    assert len(list(collect(server, names))) == len(names)
    return lambda message: (message.payload, message.qos) == (BODY, 2)


@embedded_only
@pytest.mark.parametrize("way", [by_header, by_topic, delayed, at_a_lower_qos, retained, unfinished_at_qos_2])
def test_other_ways_to_many_sessions(start_server, way):
    server = start_server(env=EMBEDDED)
    names = leave_sessions(server, 100)
    is_right = way(server, names)
    server.crash_and_restart()
    assert disk_bytes(server) < 3 * MIB
    assert sum(is_right(message) for [message] in collect(server, names)) == 100


@embedded_only
def test_queues_streams_and_dead_letters_share_a_body_in_an_export_and_on_postgres(start_server, tmp_path):
    server = start_server(env=EMBEDDED)
    with amqp_channel(server.amqp_port) as channel:
        dead = new_queue(channel)
        arguments = {"dead_letter_exchange": "", "dead_letter_routing_key": dead}
        queues = [new_queue(channel, **arguments) for _ in range(30)]
        stream = new_queue(channel, queue_type="stream")
        for name in [*queues, stream]:
            channel.queue_bind(name, "amq.fanout")
        send(channel, "", BODY, exchange="amq.fanout")
        for name in queues[:10]:
            channel.basic_reject(channel.basic_get(name)[0].delivery_tag, requeue=False)
        channel.queue_declare(dead, passive=True)
    server.stop()
    file, url = tmp_path / "all.export", new_database()
    assert run_headrace("export", file, "--data", server.data).returncode == 0
    assert file.stat().st_size < 1.5 * len(BODY)
    assert run_headrace("import", file, "--postgres", url).returncode == 0
    server.flags = ["--postgres", url]
    server.start()
    stored = "SELECT count(*) FROM headrace.broker_parts WHERE length(data) = 100000"
    with amqp_channel(server.amqp_port) as channel:
        send(channel, "", BODY, exchange="amq.fanout", delivery_mode=pika.DeliveryMode.Persistent)
        assert sql(url, stored) == [(1,)]
        assert [drain(channel, name) for name in queues] == [[BODY]] * 10 + [[BODY, BODY]] * 20
        assert drain(channel, dead) == [BODY] * 10
        channel.basic_qos(prefetch_count=2)
        assert [body for *_, body in receive(channel, stream, 2, stream_offset="first")] == [BODY] * 2
        channel.queue_delete(stream)
    wait_until(lambda: sql(url, "SELECT count(*) FROM headrace.broker_parts") == [(0,)])
