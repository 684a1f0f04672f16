"""Where messages leave for other systems: sinks and bridges."""

from collections.abc import Mapping
from typing import Any

import msgspec

from headrace.api.management.framework import ManagementApi, ManagementCall, Time, View, time_text
from headrace.api.management.paging import Listing, Page, page
from headrace.core.stalls import Stalls
from headrace.routes.edgecommons.redaction import redacted
from headrace.sinks.service import Sinks
from headrace.sinks.sink import Sink
from headrace.wires.mqtt.bridge.bridge import Bridge


class SinkRow(View):
    """`backlog` includes the records in a file that is still open.

    `openFiles` are named as they will be in the sink's folder. They close at `closesAt`, or when one is full.
    """

    name: str
    type: str
    stream: str
    backlog: int
    delivered: int
    dead_letters: int
    missed: int
    stalled: bool
    failures: int
    last_error: str | None
    details: dict[str, Any]
    open_files: list[str]
    closes_at: Time | None


class BridgeRow(View):
    name: str
    remote: str
    connected: bool
    connects: int
    last_error: str | None
    received: int
    echoes: int
    sent: int
    queued: int
    dead_letters: int
    stalled: bool


def add_sinks(api: ManagementApi, sinks: Sinks, stalls: Stalls) -> None:
    @api.route("GET", "/sinks")
    async def list_sinks(call: ManagementCall, query: Listing) -> Page[SinkRow]:
        """The sinks, with their backlogs and last errors."""
        own = (sink for sink in sinks.running.values() if sink.config.namespace == call.namespace)
        rows = (_row(sink, sink.config.name in stalls.stalled("sink")) for sink in own)
        return page(rows, query, "name")


def add_bridges(api: ManagementApi, bridges: Mapping[str, Bridge], stalls: Stalls) -> None:
    @api.route("GET", "/bridges")
    async def list_bridges(call: ManagementCall, query: Listing) -> Page[BridgeRow]:
        """The bridges to other MQTT brokers."""
        own = (bridge for bridge in bridges.values() if bridge.config.namespace == call.namespace)
        rows = (each.describe() | {"stalled": each.config.name in stalls.stalled("bridge")} for each in own)
        return page((msgspec.convert(redacted(row), BridgeRow) for row in rows), query, "name")


def _row(sink: Sink, is_stalled: bool) -> SinkRow:
    config, feed = sink.config, sink.feed
    details = redacted(msgspec.to_builtins(config.sink))
    return SinkRow(
        config.name,
        details.pop("type"),
        config.stream_name,
        feed.backlog,
        sink.delivered,
        feed.dead_letters.count,
        feed.missed,
        is_stalled,
        sink.failures,
        sink.error,
        details,
        sink.open_files,
        time_text(sink.closes_ms) if sink.open_files and sink.closes_ms is not None else None,
    )
