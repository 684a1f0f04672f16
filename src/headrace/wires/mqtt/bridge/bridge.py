"""One bridge: its connection, kept up for as long as the server runs, and its subscriptions there."""

import asyncio
import logging
import secrets
from contextlib import suppress
from typing import Any

from msgspec import structs

from headrace.access import sender
from headrace.broker.namespace import Namespace
from headrace.broker.persistence.packing import pack, unpack
from headrace.core.retry import BackOff
from headrace.core.settings import duration_ms
from headrace.core.stalls import BusyLink
from headrace.wires.mqtt.bridge.filters import covers, merged_into, overlaps, remote_subscriptions
from headrace.wires.mqtt.bridge.inbound import Inbound
from headrace.wires.mqtt.bridge.loops import LoopGuard
from headrace.wires.mqtt.bridge.outbound import Outbound
from headrace.wires.mqtt.bridge.sender import BridgeSender
from headrace.wires.mqtt.bridge.side_links import SideLinks
from headrace.wires.mqtt.client import MqttClient, MqttError, Refused, Unanswered, connect
from headrace.wires.mqtt.codes import NEVER_EXPIRES
from headrace.wires.mqtt.config import BridgeConfig, BridgeRule
from headrace.wires.mqtt.packets import TopicFilter

log = logging.getLogger(__name__)

QUEUE_PREFIX = "$bridge/"
RECORD_KIND = "mqtt-bridge"

_FIRST_PAUSE_MS = 100
_URGENT_PAUSE_MS = 20
_ACK_TIMEOUT_DOUBLINGS_MAX = 4
_STEADY_S = 10  # a connection that lasts this long ends the back-off
_DRAIN_TIMEOUT_S = 3  # how long a stop waits for what is queued to go out


class Bridge:
    def __init__(self, config: BridgeConfig, namespace: Namespace, stored: bytes | None) -> None:
        """`stored` is the bridge's record from the last run."""
        state: list[Any] = unpack(stored) if stored else [secrets.token_hex(4), {}]
        self._token: str = state[0]  # makes a client id that no other installation has
        self._subscribed: dict[str, int] = state[1]  # what our session on the remote broker holds
        self.config = structs.replace(config, client_id=config.client_id or f"{config.name}-{self._token}")
        self.last_error = ""
        self._last_failure: str | None = None  # unlike `last_error`, a new connection does not clear it
        self.connects = 0
        self._namespace = namespace
        guard = LoopGuard(QUEUE_PREFIX + config.name, self.config.client_id, namespace.runtime.clock)
        far_side = sender.Sender(f"bridge:{config.name}", wire="bridge", peer=config.address)
        self.inbound = Inbound(namespace, config.inbound, guard, far_side)
        self.outbound = Outbound(namespace, config, guard)
        self._client: MqttClient | None = None
        self._has_subscribed = False
        self._is_stopping = False
        self._timeouts_in_a_row = 0
        self._rules_changed = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._save()

    @property
    def connected(self) -> bool:
        """The link is up, and its subscriptions have been answered."""
        return self._client is not None and self._client.connected and self._has_subscribed

    def busy(self) -> BusyLink | None:
        """Its progress, for the stall alarm.

        A disconnected bridge counts as busy even with nothing to send.
        """
        outbound = self.outbound
        if self.connected and not outbound.backlog:
            return None
        progress = (
            outbound.sent + outbound.dead_letters.count + (0 if outbound.backlog else self.inbound.received)
        )
        return BusyLink(self.config.name, progress, self._last_failure)

    def describe(self) -> dict[str, object]:
        return {
            "name": self.config.name,
            "remote": self.config.address,
            "connected": self.connected,
            "connects": self.connects,
            "lastError": self._last_failure if self.outbound.poison_tracker.one_by_one else self.last_error,
            "received": self.inbound.received,
            "echoes": self.inbound.echoes,
            "sent": self.outbound.sent,
            "queued": self.outbound.backlog,
            "deadLetters": self.outbound.dead_letters.count,
        }

    def set_inbound(self, rules: list[BridgeRule]) -> None:
        """Change what comes in, on the connection that is up."""
        self.inbound.rules = rules
        self._rules_changed.set()

    def start(self) -> None:
        self._task = asyncio.get_running_loop().create_task(self._keep_connected())

    async def stop(self) -> None:
        self._is_stopping = True
        client = self._client
        if client is not None and not self._namespace.runtime.gate.failed:
            with suppress(TimeoutError):
                async with asyncio.timeout(_DRAIN_TIMEOUT_S):
                    while client.connected and self.outbound.backlog:
                        await asyncio.sleep(0.01)
            await client.close()
        if self._task is not None:
            self._task.cancel()
            await asyncio.wait([self._task])
        self._namespace.unbind_all(self.outbound)

    def hand_over(self) -> bytes:
        """Stop at once, and return the record for a successor, which resends what was unconfirmed."""
        self._is_stopping = True
        if self._task is not None:
            self._task.cancel()
        if self._client is not None:
            self._client.abort()
        self._namespace.unbind_all(self.outbound)
        return pack([self._token, self._subscribed])

    async def _keep_connected(self) -> None:
        loop = asyncio.get_running_loop()
        back_off, failures = BackOff(_FIRST_PAUSE_MS, self.config.retry_seconds_max * 1000), 0
        outbound, poison_tracker = self.outbound, self.outbound.poison_tracker
        while True:
            started, settled = loop.time(), outbound.sent + outbound.dead_letters.count
            was_urgent, poison_tracker.is_urgent = poison_tracker.is_urgent, False
            lone_failures, poison_tracker.lone_failures = poison_tracker.lone_failures, 0
            try:
                await self._serve(was_urgent, back_off.wait_ms(lone_failures) if lone_failures else 0)
            except* Unanswered as errors:
                self._timeouts_in_a_row += 1
                self._report(str(errors.exceptions[0]))
            except* MqttError as errors:
                self._report(str(errors.exceptions[0]))
            except* Exception:
                log.exception("bridge %s met an internal error", self.config.name)
            if self._is_stopping:  # a task group that is failing swallows the cancellation
                return
            if loop.time() - started > _STEADY_S:
                failures = 0
                poison_tracker.link_was_steady()
            if outbound.sent + outbound.dead_letters.count > settled:
                failures = self._timeouts_in_a_row = 0
            is_prompt = poison_tracker.is_urgent or poison_tracker.lone_failures > 0
            failures += not is_prompt
            await asyncio.sleep((_URGENT_PAUSE_MS if is_prompt else back_off.wait_ms(failures)) / 1000)

    async def _serve(self, may_send_probe: bool, suspect_pause_ms: int) -> None:
        config = self.config
        self._has_subscribed = False
        client = self._client = await connect(
            config,
            on_message=self.inbound.take,
            session_expiry_s=0 if config.clean_start else NEVER_EXPIRES,
            clean_start=config.clean_start,
        )
        # The limit grows, since on a slow line one large message may take longer than it.
        doublings = min(self._timeouts_in_a_row, _ACK_TIMEOUT_DOUBLINGS_MAX)
        client.limit_answers((duration_ms(config.ack_timeout) << doublings) / 1000)
        if not client.session_present:
            self._subscribed = {}
        sides = SideLinks(config, client, self._subscribed, self.inbound)
        try:
            self.connects += 1
            self.last_error = ""
            log.info("bridge %s is connected to %s", config.name, config.address)
            # Before sending, so that the echoes which we expect do arrive.
            await self._subscribe(client, sides)
            self._has_subscribed = True
            # A persistent session remembers QoS 2 packet ids that we have forgotten, and would drop messages
            # that reuse them. So it gets QoS 1 at most.
            sending = BridgeSender(self.outbound, client, 2 if config.clean_start else 1, self._will_echo)
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(sending.run(may_send_probe, suspect_pause_ms))
                tasks.create_task(self._follow_rules(client, sides))
        finally:
            sides.close_all()
            client.abort()

    async def _follow_rules(self, client: MqttClient, sides: SideLinks) -> None:
        while True:
            await self._rules_changed.wait()
            await self._subscribe(client, sides)

    async def _subscribe(self, client: MqttClient, sides: SideLinks) -> None:
        """Subscribes only to what changed, since subscribing again would resend the retained messages."""
        self._rules_changed.clear()
        rules = self.inbound.rules
        kept: set[str] = set()
        for text, qos in remote_subscriptions(rules).items():
            try:
                await self._subscribe_to(client, text, qos)
                kept.add(text)
            except Refused as error:
                # Side links have clean sessions, so they cannot replace a persistent one.
                parts = merged_into(text, rules) if self.config.clean_start else []
                if not parts or any(rule.remote_prefix + rule.topic == text for rule in rules):
                    self._report(str(error))
                kept |= await self._subscribe_apart(client, sides, parts, qos)
        for text in sides.clients.keys() - kept:
            sides.close(text)
        for text in self._subscribed.keys() - kept:
            await client.unsubscribe(text)
            del self._subscribed[text]
        for text in sides.clients.keys() & self._subscribed.keys():
            sides.close(text)
        self._save()

    async def _subscribe_to(self, client: MqttClient, text: str, qos: int) -> None:
        if self._subscribed.get(text) != qos:
            await client.subscribe(_filter(text, qos))
            self._subscribed[text] = qos

    async def _subscribe_apart(
        self, client: MqttClient, sides: SideLinks, filters: list[str], qos: int
    ) -> set[str]:
        """Returns those that are now subscribed to, with no two that overlap on one connection."""
        held = {text for text in filters if text in self._subscribed or text in sides.clients}
        for text in filters:
            if any(covers(other, text) for other in held):
                continue
            try:
                if any(overlaps(other, text) for other in self._subscribed):
                    await sides.open(_filter(text, qos))
                else:
                    await self._subscribe_to(client, text, qos)
                held.add(text)
            except Refused as error:
                self._report(str(error))
        return held

    def _will_echo(self, remote_topic: str) -> bool:
        return self.config.version != "5.0" and bool(self.inbound.local_topic(remote_topic))

    def _report(self, cause: str) -> None:
        if cause != self.last_error and self._namespace.runtime.running:
            log.warning("bridge %s: %s", self.config.name, cause)
        self.last_error = self._last_failure = cause

    def _save(self) -> None:
        self._namespace.records.put(RECORD_KIND, self.config.name, pack([self._token, self._subscribed]))


def _filter(text: str, qos: int) -> TopicFilter:
    no_local = not text.startswith("$share/")  # MQTT-3.8.3-4
    return TopicFilter(text, qos, no_local, retain_as_published=True)
