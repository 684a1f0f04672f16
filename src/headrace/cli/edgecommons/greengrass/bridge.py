"""A bridge whose far side is the nucleus: its local bus, or IoT Core through it."""

import asyncio
import logging
import re
from collections import deque
from contextlib import suppress
from functools import partial
from itertools import islice

from headrace.broker.errors import BrokerError
from headrace.broker.message import Message
from headrace.broker.namespace import Namespace
from headrace.broker.queues.consumer import Consumer
from headrace.broker.queues.entry import Entry
from headrace.cli.edgecommons.greengrass.ipc import (
    IpcConnection,
    IpcError,
    IpcFailed,
    IpcHungUp,
    IpcRefused,
    Unsubscribe,
    connected,
)
from headrace.cli.edgecommons.greengrass.receiver import IpcReceiver
from headrace.config.edgecommons.bridges import LOCAL
from headrace.core.retry import BackOff
from headrace.core.waiting import on_disk
from headrace.wires.mqtt.bridge.bridge import Bridge
from headrace.wires.mqtt.bridge.outbound import Outbound
from headrace.wires.mqtt.bridge.poison import PoisonTracker
from headrace.wires.mqtt.config import BridgeConfig
from headrace.wires.mqtt.mapping import legal_topic
from headrace.wires.mqtt.packets import Publish

log = logging.getLogger(__name__)

_FIRST_PAUSE_MS = 100
_STEADY_S = 10  # a connection that lasts this long ends the back-off
_FAREWELL_S = 3
_PREFETCH = 256
_FAILURES_OF_A_MESSAGE_MAX = 3
_IOT_CORE_PAYLOAD_BYTES_MAX = 128 << 10
_IOT_CORE_TOPIC_BYTES_MAX = 256
_IOT_CORE_SLASHES_MAX = 7
_BASIC_INGEST = re.compile(r"\A\$aws/rules/[^/]+/")  # IoT Core does not count this prefix


class _Prefetcher(Consumer):
    def __init__(self, outbound: Outbound) -> None:
        super().__init__(outbound.queue)
        self.prefetch = _PREFETCH
        self.entries: deque[Entry] = deque()
        self.has_entries = asyncio.Event()

    def deliver(self, entry: Entry) -> None:
        self.entries.append(entry)
        self.has_entries.set()


class IpcBridge(Bridge):
    """It keeps a bridge's queue, dead letters and figures, and replaces its connection."""

    def __init__(self, config: BridgeConfig, namespace: Namespace, stored: bytes | None) -> None:
        super().__init__(config, namespace, stored)
        self._is_local = config.name == LOCAL
        self._receiver = IpcReceiver(self.inbound, namespace.runtime)
        self._suspect = ""  # the id of the message that failed last
        self._suspect_failures = 0
        self._poison_tracker = PoisonTracker()

    @property
    def connected(self) -> bool:
        return self._has_subscribed

    async def stop(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_FAREWELL_S):
                while self.connected and self.outbound.backlog and not self._namespace.runtime.gate.failed:
                    await asyncio.sleep(0.01)
        await super().stop()

    async def _keep_connected(self) -> None:
        loop, outbound = asyncio.get_running_loop(), self.outbound
        back_off, failures = BackOff(_FIRST_PAUSE_MS, self.config.retry_seconds_max * 1000), 0
        while True:
            started, settled = loop.time(), outbound.sent + outbound.dead_letters.count
            try:
                async with connected() as ipc:
                    await self._exchange(ipc)
            except IpcError as error:
                self._report(str(error))
            except Exception:
                log.exception("bridge %s met an internal error", self.config.name)
            if outbound.sent + outbound.dead_letters.count > settled or loop.time() - started > _STEADY_S:
                failures = 0
            failures += 1
            await asyncio.sleep(back_off.wait_ms(failures) / 1000)

    async def _exchange(self, ipc: IpcConnection) -> None:
        subscriptions: dict[str, Unsubscribe] = {}
        self._receiver.filters = []
        await self._match_rules(ipc, subscriptions)
        self.connects += 1
        self.last_error = ""
        log.info("bridge %s is connected to the Greengrass nucleus", self.config.name)
        taken, queue = _Prefetcher(self.outbound), self.outbound.queue
        queue.subscribe(taken)
        self._has_subscribed = True
        try:
            while True:
                queue.dispatch()
                await ipc.wait_for(taken.has_entries, self._rules_changed)
                if self._rules_changed.is_set():
                    await self._match_rules(ipc, subscriptions)
                taken.has_entries.clear()
                count = len(taken.entries)
                await on_disk(self._namespace.runtime.gate)
                for _ in range(count):  # one at a time, since IPC promises no order among requests
                    await self._send(ipc, taken.entries)
                    taken.ack(taken.entries.popleft())
        finally:
            self._has_subscribed = False
            queue.unsubscribe(taken)
            taken.give_back(list(taken.entries))

    async def _match_rules(self, ipc: IpcConnection, subscriptions: dict[str, Unsubscribe]) -> None:
        """Filters stay as written, so a recipe's policies need allow nothing wider."""
        self._rules_changed.clear()
        wanted, receiver = dict.fromkeys(rule.topic for rule in self.inbound.rules), self._receiver
        for text in [text for text in wanted if text not in subscriptions]:
            receiver.filters.append(text)
            try:
                subscriptions[text] = await ipc.subscribe(text, partial(receiver.take, text))
            except IpcRefused as error:
                receiver.filters.remove(text)
                self._report(f"the subscription to {text} was refused: {error}")
            except IpcFailed as error:
                raise IpcError(f"the subscription to {text} failed: {error}") from None
        for text in subscriptions.keys() - wanted:
            receiver.filters.remove(text)
            subscriptions.pop(text)()

    async def _send(self, ipc: IpcConnection, entries: deque[Entry]) -> None:
        """Returns once the nucleus has the first of them, or that is a dead letter."""
        message, tracker = entries[0].message, self._poison_tracker
        try:
            await self._publish(ipc, message)
        except IpcError as error:
            if not self._is_at_fault(message, error):
                if not isinstance(error, IpcFailed) or self._is_local:
                    raise
                if not tracker.failed(message, is_oldest=True, others_wait=len(entries) > 1):
                    await self._probe(ipc, entries)
                    raise
            self._dead_letter(message, str(error))
            tracker.settled(message, is_poison=True)
        else:
            self.outbound.sent += 1
            tracker.confirmed(message, is_oldest=True)

    async def _probe(self, ipc: IpcConnection, entries: deque[Entry]) -> None:
        """The error is the same in an outage as for a bad message, so a later message tells them apart."""
        tracker = self._poison_tracker
        if len(entries) > 1 and tracker.needs_probe(entries[0].message):
            probe = min((entry.message for entry in islice(entries, 1, None)), key=tracker.rank_as_probe)
            await on_disk(self._namespace.runtime.gate)
            try:
                await self._publish(ipc, probe)
            except IpcFailed:
                tracker.failed(probe, is_oldest=False, others_wait=True)
            else:
                tracker.confirmed(probe, is_oldest=False)

    async def _publish(self, ipc: IpcConnection, message: Message) -> None:
        packet, guard = Publish(legal_topic(message.topic), message.body), self.outbound.guard
        will_echo = self._receiver.first_filter(packet.topic) is not None
        if will_echo:
            guard.expect_echo(packet)
        publish = ipc.publish if self._is_local else ipc.publish_to_iot_core
        try:
            await publish(packet.topic, packet.payload, message.qos)
        except IpcError:
            if will_echo:
                guard.is_echo(packet)  # it is no longer expected
            raise

    def _is_at_fault(self, message: Message, error: IpcError) -> bool:
        """Nucleus lite hangs up on a request that is too large. IoT Core's errors are mostly outages."""
        if isinstance(error, IpcRefused):
            return True
        is_suspect = isinstance(error, IpcFailed) and (self._is_local or _exceeds_iot_core(message))
        if not (is_suspect or isinstance(error, IpcHungUp)):
            return False
        self._suspect_failures = self._suspect_failures + 1 if message.via == self._suspect else 1
        self._suspect = message.via
        return self._suspect_failures >= _FAILURES_OF_A_MESSAGE_MAX

    def _dead_letter(self, message: Message, cause: str) -> None:
        """Dead-letters the message. If there is no room for that, it stays queued and the connection ends."""
        if (trouble := self.outbound.dead_letters.why_full) is not None:
            raise IpcError(f"cannot keep a dead letter: {trouble}")
        try:
            self.outbound.dead_letter(message, cause)
        except BrokerError as error:
            raise IpcError(f"cannot keep a dead letter: {error}") from None


def _exceeds_iot_core(message: Message) -> bool:
    topic = _BASIC_INGEST.sub("", message.topic)
    return (
        len(message.body) > _IOT_CORE_PAYLOAD_BYTES_MAX
        or len(topic.encode()) > _IOT_CORE_TOPIC_BYTES_MAX
        or topic.count("/") > _IOT_CORE_SLASHES_MAX
    )
