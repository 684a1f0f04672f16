"""The routes' resources. They reach the routes only through `RouteControl`."""

from typing import Any, Protocol

from msgspec import field, structs

from headrace.access.principal import Principal
from headrace.api.management.framework import Api, Call, View, shown
from headrace.api.management.messages import GivenPayload, checked_topic
from headrace.api.management.paging import Listing, Page, page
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
    """Counts are since the server started. `dropped` is at a full queue."""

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


class RouteDetail(RouteRow):
    config: dict[str, Any]


class Flushed(View):
    flushed: int


class Trial(GivenPayload):
    topic: str


class TrialStep(View):
    place: str
    outcome: str
    detail: str


class Tried(View):
    steps: list[TrialStep]
    outputs: list[dict[str, Any]]


class RouteControl(Protocol):
    """Ids are those of `stats`."""

    async def stats(self) -> list[RouteRow]: ...
    async def set_paused(self, route: str, paused: bool) -> None: ...
    async def flush(self, route: str) -> int: ...
    async def attempt(self, route: str, topic: str, payload: bytes, user: Principal) -> Tried: ...

    async def config(self, route: str) -> dict[str, Any]:
        """Without its secrets."""


def add_routes(api: Api, control: RouteControl) -> None:
    async def rows(call: Call) -> list[RouteRow]:
        return [row for row in await control.stats() if row.namespace == call.namespace]

    async def named(call: Call, route: str) -> RouteRow:
        found = {row.id: row for row in await rows(call)}
        if route not in found:
            known = ", ".join(list(found)[:20]) or "none"
            raise HttpError(404, f"there is no route {shown(route)}; there are: {known}")
        return found[route]

    async def set_paused(call: Call, route: str, paused: bool) -> RouteRow:
        await named(call, route)
        await control.set_paused(route, paused)
        return await named(call, route)

    @api.route("GET", "/routes")
    async def list_routes(call: Call, query: Listing) -> Page[RouteRow]:
        """The routes, with the counts of each stage."""
        return page(await rows(call), query, "id")

    @api.route("GET", "/routes/{route}")
    async def get_route(call: Call, route: str) -> RouteDetail:
        """One route, with its settings."""
        return RouteDetail(**structs.asdict(await named(call, route)), config=await control.config(route))

    @api.route("POST", "/routes/{route}/pause", needs="write")
    async def pause_route(call: Call, route: str) -> RouteRow:
        """Pause a route. It stays paused through a restart."""
        return await set_paused(call, route, True)

    @api.route("POST", "/routes/{route}/resume", needs="write")
    async def resume_route(call: Call, route: str) -> RouteRow:
        """Resume a route."""
        return await set_paused(call, route, False)

    @api.route("POST", "/routes/{route}/flush", needs="write")
    async def flush_route(call: Call, route: str) -> Flushed:
        """Close a route's time windows now."""
        await named(call, route)
        return Flushed(await control.flush(route))

    @api.route("POST", "/routes/{route}/try", needs="write")
    async def try_route(call: Call, route: str, body: Trial) -> Tried:
        """Run one message through a fresh copy of a route. Nothing is sent or written."""
        await named(call, route)
        return await control.attempt(route, checked_topic(body.topic), body.data(), call.principal)
