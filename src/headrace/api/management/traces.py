"""The resources of trace."""

from typing import Final

from headrace.api.management.framework import ManagementApi, ManagementCall
from headrace.api.management.leases import Opened, Polled, Polling, WatchLeases
from headrace.api.management.messages import checked_topic
from headrace.api.management.tracing import OpenTrace, Selection, Step, Tracer
from headrace.core.clock import Clock
from headrace.wires.http.errors import HttpError

_TRACES_MAX: Final = 16


def add_traces(api: ManagementApi, tracer: Tracer, clock: Clock) -> None:
    traces: WatchLeases[OpenTrace] = WatchLeases(clock, "trace", _TRACES_MAX, tracer.close)

    @api.route("POST", "/traces", status=201)
    async def open_trace(call: ManagementCall, body: Selection) -> Opened:
        """Follow messages, for as long as the trace is read at least every 30 seconds.

        It shows up to 50 messages a second, of those that it selects and the user may read.
        """
        if not (body.topic or body.client or body.entity):
            raise HttpError(400, "give a topic, a client or an entity; the topic # is everything")
        if body.topic:
            checked_topic(body.topic, is_filter=True)
        return Opened(traces.open(call, lambda: tracer.open(call, body)))

    @api.route("GET", "/traces/{key}")
    async def read_trace(call: ManagementCall, key: str, query: Polling) -> Polled[Step]:
        """The steps that followed messages have taken."""
        watch = traces.renew(call, key)
        watch.call = ManagementCall(call.request, watch.call.namespace)  # permissions may have changed
        return await watch.feed.poll(query)

    @api.route("DELETE", "/traces/{key}")
    async def close_trace(call: ManagementCall, key: str) -> None:
        """End a trace."""
        traces.end(call, key)
