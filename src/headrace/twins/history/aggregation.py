"""The aggregation methods (4.5.19), over any number of instances in bounded memory."""

import math
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Final

from headrace.twins.errors import TooManyResults
from headrace.twins.history.scan import Point, time_of
from headrace.twins.history.shapes import unpack
from headrace.twins.history.totals import Totals
from headrace.twins.history.window import FAR_FUTURE, FAR_PAST, Period
from headrace.twins.model import NULL, Instance
from headrace.twins.times import instant_or_none

DISTINCT_VALUES_MAX: Final = 1_000_000

_DAY_US: Final = 86_400_000_000
_COUNTS: Final = frozenset({"totalCount", "distinctCount"})
_METHODS_OF: Final = {
    "number": _COUNTS | {"sum", "avg", "min", "max", "stddev", "sumsq"},
    "array": _COUNTS | {"sum", "avg", "min", "max"},
    "time of day": _COUNTS | {"avg", "min", "max"},
    "text": _COUNTS | {"min", "max"},
    "other": _COUNTS,
}
_PLAIN_NUMBERS: Final = frozenset({int, float})
_TIME_OF_DAY: Final = re.compile(r"([01]\d|2[0-3]):([0-5]\d):([0-5]\d(?:\.\d{1,6})?)Z", re.ASCII)


class Summary:
    """What the instances of one period add up to."""

    def __init__(self, start: int, end: int, counts_distinct: bool) -> None:
        self.start = start
        self.end = end
        self.count = 0
        self._kinds: set[str] = set()
        self._distinct: set[object] | None = set() if counts_distinct else None
        self._numbers = 0
        self._sum: float = 0
        self._squares: float = 0
        self._deviations = 0.0  # the sum of the squared distances from the mean
        self._bounds: list[float] = []
        self._text_bounds: list[tuple[bool, float, str]] = []  # times in their own order, then the rest
        self._overflowed = False
        self.is_relationship = True  # so far

    def add(self, points: Sequence[Point]) -> None:
        values = [point[3] for point in points]
        self.count += len(values)
        self.is_relationship &= points[0][4]["type"] in ("Relationship", "ListRelationship")
        if _PLAIN_NUMBERS.issuperset(map(type, values)):
            self._kinds.add("number")
            self._add_numbers(values)
        else:
            self._add_mixed(points)
            values = [(value,) if isinstance(value, bool) else value for value in values]  # true is not 1
        if self._distinct is not None:
            self._distinct.update(values)
            if len(self._distinct) > DISTINCT_VALUES_MAX:
                raise TooManyResults(
                    f"distinctCount: a period has over {DISTINCT_VALUES_MAX} distinct values"
                )

    def add_totals(self, totals: Totals) -> None:
        self.count += totals.instances
        self.is_relationship = False
        self._kinds.add("number")
        self._widen(totals.low, totals.high)
        self._merge(totals.instances, totals.total, totals.squares, totals.deviations)

    def result(self, method: str) -> Any:
        """None if the method does not apply to these values."""
        if method in _COUNTS:
            return self.count if method == "totalCount" else len(self._distinct or ())
        kind = next(iter(self._kinds)) if len(self._kinds) == 1 else "other"
        if method not in _METHODS_OF[kind]:
            return None
        if method in ("min", "max"):
            index = 0 if method == "min" else 1
            return self._text_bounds[index][2] if self._text_bounds else self._bounds[index]
        if self._overflowed:
            return None
        if method == "avg":
            number = self._sum / self._numbers
        elif method == "stddev":
            number = math.sqrt(self._deviations / self._numbers)
        else:
            number = self._sum if method == "sum" else self._squares
        if isinstance(number, float) and not math.isfinite(number):  # JSON cannot spell it
            return None
        return _time_of_day(number) if kind == "time of day" else number

    def _add_mixed(self, points: Sequence[Point]) -> None:
        numbers: list[float] = []
        texts = list(self._text_bounds)
        for point in points:
            kind, number, text = _measured(unpack(point[3]), point[4])
            self._kinds.add(kind)
            if number is not None:
                numbers.append(number)
            if text is not None:
                moment = instant_or_none(text) if number is None else number
                texts.append((moment is None, moment or 0, text))
        if numbers:
            self._add_numbers(numbers)
        if texts:
            self._text_bounds = [min(texts), max(texts)]

    def _add_numbers(self, numbers: list[float]) -> None:
        self._widen(min(numbers), max(numbers))
        try:
            total = sum(numbers)  # exact, while they are all integers
            if isinstance(total, float):
                total = math.fsum(numbers)
            mean = total / len(numbers)
            deviations = sum([(number - mean) * (number - mean) for number in numbers])
            self._merge(len(numbers), total, sum([number * number for number in numbers]), deviations)
        except OverflowError:
            self._overflowed = True

    def _widen(self, low: float, high: float) -> None:
        self._bounds = [min([*self._bounds, low]), max([*self._bounds, high])]

    def _merge(self, count: int, total: float, squares: float, deviations: float) -> None:
        """Each batch is measured from its own mean, which keeps the digits of a small spread."""
        earlier = self._numbers
        self._numbers += count
        shift = total / count - self._sum / earlier if earlier else 0.0
        self._deviations += deviations + shift * shift * earlier * count / self._numbers
        self._sum += total
        self._squares += squares


def summaries(
    batches: Iterable[list[Point]], start: int, end: int, period: Period | None, methods: Sequence[str]
) -> Iterator[Summary]:
    """One for each period that holds a value. Periods count from `start`, or else from the first value."""
    summary: Summary | None = None
    last_time = 0
    for batch in batches:
        points = [point for point in batch if "deletedAt" not in point[4] and point[3] != NULL]
        position = 0
        while position < len(points):
            time = points[position][0]
            if start == FAR_PAST:
                start = time
            if summary is None or time >= summary.end:
                if summary is not None:
                    yield summary
                bounds = (start, end) if period is None else period.around(start, time)
                summary = Summary(*bounds, "distinctCount" in methods)
            following = bisect_left(points, summary.end, position, key=time_of)
            summary.add(points[position:following])
            position, last_time = following, points[following - 1][0]
    if summary is not None:
        if period is None and end == FAR_FUTURE:
            summary.end = last_time
        yield summary


def slice_width(period: Period | None) -> int:
    """No slice of this width straddles two periods, if one of each starts at the same time."""
    if period is None:
        return FAR_FUTURE
    return math.gcd(_DAY_US, period.microseconds) if period.months else min(period.microseconds, FAR_FUTURE)


def summaries_of_slices(
    slices: Iterable[Totals], start: int, end: int, period: Period | None
) -> Iterator[Summary]:
    """As `summaries`, from what a store has added up."""
    summary: Summary | None = None
    for totals in slices:
        if start == FAR_PAST:
            start = totals.first_time
        if summary is None or totals.first_time >= summary.end:
            if summary is not None:
                yield summary
            bounds = (start, end) if period is None else period.around(start, totals.first_time)
            summary = Summary(*bounds, counts_distinct=False)
        summary.add_totals(totals)
    if summary is not None:
        if period is None and end == FAR_FUTURE:
            summary.end = totals.last_time
        yield summary


def _measured(value: Any, shape: Instance) -> tuple[str, float | None, str | None]:
    """The value's kind, the number that it counts as, and the text by which it is ordered."""
    if shape["type"] not in ("Property", "ListProperty"):
        return "other", None, None
    if isinstance(value, dict) and "@value" in value:
        value = value["@value"]
    if isinstance(value, bool):
        return "number", int(value), None
    if isinstance(value, int | float):
        return "number", value, None
    if isinstance(value, list):
        return "array", len(value), None
    if not isinstance(value, str):
        return "other", None, None
    if (clock := _TIME_OF_DAY.fullmatch(value)) is not None:
        return "time of day", int(clock[1]) * 3600 + int(clock[2]) * 60 + float(clock[3]), value
    return "text", None, value


def _time_of_day(seconds: float) -> str:
    whole, fraction = divmod(round(seconds * 1_000_000), 1_000_000)
    return (
        f"{whole // 3600:02d}:{whole // 60 % 60:02d}:{whole % 60:02d}" + f".{fraction:06d}".rstrip(".0") + "Z"
    )
