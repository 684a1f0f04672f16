import random

import pytest

from headrace.broker.config import BrokerConfig
from headrace.broker.errors import LimitReached, PreconditionFailed
from headrace.broker.properties import FixedPoint, Timestamp
from headrace.broker.publishing import DUPLICATE, REFUSED, ROUTED
from tests.support.broker import Rig


@pytest.fixture
def rig():
    return Rig()


def produce(rig, sequence, topic="q", exchange=""):
    headers = {"x-producer-id": "p", "x-producer-seq": sequence}
    return rig.publish(topic, b"%d" % sequence, exchange, headers=headers)


def test_the_mark_drops_what_is_not_above_it_even_after_a_crash(rig):
    rig.declare()
    assert [produce(rig, n) for n in (1, 1, 2, 5, 3)] == [ROUTED, DUPLICATE, ROUTED, ROUTED, DUPLICATE]
    rig.turn()
    produce(rig, 6)
    rig.crash()
    assert [produce(rig, n) for n in (5, 6)] == [DUPLICATE, ROUTED]
    assert rig.consume().bodies() == [b"1", b"2", b"5", b"6"]


def test_a_refused_sequence_is_not_overtaken_and_reaches_each_queue_once(rig):
    small = rig.declare(max_length=1, overflow="reject-publish")
    for queue in (small, rig.declare("roomy")):
        rig.ns.bind(rig.ns.topics, queue, "#")
    assert [produce(rig, n, "t", "amq.topic") for n in (1, 2)] == [ROUTED, REFUSED]
    small.purge()
    rig.turn()
    rig.crash()
    assert [produce(rig, n, "t", "amq.topic") for n in (3, 2)] == [REFUSED, ROUTED]
    assert rig.consume("roomy").bodies() == [b"1", b"2"]


def test_producers_are_limited_and_idle_ones_are_forgotten():
    rig = Rig(BrokerConfig(producers_max=1, producer_idle_days=1))
    rig.declare()
    produce(rig, 1)
    other = {"producer-id": "other", "producer-seq": "1"}
    with pytest.raises(LimitReached, match="producersMax"):
        rig.publish("q", headers=other)
    rig.turn(26 * 3_600_000)
    assert rig.publish("q", headers=other) == ROUTED


@pytest.mark.parametrize(
    "headers",
    [
        {"x-delay": "soon"},
        {"x-delay": -1},
        {"x-deliver-at": 1.5},
        {"x-producer-id": "p"},
        {"x-producer-seq": 1},
        {"x-producer-id": "p", "x-producer-seq": "1e3"},
    ],
    ids=str,
)
def test_a_malformed_instruction_is_refused(rig, headers):
    queue = rig.declare()
    with pytest.raises(PreconditionFailed):
        rig.publish("q", headers=headers)
    assert queue.depth() == 0


def test_thousands_of_delays_fall_due_on_time_through_a_crash(rig):
    rig.declare()
    seconds = [random.Random(n).randint(1, 20) for n in range(3000)]
    for number, delay in enumerate(seconds):
        rig.publish("q", b"%d" % delay, headers={"x-delay": delay * 1000 - 500})
        if number % 100 == 0:
            rig.turn()
    rig.turn()
    rig.crash()
    consumer = rig.consume()
    for second in range(1, 21):
        rig.turn(1000)
        assert consumer.bodies() == [b"%d" % delay for delay in sorted(seconds) if delay <= second]


def test_a_delayed_message_lives_from_when_it_is_due(rig):
    queue = rig.declare()
    rig.publish("q", headers={"x-deliver-at": rig.clock.now_ms() + 5000}, expiration_ms=1000)
    rig.turn(5999)
    assert queue.depth() == 1
    rig.turn(1)
    assert queue.depth() == 0


def test_every_header_type_survives_the_store(rig):
    headers = {
        "t": Timestamp(2**64 - 1),
        "d": FixedPoint(-1234, 2),
        "deep": {"l": [b"\xff", None, 1.5, True]},
    }
    rig.declare()
    rig.publish("q", headers=headers, user_properties=[("a", "1"), ("a", "2")], correlation_id=b"\x00")
    rig.turn()
    rig.crash()
    properties = rig.consume().entries[0].message.properties
    assert properties.headers == headers
    assert (properties.user_properties, properties.correlation_id) == ([("a", "1"), ("a", "2")], b"\x00")


@pytest.mark.parametrize(
    ("topic_filter", "topics"),
    [("#", ["a", "a/b", "a/b/c"]), ("a/#", ["a", "a/b", "a/b/c"]), ("+/b", ["a/b"]), ("$s/+", ["$s/b"])],
)
def test_retained_messages_match_filters_after_a_crash(rig, topic_filter, topics):
    for topic in ("a", "a/b", "a/b/c", "$s/b", "a/cleared"):
        rig.publish(topic, b"x", "amq.topic", qos=0, retain=True)
    rig.publish("a/brief", b"x", "amq.topic", retain=True, expiration_ms=10)
    rig.turn()
    rig.publish("a/cleared", b"", "amq.topic", retain=True)
    rig.turn(10)
    rig.crash()
    assert sorted(message.topic for message in rig.retained(topic_filter)) == topics


def test_a_transient_message_is_stored_with_its_producers_mark(rig):
    rig.declare()
    rig.publish("q", b"1", qos=0, headers={"x-producer-id": "p", "x-producer-seq": 1})
    rig.turn()
    rig.crash()
    assert produce(rig, 1) == DUPLICATE
    assert rig.consume().bodies() == [b"1"]


def test_a_delayed_message_was_confirmed_and_so_a_full_queue_takes_it(rig):
    rig.declare(max_length=1, overflow="reject-publish")
    assert rig.publish("q", b"late", headers={"x-delay": 100}) == ROUTED
    rig.publish("q", b"first")
    rig.turn(200)
    assert rig.publish("q") == REFUSED
    assert rig.consume().bodies() == [b"first", b"late"]


def test_a_reply_to_a_topic_meets_a_full_queue_as_any_other_publish_does(rig):
    queue = rig.declare(max_length=1, overflow="reject-publish")
    rig.ns.bind(rig.ns.topics, queue, "answers")
    reply, stamp = "amq/topic/reply/answers", {"x-producer-id": "p", "x-producer-seq": 1}
    rig.publish(reply, b"delayed", headers={"x-delay": 1000})
    rig.publish("nowhere", b"copied", headers={"CC": ["amq.topic.reply.answers"] * 2})
    assert rig.publish(reply, b"resent", headers=stamp) == REFUSED
    rig.turn(1000)
    consumer = rig.consume(auto_ack=True)
    assert rig.publish(reply, b"resent", headers=stamp) == ROUTED
    assert consumer.bodies() == [b"copied", b"delayed", b"resent"]
    assert {entry.message.topic for entry in consumer.entries} == {"answers"}
