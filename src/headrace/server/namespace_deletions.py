"""A namespace's deletion takes many commits. One that a stop cut short is finished at the next start."""

import logging
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager
from typing import Final

from headrace.api.management.namespaces import TenantControl
from headrace.broker.namespace import Namespace
from headrace.core.settings import DEFAULT_NAMESPACE
from headrace.core.waiting import on_disk
from headrace.server.namespaces import LocalTenants, configured_namespaces
from headrace.server.parts import Parts

_log = logging.getLogger(__name__)

_RECORD_KIND: Final = "namespace-deletion"
_REMOVALS_PER_COMMIT: Final = 500


@asynccontextmanager
async def running(parts: Parts) -> AsyncIterator[None]:
    """Before clients are served, so that none sees half of a namespace."""
    await finish_deletions(parts, LocalTenants(parts.twins), parts.twins.tenants.half_deleted)
    yield


async def finish_deletions(parts: Parts, tenants: TenantControl, of_twins: Iterable[str] = ()) -> None:
    """And records those that begin from now on. `of_twins` are those that the broker may not know."""
    broker, records = parts.broker, parts.broker.namespace(DEFAULT_NAMESPACE).records

    def record(namespace: Namespace) -> Iterator[None]:
        records.put(_RECORD_KIND, namespace.name, b"")
        yield

    broker.on_emptying.insert(0, record)
    broker.on_deleted_namespace.append(lambda name: records.delete(_RECORD_KIND, name))
    stored = (parts.stored_routes.stored, parts.stored_sources.stored)
    in_use = configured_namespaces(parts.config)
    in_use.update(each.namespace for kind in stored for each in kind.all_current())
    for name in sorted({*records.restored(_RECORD_KIND), *of_twins}):
        if name in in_use:
            _log.warning("the namespace %s was being deleted, but is in use again; what is left stays", name)
            await tenants.add(name)
        else:
            _log.info("finishing the deletion of the namespace %s", name)
            for count, _ in enumerate(broker.emptying(name), 1):
                if count % _REMOVALS_PER_COMMIT == 0:
                    await on_disk(parts.gate)
            await tenants.delete(name)
            broker.delete_namespace(name)
            for kind in stored:
                kind.forget_namespace(name)
        records.delete(_RECORD_KIND, name)
