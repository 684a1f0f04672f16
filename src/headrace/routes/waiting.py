"""The input of routes that cannot run. It waits in their queues, as that of a paused route does."""

import contextlib
from collections.abc import Iterable

from headrace.broker.broker import Broker
from headrace.core.settings import ConfigError
from headrace.routes.config import RouteConfig
from headrace.routes.counters import Counters
from headrace.routes.edgecommons.site import Site
from headrace.routes.intake import Intake
from headrace.routes.plan import unshared


class WaitingRoutes:
    def __init__(self, broker: Broker) -> None:
        self.routes: list[RouteConfig] = []
        self._broker = broker
        self._intakes: dict[str, Intake] = {}  # by namespace and id, as a plan is named

    def has(self, name: str) -> bool:
        return name in self._intakes

    def replace(self, routes: Iterable[RouteConfig], site: Site) -> None:
        """Sets the waiting routes. One that is left out keeps its backlog, until it runs or is removed."""
        for intake in self._intakes.values():
            intake.close(delete=not intake.depth())
        self.routes, self._intakes = list(routes), {}
        for route in self.routes:
            namespace = self._broker.namespace(route.namespace)
            intake = Intake(namespace, route.id, Counters(), _ignore, _ignore)
            intake.configure(
                _filters(route, site), route.accept_from, route.max_queue, route.on_full == "drop"
            )
            self._intakes[f"{route.namespace}/{route.id}"] = intake


def _filters(route: RouteConfig, site: Site) -> list[str]:
    filters = []
    for text in route.subscribe:
        with contextlib.suppress(ConfigError):  # this filter is why the route cannot run; bind the others
            filters.append(unshared(site.expand(text)))
    return filters


def _ignore() -> None:
    pass
