import itertools
import random
import tracemalloc

import pytest

from headrace.broker.errors import AccessRefused, Locked, PreconditionFailed
from headrace.broker.publishing import REFUSED, ROUTED
from headrace.broker.queues.options import QueueOptions
from tests.support.broker import Collector, Rig


@pytest.fixture
def rig():
    return Rig()


def deaths(entry):
    return [(d["queue"], d["reason"], d["count"]) for d in entry.message.properties.headers["x-death"]]


def test_consumers_take_turns_within_their_prefetch(rig):
    rig.declare()
    first, second = rig.consume(prefetch=2), rig.consume(prefetch=2)
    for number in range(6):
        rig.publish("q", b"%d" % number)
    assert (first.bodies(), second.bodies()) == ([b"0", b"2"], [b"1", b"3"])
    second.ack(second.entries[0])
    assert second.bodies() == [b"1", b"3", b"4"]


def test_a_consumer_of_higher_priority_is_served_while_it_has_room(rig):
    rig.declare()
    low, high = rig.consume(), rig.consume(prefetch=2, priority=5)
    for number in range(3):
        rig.publish("q", b"%d" % number)
    assert (high.bodies(), low.bodies()) == ([b"0", b"1"], [b"2"])


def test_the_next_consumer_takes_over_from_a_single_active_one(rig):
    queue = rig.declare(single_active_consumer=True)
    active, spare = rig.consume(prefetch=1), rig.consume()
    rig.publish("q", b"a")
    rig.publish("q", b"b")
    assert spare.bodies() == []
    queue.unsubscribe(active)
    active.give_back(active.entries)
    assert spare.bodies() == [b"a", b"b"]


def test_an_exclusive_consumer_admits_no_other(rig):
    queue = rig.declare()
    only = Collector(queue)
    only.exclusive = True
    queue.subscribe(only)
    with pytest.raises(AccessRefused, match="exclusive"):
        rig.consume()


def test_a_lease_that_runs_out_counts_as_an_attempt_and_the_late_ack_is_ignored(rig):
    queue = rig.declare(visibility_timeout=1000)
    consumer = rig.consume(prefetch=1)
    rig.publish("q", b"job")
    rig.turn(1000)
    assert [entry.deliveries for entry in consumer.entries] == [1, 2]
    consumer.ack(consumer.entries[0])
    assert queue.unacked == 1


def test_a_lapsed_lease_can_be_kept_from_the_same_consumer(rig):
    rig.declare(visibility_timeout=1000)
    slow = rig.consume()
    slow.lease_goes_elsewhere = True
    rig.publish("q", b"lapses")
    rig.turn(1000)
    rig.publish("q", b"next")
    assert slow.bodies() == [b"lapses", b"next"]
    assert rig.consume().bodies() == [b"lapses"]


def test_a_ttl_of_zero_reaches_only_a_waiting_consumer(rig):
    rig.declare(message_ttl=0)
    rig.publish("q", b"too early")
    rig.turn(1)
    consumer = rig.consume()
    rig.publish("q", b"in time")
    assert consumer.bodies() == [b"in time"]
    assert rig.drops == {"expired": 1}


def test_an_unused_queue_expires_without_dead_letters(rig):
    dead = rig.declare("dead")
    rig.declare(expires=1000, dead_letter_exchange="", dead_letter_routing_key="dead")
    rig.publish("q")
    rig.turn(1000)
    assert "q" not in rig.ns.sources
    assert (dead.depth(), rig.drops) == (0, {"queue_expired": 1})


def test_a_retry_loop_counts_each_death_in_one_table(rig):
    rig.declare(dead_letter_exchange="", dead_letter_routing_key="wait")
    rig.declare("wait", message_ttl=100, dead_letter_exchange="", dead_letter_routing_key="q")
    consumer = rig.consume()
    rig.publish("q", b"job", expiration_ms=60_000)
    for _ in range(2):
        consumer.reject(consumer.entries[-1])
        rig.turn(100)
    last = consumer.entries[-1]
    assert deaths(last) == [("wait", "expired", 2), ("q", "rejected", 2)]
    assert last.message.properties.expiration_ms is None
    assert last.message.properties.headers["x-death"][1]["original-expiration"] == "60000"


def test_a_dead_letter_cycle_with_no_rejection_ends(rig):
    rig.declare("a", max_length=0, dead_letter_exchange="", dead_letter_routing_key="b")
    rig.declare("b", max_length=0, dead_letter_exchange="", dead_letter_routing_key="a")
    rig.publish("a")
    assert rig.drops == {"dead_letter_unroutable": 1}


def test_a_dead_letter_cycle_through_a_reply_to_a_topic_ends(rig):
    queue = rig.declare(
        "a", max_length=0, dead_letter_exchange="", dead_letter_routing_key="amq.topic.reply.x"
    )
    rig.ns.bind(rig.ns.topics, queue, "x")
    rig.publish("a")
    assert rig.drops == {"dead_letter_unroutable": 1}


def test_a_long_chain_of_dead_letters_does_not_recurse(rig):
    for number in range(600):
        rig.declare(
            str(number), max_length=0, dead_letter_exchange="", dead_letter_routing_key=str(number + 1)
        )
    last = rig.declare("600")
    rig.publish("0")
    assert last.depth() == 1


@pytest.mark.parametrize(
    ("overflow", "outcome", "kept"),
    [
        ("drop-head", ROUTED, [b"1", b"2"]),
        ("reject-publish", REFUSED, [b"0", b"1"]),
        ("drop-new", ROUTED, [b"0", b"1"]),
        ("hold-publishers", ROUTED, [b"0", b"1", b"2"]),
    ],
)
def test_a_full_queue(rig, overflow, outcome, kept):
    rig.declare(max_length=2, overflow=overflow)
    assert [rig.publish("q", b"%d" % number) for number in range(3)][-1] == outcome
    assert rig.consume().bodies() == kept


def test_a_held_publisher_goes_on_once_there_is_room(rig):
    queue = rig.declare(max_length=2, overflow="hold-publishers")
    resumed = []
    for _ in range(3):
        rig.publish("q")
    assert rig.broker.runtime.flow.pause_if_needed(lambda: resumed.append(True))
    rig.turn()
    assert not resumed
    queue.drain(2)
    rig.turn()
    assert resumed


def test_only_stored_messages_in_durable_queues_survive(rig):
    rig.declare()
    rig.declare("transient", durable=False)
    for _ in range(100):
        rig.publish("transient", bytes(1000))
    rig.publish("q", b"transient", qos=0)
    rig.publish("q", b"stored")
    rig.turn()
    rig.crash()
    assert list(rig.ns.sources) == ["q"]
    assert rig.consume(auto_ack=True).bodies() == [b"stored"]
    assert rig.store.read("SELECT count(*) FROM broker_messages") == [(0,)]


def test_a_tag_comes_back_after_a_crash(rig):
    queue = rig.declare()
    consumer = rig.consume()
    rig.publish("q")
    rig.turn()
    queue.set_tag(consumer.entries[0], 65535)
    rig.turn()
    rig.crash()
    assert [(entry.tag, entry.deliveries) for entry in rig.consume().entries] == [(65535, 2)]


def test_an_exclusive_queue_is_locked_and_goes_with_its_connection(rig):
    rig.ns.declare("mine", QueueOptions(), "owner", exclusive=True)
    with pytest.raises(Locked):
        rig.ns.source("mine", "another")
    rig.ns.release("owner")
    assert not rig.ns.sources


@pytest.mark.parametrize(
    "arguments",
    [
        {"message_ttl": -1},
        {"message_ttl": "5"},
        {"expires": 0},
        {"max_priority": 256},
        {"max_length": True},
        {"dead_letter_routing_key": "k"},
        {"queue_type": "heap"},
        {"max_age": "1w"},
    ],
    ids=str,
)
def test_a_bad_argument_is_named(rig, arguments):
    with pytest.raises(PreconditionFailed, match=next(iter(arguments)).replace("_", "-")):
        rig.declare(**arguments)


@pytest.mark.parametrize("crash_after", [1, 2])
def test_a_crash_while_pages_are_read_for_expiry_loses_no_dead_letter(crash_after, monkeypatch):
    rig = Rig(late_reads=True)
    rig.declare("dead")
    rig.declare(message_ttl=1000, dead_letter_exchange="", dead_letter_routing_key="dead")
    bodies = [b"%03d" % number * 1000 for number in range(300)]
    for body in bodies:
        rig.publish("q", body)
    rig.turn()
    journal = rig.broker.runtime.journal
    read_due, reads = journal.read_due, itertools.count(1)
    monkeypatch.setattr(journal, "read_due", lambda *asked: next(reads) >= crash_after or read_due(*asked))
    rig.turn(2000)
    rig.crash()
    rig.turn(2000)
    assert rig.consume("dead").bodies() == bodies


@pytest.mark.parametrize(("strategy", "kept"), [("at-most-once", [b"1"]), ("at-least-once", [b"1", b"2"])])
def test_the_strategy_says_whether_a_full_queue_takes_a_dead_letter(rig, strategy, kept):
    rig.declare("dead", max_length=1, overflow="reject-publish")
    target = {"dead_letter_exchange": "", "dead_letter_routing_key": "dead"}
    rig.declare(message_ttl=10, dead_letter_strategy=strategy, **target)
    rig.publish("q", b"1")
    rig.publish("q", b"2")
    rig.turn(20)
    assert sum(rig.drops.values()) == 2 - len(kept)
    assert rig.publish("dead") == REFUSED
    rig.crash()
    assert rig.consume("dead").bodies() == kept


@pytest.mark.parametrize(
    "load",
    [
        lambda number: {"body": bytes(10_000), "priority": number % 256},
        lambda _: {"headers": {"note": [{"inner": bytes(10_000)}]}},
        lambda _: {"correlation_id": bytes(10_000)},
    ],
    ids=["priorities", "headers", "properties"],
)
def test_the_front_of_a_stalled_queue_takes_little_memory(rig, load):
    rig.declare(max_priority=255)
    rig.consume(prefetch=1)
    tracemalloc.start()
    try:
        for number in range(2000):
            rig.publish("q", **load(number))
            rig.turn()
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < 10 << 20


@pytest.mark.parametrize("prefix", ["amq.", "$session/", "$share/", "$route/", "$bridge/", "$cluster/"])
def test_a_client_cannot_take_a_name_of_the_servers_own_queues(rig, prefix):
    with pytest.raises(AccessRefused, match="reserved prefix"):
        rig.declare(prefix + "x")
    rig.declare("$" + prefix.strip("$/"))


def test_a_stalled_transient_queue_is_paged_out_with_few_commits(rig):
    rig.declare(durable=False)
    stalled = rig.consume(prefetch=1)
    bodies = [b"%04d" % number * 250 for number in range(4000)]
    before = rig.gate.latest
    for body in bodies:
        rig.publish("q", body)
        rig.turn()
    assert 0 < rig.gate.latest - before < 40
    stalled.prefetch = 0
    stalled.ack(stalled.entries[0])
    rig.turn()
    assert stalled.bodies() == bodies


@pytest.mark.parametrize("late_reads", [False, True])
def test_transient_and_stored_messages_keep_one_order_through_paging(late_reads):
    rig, chance = Rig(late_reads=late_reads), random.Random(1)
    rig.declare()
    sent, stored, taken = [], [], []
    for number in range(1500):
        sent.append(b"%04d" % number * 100)
        is_stored = chance.random() < 0.05
        stored += sent[-1:] * is_stored
        rig.publish("q", sent[-1], qos=int(is_stored))
        rig.turn()
        if chance.random() < 0.02:
            taken += [message.body for message in rig.ns.sources["q"].drain(chance.randrange(80))]
    rig.turn()
    assert taken == sent[: len(taken)]
    rig.crash()
    left = rig.consume().bodies()
    assert left == sorted(set(left) - set(taken))
    assert set(stored) <= {*taken, *left}
