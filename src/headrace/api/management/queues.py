"""Queues and streams."""

import asyncio
from typing import Annotated, Any, Final, Literal

from msgspec import Meta, structs

from headrace.api.management.framework import Input, ManagementApi, ManagementCall, View, shown
from headrace.api.management.messages import ShownMessage, namespace_of, plain, show_message
from headrace.api.management.paging import Listing, Page, page
from headrace.api.management.redrive import (
    PASSED_OVER_MAX,
    PrincipalOf,
    Redriven,
    is_dead_letter,
    is_from_link,
    is_from_route,
    redrive,
)
from headrace.broker.broker import Broker
from headrace.broker.namespace import Namespace
from headrace.broker.queues.consumer import MessageSource
from headrace.broker.queues.queue import Queue
from headrace.broker.streams.log import Log, Slice
from headrace.broker.streams.stored_stream import StoredStream
from headrace.broker.streams.stream import Stream
from headrace.wires.http.errors import HttpError

_PEEKED_BYTES_MAX: Final = 64 << 10
_BINDINGS_SHOWN_MAX: Final = 1000
_LOOKS_FOR_A_PAGE: Final = 50
_SEARCHED_IN_A_LIST: Final = 20


class QueueListing(Listing):
    kind: Literal["queue", "stream"] | None = None
    system: Annotated[bool, Meta(description="Also the server's own: of routes, sessions and twins.")] = False


class QueueRow(View):
    """`deadLetters` says whether a dead letter is among its first 1,000 messages, or in a list its first 20.

    `deadLettered` counts what it passed to its dead-letter exchange, and `dropped` what it lost.
    """

    name: str
    kind: Literal["queue", "stream"]
    durable: bool
    system: bool
    depth: int
    bytes: int
    unacked: int
    consumers: int
    published: int
    delivered: int
    dropped: int
    dead_lettered: int
    dead_letters: bool


class BindingRow(View):
    exchange: str
    key: str


class QueueDetail(QueueRow):
    """`revision` changes whenever its messages do."""

    revision: int
    arguments: dict[str, Any]
    policy: str | None
    bindings: list[BindingRow]
    cursors: dict[str, int]
    first_offset: int | None
    next_offset: int | None


class Peeking(Input):
    limit: Annotated[int, Meta(ge=1, le=100)] = 20
    offset: Annotated[
        Annotated[int, Meta(ge=0, le=1 << 62)] | None,
        Meta(description="Where to start in a stream. By default its newest messages are shown."),
    ] = None


class Peeked(View):
    """`revision` is the queue's, at the time of the peek."""

    items: list[ShownMessage]
    revision: int


class Purged(View):
    purged: int


class Redriving(Input):
    limit: Annotated[Annotated[int, Meta(ge=1)] | None, Meta(description="By default all.")] = None


def add_queues(api: ManagementApi, broker: Broker, principal_of: PrincipalOf) -> None:
    def source_named(call: ManagementCall, name: str) -> MessageSource:
        call.require("read", "queue", name)
        source = namespace_of(broker, call).sources.get(name)
        if source is None:
            raise HttpError(404, f"there is no queue or stream {shown(name)}")
        return source

    def queue_named(call: ManagementCall, name: str) -> Queue:
        source = source_named(call, name)
        if not isinstance(source, Queue):
            raise HttpError(409, f"{shown(name)} is a stream, which loses messages only to its retention")
        return source

    @api.route("GET", "/queues")
    async def list_queues(call: ManagementCall, query: QueueListing) -> Page[QueueRow]:
        """The queues and streams."""
        namespace = namespace_of(broker, call)
        sources = namespace.sources
        rows = (_row(source) for name, source in sources.items() if call.may("read", "queue", name))
        wanted = (row for row in rows if query.kind in (None, row.kind) and (query.system or not row.system))
        found = page(wanted, query, "name")
        for row in found.items:
            row.dead_letters = _holds_dead_letter(namespace, sources[row.name], _SEARCHED_IN_A_LIST)
        return found

    @api.route("GET", "/queues/{name}")
    async def get_queue(call: ManagementCall, name: str) -> QueueDetail:
        """One queue or stream, with its arguments and bindings."""
        source = source_named(call, name)
        row = _row(source)
        row.dead_letters = _holds_dead_letter(namespace_of(broker, call), source, PASSED_OVER_MAX)
        bindings = [BindingRow(each.exchange, each.key) for each in source.bindings.values()]
        stream = source if isinstance(source, Stream) else None
        return QueueDetail(
            **structs.asdict(row),
            revision=_revision(source),
            arguments=plain(source.options.arguments),
            policy=source.options.policy or None,
            bindings=bindings[:_BINDINGS_SHOWN_MAX],
            cursors={} if stream is None else stream.cursors,
            first_offset=None if stream is None else stream.log.first_offset(),
            next_offset=None if stream is None else stream.log.next_offset(),
        )

    @api.route("DELETE", "/queues/{name}", needs="configure")
    async def delete_queue(call: ManagementCall, name: str) -> None:
        """Delete a queue or stream, with its messages."""
        call.require("configure", "queue", name)
        namespace = namespace_of(broker, call)
        namespace.delete(namespace.source(name))

    @api.route("GET", "/queues/{name}/messages")
    async def peek_queue(call: ManagementCall, name: str, query: Peeking) -> Peeked:
        """Look at the front of a queue, or into a stream. Nothing is taken."""
        source = source_named(call, name)
        found: list[tuple[Any, Any]]
        if isinstance(source, Stream):
            found = await _read(source.log, query)
        elif query.offset is not None:
            raise HttpError(400, "offset: only a stream has offsets")
        else:
            found = [(None, message) for _, message in await _front(queue_named(call, name), query.limit)]
        return Peeked(
            [
                show_message(message, _PEEKED_BYTES_MAX, offset)
                for offset, message in found
                # The server's own queues, and dead letters, hold topics that the user never bound, so each is
                # checked.
                if not (source.options.system or is_from_route(message) or is_from_link(message))
                or call.may("read", "topic", message.topic)
            ],
            _revision(source),
        )

    @api.route("POST", "/queues/{name}/purge", needs="write")
    async def purge_queue(call: ManagementCall, name: str) -> Purged:
        """Drop the messages that wait in a queue."""
        call.require("consume", "queue", name)
        return Purged(queue_named(call, name).purge())

    @api.route("POST", "/queues/{name}/redrive", needs="write")
    async def redrive_queue(call: ManagementCall, name: str, query: Redriving) -> Redriven:
        """Send dead letters back to the route, link or queue where they died, and to nobody else."""
        return await redrive(
            call, namespace_of(broker, call), queue_named(call, name), query.limit, principal_of
        )


def _is_system(source: MessageSource) -> bool:
    """A sink's stream is the config's, so it is listed. The twins' change streams are in every namespace."""
    return source.options.system if isinstance(source, Queue) else not isinstance(source, StoredStream)


def _row(source: MessageSource) -> QueueRow:
    return QueueRow(
        source.name,
        "queue" if isinstance(source, Queue) else "stream",
        source.options.durable,
        _is_system(source),
        source.depth(),
        source.size(),
        source.unacked if isinstance(source, Queue) else 0,
        len(source.consumers),
        source.published,
        source.delivered,
        source.dropped,
        source.dead_lettered,
        False,
    )


def _revision(source: MessageSource) -> int:
    """It rises with each message that comes, is handed out, is given back or goes."""
    if isinstance(source, Stream):
        return source.log.first_offset() + source.log.next_offset()
    unacked = source.unacked if isinstance(source, Queue) else 0
    return 2 * (source.published + source.delivered - unacked) - source.depth()


def _holds_dead_letter(namespace: Namespace, source: MessageSource, among: int) -> bool:
    if not isinstance(source, Queue) or not source.depth():
        return False
    return any(is_dead_letter(namespace, source, entry.message) for entry in source.backlog.peek(among))


async def _front(queue: Queue, count: int) -> Slice:
    for _ in range(_LOOKS_FOR_A_PAGE):  # a peek starts reading the next page, if the backlog is on disk
        entries = queue.backlog.peek(count)
        if len(entries) >= min(count, queue.depth()) or not queue.backlog.is_reading():
            break
        await asyncio.sleep(0.02)
    return [(entry.offset, entry.message) for entry in entries]


async def _read(log: Log, peeking: Peeking) -> Slice:
    end = log.next_offset()
    offset = max(end - peeking.limit if peeking.offset is None else peeking.offset, log.first_offset())
    found: Slice = []
    answers: asyncio.Queue[tuple[Slice, int]] = asyncio.Queue()
    while offset < end and len(found) < peeking.limit:
        log.read(offset, lambda messages, following: answers.put_nowait((messages, following)))
        messages, following = await answers.get()
        found += messages
        offset = following if following > offset else end
    return found[: peeking.limit]
