"""Empties a bridge's queue into one connection: a window at a time, or one by one after a hang-up."""

import asyncio
import hashlib
from collections.abc import Callable
from functools import partial
from typing import Final
from urllib.parse import quote

from headrace.broker.errors import BrokerError
from headrace.broker.message import Message
from headrace.broker.queues.consumer import Consumer
from headrace.broker.queues.entry import Entry
from headrace.core.clock import Timer
from headrace.core.waiting import on_disk
from headrace.wires.mqtt.bridge.outbound import Outbound
from headrace.wires.mqtt.client import HungUp, MqttClient, MqttError, Refused, Unanswered
from headrace.wires.mqtt.codes import FAULTS_OF_A_MESSAGE, NOT_AUTHORIZED, OUTAGES
from headrace.wires.mqtt.mapping import legal_topic, packet_properties, seconds_left
from headrace.wires.mqtt.packets import Publish

# This broker has already applied these delays, and the remote one must not apply them again.
_SPENT_PROPERTIES: Final = ("x-delay", "x-deliver-at")
_PRODUCER_IDS: Final = ("x-producer-id", "producer-id")
_PRODUCER_ID_CHARS_MAX: Final = 256
_PROBE_SEARCH_MAX: Final = 1000
_PROBE_SEARCH_BYTES_MAX: Final = 32 << 20
_PAGE_WAIT_S: Final = 0.01
_BACKLOG_LOOK_S: Final = 0.1


class BridgeSender(Consumer):
    def __init__(
        self, outbound: Outbound, client: MqttClient, qos_max: int, will_echo: Callable[[str], bool]
    ) -> None:
        super().__init__(outbound.queue)
        self.prefetch = client.window
        self._outbound = outbound
        self._poison_tracker = outbound.poison_tracker
        self._rate_limit = outbound.rate_limit
        self._client = client
        self._qos_max = qos_max
        self._will_echo = will_echo
        self._runtime = outbound.namespace.runtime
        self._uncommitted: list[Entry] = []
        self._starved = False
        self._rate_limit_timer: Timer | None = None
        self._given_back = 0
        # The latest run of confirms without a pause, from which a throttling broker's rate is learnt.
        self._run_length = self._run_started_ms = self._run_ended_ms = 0

    async def run(self, may_send_probe: bool, suspect_pause_ms: int) -> None:
        """Sends until the connection ends, and then raises `MqttError`."""
        await self._hold_back_lone_suspect(suspect_pause_ms)
        if self._poison_tracker.one_by_one:
            await self._send_one_by_one(may_send_probe)
        self.source.subscribe(self)
        try:
            while True:
                self._starved = False
                self.source.dispatch()
                await self._client.until(lambda: self._starved and self._client.has_room)
        finally:
            self.source.unsubscribe(self)
            error = self._client.error
            if self._given_back and _may_be_poison(error):
                self._poison_tracker.hung_up(self._given_back)
            elif isinstance(error, Unanswered) and self._run_length >= min(self.prefetch, 20):
                self._rate_limit.slow_down(self._run_length, self._run_ended_ms - self._run_started_ms)

    def is_ready(self) -> bool:
        if not self._client.has_room:
            self._starved = True
            return False
        wait_ms = self._rate_limit.wait_ms()
        if wait_ms and self._rate_limit_timer is None:
            self._rate_limit_timer = self._runtime.clock.call_later(wait_ms, self._pause_ended)
        return not wait_ms

    def deliver(self, entry: Entry) -> None:
        self._rate_limit.spend()
        if not self._uncommitted:
            self._runtime.gate.soon(self._send_after_commit)
        self._uncommitted.append(entry)

    def _pause_ended(self) -> None:
        self._rate_limit_timer = None
        self.source.dispatch()

    def _send_after_commit(self) -> None:
        batch, self._uncommitted = self._uncommitted, []
        self._runtime.gate.hold(partial(self._send, batch))

    def _send(self, batch: list[Entry]) -> None:
        now_ms = self._runtime.clock.monotonic_ms()
        if now_ms - self._run_ended_ms > 1000:
            self._run_length, self._run_started_ms, self._run_ended_ms = 0, now_ms, now_ms
        for entry in batch:
            self._client.send(self._packet(entry.message), partial(self._answered, entry))

    def _answered(self, entry: Entry, error: MqttError | None) -> None:
        if error is None:
            self._run_length += 1
            self._run_ended_ms = self._runtime.clock.monotonic_ms()
            self._delivered(entry)
        elif not (_is_refused_for_good(error) and self._dead_letter(entry, str(error))):
            self._given_back += 1
            self._client.abort(error)  # what follows must not overtake it
            self.give_back([entry])

    async def _hold_back_lone_suspect(self, pause_ms: int) -> None:
        """Waits before retrying a lone suspect, with the link up for inbound messages.

        Another message, or a purge, ends the wait.
        """
        clock = self._runtime.clock
        end_ms = clock.monotonic_ms() + pause_ms
        while self._outbound.backlog == 1 and self._client.connected and clock.monotonic_ms() < end_ms:
            await asyncio.sleep(_BACKLOG_LOOK_S)

    async def _send_one_by_one(self, may_send_probe: bool) -> None:
        poison_tracker = self._poison_tracker
        held: list[Entry] = []
        try:
            await self._client.ping()
            while poison_tracker.one_by_one:
                if not held and not await self._take(held):
                    poison_tracker.clear()
                    return
                oldest = held[0].message
                if may_send_probe and poison_tracker.needs_probe(oldest):
                    await self._send_probe(held)
                may_send_probe = False
                if not poison_tracker.was_probe(oldest):
                    await self._send_alone(held[0], is_oldest=True)
                if not held[0].settled:
                    self._delivered(held[0])
                    poison_tracker.settled(oldest, is_poison=False)
                del held[0]
        finally:
            self.give_back(held)

    async def _take(self, held: list[Entry]) -> bool:
        """Add the queue's next message, if there is one."""
        queue = self._outbound.queue
        while (entry := queue.get(self)) is None:
            if not queue.depth():
                return False
            await asyncio.sleep(_PAGE_WAIT_S)  # its next page is being read
        held.append(entry)
        return True

    async def _send_probe(self, held: list[Entry]) -> None:
        rank, size = self._poison_tracker.rank_as_probe, 0
        while len(held) < _PROBE_SEARCH_MAX and size < _PROBE_SEARCH_BYTES_MAX and await self._take(held):
            size += len(held[-1].message.body)
            if rank(held[-1].message) == 0:
                break
        if len(held) > 1:
            await self._send_alone(min(held[1:], key=lambda entry: rank(entry.message)), is_oldest=False)
            held[1:] = [entry for entry in held[1:] if not entry.settled]

    async def _send_alone(self, entry: Entry, is_oldest: bool) -> None:
        """Returns once the broker has it, or it is a dead letter. Raises if the connection ends."""
        message, poison_tracker = entry.message, self._poison_tracker
        await on_disk(self._runtime.gate)
        await asyncio.sleep(self._rate_limit.wait_ms() / 1000)
        self._rate_limit.spend()
        await self._client.room()
        try:
            await self._client.publish_checked(self._packet(message))
        except MqttError as error:
            is_poison = _is_refused_for_good(error) or (
                isinstance(error, HungUp) and error.code in FAULTS_OF_A_MESSAGE
            )
            if not is_poison and _may_be_poison(error):
                is_poison = poison_tracker.failed(message, is_oldest, self._outbound.backlog > 1)
            cause = str(error) if error.code else "the broker hangs up whenever it is sent this message"
            if not (is_poison and self._dead_letter(entry, cause)):
                raise
            poison_tracker.settled(message, is_poison=True)
            poison_tracker.is_urgent = not self._client.connected
        else:
            poison_tracker.confirmed(message, is_oldest)

    def _delivered(self, entry: Entry) -> None:
        self._outbound.sent += 1
        self.ack(entry)
        if entry.message.trace is not None:
            entry.message.trace.step(self._outbound.name, "delivered", entry.message.topic)

    def _dead_letter(self, entry: Entry, cause: str) -> bool:
        """Dead-letters the entry. If there is no room for that, it stays queued and the connection ends."""
        trouble = self._outbound.dead_letters.why_full
        if trouble is None:
            try:
                self._outbound.dead_letter(entry.message, cause)
            except BrokerError as error:
                trouble = str(error)
            else:
                self.ack(entry)
                return True
        self._client.abort(MqttError(f"cannot keep a dead letter: {trouble}"))
        return False

    def _packet(self, message: Message) -> Publish:
        properties = packet_properties(message)
        kept = [pair for pair in properties.get("user", []) if pair[0] not in _SPENT_PROPERTIES]
        if message.sender is not None and message.sender.user:
            kept = [(k, _owned(message.sender.user, v) if k in _PRODUCER_IDS else v) for k, v in kept]
        properties["user"] = [*kept, self._outbound.guard.stamp(message.via)]
        life_ms = None if message.properties is None else message.properties.expiration_ms
        if life_ms is not None:
            properties["message_expiry_s"] = seconds_left(message, life_ms, self._runtime.clock.now_ms())
        qos = min(message.qos, self._qos_max)
        packet = Publish(legal_topic(message.topic), message.body, qos, message.retain, properties)
        if self._client.connected and self._will_echo(packet.topic):
            self._outbound.guard.expect_echo(packet)
        return packet


def _owned(user: str, producer_id: str) -> str:
    """Prefixes a producer id with its user, since all our users reach the remote broker under one login."""
    owned = f"{quote(user, safe=':')}/{producer_id}"
    return owned if len(owned) <= _PRODUCER_ID_CHARS_MAX else hashlib.sha256(owned.encode()).hexdigest()


def _is_refused_for_good(error: MqttError) -> bool:
    """Whether the broker's refusal blames this message or its topic, so that a retry cannot help."""
    return isinstance(error, Refused) and error.code in (*FAULTS_OF_A_MESSAGE, NOT_AUTHORIZED)


def _may_be_poison(error: MqttError | None) -> bool:
    return isinstance(error, HungUp | Refused) and error.code not in OUTAGES
