"""What a window remembers of its values, and the reducers that are worked out from that."""

import math
from fractions import Fraction
from typing import Any, Final

from mypy_extensions import mypyc_attr

from headrace.core.functions import CARRYING, Functions
from headrace.core.reading import GOOD, is_usable, numeric_value, parse_number, worse

KEPT_VALUES_MAX: Final = 1_000_000

_OF_OTHER_UNITS: Final = ("count", "integral", "timeInState", "changes", "coverage")
_NOTHING_CARRIED: Final[dict[str, Any]] = {}
_UNUSED: Final[list[Any]] = []  # shared by the accumulators that need no list of their own; never changed
_NUMBER_MAX: Final = 10**150  # beyond any measurement, and its square still fits a float
_EXACT_IN_A_FLOAT: Final = 2**53
_BEFORE_ALL_US: Final = -(2**61)


class Reducers:
    def __init__(self, functions: Functions, takes_all: bool = False, is_edgecommons: bool = False) -> None:
        """With `is_edgecommons`, every value counts, even null, and a boolean is not a number."""
        self.takes_all = takes_all
        self.is_edgecommons = is_edgecommons
        self.functions = functions
        self.names = names = list(functions.names)
        self.ranks: dict[str, Fraction] = functions.ranks
        # Whether the result's unit differs from the signal's.
        self.has_other_unit = names[0] in _OF_OTHER_UNITS and not is_edgecommons
        self.needs_ends = "first" in names or "last" in names
        self.needs_spread = "stddev" in names
        self.needs_more = self.needs_ends or self.needs_spread or bool(self.ranks)

    def held_values(self, value: Any, quality: str) -> list[Any]:
        """What a sample adds to its timeline. None ends a hold."""
        values = _flattened(value) if isinstance(value, list) else [value]
        return values if quality == GOOD or self.takes_all or is_usable(quality) else [None]


@mypyc_attr(acyclic=True)
class Accumulator:
    """Integers are kept apart from floats, so that they stay exact however large they are."""

    def __init__(self, reducers: Reducers) -> None:
        self._reducers = reducers
        self.count = 0
        self.excluded = 0  # BAD, STALE or missing
        self.quality = GOOD  # the worst that was counted
        self._numbers = 0
        self._floats = 0
        self._integer_sum = 0
        self._float_sum = 0.0
        self._float_error = 0.0  # what rounding has taken from `_float_sum` (Neumaier)
        self._min: Any = None
        self._max: Any = None
        self._ends: list[Any] = _UNUSED  # first value, its time, last value, its time
        self._spread: list[Any] = _UNUSED  # an origin, then mean and summed squares about it (Welford)
        self.kept: list[Any] = [] if reducers.ranks else _UNUSED  # every number, for percentiles alone
        self._kept_saved = 0
        self.carried: dict[str, Any] = _NOTHING_CARRIED  # from the timeline, as the window is sent

    def add(self, value: Any, quality: str, time_us: int) -> None:
        """`first` and `last` go by `time_us`, and among equals by order of arrival."""
        if isinstance(value, list):
            for element in _flattened(value):
                self.add(element, quality, time_us)
            return
        reducers = self._reducers
        if (value is None or quality != GOOD) and not reducers.is_edgecommons:
            if value is None or not (reducers.takes_all or is_usable(quality)):
                self.excluded += 1
                return
            self.quality = worse(self.quality, quality)
        self.count += 1
        if reducers.needs_ends:
            self._note_ends(value, time_us)
        number: Any = parse_number(value) if reducers.is_edgecommons else numeric_value(value)
        if isinstance(number, float):
            self._add_float(number)
        elif number is not None and -_NUMBER_MAX < number < _NUMBER_MAX:
            self._integer_sum += number
        else:
            return
        self._numbers += 1
        if self._min is None or number < self._min:
            self._min = number
        if self._max is None or number > self._max:
            self._max = number
        if reducers.needs_spread:
            self._note_spread(number)
        if reducers.ranks and self._numbers <= KEPT_VALUES_MAX:
            self.kept.append(number)

    def has_numbers(self) -> bool:
        return self._numbers > 0

    def non_numeric(self) -> int:
        """The values in `count` that are in no sum or average."""
        return self.count - self._numbers

    def with_reducers(self, reducers: Reducers) -> "Accumulator":
        """Switches to an edited `fn`.

        A reducer whose data was not collected gives null, not a partial figure.
        """
        earlier, self._reducers = self._reducers, reducers
        if not reducers.ranks or not earlier.ranks:
            self.kept = []
        if self.count and not earlier.needs_ends:
            self._ends = [None, _BEFORE_ALL_US, None, _BEFORE_ALL_US]
        if self._numbers and not earlier.needs_spread:
            self._spread = [0, math.nan, math.nan]
        return self

    def results(self) -> dict[str, Any]:
        ordered = sorted(self.kept) if self.kept else self.kept
        return {name: self._result(name, ordered) for name in self._reducers.names}

    def pack(self, whole: bool) -> list[Any]:
        data = [
            self.count,
            self._numbers,
            self._floats,
            self._integer_sum,
            self._float_sum,
            self._float_error,
            self._min,
            self._max,
        ]
        if self._reducers.needs_more:
            data += [self._ends, self._spread, self.kept if whole else self.kept[self._kept_saved :]]
            self._kept_saved = len(self.kept)
        if self.excluded or self.quality != GOOD:
            data += [self.excluded, self.quality]
        return data

    def unpack(self, data: list[Any]) -> None:
        self.count, self._numbers, self._floats, self._integer_sum = data[0], data[1], data[2], data[3]
        self._float_sum, self._float_error = _stored_float(data[4]), _stored_float(data[5])
        self._min, self._max = data[6], data[7]
        if len(data) > (11 if self._reducers.needs_more else 8):
            self.excluded, self.quality = data[-2], data[-1]
        if self._reducers.needs_more:
            self._ends = data[8]
            self._spread = data[9][:1] + [_stored_float(value) for value in data[9][1:]]
            if self._reducers.ranks:
                self.kept.extend(data[10])

    def _add_float(self, number: float) -> None:
        self._floats += 1
        total = self._float_sum + number
        if abs(self._float_sum) >= abs(number):
            self._float_error += (self._float_sum - total) + number
        else:
            self._float_error += (number - total) + self._float_sum
        self._float_sum = total

    def _note_ends(self, value: Any, time_us: int) -> None:
        ends = self._ends
        if not ends:
            self._ends = [value, time_us, value, time_us]
        elif time_us >= ends[3]:
            ends[2], ends[3] = value, time_us
        elif time_us < ends[1]:
            ends[0], ends[1] = value, time_us

    def _note_spread(self, number: Any) -> None:
        if not self._spread:
            self._spread = [number, 0.0, 0.0]
        origin, mean, squares = self._spread
        offset = float(number - origin)
        moved = mean + (offset - mean) / self._numbers
        self._spread = [origin, moved, squares + (offset - mean) * (offset - moved)]

    def _result(self, name: str, ordered: list[Any]) -> Any:
        if name == "count":
            return self.count
        if name in ("first", "last"):
            return self._ends[0 if name == "first" else 2] if self._ends else None
        if name in CARRYING:
            return self.carried.get(name)
        if not self._numbers:
            return None
        if name == "avg":
            return self._average()
        if name == "sum":
            return _reported(self._total())
        if name in ("min", "max"):
            return _reported(self._min if name == "min" else self._max)
        if name == "stddev":
            variance = self._spread[2] / (self._numbers - 1) if self._numbers > 1 else math.nan
            return _reported(math.sqrt(abs(variance)))
        has_all = len(ordered) == self._numbers
        return _percentile(ordered, self._reducers.ranks[name]) if has_all else None

    def _total(self) -> Any:
        if not self._floats:
            return self._integer_sum
        return self._float_sum + self._float_error + self._integer_sum

    def _average(self) -> Any:
        if not self._floats and self._integer_sum % self._numbers == 0:
            return _reported(self._integer_sum // self._numbers)
        return _reported(self._total() / self._numbers)


def _flattened(values: list[Any]) -> list[Any]:
    flat: list[Any] = []
    pending = values[::-1]
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending.extend(value[::-1])
        else:
            flat.append(value)
    return flat


def _percentile(ordered: list[Any], rank: Fraction) -> Any:
    """Interpolated between the two nearest values, without rounding on the way."""
    position = rank * (len(ordered) - 1)
    below, above = Fraction(ordered[math.floor(position)]), Fraction(ordered[math.ceil(position)])
    exact = below + (above - below) * (position % 1)
    between_integers = isinstance(ordered[math.floor(position)], int) and abs(exact) > _EXACT_IN_A_FLOAT
    return round(exact) if between_integers else float(exact)


def _reported(number: Any) -> Any:
    """A double, unless that would round an integer. An overflow is null."""
    if isinstance(number, int):
        return float(number) if -_EXACT_IN_A_FLOAT <= number <= _EXACT_IN_A_FLOAT else number
    return number if math.isfinite(number) else None


def _stored_float(value: Any) -> float:
    return math.nan if value is None else float(value)  # JSON spells an overflow as null
