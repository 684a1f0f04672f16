"""Exchanges, bindings and consumers. A change needs the same permissions as it does over AMQP."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta

from headrace.access.principal import DEFAULT_EXCHANGE
from headrace.api.management.framework import Input, ManagementApi, ManagementCall, View
from headrace.api.management.messages import namespace_of, plain
from headrace.api.management.paging import Listing, Page, page
from headrace.broker.broker import Broker
from headrace.broker.errors import AccessRefused
from headrace.broker.queues.consumer import Consumer, MessageSource
from headrace.broker.routing.binding import Binding, Destination
from headrace.broker.routing.exchange import Exchange
from headrace.broker.topology_config import BindingConfig, ExchangeConfig, QueueConfig
from headrace.wires.amqp.consumer import AmqpConsumer
from headrace.wires.deliveries import ClientConsumer
from headrace.wires.http.errors import HttpError
from headrace.wires.mqtt.outbox import QueueReader
from headrace.wires.rights import BrokerRights
from headrace.wires.stomp.subscription import StompSubscription
from headrace.wires.tcp import Listener

Declared = TypeVar("Declared")


class ExchangeRow(View):
    name: str
    type: str
    durable: bool
    auto_delete: bool
    internal: bool
    alternate: str | None
    bindings: int
    arguments: dict[str, Any]


class ExchangeBinding(View):
    exchange: str
    destination: str
    kind: Literal["queue", "exchange"]
    key: str
    arguments: dict[str, Any]
    suspended: Annotated[bool, Meta(description="It routes nothing: its makers have lost the permissions.")]


class ConsumerRow(View):
    queue: str
    wire: str
    peer: str
    client: str
    user: str
    tag: str
    prefetch: int
    unacked: int


class BindingListing(Listing):
    exchange: Annotated[str, Meta(description="Only those from this exchange.")] = ""
    queue: Annotated[str, Meta(description="Only those to this queue or stream.")] = ""


class ConsumerListing(Listing):
    queue: Annotated[str, Meta(description="Only those of this queue or stream.")] = ""


class NewQueue(Input):
    auto_delete: bool = False
    arguments: dict[str, Any] = {}


class NewExchange(NewQueue):
    type: Annotated[str, Meta(description="`direct`, `topic`, `fanout` or `headers`.")] = "direct"
    internal: bool = False


class NamedBinding(Input):
    exchange: str
    queue: str | None = None
    to_exchange: Annotated[str | None, Meta(description="In place of `queue`.")] = None
    key: str = ""
    arguments: dict[str, Any] = {}


def add_topology(api: ManagementApi, broker: Broker, listeners: Mapping[str, Listener]) -> None:
    @contextmanager
    def rights(call: ManagementCall) -> Iterator[BrokerRights]:
        try:
            yield BrokerRights(call.principal, namespace_of(broker, call))
        except AccessRefused as error:
            raise HttpError(403, str(error)) from None

    def ends(call: ManagementCall, body: NamedBinding) -> tuple[Exchange, Destination]:
        namespace = namespace_of(broker, call)
        _checked(body, BindingConfig)
        call.audit_target = f"{body.exchange} {body.queue or body.to_exchange}"
        with rights(call) as held:
            held.require_listen(body.exchange, body.key)
            if body.queue:
                held.require("write", "queue", body.queue)
                return namespace.exchange(body.exchange), namespace.source(body.queue)
            destination = namespace.exchange(body.to_exchange or "")
            held.require_binding(body.exchange, destination, body.key)
            return namespace.exchange(body.exchange), destination

    @api.route("PUT", "/queues/{name}", needs="configure")
    async def declare_queue(call: ManagementCall, name: str, body: NewQueue) -> None:
        """Declare a durable queue or stream. One that exists must be alike."""
        options = _checked(body, QueueConfig, name=name).options()
        call.audit_action = "queue.add"
        with rights(call) as held:
            held.require_declare_queue(name, options)
        namespace_of(broker, call).declare(name, options)

    @api.route("GET", "/exchanges")
    async def list_exchanges(call: ManagementCall, query: Listing) -> Page[ExchangeRow]:
        """The exchanges. The default one is shown as `amq.default`."""
        rows = map(_exchange_row, namespace_of(broker, call).exchanges.values())
        return page((row for row in rows if call.may("read", "exchange", row.name)), query, "name")

    @api.route("GET", "/exchanges/{name}")
    async def get_exchange(call: ManagementCall, name: str) -> ExchangeRow:
        """One exchange."""
        call.require("read", "exchange", name)
        return _exchange_row(namespace_of(broker, call).exchange("" if name == DEFAULT_EXCHANGE else name))

    @api.route("PUT", "/exchanges/{name}", needs="configure")
    async def declare_exchange(call: ManagementCall, name: str, body: NewExchange) -> None:
        """Declare a durable exchange. One that exists must be alike."""
        _checked(body, ExchangeConfig, name=name)
        call.audit_action = "exchange.add"
        with rights(call) as held:
            held.require_declare_exchange(name, body.arguments.get("alternate-exchange"))
        namespace = namespace_of(broker, call)
        namespace.declare_exchange(name, body.type, True, body.auto_delete, body.internal, body.arguments)

    @api.route("DELETE", "/exchanges/{name}", needs="configure")
    async def delete_exchange(call: ManagementCall, name: str) -> None:
        """Delete an exchange, with its bindings."""
        call.require("configure", "exchange", name)
        namespace = namespace_of(broker, call)
        namespace.delete_exchange(namespace.exchange(name).name)

    @api.route("GET", "/bindings")
    async def list_bindings(call: ManagementCall, query: BindingListing) -> Page[ExchangeBinding]:
        """The bindings to queues, streams and exchanges. MQTT's subscriptions are under `/sessions`."""
        namespace = namespace_of(broker, call)
        sources = (each for each in namespace.sources.values() if not each.options.system)
        destinations: list[Destination] = [*sources, *namespace.exchanges.values()]
        if query.queue:
            destinations = [
                each for each in destinations if isinstance(each, MessageSource) and each.name == query.queue
            ]
        rows = (_binding_row(binding) for each in destinations for binding in each.bindings.values())
        readable = (
            row
            for row in rows
            if query.exchange in ("", row.exchange)
            and call.may("read", "exchange", row.exchange)
            and call.may("read", row.kind, row.destination)
        )
        return page(readable, query, "exchange", "destination", "key")

    @api.route("POST", "/bindings", needs="configure")
    async def add_binding(call: ManagementCall, body: NamedBinding) -> None:
        """Bind a queue, a stream or an exchange to an exchange."""
        with rights(call) as held:
            owners = held.as_owners()
        namespace_of(broker, call).bind(*ends(call, body), body.key, body.arguments, owners=owners)

    @api.route("POST", "/bindings/delete", needs="configure")
    async def delete_binding(call: ManagementCall, body: NamedBinding) -> None:
        """Remove a binding. Its key may be an MQTT filter that a `$queue/` subscription bound."""
        namespace, (exchange, destination) = namespace_of(broker, call), ends(call, body)
        if not any(
            namespace.unbind(exchange, destination, body.key, body.arguments, is_filter)
            for is_filter in (False, True)
        ):
            raise HttpError(404, "there is no such binding")

    @api.route("GET", "/consumers")
    async def list_consumers(call: ManagementCall, query: ConsumerListing) -> Page[ConsumerRow]:
        """The clients that read queues, streams and `$share` groups."""
        sources = (
            each for each in namespace_of(broker, call).sources.values() if query.queue in ("", each.name)
        )
        readable = (each for each in sources if each.consumers and call.may("read", "queue", each.name))
        rows = [
            row for source in readable for each in source.consumers if (row := _consumer_row(source, each))
        ]
        _name_clients(rows, listeners)
        return page(rows, query, "queue", "peer", "client", "user")


def _checked(body: Input, kind: type[Declared], **more: str) -> Declared:
    """By the rules of the config file."""
    try:
        return msgspec.convert(msgspec.to_builtins(body) | more, kind)
    except msgspec.ValidationError as error:
        raise HttpError(400, str(error)) from None


def _exchange_row(each: Exchange) -> ExchangeRow:
    flags = (each.durable, each.auto_delete, each.internal)
    name = each.name or DEFAULT_EXCHANGE
    return ExchangeRow(name, each.kind, *flags, each.alternate, _listed_bindings(each), plain(each.arguments))


def _listed_bindings(exchange: Exchange) -> int:
    ends = (binding.destination for binding in exchange.outgoing)
    return sum(
        isinstance(to, Exchange) or (isinstance(to, MessageSource) and not to.options.system) for to in ends
    )


def _binding_row(binding: Binding) -> ExchangeBinding:
    to = binding.destination
    kind: Literal["queue", "exchange"] = "exchange" if isinstance(to, Exchange) else "queue"
    arguments = plain(binding.arguments or {})
    return ExchangeBinding(binding.exchange, to.name, kind, binding.key, arguments, binding.suspended)


def _name_clients(rows: list[ConsumerRow], listeners: Mapping[str, Listener]) -> None:
    by_peer: dict[str, list[ConsumerRow]] = {}
    for row in rows:
        by_peer.setdefault(row.peer, []).append(row)
    for connection in (each for listener in listeners.values() for each in listener.connections):
        for row in by_peer.get(connection.link.peer, ()):
            described = connection.session.describe()
            if str(described["protocol"]).lower().startswith(row.wire):
                row.client, row.user = str(described["client"]), str(described["user"])


def _consumer_row(source: MessageSource, consumer: Consumer) -> ConsumerRow | None:
    if isinstance(consumer, ClientConsumer):
        wire, peer = consumer.client.sender.wire, consumer.client.link.peer
        tag = consumer.tag if isinstance(consumer, AmqpConsumer) else ""
        tag = consumer.name if isinstance(consumer, StompSubscription) else tag
    elif isinstance(consumer, QueueReader) and consumer.own_queue is None:
        wire, peer = "mqtt", consumer.writer.link.peer
        tag = ""
    else:
        return None
    return ConsumerRow(source.name, wire, peer, "", "", tag, consumer.prefetch, consumer.unsettled)
