"""One run of one query, as SQL over a snapshot.

Where the SQL is exact, PostgreSQL also counts and pages. Otherwise it yields candidates in the order of
creation, and the plain evaluator has the last word.
"""

from dataclasses import replace
from typing import Any

from headrace.storage.page_reader import Bodies, PageReader
from headrace.storage.postgres.entity_index import name_of, sortable
from headrace.storage.postgres.places import Bind, verdict, within_reach
from headrace.storage.postgres.readers import Snapshot
from headrace.storage.postgres.values import clamped, decoded, digest_of
from headrace.twins.entity_query import EntityQuery, Page
from headrace.twins.index_plan import UNINDEXED, Condition, HasId, HasKey, HasType, Plan
from headrace.twins.query.geo import GeoQuery
from headrace.twins.query.logic import And, Or


class Search:
    def __init__(self, snapshot: Snapshot, namespace: str, query: EntityQuery) -> None:
        self._snapshot = snapshot
        self._namespace = namespace
        self._query = query
        self._pages = PageReader(query, self._body_of, snapshot.deadline)
        self._parameters: list[Any] = []
        self._bind = _binder(self._parameters)
        plan = Plan(replace(query, geo=None))
        self._is_exact = plan.exact
        tests = [f"namespace_key = {self._bind(digest_of(namespace))}", *map(self._test, plan.conditions)]
        if query.geo is not None:
            tests.append(self._has_place(query.geo, self._bind, "IS NOT FALSE AND entity = found.entity"))
        self._from = f"FROM twin_entities AS found WHERE {' AND '.join(tests)}"

    def page(self) -> Page:
        query = self._query
        if query.order is not None or not self._needs_no_check():
            return self._pages.page_of_candidates(self._bodies())
        limits = f"LIMIT {clamped(query.limit + 1)} OFFSET {clamped(query.offset)}"
        page = self._pages.page_of_matches(self._bodies(limits))
        if query.count:
            [(page.total,)] = self._snapshot.fetch(f"SELECT count(*) {self._from}", self._parameters)
        return page

    def ids(self) -> list[str]:
        if not self._needs_no_check():
            return self._pages.ids_of_candidates(self._bodies())
        rows = self._snapshot.fetch(f"SELECT id {self._from} ORDER BY entity", self._parameters)
        return [decoded(entity_id) for (entity_id,) in rows]

    def _needs_no_check(self) -> bool:
        if not self._is_exact or self._query.geo is None:
            return self._is_exact
        parameters: list[Any] = []
        is_in_doubt = self._has_place(self._query.geo, _binder(parameters), "IS NULL")
        return not self._snapshot.fetch(f"SELECT {is_in_doubt}", parameters)[0][0]

    def _bodies(self, limits: str = "") -> Bodies:
        return self._snapshot.stream(f"SELECT body {self._from} ORDER BY entity {limits}", self._parameters)

    def _body_of(self, entity_id: str) -> bytes | None:
        sql = "SELECT body FROM twin_entities WHERE key = $1"
        rows = self._snapshot.fetch(sql, (digest_of(self._namespace, entity_id),))
        return rows[0][0] if rows else None

    def _has_place(self, geo: GeoQuery, bind: Bind, outcome: str) -> str:
        name = bind(name_of(self._namespace, geo.attribute))
        test = f"{within_reach(geo, bind)} AND {verdict(geo, bind)} {outcome}"
        return f"EXISTS (SELECT FROM twin_places WHERE name = {name} AND {test})"

    def _test(self, condition: Condition) -> str:
        if isinstance(condition, And | Or):
            operator = " AND " if isinstance(condition, And) else " OR "
            return f"({operator.join(self._test(term) for term in condition.terms)})"
        if isinstance(condition, HasId):
            keys = [digest_of(self._namespace, entity_id) for entity_id in condition.ids]
            return f"found.key = ANY ({self._bind(keys)})"
        if isinstance(condition, HasType):
            name = self._bind(name_of(self._namespace, condition.name))
            return f"EXISTS (SELECT FROM twin_types WHERE name = {name} AND entity = found.entity)"
        assert isinstance(condition, HasKey)
        return self._key_test(condition)

    def _key_test(self, condition: HasKey) -> str:
        name = name_of(self._namespace, condition.attribute)
        within = "true"
        if condition.ranges is not None:
            ranges = [(sortable(low), sortable(high)) for low, high in condition.ranges]
            unindexed = sortable(UNINDEXED)
            sql = "SELECT 1 FROM twin_keys WHERE name = $1 AND key = $2 LIMIT 1"
            if self._snapshot.fetch(sql, (name, unindexed)):
                self._is_exact = False
                ranges.append((unindexed, unindexed))
            within = " OR ".join(self._range_test(*ends) for ends in ranges)
        rows = f"twin_keys WHERE name = {self._bind(name)} AND ({within})"
        return f"EXISTS (SELECT FROM {rows} AND entity = found.entity)"

    def _range_test(self, low: bytes, high: bytes) -> str:
        if low == high:
            return f"key = {self._bind(low)}"
        return f"key BETWEEN {self._bind(low)} AND {self._bind(high)}"


def _binder(parameters: list[Any]) -> Bind:
    def bind(value: Any) -> str:
        parameters.append(value)
        return f"${len(parameters)}"

    return bind
