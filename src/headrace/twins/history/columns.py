"""Instances as columns: the form in which history is sorted, stored and added up."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from headrace.core.reading import numeric_value
from headrace.twins.history.traits import traits_of
from headrace.twins.model.entity import NULL
from headrace.twins.model.shapes import unpack

Array = NDArray[Any]

# The kinds of values. The first three are exactly their entry in `numbers`, and the others are in `objects`.
FLOAT: Final = 0
INTEGER: Final = 1
BOOLEAN: Final = 2
BOXED_FLOAT: Final = 3  # as in {"@type": ..., "@value": 1.5}
BOXED_INTEGER: Final = 4  # likewise, or too long for a double
FLOAT_TEXT: Final = 5
INTEGER_TEXT: Final = 6
OTHER: Final = 7
NO_VALUE: Final = 8  # a deletion, or a reading that has only a quality

EXACT_INTEGER_MAX: Final = 2**53

_PLAIN_KINDS: Final = {float: FLOAT, int: INTEGER, bool: BOOLEAN}
_BYTES_PER_WEIGHT: Final = 128
_FEW_SHAPES: Final = 16


@dataclass(slots=True, eq=False)
class Columns:
    """The arrays are never changed, so they may be views of each other."""

    keys: Array  # the series key
    times: Array  # `observedAt`, or else the stamp
    stamps: Array  # when it was recorded
    ordinals: Array  # they tell apart the instances of a series that share a stamp
    numbers: Array  # what the value counts as in an aggregate, or NaN
    kinds: Array
    shape_indexes: Array
    shapes: list[bytes]
    objects: Array | None  # packed values; None if every kind is plain

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: slice | Array) -> "Columns":
        shapes, indexes = self.shapes, self.shape_indexes[rows]
        if len(shapes) > _FEW_SHAPES:
            used, indexes = np.unique(indexes, return_inverse=True)
            shapes = [shapes[index] for index in used.tolist()]
        return Columns(
            self.keys[rows],
            self.times[rows],
            self.stamps[rows],
            self.ordinals[rows],
            self.numbers[rows],
            self.kinds[rows],
            indexes,
            shapes,
            None if self.objects is None else self.objects[rows],
        )

    def where(self, mask: Array) -> "Columns":
        return self if mask.all() else self[mask]

    def with_key(self, key: int) -> "Columns":
        return replace(self, keys=np.full(len(self), key, np.int64))

    def ordered(self) -> "Columns":
        """By series, time, stamp and ordinal. It sorts by no more columns than it must."""
        columns = self
        for depth in (1, 2, 4):
            order = [columns.keys, columns.times, columns.stamps, columns.ordinals][:depth]
            if not _is_sorted(order):
                columns = columns[np.lexsort(order[::-1])]
        return columns

    def traits(self) -> Array:
        return np.array([traits_of(shape) for shape in self.shapes], np.uint8).take(self.shape_indexes)

    def values(self) -> list[Any]:
        """The values, packed, and exactly as they were written."""
        kinds = self.kinds
        if not kinds.any():
            return list(self.numbers.tolist())
        values = np.empty(len(self), object) if self.objects is None else self.objects.copy()
        for kind, dtype in ((FLOAT, np.float64), (INTEGER, np.int64), (BOOLEAN, np.bool_)):
            rows = kinds == kind
            values[rows] = self.numbers[rows].astype(dtype)
        return list(values.tolist())

    def weights(self) -> Array:
        """What each row counts for in the size of a block: 1, or more if its value or its shape is long."""
        sizes = np.zeros(len(self), np.int64)
        if self.objects is not None and len(self):
            sizes += [len(value) if isinstance(value, str | bytes) else 0 for value in self.objects.tolist()]
        if len(self.shapes) > _FEW_SHAPES:
            used, first_rows = np.unique(self.shape_indexes, return_index=True)
            sizes[first_rows] += np.array([len(shape) for shape in self.shapes])[used]
        return 1 + sizes // _BYTES_PER_WEIGHT


def columns_of(
    keys: Array, times: Sequence[int], stamps: Sequence[int], values: Sequence[Any], shapes: Sequence[bytes]
) -> Columns:
    """The rows of a series are together, in the order in which they were recorded. Values are packed."""
    count = len(times)
    stamp_column = np.array(stamps, np.int64)
    ordinals = places_in_runs(keys, stamp_column)
    table = {shape: index for index, shape in enumerate(dict.fromkeys(shapes))}
    indexes = np.fromiter(map(table.__getitem__, shapes), np.intp, count)
    numbers, kinds, objects = value_columns(values)
    return Columns(
        keys, np.array(times, np.int64), stamp_column, ordinals, numbers, kinds, indexes, list(table), objects
    )


def concatenated(parts: Sequence[Columns]) -> Columns:
    parts = [part for part in parts if len(part)]
    if len(parts) <= 1:
        return parts[0] if parts else NO_ROWS
    table: dict[bytes, int] = {}
    indexes = []
    for part in parts:
        moved = [table.setdefault(shape, len(table)) for shape in part.shapes]
        is_same = moved == list(range(len(moved)))
        indexes.append(part.shape_indexes if is_same else np.take(moved, part.shape_indexes))
    objects = None
    if any(part.objects is not None for part in parts):
        objects = np.concatenate(
            [np.empty(len(p), object) if p.objects is None else p.objects for p in parts]
        )
    return Columns(
        np.concatenate([part.keys for part in parts]),
        np.concatenate([part.times for part in parts]),
        np.concatenate([part.stamps for part in parts]),
        np.concatenate([part.ordinals for part in parts]),
        np.concatenate([part.numbers for part in parts]),
        np.concatenate([part.kinds for part in parts]),
        np.concatenate(indexes),
        list(table),
        objects,
    )


def run_starts(first: Array, *others: Array) -> Array:
    """Where each run of equal rows begins."""
    differs = np.ones(len(first), np.bool_)
    differs[1:] = first[1:] != first[:-1]
    for column in others:
        differs[1:] |= column[1:] != column[:-1]
    return differs.nonzero()[0]


def run_lengths(starts: Array, count: int) -> Array:
    return np.concatenate((starts[1:], [count])) - starts if len(starts) else starts


def places_in_runs(first: Array, *others: Array) -> Array:
    """For each row, how many equal ones come just before it."""
    starts = run_starts(first, *others)
    return np.asarray(np.arange(len(first)) - np.repeat(starts, run_lengths(starts, len(first))))


def unboxed(packed: Any) -> Any:
    """The value itself, without the type that JSON-LD may wrap it in."""
    value = unpack(packed)
    return value["@value"] if isinstance(value, dict) and "@value" in value else value


def _is_sorted(order: list[Array]) -> bool:
    tied: Any = True
    for column in order:
        if (tied & (column[1:] < column[:-1])).any():
            return False
        tied = tied & (column[1:] == column[:-1])
    return True


def value_columns(values: Sequence[Any]) -> tuple[Array, Array, Array | None]:
    """The numbers, the kinds and the objects of packed values."""
    count = len(values)
    if {float}.issuperset(map(type, values)):
        return np.array(values, np.float64), np.zeros(count, np.uint8), None
    kinds = np.fromiter(map(_PLAIN_KINDS.get, map(type, values), repeat(OTHER)), np.uint8, count)
    objects = np.fromiter(values, object, count)
    numbers = np.where(kinds == OTHER, math.nan, objects).astype(np.float64)
    is_object = (kinds == OTHER) | ((kinds == INTEGER) & (np.abs(numbers) >= EXACT_INTEGER_MAX))
    if not is_object.any():
        return numbers, kinds, None
    others = objects[is_object].tolist()
    measures = {value: _measured(value) for value in set(others)}
    kinds[is_object] = [measures[value][0] for value in others]
    numbers[is_object] = [measures[value][1] for value in others]
    objects[~is_object] = None
    return numbers, kinds, objects


def _measured(packed: Any) -> tuple[int, float]:
    if packed is None or packed == NULL:
        return NO_VALUE, math.nan
    value = unboxed(packed)
    number = numeric_value(value)
    if number is None:
        return OTHER, math.nan
    if isinstance(number, float):
        return FLOAT_TEXT if isinstance(value, str) else BOXED_FLOAT, number
    kind = INTEGER_TEXT if isinstance(value, str) else BOXED_INTEGER
    try:
        return kind, float(number)
    except OverflowError:
        return kind, math.inf if number > 0 else -math.inf


NO_ROWS: Final = columns_of(np.zeros(0, np.int64), [], [], [], [])
