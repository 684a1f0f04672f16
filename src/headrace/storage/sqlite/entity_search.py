"""Turns a query's plan into SQL that yields its candidates in the order of creation.

One condition drives the search and the others test what it finds. A rare condition is the best driver:
its entities are gathered and sorted. If all are common, walking one index in order fills a page soonest.
"""

import math
from typing import Any, Final

import msgspec

from headrace.storage.sqlite.entity_index import EntityIndex
from headrace.storage.sqlite.store import Store
from headrace.twins.index_plan import UNINDEXED, Condition, HasId, HasKey, HasType, Key, LocatedIn, Plan
from headrace.twins.query.logic import And, Or

_RARE_MIN: Final = 100
_RARE_MAX: Final = 20_000
_RANGES_MAX: Final = 400  # SQLite joins at most 500 selects


class _Sql:
    def __init__(self, text: str, parameters: tuple[Any, ...]) -> None:
        self.text = text
        self.parameters = parameters


class _Ways:
    def __init__(
        self, gather: _Sql, test: _Sql, walk: _Sql | None = None, superset: _Sql | None = None
    ) -> None:
        self.gather = gather  # its entities, in any order and perhaps repeated
        self.test = test  # whether it holds for `found.entity`
        self.walk = walk  # the same, from indexes that have them in order
        self.superset = superset  # if `gather` filters: all that it reads


class Search:
    def __init__(
        self, store: Store, index: EntityIndex, namespace: str, plan: Plan, size: int, wanted: int
    ) -> None:
        """`wanted` is how many matches the caller will read, of at most `size` entities."""
        self.namespace = namespace
        self.exact = plan.exact
        self._store = store
        self._index = index
        self._ranges = 0
        # At this many, sorting them all costs as much as walking past the others.
        self._rare = min(max(_RARE_MIN, math.isqrt(size * wanted // 8)), _RARE_MAX)
        ways = [self._ways(condition) for condition in plan.conditions]
        driver = next(filter(self._is_rare, ways), None)
        if driver is not None:
            found = _Sql(
                f"SELECT DISTINCT entity FROM ({driver.gather.text}) ORDER BY entity",
                driver.gather.parameters,
            )
        elif (driver := next((way for way in ways if way.walk), None)) and driver.walk:
            found = _Sql(f"{driver.walk.text} ORDER BY entity", driver.walk.parameters)
        else:
            found = _Sql("SELECT entity FROM twin_entities WHERE namespace = ? ORDER BY entity", (namespace,))
        tests = _joined(" AND ", [way.test for way in ways if way is not driver] or [_Sql("1", ())])
        if any(isinstance(condition, LocatedIn) for condition in plan.conditions):
            # The R*Tree alone is shared by all namespaces.
            own = "(SELECT namespace FROM twin_entities WHERE entity = found.entity) = ?"
            tests = _joined(" AND ", [tests, _Sql(own, (namespace,))])
        # The limit keeps SQLite from dropping the inner order and sorting everything afterwards.
        self._from = f"FROM ({found.text} LIMIT -1) AS found WHERE {tests.text}"
        self.parameters = found.parameters + tests.parameters

    def select(self, column: str) -> str:
        wanted = f"SELECT {column} FROM twin_entities WHERE entity = found.entity"
        return f"SELECT ({wanted}) {self._from} ORDER BY found.entity"

    def count(self) -> str:
        return f"SELECT count(*) {self._from}"

    def _is_rare(self, way: _Ways) -> bool:
        """This runs on the loop, so it counts only index entries, and stops at a bound."""
        read = way.superset or way.gather
        return not self._store.read(f"{read.text} LIMIT 1 OFFSET ?", (*read.parameters, self._rare))

    def _ways(self, condition: Condition) -> _Ways:
        if isinstance(condition, And):
            parts = [self._ways(term) for term in condition.terms]
            test = _joined(" AND ", [part.test for part in parts])
            rarest = next(filter(self._is_rare, parts), parts[0])
            first = rarest.gather
            tested = f"SELECT entity FROM ({first.text}) AS found WHERE {test.text}"
            return _Ways(
                _Sql(tested, first.parameters + test.parameters), test, None, rarest.superset or first
            )
        if isinstance(condition, Or):
            parts = [self._ways(term) for term in condition.terms]
            walks = [part.walk for part in parts if part.walk is not None]
            return _Ways(
                _united([part.gather for part in parts]),
                _joined(" OR ", [part.test for part in parts]),
                _united(walks, " UNION ") if len(walks) == len(parts) else None,
                _united([part.superset or part.gather for part in parts]),
            )
        if isinstance(condition, HasKey):
            return self._by_key(condition)
        if isinstance(condition, HasType):
            return _from_table(
                "twin_types WHERE name = ?", (self._index.name(self.namespace, condition.name),)
            )
        if isinstance(condition, HasId):
            ids = msgspec.json.encode(condition.ids).decode()
            rows = (
                "SELECT entity FROM json_each(?) AS wanted"
                " CROSS JOIN twin_entities AS named ON namespace = ? AND named.id = wanted.value"
            )
            gather = _Sql(rows, (ids, self.namespace))
            return _Ways(gather, _Sql(f"+found.entity IN ({rows})", gather.parameters))
        inside = "twin_places WHERE east >= ? AND north >= ? AND west <= ? AND south <= ?"
        located = _from_table(inside, condition.box)
        return _Ways(located.gather, located.test)

    def _by_key(self, condition: HasKey) -> _Ways:
        name = self._index.name(self.namespace, condition.attribute)
        self._ranges += len(condition.ranges or ())
        if condition.ranges is None or self._ranges > _RANGES_MAX or not self._index.keys.can_compare(name):
            self.exact &= condition.ranges is None
            return _from_table("twin_keys WHERE name = ?", (name,))
        ranges: list[tuple[Key, Key]] = condition.ranges
        if self._store.read("SELECT 1 FROM twin_keys WHERE name = ? AND key = ? LIMIT 1", (name, UNINDEXED)):
            self.exact = False
            ranges = [*ranges, (UNINDEXED, UNINDEXED)]
        if len(ranges) == 1 and ranges[0][0] == ranges[0][1]:
            return _from_table("twin_keys WHERE name = ? AND key = ?", (name, ranges[0][0]))
        # The plus keeps SQLite to the index that is in the order of entities.
        within = " OR ".join(["+key BETWEEN ? AND ?"] * len(ranges))
        all_ends = [end for ends in ranges for end in ends]
        in_order = _from_table(f"twin_keys WHERE name = ? AND ({within})", (name, *all_ends))
        by_key = "SELECT entity FROM twin_keys WHERE name = ? AND key BETWEEN ? AND ?"
        return _Ways(_united([_Sql(by_key, (name, *ends)) for ends in ranges]), in_order.test, in_order.walk)


def _from_table(rows: str, parameters: tuple[Any, ...]) -> _Ways:
    return _Ways(
        _Sql(f"SELECT entity FROM {rows}", parameters),
        _Sql(f"EXISTS (SELECT 1 FROM {rows} AND entity = found.entity)", parameters),
        _Sql(f"SELECT DISTINCT entity FROM {rows}", parameters),
    )


def _united(parts: list[_Sql], operator: str = " UNION ALL ") -> _Sql:
    return _Sql(
        operator.join([part.text for part in parts]),
        tuple([each for part in parts for each in part.parameters]),
    )


def _joined(operator: str, parts: list[_Sql]) -> _Sql:
    united = _united(parts, operator)
    return _Sql(f"({united.text})", united.parameters)
