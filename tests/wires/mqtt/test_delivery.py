"""Ordinary subscriptions: options, retained messages, properties, windows and slow clients."""

import itertools

import pytest

from headrace.broker.properties import Timestamp
from headrace.core.trace import Trace
from headrace.wires.mqtt import codes
from headrace.wires.mqtt.codes import V5, V31, V311
from headrace.wires.mqtt.packets import Ack, Publish, Unsubscribe
from tests.support.mqtt import MqttRig


@pytest.fixture
def rig():
    return MqttRig()


@pytest.mark.parametrize("version", [V31, V311, V5])
def test_every_version_and_qos_reaches_every_other(rig, version):
    subscribers = {}
    for their_version, qos in itertools.product([V31, V311, V5], range(3)):
        subscribers[peer := rig.connect(f"{their_version}-{qos}", their_version)] = qos
        assert peer.subscribe("spBv1.0/+", qos) == qos
    publisher = rig.connect("p", version)
    for qos in range(3):
        publisher.publish("spBv1.0/é", b"%d" % qos, qos)
    for peer, granted in subscribers.items():
        got = [(packet.topic, packet.payload, packet.qos) for packet in peer.take()]
        assert got == [("spBv1.0/é", b"%d" % qos, min(qos, granted)) for qos in range(3)]


def test_nothing_leaves_before_its_commit_and_nothing_overtakes():
    rig = MqttRig(commit_ms=5)
    subscriber, publisher = rig.connect("s", lasting=True), rig.connect("p")
    rig.turn(10)
    subscriber.take(), publisher.take()
    subscriber.send(bytes.fromhex("82 07 0001 00 0001 74 01"))
    rig.turn(5)
    subscriber.take()
    publisher.send(Publish("t", b"1", 1, packet_id=1), Publish("t", b"0"))
    rig.turn(4)
    assert subscriber.inbox == publisher.inbox == []
    rig.turn(1)
    assert (publisher.take(), subscriber.payloads()) == ([Ack(codes.PUBACK, 1)], [b"1", b"0"])


@pytest.mark.parametrize("qos", [0, 2])
def test_overlapping_filters_give_one_copy_with_every_identifier(rig, qos):
    peer = rig.connect()
    peer.subscribe("a/#", 1, identifier=9)
    peer.subscribe("a/#", 0, identifier=1)
    peer.subscribe("a/+", 1, identifier=2)
    peer.subscribe("b", 2, identifier=3)
    peer.publish("a/b", qos=qos)
    [message] = peer.take()
    assert (message.qos, sorted(message.properties["subscription_ids"])) == (min(qos, 1), [1, 2])
    peer.send(Unsubscribe(1, ["a/#", "never"]))
    assert peer.take()[0].codes == [0, codes.NO_SUBSCRIPTION_EXISTED]
    peer.publish("a/b", qos=qos)
    assert peer.take()[0].properties == {"subscription_ids": [2]}


def test_no_local_holds_for_its_own_filter_alone(rig):
    peer = rig.connect()
    peer.subscribe("a/#", 1, no_local=True)
    peer.subscribe("a/b", 0)
    peer.publish("a/b"), peer.publish("a/c"), rig.connect().publish("a/b")
    assert [(message.topic, message.qos) for message in peer.take()] == [("a/b", 0), ("a/b", 1)]


@pytest.mark.parametrize("qos", [0, 1])
def test_retained(rig, qos):
    publisher, plain, bridge = rig.connect(), rig.connect(), rig.connect("b", V311, bridge=True)
    plain.subscribe("a/+"), bridge.subscribe("a/+")
    publisher.publish("a/1", b"1", qos, retain=True)
    bridge.publish("a/2", b"2", qos, retain=True)
    assert [message.retain for message in plain.take()] == [False, False]
    assert [(message.topic, message.retain) for message in bridge.take()] == [("a/1", True)]
    publisher.publish("a/2", b"", qos, retain=True)
    rig.crash()
    late = rig.connect()
    for handling, count in ((1, 1), (1, 0), (2, 0), (0, 1)):
        late.subscribe("#", retain_handling=handling)
        assert [(m.payload, m.retain, m.qos) for m in late.take()] == [(b"1", True, qos)] * count


def test_more_retained_than_a_connection_holds_all_arrive_and_none_is_stale():
    rig = MqttRig(unread_bytes_max=0)
    publisher, subscriber = rig.connect(), rig.connect()
    for number in range(50):
        publisher.publish(f"a/{number}", bytes(100_000), 0, retain=True)
    subscriber.link.set_socket_full(True)
    subscriber.subscribe("a/#", 0)
    publisher.publish("a/49", b"new", 0, retain=True)
    subscriber.link.set_socket_full(False)
    rig.turn()
    assert subscriber.payloads() == [bytes(100_000)] * 49 + [b"new"]


def test_properties_survive_a_crash_and_the_expiry_counts_down(rig):
    rig.connect("c", lasting=True).subscribe("t")
    rig.crash()
    properties = {
        "payload_is_text": 1,
        "content_type": "text/plain",
        "correlation_data": b"\xff",
        "response_topic": "re.ply/1",
        "user": [("b", "1"), ("type", "t"), ("b", "2"), ("x-priority", "3")],
    }
    publisher = rig.connect()
    publisher.publish("t", b"short", message_expiry_s=3)
    publisher.publish("t", b"long", message_expiry_s=10, **properties)
    rig.crash(down_ms=3500)
    [message] = rig.connect("c", lasting=True).take()
    assert (message.payload, message.properties) == (b"long", properties | {"message_expiry_s": 7})


def test_message_from_another_wire(rig):
    peer = rig.connect()
    peer.subscribe("#")
    headers = {"n": 1, "ok": True, "at": [Timestamp(5)], "nul": "\0", "long": "x" * 70_000}
    rig.publish("a/#", exchange="amq.topic", headers=headers, reply_queue="q", message_id="m", priority=2)
    rig.publish("", exchange="amq.topic")
    rig.publish("\0" * 30_000, exchange="amq.topic")
    rig.turn()
    first, second = peer.take()
    assert (first.topic, second.topic, rig.drops) == ("a/%23", "%", {"mqtt_too_large": 1})
    assert first.properties["response_topic"] == "$reply/q"
    assert dict(first.properties["user"]) == {
        "amqp-message-id": "m",
        "n": "1",
        "ok": "true",
        "at": "[5]",
        "x-priority": "2",
        "x-routing-key": "a.#",
    }


def test_topic_aliases_both_ways(rig):
    subscriber, publisher = rig.connect(topic_alias_maximum=1, maximum_packet_size=100), rig.connect()
    subscriber.subscribe("#", 0)
    publisher.publish("big", bytes(100))
    for topic in ("a", "", "b", "", "a"):
        publisher.publish(topic, topic_alias=7)
    got = [(message.topic, message.properties.get("topic_alias")) for message in subscriber.take()]
    assert got == [("a", 1), ("", 1), ("b", None), ("b", None), ("", 1)]


@pytest.mark.parametrize("qos", [0, 1, 2])
def test_packet_over_the_clients_limit_is_skipped(rig, qos):
    roomy, small = rig.connect(), rig.connect(maximum_packet_size=50, receive_maximum=1)
    roomy.subscribe("t", qos), small.subscribe("t", qos)
    roomy.publish("t", bytes(50), qos), roomy.publish("t", b"fits", qos)
    assert (small.payloads(), len(roomy.take()), rig.drops) == ([b"fits"], 2, {"mqtt_too_large": 1})


def test_window_counts_qos_2_until_pubcomp(rig):
    subscriber, publisher = rig.connect(receive_maximum=2), rig.connect()
    subscriber.subscribe("t", 2)
    for number, qos in enumerate([2, 1, 1, 1]):
        publisher.publish("t", b"%d" % number, qos)
    exact, other = subscriber.take()
    subscriber.ack(exact)
    assert subscriber.take() == [Ack(codes.PUBREL, exact.packet_id)]
    subscriber.send(Ack(codes.PUBCOMP, exact.packet_id))
    assert subscriber.payloads() == [b"2"]
    subscriber.ack(other, other)
    assert subscriber.payloads() == [b"3"]


def test_stalled_client_loses_only_qos_0_past_its_allowance():
    rig = MqttRig(unread_bytes_max=10_000, queued_messages_max=15)
    stalled, brisk, publisher = rig.connect(), rig.connect(), rig.connect()
    stalled.subscribe("t"), brisk.subscribe("t")
    stalled.link.set_socket_full(True)
    for _ in range(20):
        publisher.publish("t", bytes(1000), 0), publisher.publish("t", b"", 1)
    assert (len(stalled.take()), len(brisk.take())) == (10, 40)
    assert rig.drops == {"mqtt_slow_client": 10, "maxlen": 5}
    stalled.link.set_socket_full(False)
    rig.turn()
    assert stalled.payloads() == [b""] * 15


def test_delays(rig):
    peer = rig.connect()
    peer.subscribe("t")
    now_s = rig.clock.now_ms() // 1000
    peer.publish(f"$delayed/{now_s + 3}/t", b"3")
    peer.publish("t", b"2", user=[("x-delay", "2000")])
    rig.connect("old", V311).publish("$delayed/1/t", b"1", 0)
    for second in (b"1", b"2", b"3"):
        rig.turn(1000)
        assert [(message.topic, message.payload) for message in peer.take()] == [("t", second)]
    assert [peer.publish(topic) for topic in ("$delayed/soon/t", "$delayed/5", "$delayed/-1/t")] == [0x90] * 3
    assert peer.publish("t", user=[("x-delay", "soon")]) == 0x83
    assert "x-delay" in peer.reason


def test_idempotent_producer_across_a_crash(rig):
    rig.connect("c", lasting=True).subscribe("t")
    for sequence in "11253":
        rig.crash()
        user = [("producer-id", "p"), ("producer-seq", sequence)]
        assert rig.connect().publish("t", sequence.encode(), user=user) == 0
    assert rig.connect("c", lasting=True).payloads() == [b"1", b"2", b"5"]


def test_trace_names_the_client(rig):
    steps = []
    rig.broker.runtime.tracer = lambda _, message: setattr(
        message, "trace", Trace(lambda *s: steps.append(s))
    )
    peer = rig.connect("c")
    peer.subscribe("t")
    peer.publish("t")
    assert steps[-1] == ("mqtt client c", "delivered", "QoS 1")


@pytest.mark.parametrize("retain", [False, True])
def test_a_refused_qos_2_message_goes_nowhere_so_its_resend_is_no_second_copy(retain):
    rig = MqttRig()
    full = rig.declare(max_length=1, overflow="reject-publish")
    rig.publish("q")
    rig.ns.bind(rig.ns.topics, full, "t")
    reader, sender = rig.connect("reader"), rig.connect("sender")
    reader.subscribe("t", 2)
    assert sender.publish("t", b"once", 2, retain) == codes.QUOTA_EXCEEDED
    assert not rig.retained("t")
    full.purge()
    assert sender.publish("t", b"once", 2, retain) == 0
    assert reader.payloads() == [b"once"]
