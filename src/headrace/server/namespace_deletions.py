"""A namespace's deletion takes many commits. One that a stop cut short is finished at the next start."""

import logging
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import asynccontextmanager
from typing import Final

from headrace.api.management.namespaces import TenantControl, disconnect, empty_namespace
from headrace.broker.namespace import Namespace
from headrace.core.settings import DEFAULT_NAMESPACE
from headrace.server.namespaces import LocalTenants, configured_namespaces
from headrace.server.parts import Parts

_log = logging.getLogger(__name__)

_RECORD_KIND: Final = "namespace-deletion"


@asynccontextmanager
async def running(parts: Parts) -> AsyncIterator[None]:
    """Runs before clients are served, so that none sees half of a namespace."""
    await finish_deletions(parts, LocalTenants(parts.twins), parts.twins.tenants.half_deleted)
    yield


async def finish_deletions(parts: Parts, tenants: TenantControl, of_twins: Collection[str] = ()) -> None:
    """Finishes interrupted deletions, and records new ones. `of_twins` are those that only the twins know."""
    broker, records = parts.broker, parts.broker.namespace(DEFAULT_NAMESPACE).records

    def record(namespace: Namespace) -> Iterator[None]:
        records.put(_RECORD_KIND, namespace.name, b"")
        yield

    broker.on_emptying.insert(0, record)
    broker.on_deleted_namespace.append(lambda name: records.delete(_RECORD_KIND, name))
    stored = (parts.stored_routes.stored, parts.stored_sources.stored)
    in_use = configured_namespaces(parts.config)
    in_use.update(each.namespace for kind in stored for each in kind.all_current())
    unfinished, listeners = {*records.restored(_RECORD_KIND), *of_twins}, parts.listeners.by_name
    for name in unfinished & in_use:
        _log.warning("the namespace %s was being deleted, but is in use again; what is left stays", name)
        records.delete(_RECORD_KIND, name)
        if name in of_twins:
            await tenants.add(name)
    broker.being_deleted |= unfinished - in_use
    for name in sorted(unfinished - in_use):
        _log.info("finishing the deletion of the namespace %s", name)
        await empty_namespace(broker, listeners, name)
        await tenants.delete(name)
        disconnect(listeners, name)
        broker.delete_namespace(name)
        for kind in stored:
            kind.forget_namespace(name)
        broker.being_deleted.discard(name)
        records.delete(_RECORD_KIND, name)
