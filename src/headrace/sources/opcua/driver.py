"""Subscribes to one OPC UA server, and reads from its history what an outage missed."""

import asyncio
import time
from typing import Final, NoReturn

from asyncua import Client, ua

from headrace.core.settings import duration_ms
from headrace.sources.driver import DriverOutput, LinkDown, WriteFailed
from headrace.sources.opcua.config import OpcUaSource
from headrace.sources.opcua.connection import cause_of, session
from headrace.sources.opcua.nodes import AddressSpace, NodeNotFound, Variable
from headrace.sources.opcua.positions import Positions
from headrace.sources.opcua.signals import MonitoredSignal, mark_stale
from headrace.sources.opcua.subscription import OpcUaSubscription
from headrace.sources.opcua.values import as_variant, microseconds, moment_of

_CURRENT_TIME: Final = ua.NodeId(ua.ObjectIds.Server_ServerStatus_CurrentTime)
_PING_EVERY_S: Final = 1
_RETRY_NODES_EVERY_S: Final = 30
_CLOCK_ROOM_US: Final = 3_600_000_000  # a server's clock node may lag behind the times of its values


class OpcUaDriver:
    def __init__(self, config: OpcUaSource, output: DriverOutput) -> None:
        self._config = config
        self._output = output
        self._positions = Positions(output.state)
        output.changed_state = self._positions.take_changes
        self._client: Client | None = None
        self._signals: dict[str, MonitoredSignal] = {}  # those of this session that the server has accepted
        self._faults: set[str] = set()

    async def run(self) -> NoReturn:
        async with session(self._config) as client:
            self._client, self._signals = client, {}
            try:
                await self._read(client)
            finally:
                self._client = None

    def mark_stale(self, cause: str) -> None:
        mark_stale(self._positions, self._output, cause)

    async def write(self, signal_id: str, value: object) -> None:
        if self._client is None or signal_id not in self._signals:
            raise WriteFailed("the signal cannot be reached; the source's status says why")
        node = self._client.get_node(self._signals[signal_id].variable.node)
        try:
            variant = as_variant(value, await node.read_data_type_as_variant_type())
            await node.write_value(ua.DataValue(variant))  # with no times, which many controllers refuse
        except ua.UaStatusCodeError as error:
            raise WriteFailed(cause_of(error, self._config)) from None
        except (OSError, ua.UaError) as error:
            raise LinkDown(cause_of(error, self._config)) from None

    def close(self) -> None:
        """The session has ended with `run`."""

    async def _read(self, client: Client) -> NoReturn:
        subscription = OpcUaSubscription(client, self._config, self._output)
        await subscription.create()
        await self._add_signals(client, subscription)
        gone = self._positions.by_signal.keys() - self._signals.keys() - self._faults
        mark_stale(self._positions, self._output, "the source has no such signal any more", gone)
        self._output.connected()
        tried_at = time.monotonic()
        while True:
            await self._output.send()
            await asyncio.sleep(_PING_EVERY_S)
            await self._read_server_time(client)
            subscription.check()
            if self._faults and time.monotonic() - tried_at > _RETRY_NODES_EVERY_S:
                await self._add_signals(client, subscription)
                tried_at = time.monotonic()

    async def _read_server_time(self, client: Client) -> None:
        [answer] = await client.uaclient.read_attributes([_CURRENT_TIME], ua.AttributeIds.Value)
        self._positions.heard_at = microseconds(answer.Value and answer.Value.Value) or time.time_ns() // 1000

    async def _add_signals(self, client: Client, subscription: OpcUaSubscription) -> None:
        """Subscribes to the signals that the server has not accepted yet."""
        await self._read_server_time(client)
        space = AddressSpace(client, await client.get_namespace_array())
        self._faults = set()
        variables = [each for each in await self._wanted(space) if each.id not in self._signals]
        await space.describe(variables)
        signals = [MonitoredSignal(variable, self._positions, self._output) for variable in variables]
        refusals = await subscription.add(signals)
        await self._read_server_time(client)
        for signal, refusal in zip(signals, refusals, strict=True):
            if refusal is not None:
                self._fault(signal.variable.id, f"{space.text_of(signal.variable.node)}: {refusal}")
                continue
            self._signals[signal.variable.id] = signal
            if signal.variable.has_history and signal.position.time:
                await self._read_gap(client, signal)
            signal.go_live()
        self._output.signals = len(self._signals) + len(self._faults)

    async def _wanted(self, space: AddressSpace) -> list[Variable]:
        listed = []
        for signal in self._config.signals:
            try:
                listed.append(Variable(signal.id, await space.find(signal.node), signal.unit))
            except NodeNotFound as error:
                self._fault(signal.id, str(error))
        if self._config.browse is None:
            return listed
        try:
            browsed = await space.variables_under(await space.find(self._config.browse))
        except NodeNotFound as error:
            raise LinkDown(f"browse: {error}") from None
        if not browsed:
            raise LinkDown(f"browse: there is no variable beneath {self._config.browse}")
        nodes, ids = {variable.node for variable in listed}, {signal.id for signal in self._config.signals}
        return listed + [each for each in browsed if each.node not in nodes and each.id not in ids]

    def _fault(self, signal_id: str, cause: str) -> None:
        self._faults.add(signal_id)
        position = self._positions.of(signal_id)
        position.checksum = 0  # publish its next value, even if that equals the one before the fault
        self._output.fault(signal_id, max(self._positions.heard_at, position.stale_at + 1), cause)

    async def _read_gap(self, client: Client, signal: MonitoredSignal) -> None:
        """Reads the missed values from the server's history. If it refuses, only those are lost."""
        gap_us_max, now = duration_ms(self._config.gap_max) * 1000, self._positions.heard_at
        start, end = max(signal.position.time + 1, now - gap_us_max), now + _CLOCK_ROOM_US
        details = ua.ReadRawModifiedDetails(False, moment_of(start), moment_of(end), 0, False)
        node, continuation = client.get_node(signal.variable.node), None
        while gap_us_max and start < end:
            try:
                result = await node.history_read(details, continuation)
                result.StatusCode.check()
            except ua.UaStatusCodeError:
                self._output.missed += 1
                return
            for data in getattr(result.HistoryData, "DataValues", None) or ():
                signal.take_past(data)
            await self._output.send()
            if result.ContinuationPoint in (None, b"", continuation):
                return
            continuation = result.ContinuationPoint
