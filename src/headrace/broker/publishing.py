"""What happens to a publish from any protocol: it is deduplicated, delayed, retained and routed."""

from typing import Any, Final

from headrace.broker.deduplication import ProducerKey, Producers
from headrace.broker.errors import LimitReached, PreconditionFailed
from headrace.broker.message import TOPIC_EXCHANGE, VIA_SERVER, Message
from headrace.broker.persistence.journal_writer import Records
from headrace.broker.persistence.shared_parts import SAVED_BYTES_MIN
from headrace.broker.queues.backlog import Backlog
from headrace.broker.queues.consumer import MessageSource
from headrace.broker.queues.entry import Entry
from headrace.broker.queues.options import whole_number
from headrace.broker.retained.store import Retained
from headrace.broker.routing.binding import Inlet
from headrace.broker.routing.exchange import Exchange
from headrace.broker.routing.fan_outs import FEW_RECEIVERS, FanOuts
from headrace.broker.routing.keys import swap_separators
from headrace.broker.routing.router import Router, is_routed
from headrace.broker.runtime import Runtime
from headrace.core.gate import Action

ROUTED: Final = 0
UNROUTED: Final = 1
DUPLICATE: Final = 2  # acknowledge it as usual: the gate holds that back until the original is committed
REFUSED: Final = 3  # a queue is full, or an earlier sequence of its producer was refused

_DELAY_MS_MAX: Final = 1 << 48
_PRODUCER_ID_CHARS_MAX: Final = 256
_COPIES_MAX: Final = 256


class Publishing:
    def __init__(
        self,
        runtime: Runtime,
        namespace: str,
        records: Records,
        exchanges: dict[str, Exchange],
        router: Router,
        fan_outs: FanOuts,
        delay_log: int,
    ) -> None:
        self.producers = Producers(runtime, records)
        self.retained = Retained(runtime, records)
        # Delayed messages. The backlog's expiry timer releases each one when it is due.
        self.delayed = Backlog(
            runtime, delay_log, _nothing, self._release, self._receiver_count, self._must_wait
        )
        self.published = 0
        self.unrouted = 0
        self.discarded = 0  # those of the unrouted that are kept nowhere
        self.duplicates = 0
        self._runtime = runtime
        self._namespace = namespace
        self._exchanges = exchanges
        self._router = router
        self._fan_outs = fan_outs

    def publish(
        self, exchange: Exchange, message: Message, delay_until_ms: int = 0, whole: bool = False
    ) -> int:
        """Returns one of the outcomes above. After a `BrokerError`, nothing has changed.

        With `whole`, the message goes to all its queues or to none, so that a resend makes no duplicates.
        """
        self.published += 1
        message.exchange = exchange.name
        tracer = self._runtime.tracer
        if tracer is not None:
            tracer(self._namespace, message)
        properties = message.properties
        if delay_until_ms or message.retain or (properties is not None and properties.headers):
            return self._publish_with_options(exchange, message, delay_until_ms, whole)
        inlets = self._router.inlets(exchange, message)
        return (
            self._refuse(message)
            if whole and not _have_room(inlets, message)
            else self._deliver(inlets, message)
        )

    def check(self, exchange: Exchange, message: Message) -> None:
        """Raise what `publish` would raise now, and change nothing. For transactions."""
        headers = _headers(message)
        delivery_time_ms(headers, message.time_ms)
        copy_topics(headers)
        if is_retained(message) and exchange.name == TOPIC_EXCHANGE:
            self.retained.check_room(message)
        stamp = producer_stamp(message)
        if stamp is not None:
            self.producers.find(stamp[0])

    def admit_together(self, publishes: list[tuple[Exchange, Message]]) -> None:
        """Raise unless there is room for all of a transaction's publishes at once."""
        self._check_limits_together(publishes)
        firsts: dict[ProducerKey, int] = {}  # each producer's first new sequence
        marks: dict[ProducerKey, int] = {}  # each producer's last sequence so far
        claims: dict[Inlet, tuple[int, int]] = {}  # the messages and bytes that each queue would get
        refused = 0
        for number, (exchange, message) in enumerate(publishes, 1):
            headers = _headers(message)
            stamp = producer_stamp(message)
            if stamp is not None:
                name, sequence = stamp
                producer = self.producers.find(name)
                if sequence <= marks.get(name, producer.mark):
                    continue
                if marks.get(name, producer.mark) < producer.refused < sequence:
                    refused = refused or number
                firsts.setdefault(name, sequence)
                marks[name] = sequence
            if delivery_time_ms(headers, message.time_ms) > message.time_ms:
                continue
            for inlet in [each.receiver() for each in self._inlets(exchange, message)]:
                count, size = claims.get(inlet, (0, 0))
                claims[inlet] = count + 1, size + len(message.body)
                if not inlet.has_room_for(count + 1, size + len(message.body)):
                    refused = refused or number
        if refused:
            for name, sequence in firsts.items():
                self.producers.refuse(name, self.producers.find(name), sequence, publishes[0][1].time_ms)
            self._runtime.count_drop("refused", len(publishes))
            raise LimitReached(
                f"the transaction was rolled back, since message {refused} of {len(publishes)} was refused: "
                "a queue is full or read-only, or an earlier sequence of its producer was refused"
            )

    def route_dead_letter(self, message: Message, avoided: set[str], passes_limits: bool) -> bool:
        """Returns whether the dead letter had a destination.

        A queue that refuses it counts the drop itself.
        """
        exchange = self._exchanges.get(message.exchange)
        inlets = [] if exchange is None else self._router.inlets(exchange, message)
        allowed = [inlet for inlet in inlets if not _is_among(inlet.receiver(), avoided)]
        self._fan_outs.put(inlets if len(allowed) == len(inlets) else allowed, message, passes_limits)
        return is_routed(allowed)

    def _check_limits_together(self, publishes: list[tuple[Exchange, Message]]) -> None:
        retained: list[Message] = []
        producers: set[ProducerKey] = set()
        for exchange, message in publishes:
            if is_retained(message) and exchange.name == TOPIC_EXCHANGE:
                retained.append(message)
            stamp = producer_stamp(message)
            if stamp is not None:
                producers.add(stamp[0])
        self.retained.check_room_together(retained)
        self.producers.check_room(producers)

    def _deliver(self, inlets: list[Inlet], message: Message) -> int:
        outcome = ROUTED if self._fan_outs.put(inlets, message, False) else REFUSED
        if not is_routed(inlets):
            self._note_unrouted(message)
            return UNROUTED
        return outcome

    def _note_unrouted(self, message: Message) -> None:
        self.unrouted += 1
        if not message.retain and message.via != VIA_SERVER:
            self.discarded += 1
        if message.trace is not None:
            message.trace.step("broker", "unrouted", "no subscription, route or binding matches it")

    def _publish_with_options(self, exchange: Exchange, message: Message, due_ms: int, whole: bool) -> int:
        headers = _headers(message)
        due_ms = max(due_ms, delivery_time_ms(headers, message.time_ms))
        message.retain = is_retained(message)
        if message.retain and exchange.name == TOPIC_EXCHANGE:
            self.retained.check_room(message)
        inlets = self._inlets(exchange, message)
        is_delayed = due_ms > message.time_ms
        stamp = producer_stamp(message)
        if stamp is not None:
            outcome = self._admit(stamp[0], stamp[1], [] if is_delayed else inlets, message)
            if outcome != ROUTED:
                return outcome
        if is_delayed:
            self._delay(message, due_ms)
            return ROUTED if is_routed(inlets) else UNROUTED
        if whole and not _have_room(inlets, message):
            return self._refuse(message)
        self._before_routing(message)
        return self._deliver(inlets, message)

    def _refuse(self, message: Message) -> int:
        self._runtime.count_drop("refused")
        if message.trace is not None:
            message.trace.step("broker", "refused", "a queue is full, or its producer was refused earlier")
        return REFUSED

    def _admit(self, name: ProducerKey, sequence: int, inlets: list[Inlet], message: Message) -> int:
        producer = self.producers.find(name)
        if sequence <= producer.mark:
            self.duplicates += 1
            self.producers.note_duplicate(name, producer, sequence, message.time_ms)
            if message.trace is not None:
                message.trace.step("broker", "dropped", f"producer {name[1]} is past sequence {sequence}")
            return DUPLICATE
        # Deliver to all queues or to none. Otherwise the resend would be a duplicate in those that had room.
        if producer.is_overtaking(sequence) or not _have_room(inlets, message):
            self.producers.refuse(name, producer, sequence, message.time_ms)
            return self._refuse(message)
        self.producers.accept(name, producer, sequence, message.time_ms)
        # The producer's last sequence survives a crash and would drop a resend, so store the message too.
        message.is_persistent = True
        return ROUTED

    def _inlets(self, exchange: Exchange, message: Message) -> list[Inlet]:
        headers = _headers(message)
        if "CC" not in headers and "BCC" not in headers:
            return self._router.inlets(exchange, message)
        topics = [message.topic, *copy_topics(headers)]
        return self._router.inlets_for_topics(exchange, topics, message)

    def _before_routing(self, message: Message) -> None:
        if message.properties is not None and "BCC" in _headers(message):
            message.properties = message.properties.copy()
            del _headers(message)["BCC"]
        if message.retain and message.exchange == TOPIC_EXCHANGE:
            self.retained.keep(message)

    def _delay(self, message: Message, due_ms: int) -> None:
        entry = Entry(message, 0)
        entry.is_persistent = message.is_persistent
        entry.expires_ms = due_ms
        self.delayed.append(entry, 0)
        if message.trace is not None:
            message.trace.step("broker", "delayed", f"by {due_ms - message.time_ms} ms")

    def _inlets_when_due(self, message: Message) -> list[Inlet]:
        exchange = self._exchanges.get(message.exchange)
        return [] if exchange is None else self._inlets(exchange, message)

    def _receiver_count(self, entry: Entry) -> int:
        return max(len(self._inlets_when_due(entry.message)), 1)

    def _must_wait(self, entry: Entry, resume: Action) -> bool:
        """Whether the release of a delayed message must wait for a fan-out to end, or for disk space.

        A message that goes to one queue, or whose body its queues share, is released even on a full disk,
        since consuming it may free space.
        """
        count = self._receiver_count(entry)
        if count > FEW_RECEIVERS and self._fan_outs.waits_for_end(resume):
            return True
        is_multiplied = count > 1 and len(entry.message.body) < SAVED_BYTES_MIN
        return is_multiplied and self._runtime.flow.waits_for_disk(resume)

    def _release(self, entries: list[Entry]) -> None:
        now_ms = self._runtime.clock.now_ms()
        for entry in entries:
            message = entry.message.copy()
            message.time_ms = now_ms
            inlets = self._inlets_when_due(message)
            if message.retain and message.exchange == TOPIC_EXCHANGE:
                try:
                    self.retained.check_room(message)
                # There was room when it was published, but a delayed message reserves none.
                except LimitReached:
                    message.retain = False
                    self._runtime.count_drop("retained_full")
            self._before_routing(message)
            self._fan_outs.put(inlets, message, True)
            if not is_routed(inlets):
                self._note_unrouted(message)
                self._runtime.count_drop("delayed_unroutable")


def copy_topics(headers: dict[str, Any]) -> list[str]:
    """The further topics that the `CC` and `BCC` headers send a message to."""
    topics: list[str] = []
    for name in ("CC", "BCC"):
        keys = headers.get(name)
        if isinstance(keys, list):  # MQTT and STOMP give text, and there CC and BCC are ordinary headers
            topics.extend([swap_separators(key) for key in keys if isinstance(key, str)])
    if len(topics) > _COPIES_MAX:
        raise PreconditionFailed(f"CC and BCC name {len(topics)} keys; the limit is {_COPIES_MAX}")
    return topics


def _have_room(inlets: list[Inlet], message: Message) -> bool:
    return all(inlet.has_room_for(1, len(message.body)) for inlet in inlets)


def _is_among(receiver: Inlet, queue_names: set[str]) -> bool:
    return isinstance(receiver, MessageSource) and receiver.name in queue_names


def _nothing() -> None:
    pass


def _headers(message: Message) -> dict[str, Any]:
    properties = message.properties
    return {} if properties is None or properties.headers is None else properties.headers


def delivery_time_ms(headers: dict[str, Any], now_ms: int) -> int:
    due_ms = 0
    if "x-delay" in headers:
        due_ms = now_ms + _milliseconds("x-delay", headers["x-delay"])
    if "x-deliver-at" in headers:
        due_ms = max(due_ms, _milliseconds("x-deliver-at", headers["x-deliver-at"]))
    return due_ms


def _milliseconds(name: str, value: object) -> int:
    number = whole_number(value)
    if number is None or not 0 <= number <= _DELAY_MS_MAX:
        raise PreconditionFailed(f"invalid {name} {repr(value)[:40]}: expected whole milliseconds, from 0")
    return number


def is_retained(message: Message) -> bool:
    return message.retain or _headers(message).get("x-retain") in (True, "true")


def producer_stamp(message: Message) -> tuple[ProducerKey, int] | None:
    headers = _headers(message)
    name = headers.get("x-producer-id", headers.get("producer-id"))
    number = headers.get("x-producer-seq", headers.get("producer-seq"))
    if name is None and number is None:
        return None
    return ("" if message.sender is None else message.sender.user, _producer_id(name)), _sequence(number)


def _producer_id(value: object) -> str:
    if not isinstance(value, str) or not 0 < len(value) <= _PRODUCER_ID_CHARS_MAX:
        raise PreconditionFailed(
            f"a producer sequence needs a producer id: text of 1 to {_PRODUCER_ID_CHARS_MAX} characters"
        )
    return value


def _sequence(value: object) -> int:
    number = whole_number(value)
    if number is None or number < 0:
        raise PreconditionFailed(f"invalid producer sequence {repr(value)[:40]}: expected an integer, from 0")
    return number
