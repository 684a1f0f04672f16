"""The broker on a manual clock and its real SQLite journal, with no sockets, threads or sleeping."""

import apsw

from headrace.broker.broker import Broker
from headrace.broker.config import BrokerConfig
from headrace.broker.message import Message
from headrace.broker.properties import Properties
from headrace.broker.queues.consumer import Consumer
from headrace.broker.queues.consumer_options import ConsumerOptions
from headrace.broker.queues.options import QueueOptions
from headrace.broker.retained.store import RetainedScan
from headrace.core.clock import ManualClock
from headrace.core.gate import Gate
from headrace.storage.sqlite.journal import SqliteJournal


class MemoryStore:
    """The store's interface on a database in memory. A commit is safe `delay_ms` after it starts."""

    def __init__(self, clock, db=None, delay_ms=0):
        self.db = db or apsw.Connection(":memory:")
        self.gate = Gate(clock, self._commit, self._fail)
        self._clock = clock
        self._delay_ms = delay_ms

    def write(self, sql, parameters=()):
        self._begin()
        self.db.execute(sql, parameters)

    def write_many(self, sql, rows):
        self._begin()
        self.db.executemany(sql, rows)

    def read(self, sql, parameters=()):
        return self.db.execute(sql, parameters).fetchall()

    def crash(self):
        """Lose what was not committed, and return the database for the next store."""
        if self.db.in_transaction:
            self.db.execute("ROLLBACK")
        return self.db

    def _begin(self):
        if not self.db.in_transaction:
            self.db.execute("BEGIN")
        self.gate.changed()

    def _commit(self, done):
        if self.db.in_transaction:
            self.db.execute("COMMIT")
        self._clock.call_later(self._delay_ms, done)

    def _fail(self, error):
        raise error


class LateJournal:
    """Answers each read a moment later, as a journal across a network does."""

    def __init__(self, journal, clock):
        self._journal = journal
        self._clock = clock

    def __getattr__(self, name):
        method = getattr(self._journal, name)
        if name in ("append", "records", "logs"):
            return method

        def late(*arguments):
            *request, done = arguments
            method(*request, lambda *answer: self._clock.call_soon(lambda: done(*answer)))

        return late


class Collector(Consumer):
    def __init__(self, source, prefetch=0, auto_ack=False):
        super().__init__(source)
        self.prefetch = prefetch
        self.auto_ack = auto_ack
        self.entries = []

    def deliver(self, entry):
        self.entries.append(entry)

    def bodies(self):
        return [entry.message.body for entry in self.entries]


class Rig:
    def __init__(self, config=None, late_reads=False, commit_ms=0):
        self._settings = (config or BrokerConfig(), late_reads, commit_ms)
        self._boot(ManualClock(), None)

    def turn(self, ms=0):
        """Let the loop run: deferred work, commits, and the timers of the next `ms`."""
        self.clock.advance(ms)

    def crash(self, down_ms=0):
        self._boot(ManualClock(self.clock.now_ms() + down_ms), self.store.crash())

    def declare(self, name="q", durable=True, **arguments):
        """`max_length=3` stands for the argument `x-max-length`."""
        arguments = {"x-" + key.replace("_", "-"): value for key, value in arguments.items()}
        return self.ns.declare(name, QueueOptions(arguments, durable))

    def publish(self, topic, body=b"", exchange="", qos=1, retain=False, **properties):
        message = Message(topic, body, self.clock.now_ms(), qos)
        message.retain = retain
        if properties:
            message.properties = Properties()
            for name, value in properties.items():
                setattr(message.properties, name, value)
        return self.ns.publish(self.ns.exchange(exchange), message)

    def consume(self, name="q", prefetch=0, auto_ack=False, **arguments):
        consumer = Collector(self.ns.sources[name], prefetch, auto_ack)
        named = {"x-" + key.replace("_", "-"): value for key, value in arguments.items()}
        consumer.configure(ConsumerOptions(named))
        consumer.source.subscribe(consumer)
        consumer.source.dispatch()
        self.turn()
        return consumer

    def retained(self, topic_filter):
        scan, found = RetainedScan(self.ns.retained, topic_filter), []
        while not scan.is_done():
            found.append(scan.advance())
        return [message for message in found if message is not None]

    def _boot(self, clock, db):
        config, late_reads, commit_ms = self._settings
        self.clock = clock
        self.store = MemoryStore(clock, db, commit_ms)
        self.gate = self.store.gate
        journal = SqliteJournal(self.store)
        self.broker = Broker(self.gate, LateJournal(journal, clock) if late_reads else journal, config)
        self.ns = self.broker.namespace("default")
        self.drops = self.broker.runtime.drops
        self.broker.start()
        self.turn(commit_ms)
