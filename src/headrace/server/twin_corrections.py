"""The management API of corrections, recomputing and erasure."""

from typing import Any

from headrace.api.management.corrections import add_corrections
from headrace.api.management.erasure import add_erasure
from headrace.api.management.framework import ManagementApi
from headrace.api.management.recomputing import add_recomputing
from headrace.routes.dry_runs.recomputation import Recomputation
from headrace.routes.lookup.reads import Selectors, selection
from headrace.server.parts import Parts
from headrace.server.stored_routes import ListStoredRoutes, joined
from headrace.twins.history.corrections import TimeSpan


def manage_corrections(api: ManagementApi, parts: Parts, stored_routes: ListStoredRoutes) -> None:
    async def fetch_twin(namespace: str, entity_id: str, selectors: Selectors) -> list[Any]:
        return selection(await parts.twins.local.fetch(namespace, entity_id), selectors)

    async def new_recomputation(name: str, namespace: str, span: TimeSpan) -> Recomputation | None:
        config = joined(parts.config, await stored_routes())
        route = next((each for each in config.routes if (each.id, each.namespace) == (name, namespace)), None)
        if route is None:
            return None
        return Recomputation(
            config, route, parts.loaded.folder, span, parts.clock.now_ms() * 1000, fetch_twin
        )

    add_corrections(api, parts.twins)
    add_recomputing(api, parts.twins, new_recomputation)
    add_erasure(api, parts.eraser, parts.audit, is_postgres=parts.config.postgres is not None)
