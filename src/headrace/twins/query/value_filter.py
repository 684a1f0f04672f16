"""One term of `q`, tried on a column of the values that it looks at. It must agree with `q_match`."""

import operator
import sys
from collections.abc import Callable
from typing import Any, ClassVar, Final

import msgspec
import numpy as np

from headrace.twins.log.changes import InstanceChange
from headrace.twins.model.entity import Entity
from headrace.twins.query import q_match
from headrace.twins.query.filters import ColumnFilter, StepAllowance, Verdict, with_undecided
from headrace.twins.query.moments import instant_of, start_of_day, time_of_day
from headrace.twins.query.q import Literal, Term
from headrace.twins.query.text_tests import TextTest, membership_test, order_test, pattern_test
from headrace.twins.state.arrays import Mask, Numbers, Rows
from headrace.twins.state.columns import (
    ABSENT,
    ANY_CHANGE,
    MEMBERS,
    UNLOADED,
    Batch,
    TableColumn,
    single_instance_values,
)
from headrace.twins.state.packing import EntityLayout

NUMBER: Final = 2
ROUNDED: Final = 3  # a number too large for its float to tell it from its neighbours
BOOLEAN: Final = 4
INSTANT: Final = 5
TEXT: Final = 6
TARGET: Final = 7  # of a relationship, which can only be equal or unequal
STRUCTURE: Final = 8  # it equals nothing, and has no order
LISTED: Final = 9  # anything else: `q_match.found_values` as JSON
OVERSIZED: Final = 10

EXACT_MAX: Final = 2**53
_TEXT_BYTES_MAX: Final = 256
_LISTED_BYTES_MAX: Final = 1024
_COMPARE: Final[dict[str, Callable[[Any, Any], Any]]] = {
    ">": operator.gt,
    ">=": operator.ge,
    "<": operator.lt,
    "<=": operator.le,
}


def nearest_float(number: int | float) -> float:
    return float(max(-sys.float_info.max, min(number, sys.float_info.max)))


def source_of(term: Term) -> str:
    return term.path[0] if term.path else ANY_CHANGE if term.member == "modifiedAt" else MEMBERS


class AttributeColumn(TableColumn):
    """A column for a term's path. `update` is quick in the usual case, a new number for the only instance."""

    instant_kind: ClassVar[int] = INSTANT

    def __init__(self, key: tuple[object, ...], term: Term) -> None:
        super().__init__((*key, tuple(term.path), term.member, tuple(term.keys)), source_of(term))
        self._term = term
        self._is_own_value = len(term.path) == 1 and term.member is None and not term.keys
        self._is_observed_at = len(term.path) == 1 and term.member == "observedAt"
        self._is_in_shape = len(term.path) > 1 or term.member in ("unitCode", "objectType", "valueType")
        self._has_datasets = False

    def _note_datasets(self, entity: Entity) -> None:
        for instance in entity["attrs"].get(self.source, ()):
            self._has_datasets |= "datasetId" in instance

    def put_same_layout(self, layout: EntityLayout, alike: Batch) -> bool:
        values = single_instance_values(layout, self.source, alike) if self._is_own_value else []
        if values and set(map(type, values)) <= {int, float} and max(map(abs, values)) < EXACT_MAX:
            self._store_all(alike, NUMBER, values)
            return True
        return super().put_same_layout(layout, alike)

    def update(self, row: int, change: InstanceChange) -> bool:
        if self._has_datasets or change.is_deleted or change.dataset_id is not None:
            return False
        value, previous = change.value, change.previous
        if (
            (type(value) is float or type(value) is int)
            and self._is_own_value
            and self.kinds.item(row) == NUMBER
            and -EXACT_MAX < value < EXACT_MAX
        ):
            self.numbers[row] = value
            return True
        # The shape is all of an instance but its value and its times.
        if previous is None or not change.shape or change.shape != previous.shape:
            return False
        if self._is_own_value:
            return type(value) is str and value == previous.value
        if (
            self._is_observed_at
            and self.kinds.item(row) == self.instant_kind
            and abs(change.time) < EXACT_MAX
        ):
            self.numbers[row] = change.time
            return True
        return self._is_in_shape


class ValueColumn(AttributeColumn):
    text_kinds = TEXT, TARGET, LISTED

    def __init__(self, term: Term) -> None:
        super().__init__(("value",), term)

    def put(self, row: int, entity: Entity) -> None:
        self._note_datasets(entity)
        found = q_match.found_values(entity, self._term)
        if not found:
            self._store(row, ABSENT)
        elif len(found) > 1 or not self._put_single(row, *found[0]):
            self._put_text(row, LISTED, msgspec.json.encode(found), _LISTED_BYTES_MAX)

    def _put_single(self, row: int, value: Any, is_target: bool) -> bool:
        if isinstance(value, list):
            if len(value) != 1:
                return False
            value = value[0]
        value = q_match.untyped(value)
        if isinstance(value, str):
            instant = instant_of(value)
            if instant is None and time_of_day(value) is None:
                self._put_text(row, TARGET if is_target else TEXT, value.encode(), _TEXT_BYTES_MAX)
            elif instant is None or abs(instant) >= EXACT_MAX or is_target:
                return False
            else:
                self._store(row, INSTANT, instant)
        elif is_target:
            return False
        elif isinstance(value, bool):
            self._store(row, BOOLEAN, value)
        elif isinstance(value, int | float):
            is_exact = -EXACT_MAX < value < EXACT_MAX
            self._store(row, NUMBER if is_exact else ROUNDED, value if is_exact else nearest_float(value))
        else:
            self._store(row, STRUCTURE)
        return True

    def _put_text(self, row: int, kind: int, text: bytes, size_max: int) -> None:
        if len(text) > size_max:
            self._store(row, OVERSIZED)
        else:
            self._store_text(row, kind, text)


class PresenceFilter(ColumnFilter):
    def __init__(self, column: TableColumn, is_wanted: bool) -> None:
        self._column = column
        self._is_wanted = is_wanted

    def test(self, rows: Rows, wanted: Mask) -> Verdict:
        kinds = self._column.kinds[rows]
        return with_undecided(kinds > ABSENT if self._is_wanted else kinds == ABSENT, kinds == UNLOADED)


class ValueFilter(ColumnFilter):
    """For any operator but `exists` and `absent`."""

    def __init__(self, column: TableColumn, term: Term, allowance: StepAllowance) -> None:
        self._column = column
        self._term = term
        self._allowance = allowance
        self._is_equality = term.operator in ("==", "!=")
        # For an order or a range, its ends. With none, a value must be one of the term's.
        self._bounds: list[tuple[str, Literal]] = []
        if term.is_range:
            self._bounds = [(">=", term.values[0]), ("<=", term.values[1])]
        elif term.operator in _COMPARE:
            self._bounds = [(term.operator, term.values[0])]
        self._text_tests: dict[int, TextTest | None] = {}  # made when a cell of that kind is met

    def test(self, rows: Rows, wanted: Mask) -> Verdict:
        column, name = self._column, self._term.operator
        kinds, numbers = column.kinds[rows], column.numbers[rows]
        matches, undecided = np.zeros(len(kinds), bool), kinds == UNLOADED
        for kind in range(NUMBER, column.kinds_seen.bit_length()):
            if not column.has_seen(kind):
                continue
            is_of_kind = kinds == kind
            if kind in column.text_kinds:
                self._try_texts(kind, (is_of_kind & wanted).nonzero()[0], numbers, matches, undecided)
                continue
            holds, unsure = self._try_numbers(kind, numbers)
            if name == "!=":
                matches |= is_of_kind if holds is None else is_of_kind & ~holds
            elif holds is not None:
                matches |= is_of_kind & holds
            if unsure is not None:
                undecided |= is_of_kind & unsure
        return with_undecided(matches, undecided)

    def _try_numbers(self, kind: int, numbers: Numbers) -> tuple[Mask | None, Mask | None]:
        """Where cells of this kind match, before `!=` negates that, and where undecided. None is nowhere."""
        term = self._term
        if kind == OVERSIZED or (kind == INSTANT and self._needs_the_text_of_times()):
            return None, np.ones(len(numbers), bool)
        if term.pattern is not None or kind == STRUCTURE:
            return None, None
        literals = [self._as_number(kind, literal) for literal in term.values]
        usable = [literal for literal in literals if literal is not None]
        if not usable or (self._bounds and len(usable) < len(literals)):
            return None, None
        if not self._bounds:
            holds = _among(numbers, usable)
        else:
            holds = _COMPARE[self._bounds[0][0]](numbers, usable[0])
            if term.is_range:
                holds &= numbers <= usable[1]
        return holds, _among(numbers, usable) if kind == ROUNDED else None

    def _as_number(self, kind: int, literal: Literal) -> float | None:
        """None if it does not compare with cells of this kind."""
        if isinstance(literal, bool):
            return float(literal) if kind == BOOLEAN else None
        if not isinstance(literal, str):
            return nearest_float(literal) if kind in (NUMBER, ROUNDED) else None
        if kind != INSTANT:
            return None
        instant = instant_of(literal)
        if instant is None and self._bounds:
            instant = start_of_day(literal)
        return None if instant is None else float(instant)

    def _needs_the_text_of_times(self) -> bool:
        return self._term.pattern is not None or any(
            isinstance(literal, str)
            and q_match.starts_with_year(literal)
            and self._as_number(INSTANT, literal) is None
            for _, literal in self._bounds
        )

    def _try_texts(self, kind: int, places: Any, numbers: Numbers, matches: Mask, undecided: Mask) -> None:
        if not len(places) or (kind == TARGET and not self._is_equality):
            return
        if kind not in self._text_tests:
            self._text_tests[kind] = self._listed_test() if kind == LISTED else self._text_test()
        test, is_negated = self._text_tests[kind], kind != LISTED and self._term.operator in ("!=", "!~=")
        if test is None:
            matches[places] = is_negated
        else:
            holds, undecided[places] = test(self._column.texts, numbers[places].astype(np.intp))
            matches[places] = ~holds if is_negated else holds

    def _listed_test(self) -> TextTest:
        holds, decode = q_match.compile_found_test(self._term), msgspec.json.Decoder(q_match.Found).decode
        return TextTest(self._allowance, lambda text: holds(decode(text)))

    def _text_test(self) -> TextTest | None:
        """For texts that are no times. None if it holds for none of them."""
        term = self._term
        if term.pattern is not None:
            return pattern_test(self._allowance, str(term.values[0]))
        if not self._bounds:
            members = {literal for literal in term.values if isinstance(literal, str)}
            return membership_test(self._allowance, members) if members else None
        bounds = [
            (name, literal)
            for name, literal in self._bounds
            if isinstance(literal, str) and instant_of(literal) is None and time_of_day(literal) is None
        ]
        if len(bounds) < len(self._bounds):
            return None
        return order_test(
            self._allowance, lambda text: all(_COMPARE[name](text, end) for name, end in bounds), bounds
        )


def _among(numbers: Numbers, literals: list[float]) -> Mask:
    return np.equal(numbers, literals[0]) if len(literals) == 1 else np.isin(numbers, literals)
