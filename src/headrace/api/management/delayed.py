"""Messages that wait for their time."""

from headrace.api.management.framework import ManagementApi, ManagementCall, View
from headrace.api.management.messages import namespace_of
from headrace.api.management.queues import Purged
from headrace.broker.broker import Broker


class Delayed(View):
    depth: int
    bytes: int


def add_delayed(api: ManagementApi, broker: Broker) -> None:
    @api.route("GET", "/delayed")
    async def get_delayed(call: ManagementCall) -> Delayed:
        """How many messages are delayed, and the size of their bodies."""
        totals = namespace_of(broker, call).publishing.delayed.totals
        return Delayed(totals.count, totals.size)

    @api.route("POST", "/delayed/purge", needs="configure")
    async def purge_delayed(call: ManagementCall) -> Purged:
        """Drop all delayed messages of the namespace, whoever sent them."""
        count = namespace_of(broker, call).publishing.delayed.purge()
        call.audit_detail = f"{count} messages"
        return Purged(count)
