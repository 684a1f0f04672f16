"""`RouteControl` for routes that run in this process."""

from functools import partial
from typing import Any

import msgspec

from headrace.access.principal import Principal
from headrace.api.management.routes import RouteRow, Tried, queue_depths
from headrace.broker.broker import Broker
from headrace.core.settings import ConfigError
from headrace.routes.dead_letters import queue_name
from headrace.routes.dry_runs.trial import TrialMessage, try_messages
from headrace.routes.edgecommons.stats import route_stats
from headrace.routes.lookup.local import fetch
from headrace.routes.lookup.reads import FetchTwin, Selectors
from headrace.routes.plan import RoutePlan
from headrace.routes.processor import Processor
from headrace.wires.http.errors import HttpError


class LocalRoutes:
    def __init__(self, processor: Processor, broker: Broker) -> None:
        self._broker = broker
        self._processor = processor

    @property
    def plans(self) -> dict[str, RoutePlan]:
        return self._processor.plans

    async def stats(self) -> list[RouteRow]:
        return [route_row(route.plan, route_stats(route)) for route in self._processor.routes.values()]

    async def depths(self, namespace: str, queues: list[str]) -> dict[str, int]:
        return queue_depths(self._broker, namespace, queues)

    async def set_paused(self, route: str, paused: bool) -> None:
        (self._processor.pause if paused else self._processor.resume)(route)

    async def flush(self, route: str) -> int:
        return self._processor.flush(route)

    async def attempt(self, plan: RoutePlan, messages: list[TrialMessage], user: Principal) -> Tried:
        return await tried(plan, messages, partial(fetch, self._processor.twin_reads), user)


async def tried(
    plan: RoutePlan, messages: list[TrialMessage], fetch_twin: FetchTwin, user: Principal
) -> Tried:
    async def fetch_if_allowed(namespace: str, entity_id: str, selectors: Selectors) -> list[Any]:
        """The message chooses the twin, which may be of any type."""
        if not user.may("read", namespace, "entityType", "*"):
            raise HttpError(403, f"user {user.name!r} may not read every entity type, as a lookup could")
        return await fetch_twin(namespace, entity_id, selectors)

    try:
        return msgspec.convert(await try_messages(plan, messages, fetch_if_allowed), Tried)
    except ConfigError as error:  # a script's file has changed since the route started
        raise HttpError(409, f"the route cannot be built again: {error}") from None


def route_row(plan: RoutePlan, stats: dict[str, Any]) -> RouteRow:
    described = {
        "namespace": plan.config.namespace,
        "subscribe": plan.context.filters,
        "target": f"{plan.target}:{plan.stream}" if plan.stream else plan.target,
        "deadLetterQueue": queue_name(plan.config.id),
        "dropsWhilePaused": (plan.config.on_pause or plan.config.on_full) == "drop",
    }
    return msgspec.convert(stats | described, RouteRow)
