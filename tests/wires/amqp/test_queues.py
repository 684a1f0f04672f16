"""Each capability of the broker in AMQP's spelling, with pika against a real server."""

import time
from datetime import UTC, datetime
from decimal import Decimal

import pika
import pytest

from tests.support.amqp import amqp_channel, amqp_connection, depth, drain, new_queue, receive, send
from tests.support.server import wait_until


@pytest.fixture(scope="module")
def server(start_module_server):
    return start_module_server({"broker": {"namespaces": ["plant"]}})


@pytest.fixture
def channel(server):
    with amqp_channel(server.amqp_port) as channel:
        yield channel


def with_dead_letters(channel, **arguments):
    dead = new_queue(channel)
    return new_queue(channel, dead_letter_exchange="", dead_letter_routing_key=dead, **arguments), dead


@pytest.mark.parametrize(
    ("kind", "binding", "arguments", "expected"),
    [
        ("direct", "task.new", None, [b"task.new"]),
        ("topic", "task.*", None, [b"task.new"]),
        ("topic", "#.new", None, [b"task.new", b"task.a.new"]),
        ("fanout", "", None, [b"task.new", b"task.a.new", b"other"]),
        ("headers", "", {"x-match": "all", "key": "other"}, [b"other"]),
    ],
)
def test_exchange_routes_through_another(channel, kind, binding, arguments, expected):
    queue = new_queue(channel)
    channel.exchange_declare(f"front-{queue}", "fanout")
    channel.exchange_declare(queue, kind)
    channel.exchange_bind(queue, f"front-{queue}")
    channel.queue_bind(queue, queue, binding, arguments)
    for key in ("task.new", "task.a.new", "other"):
        send(channel, key, key, exchange=f"front-{queue}", headers={"key": key})
    assert drain(channel, queue) == expected


def test_every_property_and_a_body_of_many_frames_arrive_unchanged(channel):
    queue = new_queue(channel)
    headers = {"t": "é", "n": -(2**40), "b": True, "none": None, "raw": b"\xff", "d": Decimal("1.25")}
    headers |= {"when": datetime(2024, 1, 2, tzinfo=UTC), "deep": {"list": [1, "two", {"three": 3}]}}
    properties = pika.BasicProperties(
        "a/b", "gzip", headers, 2, 4, "correlation", "answers", "60000", "id", 17, "type", "guest", "app"
    )
    body = bytes(range(256)) * 4096
    channel.basic_publish("", queue, body, properties)
    send(channel, queue, b"")
    [(_, found, found_body), (_, _, empty)] = receive(channel, queue, 2)
    assert (found, found_body, empty) == (properties, body, b"")


def test_priorities_go_first_and_keep_their_order(channel):
    queue = new_queue(channel, max_priority=5)
    for body, priority in [("a", None), ("b", 5), ("c", 1), ("d", 200), ("e", 0)]:
        send(channel, queue, body, priority=priority)
    assert b"".join(drain(channel, queue)) == b"bdcae"


def test_delivery_limit_dead_letters_with_the_original_routing(channel):
    queue, dead = with_dead_letters(channel, delivery_limit=2)
    channel.queue_bind(queue, "amq.direct", "job.a")
    send(channel, "job.a", "x", exchange="amq.direct")
    seen = []
    while (delivery := channel.basic_get(queue))[0]:
        seen.append((delivery[0].redelivered, (delivery[1].headers or {}).get("x-delivery-count")))
        channel.basic_nack(delivery[0].delivery_tag)
    assert seen == [(False, None), (True, 1), (True, 2)]
    headers = receive(channel, dead)[0][1].headers
    [death] = headers["x-death"]
    assert isinstance(death.pop("time"), datetime)
    routing = {"exchange": "amq.direct", "routing-keys": ["job.a"]}
    assert death == {"queue": queue, "reason": "delivery_limit", "count": 1, **routing}
    assert headers["x-first-death-reason"] == headers["x-last-death-reason"] == "delivery_limit"


def test_rejection_is_dead_lettered(channel):
    queue, dead = with_dead_letters(channel)
    send(channel, queue, "x")
    channel.basic_reject(channel.basic_get(queue)[0].delivery_tag, requeue=False)
    assert receive(channel, dead)[0][1].headers["x-first-death-reason"] == "rejected"


def test_message_expires_behind_one_that_does_not(channel):
    queue, dead = with_dead_letters(channel)
    send(channel, queue, "stays")
    send(channel, queue, "goes", expiration="50")
    [(_, properties, body)] = receive(channel, dead)
    assert (body, properties.expiration) == (b"goes", None)
    assert properties.headers["x-death"][0]["original-expiration"] == "50"
    assert drain(channel, queue) == [b"stays"]


def test_unused_queue_expires(channel):
    queue = new_queue(channel, expires=50)

    def is_gone():
        try:
            channel.basic_publish("", queue, b"", mandatory=True)
        except pika.exceptions.UnroutableError:
            return True

    wait_until(is_gone)


@pytest.mark.parametrize("header", ["x-delay", "x-deliver-at"])
def test_delayed_message_is_not_early(channel, header):
    queue = new_queue(channel)
    due_ms = int(time.time() * 1000) + 300
    send(channel, queue, "late", headers={header: 300 if header == "x-delay" else due_ms})
    receive(channel, queue)
    assert time.time() * 1000 >= due_ms


def test_delayed_message_exchange(channel):
    queue = new_queue(channel)
    channel.exchange_declare(queue, "x-delayed-message", arguments={"x-delayed-type": "direct"})
    channel.queue_bind(queue, queue, "k")
    send(channel, "k", "next year", exchange=queue, headers={"x-delay": 365 * 86_400_000})
    send(channel, "k", "soon", exchange=queue, headers={"x-delay": 10})
    assert (receive(channel, queue)[0][2], depth(channel, queue)) == (b"soon", 0)


def test_full_queue_drops_its_oldest_or_refuses(channel):
    dropping, dead = with_dead_letters(channel, max_length=2)
    send(channel, dropping, *"abc")
    assert (drain(channel, dropping), drain(channel, dead)) == ([b"b", b"c"], [b"a"])
    refusing = new_queue(channel, max_length_bytes=2, overflow="reject-publish")
    send(channel, refusing, *"ab")
    with pytest.raises(pika.exceptions.NackError):
        send(channel, refusing, "c")
    assert drain(channel, refusing) == [b"a", b"b"]


def test_consumers_take_turns_within_their_prefetch(channel):
    queue, got = new_queue(channel), {"a": [], "b": []}
    channel.basic_qos(prefetch_count=2)
    for name, bodies in got.items():
        channel.basic_consume(queue, lambda *delivery, to=bodies: to.append(delivery[3]), consumer_tag=name)
    send(channel, queue, *"12345")
    assert depth(channel, queue) == 1
    channel.connection.process_data_events()
    assert got == {"a": [b"1", b"3"], "b": [b"2", b"4"]}


def test_global_prefetch_is_shared_by_a_channels_consumers(channel):
    queues = [new_queue(channel), new_queue(channel)]
    channel.basic_qos(prefetch_count=3, global_qos=True)
    for queue in queues:
        send(channel, queue, *"abc")
        channel.basic_consume(queue, lambda *_: None)
    assert sum(depth(channel, queue) for queue in queues) == 3


def test_lapsed_lease_redelivers_and_the_late_ack_is_ignored(channel):
    queue = new_queue(channel, visibility_timeout=50, delivery_limit=1)
    send(channel, queue, "x")
    first, second = receive(channel, queue, 2, ack=False)
    assert (second[0].redelivered, second[1].headers) == (True, {"x-delivery-count": 1})
    channel.basic_ack(first[0].delivery_tag)
    assert depth(channel, queue) == 0


def test_closed_connection_gives_back_in_order(server, channel):
    queue = new_queue(channel)
    send(channel, queue, *"abc")
    with amqp_channel(server.amqp_port) as other:
        other.basic_get(queue), other.basic_get(queue)
    assert drain(channel, queue) == [b"a", b"b", b"c"]


def test_idempotent_producer(channel):
    queue = new_queue(channel)
    for number in (1, 1, 2, 5, 3):
        send(channel, queue, str(number), headers={"x-producer-id": queue, "x-producer-seq": number})
    assert drain(channel, queue) == [b"1", b"2", b"5"]


@pytest.mark.parametrize(
    ("start", "offsets"),
    [
        ("first", [0, 1, 2, 3]),
        ("last", [2, 3]),
        ("next", [3]),
        (1, [1, 2, 3]),
        (99, [3]),
        ("1h", [0, 1, 2, 3]),
        (datetime(2001, 1, 1, tzinfo=UTC), [0, 1, 2, 3]),
    ],
)
def test_stream_replays_from_where_it_is_asked(channel, start, offsets):
    stream, found = new_queue(channel, queue_type="stream"), []
    send(channel, stream, *"012")
    channel.basic_qos(prefetch_count=10)
    channel.basic_consume(
        stream, lambda *delivery: found.append(delivery), arguments={"x-stream-offset": start}
    )
    send(channel, stream, "3")
    wait_until(lambda: channel.connection.process_data_events() or (found and found[-1][3] == b"3"))
    assert [(each[2].headers["x-stream-offset"], int(each[3])) for each in found] == [(n, n) for n in offsets]
    channel.basic_ack(0, multiple=True)
    assert depth(channel, stream) == 4


def test_transaction_takes_its_publishes_and_acks_together(channel):
    inbox, outbox = new_queue(channel), new_queue(channel)
    send(channel, inbox, "in")
    worker = channel.connection.channel()
    worker.tx_select()
    tag = worker.basic_get(inbox)[0].delivery_tag
    for finish, expected in [(worker.tx_rollback, []), (worker.tx_commit, [b"out"])]:
        worker.basic_ack(tag)
        send(worker, outbox, "out")
        assert depth(worker, outbox) == 0
        finish()
        assert drain(channel, outbox) == expected
    worker.close()
    assert depth(channel, inbox) == 0


def test_direct_reply_to(server, channel):
    queue, answers = new_queue(channel), []
    channel.basic_consume("amq.rabbitmq.reply-to", lambda *each: answers.append(each[3]), auto_ack=True)
    send(channel, queue, "question", reply_to="amq.rabbitmq.reply-to")
    with amqp_channel(server.amqp_port) as worker:
        send(worker, receive(worker, queue)[0][1].reply_to, "answer")
    wait_until(lambda: channel.connection.process_data_events() or answers)
    assert answers == [b"answer"]


def test_deleted_queue_cancels_its_consumer(channel):
    queue, cancelled = new_queue(channel), []
    channel.add_on_cancel_callback(cancelled.append)
    channel.basic_consume(queue, lambda *_: None, consumer_tag="mine")
    channel.connection.channel().queue_delete(queue)
    wait_until(lambda: channel.connection.process_data_events() or cancelled)
    assert cancelled[0].method.consumer_tag == "mine"


def test_namespaces_are_apart(server, channel):
    queue = new_queue(channel)
    send(channel, queue, "x")
    with amqp_channel(server.amqp_port, virtual_host="plant") as other:
        assert depth(other, new_queue(other, queue)) == 0
    refusal = pytest.raises(pika.exceptions.ProbableAccessDeniedError, match=r"530.*vhost 'none' not found")
    with refusal, amqp_connection(server.amqp_port, virtual_host="none"):
        pass
