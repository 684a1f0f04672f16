"""The resources of trace."""

from typing import Final

from headrace.api.management.framework import Api, Call
from headrace.api.management.leases import Leases, Opened, Polled, Polling
from headrace.api.management.messages import checked_topic
from headrace.api.management.tracing import Selection, Step, Tracer, Watch
from headrace.core.clock import Clock
from headrace.wires.http.errors import HttpError

_TRACES_MAX: Final = 16


def add_traces(api: Api, tracer: Tracer, clock: Clock) -> None:
    traces: Leases[Watch] = Leases(clock, "trace", _TRACES_MAX, tracer.close)

    @api.route("POST", "/traces", status=201)
    async def open_trace(call: Call, body: Selection) -> Opened:
        """Follow messages, for as long as the trace is read at least every 30 seconds.

        It shows up to 50 messages a second, of those that it selects and the user may read.
        """
        if not (body.topic or body.client or body.entity):
            raise HttpError(400, "give a topic, a client or an entity; the topic # is everything")
        if body.topic:
            checked_topic(body.topic, is_filter=True)
        return Opened(traces.open(call, lambda: tracer.open(call, body)))

    @api.route("GET", "/traces/{key}")
    async def read_trace(call: Call, key: str, query: Polling) -> Polled[Step]:
        """The steps that followed messages have taken."""
        watch = traces.renew(call, key)
        watch.call = Call(call.request, watch.call.namespace)  # permissions may have changed
        return await watch.feed.poll(query)

    @api.route("DELETE", "/traces/{key}")
    async def close_trace(call: Call, key: str) -> None:
        """End a trace."""
        traces.end(call, key)
