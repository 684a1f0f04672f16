"""Aggregates that look at each value in turn: of text, of long integers, and of distinct values."""

import math
import re
from typing import Any, Final

from headrace.core.reading import numeric_value, parse_number
from headrace.twins.history import traits
from headrace.twins.history.columns import Columns, unboxed
from headrace.twins.model.errors import TooManyResults
from headrace.twins.model.times import instant_or_none

DISTINCT_VALUES_MAX: Final = 1_000_000

# Clause 4.5.19.1.
_METHODS_OF: Final = {
    "number": ("min", "max", "avg", "sum", "stddev", "sumsq"),
    "array": ("min", "max", "avg", "sum"),
    "time of day": ("min", "max", "avg"),
    "text": ("min", "max"),
}
_TIME_OF_DAY: Final = re.compile(r"([01]\d|2[0-3]):([0-5]\d):([0-5]\d(?:\.\d{1,6})?)Z", re.ASCII)


class ValueSummary:
    """The aggregates of one period. In a series that `is_numeric`, values that are not
    numbers are skipped.
    """

    def __init__(self, is_numeric: bool, methods: list[str]) -> None:
        self._is_numeric = is_numeric
        self._distinct: set[object] | None = set() if "distinctCount" in methods else None
        self._measures = methods != ["distinctCount"]
        self._kinds: set[str] = set()
        self._count = 0
        self._sum: float = 0
        self._squares: float = 0
        self._origin: float = 0  # the first number: distances from it keep the digits of a small spread
        self._squared_distances: float = 0
        self._bounds: list[float] = []
        self._text_bounds: list[tuple[bool, float, str]] = []  # times in their own order, then the rest
        self._overflowed = False
        self._ends: list[Any] = []  # the first value and the last

    def add(self, samples: Columns) -> None:
        values = samples.values()
        self._ends = [*(self._ends or values)[:1], values[-1]]
        if self._distinct is not None:
            self._distinct.update([(value,) if isinstance(value, bool) else value for value in values])
            if len(self._distinct) > DISTINCT_VALUES_MAX:
                raise TooManyResults(
                    f"distinctCount: a period has over {DISTINCT_VALUES_MAX} distinct values"
                )
        if not self._measures:
            return
        if self._is_numeric:
            numbers = [number for value in values if (number := numeric_value(unboxed(value))) is not None]
            self._kinds.update(["number"] if numbers else [])
            self._add_numbers(numbers)
        elif (samples.traits() & traits.OPAQUE).any():
            self._kinds.add("other")
        else:
            self._add_others([unboxed(value) for value in values])

    def result(self, method: str) -> Any:
        """None if the method does not apply to these values, or overflows."""
        if method == "distinctCount":
            return len(self._distinct or ())
        if method in ("first", "last"):
            value = unboxed(self._ends[0 if method == "first" else 1])
            return value if (number := parse_number(value)) is None else number
        kind = next(iter(self._kinds)) if len(self._kinds) == 1 else "other"
        if method not in _METHODS_OF.get(kind, ()):
            return None
        if method in ("min", "max"):
            index = 0 if method == "min" else 1
            return self._text_bounds[index][2] if self._text_bounds else self._bounds[index]
        try:
            number = self._figure(method)
        except OverflowError:
            return None
        if self._overflowed or (isinstance(number, float) and not math.isfinite(number)):
            return None
        return _time_of_day(number) if kind == "time of day" else number

    def _figure(self, method: str) -> float:
        if method == "avg":
            return self._sum / self._count
        if method == "stddev":
            shift = (self._sum - self._origin * self._count) / self._count
            return math.sqrt(max(self._squared_distances / self._count - shift * shift, 0))
        return self._sum if method == "sum" else self._squares

    def _add_others(self, values: list[Any]) -> None:
        numbers: list[float] = []
        texts = list(self._text_bounds)
        for value in values:
            if isinstance(value, list):
                self._kinds.add("array")
                numbers.append(len(value))
            elif not isinstance(value, str):
                self._kinds.add("other")
            elif (clock := _TIME_OF_DAY.fullmatch(value)) is not None:
                self._kinds.add("time of day")
                numbers.append(int(clock[1]) * 3600 + int(clock[2]) * 60 + float(clock[3]))
                texts.append((False, numbers[-1], value))
            else:
                self._kinds.add("text")
                moment = instant_or_none(value)
                texts.append((moment is None, moment or 0, value))
        self._add_numbers(numbers)
        self._text_bounds = [min(texts), max(texts)] if texts else []

    def _add_numbers(self, numbers: list[float]) -> None:
        if not numbers:
            return
        self._bounds = [min(numbers + self._bounds), max(numbers + self._bounds)]
        origin = self._origin = self._origin if self._count else numbers[0]
        self._count += len(numbers)
        try:
            total = sum(numbers)  # exact, while they are all integers
            self._sum += math.fsum(numbers) if isinstance(total, float) else total
            self._squares += sum([number * number for number in numbers])
            self._squared_distances += sum([(number - origin) * (number - origin) for number in numbers])
        except OverflowError:
            self._overflowed = True


def _time_of_day(seconds: float) -> str:
    whole, fraction = divmod(round(seconds * 1_000_000), 1_000_000)
    return (
        f"{whole // 3600:02d}:{whole // 60 % 60:02d}:{whole % 60:02d}" + f".{fraction:06d}".rstrip(".0") + "Z"
    )
