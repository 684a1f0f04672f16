"""What a real client hides: frames out of place, heartbeats, the order of answers, and back-pressure."""

import pytest
from pika import frame, spec

from headrace.broker.config import BrokerConfig
from tests.support.broker import Rig
from tests.support.sessions import AmqpPeer, amqp_greeting, methods, publish_frames

PUBLISH = methods(spec.Basic.Publish(routing_key="q"))
CONSUME = methods(spec.Basic.Consume(queue="q", consumer_tag="c"))


def stamp(sequence):
    return {"x-producer-id": "p", "x-producer-seq": sequence}


def confirming(rig):
    peer = AmqpPeer(rig)
    peer.feed(methods(spec.Confirm.Select()))
    rig.turn(100)
    peer.take()
    return peer


@pytest.mark.parametrize(
    ("data", "code", "cause"),
    [
        (b"\1\0\1\0\x10\0\0", 501, "over the limit of 131072"),
        (b"\1\0\1\0\0\0\0\0", 501, "ends in the byte 0"),
        (b"\x09\0\0\0\0\0\0\xce", 501, "type 9"),
        (
            PUBLISH + frame.Header(1, 1, spec.BasicProperties()).marshal() + frame.Body(1, b"ab").marshal(),
            501,
            "longer",
        ),
        (b"\1\0\1\0\0\0\5\0\x32\0\x0a\0\xce", 502, "past the end"),
        (methods(spec.Connection.Open(), channel=0), 503, "out of place"),
        (methods(spec.Basic.Qos(), channel=2), 504, "channel 2 is not open"),
        (methods(spec.Channel.Open()), 504, "open already"),
        (PUBLISH + PUBLISH, 505, "expected a frame of type 2"),
        (methods(spec.Channel.Open(), channel=9), 530, "past channel_max"),
        (CONSUME + CONSUME, 530, "reuse consumer tag 'c'"),
        (methods(spec.Basic.Publish(immediate=True)), 540, "immediate"),
    ],
)
def test_violation_closes_the_connection_with_its_code(data, code, cause):
    rig = Rig()
    rig.declare()
    peer = AmqpPeer(rig)
    peer.feed(data)
    close = peer.take()[-1]
    assert isinstance(close, spec.Connection.Close)
    assert close.reply_code == code and cause in close.reply_text
    rig.turn(30_000)
    assert peer.is_closed


def test_another_protocol_is_told_ours():
    peer = AmqpPeer(Rig(), b"")
    peer.feed(b"AMQP\0\1\0\0")
    assert (peer.output, peer.is_closed) == (b"AMQP\0\0\x09\x01", True)


def test_slow_login_is_ended():
    rig = Rig()
    peer = AmqpPeer(rig, b"AMQP\0\0\x09\x01")
    rig.turn(10_000)
    assert "connectTimeoutSeconds" in peer.take()[0].reply_text and peer.is_closed


def test_heartbeats_are_sent_and_two_missed_ones_end_the_connection():
    rig = Rig()
    peer = AmqpPeer(rig, amqp_greeting(heartbeat_s=10))
    for _ in range(5):
        rig.turn(19_000)
        assert set(peer.take()) == {"beat"}
        peer.feed(frame.Heartbeat().marshal())
    rig.turn(25_000)
    assert "no heartbeat" in peer.take()[-1].reply_text and peer.is_closed


def test_body_is_cut_to_the_frame_size_that_was_agreed():
    rig = Rig()
    rig.declare()
    rig.publish("q", bytes(10_000))
    peer = AmqpPeer(rig, amqp_greeting(frame_bytes=4096))
    peer.feed(CONSUME)
    assert [len(piece) for piece in peer.bodies()] == [4088, 4088, 1824]


@pytest.mark.parametrize(
    ("size", "expected"), [(4000, {"big", "small"}), (4100, {"small", "x-headers-omitted"})]
)
def test_header_too_large_for_the_consumers_frames_is_left_out(size, expected):
    rig = Rig()
    rig.declare()
    rig.publish("q", b"x", headers={"big": "a" * size, "small": 1}, content_type="a/b", type="t")
    peer = AmqpPeer(rig, amqp_greeting(frame_bytes=4096))
    peer.feed(CONSUME)
    _, _, properties, body = peer.take()
    assert (set(properties.headers), properties.content_type, properties.type, body) == (
        expected,
        "a/b",
        "t",
        b"x",
    )


def test_confirm_of_a_duplicate_waits_for_the_commit_of_the_original():
    rig = Rig(commit_ms=50)
    rig.declare()
    first, second = confirming(rig), confirming(rig)
    for peer in (first, second):
        peer.feed(publish_frames("q", b"x", headers=stamp(1)))
    rig.turn(49)
    assert first.take() == second.take() == []
    rig.turn(1)
    assert first.take() == second.take() == [spec.Basic.Ack(1)]
    assert rig.ns.sources["q"].depth() == 1


def test_refused_sequence_is_nacked_and_not_overtaken():
    rig = Rig()
    queue = rig.declare(max_length=1, overflow="reject-publish")
    peer = confirming(rig)
    peer.feed(publish_frames("q", b"1", headers=stamp(1)) + publish_frames("q", b"2", headers=stamp(2)))
    queue.purge()
    peer.feed(publish_frames("q", b"3", headers=stamp(3)) + publish_frames("q", b"2", headers=stamp(2)))
    answers = [(type(each).__name__, each.delivery_tag) for each in peer.take()]
    assert answers == [("Ack", 1), ("Nack", 2), ("Nack", 3), ("Ack", 4)]
    assert rig.consume().bodies() == [b"2"]


def test_get_waits_for_a_journal_that_answers_late():
    rig = Rig(late_reads=True)
    rig.declare()
    for body in (b"a", b"b"):
        rig.publish("q", body)
        rig.turn()
    rig.crash()
    peer = AmqpPeer(rig)
    peer.feed(methods(*[spec.Basic.Get(queue="q", no_ack=True)] * 3))
    answers = peer.take()
    assert [each for each in answers if isinstance(each, bytes)] == [b"a", b"b"]
    assert isinstance(answers[-1], spec.Basic.GetEmpty) and not peer.is_paused


def test_alarm_blocks_a_publisher_and_says_so():
    rig = Rig()
    peer = AmqpPeer(rig, amqp_greeting(heartbeat_s=1))
    rig.broker.runtime.flow.set_alarm("low on disk", True)
    peer.feed(publish_frames("q", b"x"))
    rig.turn(10_000)
    assert spec.Connection.Blocked("low on disk") in peer.take() and peer.is_paused
    rig.broker.runtime.flow.set_alarm("low on disk", False)
    rig.turn()
    assert isinstance(peer.take()[-1], spec.Connection.Unblocked) and not peer.is_paused


def test_stalled_consumer_is_passed_over_until_it_reads_again():
    rig = Rig()
    rig.declare()
    stalled = AmqpPeer(rig)
    stalled.feed(CONSUME)
    stalled.link.set_socket_full(True)
    rig.publish("q", b"waits")
    rig.turn()
    assert (stalled.bodies(), rig.ns.sources["q"].depth()) == ([], 1)
    stalled.link.set_socket_full(False)
    rig.turn()
    assert stalled.bodies() == [b"waits"]


def test_unacknowledged_deliveries_are_limited_without_a_prefetch():
    rig = Rig()
    rig.declare()
    for body in (b"a", b"b", b"c"):
        rig.publish("q", body)
    peer = AmqpPeer(rig, unacked_max=2)
    peer.feed(CONSUME)
    assert peer.bodies() == [b"a", b"b"]
    peer.feed(methods(spec.Basic.Ack(1)))
    assert peer.bodies() == [b"c"]


def test_open_transaction_is_limited():
    peer = AmqpPeer(Rig(), transaction_bytes_max=1024)
    peer.feed(methods(spec.Tx.Select()), publish_frames("q", bytes(1000)))
    assert "transactionBytesMax" in peer.take()[-1].reply_text


def test_transaction_that_a_queue_refuses_publishes_nothing():
    rig = Rig()
    roomy, full = rig.declare("roomy"), rig.declare("full", max_length=0, overflow="reject-publish")
    peer = AmqpPeer(rig)
    peer.feed(methods(spec.Tx.Select()), publish_frames("roomy", b"x"), publish_frames("full", b"x"))
    peer.feed(methods(spec.Tx.Commit()))
    assert "message 2 of 2" in peer.take()[-1].reply_text
    assert (roomy.depth(), full.depth()) == (0, 0)


def test_transaction_whose_replies_to_topics_overfill_a_queue_together_publishes_nothing():
    rig = Rig()
    queue = rig.declare(max_length=1, overflow="reject-publish")
    rig.ns.bind(rig.ns.topics, queue, "#")
    peer = AmqpPeer(rig)
    replies = [publish_frames(f"amq.topic.reply.{topic}", b"x") for topic in "ab"]
    peer.feed(methods(spec.Tx.Select()), *replies, methods(spec.Tx.Commit()))
    assert "message 2 of 2" in peer.take()[-1].reply_text
    assert queue.depth() == 0


@pytest.mark.parametrize(
    ("limit", "headers", "key"),
    [
        ({"producers_max": 1}, lambda name: {"x-producer-id": name, "x-producer-seq": 1}, "producersMax"),
        ({"retained_max": 1}, lambda _: {"x-retain": True}, "retainedMax"),
        ({"retained_bytes_max": 1500}, lambda _: {"x-retain": True}, "retainedBytesMax"),
    ],
)
def test_transaction_whose_publishes_pass_a_limit_only_together_publishes_nothing(limit, headers, key):
    rig = Rig(BrokerConfig(**limit))
    queue = rig.declare()
    rig.ns.bind(rig.ns.topics, queue, "#")

    def commit(*names):
        peer = AmqpPeer(rig)
        publishes = [
            publish_frames(name, bytes(1000), exchange="amq.topic", headers=headers(name)) for name in names
        ]
        peer.feed(methods(spec.Tx.Select()), *publishes, methods(spec.Tx.Commit()))
        rig.turn()
        return peer.take()[-1]

    assert key in commit("a", "b").reply_text
    assert (queue.depth(), rig.ns.retained.count()) == (0, 0)
    assert isinstance(commit("b", "b"), spec.Tx.CommitOk)


def test_sequences_of_a_refused_transaction_are_not_overtaken_and_can_be_sent_again():
    rig = Rig()
    queue = rig.declare(max_length=2, overflow="reject-publish")
    rig.publish("q", b"in the way")

    def commit(*sequences):
        peer = AmqpPeer(rig)
        publishes = [publish_frames("q", b"%d" % each, headers=stamp(each)) for each in sequences]
        peer.feed(methods(spec.Tx.Select()), *publishes, methods(spec.Tx.Commit()))
        return isinstance(peer.take()[-1], spec.Tx.CommitOk)

    assert not commit(1, 2)
    queue.purge()
    assert not commit(2)
    assert commit(1, 1, 2) and commit(1, 2)
    assert rig.consume().bodies() == [b"1", b"2"]
