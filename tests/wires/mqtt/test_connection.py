"""The handshake, keep-alive, limits and clients' mistakes."""

import random

import pytest

from headrace.access.principal import Principal
from headrace.wires.mqtt import codes
from headrace.wires.mqtt.codes import V5, V31, V311
from headrace.wires.mqtt.encoding import encode
from headrace.wires.mqtt.packets import (
    Ack,
    ConnAck,
    Connect,
    Publish,
    SimplePacket,
    Subscribe,
    TopicFilter,
    Unsubscribe,
)
from tests.support.mqtt import MqttRig, Peer

MISTAKES = [
    (Publish("a/+", b""), 0x90, "wildcards"),
    (Publish("", b""), 0x82, "neither a topic nor"),
    (Publish("", b"", properties={"topic_alias": 1}), 0x82, "was not set"),
    (Publish("a", b"", properties={"topic_alias": 0}), 0x94, "not from 1 to 64"),
    (Publish("a", b"", properties={"topic_alias": 65}), 0x94, "not from 1 to 64"),
    (Publish("a", b"", properties={"subscription_ids": [1]}), 0x82, "subscription identifier"),
    (Publish("a", b"", properties={"response_topic": "#"}), 0x82, "response topic"),
    (Publish("a", b"", qos=1), 0x82, "identifier is 0"),
    (Publish("a", bytes(1000)), 0x95, "limit of 1000"),
    (bytes.fromhex("30 01 00"), 0x81, "ends inside"),
    (bytes.fromhex("30 03 0001 61"), 0x81, "property length"),
    (bytes.fromhex("30 04 0001 ff 00"), 0x81, "not UTF-8"),
    (Connect(V5, "again"), 0x82, "may not send"),
    (SimplePacket(codes.AUTH), 0x82, "may not send"),
    (SimplePacket(codes.DISCONNECT, 0, {"session_expiry_s": 5}), 0x82, "no expiry interval"),
    (Subscribe(1, [TopicFilter("$share/g/a", no_local=True)]), 0x82, "No Local"),
]


@pytest.mark.parametrize(("packet", "code", "cause"), MISTAKES, ids=[each[2] for each in MISTAKES])
def test_mistake_closes_only_its_own_connection_and_is_explained(packet, code, cause):
    rig = MqttRig(packet_bytes_max=1000)
    bystander, culprit = rig.connect(), rig.connect()
    bystander.subscribe("#", 0)
    culprit.send(Publish("before", b"1"), packet, Publish("after", b"2"))
    [goodbye] = culprit.take()
    assert (goodbye.kind, goodbye.code) == (codes.DISCONNECT, code)
    assert cause in goodbye.properties["reason_string"]
    assert culprit.is_closed and not bystander.is_closed
    assert bystander.payloads() == [b"1"]


@pytest.mark.parametrize(
    ("version", "hello", "answers"),
    [
        (V311, bytes.fromhex("10 0c 0004 4d515454 06 02 0000 0000"), [1]),
        (V311, Connect(V311, "", clean_start=False), [2]),
        (V31, Connect(V31, ""), [2]),
        (V311, SimplePacket(codes.PINGREQ), []),
        (V311, b"GET / HTTP/1.1\r\n" * 9, []),
        (V5, bytes.fromhex("10 0d 0004 4d515454 05 03 0000 00 0000"), [0x81]),
        (V5, Connect(V5, "c" * 1025), [0x85]),
        (V5, Connect(V5, "c", properties={"authentication_method": "SCRAM"}), [0x8C]),
        (V5, Connect(V5, "c", properties={"user": [("namespace", "nowhere")]}), [0x87]),
        (V5, Connect(V5, "c", will=Publish("a/#", b"")), [0x90]),
    ],
)
def test_refused_connect(version, hello, answers):
    peer = Peer(MqttRig(), version)
    peer.send(hello)
    assert [answer.code for answer in peer.take()] == answers
    assert peer.is_closed


def test_connack_says_what_the_server_decided():
    rig = MqttRig(keep_alive_seconds_max=60, session_expiry_seconds_max=10)
    granted = rig.connect(lasting=True).connack.properties
    assert (granted["server_keep_alive_s"], granted["session_expiry_s"]) == (60, 10)
    assert [session.client_id for session in rig.service.sessions()] == [granted["assigned_client_id"]]
    assert rig.connect("old", V311, keep_alive_s=120).connack == ConnAck(0)


def test_silence_ends_a_connection_at_one_and_a_half_keep_alives():
    rig = MqttRig()
    peer = rig.connect(keep_alive_s=10)
    rig.turn(14_000)
    peer.send(SimplePacket(codes.PINGREQ))
    rig.clock.jump(10**9)
    rig.turn(14_999)
    assert peer.take() == [SimplePacket(codes.PINGRESP)]
    rig.turn(1)
    assert peer.take()[0].code == codes.KEEP_ALIVE_TIMEOUT


def test_trickling_does_not_extend_the_handshake():
    rig = MqttRig(connect_timeout_seconds=3)
    peer = Peer(rig)
    for byte in encode(Connect(V5, "c"), V5)[:3]:
        assert not peer.is_closed
        peer.send(bytes([byte]))
        rig.turn(1000)
    assert peer.is_closed


def test_packets_sent_during_a_slow_login_wait_for_it():
    class SlowLogins:
        def log_in(self, credentials, done):
            rig.clock.call_later(100, lambda: done(Principal("ann") if credentials.user == "ann" else None))

    rig = MqttRig(SlowLogins())
    ann, eve = Peer(rig), Peer(rig)
    ann.send(Connect(V5, "a", user="ann"), Subscribe(1, [TopicFilter("t")]), Publish("t", b"ann"))
    eve.send(Connect(V5, "e", user="eve"), Publish("t", b"eve"))
    assert ann.is_paused and ann.take() == []
    rig.turn(100)
    assert not ann.is_paused and ann.take()[2:] == [Publish("t", b"ann")]
    assert eve.take()[0].code == codes.BAD_LOGIN


def test_namespaces_are_apart():
    rig = MqttRig()
    rig.broker.namespace("plant")
    inside, outside = rig.connect("c", V311, user="plant:ann"), rig.connect("c")
    for peer in (inside, outside):
        peer.subscribe("t", 0)
    publisher = Peer(rig)
    publisher.send(Connect(V5, "p", properties={"user": [("namespace", "plant")]}), Publish("t", b"x"))
    assert (inside.payloads(), outside.payloads()) == ([b"x"], [])


def test_more_than_receive_maximum_is_refused():
    peer = MqttRig(receive_maximum=2).connect()
    peer.send(*(Publish("t", b"", 2, packet_id=number) for number in (1, 2, 2, 3)))
    assert [packet.code for packet in peer.take()] == [0, 0, 0, codes.RECEIVE_MAXIMUM_EXCEEDED]


def test_limits_on_sessions_and_subscriptions():
    rig = MqttRig(sessions_max=1, subscriptions_max=1, refuse_filters=["#"])
    peer = rig.connect("c")
    assert [peer.subscribe(text) for text in ("#", "a/#/b", "a", "a", "b")] == [0x80, 0x8F, 1, 1, 0x97]
    assert "mqtt.subscriptionsMax" in peer.reason
    assert (rig.connect("other").connack.code, rig.connect("c").connack.code) == (0x97, 0)


def test_reason_strings_respect_the_clients_wishes():
    rig = MqttRig()
    for options in ({"request_problem_information": 0}, {"maximum_packet_size": 30}):
        peer = rig.connect(**options)
        assert (peer.publish("$queue/q"), peer.reason) == (0x90, "")


def test_client_that_reads_no_answers_is_not_read():
    peer = MqttRig().connect()
    peer.link.set_socket_full(True)
    peer.send(encode(Publish("$queue/q", b"", 1, packet_id=1), V5) * 20_000)
    assert peer.is_paused
    peer.link.set_socket_full(False)
    assert not peer.is_paused


def test_publishers_are_held_during_an_alarm_and_not_timed_out():
    rig = MqttRig()
    publisher, subscriber = rig.connect(keep_alive_s=1), rig.connect()
    rig.broker.runtime.flow.set_alarm("disk", True)
    subscriber.subscribe("t")
    publisher.publish("t")
    rig.turn(10_000)
    assert publisher.is_paused and not publisher.is_closed and not subscriber.is_paused
    rig.broker.runtime.flow.set_alarm("disk", False)
    rig.turn()
    assert not publisher.is_paused


@pytest.mark.parametrize("seed", range(32))
def test_damaged_conversations_raise_nothing(seed):
    rng = random.Random(seed)
    user = {"user": [("x-delay", "5"), ("x-max-length", "2"), ("x-stream-offset", "first")]}
    filters = [TopicFilter(text, 2) for text in ("#", "$share/g/+", "$queue/q/t", "$stream/s/t")]
    conversation = [
        Connect(V5, "c", False, 1, will=Publish("t", b"w", 1), properties={"session_expiry_s": 1}),
        Subscribe(1, filters, user),
        Publish("t", b"1", 2, True, {**user, "topic_alias": 1, "message_expiry_s": 1}, 1),
        Publish("$delayed/1/t", b"2", 1, packet_id=2),
        Publish("t", b"3", 2, packet_id=3),
        *(Ack(kind, number) for kind in (0x40, 0x50, 0x60, 0x70) for number in (1, 0x8000)),
        Unsubscribe(2, ["#", "$share/g/+"]),
    ]
    rig = MqttRig()
    for _ in range(50):  # each replays the stream that those before it have filled
        data = bytearray(b"".join(encode(packet, V5) for packet in conversation))
        data[rng.randrange(len(data))] = rng.choice([0, 1, 2, 0x23, 0x2F, 0xFF, rng.randrange(256)])
        Peer(rig, V5 if data[8] == 5 else V311).send(bytes(data))
        rig.turn(rng.choice([0, 0, 2000]))
        if rng.random() < 0.02:
            rig.crash()
    assert rig.connect().publish("t") == 0
