"""Which topics that routes take are also wanted by a subscriber, a queue or a bridge."""

from collections import Counter
from collections.abc import Callable
from functools import partial

from headrace.access.patterns import filter_touches
from headrace.broker.broker import Broker
from headrace.broker.routing.binding import Binding
from headrace.cluster.routes.partition_input import PartitionedIntake
from headrace.wires.rights import covering_filter

Filter = tuple[str, str]  # a namespace, and a topic filter


class Interest:
    """A topic that no route takes goes to the broker anyway, so only filters that touch a route's count."""

    def __init__(self, broker: Broker, on_added: Callable[[], None]) -> None:
        self._broker = broker
        self._on_added = on_added
        self._route_filters: dict[str, list[str]] = {}
        self._counts: Counter[Filter] = Counter()
        self._changed: dict[Filter, None] = {}
        self._told: set[Filter] = set()

    def follow_routes(self, filters: list[Filter]) -> None:
        route_filters: dict[str, list[str]] = {}
        for namespace, text in filters:
            route_filters.setdefault(namespace, []).append(text)
        if route_filters == self._route_filters:
            return
        self._route_filters = route_filters
        self._changed |= dict.fromkeys(self._counts)
        self._counts.clear()
        for name in route_filters:
            topics = self._broker.namespace(name).topics
            topics.on_binding = partial(self._count, name)
            for binding in topics.outgoing:
                self._count(name, binding, 1)

    def all(self) -> list[Filter]:
        """As of the last `take_changes`."""
        return list(self._told)

    def take_changes(self) -> tuple[list[Filter], list[Filter]]:
        """The filters that are new since the last call, and those that are gone."""
        changed, self._changed = self._changed, {}
        added = [each for each in changed if each in self._counts and each not in self._told]
        removed = [each for each in changed if each not in self._counts and each in self._told]
        self._told.update(added)
        self._told.difference_update(removed)
        return added, removed

    def _count(self, namespace: str, binding: Binding, change: int) -> None:
        if isinstance(binding.destination, PartitionedIntake):
            return
        text = binding.key if binding.is_filter else covering_filter(binding.key)
        if not any(filter_touches(each, text) for each in self._route_filters.get(namespace, ())):
            return
        key = (namespace, text)
        self._changed[key] = None
        self._counts[key] += change
        if not self._counts[key]:
            del self._counts[key]
        elif key not in self._told:
            self._on_added()
