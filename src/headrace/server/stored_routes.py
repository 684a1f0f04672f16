"""The routes that are kept in the store, and how they join those of the config file."""

import contextlib
import logging
from collections.abc import Awaitable, Callable, Collection, Mapping
from pathlib import Path
from typing import Any, Final, Protocol

import msgspec
from msgspec import structs

from headrace.access.principal import Principal
from headrace.api.management.definitions import DefinitionConflict
from headrace.broker.persistence.versioned_records import Version, VersionedRecords
from headrace.config.explaining import converted
from headrace.config.loading import Loaded
from headrace.config.schema import Config
from headrace.core.gate import Action
from headrace.core.settings import DEFAULT_NAMESPACE, ConfigError, Settings
from headrace.routes.config import RouteConfig
from headrace.routes.permissions.rights import NotPermitted, refuse_server_files, require_rights
from headrace.routes.plan import Destinations, RoutePlan
from headrace.routes.waiting import WaitingRoutes
from headrace.server.parts import Parts

_log = logging.getLogger(__name__)

_RECORD_KIND: Final = "stored-route"

ListStoredRoutes = Callable[[], Awaitable[list[RouteConfig]]]


class RouteRunner(Protocol):
    """The routes of this process, or those of a cluster's partitions."""

    @property
    def plans(self) -> Mapping[str, RoutePlan]: ...

    def prepare(self, settings: Config, folder: Path, destinations: Destinations, keeps: bool) -> Action: ...


class StoredRoutes:
    """A stored route that cannot run has a fault, and its messages wait. An edit that would give it one is
    refused, so that happens only if its author loses a right, or the file changed while the server was down.
    """

    noun = "route"
    name_key = "id"
    bytes_max = 64 << 10
    runner: RouteRunner

    def __init__(self, parts: Parts, destinations: Destinations) -> None:
        self.stored = VersionedRecords(parts.broker.namespace(DEFAULT_NAMESPACE).records, _RECORD_KIND)
        self.destinations = destinations
        self._parts = parts
        versions = self._versions()
        self.running, self._faults = self._running_and_faults(parts.loaded, destinations, versions, {})
        for name, fault in self._faults.items():
            _log.error("the stored route %s does not run: %s", name, fault)
        self.waiting = WaitingRoutes(parts.broker)
        self._queue_for_stopped(parts.loaded, versions)
        self._loaded = parts.loaded  # the config that the routes follow
        parts.on_ready.append(self._follow_authors)

    def settings(self) -> Config:
        """The config file's, with the stored routes after its own."""
        return joined(self._parts.config, self.running.values())

    async def listed(self) -> list[RouteConfig]:
        return list(self.running.values())

    def prepare_reload(self, loaded: Loaded, destinations: Destinations) -> Action:
        versions = self._versions()
        running, faults = self._running_and_faults(loaded, destinations, versions, {})
        for name in self.running.keys() & faults.keys():
            cause = f"the stored route {name} would stop ({faults[name]}); change or delete that route first"
            ids = [route.id for route in loaded.config.routes]
            raise ConfigError(f"routes[{ids.index(name)}].id" if name in ids else "", cause)
        adopt = self._prepared(loaded, destinations, versions, running, faults, keeps=False)

        def apply() -> None:
            adopt()
            self._review_authors()  # the reload has changed the roles since it was prepared

        return apply

    def in_file(self, name: str) -> tuple[str, dict[str, Any]] | None:
        for index, route in enumerate(self._parts.config.routes):
            if route.id == name:
                return route.namespace, as_written(self._parts.loaded, "routes", index, route)
        return None

    def fault(self, name: str) -> str | None:
        return self._faults.get(name)

    def check(self, document: dict[str, Any], user: Principal) -> list[str]:
        return self.plan(document, user).context.warnings

    def plan(self, document: dict[str, Any], user: Principal) -> RoutePlan:
        """Raises `ConfigError`."""
        plan = self._plan(document, self._parts.loaded)
        require_rights(user, plan, self.destinations)
        plan.require_target(self.destinations)
        _require_feeders(plan.config, self.settings().routes)
        return plan

    async def resolve(self, document: dict[str, Any]) -> str:
        return ""

    def prepare(self, version: Version) -> Action:
        versions = self._versions() | {version.name: version}
        if version.is_deletion:
            del versions[version.name]
        unchanged = {name: route for name, route in self.running.items() if name != version.name}
        loaded = self._parts.loaded
        running, faults = self._running_and_faults(loaded, self.destinations, versions, unchanged)
        for name in unchanged.keys() & faults.keys():
            raise DefinitionConflict("", f"the route {name} has it in `acceptFrom`; change that route first")
        if version.name in faults:
            raise ConfigError("", faults[version.name])
        return self._prepared(loaded, self.destinations, versions, running, faults, keeps=True)

    def _follow_authors(self) -> None:
        self._parts.access.on_change.append(self._review_authors)
        self._review_authors()

    def _review_authors(self) -> None:
        """Stops the routes whose authors have lost a right, and starts those whose authors have it again."""
        loaded, versions = self._loaded, self._versions()
        if loaded is not self._parts.loaded:  # a reload is under way, and ends with a review
            return
        known = {}
        for name, route in self.running.items():
            with contextlib.suppress(NotPermitted):
                self._require_author(versions[name], self.runner.plans[name], self.destinations)
                known[name] = route
        running, faults = self._running_and_faults(loaded, self.destinations, versions, known)
        if faults != self._faults:
            for name in faults.keys() - self._faults.keys():
                _log.error("the stored route %s does not run: %s", name, faults[name])
            self._prepared(loaded, self.destinations, versions, running, faults, keeps=True)()

    def _require_author(self, version: Version, plan: RoutePlan, destinations: Destinations) -> None:
        if version.author:
            require_rights(self._parts.access.principal(list(version.author)), plan, destinations)

    def _prepared(
        self,
        loaded: Loaded,
        destinations: Destinations,
        versions: dict[str, Version],
        running: dict[str, RouteConfig],
        faults: dict[str, str],
        *,
        keeps: bool,
    ) -> Callable[[], None]:
        adopt = self.runner.prepare(
            joined(loaded.config, running.values()), loaded.folder, destinations, keeps
        )

        def apply() -> None:
            stopped = self.running.keys() & faults.keys()
            self.running, self._faults, self.destinations = running, faults, destinations
            self._loaded = loaded
            self._queue_for_stopped(loaded, versions)
            adopt()
            if stopped:  # a route that stops may take its empty queue with it
                self._queue_for_stopped(loaded, versions)

        return apply

    def _queue_for_stopped(self, loaded: Loaded, versions: dict[str, Version]) -> None:
        """Keeps queueing for stopped routes, unless a route in the config file has taken the name."""
        routes = []
        for name in sorted(self._faults.keys() - {route.id for route in loaded.config.routes}):
            with contextlib.suppress(ConfigError):
                routes.append(converted(versions[name].document(), RouteConfig))
        self.waiting.replace(routes, loaded.config.site())

    def _versions(self) -> dict[str, Version]:
        return {version.name: version for version in self.stored.all_current()}

    def _plan(self, document: dict[str, Any], loaded: Loaded) -> RoutePlan:
        route = converted(document, RouteConfig)
        refuse_server_files(route)
        return RoutePlan(loaded.config, route, loaded.folder, self._parts.clock)

    def _running_and_faults(
        self,
        loaded: Loaded,
        destinations: Destinations,
        versions: dict[str, Version],
        known: dict[str, RouteConfig],
    ) -> tuple[dict[str, RouteConfig], dict[str, str]]:
        """The stored routes that can run beside the file's, and why the others cannot.
        `known` ones are valid.
        """
        of_file = loaded.config.routes
        for index, route in enumerate(of_file):  # the file must stand alone, as `headrace check` reads it
            for name in set(route.accept_from) - {each.id for each in of_file}:
                raise ConfigError(f"routes[{index}].acceptFrom", f"no route has the id {name!r} in this file")
        running: dict[str, RouteConfig] = {}
        faults = {route.id: "the config file has a route with its id" for route in of_file}
        faults = {name: fault for name, fault in faults.items() if name in versions}
        for name in sorted(versions.keys() - faults.keys()):
            try:
                running[name] = known.get(name) or self._runnable(versions[name], loaded, destinations)
            except ConfigError as error:
                faults[name] = str(error)
        count = -1
        while count != len(running):  # one that is left out may be another's feeder
            count, routes = len(running), [*of_file, *running.values()]
            for route in list(running.values()):
                try:
                    _require_feeders(route, routes)
                except ConfigError as error:
                    faults[route.id] = str(error)
                    del running[route.id]
        return running, faults

    def _runnable(self, version: Version, loaded: Loaded, destinations: Destinations) -> RouteConfig:
        plan = self._plan(version.document(), loaded)
        self._require_author(version, plan, destinations)
        plan.require_target(destinations)
        return plan.config


def as_written(loaded: Loaded, key: str, index: int, settings: Settings) -> dict[str, Any]:
    """The settings as the file has them, with `fromEnv` and `fromFile` in place of their secrets.

    The edgecommons processor's format has neither, so for it the parsed settings are used.
    """
    is_ours = "component" not in loaded.document and key in loaded.document
    return dict(
        msgspec.json.decode(msgspec.json.encode(loaded.document[key][index] if is_ours else settings))
    )


def joined(config: Config, stored: Collection[RouteConfig]) -> Config:
    return structs.replace(config, routes=[*config.routes, *stored]) if stored else config


def _require_feeders(route: RouteConfig, routes: list[RouteConfig]) -> None:
    for name in route.accept_from:
        if not any((each.id, each.namespace) == (name, route.namespace) for each in routes):
            raise ConfigError("acceptFrom", f"no route of its namespace has the id {name!r}")
