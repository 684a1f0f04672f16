"""A permission on only some entities of its types: those with certain ids, or in certain scopes.

It is ignored by checks on a whole type, so an operation that does not check each entity is refused.
"""

from dataclasses import dataclass

from headrace.access import patterns


@dataclass(frozen=True)
class EntityGrant:
    types: tuple[str, ...]
    ids: tuple[str, ...]  # empty means any id
    scopes: tuple[str, ...]  # each starts with a slash; empty means any scope
    denied_types: tuple[str, ...] = ()

    def covers_type(self, name: str) -> bool:
        return any(patterns.name_covers(each, name) for each in self.types) and not any(
            patterns.name_touches(each, name) for each in self.denied_types
        )

    def covers_id(self, entity_id: str) -> bool:
        return not self.ids or any(patterns.name_covers(each, entity_id) for each in self.ids)

    def covers_scope(self, scope: str) -> bool:
        path = "/" + scope.removeprefix("/")
        return not self.scopes or any(patterns.filter_covers(each, path) for each in self.scopes)
