"""Work for many receivers goes in slices, and nobody can tell from what they get."""

import random

import pytest

from headrace.wires.mqtt import codes
from headrace.wires.mqtt.encoding import encode
from headrace.wires.mqtt.packets import Connect
from tests.support.broker import Rig
from tests.support.mqtt import MqttRig, Peer

QUEUES = 1100


def wide_rig(**options):
    rig = Rig(commit_ms=1, **options)
    for number in range(QUEUES):
        rig.ns.bind(rig.ns.topics, rig.declare(f"q{number}"), "all.#")
    rig.turn(2)
    return rig


def settle(rig):
    rig.turn(500)


def stall_after(rig, turns):
    if turns:
        rig.clock.call_soon(lambda: stall_after(rig, turns - 1))
    else:
        rig.broker.runtime.flow.set_disk_room(-1)


def total_depth(rig):
    return sum(queue.depth() for queue in rig.ns.sources.values())


@pytest.mark.parametrize("seed", range(3))
def test_each_queue_gets_each_message_once_and_in_order_through_crashes(seed):
    chance, rig = random.Random(seed), wide_rig(late_reads=seed == 2)
    watched = [f"q{number}" for number in (0, 1, 500, QUEUES - 1)]
    expected = {name: [] for name in watched}
    cut_short = 0
    for number in range(8):
        for body in [
            b"%d.%d " % (number, each) * chance.choice([1, 100]) for each in range(chance.randrange(1, 20))
        ]:
            if chance.random() < 0.7:
                rig.publish(f"all/{chance.randrange(2)}", body, "amq.topic")
                for bodies in expected.values():
                    bodies.append(body)
            else:
                rig.publish(name := chance.choice(watched), body)
                expected[name].append(body)
        stall_after(rig, chance.randrange(12))
        rig.turn(2)  # all are acknowledged by now
        rig.broker.runtime.flow.set_disk_room(1 << 40)
        cut_short += rig.ns.sources[f"q{QUEUES - 2}"].depth() < rig.ns.sources["q2"].depth()
        if chance.random() < 0.5:
            rig.crash()
    settle(rig)
    assert cut_short
    consumers = {name: rig.consume(name, auto_ack=True) for name in watched}
    settle(rig)
    assert {name: consumer.bodies() for name, consumer in consumers.items()} == expected
    for queue in list(rig.ns.sources.values()):
        rig.ns.delete(queue)
    settle(rig)
    assert rig.store.read("SELECT count(*) FROM broker_messages UNION SELECT count(*) FROM broker_parts") == [
        (0,)
    ]
    assert rig.store.read("SELECT kind FROM broker_records") == [("namespace",)]


def test_a_client_that_looks_at_a_queue_sees_what_it_is_owed():
    rig = wide_rig()
    rig.publish("all/a", b"x", "amq.topic")
    assert total_depth(rig) == 0
    assert rig.ns.source("q7").purge() == 1
    rig.ns.delete(rig.ns.sources["q8"])
    rig.declare("q8")
    settle(rig)
    assert (total_depth(rig), rig.ns.source("q7").depth(), rig.ns.source("q8").depth()) == (QUEUES - 2, 0, 0)


def test_a_full_disk_stops_only_the_work_that_would_grow_the_store():
    rig = wide_rig()
    for name in ("q1", "q2"):
        rig.ns.bind(rig.ns.exchanges["amq.fanout"], rig.ns.sources[name], "")
    rig.publish("q0", b"moves", headers={"x-delay": 5})
    rig.publish("", b"multiplies", "amq.fanout", headers={"x-delay": 6})
    rig.publish("all/a", b"x", "amq.topic")
    rig.broker.runtime.flow.set_disk_room(-1)
    settle(rig)
    assert [entry.message.body for entry in rig.ns.sources["q0"].backlog.peek(9)] == [b"x", b"moves"]
    assert total_depth(rig) == 2
    rig.broker.runtime.flow.set_disk_room(100)
    settle(rig)
    assert total_depth(rig) == QUEUES + 3


def test_delayed_messages_that_fall_due_together_take_many_turns_and_keep_their_order():
    rig = Rig()
    queue = rig.declare()
    for number in range(5000):
        rig.publish("q", b"%d" % number, headers={"x-delay": 100})
    rig.turn(100)
    assert 0 < queue.depth() < 2000
    settle(rig)
    assert rig.consume(auto_ack=True).bodies() == [b"%d" % number for number in range(5000)]


def retain_many(rig, count, qos):
    for number in range(count):
        rig.publish(f"t/{number % 7}/{number}", b"old", "amq.topic", qos=qos, retain=True)
    rig.turn(5)


def test_a_retained_message_never_follows_a_newer_one_of_its_topic():
    rig = MqttRig()
    retain_many(rig, 700, qos=0)
    client = rig.connect("slow")
    client.link.set_socket_full(True)
    client.subscribe("t/#", 0)
    rig.publish("t/6/699", b"new", "amq.topic", qos=0)
    rig.publish("t/5/698", b"new", "amq.topic", qos=0, retain=True)
    client.link.set_socket_full(False)
    rig.turn()
    by_topic = {}
    for message in client.take():
        by_topic.setdefault(message.topic, []).append(message.payload)
    assert (by_topic.pop("t/6/699"), by_topic.pop("t/5/698")) == ([b"old", b"new"], [b"new", b"new"])
    assert list(by_topic.values()) == [[b"old"]] * 698


def test_retained_messages_that_a_crash_cut_short_are_still_sent():
    rig = MqttRig()
    retain_many(rig, 700, qos=1)
    rig.broker.runtime.flow.set_disk_room(-1)
    client = rig.connect("c", lasting=True)
    client.subscribe("t/#", 1)
    assert 0 < len(client.take()) < 700
    rig.crash()
    assert len({message.topic for message in rig.connect("c", lasting=True).take()}) == 700
    assert not rig.store.read("SELECT 1 FROM broker_records WHERE kind = 'mqtt-retained-owed'")


def test_a_crowd_logs_in_over_several_turns():
    rig = MqttRig()
    peers = [Peer(rig) for _ in range(300)]
    for number, peer in enumerate(peers):
        peer.connection.receive(encode(Connect(codes.V5, f"c{number}"), codes.V5))
    assert 0 < len(rig.service.sessions()) < 100
    rig.turn()
    assert [[packet.code for packet in peer.take()] for peer in peers] == [[codes.SUCCESS]] * 300
