"""Whether a permission on some entities of a type covers a given one."""

from collections.abc import Iterable

from headrace.access.entity_grants import EntityGrant
from headrace.twins.model.entity import Entity
from headrace.twins.model.jsonld.context import CORE


def covers_types(grant: EntityGrant, types: Iterable[str]) -> bool:
    return all(grant.covers_type(CORE.compact(name)) for name in types)


def covers(grant: EntityGrant, entity: Entity) -> bool:
    """As for `scopeQ`, an entity lies in each of its scopes."""
    return (
        "id" in entity
        and covers_types(grant, entity["type"])
        and grant.covers_id(entity["id"])
        and (not grant.scopes or any(map(grant.covers_scope, entity.get("scope", ()))))
    )
