"""The marks of idempotent producers."""

from typing import Annotated, Literal

from msgspec import Meta

from headrace.api.management.framework import (
    Input,
    ManagementApi,
    ManagementCall,
    Time,
    View,
    shown,
    time_text,
)
from headrace.api.management.messages import namespace_of
from headrace.api.management.paging import Listing, Page, page
from headrace.broker.broker import Broker
from headrace.wires.http.errors import HttpError


class ProducerListing(Listing):
    stuck: Annotated[Literal["true", "false"], Meta(description="Only those that are stuck.")] = "false"


class Owner(Input):
    user: Annotated[str, Meta(description="Only this user's mark. By default all of that id.")] = ""


class ProducerRow(View):
    """`duplicates` counts since its last new message. One that is `stuck` sends nothing else."""

    id: str
    user: str
    sequence: int | None
    last_accepted: Time
    duplicates: int
    stuck: bool


def add_producers(api: ManagementApi, broker: Broker) -> None:
    @api.route("GET", "/producers")
    async def list_producers(call: ManagementCall, query: ProducerListing) -> Page[ProducerRow]:
        """Each user's producer ids, with the highest sequence that was taken."""
        producers = namespace_of(broker, call).publishing.producers.by_key
        # The time is formatted for one page only, since there may be a million rows.
        rows = (
            ProducerRow(name, user, each.mark, f"{each.seen_ms:016}", each.duplicates, each.is_stuck)
            for (user, name), each in producers.items()
            if each.is_stuck or query.stuck == "false"
        )
        found = page(rows, query, "id", "user")
        for row in found.items:
            row.last_accepted = time_text(int(row.last_accepted))
            row.sequence = None if row.sequence == -1 else row.sequence
        return found

    @api.route("DELETE", "/producers/{producer}", needs="configure")
    async def reset_producer(call: ManagementCall, producer: str, query: Owner) -> None:
        """Reset a mark. The producer's next message is taken, whatever its sequence."""
        call.audit_action, call.audit_detail = "producer.reset", query.user and f"of {query.user}"
        producers = namespace_of(broker, call).publishing.producers
        keys = sorted(key for key in producers.by_key if key[1] == producer and query.user in ("", key[0]))
        if not keys and ("", producer) in producers.by_key:  # the mark that this user would start from
            keys = [("", producer)]
        if not keys:
            raise HttpError(404, f"there is no producer {shown(producer)}")
        for key in keys:
            producers.reset(key)
