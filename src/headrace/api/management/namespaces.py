"""Listing, making and deleting namespaces. Each is a vhost of the broker and a tenant of the twins."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Final, Protocol

from headrace.api.management.framework import ManagementApi, ManagementCall, View, shown
from headrace.api.management.paging import Listing, Page, page
from headrace.broker.broker import Broker
from headrace.broker.persistence.versioned_records import VersionedRecords
from headrace.core.waiting import on_disk
from headrace.twins.tenants import NAME_LENGTH_MAX
from headrace.wires.http.errors import HttpError
from headrace.wires.tcp import Listener

_REMOVALS_PER_COMMIT: Final = 500


class TenantControl(Protocol):
    """The twins' half of a namespace, which in a cluster is in another process."""

    def names(self) -> Iterable[str]:
        """Those that the broker may not know."""

    async def add(self, name: str) -> None: ...
    async def delete(self, name: str) -> None: ...


class NamespaceRow(View):
    name: str
    default: bool


class ListedNamespace(NamespaceRow):
    """One that is `configured` is used by the config. `deletable` says whether the caller can delete it."""

    configured: bool
    deletable: bool


def disconnect(listeners: Mapping[str, Listener], namespace: str) -> None:
    for connection in [each for listener in listeners.values() for each in listener.connections]:
        if connection.session.describe()["namespace"] == namespace:
            connection.session.stop("the namespace was deleted")


async def empty_namespace(broker: Broker, listeners: Mapping[str, Listener], name: str) -> None:
    disconnect(listeners, name)
    for count, _ in enumerate(broker.emptying(name), 1):
        if count % _REMOVALS_PER_COMMIT == 0:
            await on_disk(broker.runtime.gate)


def add_namespaces(
    api: ManagementApi,
    broker: Broker,
    tenants: TenantControl,
    listeners: Mapping[str, Listener],
    configured: Callable[[], set[str]],
    stored: Sequence[VersionedRecords],
) -> None:
    deleting = broker.being_deleted

    def names() -> set[str]:
        return {*broker.namespaces, *tenants.names()}

    @api.route("GET", "/namespaces", needs=None, per_namespace=False)
    async def list_namespaces(call: ManagementCall, query: Listing) -> Page[ListedNamespace]:
        """The namespaces that the user may enter."""
        in_config = configured()

        def row(name: str) -> ListedNamespace:
            may_delete = ManagementCall(call.request, name).may("configure", "management", "namespaces")
            is_default, is_configured = name == call.request.namespace, name in in_config
            return ListedNamespace(name, is_default, is_configured, may_delete and not is_configured)

        return page(map(row, filter(call.principal.may_enter, names())), query, "name")

    @api.route("PUT", "/namespaces/{name}", needs=None, per_namespace=False, status=201)
    async def add_namespace(call: ManagementCall, name: str) -> NamespaceRow:
        """Make a namespace. It takes the management permission to configure `namespaces` under that name."""
        limit = broker.runtime.config.namespaces_max
        _require_right(call, name, "namespace.add")
        if len(name) > NAME_LENGTH_MAX or not name.isprintable() or name == "*":
            raise HttpError(
                400, f"a namespace's name is up to {NAME_LENGTH_MAX} printable characters, and not *"
            )
        if name in names():
            raise HttpError(409, f"there already is a namespace {shown(name)}")
        if len(names()) >= limit:
            raise HttpError(507, f"there are {limit} namespaces already; see broker.namespacesMax")
        await tenants.add(name)
        broker.namespace(name)
        return NamespaceRow(name, False)

    @api.route("DELETE", "/namespaces/{name}", needs=None, per_namespace=False)
    async def delete_namespace(call: ManagementCall, name: str) -> None:
        """Delete a namespace with its queues, sessions, twins and history. It takes the same permission."""
        _require_right(call, name, "namespace.delete")
        if name not in names():
            raise HttpError(404, f"there is no namespace {shown(name)}")
        if name in configured():
            raise HttpError(409, f"the config uses the namespace {shown(name)}; take it out there first")
        if users := [each.name for kind in stored for each in kind.all_current() if each.namespace == name]:
            raise HttpError(409, f"the stored route or source {shown(users[0])} is in it; delete that first")
        if name in deleting:
            raise HttpError(409, f"the namespace {shown(name)} is being deleted")
        deleting.add(name)
        try:
            await empty_namespace(broker, listeners, name)
            await tenants.delete(name)
            disconnect(listeners, name)  # those that came meanwhile
            broker.delete_namespace(name)
            for kind in stored:
                kind.forget_namespace(name)
        finally:
            deleting.discard(name)


def _require_right(call: ManagementCall, name: str, action: str) -> None:
    ManagementCall(call.request, name).require("configure", "management", "namespaces")
    call.audit_action, call.audit_target = action, name
