"""`$share/`, `$queue/`, `$stream/` and `$reply/`."""

import pytest

from headrace.wires.mqtt import codes
from headrace.wires.mqtt.codes import V311
from headrace.wires.mqtt.packets import Unsubscribe
from tests.support.mqtt import MqttRig

DEAD_LETTERS = {"x-dead-letter-exchange": "amq.topic", "x-dead-letter-routing-key": "dead"}


@pytest.fixture
def rig():
    return MqttRig()


def members(rig, text, count=2, qos=1, user=None, **options):
    peers = [rig.connect(f"member-{number}", **options) for number in range(count)]
    assert [peer.subscribe(text, qos, user=user) for peer in peers] == [qos] * count
    return peers


def publish(rig, *payloads, qos=1):
    publisher = rig.connect()
    for payload in payloads:
        assert publisher.publish("t", payload, qos) in (0, None)


@pytest.mark.parametrize("text", ["$share/g/t", "$queue/q/t"])
@pytest.mark.parametrize("qos", [0, 1, 2])
def test_members_take_turns(rig, text, qos):
    one, other = members(rig, text, qos=qos)
    publish(rig, b"1", b"2", b"3", b"4", qos=qos)
    assert (one.payloads(), other.payloads()) == ([b"1", b"3"], [b"2", b"4"])


def test_lost_member_gives_back_qos_1_and_keeps_qos_2(rig):
    [lost] = members(rig, "$share/g/t", 1, qos=2, lasting=True)
    publish(rig, b"once", qos=2), publish(rig, b"again")
    rig.crash()
    other = rig.connect()
    other.subscribe("$share/g/t", 2)
    [message] = other.take()
    assert (message.payload, message.properties["user"]) == (b"again", [("x-delivery-count", "1")])
    [resent] = rig.connect("member-0", lasting=True).take()
    assert (resent.payload, resent.packet_id) == (b"once", lost.inbox[0].packet_id)


def test_group_lives_as_long_as_a_member_does(rig):
    [peer] = members(rig, "$share/g/t", 1, lasting=True)
    rig.connect().subscribe("$share/brief/t")
    rig.crash()
    publish(rig, b"kept")
    peer = rig.connect("member-0", lasting=True)
    assert (peer.payloads(), list(rig.ns.sources)) == ([b"kept"], ["$share/g/t"])
    peer.send(Unsubscribe(1, ["$share/g/t"]))
    assert rig.ns.sources == {}


def test_one_window_serves_every_queue_in_turn(rig):
    peer = rig.connect(receive_maximum=1)
    peer.subscribe("$queue/a/a"), peer.subscribe("$queue/b/b")
    publisher = rig.connect()
    for topic in "aaaabb":
        publisher.publish(topic)
    order = ""
    while peer.inbox:
        [message] = peer.take()
        order += message.topic
        peer.ack(message)
    assert sorted(order) == list("aaaabb") and order.endswith("a")


@pytest.mark.parametrize("qos", [1, 2])
def test_rejection_is_dead_lettered(rig, qos):
    [worker] = members(rig, "$queue/q/t", 1, qos, DEAD_LETTERS)
    undertaker = rig.connect()
    undertaker.subscribe("dead")
    rig.connect().publish("t", b"bad", qos, user=[("k", "1"), ("k", "2")])
    worker.ack(*worker.take(), code=0x80)
    [dead] = undertaker.take()
    assert dead.properties["user"][:2] == [("k", "1"), ("k", "2")]
    assert dict(dead.properties["user"])["x-first-death-reason"] == "rejected"
    assert (rig.ns.sources["q"].depth(), rig.ns.sources["q"].unacked) == (0, 0)


def test_delivery_limit(rig):
    members(rig, "$queue/q/t", 1, user={"x-delivery-limit": "1"}, lasting=True)
    publish(rig, b"poison")
    assert [rig.connect("member-0", lasting=True).payloads() for _ in range(2)] == [[b"poison"], []]
    assert rig.drops == {"delivery_limit": 1}


def test_lapsed_lease_goes_to_another_member(rig):
    slow, other = members(rig, "$share/g/t", user={"x-visibility-timeout": "1000"})
    publish(rig, b"1")
    rig.turn(1000)
    slow.ack(*slow.take())
    assert (other.payloads(), rig.ns.sources["$share/g/t"].unacked) == ([b"1"], 1)


def test_missed_deadline_and_deleted_queue_disconnect(rig):
    [slow] = members(rig, "$queue/q/t", 1, user={"x-consumer-timeout": "1000"})
    publish(rig, b"1")
    rig.turn(1000)
    assert slow.take()[-1].code == codes.ADMINISTRATIVE_ACTION
    [reader] = members(rig, "$queue/q", 1)
    rig.ns.delete(rig.ns.sources["q"])
    rig.turn()
    assert reader.take()[-1].properties == {"reason_string": "'q' was deleted"}


def test_priority_and_a_full_queue(rig):
    arguments = {"x-max-priority": "5", "x-max-length": "2", "x-overflow": "reject-publish"}
    members(rig, "$queue/q/t", 1, user=arguments)[0].vanish()
    publisher, old = rig.connect(), rig.connect("old", V311)
    outcomes = [publisher.publish("t", level.encode(), user=[("x-priority", level)]) for level in "152"]
    assert outcomes == [0, 0, codes.QUOTA_EXCEEDED]
    assert old.publish("t") is None and old.is_closed
    assert members(rig, "$queue/q", 1)[0].payloads() == [b"5", b"1"]


def test_reply_reaches_a_queue_with_dots_in_its_name(rig):
    rig.declare("rpc.replies")
    peer = rig.connect()
    peer.subscribe("$queue/rpc.replies")
    peer.publish("$reply/rpc.replies", b"answer")
    assert peer.payloads() == [b"answer"]


@pytest.mark.parametrize(
    ("text", "user", "code", "cause"),
    [
        ("$queue/none", None, 0x83, "no queue 'none'"),
        ("$queue/q/t", {"x-max-length": "1"}, 0x83, "inequivalent arg"),
        ("$queue/new/t", {"x-message-ttl": "soon"}, 0x83, "x-message-ttl"),
        ("$queue/new/t", {"x-visibility-timeout": "soon"}, 0x83, "x-visibility-timeout"),
        ("$queue/s", None, 0x83, "subscribe to $stream/"),
        ("$stream/q", None, 0x83, "subscribe to $queue/"),
        ("$stream/s", {"x-stream-offset": "middle"}, 0x83, "x-stream-offset"),
        ("$stream/new/t", {"x-stream-offset": "middle"}, 0x83, "x-stream-offset"),
        ("$share/g/t", {"x-visibility-timeout": "0"}, 0x83, "x-visibility-timeout"),
        ("$share/g", None, 0x8F, "<group>/<filter>"),
        ("$share/+/t", None, 0x8F, "no wildcards"),
        ("$reply/q", None, 0x8F, "for publishing"),
    ],
)
def test_refused_subscription_is_explained_and_changes_nothing(rig, text, user, code, cause):
    rig.declare("q"), rig.declare("s", queue_type="stream")
    peer = rig.connect()
    assert peer.subscribe(text, user=user) == code
    assert cause in peer.reason
    assert (list(rig.ns.sources), rig.ns.topics.outgoing) == (["q", "s"], {})


@pytest.mark.parametrize(
    ("user", "offsets"),
    [
        (None, []),
        ({"x-stream-offset": "first"}, ["0", "2"]),
        ({"x-stream-offset": "offset=1"}, ["2"]),
        ({"stream-offset": "earliest"}, ["0", "2"]),
        ({"stream-offset": "1700000000500000"}, ["2"]),
    ],
)
def test_stream_replay(rig, user, offsets):
    creator = rig.connect()
    creator.subscribe("$stream/s/+")
    for topic in "aba":
        creator.publish(topic)
        rig.turn(1000)
    peer = rig.connect()
    peer.subscribe("$stream/s/a", user=user)
    assert [dict(message.properties["user"])["x-stream-offset"] for message in peer.take()] == offsets


def test_lasting_session_keeps_its_place_in_a_stream(rig):
    members(rig, "$stream/s/t", 1, lasting=True)
    rig.crash()
    publish(rig, b"0", b"1", b"2")
    peer = rig.connect("member-0", lasting=True)
    first, _, third = peer.take()
    peer.ack(first, third)
    rig.crash()
    assert rig.connect("member-0", lasting=True).payloads() == [b"1", b"2"]


def test_subscribing_again_to_a_stream_repeats_and_skips_nothing(rig):
    [peer] = members(rig, "$stream/s/t", 1, user={"x-stream-offset": "first"}, lasting=True)
    publish(rig, b"0")
    peer.subscribe("$stream/s/t", user={"x-stream-offset": "first"})
    publish(rig, b"1")
    assert [message.payload for message in peer.inbox] == [b"0", b"1"]
    peer.ack(*peer.take())
    assert rig.connect("member-0", lasting=True).take() == []
