"""Sessions, wills and deliveries under way, over disconnects and crashes."""

import random
from dataclasses import replace

import pytest

from headrace.wires.mqtt import codes
from headrace.wires.mqtt.codes import V311
from headrace.wires.mqtt.packets import Ack, Publish, SimplePacket
from tests.support.mqtt import MqttRig


@pytest.fixture
def rig():
    return MqttRig()


@pytest.fixture(params=["disconnect", "crash"])
def interrupt(request, rig):
    return lambda peer: rig.crash() if request.param == "crash" else peer.vanish()


def will(delay_s=0):
    return Publish("will", b"gone", 1, properties={"will_delay_s": delay_s})


def stored_kinds(rig):
    return {kind for _, kind, _, _ in rig.broker.runtime.journal.records()}


def test_unacknowledged_messages_come_again_with_their_packet_ids(rig, interrupt):
    peer, publisher = rig.connect("c", V311, lasting=True), rig.connect()
    peer.subscribe("t", 2)
    for number, qos in enumerate([1, 1, 1, 2, 2]):
        publisher.publish("t", b"%d" % number, qos)
    sent = peer.take()
    peer.ack(sent[1], sent[3])
    interrupt(peer)
    rig.connect().publish("t", b"new")
    peer = rig.connect("c", V311, lasting=True)
    assert peer.connack.session_present
    *resent, new = peer.take()
    again = [replace(sent[index], dup=True) for index in (4, 0, 2)]
    assert resent == [again[0], Ack(codes.PUBREL, sent[3].packet_id), *again[1:]]
    assert (new.payload, new.dup) == (b"new", False)


def test_resent_qos_2_publish_counts_once(rig, interrupt):
    rig.connect("reader", lasting=True).subscribe("t")
    peer = rig.connect("c", lasting=True)
    peer.send(Publish("t", b"1", 2, packet_id=7))
    interrupt(peer)
    peer = rig.connect("c", lasting=True)
    peer.send(Publish("t", b"1", 2, packet_id=7, dup=True), Ack(codes.PUBREL, 7), Ack(codes.PUBREL, 7))
    assert peer.take() == [Ack(codes.PUBREC, 7), Ack(codes.PUBCOMP, 7), Ack(codes.PUBCOMP, 7, 0x92)]
    interrupt(peer)
    rig.connect("c", lasting=True).send(Publish("t", b"2", 2, packet_id=7))
    assert rig.connect("reader", lasting=True).payloads() == [b"1", b"2"]


def test_resends_fit_a_smaller_window(rig, interrupt):
    peer = rig.connect("c", lasting=True)
    peer.subscribe("t", 2)
    for payload in (b"1", b"2"):
        peer.publish("t", payload, 2)
    interrupt(peer)
    peer = rig.connect("c", lasting=True, receive_maximum=1)
    [first] = peer.take()
    peer.ack(first, code=0x80)
    assert (first.payload, peer.payloads()) == (b"1", [b"2"])


@pytest.mark.parametrize(("away_ms", "present"), [(9999, True), (10_000, False)])
def test_session_expires_on_time_even_while_the_server_is_down(rig, away_ms, present):
    peer = rig.connect("c", lasting=True)
    peer.subscribe("t")
    peer.send(SimplePacket(codes.DISCONNECT, 0, {"session_expiry_s": 10}))
    rig.turn(1000)
    rig.crash(down_ms=away_ms - 1000)
    assert rig.connect("c", lasting=True).connack.session_present == present


def test_ended_session_leaves_nothing_behind(rig):
    before = stored_kinds(rig)
    peer = rig.connect("c", lasting=True, will=will(9999))
    peer.subscribe("t", 2), peer.subscribe("$share/g/t", 2)
    peer.send(Publish("t", b"", 2, packet_id=1), Publish("t", b"", 1, packet_id=2))
    rig.crash()
    rig.turn(3_600_000)
    assert (rig.service.sessions(), rig.ns.sources, rig.ns.topics.outgoing) == ([], {}, {})
    assert stored_kinds(rig) == before
    assert rig.drops == {"mqtt_session_ended": 4}


def test_takeover(rig):
    watcher, first = rig.connect(), rig.connect("c", lasting=True, will=will())
    watcher.subscribe("will"), first.subscribe("t")
    second = rig.connect("c", lasting=True, will=will(60))
    assert first.take()[0].code == codes.SESSION_TAKEN_OVER
    assert watcher.payloads() == [b"gone"]
    watcher.publish("t")
    assert second.payloads() == [b"x"]
    third = rig.connect("c")  # a clean start ends the session, and so the delay
    assert (third.connack.session_present, third.take(), watcher.payloads()) == (False, [], [b"gone"])


@pytest.mark.parametrize(("code", "published"), [(0, []), (codes.DISCONNECT_WITH_WILL, [b"gone"])])
@pytest.mark.parametrize("lasting", [False, True])
def test_goodbye_settles_the_will_for_good(rig, code, published, lasting):
    rig.connect("watcher", lasting=True).subscribe("will")
    rig.connect("c", lasting=lasting, will=will()).send(SimplePacket(codes.DISCONNECT, code))
    rig.crash()
    assert rig.connect("watcher", lasting=True).payloads() == published


def test_will_of_a_clean_session_is_published_once(rig, interrupt):
    rig.connect("watcher", lasting=True).subscribe("will")
    interrupt(rig.connect("c", V311, will=will()))
    rig.crash()
    assert rig.connect("watcher", lasting=True).payloads() == [b"gone"]


def test_will_delay(rig, interrupt):
    interrupt(rig.connect("c", lasting=True, will=will(5)))
    rig.turn(4000)
    interrupt(rig.connect("c", lasting=True, will=will(5)))  # back in time, so the first will is void
    watcher = rig.connect()
    watcher.subscribe("will")
    rig.turn(4999)
    assert watcher.take() == []
    rig.turn(1)
    assert watcher.payloads() == [b"gone"]


@pytest.mark.parametrize("topic_filter", ["t", "$share/g/t"])
@pytest.mark.parametrize("seed", range(5))
def test_qos_2_is_exactly_once_and_in_order_whatever_is_lost(seed, topic_filter):
    """Both clients follow the standard, while connections, unread packets and commits are lost at random."""
    rng = random.Random(seed)
    rig = MqttRig(commit_ms=3)
    subscriber = rig.connect("s", lasting=True)
    subscriber.send(
        bytes([0x82, 6 + len(topic_filter), 0, 1, 0, 0, len(topic_filter)]) + topic_filter.encode() + b"\2"
    )
    rig.turn(10)
    publisher = rig.connect("p", lasting=True)
    unfinished, unreleased, received, published = {}, set(), [], 0
    for step in range(1500):
        if step < 1000 and rng.random() < 0.1:
            if rng.random() < 0.5:
                rig.crash()
            subscriber = rig.connect("s", lasting=True, receive_maximum=rng.randint(1, 5))
            publisher = rig.connect("p", lasting=True)
            publisher.send(*unfinished.values())
        if step < 1000 and len(unfinished) < 4:
            packet_id = min({1, 2, 3, 4} - unfinished.keys())
            unfinished.pop(packet_id, None)
            unfinished[packet_id] = Publish("t", b"%d" % published, 2, packet_id=packet_id)
            publisher.send(unfinished[packet_id])
            published += 1
        rig.turn(rng.randint(0, 3) if step < 1000 else 6)
        for ack in (packet for packet in publisher.take() if isinstance(packet, Ack)):
            del unfinished[ack.packet_id]
            if ack.kind == codes.PUBREC:
                unfinished[ack.packet_id] = Ack(codes.PUBREL, ack.packet_id)
                publisher.send(unfinished[ack.packet_id])
        for packet in subscriber.take():
            if isinstance(packet, Publish):
                if packet.packet_id not in unreleased:
                    received.append(int(packet.payload))
                unreleased.add(packet.packet_id)
                subscriber.ack(packet)
            elif isinstance(packet, Ack):
                unreleased.discard(packet.packet_id)
                subscriber.send(Ack(codes.PUBCOMP, packet.packet_id))
    assert published > 100
    assert received == list(range(published))
