"""Which entities a temporal query finds, and which of their instances count (5.7.4.4)."""

import heapq
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain, groupby, islice
from operator import attrgetter
from typing import Final

import msgspec

from headrace.twins.history.blocks import BlockInfo
from headrace.twins.history.columns import Columns, concatenated
from headrace.twins.history.points import (
    INSTANCES_PER_ANSWER,
    Point,
    columns_at_moments,
    instance_of,
    points_of,
    tag_of,
    time_of,
)
from headrace.twins.history.remote import NOTHING_REMOTE, RemoteHistory
from headrace.twins.history.rollups import TierBuckets
from headrace.twins.history.scan import SERIES_PER_PREFETCH, InstanceRange, Series, SeriesScanner, Span
from headrace.twins.history.screening import EntityScreen, TermScreen, screen_of
from headrace.twins.history.store import EntityHistory
from headrace.twins.history.window import ANY_TIME, FAR_FUTURE, FAR_PAST, TemporalQuery
from headrace.twins.model.entity import SCOPE, Entity, as_list
from headrace.twins.model.errors import TooManyResults
from headrace.twins.query.entity_query import EntityQuery, Selector
from headrace.twins.query.logic import holds, terms_of
from headrace.twins.query.q import Query, Term
from headrace.twins.query.q_match import compile_q
from headrace.twins.query.scope import ScopeQuery

_FIRST_SERIES_PREFETCHED: Final = 64
_POINTS_AT_ONCE: Final = 256
_id_of: Final = attrgetter("id")


class MatchedEntity:
    """An entity, with whatever other brokers hold of it, seen through the query's window."""

    def __init__(
        self, scanner: SeriesScanner, parts: list[EntityHistory], window: TemporalQuery, remote: RemoteHistory
    ) -> None:
        self.record = parts[0]
        if len(parts) > 1:
            types = list(dict.fromkeys(name for part in parts for name in part.types))
            self.record = msgspec.structs.replace(parts[0], types=types)
        self.range = range_of(window)
        self.scopes: list[Point] | None = None  # those that a scope query matched
        self.now = scanner.now
        self.data_of = scanner.data_of
        self._scanner = scanner
        self._last_n = window.last_n
        self._remote = remote
        elsewhere = remote.entities.get(parts[0].id)
        self._remote_points = {} if elsewhere is None else elsewhere.points

    @cached_property
    def series(self) -> dict[str, list[Series]]:
        """By attribute. They are made late, since a selector may pass the entity over."""
        every = {name: Series(*name) for name in self._remote_points}
        every |= {(each.name, each.dataset_id): each for each in self._scanner.series_of(self.record)}
        by_name: dict[str, list[Series]] = {}
        for each in every.values():
            by_name.setdefault(each.name, []).append(each)
        return by_name

    def series_among(
        self, names: Collection[str] = (), datasets: Collection[str] | None = None
    ) -> list[Series]:
        """No names means all attributes."""
        chosen = (series for name, series in self.series.items() if not names or name in names)
        return [each for series in chosen for each in series if each.is_among(datasets)]

    def prefetch(self, series: list[Series]) -> None:
        self._scanner.prefetch(series, self.range)

    def points(self, series: list[Series], backwards: bool = False) -> Iterator[Point]:
        return self._points(series, self.range, backwards)

    def newest(self, series: Series) -> Iterator[Columns]:
        """Our own instances, in order, and only the `lastN` if that is given."""
        if self._last_n is None:
            return self._scanner.in_order(series, self.range)
        parts, count = [], 0
        for part in self._scanner.in_order(series, self.range, backwards=True):
            parts.append(part[max(len(part) + count - self._last_n, 0) :])
            count += len(parts[-1])
            if count > INSTANCES_PER_ANSWER:
                raise _last_n_too_high()
            if count == self._last_n:
                break
        return iter([concatenated(parts[::-1])] if parts else [])

    def at_moments(self, series: Series) -> Iterator[Columns]:
        """As `newest`, with other brokers' instances too, and with their moments in place of their times."""
        if (series.name, series.dataset_id) not in self._remote_points:
            return (replace(part, times=self.range.moments(part)) for part in self.newest(series))
        if self._last_n is None:
            return map(columns_at_moments, _in_groups(self.points([series])))
        last = list(
            islice(self.points([series], backwards=True), min(self._last_n, INSTANCES_PER_ANSWER + 1))
        )
        if len(last) > INSTANCES_PER_ANSWER:
            raise _last_n_too_high()
        return map(columns_at_moments, _in_groups(reversed(last)))

    def parts(self, series: Series, is_enough: Callable[[BlockInfo], bool]) -> Iterator[Columns | BlockInfo]:
        """As `at_moments`, in no order. A chunk need not be decoded if its description `is_enough`."""
        if not self._is_plain(series):
            return self.at_moments(series)
        return self._scanner.parts(series, self.range, is_enough)

    def by_time(
        self, series: Series, span: Span, is_enough: Callable[[BlockInfo], bool], backwards: bool = False
    ) -> Iterator[Columns | BlockInfo]:
        """As `parts`, in order, and only those in the span."""
        if self._is_plain(series):
            return self._scanner.by_time(series, self.range, span, is_enough, backwards)
        parts = (part[slice(*part.times.searchsorted(span))] for part in self.at_moments(series))
        return filter(len, reversed(list(parts)) if backwards else parts)

    def rollups(
        self, series: Series, span: Span, backwards: bool = False
    ) -> Iterator[tuple[int, TierBuckets]]:
        """A tier knows only the times of observation, and has no instances that `lastN` could count."""
        if not self.record.tiers or self._last_n or self.range.time_property not in (ANY_TIME, "observedAt"):
            return iter(())
        return self._scanner.rollups(self.record, series, span, backwards)

    def _is_plain(self, series: Series) -> bool:
        is_shared = (series.name, series.dataset_id) in self._remote_points
        return not (self._last_n or self.range.is_by_stamp or is_shared)

    def members(self, is_exact: bool = False) -> Entity:
        """The entity without its attributes. An exact `modifiedAt` may take a look at its instances."""
        record = self.record
        entity: Entity = {"id": record.id, "type": record.types, "attrs": {}, "createdAt": record.created_at}
        entity["modifiedAt"] = self._scanner.modified_at(record) if is_exact else record.modified_at
        if record.deleted_at is not None:
            entity["deletedAt"] = record.deleted_at
        if record.expires_at is not None:
            entity["expiresAt"] = record.expires_at
        return entity

    def has_instances(self, names: Collection[str], datasets: Collection[str] | None = None) -> bool:
        return any(
            self._remote_within(series, self.range)
            or next(self._scanner.parts(series, self.range, lambda info: True), None) is not None
            or self._has_rollups(series)
            for series in self.series_among(names, datasets)
        )

    def _has_rollups(self, series: Series) -> bool:
        return any(
            ((rollup.buckets["start"] >= start) & (rollup.buckets["start"] < end)).any()
            for start, end in self.range.spans
            for _, rollup in self.rollups(series, (start, end))
        )

    def any_instance(
        self,
        name: str,
        test: Callable[[Entity], bool],
        screen: TermScreen | None = None,
        needs_value: bool = False,
    ) -> bool:
        """`test` sees a few instances at a time, as if they were all the entity's current ones."""
        series = self.series.get(name, [])
        if screen is None or self._remote_points:
            groups = _in_groups(self.points(series, backwards=True))
        else:
            groups = chain.from_iterable(self._screened_groups(each, screen) for each in series)
        for points in groups:
            self._scanner.check()
            tested = (point for point in points if point[3] is not None) if needs_value else points
            instances = [instance_of(point) for point in tested if "deletedAt" not in point[4]]
            if test({"attrs": {name: instances}}):
                return True
        return False

    def _screened_groups(self, series: Series, screen: TermScreen) -> Iterator[list[Point]]:
        """The newest first, and each part's at once, so that a match ends the search early."""
        tag = tag_of(self.record.id, series)
        for part in self._scanner.parts(series, self.range, screen.rules_out, backwards=True):
            if isinstance(part, Columns) and (passes := screen.passing(part)).any():
                yield from _in_groups(points_of(part.where(passes), tag, self.range, True))

    def keep_within(self, query: ScopeQuery) -> None:
        """A scope holds from when it is set until the next one is (4.18), so it may predate the window."""
        [(first, last)] = self.range.spans
        always = InstanceRange("modifiedAt" if self.range.is_by_stamp else ANY_TIME)
        points = list(self._points(self.series.get(SCOPE, []), always, False))
        spans, self.scopes = [], []
        for index, point in enumerate(points):
            instance = instance_of(point)
            # An imported history's first scope may say nothing of its time, and then it always held.
            since = FAR_PAST if index == 0 and "observedAt" not in instance else point[0]
            until = points[index + 1][0] if index + 1 < len(points) else FAR_FUTURE
            start, end = max(since, first), min(until, last)
            if start < end and query.matches(as_list(instance["value"])):
                spans.append((start, end))
                self.scopes.append(point)
        self.range = self.range._replace(spans=tuple(spans))

    def _points(self, series: list[Series], wanted: InstanceRange, backwards: bool) -> Iterator[Point]:
        sources: list[Iterable[Point]] = [self._own_points(each, wanted, backwards) for each in series]
        others = [point for each in series for point in self._remote_within(each, wanted)]
        if not others and len(sources) == 1:
            return iter(sources[0])
        sources.append(sorted(others, key=lambda point: point[:3], reverse=backwards))
        merged = heapq.merge(*sources, key=time_of, reverse=backwards)
        if not others:
            return merged
        return chain.from_iterable(
            self._remote.without_conflicts(list(same)) for _, same in groupby(merged, time_of)
        )

    def _own_points(self, series: Series, wanted: InstanceRange, backwards: bool) -> Iterator[Point]:
        tag, parts = tag_of(self.record.id, series), self._scanner.in_order(series, wanted, backwards)
        return chain.from_iterable(points_of(part, tag, wanted, backwards) for part in parts)

    def _remote_within(self, series: Series, wanted: InstanceRange) -> list[Point]:
        points = self._remote_points.get((series.name, series.dataset_id), ())
        return [point for point in points if wanted.holds(point[0], point[0])]


def range_of(window: TemporalQuery) -> InstanceRange:
    return InstanceRange(window.time_property, ((window.start, window.end),))


def find_one(
    scanner: SeriesScanner, entity_id: str, window: TemporalQuery, remote: RemoteHistory
) -> MatchedEntity | None:
    parts = [record for record in scanner.entities([entity_id]) if not scanner.is_expired(record)]
    if entity_id in remote.entities:
        parts.append(remote.entities[entity_id].record)
    return MatchedEntity(scanner, parts, window, remote) if parts else None


def find(
    scanner: SeriesScanner,
    query: EntityQuery,
    window: TemporalQuery,
    remote: RemoteHistory = NOTHING_REMOTE,
    descending: bool = False,
    after: str = "",
) -> Iterator[MatchedEntity]:
    """The matches, by id. It prefetches in growing batches, so that a first page pays for few."""
    passes_filters = _compile_filters(query)
    screen = (
        None if query.q is None else EntityScreen(scanner, query.q, range_of(window), set(remote.entities))
    )
    matches = selected(scanner, query, window, remote, descending, after, screen)
    count = _FIRST_SERIES_PREFETCHED
    while group := take_series(matches, query.attrs, count):
        scanner.prefetch(
            [each for found in group for each in found.series_among(query.attrs)], range_of(window)
        )
        for found in group:
            is_matched_remotely = remote.is_filtered and found.record.id in remote.entities
            if (is_matched_remotely or passes_filters(found)) and found.has_instances(query.attrs):
                yield found
        count = min(4 * count, SERIES_PER_PREFETCH)


def take_series(entities: Iterator[MatchedEntity], names: Collection[str], count: int) -> list[MatchedEntity]:
    """The next entities, until they have about that many series of those names."""
    group = []
    for found in entities:
        group.append(found)
        count -= max(len(found.series_among(names)), 1)
        if count <= 0:
            break
    return group


def selected(
    scanner: SeriesScanner,
    query: EntityQuery,
    window: TemporalQuery,
    remote: RemoteHistory = NOTHING_REMOTE,
    descending: bool = False,
    after: str = "",
    screen: EntityScreen | None = None,
) -> Iterator[MatchedEntity]:
    """The entities that match by id and type, and that the caller may read."""
    selectors = query.selectors
    type_names = [selector.types.names if selector.types else frozenset[str]() for selector in selectors]
    records = scanner.entities(
        named_ids(selectors),
        frozenset[str]().union(*type_names) if all(type_names) else (),
        after,
        descending,
    )
    if screen is not None:
        records = screen.candidates(records, descending)
    local = (record for record in records if not scanner.is_expired(record))
    others = sorted((entity.record for entity in remote.entities.values()), key=_id_of, reverse=descending)
    for _, parts in groupby(heapq.merge(local, others, key=_id_of, reverse=descending), _id_of):
        found = MatchedEntity(scanner, list(parts), window, remote)
        entity = found.members()
        if (not selectors or any(selector.matches(entity) for selector in selectors)) and (
            query.visible is None or query.visible(entity)
        ):
            yield found


def named_ids(selectors: list[Selector]) -> set[str] | None:
    """The only ids that they can match, or None if there is no such list."""
    if selectors and all(selector.ids for selector in selectors):
        return {item for selector in selectors for item in selector.ids}
    return None


def _in_groups(points: Iterator[Point]) -> Iterator[list[Point]]:
    return iter(lambda: list(islice(points, _POINTS_AT_ONCE)), [])


def _last_n_too_high() -> TooManyResults:
    return TooManyResults(f"lastN can be at most {INSTANCES_PER_ANSWER} here")


def _compile_filters(query: EntityQuery) -> Callable[[MatchedEntity], bool]:
    passes_q = None if query.q is None else _compile_q(query.q)

    def passes(found: MatchedEntity) -> bool:
        if query.scope is not None:
            found.keep_within(query.scope)
        return (
            bool(found.range.spans)
            and (passes_q is None or passes_q(found))
            and (query.geo is None or found.any_instance(query.geo.attribute, query.geo.matches))
        )

    return passes


def _compile_q(q: Query) -> Callable[[MatchedEntity], bool]:
    """A term holds if any instance in the window satisfies it, and `!name` if none has it."""
    tests = {id(term): (compile_q(term), screen_of(term)) for term in terms_of(q)}

    def term_holds(found: MatchedEntity, term: Term) -> bool:
        test, screen = tests[id(term)]
        if not term.path:
            return test(found.members(is_exact=True))
        if term.operator == "absent":
            return not found.any_instance(term.path[0], lambda entity: not test(entity))
        # A reading that has only a quality is not even unequal to a value.
        needs_value = term.operator == "!=" and len(term.path) == 1 and term.member is None
        return found.any_instance(term.path[0], test, screen, needs_value)

    return lambda found: holds(q, lambda term: term_holds(found, term))
