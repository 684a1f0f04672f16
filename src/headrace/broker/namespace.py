"""One namespace: its exchanges, queues, streams and bindings. Nothing crosses to another."""

import secrets
from typing import Any, Final

from headrace.broker.errors import AccessRefused, LimitReached, Locked, NotFound, PreconditionFailed
from headrace.broker.message import TOPIC_EXCHANGE, Message
from headrace.broker.persistence.journal_writer import Records
from headrace.broker.persistence.packing import pack
from headrace.broker.persistence.record_parts import RecordParts
from headrace.broker.publishing import Publishing
from headrace.broker.queues.consumer import MessageSource
from headrace.broker.queues.dead_letters import DeadLetters
from headrace.broker.queues.options import RESERVED_PREFIX, QueueOptions
from headrace.broker.queues.queue import Queue
from headrace.broker.routing.binding import Binding, Destination, Owner
from headrace.broker.routing.exchange import BUILT_IN_EXCHANGES, Exchange, new_exchange
from headrace.broker.routing.fan_outs import FanOuts
from headrace.broker.routing.router import Router
from headrace.broker.runtime import Runtime
from headrace.broker.streams.log import Log
from headrace.broker.streams.stored_log import StoredLog
from headrace.broker.streams.stored_stream import StoredStream
from headrace.broker.streams.stream import Stream
from headrace.core.settings import DEFAULT_NAMESPACE

EXCHANGE_KIND: Final = "exchange"
SOURCE_KIND: Final = "source"
BINDING_KIND: Final = "binding"

_BINDING_OWNERS_MAX: Final = 8


class Namespace:
    """A method that raises a `BrokerError` has changed nothing.

    `client` is any object that identifies a connection.
    """

    def __init__(self, runtime: Runtime, name: str, records: Records, delay_log: int) -> None:
        self.name = name
        self.runtime = runtime
        self.records = records
        self.record_parts = RecordParts(records, runtime.row_reader)
        self.exchanges = {each: new_exchange(each, kind, {}) for each, kind in BUILT_IN_EXCHANGES.items()}
        self.default_exchange = self.exchanges[""]
        self.topics = self.exchanges[TOPIC_EXCHANGE]
        self.sources: dict[str, MessageSource] = {}
        self.view_cursors: dict[str, bytes] = {}
        # Each stream's `Stream.holds`, also for streams that are not declared yet.
        self.stream_holds: dict[str, dict[str, int]] = {}
        self.router = Router(self.exchanges, self.sources)
        self.fan_outs = FanOuts(runtime, records, self.sources)
        self.publishing = Publishing(
            runtime, name, records, self.exchanges, self.router, self.fan_outs, delay_log
        )
        self.retained = self.publishing.retained
        self.restoring = False  # True during recovery, when nothing needs to be written back to the store
        self.dead_letters = DeadLetters(runtime, self.publishing.route_dead_letter)
        self._owned: dict[object, dict[MessageSource, None]] = {}
        self.owned_bindings: dict[Binding, None] = {}  # those that have owners
        self._binding_count = 0
        self._where = f"in vhost '{'/' if name == DEFAULT_NAMESPACE else name}'"
        self.apply_policies()

    def apply_policies(self) -> None:
        policies = self.runtime.policies
        for exchange in self.exchanges.values():
            policies.apply_to_exchange(self.name, exchange)
        for source in list(self.sources.values()):
            options = policies.queue_options(self.name, source.name, source.options)
            if options is not source.options and isinstance(source, Queue | StoredStream):
                self.fan_outs.catch_up(source.name)
                source.configure(options)
        self.router.forget()

    def publish(self, exchange: Exchange, message: Message, delay_until_ms: int = 0) -> int:
        return self.publishing.publish(exchange, message, delay_until_ms)

    def exchange(self, name: str) -> Exchange:
        exchange = self.exchanges.get(name)
        if exchange is None:
            raise NotFound(f"no exchange '{name}' {self._where}")
        return exchange

    def declare_exchange(
        self,
        name: str,
        kind: str,
        durable: bool = True,
        auto_delete: bool = False,
        internal: bool = False,
        arguments: dict[str, Any] | None = None,
    ) -> Exchange:
        exchange = new_exchange(name, kind, arguments or {})
        exchange.durable, exchange.auto_delete, exchange.internal = durable, auto_delete, internal
        current = self.exchanges.get(name)
        if not name or (current is None and name.startswith("amq.")):
            raise AccessRefused(f"exchange name '{name}' is reserved: it is empty or starts with 'amq.'")
        if current is not None:
            self.require_alike(exchange, current)
            return current
        self._require_room(len(self.exchanges), self.runtime.config.exchanges_max, "exchanges")
        self.runtime.policies.apply_to_exchange(self.name, exchange)
        self.exchanges[name] = exchange
        self.router.forget()
        if durable:
            self._store(EXCHANGE_KIND, name, [kind, auto_delete, internal, exchange.arguments])
        return exchange

    def delete_exchange(self, name: str, if_unused: bool = False) -> None:
        if name in BUILT_IN_EXCHANGES:
            raise AccessRefused(f"exchange '{name}' {self._where} is built in, and cannot be deleted")
        exchange = self.exchanges.get(name)
        if exchange is None:
            return
        if if_unused and exchange.outgoing:
            raise PreconditionFailed(f"exchange '{name}' {self._where} in use")
        self._remove_bindings([], [exchange])

    def source(self, name: str, client: object = None) -> MessageSource:
        """A queue or stream that a client may use."""
        source = self.sources.get(name)
        if source is None:
            raise NotFound(f"no queue '{name}' {self._where}")
        if source.options.system:
            raise Locked(f"queue '{name}' {self._where} belongs to the server")
        if source.owner is not None and source.owner is not client:
            raise Locked(f"cannot obtain exclusive access to locked queue '{name}' {self._where}")
        self.fan_outs.catch_up(name)
        return source

    def declare(
        self, name: str, options: QueueOptions, client: object = None, exclusive: bool = False
    ) -> MessageSource:
        """Declares a queue or stream for a client. If the name is empty, one is generated."""
        if name in self.sources:
            source = self.source(name, client)
            if exclusive and source.owner is None:
                raise Locked(f"cannot obtain exclusive access to queue '{name}' {self._where}: it is shared")
            difference = source.options.difference(options)
            if difference:
                raise PreconditionFailed(f"inequivalent arg for queue '{name}' {self._where}, {difference}")
            if isinstance(source, Queue):
                source.note_use()
            return source
        reserved = RESERVED_PREFIX.match(name)
        if reserved is not None:
            raise AccessRefused(f"queue name '{name}' contains reserved prefix '{reserved[0]}'")
        if exclusive and options.is_stream:
            raise PreconditionFailed("a stream cannot be exclusive")
        name = name or f"amq.gen-{secrets.token_urlsafe(16)}"
        return self._create(name, options, client if exclusive else None)

    def ensure(self, name: str, options: QueueOptions) -> MessageSource:
        """Declares one for the server itself.

        Reserved names are allowed, and an existing one gets the new options.
        """
        source = self.sources.get(name)
        if source is None:
            return self._create(name, options, None)
        if source.options.is_stream != options.is_stream or source.options.durable != options.durable:
            raise PreconditionFailed(f"'{name}' {self._where} exists, as another kind of queue")
        if source.options.as_row() != options.as_row():
            source.configure(options)
            self._store_source(source)
        return source

    def add_view(self, name: str, log: Log) -> Stream:
        """Offer a log that is kept elsewhere as a read-only stream. Add it again at each start."""
        if name in self.sources:
            raise PreconditionFailed(f"'{name}' {self._where} exists already")
        view = Stream(self.runtime, name, QueueOptions({"x-queue-type": "stream"}), log, self.records)
        view.restore_cursors(self.view_cursors.pop(name, None))
        self.sources[name] = view
        self.router.forget()
        return view

    def add_source(self, name: str, options: QueueOptions, log: int, start: int = 0) -> MessageSource:
        runtime = self.runtime
        options = runtime.policies.queue_options(self.name, name, options)
        source: MessageSource
        if options.is_stream:
            stream = StoredStream(runtime, name, options, StoredLog(runtime, log, start), self.records)
            stream.holds = self.stream_holds.get(name, {})
            source = stream
        else:
            source = Queue(runtime, name, options, log, self.dead_letters.send, self.delete)
        self.sources[name] = source
        self.router.forget()
        return source

    def delete(self, source: MessageSource, if_unused: bool = False, if_empty: bool = False) -> int:
        """Returns how many messages were deleted with it."""
        depth = source.depth()
        if if_unused and source.consumers:
            raise PreconditionFailed(f"queue '{source.name}' {self._where} in use")
        if if_empty and depth:
            raise PreconditionFailed(f"queue '{source.name}' {self._where} not empty")
        if not isinstance(source, Queue | StoredStream):
            raise AccessRefused(f"stream '{source.name}' {self._where} is built in, and cannot be deleted")
        if source.deleted:
            return 0
        del self.sources[source.name]
        self.unbind_all(source)
        if _is_durable(source):
            self.records.delete(SOURCE_KIND, source.name)
        self._owned.get(source.owner, {}).pop(source, None)
        source.delete()
        return depth

    def release(self, client: object) -> None:
        """Deletes the exclusive queues of a connection that has closed."""
        for source in self._owned.pop(client, {}):
            self.delete(source)

    def bind(
        self,
        exchange: Exchange,
        destination: Destination,
        key: str,
        arguments: dict[str, Any] | None = None,
        is_filter: bool = False,
        stored: bool = True,
        owners: tuple[Owner, ...] = (),
    ) -> Binding:
        """Creates a binding, or returns the one that exists. It is durable if both its ends are.

        `owners` are users who are permitted to make it. With none, it is the server's from now on.
        """
        if not exchange.name or destination is self.default_exchange:
            raise AccessRefused("operation not permitted on the default exchange")
        self.router.forget()
        identity = _identity(exchange.name, key, arguments, is_filter)
        binding = destination.bindings.get(identity)
        if binding is None:
            is_counted = not destination.is_observer()
            if is_counted:
                self._require_room(self._binding_count, self.runtime.config.bindings_max, "bindings")
            binding = Binding(exchange.name, destination, key, arguments or None, is_filter)
            exchange.add(binding)
            destination.bindings[identity] = binding
            self._binding_count += int(is_counted)
            binding.durable = stored and exchange.durable and _is_durable(destination)
            self._set_owners(binding, owners)
        else:
            self.router.set_suspended(binding, False)
            joined = _joined(binding.owners, owners) if owners and binding.owners else ()
            if joined != binding.owners:
                self._set_owners(binding, joined)
        return binding

    def unbind(
        self,
        exchange: Exchange,
        destination: Destination,
        key: str,
        arguments: dict[str, Any] | None = None,
        is_filter: bool = False,
    ) -> bool:
        """Returns whether there was such a binding."""
        if not exchange.name:
            raise AccessRefused("operation not permitted on the default exchange")
        binding = destination.bindings.get(_identity(exchange.name, key, arguments, is_filter))
        if binding is not None:
            self._remove_bindings([binding], [])
        return binding is not None

    def unbind_all(self, destination: Destination) -> None:
        self._remove_bindings(list(destination.bindings.values()), [])

    def _create(self, name: str, options: QueueOptions, owner: object) -> MessageSource:
        self._require_room(len(self.sources), self.runtime.config.queues_max, "queues")
        source = self.add_source(name, options, self.runtime.new_logs())
        if owner is not None:
            source.owner = owner
            self._owned.setdefault(owner, {})[source] = None
        self._store_source(source)
        source.configure(source.options)
        return source

    def _set_owners(self, binding: Binding, owners: tuple[Owner, ...]) -> None:
        binding.owners = owners
        if owners:
            self.owned_bindings[binding] = None
        else:
            self.owned_bindings.pop(binding, None)
        if binding.durable:
            self._store(BINDING_KIND, _record_key(binding), [*_binding_row(binding), *owners])

    def _remove_bindings(self, bindings: list[Binding], exchanges: list[Exchange]) -> None:
        """Remove these, and each auto-delete exchange that thereby loses its last binding."""
        self.router.forget()
        while bindings or exchanges:
            if not bindings:
                deleting = exchanges[-1]
                deleting.deleted = True
                bindings = list(dict.fromkeys([*deleting.outgoing, *deleting.bindings.values()]))
                if not bindings:
                    del self.exchanges[exchanges.pop().name]
                    if deleting.durable:
                        self.records.delete(EXCHANGE_KIND, deleting.name)
                continue
            binding = bindings.pop()
            exchange = self.exchanges[binding.exchange]
            exchange.remove(binding)
            self.router.set_suspended(binding, False)
            self.owned_bindings.pop(binding, None)
            identity = _identity(binding.exchange, binding.key, binding.arguments, binding.is_filter)
            del binding.destination.bindings[identity]
            self._binding_count -= int(not binding.destination.is_observer())
            if binding.durable:
                self.records.delete(BINDING_KIND, _record_key(binding))
            if exchange.auto_delete and not exchange.outgoing and not exchange.deleted:
                exchanges.append(exchange)

    def _store_source(self, source: MessageSource) -> None:
        if isinstance(source, Queue) and _is_durable(source):
            self._store(SOURCE_KIND, source.name, [source.backlog.first_log, source.options.as_row()])
        elif isinstance(source, StoredStream):
            self._store(SOURCE_KIND, source.name, [source.stored_log.number, source.options.as_row()])

    def _store(self, kind: str, key: str, row: list[Any]) -> None:
        if not self.restoring:
            self.records.put(kind, key, pack(row))

    def _require_room(self, count: int, limit: int, what: str) -> None:
        if count >= limit and not self.restoring:
            raise LimitReached(f"there are {limit} {what} {self._where} already; see broker.{what}Max")

    def require_alike(self, received: Exchange, current: Exchange) -> None:
        pairs: list[tuple[str, object, object]] = [
            ("type", received.kind, current.kind),
            ("durable", received.durable, current.durable),
            ("auto_delete", received.auto_delete, current.auto_delete),
            ("internal", received.internal, current.internal),
            ("alternate-exchange", received.alternate, current.arguments.get("alternate-exchange")),
        ]
        for setting, new, old in pairs:
            if new != old:
                raise PreconditionFailed(
                    f"inequivalent arg '{setting}' for exchange '{current.name}' {self._where}: "
                    f"received {new!r} but current is {old!r}"
                )


def _is_durable(destination: Destination) -> bool:
    if isinstance(destination, Exchange):
        return destination.durable
    if isinstance(destination, Queue):
        return destination.options.durable and destination.owner is None
    return isinstance(destination, StoredStream)


def _identity(
    exchange: str, key: str, arguments: dict[str, Any] | None, is_filter: bool
) -> tuple[str, str, bytes]:
    detail = pack(sorted(arguments.items())) if arguments else b""
    return exchange, key, b"filter" + detail if is_filter else detail


def _joined(earlier: tuple[Owner, ...], later: tuple[Owner, ...]) -> tuple[Owner, ...]:
    """One for each user. The first owners are never pushed out, and the newest always has a place."""
    by_user = {owner[:2]: owner for owner in earlier + later}
    owners = tuple(by_user.values())
    return owners if len(owners) <= _BINDING_OWNERS_MAX else owners[: _BINDING_OWNERS_MAX - 1] + owners[-1:]


def _binding_row(binding: Binding) -> list[Any]:
    to_exchange = isinstance(binding.destination, Exchange)
    arguments = dict(sorted(binding.arguments.items())) if binding.arguments else None
    return [
        binding.exchange,
        to_exchange,
        binding.destination.name,
        binding.key,
        arguments,
        binding.is_filter,
    ]


def _record_key(binding: Binding) -> str:
    return pack(_binding_row(binding)).hex()
