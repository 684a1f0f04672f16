"""What comes from the local bus. IPC has no flow control, so it waits here while publishers are held."""

import asyncio
import logging
from collections import deque
from typing import cast

from headrace.broker.routing.keys import filter_matches
from headrace.broker.runtime import Runtime
from headrace.wires.mqtt.bridge.inbound import Inbound
from headrace.wires.mqtt.client import MqttClient
from headrace.wires.mqtt.packets import Publish

log = logging.getLogger(__name__)

_WAITING_BYTES_MAX = 64 << 20
_OVERHEAD_BYTES = 256
_MESSAGES_PER_TURN = 64


class IpcReceiver:
    """To `Inbound`, it stands in for an MQTT connection."""

    def __init__(self, inbound: Inbound, runtime: Runtime) -> None:
        self.filters: list[str] = []  # those subscribed to, oldest first
        self._inbound = inbound
        self._runtime = runtime
        self._waiting: deque[Publish] = deque()
        self._waiting_bytes = 0
        self._is_paused = False
        self._is_scheduled = False
        self._is_dropping = False

    def first_filter(self, topic: str) -> str | None:
        return next((text for text in self.filters if filter_matches(text, topic)), None)

    def take(self, topic_filter: str, topic: str, payload: bytes) -> None:
        """Each matching subscription delivers a copy, so only that of the oldest is taken."""
        if self.first_filter(topic) != topic_filter:
            return
        if self._waiting_bytes >= _WAITING_BYTES_MAX:
            self._runtime.count_drop("bridge_full")
            if not self._is_dropping:
                log.warning("messages from the local bus are dropped, since too many wait already")
            self._is_dropping = True
            return
        self._waiting.append(Publish(topic, payload, qos=1))
        self._waiting_bytes += len(payload) + _OVERHEAD_BYTES
        self._schedule()

    def pause_reading(self) -> None:
        self._is_paused = True

    def resume_reading(self) -> None:
        self._is_paused = False
        self._schedule()

    def ack(self, packet: Publish) -> None:
        """The local bus takes no acknowledgement."""

    def _schedule(self) -> None:
        if self._waiting and not (self._is_scheduled or self._is_paused):
            self._is_scheduled = True
            asyncio.get_running_loop().call_soon(self._pass_on)

    def _pass_on(self) -> None:
        self._is_scheduled = False
        for _ in range(min(len(self._waiting), _MESSAGES_PER_TURN)):
            if self._is_paused:
                return
            packet = self._waiting.popleft()
            self._waiting_bytes -= len(packet.payload) + _OVERHEAD_BYTES
            self._inbound.take(cast(MqttClient, self), packet)
        self._is_dropping &= bool(self._waiting)
        self._schedule()
