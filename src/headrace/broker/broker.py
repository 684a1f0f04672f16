"""The broker: its namespaces, and their start and stop."""

import secrets
from collections.abc import Callable, Iterator
from typing import Final

from headrace.broker.config import BrokerConfig
from headrace.broker.message import Message
from headrace.broker.namespace import Namespace
from headrace.broker.persistence.journal import NEVER, BrokerJournal
from headrace.broker.persistence.journal_writer import Records
from headrace.broker.persistence.packing import pack, unpack
from headrace.broker.persistence.recovery import LogsBySource, recover
from headrace.broker.queues.queue import Queue
from headrace.broker.runtime import LOGS_PER_SOURCE, Runtime
from headrace.broker.streams.stored_stream import StoredStream
from headrace.broker.streams.stream import CURSORS_KIND
from headrace.core.clock import Timer
from headrace.core.gate import Gate
from headrace.core.settings import DEFAULT_NAMESPACE

_NAMESPACE_KIND: Final = "namespace"
_TIDY_EVERY_MS: Final = 3_600_000


class Broker:
    def __init__(self, gate: Gate, journal: BrokerJournal, config: BrokerConfig) -> None:
        self.runtime = Runtime(gate, journal, config)
        self.namespaces: dict[str, Namespace] = {}
        self.on_new_namespace: list[Callable[[Namespace], None]] = []
        # Each removes what its part keeps in a namespace, yielding after each thing.
        self.on_emptying: list[Callable[[Namespace], Iterator[None]]] = []
        self.on_deleted_namespace: list[Callable[[str], object]] = []
        self.namespaces_edition = secrets.token_hex(8)  # changes whenever one is made or deleted
        self._tidying: Timer | None = None
        self._recover(journal)
        for name in (DEFAULT_NAMESPACE, *config.named_namespaces()):
            self.namespace(name)

    def namespace(self, name: str) -> Namespace:
        """The namespace of that name, made if it is new. For clients, look in `namespaces` instead."""
        namespace = self.namespaces.get(name)
        if namespace is None:
            records = Records(self.runtime.journal_writer, name)
            delay_log = self.runtime.new_logs()
            records.put(_NAMESPACE_KIND, "", pack(delay_log))
            namespace = self.namespaces[name] = Namespace(self.runtime, name, records, delay_log)
            self.namespaces_edition = secrets.token_hex(8)
            for listener in self.on_new_namespace:
                listener(namespace)
        return namespace

    def emptying(self, name: str) -> Iterator[None]:
        """Removes one thing from a namespace at each step, so that other work can come between."""
        namespace = self.namespaces.get(name)
        if namespace is None:
            return
        for listener in self.on_emptying:
            yield from listener(namespace)
        for source in list(namespace.sources.values()):
            if isinstance(source, Queue | StoredStream):
                namespace.delete(source)
                yield
        for exchange in list(namespace.exchanges):
            if exchange and not exchange.startswith("amq."):
                namespace.delete_exchange(exchange)
                yield
        for topic in namespace.retained.topics():
            namespace.retained.keep(Message(topic, b"", 0))
            yield
        for key in list(namespace.publishing.producers.by_key):
            namespace.publishing.producers.forget(key)
            yield

    def delete_namespace(self, name: str) -> None:
        """Close its connections first."""
        for _ in self.emptying(name):
            pass
        namespace = self.namespaces.pop(name, None)
        if namespace is None:
            return
        for exchange in namespace.exchanges.values():
            namespace.unbind_all(exchange)  # built-in exchanges may be bound to each other
        for view in namespace.sources.values():
            view.delete()
        for view_name in namespace.view_cursors:
            namespace.records.delete(CURSORS_KIND, view_name)
        for policy in self.runtime.policies.stored(name):
            self.runtime.policies.delete(name, policy, namespace.records)
        namespace.publishing.delayed.delete()
        namespace.fan_outs.clear()
        namespace.records.delete(_NAMESPACE_KIND, "")
        namespace.records.close()
        self.namespaces_edition = secrets.token_hex(8)
        for listener in self.on_deleted_namespace:
            listener(name)

    def start(self) -> None:
        """Let delays and expiries fall due. Call it once sessions and routes have their bindings back."""
        self.runtime.running = True
        for namespace in self.namespaces.values():
            namespace.fan_outs.start()
            namespace.publishing.delayed.watch_expiry()
            for source in list(namespace.sources.values()):
                source.configure(source.options)
        self._tidying = self.runtime.clock.call_later(_TIDY_EVERY_MS, self._tidy)

    def stop(self) -> None:
        self.runtime.running = False
        if self._tidying is not None:
            self._tidying.cancel()

    def _recover(self, journal: BrokerJournal) -> None:
        runtime = self.runtime
        stored: dict[str, Records] = {}
        for name, kind, key, value in journal.records():
            if name not in stored:
                stored[name] = Records(runtime.journal_writer, name)
            stored[name].restore(kind, key, value)
        logs: LogsBySource = {}
        for log, summary in journal.logs().items():
            runtime.reserve_logs(log)
            logs.setdefault(log - log % LOGS_PER_SOURCE, {})[log] = summary
        for name, records in stored.items():
            delay_log = unpack(records.restored(_NAMESPACE_KIND)[""])
            runtime.reserve_logs(delay_log)
            runtime.policies.restore(name, records)
            self.namespaces[name] = Namespace(runtime, name, records, delay_log)
            recover(self.namespaces[name], logs)
        for leftovers in logs.values():  # what transient queues had paged out
            for log in leftovers:
                runtime.journal_writer.remove_pages(log, 0, NEVER)

    def _tidy(self) -> None:
        for namespace in self.namespaces.values():
            namespace.publishing.producers.forget_idle()
            namespace.retained.forget_expired()
        self._tidying = self.runtime.clock.call_later(_TIDY_EVERY_MS, self._tidy)
