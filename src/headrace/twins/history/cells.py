"""A column of results. Most are numbers, so it is an array of those, with a note of what else each is."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace.core.holds import NO_VALUE as NO_CODE
from headrace.core.holds import numbers_of
from headrace.twins.history.columns import EXACT_INTEGER_MAX, Array


class Cells(NamedTuple):
    numbers: Array  # NaN where there is no result, or it is no number
    is_whole: Array  # whether the number is shown as an integer
    objects: Array | None = None  # where one is not None, it is the result

    def at(self, rows: Array | slice) -> "Cells":
        return Cells(
            self.numbers[rows], self.is_whole[rows], None if self.objects is None else self.objects[rows]
        )

    def placed(self, rows: Array, count: int) -> "Cells":
        """A column of `count` cells, with these at `rows` and the others empty."""
        sources = np.full(count, -1)
        sources[rows] = np.arange(len(rows))
        return joined_cells([self, NO_CELL]).at(sources)

    def values(self) -> list[Any]:
        values = self.numbers.astype(object)
        is_finite = np.isfinite(self.numbers)
        is_whole = self.is_whole & (np.abs(self.numbers) <= EXACT_INTEGER_MAX)
        values[is_whole] = self.numbers[is_whole].astype(np.int64)
        values[~is_finite] = None
        if self.objects is not None:
            rows = np.fromiter((each is not None for each in self.objects), np.bool_, len(values))
            values[rows] = self.objects[rows]
        return list(values.tolist())


def number_cells(numbers: Array, is_whole: Any = False) -> Cells:
    return Cells(numbers.astype(np.float64), np.zeros(len(numbers), np.bool_) | is_whole)


def with_objects(cells: Cells, objects: Sequence[Any]) -> Cells:
    """Sets the results that are not numbers. None leaves a cell as it is."""
    return cells._replace(objects=np.fromiter(objects, object, len(objects)))


def cells_of_codes(codes: Array, values: dict[int, Any], is_whole: Array) -> Cells:
    cells = number_cells(numbers_of(codes), is_whole)
    if not values or not (codes != NO_CODE).any():
        return cells
    return with_objects(cells, list(map(values.get, codes.tolist())))


def joined_cells(parts: Sequence[Cells]) -> Cells:
    parts = parts or [NO_CELL.at(slice(0))]
    objects = None
    if any(part.objects is not None for part in parts):
        objects = np.concatenate(
            [np.empty(len(part.numbers), object) if part.objects is None else part.objects for part in parts]
        )
    numbers = np.concatenate([part.numbers for part in parts])
    return Cells(numbers, np.concatenate([part.is_whole for part in parts]), objects)


NO_CELL = number_cells(np.array([np.nan]))
