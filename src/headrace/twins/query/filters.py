"""Vectorised filters, which evaluate a condition on many rows of a table at once.

A filter never guesses. Where the columns cannot tell, it leaves the row *undecided*, for the plain evaluator
(`q_match`), which reads the whole entity.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from headrace.twins.state.arrays import Mask, Rows
from headrace.twins.state.table import EntityTable

# The rows that are sure to match, and those that may. They are one object if no row is undecided.
Verdict: TypeAlias = tuple[Mask, Mask]

STEP_S_MAX = 0.02


class StepAllowance:
    """The processor time that one step on the event loop has for work that is not vectorised."""

    def __init__(self) -> None:
        self._ends_at: float | None = None
        self._not_before = 0.0  # on the wall clock, which is far cheaper to read

    def renew(self) -> None:
        self._ends_at = None

    def is_spent(self) -> bool:
        """It counts from the first call, so that a query of numbers never reads the clock."""
        if self._ends_at is None:
            self._ends_at, self._not_before = time.thread_time() + STEP_S_MAX, time.monotonic() + STEP_S_MAX
        return time.monotonic() > self._not_before and time.thread_time() > self._ends_at


class ColumnFilter(ABC):
    @abstractmethod
    def test(self, rows: Rows, wanted: Mask) -> Verdict:
        """The verdict counts only where `wanted` is true. No mask is changed once it is handed over."""


class UndecidedFilter(ColumnFilter):
    """Leaves every row undecided. It stands in for a condition that has no column."""

    def test(self, rows: Rows, wanted: Mask) -> Verdict:
        return np.zeros_like(wanted), wanted


class AllOf(ColumnFilter):
    def __init__(self, parts: list[ColumnFilter]) -> None:
        self._parts = parts

    def test(self, rows: Rows, wanted: Mask) -> Verdict:
        sure = possible = wanted
        for part in self._parts:
            part_sure, part_possible = part.test(rows, possible)
            is_certain = sure is possible and part_sure is part_possible
            possible = possible & part_possible
            sure = possible if is_certain else sure & part_sure & possible
            if not np.count_nonzero(possible):
                break
        return sure, possible


class AnyOf(ColumnFilter):
    def __init__(self, parts: list[ColumnFilter]) -> None:
        self._parts = parts

    def test(self, rows: Rows, wanted: Mask) -> Verdict:
        sure = possible = np.zeros_like(wanted)
        for part in self._parts:
            still_open = wanted & ~sure
            part_sure, part_possible = part.test(rows, still_open)
            is_certain = sure is possible and part_sure is part_possible
            sure = sure | (part_sure & still_open)
            possible = sure if is_certain else possible | (part_possible & still_open)
        return sure, possible


class TypeFilter(ColumnFilter):
    """Filters by entity type. It is evaluated once for each combination of types, not for each entity."""

    def __init__(self, table: EntityTable, accepts: Callable[[list[str]], bool]) -> None:
        self._table = table
        self._accepts = accepts
        self._accepted = [False]  # by code; that of a deleted row is 0
        self._only_code = 0  # the code of the one accepted set of types, or 0 unless there is just one

    def test(self, rows: Rows, wanted: Mask) -> Verdict:
        type_sets = self._table.type_sets
        if len(self._accepted) < len(type_sets):
            self._accepted += map(self._accepts, type_sets[len(self._accepted) :])
            self._only_code = self._accepted.index(True) if self._accepted.count(True) == 1 else 0
        codes = self._table.type_codes[rows]
        matches = codes == self._only_code if self._only_code else np.array(self._accepted).take(codes)
        return matches, matches


def with_undecided(matches: Mask, undecided: Mask) -> Verdict:
    return (matches & ~undecided, matches | undecided) if np.count_nonzero(undecided) else (matches, matches)
