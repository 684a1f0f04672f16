"""A consumer, which each wire subclasses, and the source that it reads: a queue or a stream."""

from collections.abc import Callable

from mypy_extensions import mypyc_attr

from headrace.broker.queues.consumer_options import ConsumerOptions
from headrace.broker.queues.entry import Entry
from headrace.broker.queues.options import DROP_HEAD, DROP_NEW, UNSET, QueueOptions
from headrace.broker.routing.binding import Destination, QueueTarget
from headrace.core.clock import Clock, Timer


class AckTimeout:
    """Notices deliveries that have gone unanswered for a fixed time."""

    def __init__(self, clock: Clock, limit_ms: int, overdue: Callable[[Entry], None]) -> None:
        self._clock = clock
        self._limit_ms = limit_ms
        self._overdue = overdue
        self._deadlines: dict[Entry, int] = {}  # in order of delivery, and so of deadline
        self._timer: Timer | None = None

    def start(self, entry: Entry) -> None:
        self._deadlines[entry] = self._clock.monotonic_ms() + self._limit_ms
        if self._timer is None:
            self._timer = self._clock.call_later(self._limit_ms, self._check)

    def stop(self, entry: Entry) -> None:
        self._deadlines.pop(entry, None)

    def _check(self) -> None:
        now_ms = self._clock.monotonic_ms()
        for entry in [entry for entry, deadline in self._deadlines.items() if deadline <= now_ms]:
            if self._deadlines.pop(entry, None) is not None:
                self._overdue(entry)
        self._timer = None
        if self._deadlines:
            wait_ms = next(iter(self._deadlines.values())) - now_ms
            self._timer = self._clock.call_later(max(wait_ms, 10), self._check)


@mypyc_attr(allow_interpreted_subclasses=True)
class Consumer:
    """A consumer must settle each entry with `ack`, `reject` or `give_back`, even after unsubscribing."""

    def __init__(self, source: "MessageSource") -> None:
        self.source = source
        self.prefetch = 0  # how many deliveries may be unsettled; 0 is any number
        self.auto_ack = False
        self.exclusive = False
        self.priority = 0
        self.lease_ms = source.options.lease_ms
        self.ack_deadline_ms = source.options.ack_deadline_ms
        # Whether a message whose lease runs out must go to another consumer.
        self.lease_goes_elsewhere = False
        self.start: object = None  # where it starts in a stream: an `x-stream-offset` value
        self.topic_filter = ""  # in a stream, it skips topics that this MQTT filter does not match
        self.unsettled = 0
        self.timeouts: list[AckTimeout] = []

    def configure(self, options: ConsumerOptions) -> None:
        self.priority = options.priority
        self.start = options.start
        if options.lease_ms != UNSET:
            self.lease_ms = options.lease_ms
        if options.ack_deadline_ms != UNSET:
            self.ack_deadline_ms = options.ack_deadline_ms

    def deliver(self, entry: Entry) -> None:
        raise NotImplementedError

    def is_ready(self) -> bool:
        """False while it cannot take messages, as when its connection is congested.

        Afterwards, call `source.dispatch`.
        """
        return True

    def cancelled(self) -> None:
        """Called when its queue or stream was deleted."""

    def lapsed(self, entry: Entry) -> None:
        """Called when its lease on `entry` has run out. It need not settle that entry any more."""

    def missed_deadline(self, entry: Entry) -> None:
        """Called when it has held `entry` past its ack deadline. It should then be disconnected."""

    def has_room(self) -> bool:
        return (self.prefetch == 0 or self.unsettled < self.prefetch) and self.is_ready()

    def ack(self, entry: Entry) -> None:
        if self._stop_tracking(entry):
            self.source.acknowledged(entry)

    def reject(self, entry: Entry) -> None:
        if self._stop_tracking(entry):
            self.source.rejected(entry)

    def give_back(self, entries: list[Entry]) -> None:
        """Requeues the entries in their old places.

        Unsubscribe first, or they may be delivered to it again.
        """
        self.source.given_back([entry for entry in entries if self._stop_tracking(entry)], None)

    def hold(self, entry: Entry, clock: Clock) -> None:
        """Called by the source just before it delivers `entry`, to start waiting for its acknowledgement."""
        self.unsettled += 1
        if self.lease_ms == UNSET and self.ack_deadline_ms == UNSET:
            return
        if not self.timeouts:
            if self.lease_ms != UNSET:
                self.timeouts.append(AckTimeout(clock, self.lease_ms, self._lease_ran_out))
            if self.ack_deadline_ms != UNSET:
                self.timeouts.append(AckTimeout(clock, self.ack_deadline_ms, self.missed_deadline))
        for timeout in self.timeouts:
            timeout.start(entry)

    def _stop_tracking(self, entry: Entry) -> bool:
        if entry.settled:
            return False
        self.unsettled -= 1
        for timeout in self.timeouts:
            timeout.stop(entry)
        return True

    def _lease_ran_out(self, entry: Entry) -> None:
        if self._stop_tracking(entry):
            self.lapsed(entry)
            self.source.given_back([entry], self if self.lease_goes_elsewhere else None)


class MessageSource(Destination):
    def __init__(self, name: str, options: QueueOptions) -> None:
        super().__init__(name)
        self.options = options
        self.owner: object = None  # of an exclusive queue: the connection that owns it
        self.deleted = False
        self.consumers: list[Consumer] = []
        self.published = 0
        self.delivered = 0
        self.dropped = 0
        self.dead_lettered = 0

    def target(self) -> QueueTarget | None:
        options = self.options
        if options.is_stream:
            return None
        is_unlimited = options.length_max == UNSET and options.bytes_max == UNSET
        takes_all = is_unlimited or options.overflow in (DROP_HEAD, DROP_NEW)
        return QueueTarget(self.name, 2, True, takes_all and not options.store_all)

    def depth(self) -> int:
        """How many messages wait in a queue, or are kept in a stream."""
        raise NotImplementedError

    def size(self) -> int:
        """The bytes of their bodies."""
        raise NotImplementedError

    def subscribe(self, consumer: Consumer) -> None:
        """Add a consumer, or raise. Deliveries begin at the next `dispatch`, so a wire can answer first."""
        raise NotImplementedError

    def unsubscribe(self, consumer: Consumer) -> None:
        raise NotImplementedError

    def dispatch(self) -> None:
        """Deliver to every consumer that has room."""
        raise NotImplementedError

    def acknowledged(self, entry: Entry) -> None:
        raise NotImplementedError

    def rejected(self, entry: Entry) -> None:
        raise NotImplementedError

    def given_back(self, entries: list[Entry], avoid: Consumer | None) -> None:
        raise NotImplementedError

    def configure(self, options: QueueOptions) -> None:
        """Applies new options, or the first ones once the broker has started."""
        raise NotImplementedError

    def delete(self) -> None:
        self.deleted = True
        consumers, self.consumers = self.consumers, []
        for consumer in consumers:
            consumer.cancelled()
