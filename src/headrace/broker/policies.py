"""Policies override the arguments of a queue or exchange.

The declared arguments are still the ones that are stored, and that a redeclaration is compared with.
"""

import re
from collections.abc import Callable, Iterable
from typing import Final

import msgspec

from headrace.broker.persistence.journal_writer import Records
from headrace.broker.queues.options import NUMBER_ARGUMENTS, UNSET, QueueOptions, age_ms
from headrace.broker.routing.exchange import Exchange
from headrace.broker.topology_config import ALTERNATE, PolicyConfig

_KIND: Final = "policy"
_PROGRAM_BYTES_MAX: Final = 256 << 10
# Policies skip the server's own queues, so that one for `.*` cannot drop a route's or link's dead letters.
_SERVERS_OWN: Final = re.compile(r"headrace\..*\.dead-letter\Z|\$[a-z]+/")


class Policy:
    def __init__(self, config: PolicyConfig, is_stored: bool) -> None:
        """Raises `ValueError` for a pattern that cannot be stored."""
        self.config = config
        self.is_stored = is_stored
        self._search = _linear_search(config.pattern) if is_stored else re.compile(config.pattern).search

    def matches(self, name: str, kind: str) -> bool:
        return (not self.config.apply_to or kind in self.config.apply_to) and bool(self._search(name))


class Policies:
    """The policies of the config file and of the store. If both have one of a name, the file's wins."""

    def __init__(self, configs: Iterable[PolicyConfig]) -> None:
        self._stored: dict[str, dict[str, Policy]] = {}
        self.configure(configs)

    def configure(self, configs: Iterable[PolicyConfig]) -> None:
        self._configured: dict[str, list[Policy]] = {}
        self._in_force: dict[str, list[Policy]] = {}
        for each in configs:
            self._configured.setdefault(each.namespace, []).append(Policy(each, False))

    def restore(self, namespace: str, records: Records) -> None:
        configs = (msgspec.json.decode(each, type=PolicyConfig) for each in records.restored(_KIND).values())
        self._stored[namespace] = {each.name: Policy(each, True) for each in configs}
        self._in_force.pop(namespace, None)

    def stored(self, namespace: str) -> list[str]:
        return list(self._stored.get(namespace, ()))

    def put(self, policy: Policy, records: Records) -> None:
        config = policy.config
        records.put(_KIND, config.name, msgspec.json.encode(config))
        self._stored.setdefault(config.namespace, {})[config.name] = policy
        self._in_force.pop(config.namespace, None)

    def delete(self, namespace: str, name: str, records: Records) -> None:
        records.delete(_KIND, name)
        del self._stored[namespace][name]
        self._in_force.pop(namespace, None)

    def with_one_more(self, policy: Policy) -> "Policies":
        """The policies that its namespace would have if `policy` were stored too."""
        other, namespace = Policies(()), policy.config.namespace
        other._configured = self._configured
        other._stored[namespace] = self._stored.get(namespace, {}) | {policy.config.name: policy}
        return other

    def in_force(self, namespace: str) -> list[Policy]:
        """The namespace's policies, in the order in which they are tried."""
        if namespace not in self._in_force:
            configured = self._configured.get(namespace, [])
            taken = {each.config.name for each in configured}
            stored = self._stored.get(namespace, {})
            both = [*configured, *(stored[name] for name in sorted(stored.keys() - taken))]
            self._in_force[namespace] = sorted(both, key=lambda each: -each.config.priority)
        return self._in_force[namespace]

    def queue_options(self, namespace: str, name: str, options: QueueOptions) -> QueueOptions:
        """Applies the matching policy.

        Of two limits the lower wins; otherwise the queue's own argument does.
        """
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
        policy = self.of_exchange(namespace, exchange)
        given = {} if policy is None else policy.arguments
        exchange.alternate = (given | exchange.arguments).get(ALTERNATE)

    def of_exchange(self, namespace: str, exchange: Exchange) -> PolicyConfig | None:
        return self._find(namespace, exchange.name, "exchange") if exchange.name else None

    def _find(self, namespace: str, name: str, kind: str) -> PolicyConfig | None:
        return next((each.config for each in self.in_force(namespace) if each.matches(name, kind)), None)


def _linear_search(pattern: str) -> Callable[[str], object]:
    """Compiles with RE2, which never backtracks, so no pattern from the API can block the event loop."""
    import re2

    options = re2.Options()
    options.log_errors, options.never_capture, options.max_mem = False, True, _PROGRAM_BYTES_MAX
    try:
        search = re2.compile(pattern.encode(), options).search
    except re2.error as error:
        cause = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error.args[0]
        raise ValueError(f"pattern: {cause}; it is read by RE2, which has no look-around") from None
    return lambda name: search(name.encode(errors="replace"))
