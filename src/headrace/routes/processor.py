"""All the routes of a server: starts them, controls them, applies a new config, and stops them."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from headrace.broker.broker import Broker
from headrace.core.settings import DEFAULT_NAMESPACE, ConfigError
from headrace.routes.config import Destination, ProcessorConfig
from headrace.routes.counters import Counters
from headrace.routes.edgecommons.announcements import Announcer
from headrace.routes.edgecommons.command_inbox import CommandInbox
from headrace.routes.edgecommons.commands import CommandVerbs, Reloaded
from headrace.routes.edgecommons.redaction import redacted
from headrace.routes.edgecommons.stats import carry_counts, route_stats
from headrace.routes.formats.decoding import VIA_PREFIX
from headrace.routes.lookup.reads import NoTwins, TwinReads
from headrace.routes.outlets import Outlets
from headrace.routes.persistence import definitions
from headrace.routes.persistence.storage import RouteStorage
from headrace.routes.plan import Destinations, RoutePlan, feeding_order, plan_routes
from headrace.routes.route import Route
from headrace.routes.targets.addressing import LOCAL, NONE, STREAM, TWIN, TargetAddressing
from headrace.routes.targets.delivery import NoTarget, RouteTarget, StreamTarget, TopicTarget, server_message
from headrace.routes.targets.twin import TwinTarget, TwinWrites
from headrace.twins.alarms.life_cycle import Transition

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RouteDependencies:
    """What the routes use of the rest of the server."""

    broker: Broker
    storage: RouteStorage
    twins: TwinWrites
    outlets: Outlets
    follow_alarm: Callable[[Transition], None]
    config_document: Callable[[], Any]  # as its author wrote it
    reload_config: Callable[[Reloaded], None]  # reads the file again, for `Processor.prepare`
    twin_reads: TwinReads = field(default_factory=NoTwins)
    # Whether a stored route still exists, but cannot run now.
    is_waiting: Callable[[str], bool] = lambda name: False


class Processor:
    def __init__(
        self,
        settings: ProcessorConfig,
        folder: Path,
        destinations: Destinations,
        dependencies: RouteDependencies,
    ) -> None:
        """Starts the routes, from where they last stopped. Raises `ConfigError`."""
        self.routes: dict[str, Route] = {}  # by id, in the order of the config
        self.site = settings.site()
        self.twin_reads = dependencies.twin_reads
        self._settings = settings
        self._destinations = destinations
        self._dependencies = dependencies
        self._clock = dependencies.broker.runtime.clock
        self._running: dict[str, Route] = {}  # by stored name, with those that are being retired
        self._removed_counters = Counters()
        self._bus = dependencies.broker.namespace(DEFAULT_NAMESPACE)
        self._announcer = Announcer(
            settings.processor, self.site, self._clock, self._announce, self.totals, self.shown_config
        )
        self._inbox = CommandInbox(
            self._bus, CommandVerbs(self), self._announcer, lambda route: route in self.routes
        )
        plans = plan_routes(settings, folder, self._clock, destinations, None, self.twin_reads)
        self._unrestored = dict(dependencies.storage.definitions())
        self._adopt(settings, destinations, plans)

    @property
    def plans(self) -> dict[str, RoutePlan]:
        return {route_id: route.plan for route_id, route in self.routes.items()}

    def prepare(
        self, settings: ProcessorConfig, folder: Path, destinations: Destinations, keeps: bool = False
    ) -> Callable[[], None]:
        """Check a new config, and return the step that adds, changes and removes routes to match it.

        With `keeps`, only `routes` differs from the last config, and those that are the same are not touched.
        """
        kept = self.plans if keeps else None
        plans = plan_routes(settings, folder, self._clock, destinations, kept, self.twin_reads)
        return lambda: self._adopt(settings, destinations, plans)

    def stop(self) -> None:
        self._inbox.listen(None)
        if self._settings.flush_on_stop:
            for route_id in feeding_order(self._settings.routes):
                self._flush_if_caught_up(self.routes[route_id])
        for route in list(self._running.values()):
            route.stop(False)
        self._announcer.stop()

    def status(self) -> dict[str, Any]:
        return self._announcer.status()

    def shown_config(self) -> Any:
        return redacted(self._dependencies.config_document())

    def reload_config(self, done: Reloaded) -> None:
        self._dependencies.reload_config(done)

    def stats(self, route: str | None = None) -> list[dict[str, Any]]:
        return [route_stats(each) for each in self._chosen(route)]

    def totals(self) -> Counters:
        totals = Counters()
        for counters in [self._removed_counters, *(route.counters for route in self._running.values())]:
            totals.add(counters)
        return totals

    def flush(self, route: str | None = None) -> int:
        chosen = {each.plan.config.id: each for each in self._chosen(route)}
        return sum(chosen[each].flush() for each in feeding_order(self._settings.routes) if each in chosen)

    def flush_then(self, route: str | None, done: Callable[[int], None]) -> None:
        done(self.flush(route))

    def pause(self, route: str | None = None) -> list[str]:
        return self._set_paused(route, True)

    def resume(self, route: str | None = None) -> list[str]:
        return self._set_paused(route, False)

    def _chosen(self, route_id: str | None) -> list[Route]:
        return [route for each, route in self.routes.items() if route_id in (None, each)]

    def _set_paused(self, route_id: str | None, paused: bool) -> list[str]:
        for route in self._chosen(route_id):
            route.set_paused(paused)
            self._define(route)
        return [route.plan.config.id for route in self._chosen(route_id)]

    def _flush_if_caught_up(self, route: Route) -> None:
        """With a backlog the windows stay open, since a flush would send each of them in two parts."""
        route.catch_up()
        if not route.depth():
            route.flush()

    def _restore(self, plans: list[RoutePlan]) -> None:
        """Bring back each stored route as it was, so that the new config is applied as on a reload."""
        planned = {plan.name: plan for plan in plans}
        for name in [each for each in self._unrestored if not self._dependencies.is_waiting(each)]:
            definition = self._unrestored.pop(name)
            plan = planned.get(name)
            if plan is None or not definitions.is_unchanged(definition, plan):
                try:
                    plan = definitions.stored_plan(definition, self._clock, self.twin_reads)
                except ConfigError as error:
                    fate = "its backlog stays" if plan is None else "its changed stages start afresh"
                    _log.warning("route %s cannot run as it was last defined (%s), so %s", name, error, fate)
            if plan is not None:
                route = self._start(plan)
                route.set_paused(definitions.was_paused(definition))
                if route.paused and name in planned:
                    _log.warning("route %s is paused, until it is sent `resume`", plan.config.id)

    def _adopt(self, settings: ProcessorConfig, destinations: Destinations, plans: list[RoutePlan]) -> None:
        self._restore(plans)
        self._settings, self._destinations, self.site = settings, destinations, settings.site()
        leaving, kept = dict(self._running), self.plans
        self.routes = {}
        for plan in plans:
            route = leaving.pop(plan.name, None) or self._start_new(plan)
            if route.plan is not plan:
                earlier = route.plan
                route.replace(plan, self._target(plan, route.counters))
                carry_counts(earlier, plan)
            self.routes[plan.config.id] = route
            if kept.get(plan.config.id) is not plan:
                self._define(route)
                for warning in plan.context.warnings:
                    _log.warning("route %s: %s", plan.config.id, warning)
        for route in leaving.values():
            if self._dependencies.is_waiting(route.plan.name):
                self._suspend(route)
            else:
                self._retire(route)
        self._inbox.listen(self.site if settings.processor.commands else None)
        self._announcer.start(settings.processor, self.site)

    def _start_new(self, plan: RoutePlan) -> Route:
        others = [each.plan for each in self._running.values()]
        route = self._start(plan)
        # A route that writes twins has priority.
        for other in sorted(others, key=lambda each: each.target != TWIN):
            if other.config.namespace == plan.config.namespace:
                plan.context.controllers.learn_from(other.context.controllers)
        return route

    def _start(self, plan: RoutePlan) -> Route:
        counters, dependencies = Counters(), self._dependencies
        namespace = dependencies.broker.namespace(plan.config.namespace)
        route = Route(
            plan,
            self._target(plan, counters),
            counters,
            namespace,
            dependencies.storage,
            dependencies.outlets,
            self._announcer.warn,
            dependencies.follow_alarm,
        )
        self._running[plan.name] = route
        return route

    def _suspend(self, route: Route) -> None:
        """Its backlog and state stay in the store, from which it is restored once it may run again."""
        route.stop(False)
        del self._running[route.plan.name]
        self._removed_counters.add(route.counters)
        self._unrestored[route.plan.name] = definitions.definition_of(route.plan, route.paused)

    def _retire(self, route: Route) -> None:
        def remove() -> None:
            route.stop(True)
            del self._running[route.plan.name]
            self._removed_counters.add(route.counters)
            self._dependencies.storage.define(route.plan.name, None)

        route.retire(remove)

    def _define(self, route: Route) -> None:
        self._dependencies.storage.define(
            route.plan.name, definitions.definition_of(route.plan, route.paused)
        )

    def _target(self, plan: RoutePlan, counters: Counters) -> RouteTarget:
        output, warn, outlets = plan.output, self._announcer.warn, self._dependencies.outlets
        namespace = self._dependencies.broker.namespace(plan.config.namespace)
        if not isinstance(output, TargetAddressing):
            return TwinTarget(plan.output_context, output, self._dependencies.twins, counters)
        if plan.target == NONE:
            return NoTarget()
        if plan.target == STREAM:
            source = self._destinations.streams.get((namespace.name, plan.stream), plan.stream)
            append = partial(outlets.append, namespace, source)
            return StreamTarget(plan.context, output, plan.stream, append, counters, warn)
        publish = partial(outlets.publish, namespace) if plan.target == LOCAL else outlets.northbound
        sent = plan.config.publish
        return TopicTarget(plan.context, output, sent.qos_level, sent.retain, publish, counters, warn)

    def _announce(self, destination: Destination, topic: str, payload: bytes) -> None:
        message = server_message(topic, payload, self._clock.now_ms(), 1, VIA_PREFIX)
        if destination == LOCAL:
            self._dependencies.outlets.publish(self._bus, message)
        else:
            self._dependencies.outlets.northbound(message)
