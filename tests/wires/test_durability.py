"""All that is durable, set up through real clients, is still there after SIGKILL."""

import socket
import threading
import time
from contextlib import contextmanager, suppress

import pika
import pytest

from headrace.wires.mqtt import codes
from headrace.wires.mqtt.decoding import PacketDecoder
from headrace.wires.mqtt.encoding import encode
from headrace.wires.mqtt.packets import Ack, Connect, Publish, Subscribe, TopicFilter
from tests.support.amqp import amqp_channel, depth, drain, new_queue, receive, send
from tests.support.mqtt import paho_client
from tests.support.server import wait_until
from tests.support.stomp import stomp_client


@contextmanager
def stepwise(server, client_id):
    """An MQTT 3.1.1 client with a lasting session, for stopping half way through an exchange."""

    def exchange(*packets, answers=1):
        link.sendall(b"".join(encode(each, codes.V311) for each in packets))
        while len(found) < answers:
            data = link.recv(65536)
            assert data, "the server closed the connection"
            found.extend(decoder.feed(data))
        return [found.pop(0) for _ in range(answers)]

    decoder, found = PacketDecoder(codes.V311), []
    with socket.create_connection(("127.0.0.1", server.mqtt_port), timeout=20) as link:
        exchange(Connect(codes.V311, client_id, clean_start=False))
        yield exchange


def test_topology_order_priorities_delivery_counts_marks_and_offsets(start_server):
    server = start_server()
    stamp = {"x-producer-id": "p", "x-producer-seq": 5}
    with amqp_channel(server.amqp_port) as channel:
        channel.exchange_declare("front", "fanout", durable=True)
        channel.exchange_declare("jobs", "topic", durable=True)
        channel.exchange_bind("jobs", "front")
        channel.queue_bind(new_queue(channel, "ranked", max_priority=2), "jobs", "job.*")
        channel.queue_declare("transient")
        for body, priority in zip("abcde", (0, 2, 1, 2, 0), strict=True):
            send(channel, "job.new", body, exchange="front", priority=priority)
        channel.basic_ack(channel.basic_get("ranked")[0].delivery_tag)
        channel.basic_nack(channel.basic_get("ranked")[0].delivery_tag)
        channel.basic_get("ranked")
        send(channel, new_queue(channel, "marked"), "first", headers=stamp)
        send(channel, new_queue(channel, "log", queue_type="stream"), *"012")
        server.crash_and_restart()
    with amqp_channel(server.amqp_port) as channel:
        method, properties, body = channel.basic_get("ranked", auto_ack=True)
        assert (body, method.redelivered, properties.headers) == (b"d", True, {"x-delivery-count": 2})
        send(channel, "job.new", "f", exchange="front")
        assert b"".join(drain(channel, "ranked")) == b"caef"
        send(channel, "marked", "again", headers=stamp)
        assert drain(channel, "marked") == [b"first"]
        send(channel, "log", "3")
        channel.basic_qos(prefetch_count=10)
        replay = receive(channel, "log", 3, stream_offset=1)
        assert [(each.headers["x-stream-offset"], int(body)) for _, each, body in replay] == [
            (1, 1),
            (2, 2),
            (3, 3),
        ]
        with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="no queue 'transient'"):
            depth(channel, "transient")


def test_delays_expiries_retained_messages_and_subscriptions(start_server):
    server = start_server()
    lasting = {"durable": "true", "auto_delete": "false", "x_queue_name": "browser"}
    with (
        paho_client(server.mqtt_port, "device", clean_session=False) as device,
        stomp_client(server.stomp_port) as browser,
    ):
        device.listen("news")
        browser.listen("/topic/news", **lasting)
        browser.ask("DISCONNECT")
    with amqp_channel(server.amqp_port) as channel:
        send(channel, "news", "queued", exchange="amq.topic", delivery_mode=2)
        send(channel, "setting", "kept", exchange="amq.topic", headers={"x-retain": True})
        new_queue(channel, "due")
        new_queue(channel, "brief", message_ttl=1000, dead_letter_exchange="", dead_letter_routing_key="due")
        due_s = time.time() + 2
        send(channel, "due", "next year", headers={"x-delay": 365 * 86_400_000})
        send(channel, "brief", "expired")
        send(channel, "due", "delayed", headers={"x-delay": 2000})
        server.crash_and_restart()
    with amqp_channel(server.amqp_port) as channel:
        assert {each[2] for each in receive(channel, "due", 2)} == {b"expired", b"delayed"}
        assert time.time() >= due_s - 0.001 and depth(channel, "due") == 0
    with (
        paho_client(server.mqtt_port, "device", clean_session=False) as device,
        stomp_client(server.stomp_port) as browser,
    ):
        browser.listen("/topic/news", **lasting)
        assert device.session_present and device.next().payload == browser.next().body == b"queued"
        device.listen("setting")
        assert device.next().payload == b"kept"


def test_qos_2_goes_on_from_where_it_was_in_both_directions(start_server):
    server = start_server()
    with stepwise(server, "reader") as reader, stepwise(server, "writer") as writer:
        reader(Subscribe(1, [TopicFilter("t", 2)]))
        writer(Publish("t", b"received", 2, packet_id=1), Publish("t", b"lost", 2, packet_id=2), answers=2)
        received, lost = reader(answers=2)
        reader(Ack(codes.PUBREC, received.packet_id))
        server.crash_and_restart()
    with stepwise(server, "reader") as reader, stepwise(server, "writer") as writer:
        resent = Publish("t", b"lost", 2, packet_id=2, dup=True)
        answers = writer(resent, Ack(codes.PUBREL, 2), Publish("t", b"last", 2, packet_id=2), answers=3)
        assert [each.kind for each in answers] == [codes.PUBREC, codes.PUBCOMP, codes.PUBREC]
        *unfinished, last = reader(answers=3)
        assert Ack(codes.PUBREL, received.packet_id) in unfinished
        assert Publish("t", b"lost", 2, packet_id=lost.packet_id, dup=True) in unfinished
        assert last.payload == b"last"


def test_resending_producer_has_each_message_stored_once_through_kills_in_full_flow(start_server):
    server = start_server()
    confirmed = []

    def produce():
        with suppress(pika.exceptions.AMQPError), amqp_channel(server.amqp_port) as channel:
            new_queue(channel, "q")
            while True:
                number = len(confirmed)
                send(channel, "q", str(number), headers={"x-producer-id": "p", "x-producer-seq": number})
                confirmed.append(b"%d" % number)

    for goal in (50, 100, 150):
        producer = threading.Thread(target=produce)
        producer.start()
        wait_until(lambda goal=goal: len(confirmed) >= goal)
        server.kill()
        producer.join()
        server.start()
    with amqp_channel(server.amqp_port) as channel:
        assert drain(channel, "q") in (confirmed, [*confirmed, b"%d" % len(confirmed)])
