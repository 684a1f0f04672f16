"""Publishes notifications to MQTT brokers, over one connection for each broker and login."""

import asyncio
import uuid
from typing import Final

from msgspec.structs import replace

from headrace.twins.outbound import Rejected, Unreachable
from headrace.wires.host_names import HostNames
from headrace.wires.http_client import AddressPolicy
from headrace.wires.mqtt import codes
from headrace.wires.mqtt.client import HungUp, MqttClient, MqttError, Refused, connect
from headrace.wires.mqtt.packets import Publish
from headrace.wires.mqtt.remote import Remote

_IDLE_S: Final = 300
_HANG_UPS_BEFORE_PROBE: Final = 2
_HANG_UPS_AFTER_PROBE: Final = 3


class _Connection:
    def __init__(self) -> None:
        self.client: MqttClient | None = None
        self.address = ""
        self.connecting = asyncio.Lock()
        self.idle_timer: asyncio.TimerHandle | None = None


class OutboundMqtt:
    def __init__(self, policy: AddressPolicy) -> None:
        self._policy = policy
        self._names = HostNames()
        self._connections: dict[Remote, _Connection] = {}

    async def publish(
        self, uri: str, topic: str, payload: bytes, probe: bytes, qos: int, version: str, timeout_ms: int
    ) -> None:
        remote = replace(Remote.from_url(uri), version=version)
        try:
            async with asyncio.timeout(timeout_ms / 1000):
                client = await self._client(remote, timeout_ms)
                message = Publish(topic, payload, qos)
                try:
                    await client.room()
                    await client.publish_checked(message)
                except HungUp as error:
                    if error.code in codes.OUTAGES:
                        raise
                    await self._publish_alone(remote, message, Publish(topic, probe, qos), timeout_ms)
        except TimeoutError:
            self._drop(remote)
            raise Unreachable(f"no answer from {remote.address} within {timeout_ms} ms", True) from None
        except MqttError as error:
            is_final = isinstance(error, Refused) and error.code in codes.FAULTS_OF_A_MESSAGE
            raise (Rejected if is_final else Unreachable)(str(error)) from None

    async def close(self) -> None:
        """Closes gracefully, since QoS 0 messages may still be buffered."""
        clients = [connection.client for connection in self._connections.values() if connection.client]
        await asyncio.gather(*(client.close() for client in clients), return_exceptions=True)
        for remote in list(self._connections):
            self._drop(remote)

    async def _publish_alone(self, remote: Remote, message: Publish, probe: Publish, timeout_ms: int) -> None:
        """Publishes on new connections, since the shared one may have ended because of another subscription.

        Raises `Rejected` only if the broker accepts the probe, but hangs up on the message before and
        after.
        """
        for attempt in range(_HANG_UPS_BEFORE_PROBE + _HANG_UPS_AFTER_PROBE):
            async with (await self._connect(remote, timeout_ms))[0] as client:
                await client.ping()
                if attempt == _HANG_UPS_BEFORE_PROBE:
                    await client.publish_checked(probe)
                try:
                    return await client.publish_checked(message)
                except HungUp as error:
                    if error.code in codes.OUTAGES:
                        raise
        raise Rejected("the broker hangs up whenever it is sent this notification")

    async def _client(self, remote: Remote, timeout_ms: int) -> MqttClient:
        connection = self._connections.setdefault(remote, _Connection())
        if connection.idle_timer is not None:
            connection.idle_timer.cancel()
        idle_s = _IDLE_S + timeout_ms / 1000
        connection.idle_timer = asyncio.get_running_loop().call_later(idle_s, self._drop, remote)
        async with connection.connecting:
            if self._connections.get(remote) is not connection:
                raise MqttError(f"cannot connect to {remote.address}")
            if connection.client is None or not connection.client.connected:
                connection.client, connection.address = await self._connect(remote, timeout_ms)
            elif (refusal := self._policy(connection.address, remote.tcp_port)) is not None:
                raise MqttError(f"cannot use the connection to {remote.address}: {refusal}")
            return connection.client

    async def _connect(self, remote: Remote, timeout_ms: int) -> tuple[MqttClient, str]:
        """Connects to the address that the policy allowed, so that a second DNS look-up cannot change it."""
        named = replace(remote, client_id=f"headrace{uuid.uuid4().hex[:15]}")
        try:
            found = await self._names.addresses(remote.host)
        except OSError as error:
            raise MqttError(f"cannot connect to {remote.address}: {error}") from None
        failure = MqttError(f"{remote.host} has no address")
        for _, address in found:
            if (refusal := self._policy(address, remote.tcp_port)) is not None:
                failure = MqttError(f"cannot connect to {remote.address}: {refusal}")
                continue
            try:
                return await connect(named, timeout_s=timeout_ms / 1000, address=address), address
            except MqttError as error:
                failure = error
        raise failure

    def _drop(self, remote: Remote) -> None:
        connection = self._connections.pop(remote, None)
        if connection is not None and connection.idle_timer is not None:
            connection.idle_timer.cancel()
        if connection is not None and connection.client is not None:
            connection.client.abort()
