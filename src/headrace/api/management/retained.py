"""The retained messages."""

import asyncio
from typing import Annotated, Final

from msgspec import Meta

from headrace.api.management.framework import Input, ManagementApi, ManagementCall, shown
from headrace.api.management.messages import ShownMessage, checked_topic, namespace_of, show_message
from headrace.api.management.paging import Page
from headrace.api.publish import client_topic
from headrace.broker.broker import Broker
from headrace.broker.message import Message
from headrace.broker.namespace import Namespace
from headrace.broker.retained.store import RetainedScan
from headrace.wires.http.errors import HttpError

_SHOWN_BYTES_MAX: Final = 64 << 10
_LEVELS_PER_TURN: Final = 1024


class RetainedListing(Input):
    topic: Annotated[str, Meta(description="An MQTT filter.")] = "#"
    limit: Annotated[int, Meta(ge=1, le=100, description="The most items in the answer.")] = 100
    offset: Annotated[int, Meta(ge=0, le=1 << 40, description="How many items to skip.")] = 0


class Clearing(Input):
    topic: Annotated[str, Meta(description="One topic, with no wildcard.")]


def retained_at(namespace: Namespace, topic: str) -> Message | None:
    message = namespace.retained.by_topic.get(topic)
    return None if message is None else namespace.retained.unexpired(message)


def add_retained(api: ManagementApi, broker: Broker) -> None:
    @api.route("GET", "/retained")
    async def list_retained(call: ManagementCall, query: RetainedListing) -> Page[ShownMessage]:
        """The retained messages that match a filter."""
        scan = RetainedScan(namespace_of(broker, call).retained, checked_topic(query.topic, is_filter=True))
        found: Page[ShownMessage] = Page([], 0)
        while not scan.is_done():
            for _ in range(_LEVELS_PER_TURN):
                message = scan.advance()
                if message is not None and call.may("read", "topic", message.topic):
                    if query.offset <= found.total < query.offset + query.limit:
                        found.items.append(show_message(message, _SHOWN_BYTES_MAX))
                    found.total += 1
            await asyncio.sleep(0)
        return found

    @api.route("DELETE", "/retained", needs="write")
    async def clear_retained(call: ManagementCall, query: Clearing) -> None:
        """Clear a topic's retained message. Nothing is sent to its subscribers or routes."""
        call.require("write", "topic", client_topic(call, query.topic))
        namespace = namespace_of(broker, call)
        if retained_at(namespace, query.topic) is None:
            raise HttpError(404, f"nothing is retained at {shown(query.topic)}")
        call.audit_action, call.audit_target = "retained.clear", query.topic
        namespace.retained.keep(Message(query.topic, b"", 0))
