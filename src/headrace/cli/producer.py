"""An MQTT producer that resends what went unconfirmed. The server drops repeats by their numbers."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Self

from headrace.wires.mqtt import codes
from headrace.wires.mqtt.client import MqttClient, MqttError, Refused, connect
from headrace.wires.mqtt.packets import Publish
from headrace.wires.mqtt.remote import Remote

_RETRY_FIRST_S = 0.05
_RETRY_MAX_S = 1.0


class Producer:
    """Raises `MqttError` if the first connection fails, a message is refused, or patience runs out."""

    def __init__(self, remote: Remote, patience_s: float, on_outage: Callable[[MqttError], None]) -> None:
        self.sent = 0
        self.confirmed = 0
        self._remote = remote
        self._patience_s = patience_s
        self._on_outage = on_outage
        self._unconfirmed: deque[Publish] = deque()
        self._refusal: Refused | None = None
        self._client: MqttClient

    async def __aenter__(self) -> Self:
        self._client = await connect(self._remote)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._client.close()

    async def send(self, message: Publish) -> None:
        """Returns before the confirm, and waits only while too much is unconfirmed."""
        if not self._client.has_room or self._refusal is not None:
            await self._until(lambda: self._client.has_room)
        self.sent += 1
        self._unconfirmed.append(message)
        self._client.send(message, self._answered)

    async def flush(self) -> None:
        await self._until(lambda: not self._unconfirmed)

    def _answered(self, error: MqttError | None) -> None:
        if isinstance(error, Refused):
            self._refusal = self._refusal or error
        elif error is None and self._refusal is None:  # MQTT-4.6.0-2: confirms come in order
            self._unconfirmed.popleft()
            self.confirmed += 1

    async def _until(self, condition: Callable[[], bool]) -> None:
        while True:
            try:
                await self._client.until(lambda: self._refusal is not None or condition())
                break
            except MqttError as error:
                self._on_outage(error)
                await self._reconnect()
        if self._refusal is not None:
            raise self._refusal

    async def _reconnect(self) -> None:
        loop = asyncio.get_running_loop()
        deadline, wait_s = loop.time() + self._patience_s, _RETRY_FIRST_S
        while not self._client.connected:
            await asyncio.sleep(wait_s)
            wait_s = min(2 * wait_s, _RETRY_MAX_S)
            try:
                self._client = await connect(self._remote)
            except MqttError as error:
                is_final = isinstance(error, Refused) and error.code != codes.SERVER_UNAVAILABLE
                if is_final or loop.time() > deadline:
                    raise
        for message in list(self._unconfirmed):
            self._client.send(message, self._answered)
