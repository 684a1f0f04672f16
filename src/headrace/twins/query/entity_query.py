"""A query for entities (5.7.2), and its plain evaluation, with which the columns must agree."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Final, NamedTuple

from headrace.access.entity_grants import EntityGrant
from headrace.twins.model.entity import Entity
from headrace.twins.model.errors import TooManyResults
from headrace.twins.query.budget import Budget
from headrace.twins.query.geo import GeoQuery
from headrace.twins.query.ordering import Ordering, SortValues
from headrace.twins.query.patterns import Pattern, compile_pattern
from headrace.twins.query.q import Query, attributes_of
from headrace.twins.query.q_match import Lookup, Predicate, compile_q
from headrace.twins.query.scope import ScopeQuery
from headrace.twins.query.types import TypeSelection
from headrace.twins.state.packing import unpack

PAGE_BYTES_MAX: Final = 64 << 20  # as stored


class Selector:
    """Clause 5.2.33. Whatever is None or empty selects everything."""

    def __init__(
        self, types: TypeSelection | None = None, ids: Iterable[str] = (), id_pattern: str | None = None
    ) -> None:
        self.types = types
        self.ids = frozenset(ids)
        self.id_pattern = id_pattern
        self.pattern: Pattern | None = None if id_pattern is None else compile_pattern(id_pattern)

    def matches(self, entity: Entity) -> bool:
        return (
            (self.types is None or self.types.matches(entity["type"]))
            and (not self.ids or entity["id"] in self.ids)
            and (self.pattern is None or self.pattern(entity["id"]))
        )


@dataclass
class EntityQuery:
    selectors: list[Selector] = field(default_factory=list)  # any one of them must match
    attrs: frozenset[str] = frozenset()  # an entity must have one of these
    q: Query | None = None
    geo: GeoQuery | None = None
    scope: ScopeQuery | None = None
    order: Ordering | None = None  # None is the order of creation
    limit: int = 20
    offset: int = 0
    count: bool = False
    split_entities: bool | None = None
    # As the client wrote them, for forwarding: q, csf, scopeQ, expandValues, jsonKeys and the geoquery.
    texts: dict[str, str] = field(default_factory=dict)
    csf: Query | None = None
    within: frozenset[str] | None = None  # the ids of an entity map
    visible: Callable[[Entity], bool] | None = None  # what the user may read
    grants: tuple[EntityGrant, ...] = ()  # what `visible` allows beyond whole types

    @property
    def is_too_wide(self) -> bool:
        """Whether only a local query may be as wide as this (5.7.2.4)."""
        typed = bool(self.selectors) and all(selector.types is not None for selector in self.selectors)
        return not (typed or self.attrs or self.geo or (self.q is not None and attributes_of(self.q)))

    def matches(self, entity: Entity) -> bool:
        return self._unlinked(entity)

    def predicate(
        self, lookup: Lookup | None = None, check_time: Callable[[], None] = lambda: None
    ) -> Predicate:
        """`lookup` finds the linked entities that `q` asks about."""
        selectors, attrs, scope, visible = self.selectors, self.attrs, self.scope, self.visible
        tests: list[Predicate] = [] if visible is None else [visible]
        if (within := self.within) is not None:
            tests.append(lambda entity: entity["id"] in within)
        if selectors:
            tests.append(lambda entity: any(selector.matches(entity) for selector in selectors))
        if attrs:
            tests.append(lambda entity: not attrs.isdisjoint(entity["attrs"]))
        if scope is not None:
            tests.append(lambda entity: scope.matches(entity.get("scope")))
        if self.q is not None:
            tests.append(
                compile_q(self.q, _only(visible, lookup) if visible and lookup else lookup, check_time)
            )
        if self.geo is not None:
            tests.append(self.geo.matches)
        return tests[0] if len(tests) == 1 else lambda entity: all(test(entity) for test in tests)

    def time_limited_predicate(self, lookup: Lookup | None = None) -> Predicate:
        """A predicate for the event loop, which raises `TooComplexQuery` if an entity takes too long."""
        budget, geo = Budget("q"), self.geo
        matches = replace(self, geo=None).predicate(lookup, budget.check)

        def matches_in_time(entity: Entity) -> bool:
            budget.renew()
            return matches(entity) and (geo is None or geo.matches_in_time(entity))

        return matches_in_time

    @cached_property
    def _unlinked(self) -> Predicate:
        return self.predicate()


class EntityPage:
    def __init__(
        self,
        entities: list[Entity],
        more: bool = False,
        total: int | None = None,
        packed: list[bytes] | None = None,
    ) -> None:
        """A store that did not have to decode the entities gives them `packed` instead."""
        self._entities = entities
        self.more = more
        self.total = total  # given if the query asks for a count
        self.packed = packed

    @property
    def entities(self) -> list[Entity]:
        if self.packed and not self._entities:
            self._entities = [unpack(packed) for packed in self.packed]
        return self._entities


class PagePart(NamedTuple):
    """One shard's part of a page, or of the matches that come before the page."""

    numbers: list[int]  # each entity's place in the order of creation
    sort_values: list[SortValues]  # empty when the order is that of creation
    packed: list[bytes]  # empty in a sample
    total: int  # its matches; unless the query asks for a count, only those seen
    more: bool


def check_page_size(size: int, bytes_max: int = PAGE_BYTES_MAX) -> None:
    if size > bytes_max:
        raise TooManyResults(f"the page's entities are larger than {PAGE_BYTES_MAX >> 20} MiB; lower limit")


def _only(visible: Predicate, lookup: Lookup) -> Lookup:
    return lambda entity_id: entity if (entity := lookup(entity_id)) and visible(entity) else None
