"""One run of one query, as SQL over a snapshot.

Where the SQL is exact, PostgreSQL also counts and pages. Otherwise it yields candidates in the order of
creation, and the plain evaluator has the last word.

The planner is given no join to choose: it has no statistics for a new tenant or attribute, and then
takes time that grows with the square of their size. Instead we count a little, and pick one of three
ways: gather a rare condition's entities and test the others on them; walk the namespace until a page is
full; or, where every match is needed, intersect the sets.
"""

import time
from dataclasses import replace
from typing import Final, NamedTuple

from headrace.storage.page_reader import Bodies, PageReader
from headrace.storage.postgres.entity_index import name_of, sortable
from headrace.storage.postgres.places import verdict, within_reach
from headrace.storage.postgres.readers import Snapshot
from headrace.storage.postgres.values import clamped, decoded, digest_of, literal
from headrace.twins.entity_query import EntityQuery, Page
from headrace.twins.index_plan import UNINDEXED, Condition, HasId, HasKey, HasType, Plan
from headrace.twins.query.geo import GeoQuery
from headrace.twins.query.logic import And, Or

RARE_MAX: Final = 5000


class _Ways(NamedTuple):
    gather: str  # its entities, in any order and perhaps repeated
    test: str  # whether it holds for `found.entity`


class Search:
    def __init__(self, snapshot: Snapshot, namespace: str, query: EntityQuery) -> None:
        self._snapshot = snapshot
        self._namespace = namespace
        self._query = query
        self._pages = PageReader(query, self._body_of, time.monotonic() + snapshot.turn.limit_s)
        plan = Plan(replace(query, geo=None))
        self._is_exact = plan.exact
        self._conditions = [self._ways(condition) for condition in plan.conditions]
        if query.geo is not None:
            self._conditions.append(self._by_place(query.geo))
        self._driver = self._rarest()

    def page(self) -> Page:
        query = self._query
        if query.order is not None or not self._is_exact:
            found = self._found(needs_all=query.order is not None or query.count)
            return self._pages.page_of_candidates(self._bodies(found))
        limits = f"LIMIT {clamped(query.limit + 1)} OFFSET {clamped(query.offset)}"
        page = self._pages.page_of_matches(self._bodies(f"{self._found(needs_all=False)} {limits}"))
        if query.count:
            [(page.total,)] = self._snapshot.fetch(f"SELECT count(*) FROM ({self._found(True)}) AS matches")
        return page

    def ids(self) -> list[str]:
        found = self._found(needs_all=True)
        if not self._is_exact:
            return self._pages.ids_of_candidates(self._bodies(found))
        return [decoded(entity_id) for (entity_id,) in self._snapshot.fetch(_column("id", found))]

    def _rarest(self) -> _Ways | None:
        if not self._conditions:
            return None
        counting = [
            f"(SELECT count(*) FROM (({w.gather}) LIMIT {RARE_MAX}) AS few)" for w in self._conditions
        ]
        [counts] = self._snapshot.fetch(f"SELECT {', '.join(counting)}")
        return self._conditions[counts.index(min(counts))] if min(counts) < RARE_MAX else None

    def _found(self, needs_all: bool) -> str:
        """Selects the candidates' rows in order."""
        tested = [ways for ways in self._conditions if ways is not self._driver]
        if self._driver is not None:
            source = f"SELECT DISTINCT entity FROM ({self._driver.gather}) AS gathered"
        elif needs_all and tested:
            source, tested = f"SELECT DISTINCT entity FROM ({_all_of(tested).gather}) AS gathered", []
        else:
            namespace = literal(digest_of(self._namespace))
            source = f"SELECT entity FROM twin_entities WHERE namespace_key = {namespace}"
        tests = _all_of(tested).test if tested else "true"
        return (
            f"SELECT entity FROM ({source} ORDER BY entity OFFSET 0) AS found WHERE {tests} ORDER BY entity"
        )

    def _bodies(self, found: str) -> Bodies:
        return self._snapshot.stream(_column("body", found))

    def _body_of(self, entity_id: str) -> bytes | None:
        sql = "SELECT body FROM twin_entities WHERE key = $1"
        rows = self._snapshot.fetch(sql, (digest_of(self._namespace, entity_id),))
        return rows[0][0] if rows else None

    def _ways(self, condition: Condition) -> _Ways:
        if isinstance(condition, And):
            return _all_of([self._ways(term) for term in condition.terms])
        if isinstance(condition, Or):
            return _joined([self._ways(term) for term in condition.terms], "UNION ALL", "OR")
        if isinstance(condition, HasId):
            keys = ", ".join(literal(digest_of(self._namespace, each)) for each in condition.ids)
            gather = f"SELECT entity FROM twin_entities WHERE key = ANY (ARRAY[{keys}]::bytea[])"
            return _Ways(gather, f"(found.entity IN ({gather})) IS TRUE")
        if isinstance(condition, HasType):
            return _among(self._named("twin_types", condition.name), "true")
        assert isinstance(condition, HasKey)
        return self._by_key(condition)

    def _by_key(self, condition: HasKey) -> _Ways:
        rows = self._named("twin_keys", condition.attribute)
        if condition.ranges is None:
            return _among(rows, "true")
        ranges = [
            f"key BETWEEN {literal(sortable(low))} AND {literal(sortable(high))}"
            for low, high in condition.ranges
        ]
        unindexed = f"key = {literal(sortable(UNINDEXED))}"
        if self._exists(f"{rows} AND {unindexed}"):
            self._is_exact = False
            ranges.append(unindexed)
        return _among(rows, " OR ".join(ranges))

    def _by_place(self, geo: GeoQuery) -> _Ways:
        rows, reach, matches = self._named("twin_places", geo.attribute), within_reach(geo), verdict(geo)
        if self._is_exact and self._exists(f"{rows} AND {reach} AND {matches} IS NULL"):
            self._is_exact = False
        return _among(rows, f"{reach} AND {matches} IS NOT FALSE")

    def _named(self, table: str, iri: str) -> str:
        return f"{table} WHERE name = {literal(name_of(self._namespace, iri))}"

    def _exists(self, rows: str) -> bool:
        return bool(self._snapshot.fetch(f"SELECT 1 FROM {rows} LIMIT 1"))


def _among(rows: str, holds: str) -> _Ways:
    # The offset keeps the test from becoming a join, and the CASE keeps it to the index by entity.
    test = (
        f"EXISTS (SELECT FROM {rows} AND entity = found.entity AND CASE WHEN {holds} THEN true END OFFSET 0)"
    )
    return _Ways(f"SELECT entity FROM {rows} AND ({holds})", test)


def _all_of(parts: list[_Ways]) -> _Ways:
    return _joined(parts, "INTERSECT", "AND")


def _joined(parts: list[_Ways], of_sets: str, of_tests: str) -> _Ways:
    return _Ways(
        f" {of_sets} ".join(f"({part.gather})" for part in parts),
        "(" + f" {of_tests} ".join(part.test for part in parts) + ")",
    )


def _column(name: str, found: str) -> str:
    column = f"SELECT {name} FROM twin_entities WHERE entity = page.entity"
    return f"SELECT ({column}) FROM ({found}) AS page ORDER BY entity"
