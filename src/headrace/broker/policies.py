"""Policies change how a queue or exchange behaves. What was declared is what is stored and compared."""

import re
from collections.abc import Iterable
from typing import Final

from headrace.broker.exchange import Exchange
from headrace.broker.options import NUMBER_ARGUMENTS, UNSET, QueueOptions, age_ms
from headrace.broker.topology_config import ALTERNATE, PolicyConfig

# A policy for `.*` must not cut the dead letters of a route or a link short.
_SERVERS_OWN: Final = re.compile(r"headrace\..*\.dead-letter\Z|\$[a-z]+/")


class Policies:
    def __init__(self, configs: Iterable[PolicyConfig]) -> None:
        self._by_namespace: dict[str, list[tuple[re.Pattern[str], PolicyConfig]]] = {}
        for each in sorted(configs, key=lambda each: -each.priority):
            self._by_namespace.setdefault(each.namespace, []).append((re.compile(each.pattern), each))

    def queue_options(self, namespace: str, name: str, options: QueueOptions) -> QueueOptions:
        """Of two limits the lower holds. Otherwise the queue's own argument does."""
        declared = options.arguments
        policy = self._find(namespace, name, declared.get("x-queue-type") or "classic")
        if options.system or (policy is None and not options.policy) or _SERVERS_OWN.match(name):
            return options
        given = {} if policy is None else policy.arguments
        merged = given | {key: value for key, value in declared.items() if value is not None}
        for key in given.keys() & declared.keys():
            if key in NUMBER_ARGUMENTS:
                merged[key] = min({given[key], declared[key]} - {UNSET}, default=UNSET)
            elif key == "x-max-age" and given[key] and declared[key]:
                merged[key] = min(given[key], declared[key], key=lambda text: age_ms("x-max-age", text))
        applied = QueueOptions(merged, options.durable, options.auto_delete)
        applied.arguments = declared
        applied.store_all, applied.drop_consumed = options.store_all, options.drop_consumed
        applied.policy = "" if policy is None else policy.name
        return applied

    def apply_to_exchange(self, namespace: str, exchange: Exchange) -> None:
        policy = self._find(namespace, exchange.name, "exchange") if exchange.name else None
        given = {} if policy is None else policy.arguments
        exchange.alternate = (given | exchange.arguments).get(ALTERNATE)

    def _find(self, namespace: str, name: str, kind: str) -> PolicyConfig | None:
        for pattern, policy in self._by_namespace.get(namespace, ()):
            if (not policy.apply_to or kind in policy.apply_to) and pattern.search(name):
                return policy
        return None
