"""The routes' resources. They reach the routes only through `RouteControl`."""

from collections.abc import Callable, Mapping
from typing import Any, Final, Protocol

import msgspec
from msgspec import field, structs

from headrace.access.principal import Principal
from headrace.api.management.definitions import Definitions, Owner, without_blanks
from headrace.api.management.framework import ManagementApi, ManagementCall, View, shown
from headrace.api.management.messages import GivenPayload, checked_topic
from headrace.api.management.paging import Listing, Page, page
from headrace.broker.broker import Broker
from headrace.broker.persistence.versioned_records import Version
from headrace.routes import intake
from headrace.routes.dead_letters import queue_name
from headrace.routes.dry_runs.trial import TrialMessage
from headrace.routes.edgecommons.redaction import redacted
from headrace.routes.plan import RoutePlan
from headrace.wires.http.errors import HttpError


class StageRow(View):
    """`dropped` counts by reason. `keys` are those for which it holds state."""

    stage: str
    received: int = field(name="in")
    out: int
    failed: int
    dropped: dict[str, int]
    keys: int
    evicted: int


class RouteRow(View):
    """Counts are since the server started. `dropped` is at a full queue.

    `deadLettersWaiting` are in its dead-letter queue now. `fault` is why a stored route does not run.
    """

    id: str
    namespace: str
    subscribe: list[str]
    target: str
    paused: bool
    held: bool
    queue_depth: int
    received: int = field(name="in")
    out: int
    twin_writes: int
    stream_appends: int
    dropped: int
    skipped: int
    echoes: int
    publish_failures: int
    dead_letters: int
    dead_letter_queue: str
    stages: list[StageRow]
    drops_while_paused: bool = False
    dead_letters_waiting: int = 0
    owner: Owner = "file"
    version: int | None = None
    fault: str | None = None


_DERIVED_ORDERS: Final[dict[str, Callable[[RouteRow], Any]]] = {
    "state": lambda row: (row.fault is not None, row.paused, row.held),
    "outputs": lambda row: row.out + row.twin_writes + row.stream_appends,
    "drops": lambda row: row.dropped + row.skipped + sum(sum(each.dropped.values()) for each in row.stages),
}


class RouteDetail(RouteRow, kw_only=True):
    config: dict[str, Any]


class Flushed(View):
    flushed: int


class Trial(GivenPayload):
    topic: str


class TrialStep(View):
    place: str
    outcome: str
    detail: str


class TriedStage(View):
    """`outputs` are the first of the messages that left it, each with its `topic` and `payload`."""

    stage: str
    received: int = field(name="in")
    out: int
    failed: int
    dropped: dict[str, int]
    outputs: list[dict[str, Any]]


class Tried(View):
    """`outputs` are the first of `outputCount`. `notes` say how the trial differs from the running route."""

    steps: list[TrialStep]
    stages: list[TriedStage]
    outputs: list[dict[str, Any]]
    output_count: int
    alarms: list[dict[str, Any]]
    notes: list[str]


class RouteControl(Protocol):
    """Ids are those of `stats`."""

    @property
    def plans(self) -> Mapping[str, RoutePlan]: ...

    async def stats(self) -> list[RouteRow]: ...
    async def depths(self, namespace: str, queues: list[str]) -> dict[str, int]: ...
    async def set_paused(self, route: str, paused: bool) -> None: ...
    async def flush(self, route: str) -> int: ...
    async def attempt(self, plan: RoutePlan, messages: list[TrialMessage], user: Principal) -> Tried: ...


def queue_depths(broker: Broker, namespace: str, queues: list[str]) -> dict[str, int]:
    """Of those that exist."""
    sources = broker.namespaces[namespace].sources if namespace in broker.namespaces else {}
    return {name: sources[name].depth() for name in queues if name in sources}


def add_routes(api: ManagementApi, control: RouteControl, definitions: Definitions, broker: Broker) -> None:
    async def rows(call: ManagementCall) -> list[RouteRow]:
        found = [row for row in await control.stats() if row.namespace == call.namespace]
        for row in found:
            row.version = definitions.running_version(row.namespace, row.id)
            row.owner = "file" if row.version is None else "store"
        found += [_stopped_row(*each) for each in definitions.faulty(call.namespace)]
        backlogs = {
            row.id: intake.queue_name(row.id) for row in found if row.fault and row.id not in control.plans
        }
        queues = [*(row.dead_letter_queue for row in found), *backlogs.values()]
        depths = await control.depths(call.namespace, queues) if queues else {}
        for row in found:
            row.dead_letters_waiting = depths.get(row.dead_letter_queue, 0)
            if row.id in backlogs:
                row.queue_depth = depths.get(backlogs[row.id], 0)
        return found

    async def named(call: ManagementCall, route: str) -> RouteRow:
        # If two have the id, the config file's wins.
        found = {row.id: row for row in reversed(await rows(call))}
        if route not in found:
            known = ", ".join(list(reversed(found))[:20]) or "none"
            raise HttpError(404, f"there is no route {shown(route)}; there are: {known}")
        return found[route]

    async def running(call: ManagementCall, route: str) -> RoutePlan:
        fault = (await named(call, route)).fault
        if fault is not None or route not in control.plans:
            raise HttpError(409, f"the route {shown(route)} does not run: {fault or 'it was just deleted'}")
        return control.plans[route]

    async def set_paused(call: ManagementCall, route: str, paused: bool) -> RouteRow:
        await running(call, route)
        await control.set_paused(route, paused)
        return await named(call, route)

    @api.route("GET", "/routes")
    async def list_routes(call: ManagementCall, query: Listing) -> Page[RouteRow]:
        """The routes, with the counts of each stage. They also sort by `state`, `outputs` and `drops`."""
        return page(await rows(call), query, "id", derived=_DERIVED_ORDERS)

    @api.route("GET", "/routes/{route}")
    async def get_route(call: ManagementCall, route: str) -> RouteDetail:
        """One route, with its settings."""
        row, plan = await named(call, route), control.plans.get(route)
        if row.fault is None and plan is not None:
            config = redacted(without_blanks(msgspec.to_builtins(plan.config)))
        else:
            config = (await definitions.definition(call, route)).config
        return RouteDetail(**structs.asdict(row), config=config)

    @api.route("POST", "/routes/{route}/pause", needs="write")
    async def pause_route(call: ManagementCall, route: str) -> RouteRow:
        """Pause a route. It stays paused through a restart."""
        return await set_paused(call, route, True)

    @api.route("POST", "/routes/{route}/resume", needs="write")
    async def resume_route(call: ManagementCall, route: str) -> RouteRow:
        """Resume a route."""
        return await set_paused(call, route, False)

    @api.route("POST", "/routes/{route}/flush", needs="write")
    async def flush_route(call: ManagementCall, route: str) -> Flushed:
        """Close a route's time windows now."""
        await running(call, route)
        return Flushed(await control.flush(route))

    @api.route("POST", "/routes/{route}/try", needs="write")
    async def try_route(call: ManagementCall, route: str, body: Trial) -> Tried:
        """Run one message through a fresh copy of a route. Nothing is sent or written."""
        message = TrialMessage(checked_topic(body.topic), body.data(), broker.runtime.clock.now_ms())
        return await control.attempt(await running(call, route), [message], call.principal)


def _stopped_row(version: Version, fault: str) -> RouteRow:
    document = version.document()
    counts = {each.name: each.type() for each in structs.fields(RouteRow) if each.type in (int, bool)}
    return RouteRow(
        id=version.name,
        namespace=version.namespace,
        subscribe=document["subscribe"],
        target=document.get("target") or "",
        dead_letter_queue=queue_name(version.name),
        stages=[],
        owner="store",
        version=version.number,
        fault=fault,
        **counts,
    )
