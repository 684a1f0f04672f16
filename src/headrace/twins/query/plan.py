"""The plan of a query for entities, whatever the store: a filter and sort keys over a table's columns."""

import re
from collections.abc import Callable, Hashable
from functools import partial
from typing import Final, TypeVar

from headrace.access.entity_grants import EntityGrant
from headrace.twins.model.grants import covers_types
from headrace.twins.query.entity_query import EntityQuery, Selector
from headrace.twins.query.filters import (
    AllOf,
    AnyOf,
    ColumnFilter,
    StepAllowance,
    TypeFilter,
    UndecidedFilter,
)
from headrace.twins.query.logic import And, Logic, Or
from headrace.twins.query.member_filters import (
    IdFilter,
    PresenceColumn,
    RowFilter,
    ScopeColumn,
    ScopeFilter,
    scope_pattern,
)
from headrace.twins.query.place_filter import GeoColumn, GeoFilter
from headrace.twins.query.q import Term
from headrace.twins.query.scope import Levels, levels_of
from headrace.twins.query.sorting import OrderColumn
from headrace.twins.query.text_tests import membership_test, pattern_test
from headrace.twins.query.value_filter import PresenceFilter, ValueColumn, ValueFilter
from headrace.twins.state.arrays import Indexes
from headrace.twins.state.columns import TableColumn
from headrace.twins.state.table import EntityTable
from headrace.twins.state.tables import Tables

C = TypeVar("C", bound=TableColumn)
T = TypeVar("T")

# A query keeps its columns in memory while it runs. Further conditions go to the plain evaluator.
FILTER_COLUMNS_MAX: Final = 24


class QueryPlan:
    def __init__(
        self,
        tables: Tables,
        table: EntityTable,
        query: EntityQuery,
        rows_by_ids: dict[frozenset[str], Indexes],
    ) -> None:
        """`rows_by_ids` has the rows of those sets of ids that were looked up."""
        self.allowance = StepAllowance()  # the filters' processor time for one step on the loop
        self.filter_columns: list[TableColumn] = []
        self._tables = tables
        self._table = table
        self._rows_by_ids = rows_by_ids
        self._by_key: dict[Hashable, TableColumn] = {}
        self.filter = AllOf(self._filters(query))
        order = query.order
        self.order_columns = (
            [] if order is None else [tables.use(table, OrderColumn(order, term)) for term in order.terms]
        )

    def _filters(self, query: EntityQuery) -> list[ColumnFilter]:
        """The cheap filters come first, so that the costly ones see fewer rows."""
        visible, selectors = query.visible, query.selectors

        def is_readable(types: list[str]) -> bool:
            return visible is None or visible({"type": types})

        def may_match(types: list[str]) -> bool:
            is_selected = not selectors or any(s.types is None or s.types.matches(types) for s in selectors)
            return is_selected and (bool(query.grants) or is_readable(types))

        filters: list[ColumnFilter] = [TypeFilter(self._table, may_match)]
        if query.grants:
            filters.append(AnyOf([TypeFilter(self._table, is_readable), *map(self._by_grant, query.grants)]))
        if query.within is not None:
            filters.append(self._by_ids(query.within))
        if any(selector.ids or selector.pattern for selector in selectors):
            filters.append(AnyOf([self._by_selector(selector) for selector in selectors]))
        if query.q is not None:
            filters.append(_combined(query.q, self._by_term))
        if query.attrs:
            filters.append(AnyOf([self._by_attribute(name) for name in sorted(query.attrs)]))
        if query.scope is not None:
            filters.append(_combined(query.scope.logic, self._by_scope))
        if query.geo is not None:
            column = self._column(GeoColumn(query.geo.attribute))
            filters.append(
                UndecidedFilter() if column is None else GeoFilter(column, query.geo, self.allowance)
            )
        return filters

    def _by_grant(self, grant: EntityGrant) -> ColumnFilter:
        filters: list[ColumnFilter] = [TypeFilter(self._table, partial(covers_types, grant))]
        if grant.ids:
            tests = [pattern_test(self.allowance, _id_pattern(each)) for each in grant.ids]
            filters.append(AnyOf([IdFilter(self._table, test) for test in tests]))
        if grant.scopes:
            filters.append(AnyOf([self._by_scope(levels_of(each)) for each in grant.scopes]))
        return AllOf(filters)

    def _by_selector(self, selector: Selector) -> ColumnFilter:
        filters: list[ColumnFilter] = []
        if selector.types is not None:
            filters.append(TypeFilter(self._table, selector.types.matches))
        if selector.ids:
            filters.append(self._by_ids(selector.ids))
        if selector.id_pattern is not None:
            filters.append(IdFilter(self._table, pattern_test(self.allowance, selector.id_pattern)))
        return AllOf(filters)

    def _by_ids(self, ids: frozenset[str]) -> ColumnFilter:
        rows = self._rows_by_ids.get(ids)
        return (
            IdFilter(self._table, membership_test(self.allowance, ids)) if rows is None else RowFilter(rows)
        )

    def _by_attribute(self, name: str) -> ColumnFilter:
        column = self._column(PresenceColumn(name))
        return UndecidedFilter() if column is None else PresenceFilter(column, True)

    def _by_scope(self, wanted: Levels) -> ColumnFilter:
        column, pattern = self._column(ScopeColumn()), scope_pattern(wanted)
        return (
            UndecidedFilter()
            if column is None or pattern is None
            else ScopeFilter(column, pattern, self.allowance)
        )

    def _by_term(self, term: Term) -> ColumnFilter:
        if term.hops:
            return AllOf([self._by_attribute(term.hops[0].relationship), UndecidedFilter()])
        column = self._column(ValueColumn(term))
        if column is None:
            return UndecidedFilter()
        if term.operator in ("exists", "absent"):
            return PresenceFilter(column, term.operator == "exists")
        return ValueFilter(column, term, self.allowance)

    def _column(self, empty_column: C) -> C | None:
        """The table's column with the key of `empty_column`, or None if the plan may use no more columns."""
        column = self._by_key.get(empty_column.key)
        if column is None and len(self._by_key) < FILTER_COLUMNS_MAX:
            column = self._by_key[empty_column.key] = self._tables.use(self._table, empty_column)
            self.filter_columns.append(column)
        return column if isinstance(column, type(empty_column)) else None


def _id_pattern(wildcards: str) -> str:
    """A permission's pattern in RE2, where only punctuation may be escaped."""
    return "^" + re.sub(r"[!-/:-@\[-`{-~]", lambda m: ".*" if m[0] == "*" else "\\" + m[0], wildcards) + "$"


def _combined(logic: Logic[T], leaf: Callable[[T], ColumnFilter]) -> ColumnFilter:
    if not isinstance(logic, And | Or):
        return leaf(logic)
    terms: list[Logic[T]] = logic.terms
    parts = [_combined(term, leaf) for term in terms]
    return AllOf(parts) if isinstance(logic, And) else AnyOf(parts)
