"""Who may use a history. It has its entity's current scopes, and so none once the entity is deleted."""

from collections.abc import Callable
from typing import Protocol

from headrace.access.principal import Verb
from headrace.twins.calls import Call
from headrace.twins.model.grants import covers_types
from headrace.twins.query.entity_query import EntityQuery, Selector
from headrace.twins.query.scope import parse_scope_query

# Takes the id and the types of a history. It may run in any thread.
HistoryTest = Callable[[str, list[str]], bool]


class EntityIdFinder(Protocol):
    async def matching_ids(self, namespace: str, query: EntityQuery) -> list[str]: ...


async def history_test(
    entities: EntityIdFinder | None, call: Call, verb: Verb, selectors: list[Selector]
) -> HistoryTest:
    """A test of the user's rights, which is valid for the histories that `selectors` match."""
    grants = call.grants(verb)
    in_scope = {}
    for grant in grants:
        if grant.scopes and entities is not None:
            query = EntityQuery(selectors, scope=parse_scope_query(",".join(grant.scopes)))
            in_scope[grant] = frozenset(await entities.matching_ids(call.namespace, query))

    def allows(entity_id: str, types: list[str]) -> bool:
        return call.may(verb, types) or any(
            covers_types(grant, types)
            and grant.covers_id(entity_id)
            and (not grant.scopes or entity_id in in_scope.get(grant, ()))
            for grant in grants
        )

    return allows
