"""A stream: reading removes nothing, and each consumer has its own place in the log."""

from collections import deque
from typing import Final

from headrace.broker.message import Message
from headrace.broker.persistence.journal_writer import Records
from headrace.broker.persistence.packing import pack, unpack
from headrace.broker.queues.consumer import Consumer, MessageSource
from headrace.broker.queues.entry import Entry
from headrace.broker.queues.options import QueueOptions
from headrace.broker.routing.keys import filter_matches
from headrace.broker.runtime import Runtime
from headrace.broker.streams.log import Log, Slice
from headrace.broker.streams.stream_start import find_start
from headrace.core.gate import Action

CURSORS_KIND: Final = "cursors"


class _ReadPosition:
    def __init__(self, consumer: Consumer) -> None:
        self.consumer = consumer
        self.offset = 0
        self.ahead: deque[tuple[int, Message]] = deque()
        self.reading = True


class Stream(MessageSource):
    """The base class is a read-only view of a log. Whoever writes that log calls `grew`."""

    def __init__(
        self, runtime: Runtime, name: str, options: QueueOptions, log: Log, records: Records
    ) -> None:
        super().__init__(name, options)
        self.log = log
        self.cursors: dict[str, int] = {}
        # The cursors whose unread messages are kept beyond the retention, each with its limit in bytes.
        self.holds: dict[str, int] = {}
        self.log_is_full = False  # for a view: whether the log's writer is waiting for a cursor in `holds`
        self.runtime = runtime
        self._records = records
        self._places: dict[Consumer, _ReadPosition] = {}
        self._watchers: list[Action] = []
        self._dispatch_due = False

    def depth(self) -> int:
        return self.log.next_offset() - self.log.first_offset()

    def size(self) -> int:
        return self.log.size()

    def put(self, message: Message) -> bool:
        self.runtime.count_drop("refused")
        return False

    def has_room_for(self, count: int, size: int) -> bool:
        return False

    def is_held_too_long(self) -> bool:
        """Whether writers wait until a cursor in `holds` moves on."""
        return self.log_is_full

    def grew(self) -> None:
        if self._places or self._watchers:
            self.dispatch()

    def watch(self, watcher: Action) -> None:
        """For the server's own readers: `watcher` runs, before a commit, when the log has grown."""
        self._watchers.append(watcher)

    def unwatch(self, watcher: Action) -> None:
        self._watchers.remove(watcher)

    def restore_cursors(self, stored: bytes | None) -> None:
        self.cursors = {} if stored is None else unpack(stored)

    def set_cursor(self, name: str, offset: int | None) -> None:
        """Stores, in the next commit, the first offset that a reader still needs. None removes the cursor."""
        if offset is None:
            self.cursors.pop(name, None)
        else:
            self.cursors[name] = offset
        if not self.deleted:
            self._records.put(CURSORS_KIND, self.name, pack(self.cursors))

    def subscribe(self, consumer: Consumer) -> None:
        place = _ReadPosition(consumer)

        def start_at(offset: int) -> None:
            place.offset = offset
            place.reading = False
            self.dispatch()

        find_start(self.log, consumer.start, self.runtime.clock.now_ms(), start_at)
        self._places[consumer] = place
        self.consumers.append(consumer)

    def unsubscribe(self, consumer: Consumer) -> None:
        if self._places.pop(consumer, None) is not None:
            self.consumers.remove(consumer)

    def dispatch(self) -> None:
        if not self._dispatch_due:
            self._dispatch_due = True
            self.runtime.gate.soon(self._feed_all)

    def acknowledged(self, entry: Entry) -> None:
        entry.settled = True
        self.dispatch()

    def rejected(self, entry: Entry) -> None:
        self.acknowledged(entry)

    def given_back(self, entries: list[Entry], avoid: Consumer | None) -> None:
        for entry in entries:
            self.acknowledged(entry)

    def configure(self, options: QueueOptions) -> None:
        self.options = options

    def delete(self) -> None:
        self._places = {}
        self._records.delete(CURSORS_KIND, self.name)
        super().delete()

    def _feed_all(self) -> None:
        self._dispatch_due = False
        for place in list(self._places.values()):
            self._feed(place)
        for watcher in list(self._watchers):
            watcher()

    def _feed(self, place: _ReadPosition) -> None:
        """Delivers what was read ahead.

        It starts at most one read, so that a long replay cannot starve others.
        """
        consumer = place.consumer
        while place.ahead and consumer.has_room() and consumer in self._places:
            offset, message = place.ahead.popleft()
            entry = Entry(message, offset)
            entry.deliveries = 1
            entry.is_persistent = True
            entry.settled = consumer.auto_ack
            self.delivered += 1
            if not consumer.auto_ack:
                consumer.hold(entry, self.runtime.clock)
            consumer.deliver(entry)
        if place.ahead or place.reading or place.offset >= self.log.next_offset():
            return

        def done(found: Slice, following: int) -> None:
            if missed := missed_by(self.log, place.offset, found, following):
                self.dropped += missed
                self.runtime.count_drop("stream_reader_behind", missed)
            wanted = consumer.topic_filter
            place.ahead.extend(
                [pair for pair in found if not wanted or filter_matches(wanted, pair[1].topic)]
            )
            place.offset = following
            place.reading = False
            self.dispatch()

        place.reading = True
        self.log.read(place.offset, done)


def missed_by(log: Log, offset: int, found: Slice, following: int) -> int:
    """How many offsets a read from `offset` passed over because retention had dropped them."""
    reached = found[0][0] if found else following
    return 0 if reached <= offset else max(min(log.first_offset(), reached) - offset, 0)
