"""Filters on an entity's id, its scopes, and which attributes it has."""

from typing import Final

import numpy as np

from headrace.twins.log.changes import InstanceChange
from headrace.twins.model.entity import Entity
from headrace.twins.query.filters import ColumnFilter, StepAllowance, Verdict, with_undecided
from headrace.twins.query.patterns import PATTERN_LENGTH_MAX
from headrace.twins.query.scope import Levels, levels_of
from headrace.twins.query.text_tests import TextTest, pattern_test
from headrace.twins.state.arrays import Indexes, Mask, Rows, rows_where
from headrace.twins.state.columns import ABSENT, MEMBERS, UNLOADED, TableColumn
from headrace.twins.state.table import EntityTable

_PRESENT: Final = 2
_OVERSIZED: Final = 3
_SCOPES_BYTES_MAX: Final = 1024


class IdFilter(ColumnFilter):
    def __init__(self, table: EntityTable, test: TextTest) -> None:
        self._table = table
        self._test = test

    def test(self, rows: Rows, wanted: Mask) -> Verdict:
        matches, undecided = np.zeros_like(wanted), np.zeros_like(wanted)
        matches[wanted], undecided[wanted] = self._test(self._table.ids, rows_where(rows, wanted))
        return with_undecided(matches, undecided)


class RowFilter(ColumnFilter):
    """For ids that were looked up beforehand."""

    def __init__(self, rows: Indexes) -> None:
        self._rows = rows

    def test(self, rows: Rows, wanted: Mask) -> Verdict:
        if isinstance(rows, slice):
            matches = np.zeros_like(wanted)
            matches[self._rows[(self._rows >= rows.start) & (self._rows < rows.stop)] - rows.start] = True
        else:
            matches = np.isin(rows, self._rows)
        return matches, matches


class PresenceColumn(TableColumn):
    def __init__(self, attribute: str) -> None:
        super().__init__(("presence", attribute), attribute)

    def put(self, row: int, entity: Entity) -> None:
        self._store(row, _PRESENT if self.source in entity["attrs"] else ABSENT)

    def update(self, row: int, change: InstanceChange) -> bool:
        return not change.is_deleted and self.kinds.item(row) == _PRESENT


class ScopeColumn(TableColumn):
    """Each scope is a line, with its leading slash."""

    text_kinds = (_PRESENT,)

    def __init__(self) -> None:
        super().__init__("scope", MEMBERS)

    def put(self, row: int, entity: Entity) -> None:
        scopes = entity.get("scope") or ()
        text = "\n".join("/" + "/".join(levels_of(scope)) for scope in scopes).encode()
        if not scopes:
            self._store(row, ABSENT)
        elif len(text) > _SCOPES_BYTES_MAX or text.count(b"\n") >= len(scopes):
            self._store(row, _OVERSIZED)
        else:
            self._store_text(row, _PRESENT, text)


class ScopeFilter(ColumnFilter):
    def __init__(self, column: TableColumn, pattern: str, allowance: StepAllowance) -> None:
        self._column = column
        self._test = pattern_test(allowance, pattern)

    def test(self, rows: Rows, wanted: Mask) -> Verdict:
        column = self._column
        kinds = column.kinds[rows]
        matches, undecided = np.zeros_like(wanted), (kinds == UNLOADED) | (kinds == _OVERSIZED)
        scoped = wanted & (kinds == _PRESENT)
        matches[scoped], undecided[scoped] = self._test(
            column.texts, column.numbers[rows][scoped].astype(np.intp)
        )
        return with_undecided(matches, undecided)


def scope_pattern(wanted: Levels) -> str | None:
    """Finds a line of a `ScopeColumn` that `wanted` covers. None if it would be too long."""
    levels, end = (wanted[:-1], "(?:/|$)") if wanted[-1] == "#" else (wanted, "$")
    # Of the characters of a level, only a dot is special.
    path = "".join("/[^/\\n]*" if level == "+" else "/" + level.replace(".", "\\.") for level in levels)
    return f"(?m)^{path}{end}" if len(path) < PATTERN_LENGTH_MAX // 2 else None
