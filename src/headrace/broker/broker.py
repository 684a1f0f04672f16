"""The broker: its namespaces, and their start and stop."""

from collections.abc import Callable
from typing import Final

from headrace.broker.config import BrokerConfig
from headrace.broker.journal import NEVER, Journal
from headrace.broker.ledger import Records
from headrace.broker.namespace import Namespace
from headrace.broker.packing import pack, unpack
from headrace.broker.recovery import LogsBySource, recover
from headrace.broker.runtime import LOGS_PER_SOURCE, Runtime
from headrace.core.clock import Timer
from headrace.core.gate import Gate
from headrace.core.settings import DEFAULT_NAMESPACE

_NAMESPACE_KIND: Final = "namespace"
_TIDY_EVERY_MS: Final = 3_600_000


class Broker:
    def __init__(self, gate: Gate, journal: Journal, config: BrokerConfig) -> None:
        self.runtime = Runtime(gate, journal, config)
        self.namespaces: dict[str, Namespace] = {}
        self.on_new_namespace: list[Callable[[Namespace], None]] = []
        self._tidying: Timer | None = None
        self._recover(journal)
        for name in (DEFAULT_NAMESPACE, *config.namespaces):
            self.namespace(name)

    def namespace(self, name: str) -> Namespace:
        """The namespace of that name, made if it is new. For clients, look in `namespaces` instead."""
        namespace = self.namespaces.get(name)
        if namespace is None:
            records = Records(self.runtime.ledger, name)
            delay_log = self.runtime.new_logs()
            records.put(_NAMESPACE_KIND, "", pack(delay_log))
            namespace = self.namespaces[name] = Namespace(self.runtime, name, records, delay_log)
            for listener in self.on_new_namespace:
                listener(namespace)
        return namespace

    def start(self) -> None:
        """Let delays and expiries fall due. Call it once sessions and routes have their bindings back."""
        self.runtime.running = True
        for namespace in self.namespaces.values():
            namespace.publishing.delayed.watch_expiry()
            for source in list(namespace.sources.values()):
                source.configure(source.options)
        self._tidying = self.runtime.clock.call_later(_TIDY_EVERY_MS, self._tidy)

    def stop(self) -> None:
        self.runtime.running = False
        if self._tidying is not None:
            self._tidying.cancel()

    def _recover(self, journal: Journal) -> None:
        runtime = self.runtime
        stored: dict[str, Records] = {}
        for name, kind, key, value in journal.records():
            if name not in stored:
                stored[name] = Records(runtime.ledger, name)
            stored[name].restore(kind, key, value)
        logs: LogsBySource = {}
        for log, summary in journal.logs().items():
            runtime.reserve_logs(log)
            logs.setdefault(log - log % LOGS_PER_SOURCE, {})[log] = summary
        for name, records in stored.items():
            delay_log = unpack(records.restored(_NAMESPACE_KIND)[""])
            runtime.reserve_logs(delay_log)
            self.namespaces[name] = Namespace(runtime, name, records, delay_log)
            recover(self.namespaces[name], logs)
        for leftovers in logs.values():  # what transient queues had paged out
            for log in leftovers:
                runtime.ledger.remove_pages(log, 0, NEVER)

    def _tidy(self) -> None:
        for namespace in self.namespaces.values():
            namespace.publishing.producers.forget_idle()
            namespace.retained.forget_expired()
        self._tidying = self.runtime.clock.call_later(_TIDY_EVERY_MS, self._tidy)
