"""The whole flow in one answer. Rates come from the figures of an earlier request."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from typing import Annotated, Final

from msgspec import Meta

from headrace.api.management.figures import Figures, Source, gather
from headrace.api.management.framework import Input, ManagementApi, ManagementCall, View
from headrace.core.clock import Clock
from headrace.wires.product import product_version

_SPAN_MS_MIN: Final = 400
_SPAN_MS_MIN_WITHOUT_WAIT: Final = 1000  # devices often send once a second
_SPAN_MS_WANTED: Final = 2000
_SPAN_MS_MAX: Final = 15_000


class OverviewQuery(Input):
    wait: Annotated[
        bool, Meta(description="With false, a first request answers at once, and its rates are null.")
    ] = True


class Count(View):
    """`rate` is for each second, over the last few."""

    total: int
    rate: float | None


class WireFlow(View):
    """`received` counts publishes, and for HTTP the NGSI-LD requests that write as well."""

    name: str
    connections: int
    received: Count
    delivered: Count


class BrokerFlow(View):
    """`discarded` are the `unrouted`, apart from retained messages and the server's own events."""

    published: Count
    delivered: Count
    unrouted: Count
    discarded: Count
    queues: int
    streams: int
    backlog: int
    unacked: int
    retained: int
    sessions: int


class RoutesFlow(View):
    count: int
    paused: int
    received: Count
    sent: Count
    filtered: Count
    dead_letters: Count
    backlog: int


class TwinsFlow(View):
    """`writes` are the routes' `readings`, and the writes to an entity through an API."""

    entities: int
    writes: Count
    readings: Count
    write_requests: Count
    changes: Count
    readings_in_future: int
    subscriptions: int
    failing_subscriptions: int
    registrations: int
    notified: Count
    backlog: int


class SinksFlow(View):
    count: int
    failing: int
    delivered: Count
    backlog: int


class BridgesFlow(View):
    count: int
    disconnected: int
    messages: Count
    backlog: int


class Drop(View):
    part: str
    reason: str
    total: int
    rate: float | None


class LinkCount(View):
    """Only bridges and sinks are named; links of the other kinds are counted together."""

    kind: str
    name: str | None
    count: int


class Attention(View):
    """Unacknowledged alarms, or failing subscriptions or registrations, in one namespace."""

    kind: str
    namespace: str
    count: int


class Overview(View):
    version: str
    device: str
    uptime_seconds: int
    memory_bytes: int
    alarms: list[str]
    stalled_links: list[LinkCount]
    link_dead_letters: list[LinkCount]
    needs_attention: list[Attention]
    wires: list[WireFlow]
    broker: BrokerFlow
    routes: RoutesFlow
    twins: TwinsFlow
    sinks: SinksFlow
    bridges: BridgesFlow
    drops: list[Drop]


class _Interval:
    def __init__(self, before: Figures | None, now: Figures, span_ms: int) -> None:
        self.now = now
        self._before = before
        self._span_s = max(span_ms, 1) / 1000

    def gauge(self, name: str, *labels: str) -> int:
        return round(self.now.total(name, *labels))

    def count(self, name: str, *labels: str) -> Count:
        total = self.gauge(name, *labels)
        if self._before is None:
            return Count(total, None)
        return Count(total, round(max(total - self._before.total(name, *labels), 0) / self._span_s, 1))


def add_overview(
    api: ManagementApi, sources: Sequence[Source], clock: Clock, device: Callable[[], str]
) -> None:
    earlier: deque[tuple[int, Figures]] = deque()

    async def measure(waits: bool) -> _Interval:
        now, now_ms = await gather(sources), clock.monotonic_ms()
        while earlier and (
            now_ms - earlier[0][0] > _SPAN_MS_MAX
            or (len(earlier) > 1 and now_ms - earlier[1][0] >= _SPAN_MS_WANTED)
        ):
            earlier.popleft()
        if not earlier or now_ms - earlier[-1][0] >= _SPAN_MS_MIN:
            earlier.append((now_ms, now))
        before_ms, before = earlier[0]
        if not waits and now_ms - before_ms < _SPAN_MS_MIN_WITHOUT_WAIT:
            return _Interval(None, now, 0)
        if now_ms - before_ms < _SPAN_MS_MIN:
            await asyncio.sleep((before_ms + _SPAN_MS_MIN - now_ms) / 1000)
            now, now_ms = await gather(sources), clock.monotonic_ms()
        return _Interval(before, now, now_ms - before_ms)

    @api.route("GET", "/overview", per_namespace=False)
    async def get_overview(call: ManagementCall, query: OverviewQuery) -> Overview:
        """Rates, backlogs and drops, from the wires to the twins and sinks."""
        return _overview(await measure(query.wait), device(), clock.now_ms())


def _added(first: Count, second: Count) -> Count:
    rate = None if first.rate is None or second.rate is None else round(first.rate + second.rate, 1)
    return Count(first.total + second.total, rate)


def _links(interval: _Interval, metric: str) -> list[LinkCount]:
    series = interval.now.by_name[metric].items()
    return [LinkCount(kind, name or None, round(count)) for (kind, name), count in series if count]


def _overview(interval: _Interval, device: str, now_ms: int) -> Overview:
    gauge, count, series = interval.gauge, interval.count, interval.now.by_name
    drops = {labels: count("dropped_total", *labels) for labels in sorted(series["dropped_total"])}
    readings, requests = count("route_sent_total", "twin"), count("ngsi_ld_writes_total")
    return Overview(
        product_version(),
        device,
        max(now_ms // 1000 - gauge("start_time_seconds"), 0),
        gauge("memory_bytes"),
        [reason for (reason,) in series["alarm"]],
        _links(interval, "link_stalled"),
        _links(interval, "link_dead_letters"),
        [
            Attention(kind, namespace, round(number))
            for (kind, namespace), number in sorted(series["needs_attention"].items())
        ],
        [
            WireFlow(
                wire,
                gauge("connections", wire),
                _added(count("received_total", wire), requests if wire == "http" else Count(0, 0)),
                count("delivered_total", wire),
            )
            for (wire,) in series["connections"]
        ],
        BrokerFlow(
            count("published_total"),
            count("delivered_total"),
            count("unrouted_total"),
            count("discarded_total"),
            gauge("queues"),
            gauge("streams"),
            gauge("queued_messages"),
            gauge("unacked_messages"),
            gauge("retained_messages"),
            gauge("sessions"),
        ),
        RoutesFlow(
            len(series["route_paused"]),
            gauge("route_paused"),
            count("route_received_total"),
            count("route_sent_total"),
            count("route_filtered_total"),
            count("route_dead_letters_total"),
            gauge("route_backlog"),
        ),
        TwinsFlow(
            gauge("entities"),
            _added(readings, count("entity_writes_total")),
            readings,
            requests,
            count("twin_changes_total"),
            gauge("readings_in_future_total"),
            gauge("subscriptions"),
            gauge("subscriptions_failing"),
            gauge("registrations"),
            count("notifications_total"),
            gauge("notification_backlog"),
        ),
        SinksFlow(
            len(series["sink_failing"]),
            gauge("sink_failing"),
            count("sink_delivered_total"),
            gauge("sink_backlog"),
        ),
        BridgesFlow(
            len(series["bridge_connected"]),
            sum(not connected for connected in series["bridge_connected"].values()),
            count("bridge_messages_total"),
            gauge("bridge_backlog"),
        ),
        [Drop(part, reason, each.total, each.rate) for (part, reason), each in drops.items() if each.total],
    )
