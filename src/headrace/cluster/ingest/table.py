"""A front's copy of the routing table: which routes take a topic, and whether anything else wants it."""

import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Final

import msgspec

from headrace.broker.message import Message
from headrace.broker.routing.binding import Binding, Destination
from headrace.broker.routing.topic_tree import TopicTree
from headrace.core.clock import ManualClock
from headrace.core.settings import ConfigError
from headrace.routes.config import ProcessorConfig
from headrace.routes.partitioning import Partitioner
from headrace.routes.plan import Destinations, RoutePlan, plan_routes

_log: Final = logging.getLogger(__name__)

_REMEMBERED_MAX: Final = 100_000
_REMEMBERED_TOPIC_CHARS_MAX: Final = 256
_OTHERS: Final = Destination("others")


class RouteSettings(msgspec.Struct, array_like=True):
    settings: bytes  # a `ProcessorConfig`, as JSON
    streams: list[list[str]]  # each with its namespace, its name, and the broker's stream behind it
    keeps: bool  # whether routes that are unchanged keep their plans
    pinned: list[str] = []  # the routes that stay whole in partition 0

    def decoded(self) -> tuple[ProcessorConfig, Destinations]:
        destinations = Destinations({(space, name): stream for space, name, stream in self.streams}, True)
        return msgspec.json.decode(self.settings, type=ProcessorConfig), destinations


class TableRoute(Destination):
    def __init__(self, name: str, partition_of: Callable[[Message], int]) -> None:
        super().__init__(name)
        self.partition_of = partition_of


class TopicReceivers:
    def __init__(self, routes: list[TableRoute], has_others: bool) -> None:
        self.routes = routes
        self.has_others = has_others


NO_ROUTES: Final = TopicReceivers([], True)
_ANY_ROUTE: Final = TableRoute("", lambda _: 0)


class RoutingTable:
    def __init__(self, folder: Path) -> None:
        """`folder` is that of this node's config file, where its scripts are."""
        self.lease_ends_s = 0.0
        self.is_open = False
        self._folder = folder
        self._plans: dict[str, RoutePlan] = {}
        self._trees: dict[str, TopicTree] = {}
        self._filters: dict[tuple[str, str], Binding] = {}
        self._known: dict[str, dict[str, TopicReceivers]] = {}  # by namespace and topic
        self._kinds: dict[tuple[Destination, ...], TopicReceivers] = {}

    def is_valid(self) -> bool:
        return self.is_open and time.monotonic() < self.lease_ends_s

    def open(self, routes: RouteSettings, partitions: int) -> None:
        settings, destinations = routes.decoded()
        try:
            kept = self._plans if routes.keeps else None
            plans = plan_routes(settings, self._folder, ManualClock(), destinations, kept)
        except ConfigError as error:
            _log.warning(
                "this node cannot read the routes, so it passes all publishes to the broker: %s", error
            )
            plans = []
        self._plans = {plan.config.id: plan for plan in plans}
        self._trees, self._filters, self._known, self._kinds = {}, {}, {}, {}
        for plan in plans:
            route = TableRoute(plan.name, Partitioner(plan, partitions, plan.name in routes.pinned).of)
            for text in plan.filters:
                self._bind(plan.config.namespace, route, text)
        self.is_open = True

    def close(self, route_filters: list[list[str]]) -> None:
        """Until it is opened again, publishes that match the routes' filters have to wait."""
        self._trees, self._filters, self._known, self._kinds = {}, {}, {}, {}
        for namespace, text in route_filters:
            self._bind(namespace, _ANY_ROUTE, text)
        self.is_open = False

    def change_filters(self, added: list[list[str]], removed: list[list[str]]) -> None:
        for namespace, text in added:
            self._filters[namespace, text] = self._bind(namespace, _OTHERS, text)
        for namespace, text in removed:
            self._trees[namespace].remove(self._filters.pop((namespace, text)))
        self._known = {}

    def receivers(self, namespace: str, topic: str) -> TopicReceivers:
        known = self._known.get(namespace)
        if known is None or len(known) >= _REMEMBERED_MAX:
            known = self._known[namespace] = {}
        receivers = known.get(topic)
        if receivers is None:
            receivers = self._match(namespace, topic)
            if len(topic) <= _REMEMBERED_TOPIC_CHARS_MAX:
                known[topic] = receivers
        return receivers

    def _match(self, namespace: str, topic: str) -> TopicReceivers:
        tree = self._trees.get(namespace)
        matched = () if tree is None else tuple({binding.destination: None for binding in tree.match(topic)})
        receivers = self._kinds.get(matched)
        if receivers is None:
            routes = [each for each in matched if isinstance(each, TableRoute)]
            receivers = TopicReceivers(routes, len(routes) < len(matched)) if routes else NO_ROUTES
            if len(self._kinds) < _REMEMBERED_MAX:
                self._kinds[matched] = receivers
        return receivers

    def _bind(self, namespace: str, destination: Destination, text: str) -> Binding:
        binding = Binding("", destination, text, None, True)
        if namespace not in self._trees:
            self._trees[namespace] = TopicTree()
        self._trees[namespace].add(binding)
        return binding
