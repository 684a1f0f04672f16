"""What a store needs to add up a series itself. It may do so where all instances are plain numbers."""

from collections.abc import Sequence
from typing import Final, NamedTuple

import msgspec

from headrace.twins.history.chunks import Chunk

_EXACT_INTEGERS: Final = 2**53
# Between these, neither a square nor a sum of squares leaves the range of a double.
_SMALLEST: Final = 1e-100
_LARGEST: Final = 1e100


class Slicing(NamedTuple):
    """The instances with times in [start, end), cut into slices of one width."""

    start: int
    end: int
    origin: int | None  # where one slice begins; None is the first instance's time
    width: int
    oldest: int  # those recorded earlier do not count
    observed_only: bool


class Totals(NamedTuple):
    """Of one slice. Integers stay integers."""

    first_time: int
    last_time: int
    instances: int
    low: float
    high: float
    total: float
    squares: float
    deviations: float  # the sum of the squared distances from the mean


class PlainNumbers(NamedTuple):
    times: list[int]
    stamps: list[int]
    numbers: Sequence[float]
    is_observed: bool  # every instance has `observedAt`
    is_whole: bool


def plain_numbers(chunk: Chunk) -> PlainNumbers | None:
    """None unless each instance is a Property that never expires, with a number that a double holds."""
    shapes = [msgspec.json.decode(shape) for shape in chunk.shapes]
    if any(shape["type"] != "Property" or "deletedAt" in shape or "expiresAt" in shape for shape in shapes):
        return None
    times, stamps, values, _ = chunk.columns()
    kinds = set(map(type, values))
    if not kinds <= {int, float}:
        return None
    sizes = list(filter(None, map(abs, values))) or [1]
    if min(sizes) < _SMALLEST or max(sizes) > (_EXACT_INTEGERS if int in kinds else _LARGEST):
        return None
    is_observed = all("observedAt" in shape for shape in shapes)
    return PlainNumbers(times, stamps, values, is_observed, float not in kinds)
