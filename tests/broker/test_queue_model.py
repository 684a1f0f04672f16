"""Random operations, clock jumps and crashes, against a queue that is only a list."""

import random
from dataclasses import dataclass

import pytest

from tests.support.broker import Collector, Rig

DELIVERY_LIMIT = 3
LENGTH_MAX = 150


@dataclass
class Item:
    number: int
    priority: int
    expires_ms: float
    deliveries: int = 0


class Reference:
    def __init__(self):
        self.waiting = []
        self.held = {}
        self.dead = []

    def put(self, item):
        self.waiting.append(item)
        self.trim()

    def trim(self):
        while len(self.waiting) > LENGTH_MAX:
            self.kill(min(self.waiting, key=lambda item: (item.priority, item.number)), "maxlen")

    def take(self):
        while self.waiting:
            item = min(self.waiting, key=lambda item: (-item.priority, item.number))
            if item.deliveries > DELIVERY_LIMIT:
                self.kill(item, "delivery_limit")
                continue
            self.waiting.remove(item)
            item.deliveries += 1
            self.held[item.number] = item
            return item
        return None

    def give_back(self, number):
        item = self.held.pop(number)
        self.waiting.append(item)
        if item.deliveries > DELIVERY_LIMIT:
            self.kill(item, "delivery_limit")

    def expire(self, now_ms):
        for item in [item for item in self.waiting if item.expires_ms <= now_ms]:
            self.kill(item, "expired")

    def kill(self, item, reason):
        self.waiting.remove(item)
        self.dead.append((item.number, reason))


class Run:
    """Time moves in whole seconds and lives end on half seconds, so no step lands on an expiry."""

    def __init__(self, seed, late_reads):
        self.random = random.Random(seed)
        self.rig = Rig(late_reads=late_reads, commit_ms=0)
        self.reference = Reference()
        self.held = {}
        self.count = 0
        self.late_reads = late_reads
        self.rig.declare("dead")
        self.rig.declare(
            max_priority=2,
            max_length=LENGTH_MAX,
            delivery_limit=DELIVERY_LIMIT,
            dead_letter_exchange="",
            dead_letter_routing_key="dead",
        )
        self.consumer = Collector(self.queue)

    @property
    def queue(self):
        return self.rig.ns.sources["q"]

    def publish(self):
        for _ in range(self.random.choice([1, 1, 5, 40])):
            self.count += 1
            priority = self.random.choice([0, 0, 0, 1, 2])
            life_ms = self.random.choice([None, None, self.random.randrange(60) * 1000 + 500])
            body = str(self.count).encode().ljust(self.random.choice([8, 700, 5000]))
            self.rig.publish("q", body, priority=priority, expiration_ms=life_ms)
            expires_ms = float("inf") if life_ms is None else self.rig.clock.now_ms() + life_ms
            self.reference.put(Item(self.count, priority, expires_ms))
            if self.late_reads:
                self.rig.turn()

    def get(self):
        for _ in range(self.random.choice([1, 3, 30])):
            entry = self.queue.get(self.consumer)
            while entry is None and self.queue.depth():
                self.rig.turn()
                entry = self.queue.get(self.consumer)
            item = self.reference.take()
            assert (entry and (int(entry.message.body), entry.deliveries)) == (
                item and (item.number, item.deliveries)
            )
            if entry:
                self.held[item.number] = entry

    def settle(self):
        for number in self.random.sample(sorted(self.held), self.random.randint(0, len(self.held))):
            entry, choice = self.held.pop(number), self.random.random()
            if choice < 0.4:
                self.consumer.ack(entry)
                del self.reference.held[number]
            elif choice < 0.5:
                self.consumer.reject(entry)
                self.reference.dead.append((self.reference.held.pop(number).number, "rejected"))
            elif entry.expires_ms > self.rig.clock.now_ms() and self.queue.depth() < LENGTH_MAX:
                self.consumer.give_back([entry])
                self.reference.give_back(number)
            else:
                self.held[number] = entry

    def commit(self):
        self.rig.turn()

    def wait(self):
        self.rig.turn(self.random.randint(1, 8) * 1000)
        self.reference.expire(self.rig.clock.now_ms())

    def jump(self):
        self.rig.clock.jump(self.random.choice([-20_000, 30_000]))
        self.rig.turn(6000)
        self.reference.expire(self.rig.clock.now_ms())

    def purge(self):
        assert self.queue.purge() == len(self.reference.waiting)
        self.reference.waiting = []

    def crash(self):
        if len(self.held) + self.queue.depth() > LENGTH_MAX:
            return
        self.rig.turn()
        self.rig.publish("q", b"never committed", priority=2)
        self.rig.crash()
        self.reference.waiting += self.reference.held.values()
        self.reference.held, self.held = {}, {}
        self.consumer = Collector(self.queue)
        self.wait()

    def check_dead_letters(self):
        entries = self.rig.consume("dead").entries
        reasons = [entry.message.properties.headers["x-death"][0]["reason"] for entry in entries]
        found = zip((int(entry.message.body) for entry in entries), reasons, strict=True)
        assert sorted(found) == sorted(self.reference.dead)


@pytest.mark.parametrize("late_reads", [False, True], ids=["reads-at-once", "late-reads"])
@pytest.mark.parametrize("seed", range(25))
def test_queue_agrees_with_the_reference(seed, late_reads):
    run = Run(seed, late_reads)
    steps = [run.publish, run.get, run.settle, run.commit, run.wait, run.jump, run.crash, run.purge]
    for step in run.random.choices(steps, [30, 20, 20, 20, 5, 2, 4, 1], k=300):
        step()
        assert run.queue.depth() == len(run.reference.waiting), step.__name__
        assert run.queue.unacked == len(run.held)
    run.check_dead_letters()


def test_consumed_pages_leave_the_store():
    rig = Rig()
    rig.declare()
    for _ in range(50):
        for _ in range(100):
            rig.publish("q", bytes(1000))
        rig.turn()
    assert rig.store.read("SELECT count(*) FROM broker_messages")[0][0] >= 50
    assert len(rig.consume(auto_ack=True).entries) == 5000
    assert rig.store.read("SELECT count(*) FROM broker_messages UNION SELECT count(*) FROM broker_pages") == [
        (0,)
    ]
