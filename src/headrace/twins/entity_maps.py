"""Entity maps (4.5.25): the entities of one query, fixed so that its pages stay in step.

They are a cache, kept in memory only. A request that names one that is gone gets a new one (5.5.14).
"""

from collections.abc import Collection, Iterable
from typing import Any, Final
from uuid import uuid4

from headrace.core.clock import Clock
from headrace.twins.calls import Call
from headrace.twins.model.errors import ResourceNotFound, TooManyResults
from headrace.twins.model.times import format_instant
from headrace.twins.query.entity_query import EntityQuery
from headrace.twins.tenants import tenant_of

LOCAL: Final = "@none"
ENTITIES_MAX: Final = 100_000

_ENTITIES_IN_ALL_MAX: Final = 300_000
_MAPS_MAX: Final = 1000
_LIFETIME_US: Final = 3600 * 10**6
_LIFETIME_US_MAX: Final = 24 * _LIFETIME_US


class EntityMap:
    def __init__(self, expires_at: int, query: EntityQuery | None) -> None:
        self.id = f"urn:ngsi-ld:EntityMap:{uuid4()}"
        self.expires_at = expires_at
        self.query = query  # local entities that stop matching it leave the map
        self.sources: dict[str, tuple[str, ...]] = {}  # by entity: `LOCAL`, and ids of registrations

    def add(self, entity_ids: Iterable[str], source: str = LOCAL) -> None:
        alone = (source,)
        for entity_id in entity_ids:
            known = self.sources.get(entity_id)
            if known is None and len(self.sources) == ENTITIES_MAX:
                raise TooManyResults(f"an entity map holds at most {ENTITIES_MAX} entities; narrow the query")
            if known is None or source not in known:
                self.sources[entity_id] = alone if known is None else known + alone

    def local_ids(self) -> frozenset[str]:
        return frozenset(entity_id for entity_id, sources in self.sources.items() if LOCAL in sources)

    def keep_local(self, entity_ids: Iterable[str]) -> None:
        """An entity that a source also holds stays, since the two parts together may still match."""
        for entity_id in self.local_ids().difference(entity_ids):
            if len(self.sources[entity_id]) == 1:
                del self.sources[entity_id]

    def document(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "type": "EntityMap",
            "expiresAt": format_instant(self.expires_at),
            "entityMap": self.sources,
            "linkedMaps": {},  # sources are not asked for maps of their own
        }


class EntityMaps:
    """A map belongs to the namespace and the user that made it."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._maps: dict[tuple[str, str, str], EntityMap] = {}

    def __len__(self) -> int:
        return len(self._maps)

    def new(self, lifetime_us: int | None, query: EntityQuery | None = None) -> EntityMap:
        """Fill it, then `keep` it."""
        return EntityMap(self._now() + min(lifetime_us or _LIFETIME_US, _LIFETIME_US_MAX), query)

    def keep(self, call: Call, entity_map: EntityMap) -> None:
        now = self._now()
        self._maps = {key: kept for key, kept in self._maps.items() if kept.expires_at > now}
        size = len(entity_map.sources) + sum(len(kept.sources) for kept in self._maps.values())
        while size > _ENTITIES_IN_ALL_MAX or len(self._maps) >= _MAPS_MAX:
            size -= len(self._maps.pop(next(iter(self._maps))).sources)
        self._maps[_key(call, entity_map.id)] = entity_map

    def find(self, call: Call, map_id: str) -> EntityMap | None:
        found = self._maps.get(_key(call, map_id))
        return found if found is not None and found.expires_at > self._now() else None

    def get(self, call: Call, map_id: str) -> EntityMap:
        found = self.find(call, map_id)
        if found is None:
            raise ResourceNotFound(f"there is no entity map {map_id}, or it has expired")
        return found

    def expire_at(self, entity_map: EntityMap, moment: int) -> None:
        entity_map.expires_at = min(moment, self._now() + _LIFETIME_US_MAX)

    def delete(self, call: Call, map_id: str) -> None:
        del self._maps[_key(call, self.get(call, map_id).id)]

    def forget(self, tenant: str, entity_ids: Collection[str] | None) -> None:
        """Removes these entities, or with None all entities, from the tenant's maps."""
        for (namespace, _, _), kept in self._maps.items():
            if tenant_of(namespace) == tenant:
                for entity_id in list(kept.sources) if entity_ids is None else entity_ids:
                    kept.sources.pop(entity_id, None)

    def _now(self) -> int:
        return self._clock.now_ms() * 1000


def _key(call: Call, map_id: str) -> tuple[str, str, str]:
    return call.namespace, call.principal.name, map_id
