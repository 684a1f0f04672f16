"""The server as a whole: its nodes and its config."""

from collections.abc import Awaitable, Callable
from typing import Any, Literal

from headrace.api.management.framework import ManagementApi, ManagementCall, Time, View
from headrace.api.management.loop_turns import LongestTurn
from headrace.api.management.paging import Listing, Page, page
from headrace.routes.edgecommons.redaction import redacted


class RefusedReload(View):
    """The latest reload was refused, so the config in force is not the file's."""

    time: Time
    cause: str


class Node(View):
    """In a cluster, `runs` are the units whose lease it has, and `trouble` is why it is unready."""

    name: str
    version: str
    state: Literal["up", "unready", "down"]
    roles: list[str]
    uptime_seconds: int
    memory_bytes: int
    addresses: dict[str, str]
    runs: list[str] = []
    trouble: str | None = None
    refused_reload: RefusedReload | None = None
    longest_turn: LongestTurn | None = None


def add_nodes(api: ManagementApi, nodes: Callable[[], Awaitable[list[Node]]]) -> None:
    @api.route("GET", "/nodes", per_namespace=False)
    async def list_nodes(call: ManagementCall, query: Listing) -> Page[Node]:
        """The nodes of the cluster. An embedded server is one node."""
        return page(await nodes(), query, "name")


def add_config(api: ManagementApi, document: Callable[[], Any]) -> None:
    @api.route("GET", "/config", per_namespace=False)
    async def get_config(call: ManagementCall) -> dict[str, Any]:
        """The config in force, as it was written, without its secrets."""
        return dict(redacted(document()) or {})
