"""Linked entity retrieval (4.5.23): the targets of relationships, inline or in one flat list."""

from collections.abc import Iterable, Iterator
from typing import Any, Final

from headrace.twins.model.entity import Entity, Instance, as_list, value_of
from headrace.twins.model.errors import BadRequestData, TooManyResults, quoted
from headrace.twins.model.projection import LINK_DEPTH_MAX, Projection
from headrace.twins.query.q_match import Lookup

LINKED_ENTITIES_MAX: Final = 10_000

_LINK_MEMBER: Final = {"Relationship": "entity", "ListRelationship": "entityList"}


class Join:
    def __init__(self, style: object = "@none", level: object = 1, contained_by: Iterable[str] = ()) -> None:
        if style not in ("flat", "inline", "@none"):
            raise BadRequestData(f"join: {quoted(style)} is none of flat, inline, @none")
        if type(level) is not int or not 1 <= level <= LINK_DEPTH_MAX:
            raise BadRequestData(
                f"joinLevel: {quoted(level)} is not a whole number from 1 to {LINK_DEPTH_MAX}"
            )
        self.flat = style == "flat"
        self.depth: int = 0 if style == "@none" else level
        self.contained_by = frozenset(contained_by)

    def check_depth(self, depth: int, parameter: str) -> None:
        if depth > self.depth:
            raise BadRequestData(
                f"{parameter} follows relationships, so it needs join, and a joinLevel of {depth}"
            )

    def apply(self, entities: list[Entity], projection: Projection, lookup: Lookup) -> list[Entity]:
        """The projected entities with their links. In a flat list, the linked ones come last."""
        if not self.depth:
            return [projection.apply(entity) for entity in entities]
        if self.flat:
            return self._flat(entities, projection, lookup)
        inliner = _Inliner(lookup)
        return [inliner.entity(entity, projection, self.depth, self.contained_by) for entity in entities]

    def _flat(self, entities: list[Entity], projection: Projection, lookup: Lookup) -> list[Entity]:
        seen = {*self.contained_by, *(entity["id"] for entity in entities)}
        level = [(projection.apply(entity), projection) for entity in entities]
        joined = [entity for entity, _ in level]
        for _ in range(self.depth):
            parents, level = level, []
            for parent, parent_projection in parents:
                for name, target in links(parent):
                    if target not in seen and (linked := lookup(target)) is not None:
                        seen.add(target)
                        _check_size(len(seen) - len(entities))
                        level.append(
                            (parent_projection.linked(name).apply(linked), parent_projection.linked(name))
                        )
            joined += [entity for entity, _ in level]
        return joined


NO_JOIN: Final = Join()


def links(entity: Entity) -> Iterator[tuple[str, str]]:
    """The name and the target of each relationship."""
    for name, instances in entity["attrs"].items():
        for instance in instances:
            if instance["type"] in _LINK_MEMBER:
                for target in as_list(value_of(instance)):
                    yield name, target


class _Inliner:
    def __init__(self, lookup: Lookup) -> None:
        self._lookup = lookup
        self._count = 0

    def entity(self, entity: Entity, projection: Projection, depth: int, path: frozenset[str]) -> Entity:
        projected = projection.apply(entity)
        if not depth:
            return projected
        path |= {entity["id"]}
        attributes = {
            name: [self._instance(instance, projection.linked(name), depth, path) for instance in instances]
            for name, instances in projected["attrs"].items()
        }
        return projected | {"attrs": attributes}

    def _instance(
        self, instance: Instance, projection: Projection, depth: int, path: frozenset[str]
    ) -> Instance:
        if instance["type"] not in _LINK_MEMBER:
            return instance
        targets: Any = value_of(instance)
        found = [
            entity for target in as_list(targets) if target not in path and (entity := self._lookup(target))
        ]
        if not found:
            return instance
        self._count += len(found)
        _check_size(self._count)
        linked = [self.entity(entity, projection, depth - 1, path) for entity in found]
        return instance | {_LINK_MEMBER[instance["type"]]: linked if isinstance(targets, list) else linked[0]}


def _check_size(count: int) -> None:
    if count > LINKED_ENTITIES_MAX:
        raise TooManyResults(
            f"join reaches more than {LINKED_ENTITIES_MAX} entities; lower joinLevel or limit"
        )
