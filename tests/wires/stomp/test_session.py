"""What a real client hides: the handshake, heart-beats, receipts and back-pressure."""

import pytest

from tests.support.broker import Rig
from tests.support.sessions import StompPeer


@pytest.mark.parametrize(
    ("greeting", "expected"),
    [
        (b"CONNECT\n\n\0", b"CONNECTED\nversion:1.0"),
        (b"STOMP\naccept-version:1.0,1.1,2.0\n\n\0", b"CONNECTED\nversion:1.1"),
        (b"CONNECT\naccept-version:2.0\n\n\0", b"version:1.0,1.1,1.2"),
        (b"CONNECT\nheart-beat:1,5000\n\n\0", b"heart-beat:5000,100"),
        (b"CONNECT\nheart-beat:often\n\n\0", b"invalid heart-beat"),
        (b"SEND\ndestination:/queue/q\n\n\0", b"must be CONNECT"),
    ],
)
def test_handshake(greeting, expected):
    peer = StompPeer(Rig(), greeting)
    [answer] = peer.greeted
    assert expected in answer and peer.is_closed == answer.startswith(b"ERROR")


def test_heart_beats_are_sent_and_two_missed_ones_end_the_connection():
    rig = Rig()
    peer = StompPeer(rig, b"CONNECT\naccept-version:1.2\nheart-beat:1000,1000\n\n\0")
    for _ in range(5):
        rig.turn(1900)
        assert set(peer.output) == {10} and not peer.take()
        peer.feed(b"\n")
    rig.turn(2500)
    assert b"no heartbeat" in peer.take()[0] and peer.is_closed


def test_receipt_and_delivery_wait_for_the_commit():
    rig = Rig(commit_ms=50)
    peer = StompPeer(rig)
    peer.feed(b"SUBSCRIBE\nid:s\ndestination:/queue/q\nack:client\n\n\0")
    rig.turn(50)
    peer.feed(b"SEND\ndestination:/queue/q\nreceipt:r\n\nx\0")
    rig.turn(49)
    assert peer.take() == []
    rig.turn(1)
    assert [each.split()[0] for each in peer.take()] == [b"MESSAGE", b"RECEIPT"]


def test_stalled_subscriber_loses_only_the_oldest_past_its_limit_and_that_is_counted():
    rig = Rig()
    stalled, reading = StompPeer(rig, queued_messages_max=2), StompPeer(rig)
    for peer in (stalled, reading):
        peer.feed(b"SUBSCRIBE\nid:s\ndestination:/topic/t\n\n\0")
    stalled.link.set_socket_full(True)
    for body in (b"a", b"b", b"c"):
        rig.publish("t", body, "amq.topic", qos=0)
    stalled.link.set_socket_full(False)
    rig.turn()
    assert (stalled.bodies(), reading.bodies()) == ([b"b", b"c"], [b"a", b"b", b"c"])
    assert rig.drops == {"maxlen": 1}


def test_refused_subscription_makes_no_queue():
    rig = Rig()
    peer = StompPeer(rig)
    peer.feed(b"SUBSCRIBE\nid:s\ndestination:/queue/q\nx-visibility-timeout:soon\n\n\0")
    assert b"x-visibility-timeout" in peer.take()[0] and not rig.ns.sources
