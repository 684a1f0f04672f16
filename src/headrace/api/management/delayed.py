"""Messages that wait for their time."""

from headrace.api.management.framework import Api, Call, View
from headrace.api.management.messages import namespace_of
from headrace.api.management.queues import Purged
from headrace.broker.broker import Broker


class Delayed(View):
    depth: int
    bytes: int


def add_delayed(api: Api, broker: Broker) -> None:
    @api.route("GET", "/delayed")
    async def get_delayed(call: Call) -> Delayed:
        """How many messages are delayed, and the size of their bodies."""
        tally = namespace_of(broker, call).publishing.delayed.tally
        return Delayed(tally.count, tally.size)

    @api.route("POST", "/delayed/purge", needs="configure")
    async def purge_delayed(call: Call) -> Purged:
        """Drop all delayed messages of the namespace, whoever sent them."""
        count = namespace_of(broker, call).publishing.delayed.purge()
        call.audit_detail = f"{count} messages"
        return Purged(count)
