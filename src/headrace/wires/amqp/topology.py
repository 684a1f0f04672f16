"""The methods of classes exchange and queue. Each reads its fields from just after the reserved ticket."""

from collections.abc import Callable
from typing import Final

from headrace.broker.errors import NotFound
from headrace.broker.queues.options import QueueOptions
from headrace.broker.queues.queue import Queue
from headrace.wires.amqp import methods
from headrace.wires.amqp.channel_state import ChannelState
from headrace.wires.amqp.codes import NOT_IMPLEMENTED, AmqpViolation
from headrace.wires.amqp.consumer import count_field
from headrace.wires.amqp.fields import AmqpFields, short_text
from headrace.wires.rights import DIRECT_REPLY


def _declare_exchange(state: ChannelState, fields: AmqpFields) -> None:
    name, kind, bits, arguments = fields.name(), fields.name(), fields.octet(), fields.table()
    passive, durable, auto_delete, internal, no_wait = _flags(bits, 5)
    client = state.client
    if passive:
        client.rights.require_any("exchange", name)
        client.namespace.exchange(name)
    else:
        client.rights.require_declare_exchange(name, arguments.get("alternate-exchange"))
        client.namespace.declare_exchange(name, kind, durable, auto_delete, internal, arguments)
    if not no_wait:
        state.reply(methods.EXCHANGE_DECLARE_OK)


def _delete_exchange(state: ChannelState, fields: AmqpFields) -> None:
    name = fields.name()
    if_unused, no_wait = _flags(fields.octet(), 2)
    state.client.rights.require("configure", "exchange", name)
    if name in state.client.namespace.exchanges:
        state.client.namespace.delete_exchange(name, if_unused)
        state.client.audit("exchange.delete", name)
    if not no_wait:
        state.reply(methods.EXCHANGE_DELETE_OK)


def _bind_exchange(state: ChannelState, fields: AmqpFields) -> None:
    target, origin, key = fields.name(), fields.name(), fields.name()
    no_wait, arguments = fields.octet() & 1, fields.table()
    namespace = state.client.namespace
    destination = namespace.exchange(target)
    state.client.rights.require_binding(origin, destination, key)
    owners = state.client.rights.as_owners()
    namespace.bind(namespace.exchange(origin), destination, key, arguments, owners=owners)
    if not no_wait:
        state.reply(methods.EXCHANGE_BIND_OK)


def _unbind_exchange(state: ChannelState, fields: AmqpFields) -> None:
    target, origin, key = fields.name(), fields.name(), fields.name()
    no_wait, arguments = fields.octet() & 1, fields.table()
    namespace = state.client.namespace
    if target in namespace.exchanges and origin in namespace.exchanges:
        destination = namespace.exchange(target)
        state.client.rights.require_binding(origin, destination, key)
        namespace.unbind(namespace.exchange(origin), destination, key, arguments)
    if not no_wait:
        state.reply(methods.EXCHANGE_UNBIND_OK)


def _declare_queue(state: ChannelState, fields: AmqpFields) -> None:
    name, bits, arguments = fields.name(), fields.octet(), fields.table()
    passive, durable, exclusive, auto_delete, no_wait = _flags(bits, 5)
    client = state.client
    # An RPC server declares this to ask whether its caller still waits.
    if name == DIRECT_REPLY or name.startswith(DIRECT_REPLY + "."):
        if name != DIRECT_REPLY and name[len(DIRECT_REPLY) + 1 :] not in client.namespace.sources:
            raise NotFound(f"nobody consumes '{name}'")
        depth, consumers = 0, 1
    else:
        if passive:
            client.rights.require_any("queue", state.queue_name(name))
            source = client.namespace.source(state.queue_name(name), client)
            if isinstance(source, Queue):
                source.note_use()
        else:
            options = QueueOptions(arguments, durable, auto_delete)
            client.rights.require_declare_queue(name, options, exclusive)
            source = client.namespace.declare(name, options, client, exclusive)
        name = state.last_queue = source.name
        depth, consumers = source.depth(), len(source.consumers)
    if not no_wait:
        state.reply(methods.QUEUE_DECLARE_OK, short_text(name) + count_field(depth) + count_field(consumers))


def _bind_queue(state: ChannelState, fields: AmqpFields) -> None:
    given, origin, key = fields.name(), fields.name(), fields.name()
    no_wait, arguments = fields.octet() & 1, fields.table()
    client = state.client
    source = client.namespace.source(state.queue_name(given), client)
    key = key if given or key else source.name
    client.rights.require_binding(origin, source, key)
    owners = client.rights.as_owners()
    client.namespace.bind(client.namespace.exchange(origin), source, key, arguments, owners=owners)
    if not no_wait:
        state.reply(methods.QUEUE_BIND_OK)


def _unbind_queue(state: ChannelState, fields: AmqpFields) -> None:
    given, origin, key, arguments = fields.name(), fields.name(), fields.name(), fields.table()
    client = state.client
    name = state.queue_name(given)
    if name in client.namespace.sources and origin in client.namespace.exchanges:
        source = client.namespace.source(name, client)
        key = key if given or key else name
        client.rights.require_binding(origin, source, key)
        client.namespace.unbind(client.namespace.exchange(origin), source, key, arguments)
    state.reply(methods.QUEUE_UNBIND_OK)


def _purge_queue(state: ChannelState, fields: AmqpFields) -> None:
    name, no_wait = state.queue_name(fields.name()), fields.octet() & 1
    client = state.client
    client.rights.require_purge(name)
    source = client.namespace.source(name, client)
    if not isinstance(source, Queue):
        raise AmqpViolation(NOT_IMPLEMENTED, f"queue.purge is not supported by stream '{name}'")
    count = source.purge()
    client.audit("queue.purge", name)
    if not no_wait:
        state.reply(methods.QUEUE_PURGE_OK, count_field(count))


def _delete_queue(state: ChannelState, fields: AmqpFields) -> None:
    name = state.queue_name(fields.name())
    if_unused, if_empty, no_wait = _flags(fields.octet(), 3)
    client = state.client
    client.rights.require("configure", "queue", name)
    count = 0
    if name in client.namespace.sources:
        source = client.namespace.source(name, client)
        count = client.namespace.delete(source, if_unused, if_empty)
        if source.owner is None:  # deleting an exclusive queue is not audited
            client.audit("queue.delete", name)
    if not no_wait:
        state.reply(methods.QUEUE_DELETE_OK, count_field(count))


def _flags(bits: int, count: int) -> list[bool]:
    return [bool(bits >> index & 1) for index in range(count)]


HANDLERS: Final[dict[int, Callable[[ChannelState, AmqpFields], None]]] = {
    methods.EXCHANGE_DECLARE: _declare_exchange,
    methods.EXCHANGE_DELETE: _delete_exchange,
    methods.EXCHANGE_BIND: _bind_exchange,
    methods.EXCHANGE_UNBIND: _unbind_exchange,
    methods.QUEUE_DECLARE: _declare_queue,
    methods.QUEUE_BIND: _bind_queue,
    methods.QUEUE_UNBIND: _unbind_queue,
    methods.QUEUE_PURGE: _purge_queue,
    methods.QUEUE_DELETE: _delete_queue,
}
