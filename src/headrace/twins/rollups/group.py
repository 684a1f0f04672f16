"""The running totals of one group. Adding or removing a value costs the same at any size."""

import heapq
from collections.abc import Iterable
from typing import Final, NamedTuple

from headrace.core.reading import BAD, GOOD, STALE, UNCERTAIN

Number = int | float

# Every float is a whole multiple of 2**-1074. Sums are kept in that unit, so they are exact, and a value
# that is removed leaves no rounding error behind.
_UNIT_BITS: Final = 1074
_HEAP_SLACK: Final = 16


class GroupTotals(NamedTuple):
    """What some of a group's members add up to, such as those in one shard."""

    members: dict[str, int]
    sum: str  # in hexadecimal, since it has hundreds of digits
    floats: int
    extremes: list[Number]


class Group:
    __slots__ = ("_floats", "_highest", "_lowest", "_sum", "_values", "is_heard", "members", "twin_id")

    def __init__(self, twin_id: str, has_extremes: bool) -> None:
        self.twin_id = twin_id
        self.members = {GOOD: 0, UNCERTAIN: 0, STALE: 0, BAD: 0}  # how many are in each state
        self.is_heard = False  # a member has reported since the last write
        self._sum = 0
        self._floats = 0
        self._values: dict[Number, int] | None = {} if has_extremes else None  # and how many have each
        # A value that has gone stays in the heaps until it comes to the top, or they are rebuilt.
        self._lowest: list[Number] = []
        self._highest: list[Number] = []  # negated

    @property
    def counted(self) -> int:
        return self.members[GOOD] + self.members[UNCERTAIN]

    @property
    def size(self) -> int:
        return sum(self.members.values())

    def count(self, state: str, value: Number | None, sign: int) -> None:
        """Add a member, or with a `sign` of -1 remove it. One that is left out has no `value`."""
        self.members[state] += sign
        if value is None:
            return
        if isinstance(value, float):
            self._floats += sign
        numerator, denominator = value.as_integer_ratio()
        self._sum += sign * numerator << (_UNIT_BITS + 1 - denominator.bit_length())
        if self._values is not None:
            self._count_value(self._values, value, sign)

    def result(self, function: str) -> Number | None:
        """None if there is nothing to take it of, or no float can hold it."""
        if function == "count":
            return self.counted
        if not self.counted:
            return 0 if function == "sum" and not self.size else None
        if function == "min":
            return self._top(self._lowest, 1)
        if function == "max":
            return self._top(self._highest, -1)
        if function == "sum" and not self._floats:
            return self._sum >> _UNIT_BITS
        try:
            return self._sum / ((1 if function == "sum" else self.counted) << _UNIT_BITS)
        except OverflowError:
            return None

    def totals(self) -> GroupTotals:
        extremes = [self._top(self._lowest, 1), self._top(self._highest, -1)] if self._values else []
        return GroupTotals(dict(self.members), hex(self._sum), self._floats, extremes)

    def add_totals(self, parts: Iterable[GroupTotals]) -> None:
        """Its results are then exactly those of all their members."""
        for part in parts:
            for state, count in part.members.items():
                self.members[state] += count
            self._sum += int(part.sum, 16)
            self._floats += part.floats
            for value in part.extremes:
                assert self._values is not None
                self._count_value(self._values, value, 1)

    def _count_value(self, values: dict[Number, int], value: Number, sign: int) -> None:
        holders = values.get(value, 0) + sign
        if not holders:
            del values[value]
            return
        values[value] = holders
        if holders == 1 and sign > 0:
            heapq.heappush(self._lowest, value)
            heapq.heappush(self._highest, -value)
            if max(len(self._lowest), len(self._highest)) > 2 * len(values) + _HEAP_SLACK:
                self._lowest, self._highest = list(values), [-each for each in values]
                heapq.heapify(self._lowest)
                heapq.heapify(self._highest)

    def _top(self, heap: list[Number], sign: int) -> Number:
        assert self._values is not None
        while sign * heap[0] not in self._values:
            heapq.heappop(heap)
        return sign * heap[0]
