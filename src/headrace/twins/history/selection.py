"""Which entities a temporal query finds, and which of their instances count (5.7.4.4)."""

import heapq
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import groupby
from operator import attrgetter

import msgspec

from headrace.twins.entity_query import EntityQuery
from headrace.twins.errors import TooManyResults
from headrace.twins.history.aggregation import Summary, slice_width, summaries, summaries_of_slices
from headrace.twins.history.evolution import Evolution, SeriesHead
from headrace.twins.history.remote import NOTHING_REMOTE, Remote
from headrace.twins.history.scan import INSTANCES_PER_ANSWER, Point, Scanner, Span, instance_of
from headrace.twins.history.window import ANY_TIME, FAR_FUTURE, FAR_PAST, TemporalQuery
from headrace.twins.model import SCOPE, Entity, as_list
from headrace.twins.query.logic import holds, terms_of
from headrace.twins.query.q import Query, Term
from headrace.twins.query.q_match import compile_q
from headrace.twins.query.scope import ScopeQuery

_id_of = attrgetter("id")


class Found:
    """An entity, with whatever other brokers hold of it, seen through the query's window."""

    def __init__(
        self, scanner: Scanner, parts: list[Evolution], window: TemporalQuery, remote: Remote
    ) -> None:
        types = list(dict.fromkeys(name for part in parts for name in part.types))
        self.evolution = msgspec.structs.replace(parts[0], types=types)
        self.spans: list[Span] = [(window.start, window.end)]
        self.scopes: list[Point] | None = None  # those that a scope query matched
        self._scanner = scanner
        self._window = window
        self._remote = remote
        elsewhere = remote.entities.get(parts[0].id)
        self._remote_points = {} if elsewhere is None else elsewhere.points
        heads = {series: SeriesHead(*series, key=0) for series in self._remote_points}
        heads |= {(head.name, head.dataset_id): head for head in parts[0].series}
        self.series: dict[str, list[SeriesHead]] = {}
        for head in heads.values():
            self.series.setdefault(head.name, []).append(head)

    def heads(self, names: Collection[str] = (), datasets: Collection[str] | None = None) -> list[SeriesHead]:
        """No names means all attributes."""
        return [
            head
            for name, heads in self.series.items()
            if not names or name in names
            for head in heads
            if head.is_among(datasets)
        ]

    def batches(self, heads: list[SeriesHead], backwards: bool = False) -> Iterator[list[Point]]:
        return self._batches(heads, self._window.time_property, self.spans, backwards)

    def newest(self, head: SeriesHead) -> Iterable[list[Point]]:
        """In the order of time, and only the `lastN`, if that is given."""
        count = self._window.last_n
        if count is None:
            return self.batches([head])
        points: list[Point] = []
        for batch in self.batches([head], backwards=True):
            points += batch[: count - len(points)]
            if len(points) > INSTANCES_PER_ANSWER:
                raise TooManyResults(f"lastN can be at most {INSTANCES_PER_ANSWER} here")
            if len(points) == count:
                break
        return [points[::-1]] if points else []

    def summaries(self, head: SeriesHead, window: TemporalQuery, start: int) -> Iterator[Summary]:
        """By the window's periods, which count from `start`. The store adds them up if it can."""
        if (
            window.last_n is None
            and "distinctCount" not in window.methods
            and len(self.spans) == 1
            and (head.name, head.dataset_id) not in self._remote_points
        ):
            origin, width = None if start == FAR_PAST else start, slice_width(window.period)
            slices = self._scanner.totals(head, window.time_property, self.spans[0], origin, width)
            if slices is not None:
                return summaries_of_slices(slices, start, window.end, window.period)
        return summaries(self.newest(head), start, window.end, window.period, window.methods)

    def members(self) -> Entity:
        """The entity without its attributes."""
        evolution = self.evolution
        entity: Entity = {"id": evolution.id, "type": evolution.types, "attrs": {}}
        entity.update(createdAt=evolution.created_at, modifiedAt=evolution.modified_at)
        if evolution.deleted_at is not None:
            entity["deletedAt"] = evolution.deleted_at
        if evolution.expires_at is not None:
            entity["expiresAt"] = evolution.expires_at
        return entity

    def has_instances(self, names: Collection[str], datasets: Collection[str] | None = None) -> bool:
        return any(next(self.batches([head], backwards=True), None) for head in self.heads(names, datasets))

    def any_instance(self, name: str, test: Callable[[Entity], bool]) -> bool:
        """`test` sees a few instances at a time, as if they were all the entity's current ones."""
        for batch in self.batches(self.series.get(name, []), backwards=True):
            instances = [instance_of(point) for point in batch if "deletedAt" not in point[4]]
            if test({"attrs": {name: instances}}):
                return True
        return False

    def keep_within(self, query: ScopeQuery) -> None:
        """A scope holds from when it is set until the next one is (4.18), so it may predate the window."""
        window = self._window
        time_property = ANY_TIME if window.time_property in (ANY_TIME, "observedAt") else "modifiedAt"
        batches = self._batches(self.series.get(SCOPE, []), time_property, [(FAR_PAST, FAR_FUTURE)], False)
        points = [point for batch in batches for point in batch]
        self.spans, self.scopes = [], []
        for index, point in enumerate(points):
            instance = instance_of(point)
            # An imported history's first scope may say nothing of its time, and then it always held.
            since = FAR_PAST if index == 0 and "observedAt" not in instance else point[0]
            until = points[index + 1][0] if index + 1 < len(points) else FAR_FUTURE
            start, end = max(since, window.start), min(until, window.end)
            if start < end and query.matches(as_list(instance["value"])):
                self.spans.append((start, end))
                self.scopes.append(point)

    def _batches(
        self, heads: list[SeriesHead], time_property: str, spans: list[Span], backwards: bool
    ) -> Iterator[list[Point]]:
        others = [
            point for head in heads for point in self._remote_points.get((head.name, head.dataset_id), ())
        ]
        batches = self._scanner.batches(heads, time_property, spans, backwards, others)
        return map(self._remote.without_conflicts, batches) if others else batches


def find_one(
    scanner: Scanner, namespace: str, entity_id: str, window: TemporalQuery, remote: Remote
) -> Found | None:
    parts = list(scanner.evolutions(namespace, [entity_id], (), False))
    if entity_id in remote.entities:
        parts.append(remote.entities[entity_id].evolution)
    return Found(scanner, parts, window, remote) if parts else None


def find(
    scanner: Scanner,
    namespace: str,
    query: EntityQuery,
    window: TemporalQuery,
    remote: Remote = NOTHING_REMOTE,
    descending: bool = False,
) -> Iterator[Found]:
    selectors = query.selectors
    ids = {item for selector in selectors for item in selector.ids}
    type_names = [selector.types.names if selector.types else frozenset[str]() for selector in selectors]
    local = scanner.evolutions(
        namespace,
        ids if selectors and all(selector.ids for selector in selectors) else None,
        frozenset[str]().union(*type_names) if all(type_names) else (),
        descending,
    )
    local = scanner.sifted(local, query.attrs, window, spared=remote.entities)
    others = sorted((entity.evolution for entity in remote.entities.values()), key=_id_of, reverse=descending)
    passes_filters = _compile_filters(query)
    for entity_id, parts in groupby(heapq.merge(local, others, key=_id_of, reverse=descending), _id_of):
        found = Found(scanner, list(parts), window, remote)
        entity = found.members()
        if selectors and not any(selector.matches(entity) for selector in selectors):
            continue
        if query.visible is not None and not query.visible(entity):
            continue
        is_vouched_for = remote.is_filtered and entity_id in remote.entities
        if (is_vouched_for or passes_filters(found)) and found.has_instances(query.attrs):
            yield found


def _compile_filters(query: EntityQuery) -> Callable[[Found], bool]:
    passes_q = None if query.q is None else _compile_q(query.q)

    def passes(found: Found) -> bool:
        if query.scope is not None:
            found.keep_within(query.scope)
        return (
            bool(found.spans)
            and (passes_q is None or passes_q(found))
            and (query.geo is None or found.any_instance(query.geo.attribute, query.geo.matches))
        )

    return passes


def _compile_q(q: Query) -> Callable[[Found], bool]:
    """A term holds if any instance in the window satisfies it, and `!name` if none has it."""
    tests = {id(term): compile_q(term) for term in terms_of(q)}

    def term_holds(found: Found, term: Term) -> bool:
        test = tests[id(term)]
        if not term.path:
            return test(found.members())
        if term.operator == "absent":
            return not found.any_instance(term.path[0], lambda entity: not test(entity))
        return found.any_instance(term.path[0], test)

    return lambda found: holds(q, lambda term: term_holds(found, term))
