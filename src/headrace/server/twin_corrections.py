"""The management API of corrections, recomputing and erasure."""

from typing import Any

from headrace.api.management.corrections import add_corrections
from headrace.api.management.erasure import add_erasure
from headrace.api.management.framework import ManagementApi
from headrace.api.management.recomputing import add_recomputing
from headrace.routes.dry_runs.recomputation import Recomputation
from headrace.routes.lookup.reads import Selectors, selected
from headrace.server.parts import Parts
from headrace.server.stored_routes import ListStoredRoutes, joined
from headrace.twins.history.corrections import TimeSpan
from headrace.twins.model.entity import find_instance


def manage_corrections(api: ManagementApi, parts: Parts, stored_routes: ListStoredRoutes) -> None:
    async def fetch_twin(namespace: str, entity_id: str, selectors: Selectors) -> list[Any]:
        entity = await parts.twins.local.fetch(namespace, entity_id)
        if entity is None:
            return []
        found = [(find_instance(entity["attrs"].get(name, []), None), member) for name, member in selectors]
        return [None if instance is None else selected(instance, member) for instance, member in found]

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
