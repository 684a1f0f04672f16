"""The rules of the functions that carry a value from one sample to the next, for routes and history alike.

A value is a *state code* of 64 bits: a number's own bits, or else a NaN that holds a digest of the value.
So one array of codes is also the array of numbers, and equal values have equal codes.
"""

import hashlib
import struct
from typing import Any, Final

import msgspec
import numpy as np
from numpy.typing import NDArray

from headrace.core.functions import Functions
from headrace.core.reading import numeric_value

Array = NDArray[Any]

NO_VALUE: Final = 0x7FF8 << 48  # a sample that ends a hold and begins none
STATES_MAX: Final = 100  # in the object that `timeInState` gives

_DOUBLE: Final = struct.Struct("=d")
_CODE: Final = struct.Struct("=q")


def state_code(value: Any) -> int:
    number = numeric_value(value)
    if number is None:
        digest = hashlib.blake2b(msgspec.json.encode(value), digest_size=6).digest()
        return NO_VALUE + 1 + int.from_bytes(digest)
    if not -1e308 < number < 1e308 and isinstance(number, int):
        number = np.inf if number > 0 else -np.inf
    return int(_CODE.unpack(_DOUBLE.pack(number + 0.0))[0])  # the addition makes -0 the same as 0


def numbers_of(codes: Array) -> Array:
    """NaN where a code is no number."""
    return codes.view(np.float64)


def hold_lengths(times: Array, codes: Array, since: Any, until: Any, gap_max_us: int) -> Array:
    """For how much of the time from `since` to `until` each sample's value holds, if none follows sooner."""
    lengths = np.minimum(until, times + gap_max_us) - np.maximum(times, since)
    return np.where((codes != NO_VALUE) & (lengths > 0), lengths, 0)


def weighted(codes: Array, lengths: Array) -> tuple[Array, Array]:
    """For each hold, its value times its length, and its length. Both are 0 if the value is not a number."""
    numbers = numbers_of(codes)
    covered = np.where(np.isnan(numbers), 0, lengths)
    return np.where(covered > 0, numbers, 0) * covered, covered


def rises(before: Array, after: Array, rollover: float | None) -> Array:
    """What a counter has counted. A fall is a reset to 0, or a rollover if it is over half the range."""
    steps = after - before
    restarted = after if rollover is None else np.where(-steps > rollover / 2, steps + rollover, after)
    return np.where(steps < 0, np.maximum(restarted, 0), steps)


@np.errstate(all="ignore")
def carried_figure(name: str, totals: Any, functions: Functions) -> Array:
    """NaN where there is none. `totals` has these, each a number or an array with one for each bucket.

    `area` and `covered` add up `weighted`, `held` all hold lengths, `in_state` those of the wanted state,
    and `rise` the `rises`. `changes`, `count` and `numbers` are counts of samples. `length` is the bucket's.
    """
    if name == "coverage":
        return np.asarray(totals["covered" if functions.covers_numbers else "held"] / totals["length"])
    if name == "twavg":
        return np.asarray(np.divide(totals["area"], totals["covered"]))
    if name == "integral":
        return np.where(totals["covered"] > 0, totals["area"] / functions.unit_us, np.nan)
    if name == "timeInState":
        return np.where(totals["held"] > 0, totals["in_state"] / functions.unit_us, np.nan)
    if name == "increase":
        return np.where(totals["covered"] + totals["numbers"] > 0, totals["rise"], np.nan)
    return np.where(totals["held"] + totals["count"] > 0, totals["changes"], np.nan)


def times_by_state(
    lengths: dict[int, int], values: dict[int, Any], functions: Functions
) -> dict[str, float] | None:
    """`values` has what the codes of text and booleans stand for."""
    if not 0 < len(lengths) <= STATES_MAX:
        return None
    return dict(sorted((_label(code, values), us / functions.unit_us) for code, us in lengths.items()))


def _label(code: int, values: dict[int, Any]) -> str:
    number: float = _DOUBLE.unpack(_CODE.pack(code))[0]
    value = values.get(code, int(number) if number.is_integer() and abs(number) < 2**53 else number)
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
