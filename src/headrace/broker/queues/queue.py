"""A work queue: each message goes to one consumer, and stays until that one has settled it."""

from collections.abc import Callable

from headrace.broker.errors import AccessRefused
from headrace.broker.message import Message
from headrace.broker.persistence.journal import NEVER
from headrace.broker.queues.backlog import Backlog
from headrace.broker.queues.consumer import Consumer, MessageSource
from headrace.broker.queues.entry import Entry
from headrace.broker.queues.options import (
    DROP_HEAD,
    DROP_NEW,
    HOLD,
    REJECT,
    REJECT_AND_DEAD_LETTER,
    REJECTING,
    UNSET,
    QueueOptions,
)
from headrace.broker.runtime import Runtime
from headrace.core.clock import Timer
from headrace.core.gate import Action


class Queue(MessageSource):
    def __init__(
        self,
        runtime: Runtime,
        name: str,
        options: QueueOptions,
        first_log: int,
        dead_letter: Callable[[MessageSource, Message, str], None],
        on_unused: Callable[[MessageSource], object],
    ) -> None:
        super().__init__(name, options)
        self.backlog = Backlog(runtime, first_log, self._backlog_changed, self._expired)
        self.unacked = 0
        self._runtime = runtime
        self._totals = self.backlog.totals
        self._dead_letter = dead_letter
        self._on_unused = on_unused
        self._turn = 0
        self._dispatching = False
        self._reader: Action | None = None
        self._reader_woken = False
        self._waiting_for_room: list[Action] = []
        self._waiting_for_read: list[Action] = []
        self._expiry: Timer | None = None

    def depth(self) -> int:
        return self._totals.count

    def size(self) -> int:
        return self._totals.size

    def put(self, message: Message) -> bool:
        options = self.options
        limited = options.length_max != UNSET or options.bytes_max != UNSET
        if limited and options.overflow != DROP_HEAD and self._is_over(1, len(message.body)):
            if options.overflow != HOLD:
                return self._refuse_overflow(message)
            self._runtime.flow.apply_backpressure(self._wait_for_room)
        self._append(message)
        if limited:
            self._drop_excess()
        return True

    def put_accepted(self, message: Message) -> bool:
        if self.options.overflow != REJECT:
            return self.put(message)
        self._append(message)
        return True

    def has_room_for(self, count: int, size: int) -> bool:
        return not (self.options.overflow in REJECTING and self._is_over(count, size))

    def subscribe(self, consumer: Consumer) -> None:
        if self.consumers and (consumer.exclusive or self.consumers[0].exclusive):
            raise AccessRefused(f"queue '{self.name}' is in exclusive use")
        self.consumers.append(consumer)
        if consumer.priority > self.consumers[max(len(self.consumers) - 2, 0)].priority:
            first = self.consumers[:1] if self.options.single_active else []
            self.consumers = first + sorted(self.consumers[len(first) :], key=lambda each: -each.priority)
        self.note_use()

    def unsubscribe(self, consumer: Consumer) -> None:
        if consumer not in self.consumers:
            return
        self.consumers.remove(consumer)
        self.note_use()
        if self.consumers:
            self._runtime.gate.soon(self.dispatch)
        elif self.options.auto_delete:
            self._on_unused(self)

    def dispatch(self) -> None:
        if not self._totals.count:
            return
        if self.consumers and not self._dispatching:
            self._deliver_waiting(None)
        if self._reader is not None and not self._reader_woken:
            self._reader_woken = True
            self._runtime.gate.soon(self._wake_reader)

    def get(self, consumer: Consumer) -> Entry | None:
        """One entry for a consumer that has not subscribed, as `basic.get` asks."""
        self.note_use()
        entry = self._next(None, None)
        if entry is not None:
            self._hand_to(consumer, entry)
        return entry

    def borrow(self) -> Entry | None:
        """Takes the next entry for an operator to `remove` or `put_back`. It does not count as a delivery."""
        return self._next(None, None)

    def remove(self, entry: Entry) -> None:
        self.backlog.settle(entry)

    def put_back(self, entries: list[Entry]) -> None:
        if not self.deleted:
            for entry in entries:
                self.backlog.give_back(entry)
            self.dispatch()

    def after_read(self, resume: Action) -> None:
        """Calls `resume` once the page that is being read has arrived, so that a `get` can try again."""
        self._waiting_for_read.append(resume)

    def set_reader(self, reader: Action | None) -> None:
        """For the server's own consumers: `reader` runs, before a commit, when there is more to `drain`."""
        self._reader = reader
        self.note_use()
        self.dispatch()

    def drain(self, count_max: int) -> list[Message]:
        """Takes messages.

        Their removal is in the next commit, together with whatever the caller does with them.
        """
        messages: list[Message] = []
        while len(messages) < count_max:
            entry = self._next(None, None)
            if entry is None:
                break
            self.backlog.settle(entry)
            messages.append(entry.message)
        self.delivered += len(messages)
        return messages

    def set_tag(self, entry: Entry, tag: int) -> None:
        entry.tag = tag
        if not entry.settled:
            self.backlog.save(entry)

    def purge(self) -> int:
        count = self.backlog.purge()
        self._release_publishers()
        return count

    def acknowledged(self, entry: Entry) -> None:
        self.unacked -= 1
        self.backlog.settle(entry)
        self.dispatch()

    def rejected(self, entry: Entry) -> None:
        self.unacked -= 1
        self._discard(entry, "rejected")
        self.dispatch()

    def given_back(self, entries: list[Entry], avoid: Consumer | None) -> None:
        self.unacked -= len(entries)
        for entry in entries:
            if self.deleted:
                entry.settled = True
            elif self._is_exhausted(entry):
                self._discard(entry, "delivery_limit")
            else:
                self.backlog.give_back(entry).avoid = avoid
        self.dispatch()

    def configure(self, options: QueueOptions) -> None:
        self.options = options
        self.note_use()
        self.backlog.watch_expiry()
        self._backlog_changed()

    def note_use(self) -> None:
        """Restarts the idle timer, after which `x-expires` deletes the queue."""
        in_use = bool(self.consumers) or self._reader is not None
        self.backlog.set_busy(in_use)
        if self._expiry is not None:
            self._expiry.cancel()
            self._expiry = None
        if self.options.expires_ms != UNSET and not in_use and not self.deleted:
            self._expiry = self._runtime.clock.call_later(self.options.expires_ms, self._delete_idle)

    def delete(self) -> None:
        self.backlog.delete()
        self._reader = None
        super().delete()
        self.note_use()
        self._release_publishers()

    def _append(self, message: Message) -> None:
        options = self.options
        entry = Entry(message, 0)
        entry.is_persistent = (
            (message.is_persistent or options.store_all) and options.durable and self.owner is None
        )
        priority = 0
        if message.properties is not None or options.ttl_ms != UNSET:
            priority = self._apply_properties(entry)
        self.backlog.append(entry, priority)
        self.published += 1
        if message.trace is not None:
            message.trace.step(f"queue {self.name}", "queued", f"{self._totals.count - 1} ahead of it")
        if self.consumers and self._totals.count == 1 and not self._dispatching:
            self._deliver_waiting(entry)
        else:
            self.dispatch()

    def _apply_properties(self, entry: Entry) -> int:
        """Set when the entry expires, and return its priority."""
        message = entry.message
        if self.options.ttl_ms != UNSET:
            entry.expires_ms = message.time_ms + self.options.ttl_ms
        properties = message.properties
        if properties is None:
            return 0
        if properties.expiration_ms is not None:
            entry.expires_ms = min(entry.expires_ms, message.time_ms + properties.expiration_ms)
        return max(min(properties.priority or 0, self.options.priority_max), 0)

    def _deliver_waiting(self, arriving: Entry | None) -> None:
        self._dispatching = True
        passed_over: list[Consumer] = []
        try:
            while self._totals.count:
                consumer = self._choose(passed_over)
                if consumer is None:
                    break
                entry = self._next(consumer, arriving)
                if entry is None:
                    passed_over.append(consumer)
                else:
                    self._hand_to(consumer, entry)
                    consumer.deliver(entry)
        finally:
            self._dispatching = False

    def _choose(self, passed_over: list[Consumer]) -> Consumer | None:
        """Round robin among the consumers of the highest priority that have room."""
        consumers = self.consumers
        count = min(len(consumers), 1) if self.options.single_active else len(consumers)
        chosen: Consumer | None = None
        start = self._turn
        for step in range(count):
            index = (start + step) % count
            consumer = consumers[index]
            if chosen is not None and consumer.priority <= chosen.priority:
                continue
            if consumer.has_room() and not (passed_over and consumer in passed_over):
                chosen = consumer
                self._turn = index + 1
                if consumer.priority == consumers[0].priority:
                    break
        return chosen

    def _next(self, taker: Consumer | None, arriving: Entry | None) -> Entry | None:
        while True:
            entry = self.backlog.take(taker)
            if self._waiting_for_room:
                self._release_publishers()
            if entry is None:
                return None
            # A TTL of 0 still lets a message through to a consumer that is waiting for it.
            can_expire = entry.expires_ms != NEVER and entry is not arriving
            if can_expire and entry.expires_ms <= self._runtime.clock.now_ms():
                self._discard(entry, "expired")
            elif self._is_exhausted(entry):
                self._discard(entry, "delivery_limit")
            else:
                return entry

    def _hand_to(self, consumer: Consumer, entry: Entry) -> None:
        entry.deliveries += 1
        self.delivered += 1
        if consumer.auto_ack:
            self.backlog.settle(entry)
        else:
            self.backlog.save(entry)
            self.unacked += 1
            consumer.hold(entry, self._runtime.clock)

    def _is_exhausted(self, entry: Entry) -> bool:
        return self.options.delivery_limit != UNSET and entry.deliveries > self.options.delivery_limit

    def _is_over(self, more: int, more_bytes: int) -> bool:
        options = self.options
        return (options.length_max != UNSET and self._totals.count + more > options.length_max) or (
            options.bytes_max != UNSET and self._totals.size + more_bytes > options.bytes_max
        )

    def _refuse_overflow(self, message: Message) -> bool:
        if self.options.overflow == REJECT_AND_DEAD_LETTER:
            self._dead_letter(self, message, "maxlen")
            return False
        self.dropped += 1
        is_silent = self.options.overflow == DROP_NEW
        self._runtime.count_drop("maxlen" if is_silent else "refused")
        if message.trace is not None:
            message.trace.step(f"queue {self.name}", "dropped" if is_silent else "refused", "it is full")
        return is_silent

    def _drop_excess(self) -> None:
        while self.options.overflow == DROP_HEAD and self._is_over(0, 0):
            entry = self.backlog.take_lowest()
            if entry is None:
                return
            self._discard(entry, "maxlen")

    def _discard(self, entry: Entry, reason: str) -> None:
        self.backlog.settle(entry)
        if not self.deleted:
            self._dead_letter(self, entry.message, reason)

    def _expired(self, entries: list[Entry]) -> None:
        for entry in entries:
            self._dead_letter(self, entry.message, "expired")
        self._backlog_changed()

    def _backlog_changed(self) -> None:
        if self._waiting_for_read:
            waiting, self._waiting_for_read = self._waiting_for_read, []
            for resume in waiting:
                resume()
        self.dispatch()
        self._drop_excess()
        self._release_publishers()

    def _wake_reader(self) -> None:
        self._reader_woken = False
        if self._reader is not None:
            self._reader()

    def _wait_for_room(self, resume: Action) -> None:
        self._waiting_for_room.append(resume)
        self._release_publishers()

    def _release_publishers(self) -> None:
        """Resumes publishers once a tenth of the limit is free, so they do not pause at every message."""
        count, size = self._totals.count, self._totals.size
        if self._waiting_for_room and not (count and self._is_over(count // 9 + 1, size // 9)):
            waiting, self._waiting_for_room = self._waiting_for_room, []
            for resume in waiting:
                resume()

    def _delete_idle(self) -> None:
        if self._runtime.running:
            self._runtime.count_drop("queue_expired", self._totals.count)
            self._on_unused(self)
