"""The broker: its namespaces, and their start and stop."""

import secrets
from collections.abc import Callable, Iterator
from typing import Final

from headrace.broker.config import BrokerConfig
from headrace.broker.deleted_namespaces import DeletedNamespaces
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
_CLEAN_UP_EVERY_MS: Final = 3_600_000


class Broker:
    def __init__(self, gate: Gate, journal: BrokerJournal, config: BrokerConfig) -> None:
        self.runtime = Runtime(gate, journal, config)
        self.namespaces: dict[str, Namespace] = {}
        self.on_new_namespace: list[Callable[[Namespace], None]] = []
        # Each listener removes what its part keeps in a namespace, and yields after each removal.
        self.on_emptying: list[Callable[[Namespace], Iterator[None]]] = []
        self.on_deleted_namespace: list[Callable[[str], object]] = []
        self.namespaces_revision = secrets.token_hex(8)  # changes whenever a namespace is created or deleted
        self._clean_up_timer: Timer | None = None
        self._recover(journal)
        self.recovered = frozenset(self.namespaces)  # those that the store had
        for name in (DEFAULT_NAMESPACE, *config.named_namespaces()):
            self.namespace(name)
        self.being_deleted: set[str] = set()
        self.once_deleted = DeletedNamespaces(self.namespaces[DEFAULT_NAMESPACE].records)

    def namespace(self, name: str) -> Namespace:
        """The namespace of that name, created if it is new.

        A client's lookup must use `namespaces` instead.
        """
        namespace = self.namespaces.get(name)
        if namespace is None:
            records = Records(self.runtime.journal_writer, name)
            delay_log = self.runtime.new_logs()
            records.put(_NAMESPACE_KIND, "", pack(delay_log))
            namespace = self.namespaces[name] = Namespace(self.runtime, name, records, delay_log)
            self.namespaces_revision = secrets.token_hex(8)
            for listener in self.on_new_namespace:
                listener(namespace)
        return namespace

    def emptying(self, name: str) -> Iterator[None]:
        """Empties a namespace one item at a time, so that other work can run between the steps."""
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
        """The caller must close the namespace's connections first."""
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
        self.once_deleted.add(name, self.runtime.clock.now_ms())
        self.namespaces_revision = secrets.token_hex(8)
        for listener in self.on_deleted_namespace:
            listener(name)

    def start(self) -> None:
        """Starts the timers of delays and expiries. Call it once sessions and routes are bound again."""
        self.runtime.running = True
        for namespace in self.namespaces.values():
            namespace.fan_outs.start()
            namespace.publishing.delayed.watch_expiry()
            for source in list(namespace.sources.values()):
                source.configure(source.options)
        self._clean_up_timer = self.runtime.clock.call_later(_CLEAN_UP_EVERY_MS, self._clean_up)

    def stop(self) -> None:
        self.runtime.running = False
        if self._clean_up_timer is not None:
            self._clean_up_timer.cancel()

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
        for leftovers in logs.values():  # pages that transient queues wrote before the restart
            for log in leftovers:
                runtime.journal_writer.remove_pages(log, 0, NEVER)

    def _clean_up(self) -> None:
        for namespace in self.namespaces.values():
            namespace.publishing.producers.forget_idle()
            namespace.retained.forget_expired()
        self._clean_up_timer = self.runtime.clock.call_later(_CLEAN_UP_EVERY_MS, self._clean_up)
