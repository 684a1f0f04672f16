"""What a front's MQTT connections to one broker share: the routing table, batches and producer marks."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Final

import msgspec

from headrace.cluster.ingest import frames
from headrace.cluster.ingest.batches import ForwardedBatches, PartitionBatches
from headrace.cluster.ingest.marks import ProducerMarks
from headrace.cluster.ingest.table import RouteSettings, RoutingTable
from headrace.cluster.leases import BROKER_UNITS
from headrace.cluster.member import Member
from headrace.cluster.transport.channel import Channel, Frame
from headrace.cluster.tunnel import frames as tunnel_frames
from headrace.cluster.tunnel.client import TunnelClient
from headrace.core.gate import Action, Gate
from headrace.storage.jetstream.partition_stream import PartitionStream

_RENEW_EVERY_S: Final = 0.25
# While someone watches or traces publishes, the broker is shown up to this many that only routes want.
_TAPPED_PER_SECOND_MAX: Final = 5000


async def keep_ingesting(member: Member, ingests: "list[FrontIngest]") -> None:
    """Call it once the member has joined. All brokers' connections share one writer for each partition."""
    partitions = [
        PartitionBatches(PartitionStream(member.nats, number), member.endpoint.address)
        for number in range(member.nats.metadata.partitions)
    ]
    for each in partitions:
        member.spawn(each.writer.run())
    for unit, ingest in zip(BROKER_UNITS, ingests, strict=True):
        ingest.partitions = partitions
        member.keep_open(unit, frames.SERVICE, ingest.connect)
    while True:
        await asyncio.sleep(_RENEW_EVERY_S)
        for ingest in ingests:
            ingest.report()


class FrontIngest:
    def __init__(self, gate: Gate, tunnel: TunnelClient, folder: Path) -> None:
        self.table = RoutingTable(folder)
        self.partitions: list[PartitionBatches] = []
        self.forwarded = ForwardedBatches(gate)
        self.marks = ProducerMarks()
        self.taps_left = 0
        self.is_tracing = False
        self.pending_bytes = 0  # of all connections together
        self.published: dict[int, int] = {}  # by connection, since the last report
        self.unseen: dict[str, int] = {}  # those that the broker did not get, by namespace
        self.holds: dict[int, Callable[[int], None]] = {}  # by connection; 0 ends all of its holds
        self._clock = gate.clock
        self._tunnel = tunnel
        self._is_tapped = False
        self._channel: Channel | None = None
        self._waiting_for_table: dict[Action, None] = {}
        self._waiting_since_ms = 0

    def wait_for_table(self, resume: Action, received_ms: int) -> None:
        self._waiting_since_ms = (
            min(self._waiting_since_ms, received_ms) if self._waiting_for_table else received_ms
        )
        self._waiting_for_table[resume] = None

    def report(self) -> None:
        """Renews the lease on the table, and reports the publishes that bypassed the broker."""
        self._allow_taps()
        channel, tunnel = self._channel, self._tunnel.channel
        if channel is None or channel.closed:
            return
        time_ms = self._waiting_since_ms if self._waiting_for_table else self._clock.now_ms()
        unseen, self.unseen = self.unseen, {}
        channel.send(
            [frames.RENEW, time.monotonic(), [each.progress(time_ms) for each in self.partitions], unseen]
        )
        self.marks.report()
        if self.published and tunnel is not None:
            published, self.published = self.published, {}
            tunnel.send([tunnel_frames.PUBLISHED, 0, published])

    def connect(self, channel: Channel) -> None:
        self._channel = channel
        self.table.is_open, self.table.lease_ends_s = False, 0
        channel.on_frames = partial(self._receive, channel)
        self.forwarded.connect(channel)
        self.marks.connect(channel)
        for hold in list(self.holds.values()):
            hold(0)
        self.report()

    def _receive(self, channel: Channel, received: list[Frame]) -> None:
        for kind, *content in received:
            if kind == frames.FORWARDED:
                self.forwarded.answered(*content)
            elif kind == frames.RENEWED:
                self.table.lease_ends_s = content[0]
            elif kind == frames.MARK:
                self.marks.told(*content)
            elif kind == frames.HOLD:
                if (hold := self.holds.get(content[0])) is not None:
                    hold(content[1])
            else:
                self._change_table(channel, kind, *content)
        if self._waiting_for_table and self.table.is_valid():
            waiting, self._waiting_for_table = self._waiting_for_table, {}
            for resume in waiting:
                resume()

    def _change_table(self, channel: Channel, kind: int, version: int, first: Any, second: Any) -> None:
        if kind == frames.TAPS:
            self._is_tapped, self.is_tracing = first, second
            self._allow_taps()
        elif kind == frames.FILTERS:
            self.table.change_filters(first, second)
        elif first is not None:
            self.table.open(msgspec.convert(first, RouteSettings), len(self.partitions))
            self.table.change_filters(second, [])
        else:
            self.table.close(second)
        self._confirm(channel, version)

    def _confirm(self, channel: Channel, version: int) -> None:
        """During a change of routes, it confirms only once the old routes' batches are in the streams."""
        pending = (
            None
            if self.table.is_open
            else next((each.pending for each in self.partitions if each.pending), None)
        )
        if pending:
            pending[-1].waiters[partial(self._confirm, channel, version)] = None
        else:
            channel.send([frames.CONFIRM, version])

    def _allow_taps(self) -> None:
        self.taps_left = round(_TAPPED_PER_SECOND_MAX * _RENEW_EVERY_S) if self._is_tapped else 0
