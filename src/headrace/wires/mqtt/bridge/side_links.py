"""Extra connections for overlapping filters, where the broker refuses the one filter that covers them.

On one connection, a broker may or may not send a copy for each matching filter. So each such filter gets its
own connection, and a message is taken only from the first one whose filter it matches.
"""

import asyncio
import secrets
from collections.abc import Collection
from functools import partial

from msgspec import structs

from headrace.broker.routing.keys import filter_matches
from headrace.wires.mqtt.bridge.inbound import Inbound
from headrace.wires.mqtt.client import MqttClient, connect
from headrace.wires.mqtt.config import BridgeConfig
from headrace.wires.mqtt.packets import Publish, TopicFilter


class SideLinks:
    def __init__(
        self,
        config: BridgeConfig,
        main: MqttClient,
        main_filters: Collection[str],
        inbound: Inbound,
    ) -> None:
        """`main_filters` is a live view of what the main connection is subscribed to."""
        self.clients: dict[str, MqttClient] = {}  # by filter, the oldest first
        self._config = config
        self._main = main
        self._main_filters = main_filters
        self._inbound = inbound
        self._watchers: dict[str, asyncio.Task[None]] = {}

    async def open(self, entry: TopicFilter) -> None:
        config = structs.replace(self._config, client_id=f"{self._config.client_id}-{secrets.token_hex(2)}")
        client = self.clients[entry.text] = await connect(
            config, on_message=partial(self._received, entry.text), session_expiry_s=0, clean_start=True
        )
        self._watchers[entry.text] = asyncio.create_task(self._fail_with(client))
        try:
            await client.subscribe(entry)
        except BaseException:
            self.close(entry.text)
            raise

    def close(self, text: str) -> None:
        self._watchers.pop(text).cancel()
        self.clients.pop(text).abort()

    def close_all(self) -> None:
        for text in list(self.clients):
            self.close(text)

    async def _fail_with(self, client: MqttClient) -> None:
        self._main.abort(await client.closed())

    def _received(self, text: str, client: MqttClient, packet: Publish) -> None:
        filters = (*self._main_filters, *self.clients)
        if next((each for each in filters if filter_matches(each, packet.topic)), None) == text:
            self._inbound.take(client, packet)
        else:
            self._inbound.acknowledge(client, packet)
